// RUN: tile-opt %s --split-input-file --verify-diagnostics \
// RUN:   -p tile-split-live-ranges,tile-place,tile-infer-layout \
// RUN:   | filecheck %s

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!p = !tile.buf<64x64xf16, fragment>
!acc = !tile.buf<64x64xf32, fragment>
!s = !tile.buf<64x64xf32, shared>
!col = !tile.buf<64xf32, fragment>
!part = !tile.buf<32x64xf32, fragment>
!sums = !tile.buf<64xf32, shared>
!spread = !tile.buf<64xf32, shared, #tile.layout<"[64:2]">>

builtin.module attributes {tile.target = "sm_90a"} {

// The matrix unit fixes a layout, and the ops on the tile follow it.
// CHECK-LABEL: func.func @accumulator(
// CHECK: %a = tile.alloc : {{.*}}#tile.layout<"[64:64] [64:1] ^128">
// CHECK: %c = tile.alloc : {{.*}}#tile.layout<"[4:32w, 2:2, 8:4w] [8:4, 4:1w, 2:1]">
// CHECK: tile.parallel
// CHECK: tile.points = #tile.layout<"[4:32w, 2:2, 8:4w] [8:4, 4:1w, 2:1]">
// CHECK: tile.workers = 128
func.func @accumulator(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %c[%i, %j] : !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// The workers of a row all hold its result.
// CHECK-LABEL: func.func @reduce_and_broadcast(
// CHECK: %r = tile.alloc : !tile.buf<64xf32, fragment, #tile.layout<"[4:32w, 2:1, 8:4w]">>
// CHECK-NOT: %r_shared
func.func @reduce_and_broadcast(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    %r = tile.alloc : !col
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.reduce max %c, %r {axis = 1} : !acc, !col
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %top = tile.load %r[%i] : !col
      %y = arith.subf %x, %top : f32
      tile.store %y, %c[%i, %j] : !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @gemm_feeds_gemm(
// CHECK: %p = tile.alloc : !tile.buf<64x64xf16, fragment, #tile.layout<"[4:32w, 2:2, 8:4w] [8:4, 4:1w, 2:1]">>
// CHECK-NOT: %p_shared
// CHECK: tile.gemm %p,
func.func @gemm_feeds_gemm(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    %p = tile.alloc : !p
    %o = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.fill %zero, %o : !acc
    tile.copy %c to %p : !acc, !p
    tile.gemm %p, %a, %o : !p, !a, !acc
    tile.copy %o to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// Neighbouring workers load neighbouring runs of 16 bytes.
// CHECK-LABEL: func.func @no_gemm(
// CHECK: %c = tile.alloc : {{.*}}#tile.layout<"[2:8, 32:8w] [8:1w, 8:1]">
// CHECK: tile.workers = 256
func.func @no_gemm(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %c : !h, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @transposed_use(
// CHECK: tile.copy %c to %c_shared
// CHECK-NEXT: tile.parallel
// CHECK-NEXT: tile.load %c_shared[%i, %j]
// CHECK-NOT: to %c {
func.func @transposed_use(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    %d = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.parallel (%i, %j) in (64, 64) {
      // expected-remark @below {{%c passes through shared memory here, since its uses disagree on a layout}}
      %x = tile.load %c[%i, %j] : !acc
      %t = tile.load %c[%j, %i] : !acc
      %y = arith.addf %x, %t : f32
      tile.store %y, %d[%i, %j] : !acc
    }
    tile.copy %d to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @one_element_of_an_accumulator(
// CHECK: tile.copy %c to %c_shared
// CHECK-NEXT: tile.store %one, %c_shared
// CHECK-NEXT: tile.copy %c_shared to %c
func.func @one_element_of_an_accumulator(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    // expected-remark @below {{%c passes through shared memory here, since its elements are picked one by one}}
    tile.store %one, %c[%block, %c0] : !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @one_element(
// CHECK: %c = tile.alloc : !tile.buf<64x64xf32, shared, #tile.layout<"[64:64] [64:1]">>
func.func @one_element(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %c : !h, !acc
    // expected-remark @below {{%c lies in shared memory instead of registers, since its elements are picked one by one}}
    tile.store %one, %c[%block, %c0] : !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @sliced(
// CHECK: %c = tile.alloc : !tile.buf<64x64xf32, shared
func.func @sliced(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %c : !h, !acc
    %top = tile.slice %c[%c0, %c0] : !acc to !part
    // expected-remark @below {{%c lies in shared memory instead of registers, since it is sliced}}
    tile.fill %one, %top : !part
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @reduce_in_memory(
// CHECK: tile.copy %s to %s_held
// CHECK: tile.reduce add %s_held, %r_held
// CHECK-NEXT: tile.copy %r_held to %r
func.func @reduce_in_memory(%X: !h, %Y: !m, %n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %s = tile.alloc : !s
    %r = tile.alloc : !sums
    tile.fill %one, %s : !s
    tile.reduce add %s, %r {axis = 1} : !s, !sums
  }
  return
}

func.func @given_layout(%X: !h, %Y: !m, %n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    // expected-remark @below {{%t gets the layout #tile.layout<"[64:1]">, which its uses need, not #tile.layout<"[64:2]">}}
    %t = tile.alloc : !spread
    tile.fill %one, %t : !spread
  }
  return
}

// CHECK-LABEL: func.func @threads_met(
// CHECK: tile.workers = 64
func.func @threads_met(%X: !h, %Y: !m, %n: index) {
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
  } {threads = 64}
  return
}

// wgmma takes whole warpgroups.
// CHECK-LABEL: func.func @threads_not_met(
// CHECK: tile.workers = 128
func.func @threads_not_met(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  // expected-remark @below {{128 threads compute, the nearest to 64 that these tiles and this chip allow}}
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
  } {threads = 64, tile.aligned = array<i64: 0>}
  return
}

// CHECK-LABEL: func.func @threads_meaningless(
// CHECK: tile.workers = 256
func.func @threads_meaningless(%X: !h, %Y: !m, %n: index) {
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
  } {threads = "many"}
  return
}

}

// -----

!t = !tile.buf<64xf32, shared, "rows">

builtin.module attributes {tile.target = "sm_80"} {

func.func @not_a_layout(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    // expected-error @below {{the layout of %t must be a #tile.layout, not "rows"}}
    %t = tile.alloc : !t
    tile.fill %one, %t : !t
  }
  return
}

}

// -----

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!odd = !tile.buf<3x5xf32, fragment>

builtin.module attributes {tile.target = "dav-2201"} {

// NZ in L1 and L0C, ZZ in L0A, ZN in L0B, and rows padded to 32 bytes in UB.
// CHECK-LABEL: func.func @fractals(
// CHECK: l1, #tile.layout<"[64:16] [4:1024, 16:1]">
// CHECK: l0c, #tile.layout<"[64:16] [4:1024, 16:1]">
// CHECK: l0a, #tile.layout<"[4:1024, 16:16] [4:256, 16:1]">
// CHECK: l0b, #tile.layout<"[4:1024, 16:1] [64:16]">
// CHECK: ub, #tile.layout<"[3:8] [8:1]">
// CHECK-NOT: tile.workers
func.func @fractals(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    %odd = tile.alloc : !odd
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
    tile.fill %one, %odd : !odd
  }
  return
}

}

// -----

!h = memref<?x?xf16>
!wide = !tile.buf<64x256xf16, shared>
!flat = !tile.buf<8x256xf16, shared>

builtin.module attributes {tile.target = "sm_80"} {

// Eight threads share a row of a cp.async copy, unless that would leave some of them without one.
// CHECK-LABEL: func.func @cache_lines(
// CHECK: to %wide {{.*}}"[2:8, 32:8w] [4:16, 8:1w, 8:1]"
// CHECK: to %flat {{.*}}"[8:32w] [32:1w, 8:1]"
func.func @cache_lines(%X: !h, %Y: !h, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %wide = tile.alloc : !wide
    %flat = tile.alloc : !flat
    tile.copy %X[%block, %c0] to %wide : !h, !wide
    tile.copy %X[%block, %c0] to %flat : !h, !flat
    tile.copy %wide to %Y[%block, %c0] {add} : !wide, !h
    tile.copy %flat to %Y[%block, %c0] {add} : !flat, !h
  } {threads = 256, tile.aligned = array<i64: 0, 1>}
  return
}

}

// -----

!x = !tile.buf<8x128xf32, fragment>

builtin.module attributes {tile.target = "sm_80"} {

// A point that takes two neighbours goes to the thread that holds both. One that reaches into the next pair does not.
// CHECK-LABEL: func.func @pairs(
// CHECK: %x = tile.alloc : {{.*}}fragment, #tile.layout<"[2:4, 4:32w] [32:1w, 4:1]">
// CHECK: %y = tile.alloc : {{.*}}shared
// CHECK: tile.points = #tile.layout<"[2:2, 4:32w] [32:1w, 2:1]">
func.func @pairs(%X: memref<?x?xf32>, %Y: memref<?x?xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !x
    %y = tile.alloc : !x
    tile.copy %X[%c0, %c0] to %x : memref<?x?xf32>, !x
    tile.copy %X[%c1, %c0] to %y : memref<?x?xf32>, !x
    tile.parallel (%i, %p) in (8, 64) {
      %even = arith.muli %p, %c2 : index
      %odd = arith.addi %even, %c1 : index
      %next = arith.addi %even, %c2 : index
      %a = tile.load %x[%i, %even] : !x
      %b = tile.load %x[%i, %odd] : !x
      // expected-remark @below {{%y lies in shared memory instead of registers}}
      %c = tile.load %y[%i, %next] : !x
      %sum = math.fma %a, %b, %c : f32
      tile.store %sum, %Y[%i, %p] : memref<?x?xf32>
    }
  } {threads = 128, tile.aligned = array<i64: 0, 1>}
  return
}

}

// RUN: tile-opt %s --split-input-file --verify-diagnostics \
// RUN:   -p tile-split-live-ranges,tile-place,tile-infer-layout,tile-schedule \
// RUN:   | filecheck %s

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!p = !tile.buf<64x64xf16, fragment>
!acc = !tile.buf<64x64xf32, fragment>
!huge = !tile.buf<224x256xf32, shared>

builtin.module attributes {tile.target = "sm_90a"} {

// With a producer, a ring alone gives the overlap, and blocks are persistent. So short a trip needs many buffers.
// CHECK-LABEL: func.func @ring(
// CHECK: %a = tile.alloc {tile.versions = 8 : i64}
// CHECK-NOT: tile.stage =
// CHECK: tile.resident
func.func @ring(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @hint(
// CHECK: %a = tile.alloc {tile.versions = 6 : i64}
func.func @hint(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    } {tile.stages = 6}
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @hint_of_one(
// CHECK: %a = tile.alloc :
func.func @hint_of_one(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    } {tile.stages = 1}
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @hint_out_of_range(
// CHECK: %a = tile.alloc {tile.versions = 16 : i64}
func.func @hint_out_of_range(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    // expected-remark @below {{this loop has 16 stages, not 99: the compiler keeps from 1 to 16}}
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    } {tile.stages = 99}
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @meaningless_hint(
// CHECK: %a = tile.alloc {tile.versions = 8 : i64}
func.func @meaningless_hint(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    } {tile.stages = "deep"}
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

func.func @hint_on_a_carried_tile(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    // expected-remark @below {{this loop has 1 stage, not 3: none of its copies can run a trip ahead}}
    scf.for %k = %c0 to %n step %c64 {
      tile.gemm %a, %a, %c : !a, !a, !acc
      tile.copy %X[%block, %k] to %a : !h, !a
    } {tile.stages = 3}
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// The second gemm and its load move a trip on, between the first gemm and the elementwise work.
// CHECK-LABEL: func.func @rotation(
// CHECK: tile.gemm %a, %a, %c {{.*}}tile.stage = 0 : i64, tile.order = 1 :
// CHECK: tile.stage = 0 : i64, tile.order = 4 :
// CHECK: to %b {{.*}}tile.stage = 1 : i64, tile.order = 2 :
// CHECK: tile.gemm %p, %b, %o {{.*}}tile.stage = 1 : i64, tile.order = 3 :
func.func @rotation(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    %b = tile.alloc : !a
    %p = tile.alloc : !p
    %o = tile.alloc : !acc
    tile.fill %zero, %o : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c clear %true : !a, !a, !acc
      tile.parallel (%i, %j) in (64, 64) {
        %x = tile.load %c[%i, %j] : !acc
        %y = arith.mulf %x, %x : f32
        tile.store %y, %c[%i, %j] : !acc
      }
      tile.copy %c to %p : !acc, !p
      tile.copy %X[%c0, %k] to %b : !h, !a
      tile.gemm %p, %b, %o : !p, !a, !acc
    }
    tile.copy %o to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// The second gemm reads %a, which the next trip loads before its first gemm.
// CHECK-LABEL: func.func @rotation_past_a_shared_operand(
// CHECK-NOT: tile.stage =
func.func @rotation_past_a_shared_operand(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    %p = tile.alloc : !p
    %o = tile.alloc : !acc
    tile.fill %zero, %o : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c clear %true : !a, !a, !acc
      tile.parallel (%i, %j) in (64, 64) {
        %x = tile.load %c[%i, %j] : !acc
        %y = arith.mulf %x, %x : f32
        tile.store %y, %c[%i, %j] : !acc
      }
      tile.copy %c to %p : !acc, !p
      tile.gemm %p, %a, %o : !p, !a, !acc
    }
    tile.copy %o to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// %p would outlive its trip, and could no longer share the bytes of %huge.
// CHECK-LABEL: func.func @no_room_to_rotate(
// CHECK-NOT: tile.stage =
func.func @no_room_to_rotate(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %p = tile.alloc : !a
    %c = tile.alloc : !acc
    %o = tile.alloc : !acc
    %huge = tile.alloc : !huge
    tile.fill %zero, %o : !acc
    // expected-remark @below {{the trips of this loop do not overlap their gemms, since that needs more memory}}
    scf.for %k = %c0 to %n step %c64 {
      tile.fill %one, %huge : !huge
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c clear %true : !a, !a, !acc
      tile.copy %c to %p : !acc, !a
      tile.gemm %p, %p, %o : !a, !a, !acc
    }
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @bands(
// CHECK: tile.sweep = 8
func.func @bands(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block, %other) in (%n, %n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @longest_first(
// CHECK: tile.reversed = 1
func.func @longest_first(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block, %other) in (%n, %n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %other step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// The first launch is like attention's backward pass. In the second, nearly all blocks make as many trips.
// CHECK-LABEL: func.func @shortest_last(
// CHECK: tile.tapered = 1
// CHECK-NOT: tile.{{reversed|tapered}}
// CHECK: return
func.func @shortest_last(%n: index, %end: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block, %other) in (%n, %n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    %start = arith.muli %other, %c64 : index
    scf.for %k = %start to %end step %c64 {
      tile.fill %zero, %c : !acc
    }
  }
  tile.launch (%block, %other) in (%n, %n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    %window_end = arith.addi %other, %c64 : index
    scf.for %k = %other to %window_end step %c64 {
      tile.fill %zero, %c : !acc
    }
    %rest = arith.subi %end, %other : index
    %share = arith.minsi %rest, %c64 : index
    scf.for %k = %c0 to %share step %c64 {
      tile.fill %zero, %c : !acc
    }
    scf.for %k = %block to %end step %n {
      tile.fill %zero, %c : !acc
    }
  }
  return
}

// Only the chip can deal out blocks whose lengths are data.
// CHECK-LABEL: func.func @ragged(
// CHECK-NOT: tile.resident
// CHECK: return
func.func @ragged(%X: !h, %Y: !m, %Lengths: memref<?xi32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  // expected-remark @below {{clusters of 1, not 2: its blocks are not persistent}}
  tile.launch (%block, %other) in (%n, %n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    %length = tile.load %Lengths[%block] : memref<?xi32>
    %end = arith.index_cast %length : i32 to index
    scf.for %k = %c0 to %end step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%other, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>, cluster = 2}
  return
}

// CHECK-LABEL: func.func @one_role(
// CHECK-NOT: tile.resident
func.func @one_role(%X: !h, %Y: !m, %n: index) {
  %zero = arith.constant 0.0 : f32
  // expected-remark @below {{blocks run in clusters of 1, not 2}}
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
  } {cluster = 2}
  return
}

}

// -----

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!big = !tile.buf<64x128xf32, shared>

builtin.module attributes {tile.target = "sm_80"} {

// cp.async is only early if the loop is pipelined. Loads come last in the new body.
// CHECK-LABEL: func.func @prefetch(
// CHECK: %a = tile.alloc {tile.versions = 3 : i64}
// CHECK-NEXT: tile.copy {{.*}}tile.stage = 0 : i64, tile.order = 1 :
// CHECK-NEXT: tile.gemm {{.*}}tile.stage = 2 : i64, tile.order = 0 :
// CHECK-NOT: tile.resident
func.func @prefetch(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @memory_limits_a_hint(
// CHECK: %a = tile.alloc {tile.versions = 5 : i64}
func.func @memory_limits_a_hint(%X: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !big
    // expected-remark @below {{this loop has 5 stages, not 8: one more needs 196608 bytes of shared, which has 166912}}
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%k, %c0] to %a : !m, !big
      tile.parallel (%i, %j) in (64, 128) {
        %x = tile.load %a[%i, %j] : !big
        %y = arith.mulf %x, %x : f32
        tile.store %y, %a[%i, %j] : !big
      }
    } {tile.stages = 8}
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// As written they take turns, but once pipelined both live through the whole loop.
// CHECK-LABEL: func.func @prefetched_tiles_cannot_share_bytes(
// CHECK: %a = tile.alloc {tile.versions = 2 : i64}
// CHECK: %b = tile.alloc {tile.versions = 2 : i64}
func.func @prefetched_tiles_cannot_share_bytes(%X: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !big
    %b = tile.alloc : !big
    // expected-remark @below {{this loop has 2 stages, not 3: one more needs 196608 bytes}}
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%k, %c0] to %a : !m, !big
      tile.parallel (%i, %j) in (64, 128) {
        %x = tile.load %a[%i, %j] : !big
        %y = arith.mulf %x, %x : f32
        tile.store %y, %a[%i, %j] : !big
      }
      tile.copy %X[%k, %c128] to %b : !m, !big
      tile.parallel (%i, %j) in (64, 128) {
        %x = tile.load %b[%i, %j] : !big
        %y = arith.mulf %x, %x : f32
        tile.store %y, %b[%i, %j] : !big
      }
    } {tile.stages = 3}
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// A stage also works out its scalars for trips that do not exist.
// CHECK-LABEL: func.func @division_by_a_variable(
// CHECK-NOT: tile.versions = {{[3-9]}}
// CHECK-NOT: tile.stage =
func.func @division_by_a_variable(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    // expected-remark @below {{this tile is not prefetched, since its load is not a plain step of a simple loop}}
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c64 to %n step %c64 {
      %row = arith.divsi %n, %k : index
      tile.copy %X[%row, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @load_under_a_branch(
// CHECK-NOT: tile.versions = {{[3-9]}}
// CHECK-NOT: tile.stage =
func.func @load_under_a_branch(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    // expected-remark @below {{this tile is not prefetched, since its load is not a plain step of a simple loop}}
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      %late = arith.cmpi sgt, %k, %block : index
      scf.if %late {
        tile.copy %X[%block, %k] to %a : !h, !a
        tile.gemm %a, %a, %c : !a, !a, !acc
      }
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @carried_scalar(
// CHECK-NOT: tile.versions = {{[3-9]}}
// CHECK-NOT: tile.stage =
func.func @carried_scalar(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    // expected-remark @below {{this tile is not prefetched, since its load is not a plain step of a simple loop}}
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    %last = scf.for %k = %c0 to %n step %c64 iter_args(%row = %c0) -> (index) {
      %next = arith.addi %row, %k : index
      tile.copy %X[%row, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
      scf.yield %next : index
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @source_is_written(
// CHECK-NOT: tile.versions = {{[3-9]}}
// CHECK-NOT: tile.stage =
func.func @source_is_written(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %half_one = arith.constant 1.0 : f16
  tile.launch (%block) in (%n) {
    // expected-remark @below {{this tile is not prefetched, since its load is not a plain step of a simple loop}}
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
      tile.store %half_one, %X[%k, %k] : !h
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

}

// -----

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>

builtin.module attributes {tile.target = "dav-2201"} {

// CHECK-LABEL: func.func @flags_limit_a_hint(
// CHECK: %a = tile.alloc {tile.versions = 6 : i64}
// CHECK: %a_l0a = tile.alloc {tile.versions = 2 : i64}
// CHECK: tile.resident = 1
func.func @flags_limit_a_hint(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    // expected-remark @below {{this loop has 6 stages, not 8: one more needs 7 flags of cube.mte2>cube.mte1, which has 6}}
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    } {tile.stages = 8}
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}


}

// -----

// A grid of one block has no next block to overlap with, so it gets no loop over blocks and no second buffers.
// CHECK-LABEL: func.func @one_block(
// CHECK-NOT: tile.versions
// CHECK-NOT: tile.resident
module attributes {tile.target = "dav-2201"} {
  func.func @one_block(%X: memref<64xf32>, %Y: memref<64xf32>) {
    %c1 = arith.constant 1 : index
    tile.launch (%block) in (%c1) {
      %t = tile.alloc : !tile.buf<64xf32, shared>
      tile.copy %X[%block] to %t : memref<64xf32>, !tile.buf<64xf32, shared>
      tile.copy %t to %Y[%block] : !tile.buf<64xf32, shared>, memref<64xf32>
    }
    return
  }
}

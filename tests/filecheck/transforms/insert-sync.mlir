// RUN: tile-opt %s --split-input-file --verify-diagnostics \
// RUN:   -p tile-split-live-ranges,tile-place,tile-infer-layout,tile-schedule,tile-pipeline,tile-plan-memory,tile-insert-sync \
// RUN:   | filecheck %s

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!v = memref<?xf32>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!s = !tile.buf<64x64xf32, shared>
!other = !tile.buf<32x128xf32, shared>
!half = !tile.buf<32x64xf32, shared>

builtin.module attributes {tile.target = "sm_80"} {

// A thread is in order with itself.
// CHECK-LABEL: func.func @own_elements(
// CHECK-NOT: {{tile.barrier|tile.await|tile.fence|tile.wait}}
func.func @own_elements(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %s = tile.alloc : !s
    tile.fill %one, %s : !s
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %s[%i, %j] : !s
      %y = arith.mulf %x, %x : f32
      tile.store %y, %s[%i, %j] : !s
    }
  }
  return
}

// CHECK-LABEL: func.func @other_threads_elements(
// CHECK-NOT: tile.barrier
// CHECK: tile.fill
// CHECK: tile.barrier() {engine = "threads"}
// CHECK-NEXT: tile.parallel
// CHECK-NOT: tile.barrier
func.func @other_threads_elements(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %s = tile.alloc : !s
    %c = tile.alloc : !acc
    tile.fill %one, %s : !s
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %s[%j, %i] : !s
      tile.store %x, %c[%i, %j] : !acc
    }
  }
  return
}

// The next trip's writes must wait for this trip's reads.
// CHECK-LABEL: func.func @round_a_back_edge(
// CHECK: scf.for
// CHECK: tile.barrier
// CHECK-NEXT: tile.fill
// CHECK: tile.barrier
// CHECK-NEXT: tile.parallel
// CHECK-NOT: tile.barrier
func.func @round_a_back_edge(%n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %s = tile.alloc : !s
    %c = tile.alloc : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.fill %one, %s : !s
      tile.parallel (%i, %j) in (64, 64) {
        %x = tile.load %s[%j, %i] : !s
        tile.store %x, %c[%i, %j] : !acc
      }
    }
  }
  return
}

// %t has the bytes of %s.
// CHECK-LABEL: func.func @reused_bytes(
// CHECK: tile.parallel
// CHECK: tile.barrier
// CHECK-NEXT: tile.fill %one, %t
func.func @reused_bytes(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %s = tile.alloc : !s
    %c = tile.alloc : !acc
    %t = tile.alloc : !other
    tile.fill %one, %s : !s
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %s[%j, %i] : !s
      tile.store %x, %c[%i, %j] : !acc
    }
    tile.fill %one, %t : !other
  }
  return
}

// CHECK-LABEL: func.func @separate_slices(
// CHECK-NOT: tile.barrier
// CHECK: tile.fill %one, %low
// CHECK: tile.barrier
// CHECK-NEXT: tile.fill %one, %mid
func.func @separate_slices(%n: index) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %s = tile.alloc : !s
    %top = tile.slice %s[%c0, %c0] : !s to !half
    %low = tile.slice %s[%c32, %c0] : !s to !half
    %mid = tile.slice %s[%c16, %c0] : !s to !half
    tile.fill %one, %top : !half
    tile.fill %one, %low : !half
    tile.fill %one, %mid : !half
  }
  return
}

// Each trip has its own rows of the memref.
// CHECK-LABEL: func.func @windows_apart(
// CHECK-NOT: tile.barrier
// CHECK: tile.copy %Y
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.copy %c
// CHECK-NOT: tile.barrier
func.func @windows_apart(%Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  tile.launch (%block) in (%c1) {
    %c = tile.alloc : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %Y[%k, %c0] to %c : !m, !acc
      tile.copy %c to %Y[%k, %c0] : !acc, !m
    }
  } {tile.aligned = array<i64: 0>}
  return
}

// CHECK-LABEL: func.func @windows_overlap(
// CHECK: tile.barrier
// CHECK-NEXT: tile.copy %Y
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.copy %c
func.func @windows_overlap(%Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  tile.launch (%block) in (%c1) {
    %c = tile.alloc : !acc
    scf.for %k = %c0 to %n step %c32 {
      tile.copy %Y[%k, %c0] to %c : !m, !acc
      tile.copy %c to %Y[%k, %c0] : !acc, !m
    }
  } {tile.aligned = array<i64: 0>}
  return
}

// CHECK-LABEL: func.func @adds_commute(
// CHECK-NOT: {{tile.barrier|tile.await|tile.fence|tile.wait}}
func.func @adds_commute(%Y: !v, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    tile.store %one, %Y[%c0] {add} : !v
    tile.store %one, %Y[%c0] {add} : !v
  }
  return
}

// One barrier both publishes the oldest slot and frees the one that is refilled.
// CHECK-LABEL: func.func @prefetch(
// CHECK: scf.for
// CHECK: tile.await() {engine = "cp_async", pending = 1 : i64}
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: scf.if
// CHECK-NEXT: tile.gemm
// CHECK-NOT: {{tile.barrier|tile.await|tile.fence|tile.wait}}
// CHECK: tile.guard = 0
// CHECK-NEXT: tile.commit() {engine = "cp_async"}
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
    } {tile.stages = 3}
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %c[%i, %j] : !acc
    }
  } {tile.aligned = array<i64: 0, 1>}
  return
}

}

// -----

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!s = !tile.buf<64x64xf32, shared>

builtin.module attributes {tile.target = "sm_90a"} {

// One gemm stays in flight, so a trip frees the slot of the trip before it.
// CHECK-LABEL: func.func @ring(
// CHECK: %a_ready = tile.channel() {source = "producer", dest = "consumer", slots = 3 : i64}
// CHECK: %a_free = tile.channel() {source = "consumer", dest = "producer", slots = 3 : i64}
// CHECK-NEXT: tile.signal(%a_free, %a_ring)
// CHECK-NEXT: tile.signal(%a_free, %a_ring) {ahead = 1 : i64}
// CHECK-NEXT: scf.for %block
// CHECK: tile.wait(%a_free, %a_ring)
// CHECK-NEXT: tile.copy %X
// CHECK-NEXT: tile.signal(%a_ready, %a_ring) {carried}
// CHECK: tile.wait(%a_ready, %a_ring)
// CHECK-NEXT: tile.gemm
// CHECK-NEXT: tile.commit() {engine = "wgmma"}
// CHECK-NEXT: tile.await() {engine = "wgmma", pending = 1 : i64}
// CHECK-NEXT: tile.signal(%a_free, %a_ring) {ahead = 2 : i64}
// CHECK-NEXT: tile.advance(%a_ring)
// CHECK: tile.await() {engine = "wgmma", pending = 0 : i64}
// CHECK-NEXT: tile.parallel
// CHECK-NOT: tile.wait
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
    } {tile.stages = 3}
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %c[%i, %j] : !acc
    }
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// With one slot, the gemm must finish before it is freed.
// CHECK-LABEL: func.func @ring_of_one(
// CHECK: tile.await() {engine = "wgmma", pending = 0 : i64}
// CHECK-NEXT: tile.signal(%a_free, %{{.*}}) {ahead = 1 : i64}
// CHECK-NOT: tile.await
func.func @ring_of_one(%X: !h, %Y: !m, %n: index) {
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
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %c[%i, %j] : !acc
    }
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @loads_share_a_token(
// CHECK: tile.copy %X[%block
// CHECK-NOT: tile.signal
// CHECK: tile.copy %X[%c0
// CHECK-NEXT: tile.signal({{.*}}) {carried}
// CHECK-NOT: carried
func.func @loads_share_a_token(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.copy %X[%c0, %c0] to %b : !h, !a
    tile.gemm %a, %b, %c clear %true : !a, !a, !acc
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %c[%i, %j] : !acc
    }
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// wgmma reads through the async proxy.
// CHECK-LABEL: func.func @threads_write_a_operand(
// CHECK: tile.fill
// CHECK: tile.fence() {engine = "threads"}
// CHECK: tile.barrier
// CHECK-NEXT: tile.gemm
func.func @threads_write_a_operand(%X: !h, %Y: !m, %n: index) {
  %true = arith.constant true
  %half_one = arith.constant 1.0 : f16
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %half_one, %a : !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %c[%i, %j] : !acc
    }
  }
  return
}

// The block must not end while TMA reads its tile.
// CHECK-LABEL: func.func @store_before_exit(
// CHECK: tile.fence
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.copy %s to %Y
// CHECK-NEXT: tile.commit() {engine = "tma_store"}
// CHECK-NEXT: tile.await() {engine = "tma_store", pending = 0 : i64}
func.func @store_before_exit(%X: !m, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %s = tile.alloc : !s
    tile.fill %one, %s : !s
    tile.copy %s to %Y[%block, %c0] : !s, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

}

// -----

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!v = memref<?xf32>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!s = !tile.buf<64x64xf32, shared>
!col = !tile.buf<64xf32, fragment>
!small = !tile.buf<16x16xf16, shared>
!sums = !tile.buf<16x16xf32, fragment>

builtin.module attributes {tile.target = "dav-2201"} {

// Flags are set before the first wait and taken after the last signal. A wait that others imply is left out.
// CHECK-LABEL: func.func @three_pipes(
// CHECK: %[[LOADED:.*]] = tile.channel() {source = "vector.mte2", dest = "vector.v", slots = 2 : i64}
// CHECK-NEXT: %[[DONE:.*]] = tile.channel() {source = "vector.v", dest = "vector.mte3", slots = 2 : i64}
// CHECK-NEXT: %s_free = tile.channel() {source = "vector.mte3", dest = "vector.mte2", slots = 2 : i64}
// CHECK-COUNT-2: tile.signal(%s_free
// CHECK-NEXT: scf.for %block
// CHECK: tile.wait(%s_free
// CHECK-NEXT: tile.copy %X
// CHECK-NEXT: tile.signal(%[[LOADED]],
// CHECK: tile.wait(%[[LOADED]],
// CHECK-NEXT: tile.parallel
// CHECK: tile.signal(%[[DONE]],
// CHECK: tile.wait(%[[DONE]],
// CHECK-NEXT: to %Y
// CHECK-NEXT: tile.signal(%s_free, %s_ring) {ahead = 2 : i64}
// CHECK: tile.blocks
// CHECK-NEXT: tile.wait(%s_free, %s_ring)
// CHECK-NEXT: tile.wait(%s_free, %s_ring) {ahead = 1 : i64}
func.func @three_pipes(%X: !m, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %s = tile.alloc : !s
    tile.copy %X[%block, %c0] to %s : !m, !s
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %s[%i, %j] : !s
      %y = arith.mulf %x, %x : f32
      tile.store %y, %s[%i, %j] : !s
    }
    tile.copy %s to %Y[%block, %c0] : !s, !m
  }
  return
}

// A pipe overlaps its own instructions.
// CHECK-LABEL: func.func @one_pipe(
// CHECK: tile.fill
// CHECK-NEXT: tile.barrier() {engine = "vector.v"}
// CHECK-NEXT: tile.parallel
func.func @one_pipe(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %s = tile.alloc : !s
    tile.fill %one, %s : !s
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %s[%i, %j] : !s
      %y = arith.mulf %x, %x : f32
      tile.store %y, %s[%i, %j] : !s
    }
  }
  return
}

// Large gemms into one accumulator need no barrier.
// CHECK-LABEL: func.func @chained_gemms(
// CHECK-NOT: tile.barrier
func.func @chained_gemms(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.gemm %a, %a, %c : !a, !a, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @small_gemms(
// CHECK: tile.gemm
// CHECK: tile.barrier() {engine = "cube.m"}
// CHECK: tile.gemm
func.func @small_gemms(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !small
    %c = tile.alloc : !sums
    tile.copy %X[%block, %c0] to %a : !h, !small
    tile.gemm %a, %a, %c clear %true : !small, !small, !sums
    tile.gemm %a, %a, %c : !small, !small, !sums
    tile.copy %c to %Y[%block, %c0] : !sums, !m
  }
  return
}

// Two of the seven hand-overs give up their own flag, and share one.
// CHECK-LABEL: func.func @out_of_flags(
// CHECK: to %t0
// CHECK: tile.signal(%meet,
// CHECK-NEXT: tile.wait(%meet,
// CHECK-NEXT: tile.signal(%met,
// CHECK-NEXT: tile.wait(%met,
// CHECK: tile.copy %t0
// CHECK: tile.wait(%t2_ready
func.func @out_of_flags(%X: !v) {
  %c2 = arith.constant 2 : index
  tile.launch (%block) in (%c2) {
    %sum = tile.alloc : !col
    %t0 = tile.alloc : !col
    // expected-remark @below {{since vector.v>vector.mte2 has only 6 flags}}
    tile.copy %X[%block] to %t0 : !v, !col
    // expected-remark @below {{vector.mte2 and vector.v wait for each other here instead of overlapping, since vector.mte2>vector.v has only 6 flags}}
    tile.copy %t0 to %sum : !col, !col
    %t1 = tile.alloc : !col
    // expected-remark @below {{since vector.v>vector.mte2 has only 6 flags}}
    tile.copy %X[%block] to %t1 : !v, !col
    // expected-remark @below {{vector.mte2 and vector.v wait for each other here instead of overlapping, since vector.mte2>vector.v has only 6 flags}}
    tile.copy %t1 to %sum : !col, !col
    %t2 = tile.alloc : !col
    tile.copy %X[%block] to %t2 : !v, !col
    tile.copy %t2 to %sum : !col, !col
    %t3 = tile.alloc : !col
    tile.copy %X[%block] to %t3 : !v, !col
    tile.copy %t3 to %sum : !col, !col
    %t4 = tile.alloc : !col
    tile.copy %X[%block] to %t4 : !v, !col
    tile.copy %t4 to %sum : !col, !col
    %t5 = tile.alloc : !col
    tile.copy %X[%block] to %t5 : !v, !col
    tile.copy %t5 to %sum : !col, !col
    %t6 = tile.alloc : !col
    tile.copy %X[%block] to %t6 : !v, !col
    tile.copy %t6 to %sum : !col, !col
  }
  return
}

}

// RUN: tile-opt %s --verify-diagnostics -p tile-split-live-ranges,tile-place,tile-infer-layout,tile-schedule \
// RUN:   | filecheck %s
// RUN: tile-opt %s -p tile-split-live-ranges,tile-place,tile-infer-layout,tile-schedule,tile-pipeline,tile-plan-memory,tile-insert-sync \
// RUN:   | filecheck %s --check-prefix=SYNC

!h = memref<?x?xf16>
!a = !tile.buf<128x64xf16, shared>
!b = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<128x64xf32, fragment>

builtin.module attributes {tile.target = "sm_90a"} {

// Neighbours along the first dimension share the larger tile.
// CHECK-LABEL: func.func @larger(
// CHECK: tile.copy %A{{.*}}tile.multicast
// CHECK-NOT: tile.multicast
// CHECK: tile.paired = 0
// SYNC-LABEL: func.func @larger(
// SYNC: %a_free = tile.channel() {{.*}}tile.multicast
// SYNC: tile.pairing(%paired)
// SYNC: tile.wait(%a_free, %a_ring) {ahead = 2 : i64}
// SYNC: tile.cluster_size = 2
func.func @larger(%A: !h, %B: !h, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  // expected-remark @below {{blocks run in clusters of 2, not 4}}
  tile.launch (%x, %y) in (%n, %n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %A[%y, %k] to %a : !h, !a
      tile.copy %B[%x, %k] to %b : !h, !b
      tile.gemm %a, %b, %c : !a, !b, !acc
    }
  } {tile.aligned = array<i64: 0, 1>, cluster = 4}
  return
}

// The same windows, but not the same trips.
// CHECK-LABEL: func.func @out_of_step(
// CHECK-NOT: {{tile.multicast|tile.paired}}
func.func @out_of_step(%A: !h, %B: !h, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  // expected-remark @below {{clusters of 1, not 2: no loop streams a tile that neighbouring blocks could share}}
  tile.launch (%x) in (%n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    %end = arith.addi %x, %n : index
    scf.for %k = %x to %end step %c64 {
      tile.copy %A[%k, %c0] to %a : !h, !a
      tile.copy %B[%c0, %c0] to %b : !h, !b
      tile.gemm %a, %b, %c : !a, !b, !acc
    }
  } {tile.aligned = array<i64: 0, 1>, cluster = 2}
  return
}

}

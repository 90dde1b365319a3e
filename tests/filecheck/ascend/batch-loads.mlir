// RUN: tile-opt %s -p tile-split-live-ranges,tile-place,tile-batch-loads | filecheck %s

!h = memref<?x?xf16>
!t = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>

builtin.module attributes {tile.target = "dav-2201", tile.passed = "tile-specialise tile-simplify"} {

// A's window moves along its short rows, and B's moves down in step with it.
// CHECK-LABEL: func.func @along_rows(
// CHECK: scf.for %i_batch =
// CHECK: tile.copy %A[%x, %{{.*}}] to %a {{.*}} !tile.buf<64x256xf16, l1>
// CHECK: tile.copy %B{{.*}} !tile.buf<256x64xf16, l1>
// CHECK: scf.for %trip = %{{.*}} to %trips_in_batch
// CHECK: tile.slice %a[{{.*}} to !tile.buf<64x64xf16, l1>
// CHECK: tile.gemm
// CHECK: } {tile.stages = 3
func.func @along_rows(%A: !h, %B: !h, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %true = arith.constant true
  tile.launch (%x) in (%n) {
    %a = tile.alloc : !t
    %b = tile.alloc : !t
    %c = tile.alloc : !acc
    scf.for %i = %c0 to %n step %c1 {
      %k = arith.muli %i, %c64 : index
      tile.copy %A[%x, %k] to %a : !h, !t
      tile.copy %B[%k, %x] to %b : !h, !t
      tile.gemm %a, %b, %c clear %true : !t, !t, !acc
    } {tile.stages = 3}
  }
  return
}

// One window leaves gaps, one also moves down, and one is of a memref that the launch writes.
// CHECK-LABEL: func.func @refused(
// CHECK-NOT: _batch
func.func @refused(%A: !h, %B: !h, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %true = arith.constant true
  tile.launch (%x) in (%n) {
    %a = tile.alloc : !t
    %b = tile.alloc : !t
    %c = tile.alloc : !acc
    scf.for %k = %c0 to %n step %c64 {
      %twice = arith.addi %k, %k : index
      tile.copy %A[%x, %twice] to %a : !h, !t
      tile.copy %A[%k, %k] to %b : !h, !t
      tile.gemm %a, %b, %c clear %true : !t, !t, !acc
      tile.copy %B[%x, %k] to %a : !h, !t
      tile.gemm %a, %b, %c : !t, !t, !acc
      tile.copy %c to %B[%x, %k] : !acc, !h
    }
  }
  return
}

}

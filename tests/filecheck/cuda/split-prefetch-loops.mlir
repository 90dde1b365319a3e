// RUN: tile-opt %s -p tile-split-prefetch-loops | filecheck %s

!h = memref<?x64xf16>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>

module attributes {tile.target = "sm_80", tile.passed = "tile-partition"} {
  func.func @loops(%X: !h, %n: index, %end: index) {
    %c0 = arith.constant 0 : index
    %c64 = arith.constant 64 : index
    tile.launch (%block) in (%n) {
      %a = tile.alloc : !a
      %c = tile.alloc : !acc
      %pipelined_end = arith.addi %end, %c64 : index
      // CHECK: scf.for %k = %c0 to %interior_end
      // CHECK: %[[TRUE:[0-9]+]] = arith.constant true
      // CHECK: scf.if %[[TRUE]]
      // CHECK-NEXT: tile.copy {{.*}} tile.in_bounds = array<i64: 0>
      // CHECK: scf.for %k = %interior_end to %pipelined_end
      // CHECK: scf.if %more
      // CHECK-NOT: tile.in_bounds
      scf.for %k = %c0 to %pipelined_end step %c64 {
        %more = arith.cmpi slt, %k, %end : index
        scf.if %more {
          tile.copy %X[%k, %c0] to %a {tile.engine = "cp_async"} : !h, !a
        } {tile.guard = 0}
        tile.gemm %a, %a, %c {tile.engine = "threads"} : !a, !a, !acc
      } {tile.skew = 1}
      // With no gemm to crowd, a second copy of the loop gains nothing.
      // CHECK: scf.for %j = %c0 to %pipelined_end
      // CHECK-NOT: scf.for
      scf.for %j = %c0 to %pipelined_end step %c64 {
        %more = arith.cmpi slt, %j, %end : index
        scf.if %more {
          tile.copy %X[%j, %c0] to %a {tile.engine = "cp_async"} : !h, !a
        } {tile.guard = 0}
      } {tile.skew = 1}
    }
    return
  }
}

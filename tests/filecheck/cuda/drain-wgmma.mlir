// RUN: tile-opt %s -p tile-drain-wgmma | filecheck %s

!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>

module attributes {tile.target = "sm_90a", tile.passed = "tile-partition"} {
  func.func @joins(%n: index, %p: i1) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    tile.launch (%block) in (%n) {
      tile.role "consumer" {
        %a = tile.alloc : !a
        %c = tile.alloc : !acc
        // A loop that only multiplies keeps a wgmma in flight from trip to trip, but not beyond its end.
        // CHECK: scf.for
        // CHECK-NEXT: tile.gemm
        // CHECK-NEXT: tile.commit
        // CHECK-NEXT: }
        // CHECK-NEXT: tile.await() {engine = "wgmma", pending = 0
        scf.for %k = %c0 to %n step %c1 {
          tile.gemm %a, %a, %c {tile.engine = "wgmma"} : !a, !a, !acc
          tile.commit() {engine = "wgmma"}
        }
        // None is in flight into a branch or out of one.
        // CHECK-NEXT: tile.gemm
        // CHECK-NEXT: tile.commit
        // CHECK-NEXT: tile.await() {engine = "wgmma", pending = 0
        // CHECK-NEXT: scf.if
        // CHECK-NEXT: tile.gemm
        // CHECK-NEXT: tile.commit
        // CHECK-NEXT: tile.await() {engine = "wgmma", pending = 0
        tile.gemm %a, %a, %c {tile.engine = "wgmma"} : !a, !a, !acc
        tile.commit() {engine = "wgmma"}
        scf.if %p {
          tile.gemm %a, %a, %c {tile.engine = "wgmma"} : !a, !a, !acc
          tile.commit() {engine = "wgmma"}
        }
        // So this one has nothing left to wait for.
        // CHECK-NOT: tile.await
        tile.await() {engine = "wgmma", pending = 0}
      }
    }
    return
  }

  // Threads may move a fragment to shared memory beside a gemm, unless some of their points are padding.
  // CHECK-LABEL: @beside_shared_memory
  // CHECK: tile.commit
  // CHECK-NEXT: tile.copy
  // CHECK-NEXT: tile.await() {engine = "wgmma", pending = 0
  // CHECK-NEXT: tile.copy
  func.func @beside_shared_memory(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "consumer" {
        %a = tile.alloc : !a
        %c = tile.alloc : !acc
        %held = tile.alloc : !tile.buf<96xf32, fragment>
        %row = tile.alloc : !tile.buf<96xf32, shared>
        tile.gemm %a, %a, %c {tile.engine = "wgmma"} : !a, !a, !acc
        tile.commit() {engine = "wgmma"}
        tile.copy %held to %row {tile.engine = "threads", tile.points = #tile.layout<"[3:1, 32:1w]">} : !tile.buf<96xf32, fragment>, !tile.buf<96xf32, shared>
        tile.copy %held to %row {tile.engine = "threads", tile.points = #tile.layout<"[128:1w]">} : !tile.buf<96xf32, fragment>, !tile.buf<96xf32, shared>
      }
    }
    return
  }

  // A kernel that must keep less in flight waits even in a loop that only multiplies.
  // CHECK-LABEL: @restrained
  // CHECK: tile.commit
  // CHECK-NEXT: tile.await() {engine = "wgmma", pending = 0
  // CHECK-NEXT: }
  func.func @restrained(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "consumer" {
        %a = tile.alloc : !a
        %c = tile.alloc : !acc
        scf.for %k = %block to %n step %n {
          tile.gemm %a, %a, %c {tile.engine = "wgmma"} : !a, !a, !acc
          tile.commit() {engine = "wgmma"}
        }
      }
    } {tile.restraint = 3}
    return
  }
}

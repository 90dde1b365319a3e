// RUN: tile-opt %s -p tile-hoist-addresses | filecheck %s

!shared = !tile.buf<64x64xf16, shared, #tile.layout<"[64:64] [64:1]">>

module attributes {tile.target = "sm_80", tile.passed = "tile-convert-to-nvgpu"} {
  func.func @loops(%X: memref<?x?xf16>, %n: index, %pitch: index) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c16 = arith.constant 16 : i32
    %true = arith.constant true
    tile.launch (%block) in (%n) {
      %thread = nvgpu_ext.thread_id() : i32
      %a = tile.alloc {tile.address = 0} : !shared
      // CHECK: %own = arith.muli %thread, %c16
      // CHECK-NEXT: %[[OWN:.*]] = nvgpu_ext.keep(%own)
      // CHECK-NEXT: %[[PITCH:.*]] = nvgpu_ext.keep(%pitch)
      // CHECK-NEXT: scf.for %k
      // CHECK-NEXT: %row = arith.muli %k, %[[PITCH]]
      // CHECK-NEXT: nvgpu_ext.cp_async(%a, %[[OWN]], %X, %row, %true)
      scf.for %k = %c0 to %n step %c1 {
        %own = arith.muli %thread, %c16 : i32
        %row = arith.muli %k, %pitch : index
        nvgpu_ext.cp_async(%a, %own, %X, %row, %true)
      } {tile.rolled}
      // Only a main loop is worth the registers.
      // CHECK-NOT: nvgpu_ext.keep
      // CHECK: scf.for %j
      // CHECK-NEXT: %stays = arith.addi %thread, %c16
      scf.for %j = %c0 to %n step %c1 {
        %stays = arith.addi %thread, %c16 : i32
        nvgpu_ext.cp_async(%a, %stays, %X, %j, %true)
      }
    }
    return
  }
}

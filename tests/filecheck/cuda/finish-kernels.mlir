// RUN: tile-opt %s -p tile-finish-kernels --verify-diagnostics | filecheck %s

!words = !tile.buf<128xf32, fragment, #tile.layout<"[128:1]">>

module attributes {tile.target = "sm_90a", tile.passed = "tile-convert-to-nvgpu"} {
  // CHECK-LABEL: @two
  // CHECK: tile.kernel = "two_kernel"
  // CHECK: tile.kernel = "two_kernel_2"
  func.func @two(%n: index) {
    // expected-remark @+1 {{and has 128 (%held takes 128)}}
    tile.launch (%block) in (%n) {
      %held = tile.alloc : !words
      nvgpu_ext.pin(%held)
    } {tile.block_size = 512, tile.shared_bytes = 0}
    tile.launch (%block) in (%n) {
      %held = tile.alloc : !words
      nvgpu_ext.pin(%held)
    } {tile.block_size = 128, tile.shared_bytes = 0}
    return
  }

  // The blocks of a persistent grid share an SM's registers, as far as those suffice.
  // CHECK-LABEL: @resident
  // CHECK: tile.least_blocks = 6
  // CHECK: tile.least_blocks = 2 : i64, tile.crowded
  // CHECK-NOT: tile.least_blocks
  func.func @resident(%n: index) {
    tile.launch (%block) in (%n) {
    } {tile.block_size = 160, tile.resident = 6}
    tile.launch (%block) in (%n) {
      %held = tile.alloc : !words
      nvgpu_ext.pin(%held)
    } {tile.block_size = 160, tile.resident = 6}
    tile.launch (%block) in (%n) {
    } {tile.block_size = 160, tile.resident = 6, tile.restraint = 1}
    return
  }
}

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
}

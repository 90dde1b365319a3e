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
    // expected-remark @+1 {{an SM may hold fewer of this kernel's blocks than planned}}
    tile.launch (%block) in (%n) {
    } {tile.block_size = 160, tile.resident = 6, tile.restraint = 1}
    return
  }

  // Near the limit, ptxas is asked whether the consumers need the producer's spare registers too.
  // CHECK-LABEL: @spare
  // CHECK: tile.spare_registers, tile.crowded
  // CHECK: tile.spare_registers, tile.kernel
  func.func @spare(%n: index) {
    tile.launch (%block) in (%n) {
      nvgpu_ext.set_max_registers() {count = 168, direction = "inc"}
      %held = tile.alloc : !words
      nvgpu_ext.pin(%held)
    } {tile.block_size = 384, tile.spare_registers}
    tile.launch (%block) in (%n) {
      nvgpu_ext.set_max_registers() {count = 232, direction = "inc"}
      %held = tile.alloc : !words
      nvgpu_ext.pin(%held)
    } {tile.block_size = 384, tile.spare_registers}
    return
  }
}

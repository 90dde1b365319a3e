// RUN: tile-opt %s --target=sm_80 --emit=source --split-input-file --verify-diagnostics

module attributes {tile.target = "sm_80"} {
  func.func @fence(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      // expected-error @+1 {{nvgpu_ext.proxy_fence needs sm_90a; sm_80 does not have it}}
      nvgpu_ext.proxy_fence()
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_80"} {
  func.func @queue(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      // expected-error @+1 {{nvgpu_ext.commit_group on wgmma needs sm_90a; sm_80 does not have it}}
      nvgpu_ext.commit_group() {queue = "wgmma"}
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_80"} {
  func.func @fp8(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      %zero = arith.constant 0 : i32
      %f = tile.alloc : !tile.buf<16xf8E4M3FN, fragment>
      %sum = tile.alloc : !tile.buf<4xf32, fragment>
      // expected-error @+1 {{sm_80 has no gemm of f8E4M3FN}}
      nvgpu_ext.mma(%sum, %zero, %f, %zero, %f, %zero)
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_80"} {
  func.func @capacity(%A: memref<?x?xf16>, %n: index) {
    // expected-error @+1 {{the launch asks for 200000 bytes of shared memory, but sm_80 has 166912}}
    tile.launch (%block) in (%n) {
    } {tile.kernel = "kernel", tile.block_size = 32, tile.shared_bytes = 200000}
    return
  }
}

// -----

module attributes {tile.target = "sm_80"} {
  func.func @paired(%x: f32, %n: index) {
    tile.launch (%block) in (%n) {
      // expected-error @+1 {{nvgpu_ext.paired needs sm_100a; sm_80 does not have it}}
      %low, %high = nvgpu_ext.paired(%x, %x, %x, %x) {kind = "add"} : f32, f32
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// RUN: tile-opt %s -p tile-narrow-indices --split-input-file --verify-diagnostics | filecheck %s

module attributes {tile.target = "sm_80", tile.passed = "tile-convert-to-nvgpu"} {
  // CHECK-LABEL: @ranges
  func.func @ranges(%X: memref<?xf32>, %any: index, %x: f32) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c64 = arith.constant 64 : index
    %large = arith.constant 1073741824 : index
    tile.launch (%block) in (%c64) {
      // CHECK: %fits = arith.muli {{.*}} overflow<nsw> : i32
      %fits = arith.muli %block, %c64 : index
      // CHECK: %overflows = arith.muli {{.*}} : index
      %overflows = arith.muli %block, %large : index
      // CHECK: %unknown = arith.addi %block, %any : index
      %unknown = arith.addi %block, %any : index
      // CHECK: scf.for %short = {{.*}} : i32 {
      scf.for %short = %c0 to %c64 step %c1 {
      }
      // CHECK: scf.for %long = %c0 to %any step %c1 {
      scf.for %long = %c0 to %any step %c1 {
      }
    }
    return
  }

  // What unrolling makes constant is added last, in 64 bits, where it becomes the instruction's immediate.
  // CHECK-LABEL: @immediate
  func.func @immediate(%X: memref<65536xf32>, %true: i1, %at: i32) {
    %c0 = arith.constant 0 : index
    %c64 = arith.constant 64 : index
    %c256 = arith.constant 256 : index
    tile.launch (%block) in (%c64) {
      %a = tile.alloc {tile.address = 0} : !tile.buf<256xf32, shared, #tile.layout<"[256:1]">>
      scf.for %k = %c0 to %c256 step %c64 {
        scf.for %r = %c0 to %c256 step %c64 {
          // CHECK: %start = arith.addi {{.*}} : i32
          // CHECK: %offset = arith.addi {{.*}} : index
          %start = arith.addi %block, %k : index
          %offset = arith.addi %start, %r : index
          nvgpu_ext.cp_async(%a, %at, %X, %offset, %true)
        } {tile.unroll}
      }
    }
    return
  }

  // A finished kernel, such as one written by hand, stays as it is.
  // CHECK-LABEL: @finished
  // CHECK: %fits = arith.muli %block, %c64 : index
  func.func @finished() {
    %c64 = arith.constant 64 : index
    tile.launch (%block) in (%c64) {
      %fits = arith.muli %block, %c64 : index
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 0}
    return
  }
}

// -----

module attributes {tile.target = "sm_80"} {
  func.func @too_early(%n: index) {
    // expected-error @+1 {{tile-narrow-indices must run after tile-convert-to-nvgpu}}
    tile.launch (%block) in (%n) {
    }
    return
  }
}

// -----

module attributes {tile.target = "dav-2201"} {
  func.func @other_vendor(%n: index) {
    // expected-error @+1 {{tile-narrow-indices is for cuda targets, not for dav-2201}}
    tile.launch (%block) in (%n) {
    }
    return
  }
}

// RUN: tile-opt %s --target=sm_90a --emit=source --split-input-file --verify-diagnostics

module attributes {tile.target = "sm_90a"} {
  func.func @two_dimensions(%A: memref<?x?xf16>, %n: index) {
    // expected-error @+1 {{the grid of a lowered launch has 1 dimension, not 2}}
    tile.launch (%i, %j) in (%n, %n) {
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @too_many_threads(%A: memref<?x?xf16>, %n: index) {
    // expected-error @+1 {{a lowered launch needs a tile.block_size from 1 to 1024, not 2048}}
    tile.launch (%block) in (%n) {
    } {tile.kernel = "kernel", tile.block_size = 2048}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @capacity(%A: memref<?x?xf16>, %n: index) {
    // expected-error @+1 {{the launch asks for 232449 bytes of shared memory, but sm_90a has 232448}}
    tile.launch (%block) in (%n) {
    } {tile.kernel = "kernel", tile.block_size = 32, tile.shared_bytes = 232449}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @kernel_name(%A: memref<?x?xf16>, %n: index) {
    // expected-error @+1 {{C does not allow a kernel to be called 'int'}}
    tile.launch (%block) in (%n) {
    } {tile.kernel = "int", tile.block_size = 32}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  // expected-note @+1 {{@kernel is here}}
  func.func @kernel(%A: memref<?x?xf16>, %n: index) {
    // expected-error @+1 {{a kernel of @kernel and @kernel would both have the C name 'kernel'}}
    tile.launch (%block) in (%n) {
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @part_of_a_warp(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      // expected-error @+1 {{nvgpu_ext.sync_warp is run by whole groups of 32 threads, but the block has 48}}
      nvgpu_ext.sync_warp()
    } {tile.kernel = "kernel", tile.block_size = 48}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @part_of_a_warpgroup(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      %zero = arith.constant 0 : i32
      %at = arith.constant 0 : i64
      %true = arith.constant true
      %s = tile.alloc {tile.address = 0} : !tile.buf<8x64xf16, shared>
      %c = tile.alloc : !tile.buf<4xf32, fragment>
      // expected-error @+1 {{nvgpu_ext.wgmma is run by whole groups of 128 threads, but the block has 64}}
      nvgpu_ext.wgmma(%c, %zero, %s, %at, %s, %at, %true) {n = 8}
    } {tile.kernel = "kernel", tile.block_size = 64}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @barrier(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      // expected-error @+1 {{this barrier waits for 256 threads, but the block has 128}}
      nvgpu_ext.barrier() {id = 0, threads = 256}
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @map_in_a_kernel(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      // expected-error @+1 {{nvgpu_ext.tensor_map belongs on the host, before the launch}}
      %m = nvgpu_ext.tensor_map(%A) {box = array<i64: 8, 64>, swizzle = 128} : !nvgpu_ext.map
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @not_lowered(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      %x = arith.constant 1.0 : f32
      %c = tile.alloc : !tile.buf<4xf32, fragment>
      // expected-error @+1 {{tile.fill cannot be emitted here: it must be lowered first}}
      tile.fill %x, %c : !tile.buf<4xf32, fragment>
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @no_address(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      // expected-error @+1 {{in a kernel, %t is a fragment, or shared with a tile.address}}
      %t = tile.alloc : !tile.buf<8xf32, shared>
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @odd_address(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      // expected-error @+1 {{%t is at address 2, but a multiple of 4 is needed for its elements}}
      %t = tile.alloc {tile.address = 2} : !tile.buf<8xf32, shared>
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @past_the_end(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      // expected-error @+1 {{%t takes bytes 4096..4224 of shared memory, but the launch's tile.shared_bytes is 4096}}
      %t = tile.alloc {tile.address = 4096} : !tile.buf<32xf32, shared>
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @mbarriers_on_a_tile(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      %zero = arith.constant 0 : i32
      %s = tile.alloc {tile.address = 0} : !tile.buf<8x64xf16, shared>
      // expected-error @+1 {{the mbarriers %b at bytes 1016..1032 overlap %s at 0..1024}}
      %b = nvgpu_ext.mbarriers() {address = 1016, count = 2} : !nvgpu_ext.barriers
      %y = nvgpu_ext.read(%s, %zero) : f16
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @mbarrier_slot(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      %one = arith.constant 1 : i32
      %bars = nvgpu_ext.mbarriers() {address = 2048, count = 1} : !nvgpu_ext.barriers
      // expected-error @+1 {{%bars has slots 0 to 0, not 1}}
      nvgpu_ext.mbarrier_arrive(%bars, %one)
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @swizzled_load(%A: memref<?x?xf16>, %n: index) {
    %map = nvgpu_ext.tensor_map(%A) {box = array<i64: 8, 64>, swizzle = 128} : !nvgpu_ext.map
    tile.launch (%block) in (%n) {
      %zero = arith.constant 0 : i32
      %off = tile.alloc {tile.address = 128} : !tile.buf<8x64xf16, shared>
      %bars = nvgpu_ext.mbarriers() {address = 2048, count = 1} : !nvgpu_ext.barriers
      // expected-error @+1 {{%off is at address 128, but a multiple of 1024 is needed for TMA with a swizzle of 128}}
      nvgpu_ext.tma_load(%map, %off, %zero, %bars, %zero, %zero, %zero)
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @converting_store(%A: memref<?x?xf16>, %n: index) {
    %map = nvgpu_ext.tensor_map(%A) {box = array<i64: 8, 64>, swizzle = 128} : !nvgpu_ext.map
    tile.launch (%block) in (%n) {
      %zero = arith.constant 0 : i32
      %bytes = tile.alloc {tile.address = 0} : !tile.buf<8x64xi8, shared>
      // expected-error @+1 {{TMA cannot convert between f16 and i8}}
      nvgpu_ext.tma_store(%map, %bytes, %zero, %zero, %zero)
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @box_too_large(%A: memref<?x?xf16>, %n: index) {
    %map = nvgpu_ext.tensor_map(%A) {box = array<i64: 8, 64>, swizzle = 128} : !nvgpu_ext.map
    tile.launch (%block) in (%n) {
      %zero = arith.constant 0 : i32
      %t = tile.alloc {tile.address = 0} : !tile.buf<4x64xf16, shared>
      // expected-error @+1 {{nvgpu_ext.tma_store takes bytes 0..1024 of %t, which has 512}}
      nvgpu_ext.tma_store(%map, %t, %zero, %zero, %zero)
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @descriptor(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      %zero = arith.constant 0 : i32
      %off = tile.alloc {tile.address = 128} : !tile.buf<8x64xf16, shared>
      // expected-error @+1 {{%off is at address 128, but a multiple of 256 is needed for a swizzle of 32}}
      %d = nvgpu_ext.descriptor(%off, %zero) {swizzle = 32, leading = 16, stride = 256} : i64
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @misaligned_copy(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      %c8 = arith.constant 8 : i32
      %true = arith.constant true
      %s = tile.alloc {tile.address = 0} : !tile.buf<8x64xf16, shared>
      // expected-error @+1 {{byte 8 of %s is at address 8, but a multiple of 16 is needed for nvgpu_ext.cp_async}}
      nvgpu_ext.cp_async(%s, %c8, %A, %n, %true)
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @small_accumulator(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      %zero = arith.constant 0 : i32
      %at = arith.constant 0 : i64
      %true = arith.constant true
      %s = tile.alloc {tile.address = 0} : !tile.buf<8x64xf16, shared>
      %c = tile.alloc : !tile.buf<4xf32, fragment>
      // expected-error @+1 {{nvgpu_ext.wgmma takes elements 0..8 of %c, but a thread holds 4}}
      nvgpu_ext.wgmma(%c, %zero, %s, %at, %s, %at, %true) {n = 16}
    } {tile.kernel = "kernel", tile.block_size = 128, tile.shared_bytes = 4096}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @wrong_direction(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      // expected-error @+1 {{'inc' cannot take a thread from 168 registers to 40}}
      nvgpu_ext.set_max_registers() {count = 40, direction = "inc"}
    } {tile.kernel = "kernel", tile.block_size = 384}
    return
  }
}

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @register_pool(%A: memref<?x?xf16>, %n: index) {
    tile.launch (%block) in (%n) {
      %c128 = arith.constant 128 : i32
      %thread = nvgpu_ext.thread_id() : i32
      %first = arith.cmpi slt, %thread, %c128 : i32
      scf.if %first {
        nvgpu_ext.set_max_registers() {count = 40, direction = "dec"}
      } else {
        // expected-error @+1 {{the warpgroups ask for 40 + 240 + 240 registers a thread, but the block starts with 3 x 168 = 504}}
        nvgpu_ext.set_max_registers() {count = 240, direction = "inc"}
      }
    } {tile.kernel = "kernel", tile.block_size = 384}
    return
  }
}

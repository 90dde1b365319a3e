// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @box_rank(%A: memref<?x?xf16>, %n: index) {
  // expected-error @+1 {{a box has a size from 1 to 256 for each of at most 5 dimensions, not [64]}}
  %m = nvgpu_ext.tensor_map(%A) {box = array<i64: 64>, swizzle = 0} : !nvgpu_ext.map
  return
}

// -----

func.func @box_row(%A: memref<?x?xf16>, %n: index) {
  // expected-error @+1 {{a box's row must be 128 bytes, but it is 64}}
  %m = nvgpu_ext.tensor_map(%A) {box = array<i64: 8, 32>, swizzle = 128} : !nvgpu_ext.map
  return
}

// -----

func.func @unswizzled_row(%A: memref<?x?xf16>, %n: index) {
  // expected-error @+1 {{a box's row must be a multiple of 16 bytes, but it is 8}}
  %m = nvgpu_ext.tensor_map(%A) {box = array<i64: 8, 4>, swizzle = 0} : !nvgpu_ext.map
  return
}

// -----

func.func @one_of(%A: memref<?x?xf16>, %n: index) {
  // expected-error @+1 {{'swizzle' of nvgpu_ext.tensor_map is one of 0, 32, 64, 128, not 16}}
  %m = nvgpu_ext.tensor_map(%A) {box = array<i64: 8, 8>, swizzle = 16} : !nvgpu_ext.map
  return
}

// -----

func.func @on_the_host(%A: memref<?x?xf16>, %n: index) {
  // expected-error @+1 {{tile.launch}}
  nvgpu_ext.sync_warp()
  return
}

// -----

func.func @range(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @+1 {{'id' of nvgpu_ext.barrier is from 0 to 15, not 16}}
    nvgpu_ext.barrier() {id = 16, threads = 32}
  }
  return
}

// -----

func.func @steps(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @+1 {{'count' of nvgpu_ext.set_max_registers is from 24 to 256 in steps of 8, not 100}}
    nvgpu_ext.set_max_registers() {count = 100, direction = "inc"}
  }
  return
}

// -----

func.func @mbarrier_address(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @+1 {{'address' of nvgpu_ext.mbarriers is from 0 to 232440 in steps of 8, not 4}}
    %b = nvgpu_ext.mbarriers() {address = 4, count = 1} : !nvgpu_ext.barriers
  }
  return
}

// -----

func.func @not_shared(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %zero = arith.constant 0 : i32
    %true = arith.constant true
    %f = tile.alloc : !tile.buf<8xf16, fragment>
    // expected-error @+1 {{nvgpu_ext.cp_async needs %f in shared, not fragment}}
    nvgpu_ext.cp_async(%f, %zero, %A, %n, %true)
  }
  return
}

// -----

func.func @not_a_fragment(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %s = tile.alloc {tile.address = 0} : !tile.buf<8x64xf16, shared>
    // expected-error @+1 {{nvgpu_ext.pin needs %s in fragment, not shared}}
    nvgpu_ext.pin(%s)
  }
  return
}

// -----

func.func @matrices_in_a_memref(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %zero = arith.constant 0 : i32
    %f = tile.alloc : !tile.buf<8xf16, fragment>
    // expected-error @+1 {{nvgpu_ext.ldmatrix needs %A in shared, not a memref}}
    nvgpu_ext.ldmatrix(%A, %n, %f, %zero) {count = 4}
  }
  return
}

// -----

func.func @cache_of_shared(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %zero = arith.constant 0 : i32
    %s = tile.alloc {tile.address = 0} : !tile.buf<8x64xf16, shared>
    %f = tile.alloc : !tile.buf<8xf16, fragment>
    // expected-error @+1 {{'cache' applies only to a memref}}
    nvgpu_ext.load_vector(%s, %zero, %f, %zero) {bytes = 16, cache = "keep"}
  }
  return
}

// -----

func.func @shuffle_type(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %x = arith.constant 1.0 : f32
    // expected-error @+1 {{nvgpu_ext.shuffle gives f32 here, not i32}}
    %y = nvgpu_ext.shuffle(%x) {mask = 1} : i32
  }
  return
}

// -----

func.func @keep_type(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @+1 {{nvgpu_ext.keep gives index here, not i32}}
    %y = nvgpu_ext.keep(%n) : i32
  }
  return
}

// -----

func.func @read_type(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %zero = arith.constant 0 : i32
    %s = tile.alloc {tile.address = 0} : !tile.buf<8x64xf16, shared>
    // expected-error @+1 {{nvgpu_ext.read gives f16 here, not f32}}
    %y = nvgpu_ext.read(%s, %zero) : f32
  }
  return
}

// -----

func.func @saturate_type(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %x = arith.constant 1.0 : f32
    // expected-error @+1 {{nvgpu_ext.saturate gives i8, i32 or fp8, not f16}}
    %y = nvgpu_ext.saturate(%x) : f16
  }
  return
}

// -----

func.func @write_type(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %zero = arith.constant 0 : i32
    %x = arith.constant 1.0 : f32
    %s = tile.alloc {tile.address = 0} : !tile.buf<8x64xf16, shared>
    // expected-error @+1 {{%s holds f16, not f32}}
    nvgpu_ext.write(%x, %s, %zero)
  }
  return
}

// -----

func.func @add_to_a_tile(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %zero = arith.constant 0 : i32
    %x = arith.constant 1.0 : f32
    %c = tile.alloc : !tile.buf<4xf32, fragment>
    // expected-error @+1 {{'add' applies only to a memref}}
    nvgpu_ext.write(%x, %c, %zero) {add}
  }
  return
}

// -----

func.func @accumulator_type(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %zero = arith.constant 0 : i32
    %f = tile.alloc : !tile.buf<8xf16, fragment>
    %sum = tile.alloc : !tile.buf<32xi32, fragment>
    // expected-error @+1 {{nvgpu_ext.mma multiplies f16, bf16 or f32 into f32, or i8 into i32; not f16 into i32}}
    nvgpu_ext.mma(%sum, %zero, %f, %zero, %f, %zero)
  }
  return
}

// -----

func.func @mixed_operands(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %zero = arith.constant 0 : i32
    %at = arith.constant 0 : i64
    %true = arith.constant true
    %s = tile.alloc {tile.address = 0} : !tile.buf<8x64xf16, shared>
    %bytes = tile.alloc {tile.address = 0} : !tile.buf<8x64xi8, shared>
    %c = tile.alloc : !tile.buf<4xf32, fragment>
    // expected-error @+1 {{the operands of nvgpu_ext.wgmma must agree, but hold f16 and i8}}
    nvgpu_ext.wgmma(%c, %zero, %s, %at, %bytes, %at, %true) {n = 8}
  }
  return
}

// -----

func.func @descriptor_of_a_fragment(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %zero = arith.constant 0 : i32
    %at = arith.constant 0 : i64
    %true = arith.constant true
    %s = tile.alloc {tile.address = 0} : !tile.buf<8x64xf16, shared>
    %f = tile.alloc : !tile.buf<8xf16, fragment>
    %c = tile.alloc : !tile.buf<4xf32, fragment>
    // expected-error @+1 {{A is a fragment with an i32 element and K-major, or shared with an i64 descriptor}}
    nvgpu_ext.wgmma(%c, %zero, %f, %at, %s, %at, %true) {n = 8}
  }
  return
}

// -----

func.func @integer_width(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %zero = arith.constant 0 : i32
    %at = arith.constant 0 : i64
    %true = arith.constant true
    %bytes = tile.alloc {tile.address = 0} : !tile.buf<8x64xi8, shared>
    %sum = tile.alloc : !tile.buf<32xi32, fragment>
    // expected-error @+1 {{for i8, an 'n' above 24 is a multiple of 16, not 40}}
    nvgpu_ext.wgmma(%sum, %zero, %bytes, %at, %bytes, %at, %true) {n = 40}
  }
  return
}

// -----

func.func @transposed_bytes(%A: memref<?x?xf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %zero = arith.constant 0 : i32
    %at = arith.constant 0 : i64
    %true = arith.constant true
    %bytes = tile.alloc {tile.address = 0} : !tile.buf<8x64xi8, shared>
    %sum = tile.alloc : !tile.buf<32xi32, fragment>
    // expected-error @+1 {{only f16 and bf16 can be MN-major, not i8}}
    nvgpu_ext.wgmma(%sum, %zero, %bytes, %at, %bytes, %at, %true) {n = 16, b_mn_major}
  }
  return
}

// -----

func.func @coordinates(%A: memref<?x?xf16>, %n: index) {
  %map = nvgpu_ext.tensor_map(%A) {box = array<i64: 8, 64>, swizzle = 128} : !nvgpu_ext.map
  tile.launch (%block) in (%n) {
    %zero = arith.constant 0 : i32
    %s = tile.alloc {tile.address = 0} : !tile.buf<8x64xf16, shared>
    %bars = nvgpu_ext.mbarriers() {address = 2048, count = 1} : !nvgpu_ext.barriers
    // expected-error @+1 {{the tensor map has rank 2, but there are 1 coordinates}}
    nvgpu_ext.tma_load(%map, %s, %zero, %bars, %zero, %zero)
  }
  return
}

// -----

func.func @adding_bytes(%A: memref<?x?xf16>, %n: index) {
  %map = nvgpu_ext.tensor_map(%A) {box = array<i64: 8, 64>, swizzle = 128} : !nvgpu_ext.map
  tile.launch (%block) in (%n) {
    %zero = arith.constant 0 : i32
    %bytes = tile.alloc {tile.address = 0} : !tile.buf<8x64xi8, shared>
    // expected-error @+1 {{TMA cannot add i8}}
    nvgpu_ext.tma_store(%map, %bytes, %zero, %zero, %zero) {add}
  }
  return
}

// -----

func.func @paired_operands(%x: f32, %n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @+1 {{a paired fma takes 6 operands, not 4}}
    %low, %high = nvgpu_ext.paired(%x, %x, %x, %x) {kind = "fma"} : f32, f32
  }
  return
}

// -----

func.func @paired_types(%x: f32, %n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @+1 {{a paired max goes from bf16 to bf16 or f16 to f16, not f32 to f32}}
    %low, %high = nvgpu_ext.paired(%x, %x, %x, %x) {kind = "max"} : f32, f32
  }
  return
}

// -----

func.func @splice_types(%x: i32, %n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @+1 {{nvgpu_ext.splice gives two f16 or two bf16, not f16 and bf16}}
    %low, %high = nvgpu_ext.splice(%x, %x, %x) {mask = 15, flips = 0} : f16, bf16
  }
  return
}

// -----

func.func @wide_pair(%x: i32, %n: index) {
  tile.launch (%block) in (%n) {
    %t = tile.alloc : !tile.buf<2xi32, fragment>
    // expected-error @+1 {{takes two elements of its fragment's type, which has 8 bits}}
    nvgpu_ext.write_pair(%x, %x, %t, %x)
  }
  return
}

// RUN: tile-opt %s -p tile-from-linalg --split-input-file --verify-diagnostics

func.func @f(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  // expected-error @+1 {{tile-from-linalg does not support 'linalg.conv_2d'}}
  %r = linalg.conv_2d ins(%a, %a : tensor<8x8xf32>, tensor<8x8xf32>) outs(%a : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// -----

func.func @f(%a: tensor<8x8xf32>) -> tensor<8xf32> {
  // expected-error @+1 {{a slice of 8 elements from 1 in steps of 1 must lie within the 8 of dimension 1 of %a}}
  %r = tensor.extract_slice %a[0, 1] [1, 8] [1, 1] : tensor<8x8xf32> to tensor<8xf32>
  return %r : tensor<8xf32>
}

// -----

func.func @f(%a: tensor<15xf32>, %b: tensor<8x8xf32>) -> tensor<8x8xf32> {
  // expected-error @+1 {{must be one loop or a constant, but dimension 0 of %a has (d0 + d1)}}
  %r = linalg.generic {indexing_maps = [affine_map<(m, n) -> (m + n)>, affine_map<(m, n) -> (m, n)>], iterator_types = ["parallel", "parallel"]}
      ins(%a : tensor<15xf32>) outs(%b : tensor<8x8xf32>) {
  ^bb0(%x: f32, %y: f32):
    linalg.yield %x : f32
  } -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// -----

func.func @f(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  // expected-error @+1 {{the index 8 is outside dimension 1 of %a}}
  %r = linalg.generic {indexing_maps = [affine_map<(m, n) -> (m, 8)>, affine_map<(m, n) -> (m, n)>], iterator_types = ["parallel", "parallel"]}
      ins(%a : tensor<8x8xf32>) outs(%a : tensor<8x8xf32>) {
  ^bb0(%x: f32, %y: f32):
    linalg.yield %x : f32
  } -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// -----

func.func @f(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  // expected-error @+1 {{linalg.generic must write all of %a}}
  %r = linalg.generic {indexing_maps = [affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> (m, m)>], iterator_types = ["parallel", "parallel"]}
      ins(%a : tensor<8x8xf32>) outs(%a : tensor<8x8xf32>) {
  ^bb0(%x: f32, %y: f32):
    linalg.yield %x : f32
  } -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// -----

func.func @f(%a: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @+1 {{no indexing map uses the loop d1}}
  %r = linalg.generic {indexing_maps = [affine_map<(m, n) -> (m)>, affine_map<(m, n) -> (m)>], iterator_types = ["parallel", "parallel"]}
      ins(%a : tensor<8xf32>) outs(%a : tensor<8xf32>) {
  ^bb0(%x: f32, %y: f32):
    linalg.yield %x : f32
  } -> tensor<8xf32>
  return %r : tensor<8xf32>
}

// -----

func.func @f(%a: tensor<8x8xf32>, %b: tensor<8xf32>) -> tensor<8xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> (m)>], iterator_types = ["parallel", "reduction"]}
      ins(%a : tensor<8x8xf32>) outs(%b : tensor<8xf32>) {
  ^bb0(%x: f32, %y: f32):
    // expected-error @+1 {{a reduction must combine its output, by one op}}
    %q = arith.subf %x, %y : f32
    linalg.yield %q : f32
  } -> tensor<8xf32>
  return %r : tensor<8xf32>
}

// -----

func.func @f(%a: tensor<8x8xf32>, %b: tensor<8xf32>) -> tensor<8xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> (m)>], iterator_types = ["parallel", "reduction"]}
      ins(%a : tensor<8x8xf32>) outs(%b : tensor<8xf32>) {
  ^bb0(%x: f32, %y: f32):
    %p = arith.mulf %x, %y : f32
    // expected-error @+1 {{does not depend on a running result}}
    %q = arith.addf %p, %y : f32
    linalg.yield %q : f32
  } -> tensor<8xf32>
  return %r : tensor<8xf32>
}

// -----

func.func @f(%a: tensor<8x8xf32>, %p: i1) -> tensor<8x8xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> (m, n)>], iterator_types = ["parallel", "parallel"]}
      ins(%a : tensor<8x8xf32>) outs(%a : tensor<8x8xf32>) {
  ^bb0(%x: f32, %y: f32):
    // expected-error @+1 {{scf.if is not supported in the body of linalg.generic}}
    scf.if %p {}
    linalg.yield %x : f32
  } -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// -----

func.func @f(%a: tensor<8x8xf32>, %b: tensor<9x8xf32>) -> tensor<8x8xf32> {
  // expected-error @+1 {{dimension 1 of %a is 8 and dimension 0 of %b is 9, but they must agree}}
  %r = linalg.matmul ins(%a, %b : tensor<8x8xf32>, tensor<9x8xf32>) outs(%a : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// -----

func.func @f(%a: tensor<8x8xf32>, %b: tensor<8xf32>) -> tensor<8x8xf32> {
  // expected-error @+1 {{linalg.matmul gives %b 2 indices, but it has rank 1}}
  %r = linalg.matmul ins(%a, %b : tensor<8x8xf32>, tensor<8xf32>) outs(%a : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// -----

func.func @f(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  // expected-error @+1 {{'dimension' of linalg.softmax must be at least 0 and below 2, but is 2}}
  %r = linalg.softmax dimension(2) ins(%a : tensor<8x8xf32>) outs(%a : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// -----

// expected-error @+1 {{the memref %a holds one of i1, i8, i16, i32, i64, ui8, ui16, ui32, ui64, f8E4M3FN, f8E5M2, f16, bf16, f32, f64, not f80}}
func.func @f(%a: tensor<8xf80>) -> tensor<8xf80> {
  return %a : tensor<8xf80>
}

// -----

func.func @f() -> tensor<2xf32> {
  // expected-error @+1 {{the file has no data for the resource '__elided__'}}
  %r = arith.constant dense_resource<__elided__> : tensor<2xf32>
  return %r : tensor<2xf32>
}

// -----

func.func @f() -> tensor<2xf32> {
  // expected-error @+1 {{tensor<2xf32> takes 8 bytes, but the resource 'w' has 4}}
  %r = arith.constant dense_resource<w> : tensor<2xf32>
  return %r : tensor<2xf32>
}
{-# dialect_resources: { builtin: { w: "0x040000000000803F" } } #-}

// -----

ml_program.global private mutable @state(dense<0.0> : tensor<2xf32>) : tensor<2xf32>
func.func @f() -> tensor<2xf32> {
  // expected-error @+1 {{@state must be a global of type tensor<2xf32> that is not mutable}}
  %r = ml_program.global_load_const @state : tensor<2xf32>
  return %r : tensor<2xf32>
}

// -----

func.func @f(%a: tensor<2xf32>, %x: f32, %i: index) -> tensor<2xf32> {
  // expected-error @+1 {{tile-from-linalg does not support tensor.insert}}
  %r = tensor.insert %x into %a[%i] : tensor<2xf32>
  return %r : tensor<2xf32>
}

// -----

func.func @f(%a: tensor<f32>) -> f32 {
  %r = tensor.extract %a[] : tensor<f32>
  // expected-error @+1 {{may return ranked tensors and memrefs, but not f32}}
  return %r : f32
}

// -----

func.func @f(%a: tensor<i32>) -> tensor<?xf32> {
  %n = tensor.extract %a[] : tensor<i32>
  %size = arith.index_cast %n : i32 to index
  // expected-error @+1 {{tensor.empty cannot use %size, which depends on the elements of an array}}
  %r = tensor.empty(%size) : tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

func.func @f(%a: f32) {
  // expected-error @+1 {{no other rounding mode is supported}}
  %r = arith.truncf %a downward : f32 to f16
  return
}

// -----

func.func @f(%a: memref<8x8xf32>, %b: memref<8x8xf32>) {
  // expected-error @+1 {{linalg.matmul writes %a while other points of its loops use %a}}
  linalg.matmul ins(%a, %b : memref<8x8xf32>, memref<8x8xf32>) outs(%a : memref<8x8xf32>)
  return
}

// -----

func.func @f(%a: memref<8x8xf32>) {
  %t = memref.alloc() : memref<8x8xf32>
  // expected-error @+1 {{this overwrites %a while its earlier contents are still needed elsewhere}}
  linalg.transpose ins(%a : memref<8x8xf32>) outs(%t : memref<8x8xf32>) permutation = [1, 0]
  memref.copy %t, %a : memref<8x8xf32> to memref<8x8xf32>
  return
}

// RUN: tile-opt %s -p tile-from-linalg --split-input-file --verify-diagnostics

func.func @f(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %e = tensor.empty() : tensor<8x8xf32>
  // expected-remark @+1 {{%e is read before anything has written it}}
  %r = linalg.matmul ins(%a, %a : tensor<8x8xf32>, tensor<8x8xf32>) outs(%e : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// -----

// No scratch array can have a size that is an argument.
!t = tensor<?x256xf16>
func.func @f(%a: tensor<256x256xf16>, %n: index) -> !t {
  %rows = tensor.extract_slice %a[0, 0] [%n, 256] [1, 1] : tensor<256x256xf16> to !t
  // expected-remark @+1 {{so it is computed again; return it as well}}
  %h = linalg.matmul ins(%rows, %a : !t, tensor<256x256xf16>) outs(%rows : !t) -> !t
  %r = linalg.softmax dimension(0) ins(%h : !t) outs(%rows : !t) -> !t
  return %r : !t
}

// -----

func.func @f(%a: tensor<8x8xf32>, %b: tensor<8xf32>) -> tensor<8xf32> {
  // expected-remark @+1 {{so it takes one term at a time}}
  %r = linalg.reduce { arith.mulf } ins(%a : tensor<8x8xf32>) outs(%b : tensor<8xf32>) dimensions = [1]
  return %r : tensor<8xf32>
}

// -----

func.func @f(%a: tensor<?xf32>) -> tensor<?xf32> {
  // expected-remark @+1 {{so one block does all the work}}
  %r = linalg.softmax dimension(0) ins(%a : tensor<?xf32>) outs(%a : tensor<?xf32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}

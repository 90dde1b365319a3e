// Y[M,N] = gelu(X[M,K] @ W[N,K]^T + Bias[N]), in linalg on tensors. It becomes one kernel, which takes Y last.
!in = tensor<?x?xf16>
!acc = tensor<?x?xf32>
#all = affine_map<(m, n) -> (m, n)>
#column = affine_map<(m, n) -> (n)>

func.func @linear_gelu(%X: !in, %W: !in, %Bias: tensor<?xf32>) -> !in {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %half = arith.constant 0.5 : f32
  %one = arith.constant 1.0 : f32
  %root_half = arith.constant 0.70710678 : f32
  %M = tensor.dim %X, %c0 : !in
  %N = tensor.dim %W, %c0 : !in
  %empty = tensor.empty(%M, %N) : !acc
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !acc) -> !acc
  %product = linalg.matmul
      indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%X, %W : !in, !in) outs(%zeros : !acc) -> !acc
  %biased = linalg.generic {indexing_maps = [#all, #column, #all], iterator_types = ["parallel", "parallel"]}
      ins(%product, %Bias : !acc, tensor<?xf32>) outs(%empty : !acc) {
  ^bb0(%dot: f32, %bias: f32, %unused: f32):
    %sum = arith.addf %dot, %bias : f32
    linalg.yield %sum : f32
  } -> !acc
  %narrow = tensor.empty(%M, %N) : !in
  %Y = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel"]}
      ins(%biased : !acc) outs(%narrow : !in) {
  ^bb0(%h: f32, %unused: f16):
    %scaled = arith.mulf %h, %root_half : f32
    %erf = math.erf %scaled : f32
    %twice = arith.addf %erf, %one : f32
    %share = arith.mulf %twice, %half : f32
    %gelu = arith.mulf %h, %share : f32
    %y = arith.truncf %gelu : f32 to f16
    linalg.yield %y : f16
  } -> !in
  return %Y : !in
}

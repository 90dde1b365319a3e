// Y = X * rsqrt(mean(X^2) + eps) * W along rows of any width, in linalg on memrefs. The temporary is fused away.
!mat = memref<?x?xf32>
!vec = memref<?xf32>
#all = affine_map<(m, n) -> (m, n)>
#row = affine_map<(m, n) -> (m)>
#column = affine_map<(m, n) -> (n)>

func.func @rmsnorm(%X: !mat, %W: !vec, %Y: !mat, %eps: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %rows = memref.dim %X, %c0 : !mat
  %columns = memref.dim %X, %c1 : !mat
  %count = arith.index_cast %columns : index to i64
  %width = arith.sitofp %count : i64 to f32
  %sums = memref.alloc(%rows) : !vec
  linalg.fill ins(%zero : f32) outs(%sums : !vec)
  linalg.reduce ins(%X : !mat) outs(%sums : !vec) dimensions = [1] (%x: f32, %sum: f32) {
    %square = arith.mulf %x, %x : f32
    %more = arith.addf %sum, %square : f32
    linalg.yield %more : f32
  }
  linalg.generic {indexing_maps = [#all, #row, #column, #all], iterator_types = ["parallel", "parallel"]}
      ins(%X, %sums, %W : !mat, !vec, !vec) outs(%Y : !mat) {
  ^bb0(%x: f32, %sum: f32, %w: f32, %unused: f32):
    %mean = arith.divf %sum, %width fastmath<afn> : f32
    %safe = arith.addf %mean, %eps : f32
    %scale = math.rsqrt %safe fastmath<afn> : f32
    %unit = arith.mulf %x, %scale : f32
    %y = arith.mulf %unit, %w : f32
    linalg.yield %y : f32
  }
  memref.dealloc %sums : !vec
  return
}

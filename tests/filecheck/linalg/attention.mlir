// RUN: tile-opt %s -p 'tile-from-linalg{target=sm_90a}' | filecheck %s

// The queries are loaded once, the loop ends at the diagonal, and only that trip is masked.
// CHECK-LABEL: @causal
// CHECK-NOT: tile.scratch
// CHECK: tile.copy %q
// CHECK: %[[END:.*]] = arith.addi %[[ROW:.*]], %{{.*}} : index
// CHECK: scf.for %[[K:.*]] = %{{.*}} to %[[END]]
// CHECK: arith.cmpi eq, %[[K]], %[[ROW]]
// CHECK: tile.gemm %q_tile, %k_tile
// CHECK: scf.if
// CHECK: tile.reduce max
// CHECK: tile.reduce add
// CHECK: tile.gemm %weights, %v_tile
// CHECK-NOT: tile.{{gemm|reduce|launch}}
// CHECK: tile.copy %weighted to %result
!x = tensor<32768x128xf16>
!s = tensor<32768x32768xf32>
!p = tensor<32768x32768xf16>
!o = tensor<32768x128xf32>
#all = affine_map<(i, j) -> (i, j)>
func.func @causal(%q: !x, %k: !x, %v: !x) -> !o {
  %zeros = arith.constant dense<0.0> : !s
  %start = arith.constant dense<0.0> : !o
  %low = arith.constant 0xFF800000 : f32
  %s = linalg.matmul_transpose_b ins(%q, %k : !x, !x) outs(%zeros : !s) -> !s
  %masked = linalg.generic {indexing_maps = [#all], iterator_types = ["parallel", "parallel"]} outs(%s : !s) {
  ^bb0(%score: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %is_later = arith.cmpi sgt, %j, %i : index
    %kept = arith.select %is_later, %low, %score : f32
    linalg.yield %kept : f32
  } -> !s
  %p = linalg.softmax dimension(1) ins(%masked : !s) outs(%zeros : !s) -> !s
  %narrow = arith.truncf %p : !s to !p
  %o = linalg.matmul ins(%narrow, %v : !p, !x) outs(%start : !o) -> !o
  return %o : !o
}

// A softmax along the other axis cannot stream, so its result is stored.
// CHECK-LABEL: @columns
// CHECK-SAME: tile.scratch
// CHECK-NOT: %weighted
func.func @columns(%q: !x, %k: !x, %v: !x) -> !o {
  %zeros = arith.constant dense<0.0> : !s
  %start = arith.constant dense<0.0> : !o
  %s = linalg.matmul_transpose_b ins(%q, %k : !x, !x) outs(%zeros : !s) -> !s
  %p = linalg.softmax dimension(0) ins(%s : !s) outs(%zeros : !s) -> !s
  %narrow = arith.truncf %p : !s to !p
  %o = linalg.matmul ins(%narrow, %v : !p, !x) outs(%start : !o) -> !o
  return %o : !o
}

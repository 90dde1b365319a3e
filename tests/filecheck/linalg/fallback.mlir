// RUN: tile-opt %s -p 'tile-from-linalg{target=sm_90a}' | filecheck %s

// A scan of both operands, one plain gemm, and the careful form for huge elements.
// CHECK-LABEL: @scaled
// CHECK-SAME: %flags: memref<528xf32> {tile.scratch
// CHECK: tile.copy %a[
// CHECK: tile.copy %b[
// CHECK: tile.copy %flag to %flags[%block]
// CHECK: tile.launch
// CHECK: tile.gemm %a_tile, %b_tile
// CHECK-NOT: tile.gemm
// CHECK: tile.launch
// CHECK: tile.copy %flags
// CHECK: scf.if
// CHECK: tile.gemm
// CHECK: tile.gemm
// CHECK: {fallback}
!narrow = tensor<4096x4096xbf16>
!wide = tensor<4096x4096xf32>
func.func @scaled(%a: !narrow, %b: !narrow) -> !wide {
  %scale = arith.constant dense<0.3> : !wide
  %zero = arith.constant dense<0.0> : !wide
  %x = arith.extf %a : !narrow to !wide
  %y = arith.extf %b : !narrow to !wide
  %scaled = arith.mulf %x, %scale : !wide
  %product = linalg.matmul ins(%scaled, %y : !wide, !wide) outs(%zero : !wide) -> !wide
  return %product : !wide
}

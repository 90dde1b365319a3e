// sm_100a: NVRTC widened a small gemm's three loads to four
// ARG: index 2
// ARG: f8E5M2 1x5 seed=11 low=-2 high=2 gap=0 skew=3
// ARG: f8E5M2 5x12 seed=12 low=-2 high=2 gap=0 skew=0
// ARG: f16 1x1x6 seed=13 low=-2 high=2 gap=0 skew=3
func.func @generated(%s4: index, %M8: memref<?x?xf8E5M2>, %M9: memref<?x?xf8E5M2>, %M10: memref<?x?x?xf16>) {
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %cm1 = arith.constant -1 : index
  %c0 = arith.constant 0 : index
  %cm2_f32 = arith.constant -2.000000e+00 : f32
  %cm1_f32 = arith.constant -1.000000e+00 : f32
  tile.launch (%b2) in (%s4) {
    %t7 = tile.alloc : !tile.buf<3x1xf8E5M2, shared>
    %t8 = tile.alloc : !tile.buf<1x3xf8E5M2, shared>
    tile.copy %M9[%c3, %b2] to %t8 : memref<?x?xf8E5M2>, !tile.buf<1x3xf8E5M2, shared>
    %t9 = tile.alloc : !tile.buf<1x1xf32, fragment>
    tile.fill %cm2_f32, %t9 : !tile.buf<1x1xf32, fragment>
    %n24 = arith.muli %b2, %c3 : index
    %n25 = arith.addi %n24, %cm1 : index
    tile.copy %M8[%c0, %b2] to %t7 : memref<?x?xf8E5M2>, !tile.buf<3x1xf8E5M2, shared>
    tile.gemm %t7, %t8, %t9 {transpose_a, transpose_b} : !tile.buf<3x1xf8E5M2, shared>, !tile.buf<1x3xf8E5M2, shared>, !tile.buf<1x1xf32, fragment>
    %n26 = arith.addi %n25, %c1 : index
    tile.parallel (%i1, %i2) in (1, 1) {
      %v10 = arith.constant 1.000000e+00 : f32
      %v11 = arith.minnumf %v10, %cm1_f32 : f32
      %v12 = tile.load %t9[%i1, %i2] : !tile.buf<1x1xf32, fragment>
      %v13 = arith.minnumf %v12, %v11 : f32
      %v15 = arith.truncf %v13 : f32 to f16
      %n27 = arith.addi %c0, %i1 : index
      %n28 = arith.addi %c0, %i2 : index
      tile.store %v15, %M10[%n27, %n28, %n26] : memref<?x?x?xf16>
    }
  } {cluster = 1 : i64}
  return
}

// sm_100a: with no loop over blocks, one lane signalled for a warp whose other lanes were still writing
// ARG: index 3
// ARG: i32 128x128 seed=1 low=-2 high=2 gap=0 skew=0
// ARG: index 0
// ARG: f16 8x195x144 seed=6 low=-2 high=2 gap=0 skew=0
func.func @generated(%s1: index, %M1: memref<?x?xi32>, %s2: index, %M5: memref<?x?x?xf16>) {
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c2 = arith.constant 2 : index
  %c0 = arith.constant 0 : index
  %c128 = arith.constant 128 : index
  %c16 = arith.constant 16 : index
  %c7 = arith.constant 7 : index
  %c4 = arith.constant 4 : index
  %cm2_f32 = arith.constant -2.000000e+00 : f32
  tile.launch (%b1, %b2) in (%s1, %c1) {
    %t1 = tile.alloc : !tile.buf<64x64xi32, fragment>
    %n3 = arith.muli %b2, %c64 : index
    tile.copy %M1[%c64, %n3] to %t1 : memref<?x?xi32>, !tile.buf<64x64xi32, fragment>
  } {threads = 256 : i64}
  tile.launch (%b3) in (%c1) {
    %t6 = tile.alloc : !tile.buf<64x128xf16, shared>
    %t7 = tile.alloc : !tile.buf<64x64xf16, shared>
    tile.copy %M5[%c7, %c0, %c128] to %t7 : memref<?x?x?xf16>, !tile.buf<64x64xf16, shared>
    %t8 = tile.alloc : !tile.buf<128x64xf32, fragment>
    tile.fill %cm2_f32, %t8 : !tile.buf<128x64xf32, fragment>
    scf.for %k1 = %s2 to %c7 step %c2 {
      %n17 = arith.divsi %k1, %c2 : index
      %n18 = arith.muli %b3, %c64 : index
      %n19 = arith.muli %n17, %c16 : index
      tile.copy %M5[%c4, %n18, %n19] to %t6 : memref<?x?x?xf16>, !tile.buf<64x128xf16, shared>
      tile.gemm %t6, %t7, %t8 {transpose_a, transpose_b} : !tile.buf<64x128xf16, shared>, !tile.buf<64x64xf16, shared>, !tile.buf<128x64xf32, fragment>
    } {tile.stages = 4 : i64}
  }
  return
}

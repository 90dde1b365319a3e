// sm_90a: ptxas serialised wgmma, since one was in flight where two branches join
// ARG: f32 0
// ARG: index 1
// ARG: f16 16 seed=2 low=-2 high=2 gap=0 skew=0
// ARG: f16 195x80 seed=3 low=-2 high=2 gap=0 skew=0
// ARG: f8E4M3FN 80 seed=4 low=-2 high=2 gap=0 skew=0
// ARG: f32 2x187x64 seed=5 low=-2 high=2 gap=0 skew=0
// ARG: f16 16 seed=6 low=-2 high=2 gap=0 skew=0
// ARG: f32 4x192x32 seed=7 low=-2 high=2 gap=0 skew=0
// ARG: f16 384 seed=8 low=-2 high=2 gap=0 skew=0
// ARG: f8E4M3FN 384 seed=9 low=-2 high=2 gap=0 skew=0
// ARG: f32 192x32 seed=10 low=-2 high=2 gap=0 skew=0
func.func @generated(%s1: f32, %s2: index, %M1: memref<16xf16>, %M2: memref<195x80xf16>, %M3: memref<?xf8E4M3FN>, %M4: memref<?x187x?xf32>, %M5: memref<?xf16>, %M6: memref<?x?x?xf32>, %M7: memref<384xf16>, %M8: memref<?xf8E4M3FN>, %M9: memref<?x?xf32>) {
  %c3 = arith.constant 3 : index
  %c64 = arith.constant 64 : index
  %c2 = arith.constant 2 : index
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c51 = arith.constant 51 : index
  %c3_i32 = arith.constant 3 : i32
  %cm2 = arith.constant -2 : index
  %c5 = arith.constant 5 : index
  %c128 = arith.constant 128 : index
  %cm16 = arith.constant -16 : index
  tile.launch (%b1, %b2) in (%c3, %s2) {
    %n1 = arith.muli %b1, %s2 : index
    %n2 = arith.addi %n1, %b2 : index
    %n3 = arith.muli %n2, %c3 : index
    %n4 = arith.addi %n3, %b2 : index
    %v1 = arith.truncf %s1 : f32 to f16
    tile.store %v1, %M1[%n4] : memref<16xf16>
    %t1 = tile.alloc : !tile.buf<64x64xf16, fragment>
    %n5 = arith.muli %b1, %c64 : index
    %n6 = arith.muli %b1, %c64 : index
    tile.copy %M2[%n5, %n6] to %t1 : memref<195x80xf16>, !tile.buf<64x64xf16, fragment>
    %t2 = tile.alloc : !tile.buf<64xf32, fragment>
    tile.reduce max %t1, %t2 {axis = 0} : !tile.buf<64x64xf16, fragment>, !tile.buf<64xf32, fragment>
    %t3 = tile.alloc : !tile.buf<64xf8E4M3FN, shared>
    %n7 = arith.remsi %b1, %c2 : index
    %n8 = arith.muli %n7, %c64 : index
    tile.copy %M3[%n8] to %t3 : memref<?xf8E4M3FN>, !tile.buf<64xf8E4M3FN, shared>
    %r1 = scf.for %k1 = %c0 to %c3 step %c1 iter_args(%a1 = %s1) -> (f32) {
      %t4 = tile.alloc : !tile.buf<64x64xf32, fragment>
      %n9 = arith.minsi %k1, %c1 : index
      %n10 = arith.muli %b2, %c64 : index
      %n11 = arith.muli %b2, %c16 : index
      tile.copy %M4[%n9, %n10, %n11] to %t4 : memref<?x187x?xf32>, !tile.buf<64x64xf32, fragment>
      %v2 = tile.load %t4[%c51, %b2] : !tile.buf<64x64xf32, fragment>
      %v3 = arith.minnumf %a1, %v2 : f32
      scf.yield %v3 : f32
    } {tile.stages = 3}
    %n12 = arith.muli %n2, %c2 : index
    %n13 = arith.addi %n12, %b2 : index
    %v4 = tile.load %M5[%n13] : memref<?xf16>
    %v5 = arith.fptosi %v4 : f16 to i32
    %v6 = arith.andi %v5, %c3_i32 : i32
    %v7 = arith.index_cast %v6 : i32 to index
    %n14 = arith.addi %v7, %cm2 : index
    %t6 = tile.alloc : !tile.buf<16x16xf16, shared>
    %t7 = tile.alloc : !tile.buf<64x16xf32, fragment>
    %n20 = arith.muli %b2, %c64 : index
    tile.copy %M6[%b2, %n20, %c16] to %t7 : memref<?x?x?xf32>, !tile.buf<64x16xf32, fragment>
    scf.for %k2 = %cm2 to %n14 step %c1 {
      %n15 = arith.addi %k2, %c2 : index
      %p1 = arith.cmpi sgt, %n15, %c1 : index
      %r2 = scf.if %p1 -> (index) {
        tile.copy %t2 to %t3 : !tile.buf<64xf32, fragment>, !tile.buf<64xf8E4M3FN, shared>
        scf.yield %v7 : index
      } else {
        %t5 = tile.alloc : !tile.buf<64x16xf16, shared>
        %n16 = arith.muli %b2, %c64 : index
        %n17 = arith.muli %v7, %c16 : index
        tile.copy %M2[%n16, %n17] to %t5 : memref<195x80xf16>, !tile.buf<64x16xf16, shared>
        %n18 = arith.muli %n15, %c16 : index
        %n19 = arith.muli %n15, %c16 : index
        tile.copy %M2[%n18, %n19] to %t6 : memref<195x80xf16>, !tile.buf<16x16xf16, shared>
        %w1 = tile.slice %t6[%c0, %c0] : !tile.buf<16x16xf16, shared> to !tile.buf<16x16xf16, shared>
        tile.gemm %t5, %w1, %t7 {transpose_b} : !tile.buf<64x16xf16, shared>, !tile.buf<16x16xf16, shared>, !tile.buf<64x16xf32, fragment>
        %v8 = tile.load %t7[%v7, %n15] : !tile.buf<64x16xf32, fragment>
        scf.yield %c5 : index
      }
    } {tile.stages = 1}
    %n21 = arith.muli %n2, %c128 : index
    %n22 = arith.addi %n21, %cm16 : index
    %n23 = arith.remui %v7, %c2 : index
    %n24 = arith.muli %n23, %c64 : index
    %n25 = arith.addi %n22, %n24 : index
    tile.copy %t2 to %M7[%n25] : !tile.buf<64xf32, fragment>, memref<384xf16>
    %n26 = arith.muli %n2, %c128 : index
    tile.copy %t3 to %M8[%n26] : !tile.buf<64xf8E4M3FN, shared>, memref<?xf8E4M3FN>
    %n27 = arith.muli %b1, %c64 : index
    %n28 = arith.muli %b2, %c16 : index
    %n29 = arith.addi %n28, %cm16 : index
    tile.copy %t7 to %M9[%n27, %n29] : !tile.buf<64x16xf32, fragment>, memref<?x?xf32>
  }
  return
}

// sm_90a: ptxas serialised wgmma in a loop whose threads load the operands, for an accumulator loaded from memory
// ARG: index 3
// ARG: index 3
// ARG: index 1
// ARG: index 1
// ARG: bf16 67x32 seed=4 low=-2 high=2 gap=0 skew=0
// ARG: bf16 63x80 seed=5 low=-2 high=2 gap=0 skew=0
// ARG: f32 8x256x32 seed=6 low=-2 high=2 gap=0 skew=0
// ARG: f8E5M2 16 seed=7 low=-2 high=2 gap=0 skew=0
// ARG: f8E5M2 12x128x16 seed=8 low=-2 high=2 gap=0 skew=0
func.func @generated(%s1: index, %s2: index, %s3: index, %s4: index, %M1: memref<67x?xbf16>, %M2: memref<63x80xbf16>, %M3: memref<?x?x?xf32>, %M4: memref<?xf8E5M2>, %M5: memref<?x?x?xf8E5M2>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c16 = arith.constant 16 : index
  %c4 = arith.constant 4 : index
  %c128 = arith.constant 128 : index
  tile.launch (%b1, %b2) in (%s2, %s3) {
    %n1 = arith.muli %b1, %s3 : index
    %n2 = arith.addi %n1, %b2 : index
    %t1 = tile.alloc : !tile.buf<64x16xbf16, shared>
    %t2 = tile.alloc : !tile.buf<16x16xbf16, shared>
    %t3 = tile.alloc : !tile.buf<64x16xf32, fragment>
    tile.copy %M3[%b2, %c64, %c0] to %t3 : memref<?x?x?xf32>, !tile.buf<64x16xf32, fragment>
    scf.for %k1 = %c0 to %s4 step %c1 {
      %n3 = arith.muli %b2, %c64 : index
      tile.copy %M1[%n3, %c16] to %t1 : memref<67x?xbf16>, !tile.buf<64x16xbf16, shared>
      %w1 = tile.slice %t1[%c0, %c0] : !tile.buf<64x16xbf16, shared> to !tile.buf<64x16xbf16, shared>
      %n4 = arith.muli %k1, %c16 : index
      %n5 = arith.muli %b2, %c16 : index
      tile.copy %M2[%n4, %n5] to %t2 : memref<63x80xbf16>, !tile.buf<16x16xbf16, shared>
      tile.gemm %w1, %t2, %t3 : !tile.buf<64x16xbf16, shared>, !tile.buf<16x16xbf16, shared>, !tile.buf<64x16xf32, fragment>
      %v1 = tile.load %M4[%b1] : memref<?xf8E5M2>
      %v2 = arith.extf %v1 : f8E5M2 to f32
    }
    %n6 = arith.muli %b1, %c4 : index
    %n7 = arith.muli %b2, %c128 : index
    %n8 = arith.addi %n6, %b1 : index
    %n9 = arith.addi %n7, %c64 : index
    tile.copy %t3 to %M5[%n8, %n9, %c0] : !tile.buf<64x16xf32, fragment>, memref<?x?x?xf8E5M2>
  }
  return
}

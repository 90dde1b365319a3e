// sm_90a: ptxas added a wait for a wgmma whose result is never read
// ARG: f32 0
// ARG: index 1
// ARG: index 3
// ARG: f16 31x384 seed=5 low=-2 high=2 gap=0 skew=0
// ARG: f32 48x16 seed=6 low=-2 high=2 gap=0 skew=0
// ARG: index 4
// ARG: f16 16x16 seed=9 low=-2 high=2 gap=32 skew=0
// ARG: f32 96 seed=13 low=-2 high=2 gap=0 skew=0
func.func @generated(%s2: f32, %s3: index, %s4: index, %M2: memref<?x?xf16, strided<[?, 1]>>, %M3: memref<48x16xf32>, %s5: index, %M5: memref<16x16xf16, strided<[?, 1]>>, %M9: memref<?xf32>) {
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c128 = arith.constant 128 : index
  %c0 = arith.constant 0 : index
  %c0_f32 = arith.constant 0.000000e+00 : f32
  %c4 = arith.constant 4 : index
  %c1_f16 = arith.constant 1.000000e+00 : f16
  %c32 = arith.constant 32 : index
  %c2 = arith.constant 2 : index
  tile.launch (%b1, %b2, %b3) in (%s3, %s4, %c1) {
    %n1 = arith.muli %b1, %s4 : index
    %n2 = arith.addi %n1, %b2 : index
    %n3 = arith.muli %n2, %c1 : index
    %n4 = arith.addi %n3, %b3 : index
    %t2 = tile.alloc : !tile.buf<16x64xf16, shared>
    %n6 = arith.muli %n4, %c128 : index
    %n7 = arith.muli %b3, %c16 : index
    %n8 = arith.addi %n6, %n7 : index
    tile.copy %M2[%c0, %n8] to %t2 : memref<?x?xf16, strided<[?, 1]>>, !tile.buf<16x64xf16, shared>
    %t3 = tile.alloc : !tile.buf<16x16xf16, shared>
    %n9 = arith.muli %b2, %c16 : index
    %n10 = arith.addi %n6, %n9 : index
    tile.copy %M2[%c16, %n10] to %t3 : memref<?x?xf16, strided<[?, 1]>>, !tile.buf<16x16xf16, shared>
    %t4 = tile.alloc : !tile.buf<64x16xf32, fragment>
    tile.fill %s2, %t4 : !tile.buf<64x16xf32, fragment>
    tile.gemm %t2, %t3, %t4 {transpose_a, transpose_b} : !tile.buf<16x64xf16, shared>, !tile.buf<16x16xf16, shared>, !tile.buf<64x16xf32, fragment>
    %t5 = tile.alloc : !tile.buf<64x16xf16, shared>
    %t6 = tile.alloc : !tile.buf<16x4xf32, fragment>
    %n11 = arith.muli %b1, %c16 : index
    tile.copy %M3[%n11, %c4] to %t6 : memref<48x16xf32>, !tile.buf<16x4xf32, fragment>
    tile.parallel (%i1, %i2) in (64, 16) {
      %v3 = tile.load %t6[%i2, %c0] : !tile.buf<16x4xf32, fragment>
      %v4 = arith.truncf %v3 : f32 to f16
      %v5 = arith.mulf %c1_f16, %v4 : f16
      %v6 = tile.load %t4[%i1, %i2] : !tile.buf<64x16xf32, fragment>
      %v7 = arith.truncf %v6 : f32 to f16
      %v8 = arith.addf %v7, %v5 : f16
      tile.store %v8, %t5[%i1, %i2] : !tile.buf<64x16xf16, shared>
    }
    %t7 = tile.alloc : !tile.buf<32x16xf16, shared>
    %n12 = arith.addi %n6, %c16 : index
    tile.copy %M2[%c0, %n12] to %t7 : memref<?x?xf16, strided<[?, 1]>>, !tile.buf<32x16xf16, shared>
    %t8 = tile.alloc : !tile.buf<64x32xf32, fragment>
    tile.fill %s2, %t8 : !tile.buf<64x32xf32, fragment>
    %v9 = tile.load %M3[%b2, %b2] : memref<48x16xf32>
    %p1 = arith.cmpf one, %v9, %c0_f32 : f32
    tile.gemm %t5, %t7, %t8 clear %p1 {transpose_b} : !tile.buf<64x16xf16, shared>, !tile.buf<32x16xf16, shared>, !tile.buf<64x32xf32, fragment>
    %t9 = tile.alloc : !tile.buf<16xf32, fragment>
    tile.reduce min %t7, %t9 {axis = 0 : i64} : !tile.buf<32x16xf16, shared>, !tile.buf<16xf32, fragment>
    %t10 = tile.alloc : !tile.buf<16x16xf16, shared>
    scf.for %k2 = %c0 to %s5 step %c2 {
      tile.copy %M5[%c0, %c0] to %t10 : memref<16x16xf16, strided<[?, 1]>>, !tile.buf<16x16xf16, shared>
      tile.gemm %t2, %t10, %t4 {transpose_a} : !tile.buf<16x64xf16, shared>, !tile.buf<16x16xf16, shared>, !tile.buf<64x16xf32, fragment>
    }
    %n27 = arith.muli %n4, %c32 : index
    %n28 = arith.addi %n27, %c16 : index
    tile.copy %t9 to %M9[%n28] : !tile.buf<16xf32, fragment>, memref<?xf32>
  }
  return
}

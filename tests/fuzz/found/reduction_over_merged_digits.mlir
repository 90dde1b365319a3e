// sm_100a: a reduction of an unloaded accumulator has two digits that merge
// ARG: f32 0
// ARG: f8E4M3FN 48x128 seed=1 low=-2 high=2 gap=0 skew=8
// ARG: f32 31x96 seed=2 low=-2 high=2 gap=0 skew=1
// ARG: f8E4M3FN 48 seed=3 low=-2 high=2 gap=0 skew=1
// ARG: f8E4M3FN 32x96 seed=4 low=-2 high=2 gap=3 skew=0
// ARG: index 1
// ARG: index 6
// ARG: f16 127x128 seed=7 low=-2 high=2 gap=1 skew=8
// ARG: f32 1x128 seed=8 low=-2 high=2 gap=0 skew=3
func.func @generated(%s1: f32, %M1: memref<?x?xf8E4M3FN>, %M2: memref<?x?xf32>, %M3: memref<?xf8E4M3FN>, %M4: memref<?x?xf8E4M3FN, strided<[?, 1]>>, %s2: index, %s3: index, %M5: memref<127x128xf16, strided<[?, 1]>>, %M6: memref<?x?xf32>) {
  %c3 = arith.constant 3 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %c2 = arith.constant 2 : index
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c1 = arith.constant 1 : index
  %c1_f32 = arith.constant 1.0 : f32
  %cm1 = arith.constant -1 : index
  %c0_f32 = arith.constant 0.0 : f32
  tile.launch (%b1) in (%c3) {
    %t1 = tile.alloc : !tile.buf<16x32xf8E4M3FN, fragment>
    %n1 = arith.muli %b1, %c16 : index
    %n2 = arith.muli %b1, %c32 : index
    tile.copy %M1[%n1, %n2] to %t1 : memref<?x?xf8E4M3FN>, !tile.buf<16x32xf8E4M3FN, fragment>
    %t2 = tile.alloc : !tile.buf<16x32xf32, fragment>
    %n3 = arith.muli %b1, %c32 : index
    %n4 = arith.remui %b1, %c2 : index
    %n5 = arith.muli %n4, %c16 : index
    tile.copy %M2[%n5, %n3] to %t2 : memref<?x?xf32>, !tile.buf<16x32xf32, fragment>
    tile.parallel (%i1, %i2) in (16, 32) {
      %v1 = tile.load %t1[%i1, %i2] : !tile.buf<16x32xf8E4M3FN, fragment>
      %v2 = arith.extf %v1 : f8E4M3FN to f32
      %v3 = tile.load %t2[%i1, %i2] : !tile.buf<16x32xf32, fragment>
      %v4 = arith.addf %v3, %v2 : f32
      %v5 = arith.truncf %v4 : f32 to f8E4M3FN
      tile.store %v5, %t1[%i1, %i2] : !tile.buf<16x32xf8E4M3FN, fragment>
    }
    %n6 = arith.muli %b1, %c4 : index
    %w1 = tile.slice %t2[%c0, %n6] : !tile.buf<16x32xf32, fragment> to !tile.buf<16x4xf32, fragment>
    tile.parallel (%i3, %i4) in (16, 32) {
      %v6 = scf.for %k1 = %c0 to %c4 step %c1 iter_args(%v7 = %c1_f32) -> (f32) {
        %v8 = tile.load %w1[%i3, %k1] : !tile.buf<16x4xf32, fragment>
        %v9 = arith.maximumf %v7, %v8 : f32
        scf.yield %v9 : f32
      }
      %v10 = tile.load %t2[%i3, %i4] : !tile.buf<16x32xf32, fragment>
      %v11 = arith.minnumf %v10, %v6 : f32
      %v12 = tile.load %t2[%i3, %i4] : !tile.buf<16x32xf32, fragment>
      %v13 = arith.maxnumf %v12, %v11 : f32
      %v14 = arith.truncf %v13 : f32 to f8E4M3FN
      tile.store %v14, %t1[%i3, %i4] : !tile.buf<16x32xf8E4M3FN, fragment>
    }
    %n7 = arith.remui %b1, %c2 : index
    %n9 = arith.muli %b1, %c16 : index
    %n10 = arith.addi %n9, %c3 : index
    scf.for %k2 = %c0 to %n7 step %c1 {
      %n8 = arith.muli %k2, %c16 : index
      %w2 = tile.slice %t1[%c0, %n8] : !tile.buf<16x32xf8E4M3FN, fragment> to !tile.buf<13x16xf8E4M3FN, fragment>
      %t3 = tile.alloc : !tile.buf<16xf8E4M3FN, fragment>
      tile.reduce add %w2, %t3 {axis = 0} : !tile.buf<13x16xf8E4M3FN, fragment>, !tile.buf<16xf8E4M3FN, fragment>
      tile.copy %t3 to %M3[%n10] : !tile.buf<16xf8E4M3FN, fragment>, memref<?xf8E4M3FN>
    } {tile.stages = 4}
    %n11 = arith.muli %b1, %c32 : index
    %n12 = arith.addi %n11, %c3 : index
    tile.copy %t1 to %M4[%c0, %n12] : !tile.buf<16x32xf8E4M3FN, fragment>, memref<?x?xf8E4M3FN, strided<[?, 1]>>
  }
  tile.launch (%b2, %b3) in (%c3, %s2) {
    %n13 = arith.muli %b2, %s2 : index
    %n14 = arith.addi %n13, %b3 : index
    %t4 = tile.alloc : !tile.buf<128x32xf16, shared>
    %t5 = tile.alloc : !tile.buf<32x32xf16, shared>
    %t6 = tile.alloc : !tile.buf<128x32xf32, fragment>
    tile.fill %c0_f32, %t6 : !tile.buf<128x32xf32, fragment>
    scf.for %k3 = %c1 to %s3 step %c1 {
      %n15 = arith.addi %k3, %cm1 : index
      tile.copy %M5[%c0, %c32] to %t4 : memref<127x128xf16, strided<[?, 1]>>, !tile.buf<128x32xf16, shared>
      %w3 = tile.slice %t4[%c0, %c0] : !tile.buf<128x32xf16, shared> to !tile.buf<128x32xf16, shared>
      %n16 = arith.muli %b3, %c32 : index
      %n17 = arith.muli %b3, %c32 : index
      tile.copy %M5[%n16, %n17] to %t5 : memref<127x128xf16, strided<[?, 1]>>, !tile.buf<32x32xf16, shared>
      tile.gemm %w3, %t5, %t6 {transpose_b} : !tile.buf<128x32xf16, shared>, !tile.buf<32x32xf16, shared>, !tile.buf<128x32xf32, fragment>
    } {tile.stages = 2}
    %t7 = tile.alloc : !tile.buf<128xf32, fragment>
    tile.reduce min %t6, %t7 {axis = 1} : !tile.buf<128x32xf32, fragment>, !tile.buf<128xf32, fragment>
    tile.copy %t7 to %M6[%c0, %c0] {add} : !tile.buf<128xf32, fragment>, memref<?x?xf32>
  }
  return
}

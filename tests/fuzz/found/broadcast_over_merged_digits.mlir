// sm_100a: a row of one warp's 48x16 atoms has two digits that merge
// ARG: f16 48x80 seed=3 low=-2 high=2 gap=0 skew=0
// ARG: index 1
// ARG: index 1
// ARG: f32 63x64 seed=6 low=-2 high=2 gap=0 skew=0
// ARG: f16 192 seed=8 low=-2 high=2 gap=0 skew=0
func.func @generated(%M2: memref<?x?xf16>, %s3: index, %s4: index, %M3: memref<?x64xf32>, %M4: memref<?xf16>) {
  %c3 = arith.constant 3 : index
  %c16 = arith.constant 16 : index
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %cm48 = arith.constant -48 : index
  %c0_f32 = arith.constant 0.000000e+00 : f32
  %c96 = arith.constant 96 : index
  tile.launch (%b3, %b4, %b5) in (%s3, %c3, %s4) {
    %t7 = tile.alloc : !tile.buf<48x16xf16, fragment>
    %n19 = arith.addi %c0, %cm48 : index
    %n20 = arith.muli %b3, %c16 : index
    tile.copy %M2[%n19, %n20] to %t7 {pad = -1.000000e+00 : f16} : memref<?x?xf16>, !tile.buf<48x16xf16, fragment>
    %t8 = tile.alloc : !tile.buf<16x16xf16, shared>
    tile.copy %M3[%b4, %c32] to %t8 : memref<?x64xf32>, !tile.buf<16x16xf16, shared>
    %t9 = tile.alloc : !tile.buf<48x16xf32, shared>
    tile.fill %c0_f32, %t9 : !tile.buf<48x16xf32, shared>
    tile.gemm %t7, %t8, %t9 : !tile.buf<48x16xf16, fragment>, !tile.buf<16x16xf16, shared>, !tile.buf<48x16xf32, shared>
    %t10 = tile.alloc : !tile.buf<48x16xf32, fragment>
    %t11 = tile.alloc : !tile.buf<48xf16, fragment>
    tile.copy %M4[%c96] to %t11 : memref<?xf16>, !tile.buf<48xf16, fragment>
    %w1 = tile.slice %t11[%c0] : !tile.buf<48xf16, fragment> to !tile.buf<48xf16, fragment>
    tile.parallel (%i3, %i4) in (48, 16) {
      %v9 = arith.index_cast %i3 : index to i32
      %v10 = arith.sitofp %v9 : i32 to f32
      %v11 = math.floor %v10 : f32
      %v12 = tile.load %w1[%i3] : !tile.buf<48xf16, fragment>
      %v13 = arith.extf %v12 : f16 to f32
      %v14 = arith.minimumf %v13, %v11 : f32
      tile.store %v14, %t10[%i3, %i4] : !tile.buf<48x16xf32, fragment>
    }
    tile.parallel (%i5, %i6) in (48, 16) {
      %v15 = arith.constant 1.000000e+00 : f32
      %v16 = tile.load %t7[%i5, %i6] : !tile.buf<48x16xf16, fragment>
      %v17 = arith.extf %v16 : f16 to f32
      %v18 = arith.addf %v15, %v17 : f32
      %v19 = arith.constant 1.000000e+00 : f32
      %v20 = arith.addf %v18, %v19 : f32
      tile.store %v20, %t10[%i5, %i6] : !tile.buf<48x16xf32, fragment>
    }
  }
  return
}

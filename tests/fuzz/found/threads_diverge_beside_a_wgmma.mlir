// sm_90a: ptxas added a wait where threads took different branches beside a wgmma in flight
// ARG: f32 0
// ARG: i1 0
// ARG: f8E5M2 3x32x96 seed=2 low=-2 high=2 gap=0 skew=0
// ARG: f16 64x192 seed=3 low=-2 high=2 gap=0 skew=0
// ARG: index 6
// ARG: index 4
// ARG: f8E5M2 127x16 seed=6 low=-2 high=2 gap=0 skew=0
// ARG: f16 16 seed=7 low=-2 high=2 gap=0 skew=0
func.func @generated(%s1: f32, %s2: i1, %M1: memref<3x32x96xf8E5M2>, %M2: memref<?x192xf16>, %s3: index, %s4: index, %M3: memref<?x?xf8E5M2>, %M4: memref<?xf16>) {
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %c3_f32 = arith.constant 3.0 : f32
  %c0_f32 = arith.constant 0.0 : f32
  %c31 = arith.constant 31 : index
  %c64 = arith.constant 64 : index
  %cm16 = arith.constant -16 : index
  %c2 = arith.constant 2 : index
  %cm1 = arith.constant -1 : index
  %c1_f16 = arith.constant 1.0 : f16
  %c21 = arith.constant 21 : index
  %c4 = arith.constant 4 : index
  %c3_i32 = arith.constant 3 : i32
  %c8 = arith.constant 8 : index
  tile.launch (%b1, %b2, %b3) in (%c1, %c3, %c1) {
    %n1 = arith.muli %b1, %c3 : index
    %n2 = arith.addi %n1, %b2 : index
    %n3 = arith.muli %n2, %c1 : index
    %n4 = arith.addi %n3, %b3 : index
    %t1 = tile.alloc : !tile.buf<32x32xf8E5M2, shared>
    %n5 = arith.muli %b3, %c32 : index
    tile.copy %M1[%b3, %c0, %n5] to %t1 : memref<3x32x96xf8E5M2>, !tile.buf<32x32xf8E5M2, shared>
    %t2 = tile.alloc : !tile.buf<32x32xf16, fragment>
    %w1 = tile.slice %t1[%c31, %c0] : !tile.buf<32x32xf8E5M2, shared> to !tile.buf<32xf8E5M2, shared>
    %n6 = arith.muli %n4, %c64 : index
    %n7 = arith.addi %n6, %cm16 : index
    tile.parallel (%i1, %i2) in (32, 32) {
      %p1 = arith.cmpf one, %c3_f32, %c0_f32 : f32
      %v1 = scf.if %p1 -> (f32) {
        %v2 = tile.load %t1[%i1, %i2] : !tile.buf<32x32xf8E5M2, shared>
        %v3 = arith.extf %v2 : f8E5M2 to f32
        scf.yield %v3 : f32
      } else {
        %v4 = tile.load %w1[%i1] : !tile.buf<32xf8E5M2, shared>
        %v5 = arith.extf %v4 : f8E5M2 to f32
        scf.yield %v5 : f32
      }
      %v6 = tile.load %t1[%i1, %i2] : !tile.buf<32x32xf8E5M2, shared>
      %v7 = arith.extf %v6 : f8E5M2 to f32
      %v8 = arith.addf %v7, %v1 : f32
      %v9 = arith.truncf %v8 : f32 to f16
      tile.store %v9, %t2[%i1, %i2] : !tile.buf<32x32xf16, fragment>
      %v10 = arith.truncf %v8 : f32 to f16
      %n8 = arith.addi %b2, %i1 : index
      %n9 = arith.addi %n7, %i2 : index
      tile.store %v10, %M2[%n8, %n9] : memref<?x192xf16>
    }
    %t4 = tile.alloc : !tile.buf<32x32xf16, shared>
    %t6 = tile.alloc : !tile.buf<32x3xf8E5M2, shared>
    %t7 = tile.alloc : !tile.buf<32x32xf16, shared>
    %t8 = tile.alloc : !tile.buf<16xf16, shared>
    %r1, %r2 = scf.for %k1 = %c0 to %s3 step %c1 iter_args(%a1 = %c2, %a2 = %s1) -> (index, f32) {
      %t3 = tile.alloc : !tile.buf<64x32xf16, shared>
      scf.for %k2 = %c1 to %s4 step %c1 {
        %n10 = arith.addi %k2, %cm1 : index
        %n11 = arith.minsi %n10, %c1 : index
        %n12 = arith.muli %n11, %c32 : index
        %n13 = arith.addi %n7, %n12 : index
        tile.copy %M2[%c0, %n13] to %t3 : memref<?x192xf16>, !tile.buf<64x32xf16, shared>
        %n14 = arith.remsi %n10, %c2 : index
        %n15 = arith.muli %n14, %c32 : index
        %n16 = arith.remsi %n10, %c2 : index
        %n17 = arith.muli %n16, %c32 : index
        %n18 = arith.addi %n7, %n17 : index
        tile.copy %M2[%n15, %n18] to %t4 {pad = 3.0 : f16} : memref<?x192xf16>, !tile.buf<32x32xf16, shared>
        %t5 = tile.alloc : !tile.buf<64x32xf32, fragment>
        tile.fill %a2, %t5 : !tile.buf<64x32xf32, fragment>
        %p2 = arith.cmpi sge, %b2, %c0 : index
        tile.gemm %t3, %t4, %t5 clear %p2 : !tile.buf<64x32xf16, shared>, !tile.buf<32x32xf16, shared>, !tile.buf<64x32xf32, fragment>
        %n19 = arith.muli %n10, %c32 : index
        %n20 = arith.muli %n10, %c3 : index
        tile.copy %M3[%n19, %n20] to %t6 {pad = 3.0 : f8E5M2} : memref<?x?xf8E5M2>, !tile.buf<32x3xf8E5M2, shared>
        tile.parallel (%i3, %i4) in (64, 32) {
          %v11 = scf.for %k3 = %c0 to %c3 step %c1 iter_args(%v12 = %c1_f16) -> (f16) {
            %v13 = tile.load %t6[%i4, %k3] : !tile.buf<32x3xf8E5M2, shared>
            %v14 = arith.extf %v13 : f8E5M2 to f16
            %v15 = arith.minnumf %v12, %v14 : f16
            scf.yield %v15 : f16
          }
          %v16 = tile.load %t5[%i3, %i4] : !tile.buf<64x32xf32, fragment>
          %v17 = arith.truncf %v16 : f32 to f16
          %v18 = arith.addf %v17, %v11 : f16
          tile.store %v18, %t3[%i3, %i4] : !tile.buf<64x32xf16, shared>
        }
        %n21 = arith.remsi %n10, %c2 : index
        %n22 = arith.muli %n21, %c32 : index
        %n23 = arith.remsi %a1, %c2 : index
        %n24 = arith.muli %n23, %c32 : index
        %n25 = arith.addi %n7, %n24 : index
        tile.copy %M2[%n22, %n25] to %t7 : memref<?x192xf16>, !tile.buf<32x32xf16, shared>
        %w2 = tile.slice %t7[%c0, %c0] : !tile.buf<32x32xf16, shared> to !tile.buf<32x32xf16, shared>
        tile.gemm %t3, %w2, %t5 : !tile.buf<64x32xf16, shared>, !tile.buf<32x32xf16, shared>, !tile.buf<64x32xf32, fragment>
        %n26 = arith.addi %c0, %cm16 : index
        tile.copy %M4[%n26] to %t8 : memref<?xf16>, !tile.buf<16xf16, shared>
      } {tile.stages = 4}
      %w3 = tile.slice %t1[%c0, %c0] : !tile.buf<32x32xf8E5M2, shared> to !tile.buf<24x32xf8E5M2, shared>
      %v19 = tile.load %w3[%c21, %c4] : !tile.buf<24x32xf8E5M2, shared>
      %v20 = arith.extf %v19 : f8E5M2 to f32
      %v21 = arith.fptosi %v20 : f32 to i32
      %v22 = arith.andi %v21, %c3_i32 : i32
      %v23 = arith.index_cast %v22 : i32 to index
      %n27 = arith.addi %a1, %v23 : index
      %n28 = arith.remsi %n27, %c8 : index
      %v24 = arith.addf %a2, %a2 : f32
      scf.yield %n28, %v24 : index, f32
    } {tile.stages = 3}
  }
  return
}

// sm_90a: a slice that covers its whole tile reached the emitter
// ARG: index 1
// ARG: index 3
// ARG: f16 1x48x59 seed=5 low=-2 high=2 gap=0 skew=8
// ARG: f16 2x32x59 seed=6 low=-2 high=2 gap=0 skew=8
// ARG: f32 64x11 seed=7 low=-2 high=2 gap=0 skew=1
func.func @generated(%s3: index, %s4: index, %M2: memref<?x?x?xf16>, %M3: memref<2x?x59xf16>, %M4: memref<?x?xf32>) {
  %c1 = arith.constant 1 : index
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c32 = arith.constant 32 : index
  %c6 = arith.constant 6 : index
  %cm1 = arith.constant -1 : index
  %c17 = arith.constant 17 : index
  %c33 = arith.constant 33 : index
  tile.launch (%b1, %b2, %b3) in (%s3, %s4, %c1) {
    %t2 = tile.alloc : !tile.buf<16x32xf16, shared>
    %n5 = arith.remsi %b2, %c2 : index
    %n6 = arith.muli %n5, %c32 : index
    %n7 = arith.muli %c6, %cm1 : index
    %n8 = arith.addi %n7, %c17 : index
    %n9 = arith.muli %b3, %cm1 : index
    %n10 = arith.addi %n9, %c33 : index
    tile.copy %M2[%c0, %b2, %n6] to %t2 limit [%n8, %n10] {pad = 3.000000e+00 : f16} : memref<?x?x?xf16>, !tile.buf<16x32xf16, shared>
    %t3 = tile.alloc : !tile.buf<32x16xf16, shared>
    tile.copy %M3[%b3, %c0, %b1] to %t3 : memref<2x?x59xf16>, !tile.buf<32x16xf16, shared>
    %t4 = tile.alloc : !tile.buf<16x16xf32, fragment>
    tile.copy %M4[%b3, %c0] to %t4 : memref<?x?xf32>, !tile.buf<16x16xf32, fragment>
    %w1 = tile.slice %t4[%c0, %c0] : !tile.buf<16x16xf32, fragment> to !tile.buf<16x16xf32, fragment>
    tile.gemm %t2, %t3, %w1 : !tile.buf<16x32xf16, shared>, !tile.buf<32x16xf16, shared>, !tile.buf<16x16xf32, fragment>
  }
  return
}

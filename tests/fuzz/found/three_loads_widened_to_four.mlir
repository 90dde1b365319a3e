// sm_80: the emulator reported the unused element of a load that NVRTC had widened
// ARG: index 3
// ARG: index 1
// ARG: f32 5x91x16 seed=3 low=-2 high=2 gap=0 skew=0
// ARG: f32 6x16 seed=6 low=-2 high=2 gap=0 skew=0
// ARG: f32 16 seed=7 low=-2 high=2 gap=0 skew=0
func.func @generated(%s2: index, %s3: index, %M1: memref<?x?x?xf32>, %M4: memref<?x?xf32>, %M5: memref<16xf32>) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c32 = arith.constant 32 : index
  %cm1 = arith.constant -1 : index
  %c16 = arith.constant 16 : index
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c1_f32 = arith.constant 1.000000e+00 : f32
  tile.launch (%b1, %b2, %b3) in (%c1, %s2, %s3) {
    %n1 = arith.muli %b1, %s2 : index
    %n2 = arith.addi %n1, %b2 : index
    %n3 = arith.muli %n2, %s3 : index
    %n4 = arith.addi %n3, %b3 : index
    %t1 = tile.alloc : !tile.buf<16x16xf32, fragment>
    %n5 = arith.muli %b1, %c2 : index
    %n6 = arith.muli %b2, %c32 : index
    %n7 = arith.addi %n6, %cm1 : index
    %n8 = arith.muli %b3, %c16 : index
    %n9 = arith.addi %n8, %c16 : index
    %n10 = arith.minsi %b2, %c1 : index
    %n11 = arith.addi %n5, %n10 : index
    %n12 = arith.muli %b3, %c16 : index
    %n13 = arith.addi %n7, %n12 : index
    tile.copy %M1[%n11, %n13, %n9] to %t1 : memref<?x?x?xf32>, !tile.buf<16x16xf32, fragment>
    %t3 = tile.alloc : !tile.buf<1xf32, fragment>
    %t4 = tile.alloc : !tile.buf<1x3xf32, shared>
    %n24 = arith.muli %b3, %c3 : index
    tile.copy %M4[%b2, %n24] to %t4 : memref<?x?xf32>, !tile.buf<1x3xf32, shared>
    tile.parallel (%i3) in (1) {
      %v6 = scf.for %k1 = %c0 to %c3 step %c1 iter_args(%v7 = %c1_f32) -> (f32) {
        %v8 = tile.load %t4[%i3, %k1] : !tile.buf<1x3xf32, shared>
        %v9 = arith.subf %v7, %v8 : f32
        scf.yield %v9 : f32
      }
      tile.store %v6, %t3[%i3] : !tile.buf<1xf32, fragment>
    }
    %n30 = arith.muli %n4, %c3 : index
    %n31 = arith.addi %n30, %b2 : index
    tile.copy %t3 to %M5[%n31] : !tile.buf<1xf32, fragment>, memref<16xf32>
  }
  return
}

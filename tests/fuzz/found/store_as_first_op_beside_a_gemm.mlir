// dav-2201: splitting rows crashed when it had to guard the launch's first op
// ARG: index 2
// ARG: index 2
// ARG: f32 16 seed=2 low=-2 high=2 gap=0 skew=0
// ARG: f32 4x32 seed=3 low=-2 high=2 gap=0 skew=0
// ARG: f32 256x128 seed=4 low=-2 high=2 gap=0 skew=0
func.func @generated(%s1: index, %s2: index, %M1: memref<16xf32>, %M2: memref<?x?xf32>, %M3: memref<?x?xf32>) {
  %cm1_f32 = arith.constant -1.000000e+00 : f32
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %c4 = arith.constant 4 : index
  %c45 = arith.constant 45 : index
  %cm16 = arith.constant -16 : index
  %c2 = arith.constant 2 : index
  %c1 = arith.constant 1 : index
  tile.launch (%b1, %b2) in (%s1, %s2) {
    tile.store %cm1_f32, %M1[%c0] {add} : memref<16xf32>
    %t2 = tile.alloc : !tile.buf<64x64xf32, shared>
    %t4 = tile.alloc : !tile.buf<64x64xf32, fragment>
    %n3 = arith.divsi %c0, %c16 : index
    %n4 = arith.remui %n3, %c4 : index
    tile.copy %M2[%n4, %c0] to %t2 : memref<?x?xf32>, !tile.buf<64x64xf32, shared>
    %t3 = tile.alloc : !tile.buf<64x64xf32, shared>
    %n5 = arith.muli %n3, %c16 : index
    %n6 = arith.addi %n5, %cm16 : index
    tile.copy %M3[%c45, %n6] to %t3 {dims = array<i64: 1, 0>} : memref<?x?xf32>, !tile.buf<64x64xf32, shared>
    %n7 = arith.remsi %n3, %c2 : index
    %p1 = arith.cmpi slt, %n7, %c1 : index
    tile.gemm %t2, %t3, %t4 clear %p1 {transpose_b} : !tile.buf<64x64xf32, shared>, !tile.buf<64x64xf32, shared>, !tile.buf<64x64xf32, fragment>
  }
  return
}

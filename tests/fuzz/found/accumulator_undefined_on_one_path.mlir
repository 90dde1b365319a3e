// sm_90a: ptxas serialised wgmma, since the accumulator could start undefined
// ARG: index 2
// ARG: f32 8x16 seed=1 low=-2 high=2 gap=0 skew=0
// ARG: index 3
// ARG: f16 256x32 seed=3 low=-2 high=2 gap=0 skew=0
// ARG: f16 59x48 seed=4 low=-2 high=2 gap=0 skew=0
// ARG: f32 96x64 seed=5 low=-2 high=2 gap=0 skew=0
// ARG: f32 127x64 seed=6 low=-2 high=2 gap=0 skew=0
func.func @generated(%s1: index, %M1: memref<?x?xf32>, %s2: index, %M2: memref<?x?xf16>, %M3: memref<?x?xf16>, %M4: memref<?x?xf32>, %M5: memref<127x64xf32>) {
  %c1_f32 = arith.constant 1.000000e+00 : f32
  %cm2 = arith.constant -2 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %c3 = arith.constant 3 : index
  tile.launch (%b1) in (%s1) {
    %v1 = tile.load %M1[%b1, %b1] : memref<?x?xf32>
    %p1 = arith.cmpf oeq, %v1, %c1_f32 : f32
    %t1 = tile.alloc : !tile.buf<64x32xf16, shared>
    %t2 = tile.alloc : !tile.buf<32x32xf16, shared>
    %n3 = arith.muli %b1, %c32 : index
    %n4 = arith.addi %n3, %c3 : index
    %t3 = tile.alloc : !tile.buf<64x32xf32, fragment>
    scf.if %p1 {
      scf.for %k1 = %cm2 to %s2 step %c1 {
        %n2 = arith.muli %b1, %c64 : index
        tile.copy %M2[%n2, %c0] to %t1 : memref<?x?xf16>, !tile.buf<64x32xf16, shared>
        tile.copy %M3[%n4, %c32] to %t2 : memref<?x?xf16>, !tile.buf<32x32xf16, shared>
        tile.gemm %t1, %t2, %t3 : !tile.buf<64x32xf16, shared>, !tile.buf<32x32xf16, shared>, !tile.buf<64x32xf32, fragment>
      }
    } else {
      %t4 = tile.alloc : !tile.buf<64x32xf32, fragment>
      tile.copy %M4[%c64, %c0] to %t4 {dims = array<i64: 1, 0>} : memref<?x?xf32>, !tile.buf<64x32xf32, fragment>
      tile.parallel (%i1, %i2) in (64, 32) {
        %v2 = tile.load %t4[%i1, %i2] : !tile.buf<64x32xf32, fragment>
        tile.store %v2, %t3[%i1, %i2] : !tile.buf<64x32xf32, fragment>
      }
    }
    %n5 = arith.muli %b1, %c32 : index
    %n6 = arith.muli %b1, %c64 : index
    tile.copy %t3 to %M5[%n6, %n5] {add} : !tile.buf<64x32xf32, fragment>, memref<127x64xf32>
  }
  return
}

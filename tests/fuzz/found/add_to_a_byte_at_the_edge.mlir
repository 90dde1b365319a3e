// sm_80: the emulator reported the other byte of the 16-bit swap that adds to an i8
// ARG: index 0
// ARG: index 1
// ARG: index 1
// ARG: i8 12x15 seed=11 low=-2 high=2 gap=0 skew=0
// ARG: i8 9x9 seed=15 low=-2 high=2 gap=0 skew=1
func.func @generated(%s1: index, %s6: index, %s7: index, %M5: memref<?x?xi8>, %M9: memref<?x?xi8>) {
  %c3 = arith.constant 3 : index
  %c5 = arith.constant 5 : index
  %c1 = arith.constant 1 : index
  tile.launch (%b6, %b7, %b8) in (%s6, %c3, %s7) {
    %n26 = arith.muli %b6, %c3 : index
    %n27 = arith.addi %n26, %b7 : index
    %n28 = arith.muli %n27, %s7 : index
    %n29 = arith.addi %n28, %b8 : index
    %t8 = tile.alloc : !tile.buf<3x5xi8, fragment>
    %n30 = arith.muli %s1, %c5 : index
    tile.copy %M5[%b6, %n30] to %t8 : memref<?x?xi8>, !tile.buf<3x5xi8, fragment>
    %n41 = arith.muli %n29, %c3 : index
    %n42 = arith.minsi %b7, %c1 : index
    %n43 = arith.muli %n42, %c5 : index
    tile.copy %t8 to %M9[%n41, %n43] {add} : !tile.buf<3x5xi8, fragment>, memref<?x?xi8>
  }
  return
}

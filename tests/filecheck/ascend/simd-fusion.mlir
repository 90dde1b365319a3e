// RUN: tile-opt %s --target=dav-3510 --split-input-file --verify-diagnostics | filecheck %s

!X = memref<16x128xf32>
!t = !tile.buf<16x128xf32, shared>
!r = !tile.buf<16xf32, shared>

// Two rows of two registers are loaded once and stored once, and %max and %sum take no UB.
// CHECK-LABEL: @short_rows
// CHECK-NOT:     {{%max|%sum}} = tile.alloc
// CHECK:         scf.for
// CHECK-COUNT-4:   ascend.reg_load(%t
// CHECK-NOT:       ascend.reg_{{load|store|barrier}}
// CHECK-COUNT-2:   "Spread"
// CHECK-COUNT-4:   "ExpSub"
// CHECK-NOT:       ascend.reg_{{load|store|barrier}}
// CHECK:           {function = "Div", mode = "FAST"}
// CHECK-COUNT-4:   ascend.reg_store(%t
// CHECK-NOT:       ascend.reg_
// CHECK:         } {ascend.simd
// CHECK-NOT:     ascend.simd
func.func @short_rows(%X: !X) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %t = tile.alloc : !t
    %max = tile.alloc : !r
    tile.copy %X[%c0, %c0] to %t : !X, !t
    tile.reduce max %t, %max {axis = 1, fastmath} : !t, !r
    tile.parallel (%i, %j) in (16, 128) {
      %x = tile.load %t[%i, %j] : !t
      %m = tile.load %max[%i] : !r
      %d = arith.subf %x, %m : f32
      %e = math.exp %d fastmath<afn> : f32
      tile.store %e, %t[%i, %j] : !t
    }
    %sum = tile.alloc : !r
    tile.reduce add %t, %sum {axis = 1} : !t, !r
    tile.parallel (%i, %j) in (16, 128) {
      %e = tile.load %t[%i, %j] : !t
      %s = tile.load %sum[%i] : !r
      %y = arith.divf %e, %s fastmath<afn> : f32
      tile.store %y, %t[%i, %j] : !t
    }
    tile.copy %t to %X[%c0, %c0] : !t, !X
  }
  return
}

// -----

!X = memref<3x2048xf32>
!t = !tile.buf<3x2048xf32, shared>
!r = !tile.buf<3xf32, shared>

// Long rows pass through UB. The sum is still taken where its terms are computed.
// CHECK-LABEL: @long_rows
// CHECK:       ascend.reg_store(%max
// CHECK-NOT:   ascend.simd
// CHECK:       ascend.reg_barrier
// CHECK:       "ExpSub"
// CHECK-NOT:   ascend.reg_load
// CHECK:       ascend.reg_store(%sum
// CHECK-NOT:   ascend.simd
// CHECK:       ascend.reg_barrier
// CHECK:       "Div"
// CHECK:       } {ascend.simd
// CHECK-NOT:   ascend.simd
func.func @long_rows(%X: !X) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %t = tile.alloc : !t
    %max = tile.alloc : !r
    tile.copy %X[%c0, %c0] to %t : !X, !t
    tile.reduce max %t, %max {axis = 1, fastmath} : !t, !r
    tile.parallel (%i, %j) in (3, 2048) {
      %x = tile.load %t[%i, %j] : !t
      %m = tile.load %max[%i] : !r
      %d = arith.subf %x, %m : f32
      %e = math.exp %d fastmath<afn> : f32
      tile.store %e, %t[%i, %j] : !t
    }
    %sum = tile.alloc : !r
    tile.reduce add %t, %sum {axis = 1} : !t, !r
    tile.parallel (%i, %j) in (3, 2048) {
      %e = tile.load %t[%i, %j] : !t
      %s = tile.load %sum[%i] : !r
      %y = arith.divf %e, %s fastmath<afn> : f32
      tile.store %y, %t[%i, %j] : !t
    }
    tile.copy %t to %X[%c0, %c0] : !t, !X
  }
  return
}

// -----

!X = memref<16x128xf32>
!t = !tile.buf<16x128xf32, shared>
!r = !tile.buf<16xf32, shared>

// A row that needs another's maximum waits for all of them. Without fast math there is no ExpSub.
// CHECK-LABEL: @another_row
// CHECK:       ascend.reg_store(%max
// CHECK:       ascend.reg_barrier
// CHECK:       ascend.reg_load(%max
// CHECK:       {function = "Sub"}
// CHECK-NEXT:  {function = "Exp", mode = "EXACT"}
func.func @another_row(%X: !X) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %t = tile.alloc : !t
    %max = tile.alloc : !r
    tile.copy %X[%c0, %c0] to %t : !X, !t
    tile.reduce max %t, %max {axis = 1, fastmath} : !t, !r
    tile.parallel (%i, %j) in (16, 128) {
      %x = tile.load %t[%i, %j] : !t
      %m = tile.load %max[%c0] : !r
      %d = arith.subf %x, %m : f32
      %e = math.exp %d : f32
      tile.store %e, %t[%i, %j] : !t
    }
    tile.copy %t to %X[%c0, %c0] : !t, !X
  }
  return
}

// -----

!X = memref<16x128xf32>
!t = !tile.buf<16x128xf32, shared>
!r = !tile.buf<16xf32, shared>

// The copy would otherwise wait for the exponentials too.
// CHECK-LABEL: @a_copy_waits
// CHECK:       ascend.reg_store(%max
// CHECK:       } {ascend.simd
// CHECK:       ascend.copy_out(%M
// CHECK:       "ExpSub"
func.func @a_copy_waits(%X: !X, %M: memref<16xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %t = tile.alloc : !t
    %max = tile.alloc : !r
    tile.copy %X[%c0, %c0] to %t : !X, !t
    tile.reduce max %t, %max {axis = 1, fastmath} : !t, !r
    tile.copy %max to %M[%c0] : !r, memref<16xf32>
    tile.parallel (%i, %j) in (16, 128) {
      %x = tile.load %t[%i, %j] : !t
      %m = tile.load %max[%i] : !r
      %d = arith.subf %x, %m : f32
      %e = math.exp %d fastmath<afn> : f32
      tile.store %e, %t[%i, %j] : !t
    }
    tile.copy %t to %X[%c0, %c0] : !t, !X
  }
  return
}

// -----

!X = memref<16x128xf32>
!t = !tile.buf<16x128xf32, shared>
!r = !tile.buf<16xf32, shared>

// A loop with a hint keeps a function to itself.
// CHECK-LABEL: @hinted
// CHECK:       ascend.reg_store(%max
// CHECK:       } {ascend.simd
// CHECK:       "ExpSub"
func.func @hinted(%X: !X) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %t = tile.alloc : !t
    %max = tile.alloc : !r
    tile.copy %X[%c0, %c0] to %t : !X, !t
    tile.reduce max %t, %max {axis = 1, fastmath} : !t, !r
    tile.parallel (%i, %j) in (16, 128) {
      %x = tile.load %t[%i, %j] : !t
      %m = tile.load %max[%i] : !r
      %d = arith.subf %x, %m : f32
      %e = math.exp %d fastmath<afn> : f32
      tile.store %e, %t[%i, %j] : !t
    } {vector = "simd"}
    tile.copy %t to %X[%c0, %c0] : !t, !X
  }
  return
}

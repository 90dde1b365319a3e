// RUN: tile-opt %s --target=dav-3510 --split-input-file --verify-diagnostics | filecheck %s

!t = !tile.buf<8x100xf32, shared>
!h = !tile.buf<8x100xf16, shared>
!r = !tile.buf<8xf32, shared>

// A value of the row is loaded in the row's loop, and the second register of a row is stored under a mask.
// CHECK-LABEL: @rows
// CHECK:       scf.for %i =
// CHECK:         %m = ascend.reg_load(%max, %i) {broadcast} : vector<64xf32>
// CHECK:         scf.for %j =
// CHECK:           %[[MASK:.*]] = ascend.reg({{.*}}) {function = "UpdateMask"} : vector<64xi1>
// CHECK:           %y = ascend.reg(%x, %m) {function = "Sub"} : vector<64xf32>
// CHECK-NEXT:      %z = ascend.reg(%y) {function = "Cast", mode = "RINT"} : vector<64xf16>
// CHECK:           ascend.reg_store(%h, %{{.*}}, %z, %[[MASK]])
// CHECK:       } {ascend.simd}
func.func @rows(%X: memref<8x100xf32>, %Y: memref<8x100xf16>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %t = tile.alloc : !t
    %h = tile.alloc : !h
    %max = tile.alloc : !r
    tile.copy %X[%c0, %c0] to %t : memref<8x100xf32>, !t
    tile.copy %X[%c0, %c0] to %max : memref<8x100xf32>, !r
    tile.parallel (%i, %j) in (8, 100) {
      %x = tile.load %t[%i, %j] : !t
      %m = tile.load %max[%i] : !r
      %y = arith.subf %x, %m : f32
      %z = arith.truncf %y : f32 to f16
      tile.store %z, %h[%i, %j] : !h
    }
    tile.copy %h to %Y[%c0, %c0] : !h, memref<8x100xf16>
  }
  return
}

// -----

!h = !tile.buf<8x16xf16, shared>

// Short rows that lie end to end fill one register, which has 128 lanes if nothing is wider than 16 bits.
// CHECK-LABEL: @flat
// CHECK-NOT:   scf.for
// CHECK:       ascend.reg(%x, %x) {function = "Mul"} : vector<128xf16>
func.func @flat(%X: memref<8x16xf16>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %h = tile.alloc : !h
    tile.copy %X[%c0, %c0] to %h : memref<8x16xf16>, !h
    tile.parallel (%i, %j) in (8, 16) {
      %x = tile.load %h[%i, %j] : !h
      %y = arith.mulf %x, %x : f16
      tile.store %y, %h[%i, %j] : !h
    }
    tile.copy %h to %X[%c0, %c0] : !h, memref<8x16xf16>
  }
  return
}

// -----

!t = !tile.buf<64xf32, shared>

// CHECK-LABEL: @a_loop_stays_in_memory
// CHECK-NOT:   ascend.simd
// CHECK:       ascend.binary({{.*}}) {function = "Mul"
func.func @a_loop_stays_in_memory(%X: memref<64xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %t = tile.alloc : !t
    tile.copy %X[%c0] to %t : memref<64xf32>, !t
    // expected-remark @+1 {{this takes vector calls from memory to memory, not registers, since its body has a loop}}
    tile.parallel (%i) in (64) {
      %x = tile.load %t[%i] : !t
      %power = scf.for %k = %c0 to %n step %c1 iter_args(%held = %x) -> (f32) {
        %next = arith.mulf %held, %x : f32
        scf.yield %next : f32
      }
      tile.store %power, %t[%i] : !t
    }
    tile.copy %t to %X[%c0] : !t, memref<64xf32>
  }
  return
}

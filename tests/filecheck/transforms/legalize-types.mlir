// RUN: tile-opt %s --split-input-file -p 'tile-set-target{target=sm_80},tile-legalize-types' | filecheck %s

// A copy whose bits do not depend on signedness stays one. Any other is spelt out, beside a copy of the memref's type.
// CHECK-LABEL: func.func @copies(%X: memref<8xi16> {tile.element = ui16}, %Y: memref<8xi8> {tile.element = i1})
// CHECK:      tile.copy %X[%c0] to %low : memref<8xi16>, !tile.buf<8xi8, shared>
// CHECK:      tile.copy %X[%c0] to %wide_ui16 : memref<8xi16>, !tile.buf<8xi16, fragment>
// CHECK:      arith.uitofp %{{.*}} : i16 to f32
// CHECK:      %[[TRUTH:.*]] = arith.cmpf une
// CHECK-NEXT: arith.extui %[[TRUTH]] : i1 to i8
// CHECK:      tile.copy %wide_i1 to %Y[%c0] : !tile.buf<8xi8, fragment>, memref<8xi8>
func.func @copies(%X: memref<8xui16>, %Y: memref<8xi1>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%b) in (%c1) {
    %low = tile.alloc : !tile.buf<8xui8, shared>
    %wide = tile.alloc : !tile.buf<8xf32, shared>
    tile.copy %X[%c0] to %low : memref<8xui16>, !tile.buf<8xui8, shared>
    tile.copy %X[%c0] to %wide : memref<8xui16>, !tile.buf<8xf32, shared>
    tile.copy %wide to %Y[%c0] : !tile.buf<8xf32, shared>, memref<8xi1>
  }
  return
}

// -----

// A sum of the accumulator's width wraps alike with either sign. A maximum needs the top bit flipped.
// CHECK-LABEL: func.func @reductions
// CHECK:      tile.reduce add %t, %r
// CHECK:      arith.xori
// CHECK:      tile.reduce max %t_i32, %r_i32
// CHECK:      arith.addi
func.func @reductions(%n: index, %x: i32) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<8xui32, fragment>
    %r = tile.alloc : !tile.buf<1xui32, fragment>
    tile.fill %x, %t : !tile.buf<8xui32, fragment>
    tile.reduce add %t, %r {axis = 0} : !tile.buf<8xui32, fragment>, !tile.buf<1xui32, fragment>
    tile.reduce max %t, %r {axis = 0} : !tile.buf<8xui32, fragment>, !tile.buf<1xui32, fragment>
  }
  return
}

// -----

// CHECK-LABEL: func.func @combiner
// CHECK:      tile.multi_reduce {{.*}} (%p: i8, %q: i8)
// CHECK:      %either = arith.ori %{{.*}}, %{{.*}} : i1
// CHECK-NEXT: %[[BYTE:.*]] = arith.extui %either : i1 to i8
// CHECK-NEXT: gpu.yield %[[BYTE]] : i8
func.func @combiner(%n: index, %x: i1) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<8xi1, fragment>
    %r = tile.alloc : !tile.buf<1xi1, fragment>
    tile.fill %x, %t : !tile.buf<8xi1, fragment>
    tile.multi_reduce %t to %r {axis = 0} : !tile.buf<8xi1, fragment>, !tile.buf<1xi1, fragment> (%p: i1, %q: i1) {
      %either = arith.ori %p, %q : i1
      gpu.yield %either : i1
    }
  }
  return
}

// -----

// Only a division that may be MIN / -1 is guarded.
// CHECK-LABEL: func.func @divisions
// CHECK:      %[[SAFE:.*]] = arith.select
// CHECK-NEXT: %any = arith.divsi %x, %[[SAFE]]
// CHECK-NEXT: %positive = arith.maxsi
// CHECK-NEXT: %plain = arith.remsi %any, %positive
func.func @divisions(%Y: memref<?xi32>, %n: index, %x: i32, %y: i32) {
  %one = arith.constant 1 : i32
  tile.launch (%b) in (%n) {
    %any = arith.divsi %x, %y : i32
    %positive = arith.maxsi %y, %one : i32
    %plain = arith.remsi %any, %positive : i32
    tile.store %plain, %Y[%b] : memref<?xi32>
  }
  return
}

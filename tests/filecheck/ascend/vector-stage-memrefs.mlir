// RUN: tile-opt %s --verify-diagnostics \
// RUN:   -p 'tile-set-target{target=dav-2201},tile-split-live-ranges,tile-place,tile-stage-memrefs' | filecheck %s

!mat = memref<?x?xf32>
!vec = memref<?xf32>

// CHECK-LABEL: @windows
// CHECK:      tile.copy %X[%{{.*}}, %{{.*}}] to %[[IN:[A-Za-z_0-9]+]] {dims = array<i64: 0, 1>, tile.engine = "vector.mte2"} : memref<?x?xf32>, !tile.buf<16x8xf32, ub>
// CHECK:      tile.parallel (%i, %j) in (8, 16) {
// CHECK-NEXT:   %v = tile.load %[[IN]][%j, %i]
// CHECK-NEXT:   tile.store %v, %[[OUT:[A-Za-z_0-9]+]][%i, %j]
// CHECK-NEXT: }
// CHECK-NEXT: tile.copy %[[OUT]] to %Y[%{{.*}}] {dims = array<i64: 0, 1>, add, tile.engine = "vector.mte3"}
func.func @windows(%X: !mat, %Y: !mat, %n: index) {
  tile.launch (%b) in (%n) {
    tile.parallel (%i, %j) in (8, 16) {
      %row = arith.addi %b, %i : index
      %v = tile.load %X[%j, %row] : !mat
      tile.store %v, %Y[%row, %j] {add} : !mat
    }
  }
  return
}

// A load cannot move above a store to the same memref, nor that store below it.
// CHECK-LABEL: @load_after_store
// CHECK-NOT:  tile.copy {{.*}}%X
// CHECK:      scf.for %i =
// CHECK-NEXT:   tile.store %value, %X[%i] {tile.engine = "vector.s"}
// CHECK-NEXT:   %v = tile.load %X[%i] {tile.engine = "vector.s"}
// CHECK:      tile.copy %{{.*}} to %Y
func.func @load_after_store(%X: !vec, %Y: !vec, %n: index, %value: f32) {
  tile.launch (%b) in (%n) {
    tile.parallel (%i) in (8) {
      // expected-remark @below {{the points store to %X one at a time, since a later access to it must see the store}}
      tile.store %value, %X[%i] : !vec
      %v = tile.load %X[%i] : !vec
      tile.store %v, %Y[%i] : !vec
    }
  }
  return
}

// The values of a scatter are still computed for all points at once.
// CHECK-LABEL: @scatter
// CHECK:      tile.parallel
// CHECK:        math.exp
// CHECK:      } {tile.engine = "vector.v"}
// CHECK:      scf.for
// CHECK:        tile.store %{{.*}}, %Y[%{{.*}}] {tile.engine = "vector.s"}
func.func @scatter(%X: !vec, %Y: !vec, %n: index) {
  tile.launch (%b) in (%n) {
    tile.parallel (%i) in (8) {
      %v = tile.load %X[%i] : !vec
      %e = math.exp %v : f32
      %at = arith.muli %i, %n : index
      // expected-remark @below {{the points store to %Y one at a time, since they do not each have their own element of one box that fits in UB}}
      tile.store %e, %Y[%at] : !vec
    }
  }
  return
}

// A guard at the end of a row is a limit. One at its start is nothing that a copy has.
// CHECK-LABEL: @guards
// CHECK:      tile.copy %Y_ub to %Y[%{{.*}}] limit [%{{.*}}]
func.func @guards(%X: !vec, %Y: !vec, %n: index, %value: f32) {
  tile.launch (%b) in (%n) {
    tile.parallel (%i) in (8) {
      %is_early = arith.cmpi slt, %i, %n : index
      scf.if %is_early {
        tile.store %value, %Y[%i] : !vec
      } else {
        // expected-remark @below {{the points store to %X one at a time, since the store stands in a loop, or in a branch that does not keep to whole rows or their beginnings}}
        tile.store %value, %X[%i] : !vec
      }
    }
  }
  return
}

// CHECK-LABEL: @rows
// CHECK:        tile.load %X[
// CHECK-NEXT:   tile.store %{{.*}}, %X_ub[
// CHECK-NEXT: } {tile.engine = "vector.mte2"}
// CHECK:        tile.store %{{.*}}, %Y[
// CHECK-NEXT: } {tile.engine = "vector.mte3"}
func.func @rows(%X: !mat, %Y: !mat, %n: index) {
  tile.launch (%b) in (%n) {
    tile.parallel (%i, %j) in (8, 16) {
      %row = arith.muli %i, %n : index
      %v = tile.load %X[%row, %j] : !mat
      tile.store %v, %Y[%row, %j] : !mat
    }
  }
  return
}

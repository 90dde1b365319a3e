// RUN: tile-opt %s -p 'tile-set-target{target=dav-2201},tile-legalize-types,tile-expand-effects' | tile-opt | filecheck %s

!counts = !tile.buf<8xui32, shared>

func.func @effects(%N: memref<64xi32>, %n: index, %holds: i1) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  tile.launch (%b) in (%n) {
    %counts = tile.alloc : !counts
    tile.fill %one, %counts : !counts
    // CHECK:      scf.for
    // CHECK-NEXT:   tile.assert(%holds)
    // CHECK-NEXT:   %[[OLD:.*]] = tile.load %counts[%c0]
    // CHECK-NEXT:   %[[NEW:.*]] = arith.maxui %[[OLD]], %one
    // CHECK-NEXT:   tile.store %[[NEW]], %counts[%c0]
    // CHECK-NEXT:   tile.store %[[OLD]], %N[
    tile.parallel (%i) in (64) {
      tile.assert(%holds)
      %old = tile.atomic(%counts, %c0, %one) {kind = "max"} : i32
      tile.store %old, %N[%i] : memref<64xi32>
    }
    // With no atomic among them, the points only note a failure.
    // CHECK:      tile.parallel (%k) in (64) {
    // CHECK:        tile.store %{{.*}}, %[[FAILED:.*]][%k]
    // CHECK:      tile.reduce max %[[FAILED]]
    // CHECK:      tile.assert(%{{.*}}) {message = "later"}
    tile.parallel (%k) in (64) {
      tile.assert(%holds) {message = "later"}
    }
    // An add to a memref keeps its points together.
    // CHECK:      tile.parallel (%j) in (64) {
    // CHECK-NEXT:   tile.store %one, %N[%j] {add}
    tile.parallel (%j) in (64) {
      %unused = tile.atomic(%N, %j, %one) {kind = "add"} : i32
    }
  }
  return
}

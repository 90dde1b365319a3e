// RUN: tile-opt %s -p tile-lower-to-ascend | filecheck %s

!t = !tile.buf<64xf32, ub, #tile.layout<"[64:1]">>

builtin.module attributes {tile.target = "dav-2201", tile.passed = "tile-partition"} {

// The last call may need the barrier between the guards even where they fail. The one before the loop orders nothing
// new, but the loop's own follows the trip before.
// CHECK-LABEL: @guards
// CHECK:      "Abs"
// CHECK-NEXT: scf.if %go {
// CHECK-NEXT:   "Exp"
// CHECK-NEXT:   ascend.pipe_barrier
// CHECK-NEXT:   "Ln"
// CHECK-NEXT: } else {
// CHECK-NEXT:   ascend.pipe_barrier
// CHECK-NEXT: }
// CHECK-NEXT: "Sqrt"
// CHECK-NEXT: ascend.pipe_barrier
// CHECK-NEXT: scf.for
// CHECK-NEXT:   ascend.pipe_barrier
// CHECK-NEXT:   "Abs"
func.func @guards(%n: index, %go: i1) {
  tile.launch (%b) in (%n) {
    tile.role "vector" {
      %x = tile.alloc {tile.address = 0} : !t
      %y = tile.alloc {tile.address = 256} : !t
      ascend.unary(%y, %y) {function = "Abs", type = "f32", count = 64}
      scf.if %go {
        ascend.unary(%x, %x) {function = "Exp", type = "f32", count = 64}
      }
      tile.barrier() {engine = "vector.v"}
      scf.if %go {
        ascend.unary(%x, %x) {function = "Ln", type = "f32", count = 64}
      }
      ascend.unary(%y, %y) {function = "Sqrt", type = "f32", count = 64}
      tile.barrier() {engine = "vector.v"}
      tile.barrier() {engine = "vector.v"}
      scf.for %i = %b to %n step %n {
        tile.barrier() {engine = "vector.v"}
        ascend.unary(%y, %y) {function = "Abs", type = "f32", count = 64}
      }
    }
  }
  return
}

}

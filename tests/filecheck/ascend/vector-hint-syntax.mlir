// RUN: tile-opt %s | tile-opt | filecheck %s

func.func @any_value_is_a_hint(%n: index) {
  tile.launch (%x) in (%n) {
    // CHECK: } {vector = "simd"}
    tile.parallel (%i) in (16) {} {vector = "simd"}
    // CHECK: } {vector = "simt"}
    tile.parallel (%i) in (16) {} {vector = "simt"}
    // CHECK: } {vector = 7 : i64}
    tile.parallel (%i) in (16) {} {vector = 7}
  }
  return
}

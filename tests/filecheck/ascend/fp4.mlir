// RUN: tile-opt %s -p tile-expand-folds | filecheck %s

builtin.module attributes {tile.target = "dav-2201"} {

// CHECK-LABEL: func.func @round_trip(
// CHECK-NOT: pack_fp4
// CHECK-COUNT-6: arith.addf
// CHECK-NOT: pack_fp4
// CHECK: %[[VALUE:.*]] = arith.bitcast %{{.*}} : i32 to f32
// CHECK-NEXT: tile.store %[[VALUE]]
func.func @round_trip(%X: memref<64xf32>, %y: f32, %n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.load %X[%block] : memref<64xf32>
    %pair = tile.pack_fp4(%x, %y) : i32
    %low = tile.unpack_fp4(%pair) : f32
    tile.store %low, %X[%block] : memref<64xf32>
  }
  return
}

}

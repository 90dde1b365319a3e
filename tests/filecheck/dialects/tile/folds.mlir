// RUN: tile-opt %s | tile-opt | filecheck %s
// RUN: tile-opt %s --mlir-print-op-generic | tile-opt | filecheck %s

!values = !tile.buf<4x8xf32, shared>
!places = !tile.buf<4x8xi32, fragment>
!value = !tile.buf<4xf32, shared>
!place = !tile.buf<4xi32, fragment>

func.func @folds(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !values
    %i = tile.alloc : !places
    %best = tile.alloc : !value
    %at = tile.alloc : !place
    // CHECK: tile.scan max %x, %x {axis = 1 : i64, reverse} : !tile.buf<4x8xf32, shared>, !tile.buf<4x8xf32, shared>
    tile.scan max %x, %x {axis = 1, reverse} : !values, !values
    // CHECK-NEXT: tile.multi_reduce %x, %i to %best, %at {axis = 1 : i64} : {{.*}}, !tile.buf<4xi32, fragment> (%a: f32, %ai: i32, %b: f32, %bi: i32) {
    // CHECK:        gpu.yield %v, %vi : f32, i32
    // CHECK-NEXT: }
    tile.multi_reduce %x, %i to %best, %at {axis = 1} : !values, !places, !value, !place (%a: f32, %ai: i32, %b: f32, %bi: i32) {
      %first = arith.cmpf ogt, %a, %b : f32
      %v = arith.select %first, %a, %b : f32
      %vi = arith.select %first, %ai, %bi : i32
      gpu.yield %v, %vi : f32, i32
    }
  }
  return
}

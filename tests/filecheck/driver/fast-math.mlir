// RUN: tile-opt %s --fast-math | filecheck %s
// RUN: tile-opt %s | filecheck %s --check-prefix=PLAIN

// PLAIN-NOT: afn
func.func @flags(%x: f32) {
  %c1 = arith.constant 1 : index
  // CHECK: arith.divf %x, %x fastmath<nnan,arcp,afn>
  %ratio = arith.divf %x, %x fastmath<nnan> : f32
  tile.launch (%block) in (%c1) {
    %row = tile.alloc : !tile.buf<8xf32, shared>
    %most = tile.alloc : !tile.buf<1xf32, shared>
    // CHECK: math.exp %ratio fastmath<arcp,afn>
    %e = math.exp %ratio : f32
    tile.fill %e, %row : !tile.buf<8xf32, shared>
    // CHECK: tile.reduce max %row, %most {axis = 0 : i64, fastmath}
    tile.reduce max %row, %most {axis = 0} : !tile.buf<8xf32, shared>, !tile.buf<1xf32, shared>
  }
  return
}

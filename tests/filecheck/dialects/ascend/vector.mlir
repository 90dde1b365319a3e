// RUN: tile-opt %s | tile-opt - --mlir-print-op-generic | tile-opt - | filecheck %s

// CHECK-LABEL: @vector_calls
// CHECK: ascend.duplicate(%x, %one) {function = "Duplicate", type = "f32", count = 256 : i64}
// CHECK: ascend.ramp(%y)
// CHECK: ascend.unary(%x, %x, %c0, %c0) {function = "Exp", type = "f32", count = 64 : i64, starts = array<i64: 64, 64>}
// CHECK: ascend.broadcast_blocks(%y, %x)
// CHECK: ascend.binary(%x, %x, %y) {function = "Sub", type = "f32", mask = 64 : i64, repeats = 2 : i64, block_strides = array<i64: 1, 1, 0>, repeat_strides = array<i64: 16, 16, 1>, trips = array<i64: 2>, steps = array<i64: 64, 64, 0>}
// CHECK: ascend.binary_scalar(%x, %x, %bits) {function = "ShiftLeft", type = "u32"
// CHECK: ascend.cast(%y, %x) {function = "Cast", type = "bf16", source_type = "f32", mode = "RINT"
// CHECK: ascend.copy_lanes(%y, %x)
// CHECK: ascend.compare(%mask, %x, %y)
// CHECK: ascend.compare_scalar(%mask, %x, %one)
// CHECK: ascend.select(%x, %mask, %x, %y)
// CHECK: ascend.select_scalar(%x, %mask, %x, %one)
// CHECK: ascend.gather(%x, %y, %mask, %bits)
// CHECK: ascend.reduce_repeat(%y, %x)
// CHECK: ascend.meet(%X) {flag = 10 : i64}
func.func @vector_calls(%X: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %bits = arith.constant 4 : i32
  tile.launch (%b) in (%c0) {
    %x = tile.alloc : !tile.buf<256xf32, ub>
    %y = tile.alloc : !tile.buf<256xf32, ub>
    %mask = tile.alloc : !tile.buf<32xi8, ub>
    ascend.duplicate(%x, %one) {function = "Duplicate", type = "f32", count = 256}
    ascend.ramp(%y) {function = "ramp", type = "f32", count = 100}
    ascend.unary(%x, %x, %c0, %c0) {function = "Exp", type = "f32", count = 64, starts = array<i64: 64, 64>}
    ascend.broadcast_blocks(%y, %x) {function = "Brcb", type = "f32", count = 8}
    ascend.binary(%x, %x, %y) {function = "Sub", type = "f32", mask = 64, repeats = 2, block_strides = array<i64: 1, 1, 0>,
                               repeat_strides = array<i64: 16, 16, 1>, trips = array<i64: 2>, steps = array<i64: 64, 64, 0>}
    ascend.binary_scalar(%x, %x, %bits) {function = "ShiftLeft", type = "u32", count = 256}
    ascend.cast(%y, %x) {function = "Cast", type = "bf16", source_type = "f32", mode = "RINT", count = 256}
    ascend.copy_lanes(%y, %x) {function = "Copy", type = "f32", mask = 3, repeats = 1, block_strides = array<i64: 1, 1>,
                               repeat_strides = array<i64: 0, 0>}
    ascend.compare(%mask, %x, %y) {function = "Compare", type = "i32", mode = "EQ", count = 256}
    ascend.compare_scalar(%mask, %x, %one) {function = "Compares", type = "f32", mode = "LT", count = 256}
    ascend.select(%x, %mask, %x, %y) {function = "Select", type = "f32", count = 250}
    ascend.select_scalar(%x, %mask, %x, %one) {function = "Select", type = "f32", count = 250}
    ascend.gather(%x, %y, %mask, %bits) {function = "Gather", type = "f32", count = 8}
    ascend.reduce_repeat(%y, %x) {function = "ReduceRepeat", type = "f32", mode = "MAX", mask = 64, repeats = 4,
                                  block_strides = array<i64: 1, 1>, repeat_strides = array<i64: 1, 8>, starts = array<i64: 3, 0>}
    ascend.meet(%X) {flag = 10}
  }
  return
}

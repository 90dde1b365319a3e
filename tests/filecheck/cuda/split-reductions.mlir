// RUN: tile-opt %s -p 'tile-set-target{target=sm_80},tile-split-live-ranges,tile-place,tile-infer-layout,tile-split-reductions' \
// RUN:   | filecheck %s

// One warp holds each row, so shuffles are enough.
// CHECK-LABEL: func.func @within_warps(
// CHECK-NOT: shared
// CHECK: nvgpu_ext.warp_reduce(%x, %r) {kind = "max", axis = 1
// CHECK-NEXT: tile.copy %r to %Y
func.func @within_warps(%X: memref<8x32xf32>, %Y: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %x = tile.alloc : !tile.buf<8x32xf32, fragment>
    %r = tile.alloc : !tile.buf<8xf32, fragment>
    tile.copy %X[%c0, %c0] to %x : memref<8x32xf32>, !tile.buf<8x32xf32, fragment>
    tile.reduce max %x, %r {axis = 1} : !tile.buf<8x32xf32, fragment>, !tile.buf<8xf32, fragment>
    tile.copy %r to %Y[%c0] : !tile.buf<8xf32, fragment>, memref<8xf32>
  } {threads = 128}
  return
}

// Four warps share the row. They meet in a shared tile, and the sum of f16 is kept in f32 until the end.
// CHECK-LABEL: func.func @between_warps(
// CHECK: %r_wide = tile.alloc : !tile.buf<1xf32, fragment
// CHECK: nvgpu_ext.warp_reduce(%x, %r_of_warp) {kind = "add", axis = 0
// CHECK: %r_of_warps = tile.alloc : !tile.buf<1x4xf32, shared
// CHECK-NEXT: tile.copy %r_of_warp to %r_of_warps
// CHECK: tile.parallel
// CHECK: tile.load %r_of_warps
// CHECK-NEXT: arith.addf
// CHECK: tile.store %{{.*}}, %r_wide
// CHECK: tile.copy %r_wide to %r
func.func @between_warps(%X: memref<1024xf16>, %Y: memref<1xf16>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %x = tile.alloc : !tile.buf<1024xf16, fragment>
    %r = tile.alloc : !tile.buf<1xf16, fragment>
    tile.copy %X[%c0] to %x : memref<1024xf16>, !tile.buf<1024xf16, fragment>
    tile.reduce add %x, %r {axis = 0} : !tile.buf<1024xf16, fragment>, !tile.buf<1xf16, fragment>
    tile.copy %r to %Y[%c0] : !tile.buf<1xf16, fragment>, memref<1xf16>
  } {threads = 128}
  return
}

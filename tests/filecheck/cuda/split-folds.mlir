// RUN: tile-opt %s -p 'tile-set-target{target=sm_80},tile-split-live-ranges,tile-place,tile-infer-layout,tile-split-reductions' \
// RUN:   | tile-opt | filecheck %s

!rows = !tile.buf<8x32xf32, fragment>

// A row lies within a warp, so nothing passes through shared memory.
// CHECK-LABEL: func.func @within_warps(
// CHECK-NOT: shared
// CHECK: nvgpu_ext.warp_scan(%x, %x) {kind = "max", axis = 1 : i64, reverse
// CHECK-NOT: shared
// CHECK: func.return
func.func @within_warps(%X: memref<8x32xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !rows
    tile.copy %X[%block, %c0] to %x : memref<8x32xf32>, !rows
    tile.scan max %x, %x {axis = 1, reverse} : !rows, !rows
    tile.copy %x to %X[%block, %c0] : !rows, memref<8x32xf32>
  } {threads = 128}
  return
}

!long = !tile.buf<4096xbf16, fragment>

// Each warp holds one run of the axis. The sums are f32 until the end.
// CHECK-LABEL: func.func @between_warps(
// CHECK: %x = tile.alloc : !tile.buf<4096xbf16, fragment, #tile.layout<"[4:32w, 4:8, 32:1w, 8:1]">>
// CHECK: %x_wide = tile.alloc : !tile.buf<4096xf32, fragment
// CHECK: nvgpu_ext.warp_scan(%x, %x_wide, %x_of_warp) {kind = "add", axis = 0
// CHECK-NEXT: %x_of_warps = tile.alloc {tile.apart} : !tile.buf<4xf32, shared
// CHECK-NEXT: tile.copy %x_of_warp to %x_of_warps
// CHECK-NEXT: nvgpu_ext.carry(%x_of_warps, %x_wide)
// CHECK-NEXT: tile.copy %x_wide to %x
func.func @between_warps(%X: memref<?xbf16>, %n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !long
    tile.copy %X[%block] to %x : memref<?xbf16>, !long
    tile.scan add %x, %x {axis = 0} : !long, !long
    tile.copy %x to %X[%block] : !long, memref<?xbf16>
  } {threads = 128}
  return
}

!bits = !tile.buf<70xi32, fragment>
!one = !tile.buf<1xi32, fragment>

// The fourth warp holds only padding, so three results meet.
// CHECK-LABEL: func.func @padded(
// CHECK: nvgpu_ext.warp_multi_reduce %x to %r_of_warp {axis = 0
// CHECK:   arith.andi %a, %b
// CHECK: %r_of_warps = tile.alloc : !tile.buf<1x3xi32, shared
// CHECK: tile.parallel
// CHECK:   scf.for
// CHECK:     arith.andi
func.func @padded(%X: memref<?xi32>, %n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !bits
    %r = tile.alloc : !one
    tile.copy %X[%block] to %x : memref<?xi32>, !bits
    tile.multi_reduce %x to %r {axis = 0} : !bits, !one (%a: i32, %b: i32) {
      %both = arith.andi %a, %b : i32
      gpu.yield %both : i32
    }
    tile.copy %r to %X[%block] : !one, memref<?xi32>
  } {threads = 128}
  return
}

// RUN: tile-opt %s --target=sm_90a --emit=source | filecheck %s
// RUN: tile-opt %s --target=sm_80 --emit=source | filecheck %s --check-prefix=OLDER

// CHECK: const float* X,
// CHECK: tl::pdl_wait();
// CHECK-NEXT: tl::pdl_trigger();
// CHECK: X[
// CHECK: tl::launch<true>(

// OLDER-NOT: tl::pdl_
// OLDER: tl::launch(
func.func @move(%X: memref<1xf32>, %Y: memref<1xf32>) {
  %c1 = arith.constant 1 : index
  tile.launch (%b) in (%c1) {
    %x = tile.load %X[%b] : memref<1xf32>
    tile.store %x, %Y[%b] : memref<1xf32>
  } {pdl_sync, pdl_trigger}
  return
}

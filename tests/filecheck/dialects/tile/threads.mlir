// RUN: tile-opt %s --mlir-print-op-generic | tile-opt | tile-opt | filecheck %s
// RUN: tile-opt %s --target=sm_80 | tile-opt --target=sm_80 --emit=source | filecheck %s --check-prefix=NVIDIA
// RUN: tile-opt %s -p 'tile-set-target{target=dav-3510},tile-normalise-loops,tile-expand-threads' | tile-opt | filecheck %s --check-prefix=ASCEND

!m = memref<64xi32>
!own = !tile.buf<64x1xi32, fragment>

// CHECK: tile.threads (%t) in (64) {
// CHECK: %y = tile.shuffle(%all, %x, %lane) : i32
// CHECK: tile.sync_threads()

// An array that each thread indexes by its own number is one register.
// NVIDIA: __launch_bounds__(64
// NVIDIA: int32_t own[1];
// NVIDIA: __shfl_sync(
// NVIDIA: tl::barrier<15, 64>();

// The shuffle and the barrier each end a loop over the threads.
// ASCEND: tile.parallel (%[[T:.*]]) in (64) {
// ASCEND: tile.store %x, %passed[%[[T]]]
// ASCEND: } {vector = "simt"}
// ASCEND: tile.parallel
// ASCEND: tile.load %passed[
// ASCEND: tile.parallel
// ASCEND-NOT: tile.threads
func.func @exchange(%X: !m, %Y: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %all = arith.constant -1 : i32
  %lane = arith.constant 3 : i32
  tile.launch (%block) in (%c1) {
    %own = tile.alloc : !own
    tile.threads (%t) in (64) {
      %x = tile.load %X[%t] : !m
      %y = tile.shuffle(%all, %x, %lane) : i32
      tile.store %y, %own[%t, %c0] : !own
      tile.sync_threads()
      %kept = tile.load %own[%t, %c0] : !own
      tile.store %kept, %Y[%t] : !m
    }
  }
  return
}

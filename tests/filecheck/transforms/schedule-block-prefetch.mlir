// RUN: tile-opt %S/../../../examples/kernels/rmsnorm.mlir --target=dav-2201 --emit=source | filecheck %s
// RUN: tile-opt %S/../../../examples/kernels/rmsnorm.mlir --target=dav-3510 --emit=source | filecheck %s --check-prefix=SHORT

// The next block's loads come before this block's arithmetic, which would fill the vector unit's queue.
// CHECK: for (int64_t block = {{.*}}; block < pipelined_end; block += workers) {
// CHECK: if (block < block_count) {
// CHECK: tl::gm_to_ub(x_ub
// CHECK: AscendC::Cast(

// A few vector functions do not fill it.
// SHORT-NOT: pipelined_end

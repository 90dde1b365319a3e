// RUN: tile-opt %s --target=dav-3510 | filecheck %s

!in = !tile.buf<64x32xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!back = !tile.buf<64x64xf16, fragment>
!out = !tile.buf<64x32xf32, fragment>

// CHECK-LABEL: @there_and_back
// CHECK-NOT:   workspace
// CHECK:       tile.role "cube"
// CHECK:       ascend.load_block(%a_l0a{{.*}}) {down = 4 : i64, across = 2 : i64, src_stride = 4 : i64, dst_stride = 4 : i64}
// CHECK:       ascend.fixpipe_to_ub({{.*}}) {rows = 32 : i64, columns = 64 : i64, pitch = 64 : i64, height = 64 : i64, second_row = 32 : i64}
// CHECK:       ascend.cross_set({{.*}}) {pipe = "FIX"}
// CHECK:       ascend.cross_wait({{.*}}) {pipe = "MTE1"}
// CHECK:       ascend.load_block({{.*}}) {down = 4 : i64, transpose, across = 2 : i64, src_stride = 4 : i64, dst_stride = 2 : i64}
// CHECK:       ascend.fixpipe({{.*}}uncached}
// CHECK:       tile.role "vector"
// CHECK:       ascend.cross_wait({{.*}}) {pipe = "V"}
// CHECK-NOT:   ascend.pipe_barrier
// CHECK:       ascend.copy_to_l1({{.*}}) {rows = 32 : i64, columns = 64 : i64, pitch = 64 : i64, height = 64 : i64}
// CHECK:       ascend.cross_set({{.*}}) {pipe = "MTE3"}
// CHECK-NOT:   workspace
func.func @there_and_back(%A: memref<64x32xf16>, %C: memref<64x32xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %true = arith.constant true
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !in
    %acc = tile.alloc : !acc
    %back = tile.alloc : !back
    %out = tile.alloc : !out
    tile.copy %A[%c0, %c0] to %a : memref<64x32xf16>, !in
    tile.gemm %a, %a, %acc clear %true {transpose_b} : !in, !in, !acc
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %acc[%i, %j] : !acc
      %y = math.exp %x : f32
      tile.store %y, %acc[%i, %j] : !acc
    }
    tile.copy %acc to %back : !acc, !back
    tile.gemm %back, %a, %out clear %true : !back, !in, !out
    tile.copy %out to %C[%c0, %c0] {cache = "stream"} : !out, memref<64x32xf32>
  }
  return
}

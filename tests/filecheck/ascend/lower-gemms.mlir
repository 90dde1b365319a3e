// RUN: tile-opt %s --target=dav-2201 | filecheck %s

// CHECK-LABEL: @one_load_for_each_operand
func.func @one_load_for_each_operand(%A: memref<256x256xf16>, %C: memref<256x256xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %true = arith.constant true
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !tile.buf<64x32xf16, shared>
    %b = tile.alloc : !tile.buf<48x32xf16, shared>
    %c = tile.alloc : !tile.buf<64x48xf32, fragment>
    tile.copy %A[%c0, %c0] to %a : memref<256x256xf16>, !tile.buf<64x32xf16, shared>
    tile.copy %A[%c0, %c0] to %b : memref<256x256xf16>, !tile.buf<48x32xf16, shared>
    // CHECK-NOT: ascend.zero_outside
    // CHECK:     ascend.load_3d({{.*}}) {rows = 64 : i64, columns = 32 : i64, height = 64 : i64}
    // CHECK-NOT: scf.for
    // CHECK:     ascend.load_2d({{.*}}) {repeats = 6 : i64, src_stride = 1 : i64, dst_gap = 0 : i64}
    // CHECK:     ascend.mmad({{.*}}) {m = 64 : i64, n = 48 : i64, k = 32 : i64}
    // CHECK:     tile.kernel = "one_load_for_each_operand_kernel"
    tile.gemm %a, %b, %c clear %true {transpose_b} : !tile.buf<64x32xf16, shared>, !tile.buf<48x32xf16, shared>, !tile.buf<64x48xf32, fragment>
    tile.copy %c to %C[%c0, %c0] : !tile.buf<64x48xf32, fragment>, memref<256x256xf32>
  }
  return
}

// CHECK-LABEL: @bytes_turn_in_squares
func.func @bytes_turn_in_squares(%A: memref<256x256xi8>, %C: memref<256x256xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %true = arith.constant true
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !tile.buf<16x64xi8, shared>
    %b = tile.alloc : !tile.buf<64x100xi8, shared>
    %c = tile.alloc : !tile.buf<16x100xi32, fragment>
    tile.copy %A[%c0, %c0] to %a : memref<256x256xi8>, !tile.buf<16x64xi8, shared>
    tile.copy %A[%c0, %c0] to %b : memref<256x256xi8>, !tile.buf<64x100xi8, shared>
    // CHECK:     scf.for
    // CHECK:       ascend.load_transposed({{.*}}) {repeats = 4 : i64, src_stride = 2 : i64, dst_gap = 1 : i64, fractal_gap = 0 : i64}
    // CHECK:     ascend.mmad({{.*}}) {m = 16 : i64, n = 128 : i64, k = 64 : i64}
    tile.gemm %a, %b, %c clear %true : !tile.buf<16x64xi8, shared>, !tile.buf<64x100xi8, shared>, !tile.buf<16x100xi32, fragment>
    tile.copy %c to %C[%c0, %c0] : !tile.buf<16x100xi32, fragment>, memref<256x256xi32>
  }
  return
}

// CHECK-LABEL: @one_row_of_tf32
func.func @one_row_of_tf32(%A: memref<256x256xf32>, %C: memref<256x256xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %true = arith.constant true
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !tile.buf<1x24xf32, shared>
    %b = tile.alloc : !tile.buf<24x16xf32, shared>
    %c = tile.alloc : !tile.buf<1x16xf32, fragment>
    tile.copy %A[%c0, %c0] to %a : memref<256x256xf32>, !tile.buf<1x24xf32, shared>
    tile.copy %A[%c0, %c0] to %b : memref<256x256xf32>, !tile.buf<24x16xf32, shared>
    // CHECK:     ascend.zero_outside({{.*}}) {tile_rows = 2 : i64
    // CHECK:     ascend.mmad({{.*}}) {m = 2 : i64, n = 16 : i64, k = 24 : i64, align_k}
    // CHECK:     ascend.hf32(){{$}}
    tile.gemm %a, %b, %c clear %true {tf32} : !tile.buf<1x24xf32, shared>, !tile.buf<24x16xf32, shared>, !tile.buf<1x16xf32, fragment>
    tile.copy %c to %C[%c0, %c0] : !tile.buf<1x16xf32, fragment>, memref<256x256xf32>
  }
  return
}

// CHECK-LABEL: @few_whole_fractals_need_a_barrier
func.func @few_whole_fractals_need_a_barrier(%A: memref<256x256xf16>, %C: memref<256x256xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %true = arith.constant true
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !tile.buf<24x16xf16, shared>
    %b = tile.alloc : !tile.buf<16x112xf16, shared>
    %c = tile.alloc : !tile.buf<24x112xf32, fragment>
    tile.copy %A[%c0, %c0] to %a : memref<256x256xf16>, !tile.buf<24x16xf16, shared>
    tile.copy %A[%c0, %c0] to %b : memref<256x256xf16>, !tile.buf<16x112xf16, shared>
    // CHECK:      ascend.pipe_barrier() {pipe = "M"}
    // CHECK-NEXT: ascend.mmad
    tile.gemm %a, %b, %c clear %true : !tile.buf<24x16xf16, shared>, !tile.buf<16x112xf16, shared>, !tile.buf<24x112xf32, fragment>
    tile.copy %c to %C[%c0, %c0] : !tile.buf<24x112xf32, fragment>, memref<256x256xf32>
  }
  return
}

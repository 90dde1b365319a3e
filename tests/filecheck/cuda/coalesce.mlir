// RUN: tile-opt %s -p 'tile-set-target{target=sm_80},tile-specialise,tile-split-live-ranges,tile-place,tile-infer-layout,tile-coalesce' | filecheck %s
// RUN: tile-opt %s --target=sm_80 --remarks 2>&1 | filecheck %s --check-prefix=REMARK

!m = memref<64x64xf16>
!f = !tile.buf<64x64xf16, fragment>

// The store to Y runs across the threads' runs, and is staged. That to Z starts at an odd column.
// CHECK-LABEL: @transpose
// CHECK: tile.store %x, %Y_shared[%j, %i]
// CHECK: tile.store %x, %Z[
// CHECK: tile.parallel (%[[ROW:.*]], %[[COLUMN:.*]]) in (64, 64)
// CHECK-NEXT: %[[VALUE:.*]] = tile.load %Y_shared[%[[ROW]], %[[COLUMN]]]
// CHECK-NEXT: tile.store %[[VALUE]], %Y[%[[ROW]], %[[COLUMN]]]
// REMARK: %Z is stored element by element here, since its runs are not known to be aligned
func.func @transpose(%Y: !m, %Z: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%b) in (%c1) {
    %f = tile.alloc : !f
    tile.copy %Z[%c0, %c0] to %f : !m, !f
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %f[%i, %j] : !f
      tile.store %x, %Y[%j, %i] : !m
      %next = arith.addi %j, %c1 : index
      tile.store %x, %Z[%i, %next] : !m
    }
  }
  return
}

// Each thread loads its row's scale once, and not for each of its runs.
// CHECK-LABEL: @scale_rows
// CHECK: tile.parallel (%{{.*}}) in (64)
// CHECK-NEXT: %[[SCALE:.*]] = tile.load %S
// CHECK-NEXT: tile.store %[[SCALE]], %S_held
// CHECK: tile.load %S_held[%i]
func.func @scale_rows(%Y: !m, %S: memref<?xf16>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%b) in (%c1) {
    %a = tile.alloc : !tile.buf<64x64xf16, shared>
    %c = tile.alloc : !tile.buf<64x64xf32, fragment>
    %true = arith.constant true
    tile.copy %Y[%c0, %c0] to %a : !m, !tile.buf<64x64xf16, shared>
    tile.gemm %a, %a, %c clear %true : !tile.buf<64x64xf16, shared>, !tile.buf<64x64xf16, shared>, !tile.buf<64x64xf32, fragment>
    tile.parallel (%i, %j) in (64, 64) {
      %sum = tile.load %c[%i, %j] : !tile.buf<64x64xf32, fragment>
      %x = arith.truncf %sum : f32 to f16
      %s = tile.load %S[%i] : memref<?xf16>
      %y = arith.mulf %x, %s : f16
      tile.store %y, %Y[%i, %j] : !m
    }
  }
  return
}

// A thread holds the sums of rows that lie apart, so they meet in shared memory and leave as vectors.
// CHECK-LABEL: @row_sums
// CHECK: tile.copy %sums to %Y_shared
// CHECK-NEXT: tile.copy %Y_shared to %Y[
func.func @row_sums(%X: memref<8x512xf16>, %V: memref<512xf16>, %Y: memref<8xf16>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%b) in (%c1) {
    %x = tile.alloc : !tile.buf<8x512xf32, fragment>
    %sums = tile.alloc : !tile.buf<8xf32, fragment>
    tile.parallel (%i, %j) in (8, 512) {
      %narrow = tile.load %X[%i, %j] : memref<8x512xf16>
      %weight = tile.load %V[%j] : memref<512xf16>
      %product = arith.mulf %narrow, %weight : f16
      %value = arith.extf %product : f16 to f32
      tile.store %value, %x[%i, %j] : !tile.buf<8x512xf32, fragment>
    }
    tile.reduce add %x, %sums {axis = 1} : !tile.buf<8x512xf32, fragment>, !tile.buf<8xf32, fragment>
    tile.copy %sums to %Y[%c0] : !tile.buf<8xf32, fragment>, memref<8xf16>
  } {threads = 128}
  return
}

// RUN: tile-opt %s --verify-diagnostics -p 'tile-set-target{target=dav-3510},tile-take-scales,tile-split-live-ranges,tile-place,tile-attach-scales' | filecheck %s

!m = memref<64x128xf8E4M3FN>
!t = !tile.buf<64x128xf8E4M3FN, shared>
!acc = !tile.buf<64x64xf32, fragment>

// CHECK-LABEL: @on_the_cube
// CHECK: to %s {tile.engine = "cube.mte2", ascend.scales}
// CHECK: ascend.load_scaled(%a_l0a, %a, %s,
// CHECK: ascend.load_scaled(%a_l0b, %a, %s,
// CHECK: tile.scaled_gemm %a_l0a, %a_l0b, %c
func.func @on_the_cube(%A: !m, %S: memref<64x8xi8>, %C: memref<64x64xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !t
    %s = tile.alloc : !tile.buf<64x4xi8, shared>
    %c = tile.alloc : !acc
    tile.copy %A[%c0, %c0] to %a : !m, !t
    tile.copy %S[%c0, %c0] to %s : memref<64x8xi8>, !tile.buf<64x4xi8, shared>
    tile.scaled_gemm %a, %a, %c, %s, %s clear %true {transpose_b} : !t, !t, !acc, !tile.buf<64x4xi8, shared>, !tile.buf<64x4xi8, shared>
    tile.copy %c to %C[%c0, %c0] : !acc, memref<64x64xf32>
  }
  return
}

// CHECK-LABEL: @coarser_blocks
// CHECK-NOT: ascend.load_scaled
// CHECK: tile.gemm
func.func @coarser_blocks(%A: !m, %S: memref<64x8xi8>, %C: memref<64x64xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !t
    %s = tile.alloc : !tile.buf<64x2xi8, shared>
    %c = tile.alloc : !acc
    tile.copy %A[%c0, %c0] to %a : !m, !t
    tile.copy %S[%c0, %c0] to %s : memref<64x8xi8>, !tile.buf<64x2xi8, shared>
    // expected-remark@+1 {{takes only a float8_e8m0fnu for each 32 elements}}
    tile.scaled_gemm %a, %a, %c, %s, %s clear %true {transpose_b} : !t, !t, !acc, !tile.buf<64x2xi8, shared>, !tile.buf<64x2xi8, shared>
    tile.copy %c to %C[%c0, %c0] : !acc, memref<64x64xf32>
  }
  return
}

// CHECK-LABEL: @maybe_an_odd_column
// CHECK-NOT: ascend.load_scaled
// CHECK: tile.gemm
func.func @maybe_an_odd_column(%A: !m, %S: memref<64x8xi8>, %C: memref<64x64xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !t
    %s = tile.alloc : !tile.buf<64x4xi8, shared>
    %c = tile.alloc : !acc
    tile.copy %A[%c0, %c0] to %a : !m, !t
    tile.copy %S[%c0, %block] to %s : memref<64x8xi8>, !tile.buf<64x4xi8, shared>
    // expected-remark@+1 {{from an even column of a tensor whose width is fixed and even}}
    tile.scaled_gemm %a, %a, %c, %s, %s clear %true {transpose_b} : !t, !t, !acc, !tile.buf<64x4xi8, shared>, !tile.buf<64x4xi8, shared>
    tile.copy %c to %C[%c0, %c0] : !acc, memref<64x64xf32>
  }
  return
}

// CHECK-LABEL: @maybe_an_odd_width
// CHECK-NOT: ascend.load_scaled
// CHECK: tile.gemm
func.func @maybe_an_odd_width(%A: !m, %S: memref<64x?xi8>, %C: memref<64x64xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !t
    %s = tile.alloc : !tile.buf<64x4xi8, shared>
    %c = tile.alloc : !acc
    tile.copy %A[%c0, %c0] to %a : !m, !t
    tile.copy %S[%c0, %c0] to %s : memref<64x?xi8>, !tile.buf<64x4xi8, shared>
    // expected-remark@+1 {{from an even column of a tensor whose width is fixed and even}}
    tile.scaled_gemm %a, %a, %c, %s, %s clear %true {transpose_b} : !t, !t, !acc, !tile.buf<64x4xi8, shared>, !tile.buf<64x4xi8, shared>
    tile.copy %c to %C[%c0, %c0] : !acc, memref<64x64xf32>
  }
  return
}

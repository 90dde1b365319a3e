// Both forms of every op parse back to the same IR, with names and foreign attributes kept.
// RUN: tile-opt %s | filecheck %s
// RUN: tile-opt %s | tile-opt | filecheck %s
// RUN: tile-opt %s --mlir-print-op-generic | tile-opt | filecheck %s
// RUN: tile-opt %s --mlir-print-op-generic | filecheck %s --check-prefix=GENERIC

!mat = memref<?x?xf16>
!cube = memref<?x8x?xf32, strided<[?, ?, 1]>>
!in = !tile.buf<16x16xf16, shared>
!acc = !tile.buf<16x16xf32, fragment>
!row = !tile.buf<16xf32, fragment>

// CHECK-LABEL: func.func @every_op(%A: memref<?x?xf16>, %T: memref<?x8x?xf32, strided<[?, ?, 1]>>, %n: index, %first: i1)
func.func @every_op(%A: !mat, %T: !cube, %n: index, %first: i1) {
  %c0 = arith.constant 0 : index
  // CHECK: %one_1 = arith.constant 1.000000e+00 : f32
  %one_1 = arith.constant 1.0 : f32
  // CHECK-NEXT: cf.assert %first, "must hold"
  cf.assert %first, "must hold"
  // CHECK-NEXT: tile.launch (%x0, %x1) in (%n, %n) {
  // GENERIC: "tile.launch"(%n, %n) ({
  // GENERIC-NEXT: (%x0: index, %x1: index):
  tile.launch (%x0, %x1) in (%n, %n) {
    // CHECK-NEXT: %a = tile.alloc {my.note = 1 : i64} : !tile.buf<16x16xf16, shared>
    // GENERIC-NEXT: %a = "tile.alloc"() {my.note = 1 : i64} : () -> !tile.buf<array<i64: 16, 16>, f16, "shared", unit>
    %a = tile.alloc {my.note = 1} : !in
    // CHECK-NEXT: %acc = tile.alloc : !tile.buf<16x16xf32, fragment>
    %acc = tile.alloc : !tile.buf<array<i64: 16, 16>, f32, "fragment", unit>
    // CHECK-NEXT: %pinned = tile.alloc : !tile.buf<3x229xf8E4M3FN, l0a, "any attribute">
    %pinned = tile.alloc : !tile.buf<3x229xf8E4M3FN, l0a, "any attribute">
    // CHECK-NEXT: %row = tile.slice %acc[%x0, %c0] {my.note} : !tile.buf<16x16xf32, fragment> to !tile.buf<16xf32, fragment>
    %row = tile.slice %acc[%x0, %c0] {my.note} : !acc to !row
    // CHECK-NEXT: tile.copy %A[%x0, %x1] to %a limit [%n, %n] {pad = 0xfc00 : f16, cache = "keep"} : memref<?x?xf16>, !tile.buf<16x16xf16, shared>
    // GENERIC: "tile.copy"(%A, %a, %x0, %x1, %n, %n) {operandSegmentSizes = array<i32: 1, 1, 2, 2>, pad = 0xfc00 : f16, cache = "keep"}
    tile.copy %A[%x0, %x1] to %a limit [%n, %n] {pad = 0xFC00 : f16, cache = "keep"} : !mat, !in
    // CHECK-NEXT: tile.fill %one_1, %acc {my.note} : !tile.buf<16x16xf32, fragment>
    tile.fill %one_1, %acc {my.note} : !acc
    // CHECK-NEXT: tile.gemm %a, %a, %acc clear %first {transpose_a, transpose_b} : !tile.buf<16x16xf16, shared>, !tile.buf<16x16xf16, shared>, !tile.buf<16x16xf32, fragment>
    tile.gemm %a, %a, %acc clear %first {transpose_a, transpose_b} : !in, !in, !acc
    // CHECK-NEXT: tile.reduce min %acc, %row {axis = 0 : i64} : !tile.buf<16x16xf32, fragment>, !tile.buf<16xf32, fragment>
    // GENERIC: "tile.reduce"(%acc, %row) {kind = "min", axis = 0 : i64}
    tile.reduce min %acc, %row {axis = 0} : !acc, !row
    // CHECK-NEXT: tile.copy %acc to %a : !tile.buf<16x16xf32, fragment>, !tile.buf<16x16xf16, shared>
    tile.copy %acc to %a : !acc, !in
    // CHECK-NEXT: tile.parallel (%i) in (16) {
    // CHECK-NEXT:   %v = tile.load %row[%i] {my.note} : !tile.buf<16xf32, fragment>
    // CHECK-NEXT:   tile.store %v, %T[%i, %c0, %c0] {add} : memref<?x8x?xf32, strided<[?, ?, 1]>>
    // CHECK-NEXT: } {my.note}
    // GENERIC: "gpu.yield"() : () -> ()
    // GENERIC-NEXT: }) {extents = array<i64: 16>, my.note}
    tile.parallel (%i) in (16) {
      %v = tile.load %row[%i] {my.note} : !row
      tile.store %v, %T[%i, %c0, %c0] {add} : !cube
    } {my.note}
    // CHECK-NEXT: tile.parallel (%i, %j) in (2, 3) {
    // CHECK-NEXT: }
    tile.parallel (%i, %j) in (2, 3) {}
    // CHECK-NEXT: tile.copy %acc to %T[%c0, %c0, %c0] limit [%n, %c0] {dims = array<i64: 2, 0>, add} : !tile.buf<16x16xf32, fragment>, memref
    tile.copy %acc to %T[%c0, %c0, %c0] limit [%n, %c0] {dims = array<i64: 2, 0>, add} : !acc, !cube
    // CHECK-NEXT: } {threads = 256 : i64, cluster = 2 : i64}
  } {threads = 256, cluster = 2}
  return
}

// CHECK-LABEL: func.func @hints_are_never_errors
func.func @hints_are_never_errors(%A: !mat, %n: index) {
  tile.launch (%x) in (%n) {
    %a = tile.alloc : !in
    scf.for %k = %x to %n step %n {
      // CHECK: {cache = 7 : i64}
      tile.copy %A[%x, %k] to %a {cache = 7} : !mat, !in
      // CHECK-NEXT: } {tile.stages = "many"}
    } {tile.stages = "many"}
    // CHECK-NEXT: } {threads = -1 : i64, cluster}
  } {threads = -1, cluster}
  return
}

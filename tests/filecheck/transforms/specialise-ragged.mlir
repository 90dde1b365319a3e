// RUN: tile-opt %s -p tile-specialise,tile-split-live-ranges,tile-place --split-input-file --verify-diagnostics | filecheck %s

!padded = memref<?x99xf16, strided<[104, 1]>>
!long = memref<?x4100xf16>
!a = !tile.buf<64x64xf16, shared>

// The types allow aligned starts. TMA can load such rows, but would store past their ends.
// CHECK-LABEL: @by_type
// CHECK: tile.is_regular(%X) {alignment = 16 : i64, ragged}
// CHECK: tile.is_regular(%Y) {alignment = 16 : i64, ragged}
// CHECK: tile.is_regular(%Z) {alignment = 8 : i64, ragged}
// CHECK: tile.copy %X{{.*}}"tma_load"
// CHECK: to %Y{{.*}}"threads"
// CHECK: tile.copy %Z{{.*}}"cp_async"
// CHECK: tile.ragged = array<i64: 16, 16, 8, 0>, tile.variant = "fast"
// CHECK-NOT: tile.ragged
module attributes {tile.target = "sm_90a"} {
  func.func @by_type(%X: !padded, %Y: !padded, %Z: !long, %n: index) {
    %c0 = arith.constant 0 : index
    tile.launch (%block) in (%n) {
      %a = tile.alloc : !a
      tile.copy %X[%block, %c0] to %a : !padded, !a
      // expected-remark @below {{by the threads instead of TMA, since the memref's rows may not end on multiples of 16 bytes}}
      tile.copy %a to %Y[%block, %c0] : !a, !padded
      // expected-remark @below {{since the memref's rows start on multiples of only 8 of 16 bytes}}
      tile.copy %Z[%block, %c0] to %a : !long, !a
    }
    return
  }
}

// -----

!m = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>

// CHECK-LABEL: @by_call
// CHECK: tile.is_regular(%X) {alignment = 16 : i64}
// CHECK: tile.is_regular(%Y) {alignment = 2 : i64, ragged}
// CHECK-NOT: tile.is_regular
// CHECK: tile.copy %X{{.*}}"tma_load"
module attributes {tile.target = "sm_90a", tile.fitted = array<i64: 0, 2, -1, -1>} {
  func.func @by_call(%X: !m, %Y: !m, %Z: !m, %n: index) {
    %c0 = arith.constant 0 : index
    tile.launch (%block) in (%n) {
      %a = tile.alloc : !a
      tile.copy %X[%block, %c0] to %a : !m, !a
      // expected-remark @below {{element by element, since the memref's rows start on multiples of only 2 of 16 bytes}}
      tile.copy %a to %Y[%block, %c0] : !a, !m
      // expected-remark @below {{element by element, since the memref may be empty}}
      tile.copy %a to %Z[%block, %c0] : !a, !m
    }
    return
  }
}

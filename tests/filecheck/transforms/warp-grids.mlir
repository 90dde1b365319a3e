// RUN: tile-opt %s -p tile-split-live-ranges,tile-place --split-input-file --verify-diagnostics | filecheck %s

!a = !tile.buf<64x64xf16, shared>
!thin = !tile.buf<16x64xf16, shared>
!p = !tile.buf<64x64xf16, fragment>
!acc = !tile.buf<64x64xf32, fragment>
!acc16 = !tile.buf<16x64xf32, fragment>
!tiny = !tile.buf<16x16xf32, fragment>

builtin.module attributes {tile.target = "sm_90a"} {

// Two warpgroups share 64 rows by columns, so the second gemm takes its left operand from shared memory.
// CHECK-LABEL: @columns
// CHECK: tile.gemm {{.*}}tile.engine = "wgmma", tile.held = #tile.layout<"[4:32w, 2:2, 8:4w] [2:128w, 4:4, 4:1w, 2:1]">
// CHECK: %p = tile.alloc : !tile.buf<64x64xf16, shared>
// CHECK: tile.gemm %p{{.*}}tile.engine = "wgmma"
// CHECK: tile.workers = 256
func.func @columns(%n: index) {
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %s = tile.alloc : !acc
    %p = tile.alloc : !p
    %out = tile.alloc : !acc
    tile.gemm %a, %a, %s clear %true : !a, !a, !acc
    tile.copy %s to %p : !acc, !p
    tile.gemm %p, %a, %out clear %true : !p, !a, !acc
  } {threads = 256}
  return
}

// 16 rows reach wgmma as the columns of the transpose. Their neighbour keeps its own grid.
// CHECK-LABEL: @swapped
// CHECK: tile.gemm {{.*}}tile.engine = "wgmma", tile.held = #tile.layout<"[2:4, 4:1w, 2:1] [4:32w, 2:2, 8:4w]">, tile.swapped
// CHECK: tile.gemm {{.*}}tile.engine = "wgmma", tile.held = #tile.layout<"[4:32w, 2:2, 8:4w] [8:4, 4:1w, 2:1]">}
func.func @swapped(%n: index) {
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %thin = tile.alloc : !thin
    %c = tile.alloc : !acc16
    %d = tile.alloc : !acc
    tile.gemm %thin, %a, %c clear %true : !thin, !a, !acc16
    tile.gemm %a, %a, %d clear %true : !a, !a, !acc
  }
  return
}

// Fewer threads repeat less, but fewer than four warps would gain nothing.
// CHECK-LABEL: @repeated
// CHECK: tile.workers = 128
func.func @repeated(%n: index) {
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %thin = tile.alloc : !thin
    %c = tile.alloc : !tiny
    // expected-remark @below {{2 warps each repeat the same part of this gemm, since its 16x16 result does not divide}}
    // expected-remark @below {{with mma.sync instead of wgmma}}
    tile.gemm %thin, %thin, %c clear %true {transpose_b} : !thin, !thin, !tiny
  } {threads = 256}
  return
}

}

// -----

!a = !tile.buf<128x64xf16, shared>
!b = !tile.buf<64x512xf16, shared>
!narrow = !tile.buf<64x16xf16, shared>
!wide = !tile.buf<128x512xf32, fragment>
!acc = !tile.buf<128x16xf32, fragment>

builtin.module attributes {tile.target = "sm_100a"} {

// Tensor memory goes first to the accumulator with the most work for its size.
// CHECK-LABEL: @tensor_memory_is_full
// CHECK: tile.gemm %a, %narrow{{.*}}tile.engine = "threads"
// CHECK: tile.gemm %a, %b{{.*}}tile.engine = "tcgen05"
func.func @tensor_memory_is_full(%n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %narrow = tile.alloc : !narrow
    %wide = tile.alloc : !wide
    %c = tile.alloc : !acc
    %kept = tile.alloc : !acc
    // expected-remark @below {{instead of tcgen05, since its accumulator would not fit tmem beside the others}}
    tile.gemm %a, %narrow, %c clear %true : !a, !narrow, !acc
    scf.for %k = %c0 to %n step %c1 {
      tile.gemm %a, %b, %wide : !a, !b, !wide
    }
    tile.copy %c to %kept : !acc, !acc
  }
  return
}

}

// RUN: tile-opt %s --verify-diagnostics -p tile-split-live-ranges,tile-place,tile-infer-layout,tile-schedule \
// RUN:   | filecheck %s
// RUN: tile-opt %s -p tile-split-live-ranges,tile-place,tile-infer-layout,tile-schedule,tile-pipeline,tile-plan-memory,tile-insert-sync \
// RUN:   | filecheck %s --check-prefix=SYNC

!h = memref<4096x4096xf16>
!a = !tile.buf<128x64xf16, shared>
!b = !tile.buf<64x128xf16, shared>
!acc = !tile.buf<128x128xf32, fragment>
!short = !tile.buf<64x64xf16, shared>
!small = !tile.buf<64x64xf32, fragment>

builtin.module attributes {tile.target = "sm_100a"} {

// Each block holds half of B's columns. Signals to and from the issuer serve both, and an odd block gets a spare.
// A call in which spares would cost a wave takes a copy of the launch.
// CHECK-LABEL: func.func @joint
// CHECK: scf.if %pairs_pay
// CHECK: %b = tile.alloc {{.*}}"[64:64] [2:1w, 64:1] ^128"
// CHECK: tile.paired = 0 : i64, tile.joint, tile.resident = 1
// CHECK: } else {
// CHECK-NOT: tile.joint
// CHECK: tile.variant = "unjoined"
// CHECK-NOT: tile.joint
// SYNC-LABEL: func.func @joint
// SYNC-DAG: tile.channel() {source = "issuer", dest = "producer", slots = 4 : i64, tile.multicast}
// SYNC-DAG: tile.channel() {source = "consumer", dest = "issuer", slots = 2 : i64, tile.multicast}
// SYNC: tile.spare(%is_spare)
// SYNC: tile.cluster_size = 2
func.func @joint(%A: !h, %B: !h, %C: !h, %D: !h, %rows: index) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c128 = arith.constant 128 : index
  %c512 = arith.constant 512 : index
  tile.launch (%y) in (%rows) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %m = arith.muli %y, %c128 : index
    scf.for %k = %c0 to %c512 step %c128 {
      %first = arith.cmpi eq, %k, %c0 : index
      tile.copy %A[%m, %k] to %a : !h, !a
      tile.copy %B[%k, %c0] to %b : !h, !b
      tile.gemm %a, %b, %acc clear %first : !a, !b, !acc
    }
    tile.copy %acc to %C[%m, %c0] : !acc, !h
  } {tile.aligned = array<i64: 0, 1, 2, 3>}
  return
}

// A spare beside three blocks costs more than the halves save.
// CHECK-LABEL: func.func @three_blocks
// CHECK-NOT: tile.joint
func.func @three_blocks(%A: !h, %B: !h, %C: !h, %D: !h, %rows: index) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c128 = arith.constant 128 : index
  %c512 = arith.constant 512 : index
  tile.launch (%y) in (%c3) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %m = arith.muli %y, %c128 : index
    scf.for %k = %c0 to %c512 step %c128 {
      %first = arith.cmpi eq, %k, %c0 : index
      tile.copy %A[%m, %k] to %a : !h, !a
      tile.copy %B[%k, %c0] to %b : !h, !b
      tile.gemm %a, %b, %acc clear %first : !a, !b, !acc
    }
    tile.copy %acc to %C[%m, %c0] : !acc, !h
  } {tile.aligned = array<i64: 0, 1, 2, 3>}
  return
}

// Seven rows of 21 blocks fit the SMs, but eight do not.
// CHECK-LABEL: func.func @second_wave
// CHECK-NOT: tile.joint
func.func @second_wave(%A: !h, %B: !h, %C: !h, %D: !h, %rows: index) {
  %c0 = arith.constant 0 : index
  %c7 = arith.constant 7 : index
  %c21 = arith.constant 21 : index
  %c128 = arith.constant 128 : index
  %c512 = arith.constant 512 : index
  tile.launch (%x, %y) in (%c21, %c7) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %m = arith.muli %y, %c128 : index
    %n = arith.muli %x, %c128 : index
    scf.for %k = %c0 to %c512 step %c128 {
      %first = arith.cmpi eq, %k, %c0 : index
      tile.copy %A[%m, %k] to %a : !h, !a
      tile.copy %B[%k, %n] to %b : !h, !b
      tile.gemm %a, %b, %acc clear %first : !a, !b, !acc
    }
    tile.copy %acc to %C[%m, %n] : !acc, !h
  } {tile.aligned = array<i64: 0, 1, 2, 3>}
  return
}

// The hint says no.
// CHECK-LABEL: func.func @turned_off
// CHECK-NOT: tile.joint
func.func @turned_off(%A: !h, %B: !h, %C: !h, %D: !h, %rows: index) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c128 = arith.constant 128 : index
  %c512 = arith.constant 512 : index
  tile.launch (%y) in (%rows) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %m = arith.muli %y, %c128 : index
    scf.for %k = %c0 to %c512 step %c128 {
      %first = arith.cmpi eq, %k, %c0 : index
      tile.copy %A[%m, %k] to %a : !h, !a
      tile.copy %B[%k, %c0] to %b : !h, !b
      tile.gemm %a, %b, %acc clear %first : !a, !b, !acc
    }
    tile.copy %acc to %C[%m, %c0] : !acc, !h
  } {tile.aligned = array<i64: 0, 1, 2, 3>, two_cta = false}
  return
}

// B moves with the block.
// CHECK-LABEL: func.func @own_operands
// CHECK-NOT: tile.joint
func.func @own_operands(%A: !h, %B: !h, %C: !h, %D: !h, %rows: index) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c128 = arith.constant 128 : index
  %c512 = arith.constant 512 : index
  // expected-remark @+1 {{each block issues its own gemms, since neighbouring blocks do not multiply by the same tiles in the same steps}}
  tile.launch (%y) in (%rows) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %m = arith.muli %y, %c128 : index
    scf.for %k = %c0 to %c512 step %c128 {
      %first = arith.cmpi eq, %k, %c0 : index
      tile.copy %A[%m, %k] to %a : !h, !a
      tile.copy %B[%m, %c0] to %b : !h, !b
      tile.gemm %a, %b, %acc clear %first : !a, !b, !acc
    }
    tile.copy %acc to %C[%m, %c0] : !acc, !h
  } {tile.aligned = array<i64: 0, 1, 2, 3>, two_cta}
  return
}

// The instruction has other rows.
// CHECK-LABEL: func.func @short
// CHECK-NOT: tile.joint
func.func @short(%A: !h, %B: !h, %C: !h, %D: !h, %rows: index) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c128 = arith.constant 128 : index
  %c512 = arith.constant 512 : index
  // expected-remark @+1 {{each block issues its own gemms, since two blocks share only gemms with a multiple of 128 rows and of 32 columns up to 256, not 64x64}}
  tile.launch (%y) in (%rows) {
    %a = tile.alloc : !short
    %b = tile.alloc : !short
    %acc = tile.alloc : !small
    %m = arith.muli %y, %c128 : index
    scf.for %k = %c0 to %c512 step %c128 {
      %first = arith.cmpi eq, %k, %c0 : index
      tile.copy %A[%m, %k] to %a : !h, !short
      tile.copy %B[%k, %c0] to %b : !h, !short
      tile.gemm %a, %b, %acc clear %first : !short, !short, !small
    }
    tile.copy %acc to %C[%m, %c0] : !small, !h
  } {tile.aligned = array<i64: 0, 1, 2, 3>, two_cta}
  return
}

// The threads need all of B.
// CHECK-LABEL: func.func @also_stored
// CHECK-NOT: tile.joint
func.func @also_stored(%A: !h, %B: !h, %C: !h, %D: !h, %rows: index) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c128 = arith.constant 128 : index
  %c512 = arith.constant 512 : index
  // expected-remark @+1 {{each block issues its own gemms, since %b is not a tile that one bulk copy fills and only gemms read}}
  tile.launch (%y) in (%rows) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %m = arith.muli %y, %c128 : index
    scf.for %k = %c0 to %c512 step %c128 {
      %first = arith.cmpi eq, %k, %c0 : index
      tile.copy %A[%m, %k] to %a : !h, !a
      tile.copy %B[%k, %c0] to %b : !h, !b
      tile.copy %b to %D[%m, %c128] : !b, !h
      tile.gemm %a, %b, %acc clear %first : !a, !b, !acc
    }
    tile.copy %acc to %C[%m, %c0] : !acc, !h
  } {tile.aligned = array<i64: 0, 1, 2, 3>, two_cta}
  return
}

// A spare would read what its partner writes.
// CHECK-LABEL: func.func @reads_its_result
// CHECK-NOT: tile.joint
func.func @reads_its_result(%A: !h, %B: !h, %C: !h, %D: !h, %rows: index) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %c128 = arith.constant 128 : index
  %c512 = arith.constant 512 : index
  // expected-remark @+1 {{each block issues its own gemms, since the number of blocks may be odd, and a spare block would need what only a real one may do}}
  tile.launch (%y) in (%rows) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %m = arith.muli %y, %c128 : index
    scf.for %k = %c0 to %c512 step %c128 {
      %first = arith.cmpi eq, %k, %c0 : index
      tile.copy %A[%m, %k] to %a : !h, !a
      tile.copy %B[%k, %c0] to %b : !h, !b
      tile.gemm %a, %b, %acc clear %first : !a, !b, !acc
    }
    %old = tile.alloc : !tile.buf<8x64xf16, fragment>
    tile.copy %D[%m, %c0] to %old : !h, !tile.buf<8x64xf16, fragment>
    tile.copy %old to %D[%m, %c0] : !tile.buf<8x64xf16, fragment>, !h
    tile.copy %acc to %C[%m, %c0] : !acc, !h
  } {tile.aligned = array<i64: 0, 1, 2, 3>, two_cta}
  return
}

}

// RUN: tile-opt %s -p tile-split-live-ranges,tile-place --split-input-file --verify-diagnostics | filecheck %s

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!v = memref<?xf32>
!a = !tile.buf<64x64xf16, shared>
!p = !tile.buf<64x64xf16, fragment>
!acc = !tile.buf<64x64xf32, fragment>
!s = !tile.buf<64x64xf32, shared>
!part = !tile.buf<32x64xf32, shared>

builtin.module attributes {tile.target = "sm_90a"} {

// The accumulator leaves through shared memory, 128 bytes of each row at a time.
// CHECK-LABEL: func.func @hopper(
// CHECK: to %a {tile.engine = "tma_load"}
// CHECK: tile.gemm {{.*}}tile.engine = "wgmma"
// CHECK: scf.for %column
// CHECK: %c_shared = tile.alloc : !tile.buf<64x32xf32, shared>
// CHECK: to %c_shared {tile.engine = "threads"}
// CHECK: tile.copy %c_shared to %Y{{.*}}tile.engine = "tma_store"
// CHECK: } {tile.unroll}
func.func @hopper(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// An operand that is only loaded is better off in memory.
// CHECK-LABEL: func.func @loaded_fragment(
// CHECK: %a = tile.alloc : !tile.buf<64x64xf16, shared>
// CHECK: tile.engine = "tma_load"
func.func @loaded_fragment(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !p
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !p
    tile.gemm %a, %a, %c clear %true : !p, !p, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @computed_left_fragment(
// CHECK: %p = tile.alloc : !tile.buf<64x64xf16, fragment>
// CHECK: tile.gemm %p, %a
func.func @computed_left_fragment(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    %p = tile.alloc : !p
    %o = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.copy %c to %p : !acc, !p
    tile.gemm %p, %a, %o clear %true : !p, !a, !acc
    tile.copy %o to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @computed_right_fragment(
// CHECK: %p = tile.alloc : !tile.buf<64x64xf16, shared>
// CHECK: tile.gemm %a, %p
func.func @computed_right_fragment(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    %p = tile.alloc : !p
    %o = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.copy %c to %p : !acc, !p
    tile.gemm %a, %p, %o clear %true : !a, !p, !acc
    tile.copy %o to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @shared_accumulator(
// CHECK: %s_product = tile.alloc : !tile.buf<64x64xf32, fragment>
// CHECK: tile.gemm %a, %a, %s_product clear
// CHECK-NEXT: tile.parallel
// CHECK: arith.addf
// CHECK-NEXT: tile.store {{.*}}, %s[
func.func @shared_accumulator(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %s = tile.alloc : !s
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.fill %one, %s : !s
    tile.gemm %a, %a, %s : !a, !a, !s
    tile.copy %s to %Y[%block, %c0] : !s, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// It must read all before it writes.
// CHECK-LABEL: func.func @overlapping_copy(
// CHECK: tile.copy %low to %s_shared
// CHECK: tile.copy %s_shared to %high
func.func @overlapping_copy(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %s = tile.alloc : !s
    tile.fill %one, %s : !s
    %low = tile.slice %s[%c0, %c0] : !s to !part
    %high = tile.slice %s[%c8, %c0] : !s to !part
    tile.copy %low to %high : !part, !part
    tile.copy %s to %Y[%block, %c0] : !s, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// A load from a memref that the launch never writes has no engine: any role may repeat it.
// CHECK-LABEL: func.func @scalar_loads(
// CHECK: tile.load %X[%block] :
// CHECK: tile.load %Y[%block] {tile.engine = "threads"}
func.func @scalar_loads(%X: !v, %Y: !v, %n: index) {
  tile.launch (%block) in (%n) {
    %fixed = tile.load %X[%block] : !v
    %changing = tile.load %Y[%block] : !v
    %sum = arith.addf %fixed, %changing : f32
    tile.store %sum, %Y[%block] : !v
  }
  return
}

}

// -----

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!s = !tile.buf<64x64xf32, shared>
!big = !tile.buf<160x256xf32, shared>

builtin.module attributes {tile.target = "sm_80"} {

// CHECK-LABEL: func.func @ampere(
// CHECK: to %a {tile.engine = "cp_async"}
// CHECK: tile.gemm {{.*}}tile.engine = "threads"
// CHECK-NEXT: %c_shared = tile.alloc : !tile.buf<64x64xf32, shared>
// CHECK: tile.copy %c_shared to %Y{{.*}}tile.engine = "threads"
func.func @ampere(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @no_room_to_stage(
// CHECK-NOT: %c_shared
// CHECK: tile.copy %c to %Y
func.func @no_room_to_stage(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    %big = tile.alloc : !big
    tile.fill %one, %big : !big
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    // expected-remark @below {{this copy is done in pairs of elements, since shared memory has no room to stage it}}
    tile.copy %c to %Y[%block, %c0] : !acc, !m
    tile.copy %big to %Y[%block, %c0] : !big, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @operand_is_the_accumulator(
// CHECK: tile.copy %s to %s_old
// CHECK: tile.gemm %s_old
func.func @operand_is_the_accumulator(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %s = tile.alloc : !s
    tile.fill %one, %s : !s
    tile.gemm %s, %s, %s {tf32} : !s, !s, !s
    tile.copy %s to %Y[%block, %c0] : !s, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

}

// RUN: tile-opt %s --split-input-file --verify-diagnostics \
// RUN:   -p tile-split-live-ranges,tile-place,tile-infer-layout,tile-schedule,tile-pipeline,tile-plan-memory,tile-insert-sync,tile-peel \
// RUN:   | filecheck %s

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!p = !tile.buf<64x64xf16, fragment>
!acc = !tile.buf<64x64xf32, fragment>

builtin.module attributes {tile.target = "sm_90a"} {

// ptxas serialises a guarded wgmma, so the first trip and the added last one stand outside the loop.
// CHECK-LABEL: func.func @gemms_under_no_guard(
// CHECK: scf.for %block
// CHECK: %[[ANY:.*]] = arith.cmpi slt, %c0, %n
// CHECK: scf.if %[[ANY]]
// CHECK-NOT: scf.if
// CHECK: tile.gemm %a
// CHECK-NOT: {{scf.if|tile.gemm}}
// CHECK: scf.for %k = %{{.*}} to %n
// CHECK-NOT: scf.if
// CHECK: tile.gemm %a
// CHECK-NOT: scf.if
// CHECK: tile.gemm %p
// CHECK-NOT: {{scf.if|tile.gemm}}
// CHECK: tile.advance
// CHECK-NOT: {{scf.if|tile.gemm %a}}
// CHECK: tile.gemm %p
// CHECK-NOT: {{tile.guard|tile.skew}}
func.func @gemms_under_no_guard(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    %b = tile.alloc : !a
    %p = tile.alloc : !p
    %o = tile.alloc : !acc
    tile.fill %zero, %o : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c clear %true : !a, !a, !acc
      tile.parallel (%i, %j) in (64, 64) {
        %x = tile.load %c[%i, %j] : !acc
        %y = arith.mulf %x, %x : f32
        tile.store %y, %c[%i, %j] : !acc
      }
      tile.copy %c to %p : !acc, !p
      tile.copy %X[%c0, %k] to %b : !h, !a
      tile.gemm %p, %b, %o : !p, !a, !acc
    }
    tile.copy %o to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @diagonal(
// CHECK: scf.for %k = %c0 to %last
// CHECK-NOT: {{scf.if|tile.fill}}
// CHECK: arith.mulf
// CHECK-NOT: scf.if
// CHECK: tile.fill %one
// CHECK: arith.mulf
func.func @diagonal(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    %last = arith.muli %block, %c64 : index
    %end = arith.addi %last, %c64 : index
    scf.for %k = %c0 to %end step %c64 {
      %edge = arith.cmpi eq, %k, %last : index
      scf.if %edge {
        tile.fill %one, %c : !acc
      }
      tile.parallel (%i, %j) in (64, 64) {
        %x = tile.load %c[%i, %j] : !acc
        %y = arith.mulf %x, %x : f32
        tile.store %y, %c[%i, %j] : !acc
      }
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// The counter need not land on %last.
// CHECK-LABEL: func.func @diagonal_may_be_missed(
// CHECK: scf.for %k = %c0 to %end
// CHECK: scf.if %edge
func.func @diagonal_may_be_missed(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    %last = arith.muli %block, %c32 : index
    %end = arith.addi %last, %c64 : index
    scf.for %k = %c0 to %end step %c64 {
      %edge = arith.cmpi eq, %k, %last : index
      scf.if %edge {
        tile.fill %one, %c : !acc
      }
      tile.parallel (%i, %j) in (64, 64) {
        %x = tile.load %c[%i, %j] : !acc
        %y = arith.mulf %x, %x : f32
        tile.store %y, %c[%i, %j] : !acc
      }
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @another_trip(
// CHECK: scf.for %k = %c0 to %end
// CHECK: scf.if %edge
func.func @another_trip(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    %last = arith.muli %block, %c64 : index
    %end = arith.addi %last, %c64 : index
    scf.for %k = %c0 to %end step %c64 {
      %edge = arith.cmpi eq, %k, %c64 : index
      scf.if %edge {
        tile.fill %one, %c : !acc
      }
      tile.parallel (%i, %j) in (64, 64) {
        %x = tile.load %c[%i, %j] : !acc
        %y = arith.mulf %x, %x : f32
        tile.store %y, %c[%i, %j] : !acc
      }
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @diagonal_before_the_start(
// CHECK: scf.for %k = %c0 to %last
// CHECK: %[[ANY:.*]] = arith.cmpi sle, %c0, %last
// CHECK-NEXT: scf.if %[[ANY]]
// CHECK: tile.fill %one
func.func @diagonal_before_the_start(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    %last = arith.muli %n, %c64 : index
    %end = arith.addi %last, %c64 : index
    scf.for %k = %c0 to %end step %c64 {
      %edge = arith.cmpi eq, %k, %last : index
      scf.if %edge {
        tile.fill %one, %c : !acc
      }
      tile.parallel (%i, %j) in (64, 64) {
        %x = tile.load %c[%i, %j] : !acc
        %y = arith.mulf %x, %x : f32
        tile.store %y, %c[%i, %j] : !acc
      }
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

}

// -----

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>

builtin.module attributes {tile.target = "sm_80"} {

// The first trips only load. Neighbours in one stage share a guard.
// CHECK-LABEL: func.func @filling_trips(
// CHECK: tile.launch
// CHECK: %[[FULL:.*]] = arith.minsi
// CHECK: scf.for %k{{.*}} = %c0 to %[[FULL]]
// CHECK-NOT: tile.gemm
// CHECK: scf.if
// CHECK-NEXT: tile.copy %X
// CHECK-NEXT: tile.copy %X
// CHECK: scf.for %k{{.*}} to %pipelined_end
// CHECK-NOT: scf.if
// CHECK: tile.gemm
func.func @filling_trips(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.copy %X[%k, %c0] to %b : !h, !a
      tile.gemm %a, %b, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

}

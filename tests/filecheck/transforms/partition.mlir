// RUN: tile-opt %s --split-input-file --verify-diagnostics \
// RUN:   -p tile-split-live-ranges,tile-place,tile-infer-layout,tile-schedule,tile-pipeline,tile-plan-memory,tile-insert-sync,tile-partition \
// RUN:   | filecheck %s

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!v = memref<?xf32>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!s = !tile.buf<64x64xf32, shared>

builtin.module attributes {tile.target = "sm_90a"} {

// CHECK-LABEL: func.func @two_roles(
// CHECK: tile.channel
// CHECK: tile.role "producer"
// CHECK-NOT: {{fragment|tile.channel}}
// CHECK: scf.for %k
// CHECK: %row = arith.muli
// CHECK: tile.wait(%a_free
// CHECK: tile.copy %X
// CHECK-NEXT: tile.signal(%a_ready
// CHECK-NOT: {{tile.gemm|%Y}}
// CHECK: tile.role "consumer"
// CHECK: scf.for %k
// CHECK-NOT: {{%row|%X}}
// CHECK: tile.wait(%a_ready
// CHECK: tile.gemm
// CHECK: tile.signal(%a_free
// CHECK: to %Y
func.func @two_roles(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      %row = arith.muli %k, %c2 : index
      tile.copy %X[%row, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// CHECK-LABEL: func.func @one_role(
// CHECK: tile.launch
// CHECK-NEXT: tile.role "consumer"
// CHECK-NOT: tile.role
func.func @one_role(%X: !h, %Y: !m, %n: index) {
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
  }
  return
}

// The launch never writes %I, so each role reads it for itself.
// CHECK-LABEL: func.func @replayed_condition(
// CHECK: tile.role "producer"
// CHECK: tile.load %I
// CHECK: scf.if %wanted
// CHECK: tile.role "consumer"
// CHECK: tile.load %I
// CHECK: scf.if %wanted
func.func @replayed_condition(%X: !h, %Y: !m, %I: !v, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      %mask = tile.load %I[%k] : !v
      %wanted = arith.cmpf one, %mask, %zero : f32
      scf.if %wanted {
        tile.copy %X[%block, %k] to %a : !h, !a
        tile.gemm %a, %a, %c : !a, !a, !acc
      }
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

// Each role keeps only the values that it needs.
// CHECK-LABEL: func.func @carried_scalars(
// CHECK: tile.role "producer"
// CHECK-NOT: {{tile.load|arith.addf}}
// CHECK: %next = arith.addi
// CHECK-NOT: {{tile.load|arith.addf}}
// CHECK: tile.role "consumer"
// CHECK-NOT: %next
// CHECK: %more{{.*}} = arith.addf
// CHECK-NOT: %next
func.func @carried_scalars(%X: !m, %Y: !v, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %s = tile.alloc : !s
    %end, %total = scf.for %k = %c0 to %n step %c64 iter_args(%row = %c0, %sum = %zero) -> (index, f32) {
      tile.copy %X[%row, %c0] to %s : !m, !s
      %x = tile.load %s[%c0, %c0] : !s
      %more = arith.addf %sum, %x : f32
      %next = arith.addi %row, %k : index
      scf.yield %next, %more : index, f32
    }
    tile.store %total, %Y[%block] : !v
  } {tile.aligned = array<i64: 0, 1>}
  return
}

}

// -----

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>

builtin.module attributes {tile.target = "dav-2201"} {

// CHECK-LABEL: func.func @cube_and_vector(
// CHECK: tile.role "cube"
// CHECK-NOT: ub,
// CHECK: tile.gemm
// CHECK: to %c_product_workspace
// CHECK: tile.signal
// CHECK-NOT: ub,
// CHECK: tile.role "vector"
// CHECK-NOT: {{l0c|l1}}
// CHECK: tile.wait
// CHECK: tile.copy %c_product_workspace
// CHECK: tile.parallel
func.func @cube_and_vector(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %c[%i, %j] : !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

}

// -----

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!col = !tile.buf<64xf32, fragment>

builtin.module attributes {tile.target = "dav-2201"} {

// In the standard pipeline, an earlier pass of the back end hands such a scalar over.
func.func @scalar_out_of_reach(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    %t = tile.alloc : !col
    tile.fill %one, %t : !col
    // expected-error @below {{the cube side needs %x to know what to do, but only the vector side has it}}
    %x = tile.load %t[%c0] : !col
    %wanted = arith.cmpf one, %x, %zero : f32
    scf.if %wanted {
      tile.copy %X[%block, %c0] to %a : !h, !a
      tile.gemm %a, %a, %c clear %true : !a, !a, !acc
      tile.copy %c to %Y[%block, %c0] : !acc, !m
    }
  }
  return
}

}

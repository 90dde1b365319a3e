// RUN: tile-opt %s -p tile-pipeline --split-input-file --verify-diagnostics | filecheck %s

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>

builtin.module attributes {tile.target = "sm_80", tile.passed = "tile-schedule"} {

// CHECK-LABEL: func.func @flat_grid(
// CHECK: tile.launch (%{{.*}}) in (%{{.*}}) {
// CHECK: arith.remsi
// CHECK: arith.divsi
// CHECK: %block{{.*}} = arith.index_cast {{.*}}tile.coordinate = 2
// CHECK: %other = arith.index_cast {{.*}}tile.coordinate = 4
func.func @flat_grid(%Y: !m) {
  %c3 = arith.constant 3 : index
  %c5 = arith.constant 5 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block, %other) in (%c3, %c5) {
    tile.store %one, %Y[%block, %other] {tile.engine = "threads"} : !m
  }
  return
}

// Two negative sizes must not make a positive count, nor two huge ones a small one.
// CHECK-LABEL: func.func @any_grid(
// CHECK: arith.maxsi %rows
// CHECK: arith.maxsi %columns
// CHECK: arith.minsi
// CHECK: arith.minsi
// CHECK: arith.muli
// CHECK: cf.assert {{.*}}"a grid has at most 2147483647 blocks"
// CHECK: tile.launch
func.func @any_grid(%Y: !m, %rows: index, %columns: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block, %other) in (%rows, %columns) {
    tile.store %one, %Y[%block, %other] {tile.engine = "threads"} : !m
  }
  return
}

// CHECK-LABEL: func.func @persistent(
// CHECK: %cores = tile.core_count() {kind = "sm"}
// CHECK: %workers = arith.minsi
// CHECK: tile.launch (%worker) in (%workers)
// CHECK-NEXT: scf.for %block = %worker to %{{.*}} step %workers
// CHECK: } {tile.blocks}
func.func @persistent(%Y: !m) {
  %c1000 = arith.constant 1000 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%c1000) {
    tile.store %one, %Y[%block, %block] {tile.engine = "threads"} : !m
  } {tile.resident = 2}
  return
}

// CHECK-LABEL: func.func @bands(
// CHECK: %band_top =
// CHECK: %band_rows =
// CHECK-NOT: tile.sweep
func.func @bands(%Y: !m) {
  %c3 = arith.constant 3 : index
  %c20 = arith.constant 20 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block, %other) in (%c3, %c20) {
    tile.store %one, %Y[%block, %other] {tile.engine = "threads"} : !m
  } {tile.sweep = 8}
  return
}

// CHECK-LABEL: func.func @longest_first(
// CHECK: %[[LAST:.*]] = arith.constant 9 : i32
// CHECK: arith.subi %[[LAST]],
// CHECK-NOT: tile.reversed
func.func @longest_first(%Y: !m) {
  %c10 = arith.constant 10 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%c10) {
    tile.store %one, %Y[%block, %block] {tile.engine = "threads"} : !m
  } {tile.reversed = 0}
  return
}

// One counter runs through all the trips of the outer loop.
// CHECK-LABEL: func.func @ring(
// CHECK: tile.launch
// CHECK-NEXT: %a_ring = tile.ring() {slots = 3 : i64}
// CHECK: scf.for %k
// CHECK: %[[IN:.*]] = tile.slot(%a, %a_ring) :
// CHECK-NEXT: to %[[IN]]
// CHECK-NEXT: %[[OUT:.*]] = tile.slot(%a, %a_ring) :
// CHECK-NEXT: tile.gemm %[[OUT]], %[[OUT]]
// CHECK-NEXT: tile.advance(%a_ring)
func.func @ring(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    scf.for %outer = %c0 to %n step %c1 {
      scf.for %k = %c0 to %n step %c64 {
        %a = tile.alloc {tile.versions = 3} : !a
        tile.copy %X[%block, %k] to %a {tile.engine = "cp_async"} : !h, !a
        tile.gemm %a, %a, %c clear %true {tile.engine = "threads"} : !a, !a, !acc
      }
    }
  }
  return
}

// The tile outlives a trip, so its alloc leaves the loop.
// CHECK-LABEL: func.func @stages(
// CHECK: %a = tile.alloc
// CHECK: %pipelined_end = arith.addi %{{.*}}, %n
// CHECK-NEXT: scf.for %k = %c0 to %pipelined_end
// CHECK: %[[OLD:.*]] = tile.slot(%a, %a_ring) :
// CHECK: %[[STARTED:.*]] = arith.cmpi sle, %c0,
// CHECK-NEXT: scf.if %[[STARTED]]
// CHECK-NEXT: tile.gemm %[[OLD]]
// CHECK-NEXT: tile.guard = 2 : i64}
// CHECK: %row = arith.addi %block, %k
// CHECK: %[[NEW:.*]] = tile.slot(%a, %a_ring) {ahead = 2 : i64}
// CHECK: %[[MORE:.*]] = arith.cmpi slt, %k, %n
// CHECK-NEXT: scf.if %[[MORE]]
// CHECK-NEXT: tile.copy %X[%row, %k] to %[[NEW]]
// CHECK-NEXT: tile.guard = 0 : i64}
// CHECK-NEXT: tile.advance
// CHECK-NEXT: } {tile.skew = 2 : i64}
func.func @stages(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    scf.for %k = %c0 to %n step %c64 {
      %a = tile.alloc {tile.versions = 3} : !a
      %row = arith.addi %block, %k : index
      tile.copy %X[%row, %k] to %a {tile.engine = "cp_async", tile.stage = 0, tile.order = 1} : !h, !a
      tile.gemm %a, %a, %c clear %true {tile.engine = "threads", tile.stage = 2, tile.order = 0} : !a, !a, !acc
    }
  }
  return
}

// The added trips must not wrap round.
// CHECK-LABEL: func.func @narrow_counter(
// CHECK: %[[END:.*]] = arith.index_cast %to : i32 to index
// CHECK: %pipelined_end = arith.addi %{{.*}}, %[[END]] : index
func.func @narrow_counter(%X: !h, %Y: !m, %from: i32, %to: i32, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    %by = arith.constant 1 : i32
    scf.for %k = %from to %to step %by : i32 {
      %a = tile.alloc {tile.versions = 3} : !a
      %row = arith.index_cast %k : i32 to index
      tile.copy %X[%row, %c0] to %a {tile.engine = "cp_async", tile.stage = 0, tile.order = 1} : !h, !a
      tile.gemm %a, %a, %c clear %true {tile.engine = "threads", tile.stage = 2, tile.order = 0} : !a, !a, !acc
    }
  }
  return
}

}

// -----

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!l1 = !tile.buf<64x64xf16, l1>

builtin.module attributes {tile.target = "dav-2201", tile.passed = "tile-schedule"} {

// CHECK-LABEL: func.func @cube_cores(
// CHECK: tile.core_count() {kind = "cube"}
func.func @cube_cores(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !l1
    tile.copy %X[%block, %c0] to %a {tile.engine = "cube.mte2"} : !h, !l1
  } {tile.resident = 1}
  return
}

// CHECK-LABEL: func.func @vector_cores(
// CHECK: tile.core_count() {kind = "vector"}
func.func @vector_cores(%Y: !m, %n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    tile.store %one, %Y[%block, %block] {tile.engine = "vector.s"} : !m
  } {tile.resident = 1}
  return
}

}

// RUN: tile-opt %s --split-input-file -p 'tile-set-target{target=sm_80},tile-normalise-loops' | filecheck %s

// A test of plain arithmetic is made before the loop and at the end of each trip.
// CHECK-LABEL: @rotated
// CHECK: %more = arith.cmpi sgt, %n, %c0
// CHECK-NEXT: scf.while (%[[GO:.*]] = %more, %[[AT:.*]] = %n)
// CHECK-NEXT: scf.condition(%[[GO]]) %[[GO]], %[[AT]] :
// CHECK-NEXT: } do {
// CHECK: %half = arith.shrsi
// CHECK-NEXT: %[[AGAIN:.*]] = arith.cmpi sgt, %half, %c0
// CHECK-NEXT: scf.yield %[[AGAIN]], %half :
// CHECK-NEXT: } attributes {tile.stages = 2
func.func @rotated(%X: memref<?xf32>, %n: index, %s: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%b) in (%c1) {
    %end = scf.while (%left = %n) : (index) -> index {
      %more = arith.cmpi sgt, %left, %c0 : index
      scf.condition(%more) %left : index
    } do {
    ^bb0(%at: index):
      tile.store %s, %X[%at] : memref<?xf32>
      %half = arith.shrsi %at, %c1 : index
      scf.yield %half : index
    } attributes {tile.stages = 2}
  }
  return
}

// -----

// A test that reads memory is not written twice.
// CHECK-LABEL: @guarded
// CHECK-NOT: tile.load
// CHECK: scf.condition
// CHECK-NEXT: } do {
// CHECK: %v = tile.load
// CHECK-NEXT: %small = arith.cmpf
// CHECK-NEXT: scf.if %small {
// CHECK-NEXT: tile.store %v
// CHECK-NOT: tile.load
// CHECK: scf.yield %small : i1
func.func @guarded(%X: memref<?xf32>, %s: f32) {
  %c1 = arith.constant 1 : index
  tile.launch (%b) in (%c1) {
    %last = scf.while : () -> f32 {
      %v = tile.load %X[%b] : memref<?xf32>
      %small = arith.cmpf olt, %v, %s : f32
      scf.condition(%small) %v : f32
    } do {
    ^bb0(%w: f32):
      tile.store %w, %X[%b] {add} : memref<?xf32>
      scf.yield
    }
  }
  return
}

// -----

// An offset that grows evenly, a value that stays and one that feeds only itself are not carried.
// CHECK-LABEL: @not_carried
// CHECK: scf.for %k = %c0 to %n step %c2 {
// CHECK-NEXT: %[[RATE:.*]] = arith.constant 32 : index
// CHECK-NEXT: %[[FAR:.*]] = arith.muli %k, %[[RATE]]
// CHECK-NEXT: %at = arith.addi %b, %[[FAR]]
// CHECK-NEXT: tile.store %s, %X[%at]
// CHECK-NEXT: }
// CHECK: %[[TRIPS:.*]] = arith.ceildivui
// CHECK-NEXT: %[[ALL:.*]] = arith.muli %[[TRIPS]], %c64
// CHECK-NEXT: %[[END:.*]] = arith.addi %b, %[[ALL]]
// CHECK-NEXT: tile.store %s, %X[%[[END]]]
func.func @not_carried(%X: memref<?xf32>, %n: index, %s: f32) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c64 = arith.constant 64 : index
  tile.launch (%b) in (%c2) {
    %r:3 = scf.for %k = %c0 to %n step %c2 iter_args(%at = %b, %same = %s, %idle = %s) -> (index, f32, f32) {
      tile.store %same, %X[%at] : memref<?xf32>
      %next = arith.addi %at, %c64 : index
      %twice = arith.addf %idle, %idle : f32
      scf.yield %next, %same, %twice : index, f32, f32
    }
    tile.store %r#1, %X[%r#0] : memref<?xf32>
  }
  return
}

// -----

// A sum of floats rounds on each trip, and a sum of counters does not grow evenly.
// CHECK-LABEL: @still_carried
// CHECK: iter_args(%at = %c0, %sum = %s)
func.func @still_carried(%X: memref<?xf32>, %n: index, %s: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%b) in (%c1) {
    %r:2 = scf.for %k = %c0 to %n step %c1 iter_args(%at = %c0, %sum = %s) -> (index, f32) {
      tile.store %sum, %X[%at] : memref<?xf32>
      %next = arith.addi %at, %k : index
      %more = arith.addf %sum, %s : f32
      scf.yield %next, %more : index, f32
    }
  }
  return
}

// -----

// A branch that divides stays one.
// CHECK-LABEL: @branches
// CHECK: %up = arith.addi
// CHECK-NEXT: %cheap = arith.select %p, %up, %n
// CHECK-NEXT: %risky = scf.if %p
func.func @branches(%X: memref<?xf32>, %n: index, %s: f32, %p: i1) {
  tile.launch (%b) in (%n) {
    %cheap = scf.if %p -> (index) {
      %up = arith.addi %n, %b : index
      scf.yield %up : index
    } else {
      scf.yield %n : index
    }
    %risky = scf.if %p -> (index) {
      %part = arith.divsi %cheap, %b : index
      scf.yield %part : index
    } else {
      scf.yield %n : index
    }
    tile.store %s, %X[%risky] {add} : memref<?xf32>
  }
  return
}

// -----

// Only a step above 1 can take a counter past the end of its type.
// CHECK-LABEL: @counters
// CHECK: scf.for %safe = %c1 to %n step %c1 : i32 {
// CHECK: scf.for %wide = %{{[0-9]+}} to %{{[0-9]+}} step %{{[0-9]+}} {
func.func @counters(%X: memref<?xi32>, %n: i32, %blocks: index) {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  tile.launch (%b) in (%blocks) {
    scf.for %safe = %c1 to %n step %c1 : i32 {
      tile.store %safe, %X[%b] : memref<?xi32>
    }
    scf.for %wide = %c1 to %n step %c2 : i32 {
      tile.store %wide, %X[%b] : memref<?xi32>
    }
  }
  return
}

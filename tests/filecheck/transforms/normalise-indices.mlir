// RUN: tile-opt %s --split-input-file -p 'tile-set-target{target=sm_80},tile-normalise-indices' | filecheck %s

// The counter takes the unit of its uses, the bound loses its division, and what never changes leaves the loop.
// CHECK-LABEL: @scaled
// CHECK: %row = arith.muli %b, %c64
// CHECK: scf.for %k = %c0 to %K step %c64 {
// CHECK-NEXT: tile.copy %X[%row, %k] to %t
// CHECK-NEXT: tile.copy %t to %Y[%row, %k]
func.func @scaled(%X: memref<?x?xf32>, %Y: memref<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c6 = arith.constant 6 : index
  %c64 = arith.constant 64 : index
  %K = memref.dim %X, %c1 : memref<?x?xf32>
  %trips = arith.ceildivsi %K, %c64 : index
  tile.launch (%b) in (%c6) {
    %t = tile.alloc : !tile.buf<64x64xf32, shared>
    scf.for %k = %c0 to %trips step %c1 {
      %row = arith.muli %b, %c64 : index
      %product = arith.muli %c64, %k : index
      %shifted = arith.shli %k, %c6 : index
      tile.copy %X[%row, %product] to %t : memref<?x?xf32>, !tile.buf<64x64xf32, shared>
      tile.copy %t to %Y[%row, %shifted] : !tile.buf<64x64xf32, shared>, memref<?x?xf32>
    }
  }
  return
}

// -----

// A test of the counter is scaled with it, and i32 arithmetic that cannot wrap is seen through.
// CHECK-LABEL: @tested
// CHECK: %[[LAST:.*]] = arith.muli %b, %[[STEP:.*]] : index
// CHECK-NEXT: %[[END:.*]] = arith.addi %[[LAST]], %[[STEP]]
// CHECK-NEXT: scf.for %k = %c0 to %[[END]] step %[[STEP]] {
// CHECK-NEXT: %last = arith.cmpi sle, %[[LAST]], %k
// CHECK-NEXT: scf.if %last {
// CHECK-NEXT: tile.copy %t to %Y[%k]
func.func @tested(%Y: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %width = arith.constant 64 : i32
  tile.launch (%b) in (%c8) {
    %t = tile.alloc : !tile.buf<64xf32, shared>
    %end = arith.addi %b, %c1 : index
    scf.for %k = %c0 to %end step %c1 {
      %narrow = arith.index_cast %k : index to i32
      %product = arith.muli %narrow, %width : i32
      %at = arith.index_cast %product : i32 to index
      %last = arith.cmpi sle, %b, %k : index
      scf.if %last {
        tile.copy %t to %Y[%at] : !tile.buf<64xf32, shared>, memref<?xf32>
      }
    }
  }
  return
}

// -----

// These keep their steps: a counter that is itself used, a product that may wrap, and a start that may be huge.
// CHECK-LABEL: @kept
// CHECK: scf.for %used = %c0 to %c64 step %c1 {
// CHECK: scf.for %wraps = %c0 to %n step %c1 {
// CHECK: arith.muli %narrow, %width : i32
// CHECK: scf.for %far = %n to %c64 step %c1 {
func.func @kept(%X: memref<?x?xf32>, %Y: memref<?xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %width = arith.constant 64 : i32
  tile.launch (%b) in (%c1) {
    %t = tile.alloc : !tile.buf<64xf32, shared>
    scf.for %used = %c0 to %c64 step %c1 {
      %at = arith.muli %used, %c64 : index
      tile.copy %t to %X[%used, %at] : !tile.buf<64xf32, shared>, memref<?x?xf32>
    }
    scf.for %wraps = %c0 to %n step %c1 {
      %narrow = arith.index_cast %wraps : index to i32
      %product = arith.muli %narrow, %width : i32
      %at = arith.index_cast %product : i32 to index
      tile.copy %t to %Y[%at] : !tile.buf<64xf32, shared>, memref<?xf32>
    }
    scf.for %far = %n to %c64 step %c1 {
      %at = arith.muli %far, %c64 : index
      tile.copy %t to %Y[%at] : !tile.buf<64xf32, shared>, memref<?xf32>
    }
  }
  return
}

// -----

// CHECK-LABEL: @conversions
// CHECK: %x = arith.sitofp %{{.*}} : i32 to f32
// CHECK: %y = arith.sitofp %any : i64 to f32
func.func @conversions(%Y: memref<?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %small = arith.index_cast %b : index to i64
    %any = arith.index_cast %n : index to i64
    %x = arith.sitofp %small : i64 to f32
    %y = arith.sitofp %any : i64 to f32
    %sum = arith.addf %x, %y : f32
    tile.store %sum, %Y[%b] : memref<?xf32>
  }
  return
}

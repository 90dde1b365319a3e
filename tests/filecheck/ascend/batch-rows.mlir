// RUN: tile-opt %s \
// RUN:   -p 'tile-set-target{target=dav-2201},tile-split-live-ranges,tile-place,tile-stage-memrefs,tile-batch-rows' | filecheck %s

!mat = memref<?x?xf32>
!vec = memref<?xf32>
!row = !tile.buf<1x1024xf32, shared>
!line = !tile.buf<1024xf32, shared>
!one = !tile.buf<1xf32, shared>

// The weights are loaded once for eight rows. X ends where the grid does, so it needs no limit.
// CHECK-LABEL: @weighted_sums
// CHECK:      scf.if %is_large
// CHECK:      tile.launch (%batch)
// CHECK:      %r = arith.muli %batch,
// CHECK:      tile.copy %X[%r, %c0] to %x {{{.*}} !tile.buf<8x1024xf32, ub>
// CHECK:      tile.copy %W[%c0] to %w {{.*}} !tile.buf<1024xf32, ub>
// CHECK:      tile.parallel (%row, %j) in (8, 1024) {
// CHECK-NEXT:   tile.load %x{{.*}}[%row, %j]
// CHECK-NEXT:   tile.load %w[%j]
// CHECK:      tile.reduce add {{.*}}axis = 1 {{.*}} !tile.buf<8xf32, ub>
// CHECK:      tile.copy %sum to %S[%r] limit [%rows_in_batch]
// CHECK:      } else {
// CHECK-NEXT: tile.launch (%r{{.*}}) in (%rows)
func.func @weighted_sums(%X: !mat, %W: !vec, %S: !vec) {
  %c0 = arith.constant 0 : index
  %rows = memref.dim %X, %c0 : !mat
  tile.launch (%r) in (%rows) {
    %x = tile.alloc : !line
    %w = tile.alloc : !line
    %sum = tile.alloc : !one
    tile.copy %X[%r, %c0] to %x : !mat, !line
    tile.copy %W[%c0] to %w : !vec, !line
    tile.parallel (%j) in (1024) {
      %v = tile.load %x[%j] : !line
      %g = tile.load %w[%j] : !line
      %p = arith.mulf %v, %g : f32
      tile.store %p, %x[%j] : !line
    }
    tile.reduce add %x, %sum {axis = 0} : !line, !one
    tile.copy %sum to %S[%r] : !one, !vec
  }
  return
}

// Each of the 48 vector cores keeps two batches.
// CHECK-LABEL: @small_grid
// CHECK-NOT:  scf.if
// CHECK:      !tile.buf<2x1024xf32, ub>
// CHECK-NOT:  limit
func.func @small_grid(%X: !mat, %Y: !mat) {
  %c0 = arith.constant 0 : index
  %rows = arith.constant 200 : index
  tile.launch (%r) in (%rows) {
    %x = tile.alloc : !row
    tile.copy %X[%r, %c0] to %x : !mat, !row
    tile.copy %x to %Y[%r, %c0] : !row, !mat
  }
  return
}

// Eight rows would leave no room for the four stages.
// CHECK-LABEL: @hinted
// CHECK:      !tile.buf<4x1024xf32, ub>
func.func @hinted(%X: !mat, %Y: !mat, %n: index, %length: index) {
  %c0 = arith.constant 0 : index
  %c1024 = arith.constant 1024 : index
  tile.launch (%r) in (%n) {
    %x = tile.alloc : !row
    %y = tile.alloc : !row
    scf.for %k = %c0 to %length step %c1024 {
      tile.copy %X[%r, %k] to %x : !mat, !row
      tile.copy %x to %y : !row, !row
      tile.copy %y to %Y[%r, %k] : !row, !mat
    } {tile.stages = 4}
  }
  return
}

// The rest keep one row to a block.
// CHECK-LABEL: @every_other_row
// CHECK-NOT:  %batch
func.func @every_other_row(%X: !mat, %Y: !mat, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%r) in (%n) {
    %x = tile.alloc : !row
    %twice = arith.addi %r, %r : index
    tile.copy %X[%twice, %c0] to %x : !mat, !row
    tile.copy %x to %Y[%r, %c0] : !row, !mat
  }
  return
}

// CHECK-LABEL: @all_add_to_one_row
// CHECK-NOT:  %batch
func.func @all_add_to_one_row(%X: !mat, %Y: !mat, %Z: !mat, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%r) in (%n) {
    %x = tile.alloc : !row
    %ones = tile.alloc : !row
    tile.copy %X[%r, %c0] to %x : !mat, !row
    tile.copy %x to %Y[%r, %c0] : !row, !mat
    tile.fill %one, %ones : !row
    tile.copy %ones to %Z[%c0, %c0] {add} : !row, !mat
  }
  return
}

// A row of padding would divide by zero.
// CHECK-LABEL: @divides
// CHECK-NOT:  %batch
func.func @divides(%X: memref<?x?xi32>, %n: index) {
  %c0 = arith.constant 0 : index
  %hundred = arith.constant 100 : i32
  tile.launch (%r) in (%n) {
    %x = tile.alloc : !tile.buf<64xi32, shared>
    tile.copy %X[%r, %c0] to %x : memref<?x?xi32>, !tile.buf<64xi32, shared>
    tile.parallel (%j) in (64) {
      %v = tile.load %x[%j] : !tile.buf<64xi32, shared>
      %q = arith.divsi %hundred, %v : i32
      tile.store %q, %x[%j] : !tile.buf<64xi32, shared>
    }
    tile.copy %x to %X[%r, %c0] : !tile.buf<64xi32, shared>, memref<?x?xi32>
  }
  return
}

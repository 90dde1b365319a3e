// RUN: tile-opt %s --verify-diagnostics -p 'tile-set-target{target=dav-2201},tile-split-live-ranges,tile-place,tile-legalize-copies' | filecheck %s

!fixed = memref<64x64xf32>
!any = memref<?x?xf32>
!t = !tile.buf<4x64xf32, shared>

// CHECK-LABEL: @a_window_that_is_proved_inside_is_left_alone
func.func @a_window_that_is_proved_inside_is_left_alone(%X: !fixed, %Y: !fixed) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c16 = arith.constant 16 : index
  tile.launch (%b) in (%c16) {
    %t = tile.alloc : !t
    %row = arith.muli %b, %c4 : index
    // CHECK:      tile.copy %X[%row, %c0] to %t {tile.engine = "vector.mte2"}
    // CHECK-NEXT: tile.copy %t to %Y[%row, %c0] {tile.engine = "vector.mte3"}
    tile.copy %X[%row, %c0] to %t : !fixed, !t
    tile.copy %t to %Y[%row, %c0] : !t, !fixed
  }
  return
}

// CHECK-LABEL: @a_ragged_load_is_padded_afterwards
func.func @a_ragged_load_is_padded_afterwards(%X: !any, %Y: !any, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !t
    // CHECK-NOT: tile.fill
    // CHECK:     tile.copy %X
    // CHECK:     %[[PAD:.*]] = arith.constant 2.000000e+00 : f32
    // CHECK:     ascend.pad_window(%t, %[[PAD]], %c0, %t_rows, %c0, %t_columns) {{.*}}tile.engine = "vector.v"
    // CHECK:     tile.copy %t to %Y
    tile.copy %X[%b, %c0] to %t {pad = 2.0 : f32} : !any, !t
    tile.copy %t to %Y[%b, %c0] : !t, !any
  }
  return
}

// CHECK-LABEL: @a_transposing_load_goes_through_scratch
func.func @a_transposing_load_goes_through_scratch(%X: !fixed, %Y: !fixed, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !t
    // CHECK:      %t_scratch = tile.alloc : !tile.buf<64x4xf32, ub>
    // CHECK-NEXT: tile.copy %X[%c0, %c0] to %t_scratch {dims = array<i64: 0, 1>
    // CHECK-NEXT: tile.parallel (%i, %j) in (4, 64)
    // CHECK-NEXT:   tile.load %t_scratch[%j, %i]
    // expected-remark @+1 {{the rows of %t are not rows of the memref}}
    tile.copy %X[%c0, %c0] to %t {dims = array<i64: 1, 0>} : !fixed, !t
    tile.copy %t to %Y[%b, %c0] : !t, !fixed
  }
  return
}

// CHECK-LABEL: @only_a_negative_column_shifts_a_store
func.func @only_a_negative_column_shifts_a_store(%X: !fixed, %Y: !any, %n: index, %column: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !t
    tile.copy %X[%c0, %c0] to %t : !fixed, !t
    // CHECK:      scf.if
    // CHECK-NEXT:   %[[FIRST:.*]] = arith.maxsi %column, %c0
    // CHECK-NEXT:   tile.copy %t to %Y[%b, %[[FIRST]]]
    // CHECK:      scf.if
    // CHECK:        tile.parallel
    // CHECK:        tile.copy %t_scratch to %Y[%b, %c0] limit
    // expected-remark @+1 {{where its first column is negative}}
    tile.copy %t to %Y[%b, %column] : !t, !any
  }
  return
}

// CHECK-LABEL: @a_scalar_store_avoids_the_cache
func.func @a_scalar_store_avoids_the_cache(%Y: !any, %n: index, %x: f32) {
  tile.launch (%b) in (%n) {
    // CHECK:      %Y_cell = tile.alloc : !tile.buf<1xf32, ub>
    // CHECK:      tile.store %x, %Y_cell[%{{.*}}] {tile.engine = "vector.s"}
    // CHECK-NEXT: tile.copy %Y_cell to %Y[%b, %n] {add, tile.engine = "vector.mte3"}
    tile.store %x, %Y[%b, %n] {add} : !any
  }
  return
}

// RUN: tile-opt %s --verify-diagnostics \
// RUN:   -p 'tile-set-target{target=dav-2201},tile-split-live-ranges,tile-place,tile-stage-memrefs,tile-split-rows' | filecheck %s

!mat = memref<?x?xf16>
!out = memref<?x?xf32>
!vec = memref<?xf32>
!a = !tile.buf<33x16xf16, shared>
!b = !tile.buf<16x32xf16, shared>
!acc = !tile.buf<33x32xf32, fragment>
!row = !tile.buf<32xf32, fragment>

// Each core takes 17 of the 33 rows and all of the weights. Core 0 leaves the middle row's store to core 1.
// CHECK-LABEL: @odd_rows
// CHECK:      %core = ascend.sub_block() : index
// CHECK:      %first_row = arith.select %{{.*}}, %{{.*}}, %{{.*}} : index
// CHECK:      tile.slice %{{.*}}[%first_row, %{{.*}}] : !tile.buf<33x32xf32, workspace> to !tile.buf<17x32xf32, workspace>
// CHECK:      tile.copy %W[%c0] to %w {{.*}} !tile.buf<32xf32, ub>
// CHECK:      tile.parallel (%i, %j) in (17, 32) {
// CHECK:        %[[ROW:[0-9]+]] = arith.addi %i, %first_row
// CHECK:        arith.cmpi sle, %j, %[[ROW]]
// CHECK:      tile.copy %{{.*}} to %C[%{{.*}}, %c0] limit [{{.*}} : !tile.buf<17x32xf32, ub>, memref<?x?xf32>
func.func @odd_rows(%A: !mat, %W: !vec, %C: !out, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %w = tile.alloc : !row
    tile.copy %A[%c0, %c0] to %a : !mat, !a
    tile.copy %A[%c0, %c0] to %b : !mat, !b
    tile.gemm %a, %b, %acc clear %true : !a, !b, !acc
    tile.copy %W[%c0] to %w : !vec, !row
    tile.parallel (%i, %j) in (33, 32) {
      %v = tile.load %acc[%i, %j] : !acc
      %other = tile.load %w[%j] : !row
      %lower = arith.cmpi sle, %j, %i : index
      %y = arith.select %lower, %v, %other : f32
      tile.store %y, %acc[%i, %j] : !acc
    }
    tile.copy %acc to %C[%block, %c0] : !acc, !out
  }
  return
}

// Both cores load %S, so neither may still be at that when core 0 stores it.
// CHECK-LABEL: @column_sums
// CHECK:      %[[FIRST:[0-9]+]] = arith.cmpi eq, %core,
// CHECK:      tile.reduce add %{{.*}} : !tile.buf<33x32xf32, ub>, !tile.buf<32xf32, ub>
// CHECK:      ascend.meet(%S) {flag = 10 : i64, tile.engine = "vector.mte3"}
// CHECK-NEXT: scf.if %[[FIRST]] {
// CHECK-NEXT:   tile.copy %sums to %S[%c0]
// CHECK-NEXT: }
// CHECK-NEXT: ascend.meet(%S)
func.func @column_sums(%A: !mat, %S: !vec, %Old: !vec, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %sums = tile.alloc : !row
    %old = tile.alloc : !tile.buf<1xf32, shared>
    tile.copy %A[%c0, %c0] to %a : !mat, !a
    tile.copy %A[%c0, %c0] to %b : !mat, !b
    tile.gemm %a, %b, %acc clear %true : !a, !b, !acc
    tile.copy %S[%c0] to %old : !vec, !tile.buf<1xf32, shared>
    tile.copy %old to %Old[%c0] : !tile.buf<1xf32, shared>, !vec
    // expected-remark @below {{each vector core computes all of %acc}}
    tile.reduce add %acc, %sums {axis = 0} : !acc, !row
    // expected-remark @below {{the two vector cores wait for each other here, since both use %S}}
    tile.copy %sums to %S[%c0] : !row, !vec
  }
  return
}

// CHECK-LABEL: @forwarded
// CHECK:      tile.store %[[OWN:[a-z_0-9]+]], %page_cell[
// CHECK:      tile.copy %page_cell to %page_workspace {tile.engine = "vector.mte3"}
// CHECK:      %[[SENT:[0-9]+]] = tile.load %page_workspace[%{{.*}}] {tile.engine = "cube.s"}
// CHECK-NEXT: tile.either(%[[OWN]], %[[SENT]]) : i32
func.func @forwarded(%A: !mat, %Pages: memref<?xi32>, %C: !out, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %pages = tile.alloc : !tile.buf<8xi32, shared>
    tile.copy %Pages[%c0] to %pages : memref<?xi32>, !tile.buf<8xi32, shared>
    // expected-remark @below {{the cube core waits here for %page, which the vector cores pass it through the workspace}}
    %page = tile.load %pages[%block] : !tile.buf<8xi32, shared>
    %row = arith.index_cast %page : i32 to index
    tile.copy %A[%row, %c0] to %a : !mat, !a
    tile.copy %A[%c0, %c0] to %b : !mat, !b
    tile.gemm %a, %b, %acc clear %true : !a, !b, !acc
    tile.copy %acc to %C[%block, %c0] : !acc, !out
  }
  return
}

// Without the cube, each vector core takes blocks of its own.
// CHECK-LABEL: @vector_only
// CHECK-NOT:  ascend.sub_block
// CHECK:      tile.fill %value, %x {{.*}} !tile.buf<33x32xf32, ub>
func.func @vector_only(%C: !out, %n: index, %value: f32) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !acc
    tile.fill %value, %x : !acc
    tile.copy %x to %C[%block, %block] : !acc, !out
  }
  return
}

// RUN: tile-opt %s --split-input-file --verify-diagnostics \
// RUN:   -p 'tile-set-target{target=dav-2201},tile-split-live-ranges,tile-place,tile-expand-sorts' | filecheck %s

!x = !tile.buf<4x150xf16, shared>
!best = !tile.buf<4x8xf16, shared>
!at = !tile.buf<4x8xi32, shared>

// Five runs: four are merged, and the fifth as two halves. Only 8 records of each take part.
// CHECK-LABEL: @largest
// CHECK:      %x_scores = tile.alloc {tile.alignment = 128 : i64} : !tile.buf<4x160xf32, ub>
// CHECK:      ascend.sort_runs(%x_runs, %x_scores, %x_places) {{.*}}count = 640
// CHECK:      ascend.merge(%x_merged, %x_runs) {{.*}}lengths = array<i64: 8, 8, 8, 8>
// CHECK-NEXT: ascend.merge(%x_merged, %x_runs) {{.*}}lengths = array<i64: 4, 4>
// CHECK:      ascend.merge({{.*}}, %x_merged) {{.*}}lengths = array<i64: 8, 8>
// CHECK-NOT:  ascend.
// CHECK-NOT:  tile.sort
func.func @largest(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !x
    %best = tile.alloc : !best
    %at = tile.alloc : !at
    tile.sort %x, %best, %at {axis = 1, descending} : !x, !best, !at
  }
  return
}

// -----

!x = !tile.buf<32xf32, shared>

// What may be unwritten is cleared. With a NaN, it takes two passes.
// CHECK-LABEL: @floats
// CHECK:      tile.fill {{.*}}, %x
// CHECK:      tile.reduce add %x, %x_sum
// CHECK:      scf.if %has_no_nan {
// CHECK-COUNT-1: ascend.sort_runs
// CHECK:      } else {
// CHECK-COUNT-2: ascend.sort_runs
func.func @floats(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !x
    %y = tile.alloc : !x
    tile.sort %x, %y {axis = 0} : !x, !x
  }
  return
}

// -----

!x = !tile.buf<14000xi8, shared>

func.func @too_long(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !x
    %y = tile.alloc : !x
    // expected-error @below {{dav-2201 sorts at most 13824 elements, not 14000}}
    tile.sort %x, %y {axis = 0} : !x, !x
  }
  return
}

// The declared effects decide what the upstream passes may merge or drop.
// RUN: tile-opt %s -p cse,dce | filecheck %s

!vec = memref<?xf32>
!t = !tile.buf<8xf32, shared>

// CHECK-LABEL: @tiles_stay_distinct
func.func @tiles_stay_distinct(%X: !vec, %n: index, %v: f32) {
  tile.launch (%b) in (%n) {
    // CHECK:      %first = tile.alloc
    // CHECK-NEXT: %second = tile.alloc
    // CHECK-NEXT: tile.fill %v, %first
    // CHECK-NEXT: tile.fill %v, %second
    // CHECK-NEXT: }
    %first = tile.alloc : !t
    %second = tile.alloc : !t
    %unused = tile.alloc : !t
    tile.fill %v, %first : !t
    tile.fill %v, %second : !t
  }
  return
}

// CHECK-LABEL: @loads_merge_only_without_a_write_between
func.func @loads_merge_only_without_a_write_between(%X: !vec, %n: index) {
  tile.launch (%b) in (%n) {
    // CHECK:      %x = tile.load
    // CHECK-NEXT: %sum = arith.addf %x, %x
    // CHECK:      %later = tile.load
    %x = tile.load %X[%b] : !vec
    %same = tile.load %X[%b] : !vec
    %sum = arith.addf %x, %same : f32
    tile.parallel (%i) in (1) {
      tile.store %sum, %X[%b] : !vec
    }
    %later = tile.load %X[%b] : !vec
    tile.store %later, %X[%b] {add} : !vec
  }
  return
}

// CHECK-LABEL: @a_launch_that_only_reads_is_dead
// CHECK-NEXT: return
func.func @a_launch_that_only_reads_is_dead(%X: memref<?xi8>, %n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.load %X[%b] : memref<?xi8>
    %wide = arith.extsi %x : i8 to i32
  }
  return
}

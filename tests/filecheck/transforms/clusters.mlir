// RUN: tile-opt %s --split-input-file --verify-diagnostics -p tile-specialise | filecheck %s

!t = !tile.buf<8x32xf32, shared>
builtin.module attributes {tile.target = "sm_90a"} {
// CHECK-LABEL: func.func @get(
// CHECK: cf.assert %{{.*}}, "size 0 of the grid must be a multiple of 2, for its 'cluster_dims'"
// CHECK: tile.launch
// CHECK-NEXT: %t = tile.alloc {tile.exposed}
// CHECK: %rank = arith.andi %block
// CHECK: tile.cluster_barrier(%t)
// CHECK: tile.copy %t on %rank to %t_held
// CHECK-NEXT: tile.copy %t_held to %u
// A block must outlive its peers' copies.
// CHECK-NEXT: tile.cluster_barrier(%t)
func.func @get(%n: index, %x: f32) {
  tile.launch (%block) in (%n) {
    %u = tile.alloc : !t
    %t = tile.alloc : !t
    %rank = tile.cluster_rank
    tile.fill %x, %t : !t
    tile.cluster_barrier
    tile.copy %t on %rank to %u : !t, !t
  } {cluster_dims = array<i64: 2>}
  return
}

// CHECK-LABEL: func.func @put(
// CHECK-NOT: cf.assert
// CHECK: tile.copy %u to %t_held
// CHECK-NEXT: tile.copy %t_held to %t on %c1
// CHECK-NEXT: tile.cluster_barrier(%t)
// CHECK-NEXT: cluster_dims
func.func @put(%x: f32) {
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tile.launch (%block) in (%c4) {
    %u = tile.alloc : !t
    %t = tile.alloc : !t
    tile.fill %x, %u : !t
    tile.copy %u to %t on %c1 : !t, !t
    tile.cluster_barrier
  } {cluster_dims = array<i64: 2>}
  return
}
}

// -----

builtin.module attributes {tile.target = "dav-2201"} {
func.func @no_clusters(%n: index) {
  // expected-error @below {{'cluster_dims' asks for clusters of 2 blocks, but dav-2201 has no clusters}}
  tile.launch (%block) in (%n) {
  } {cluster_dims = array<i64: 2>}
  return
}
}

// -----

builtin.module attributes {tile.target = "sm_90a"} {
func.func @too_large(%n: index) {
  // expected-error @below {{asks for clusters of 16 blocks, but sm_90a has at most 8 blocks in a cluster}}
  tile.launch (%x, %y) in (%n, %n) {
  } {cluster_dims = array<i64: 4, 4>}
  return
}
}

// -----

func.func @a_number(%n: index) {
  // expected-error @below {{for each dimension of the grid, as in array<i64: 2, 1>, but is 2 : i64}}
  tile.launch (%x, %y) in (%n, %n) {
  } {cluster_dims = 2}
  return
}

// -----

!t = !tile.buf<8x32xf32, fragment>
func.func @registers(%n: index) {
  tile.launch (%block) in (%n) {
    %t = tile.alloc : !t
    // expected-error @below {{another block can reach only shared tiles, but %t is fragment}}
    tile.copy %t on %n to %t : !t, !t
  }
  return
}

// -----

!t = !tile.buf<8x32xf32, shared>
func.func @two_peers(%n: index) {
  tile.launch (%block) in (%n) {
    %t = tile.alloc : !t
    // expected-error @below {{one side of a copy must be the block's own tile}}
    tile.copy %t on %n to %t on %n : !t, !t
  }
  return
}

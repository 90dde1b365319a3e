// RUN: tile-opt %s --mlir-print-op-generic | tile-opt | tile-opt | filecheck %s
// RUN: tile-opt %s -p 'tile-set-target{target=sm_80},tile-legalize-types,tile-split-live-ranges,tile-place,tile-infer-layout,tile-split-reductions' \
// RUN:   | tile-opt | filecheck %s --check-prefix=NVIDIA

!x = !tile.buf<4x100xui16, shared>
!best = !tile.buf<4x8xui16, fragment>
!at = !tile.buf<4x8xi32, fragment>

// CHECK: tile.sort %x, %best, %at {axis = 1 : i64, descending} : !tile.buf<4x100xui16, shared>, !tile.buf<4x8xui16, fragment>, !tile.buf<4x8xi32, fragment>

// 100 elements take 7 rounds, and each step has 64 pairs in a line.
// NVIDIA: %x_sorted = tile.alloc : !tile.buf<4x100xi16, shared
// NVIDIA: %[[ROUNDS:.*]] = arith.constant 7 : i32
// NVIDIA: scf.for %round = {{.*}} to %[[ROUNDS]]
// NVIDIA: scf.for %step =
// NVIDIA: tile.parallel {{.*}} in (4, 64)
// NVIDIA-COUNT-2: tile.parallel {{.*}} in (4, 8)
// NVIDIA-NOT: tile.sort

func.func @largest(%X: memref<?x100xui16>, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !x
    %best = tile.alloc : !best
    %at = tile.alloc : !at
    tile.copy %X[%block, %c0] to %x : memref<?x100xui16>, !x
    tile.sort %x, %best, %at {axis = 1, descending} : !x, !best, !at
  }
  return
}

// RUN: tile-opt %s -p 'tile-set-target{target=dav-2201},tile-expand-folds' | tile-opt | filecheck %s
// RUN: not tile-opt %s -p 'tile-set-target{target=sm_80},tile-expand-folds' 2>&1 | filecheck %s --check-prefix=NVIDIA

// NVIDIA: error: tile-expand-folds is for ascend targets, not for sm_80

!rows = !tile.buf<4x12xf16, shared>

// A step of 1, 2 or 4 is less than 32 bytes, so it stores whole rows. The step of 8 stores from element 8 on.
// CHECK-LABEL: func.func @along_rows(
// CHECK: tile.copy %x to %x_even : !tile.buf<4x12xf16, shared>, !tile.buf<4x12xf32, shared>
// CHECK-COUNT-3: arith.select
// CHECK: tile.parallel {{.*}} in (4, 8)
// CHECK-NOT: arith.addf
// CHECK: tile.parallel {{.*}} in (4, 4)
// CHECK: arith.addf
// CHECK-NOT: arith.select
// CHECK: tile.copy %x_even to %x
func.func @along_rows(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !rows
    tile.scan add %x, %x {axis = 1} : !rows, !rows
  }
  return
}

!long = !tile.buf<32768xf32, shared>

// The tile takes most of UB, so the scan takes blocks, and carries one element from each to the next.
// CHECK-LABEL: func.func @in_blocks(
// CHECK: %x_carry = tile.alloc : !tile.buf<1xf32, shared>
// CHECK: scf.for
// CHECK: tile.alloc : !tile.buf<2048xf32, shared>
// CHECK: tile.load %x_carry
// CHECK: tile.store %{{.*}}, %x_carry
func.func @in_blocks(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !long
    tile.scan max %x, %x {axis = 0} : !long, !long
  }
  return
}

!bytes = !tile.buf<5x32xi8, shared>
!row = !tile.buf<32xi8, shared>

// The fifth row joins the first, and then the halves are combined. No row is padding.
// CHECK-LABEL: func.func @by_halves(
// CHECK: %r_partial = tile.alloc : !tile.buf<4x32xi32, shared>
// CHECK: tile.parallel {{.*}} in (4, 32)
// CHECK: tile.parallel {{.*}} in (1, 32)
// CHECK: arith.xori {{.*}} : i8
// CHECK: tile.parallel {{.*}} in (2, 32)
// CHECK: arith.xori
// CHECK: tile.parallel {{.*}} in (32)
// CHECK: arith.xori
// CHECK: tile.store %{{.*}}, %r[
func.func @by_halves(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !bytes
    %r = tile.alloc : !row
    tile.multi_reduce %x to %r {axis = 0} : !bytes, !row (%a: i8, %b: i8) {
      %either = arith.xori %a, %b : i8
      gpu.yield %either : i8
    }
  }
  return
}

// RUN: tile-opt %s -p tile-split-live-ranges,tile-place --split-input-file --verify-diagnostics | filecheck %s

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!v = memref<?xf32>
!a = !tile.buf<64x64xf16, shared>
!p = !tile.buf<64x64xf16, fragment>
!acc = !tile.buf<64x64xf32, fragment>
!left = !tile.buf<128x32xf16, shared>
!right = !tile.buf<32x192xf16, shared>
!large = !tile.buf<128x192xf32, fragment>
!deep = !tile.buf<64x592xf16, shared>

builtin.module attributes {tile.target = "dav-2201"} {

// The ReLU folds into the copy out.
// CHECK-LABEL: func.func @cube_only(
// CHECK: %a = tile.alloc : !tile.buf<64x64xf16, l1>
// CHECK: to %a {tile.engine = "cube.mte2"}
// CHECK: %c = tile.alloc : !tile.buf<64x64xf32, l0c>
// CHECK: tile.copy %a to %a_l0a {tile.engine = "cube.mte1"}
// CHECK: tile.copy %a to %a_l0b {tile.engine = "cube.mte1"}
// CHECK: tile.gemm %a_l0a, %a_l0b, %c {{.*}}tile.engine = "cube.m"
// CHECK-NEXT: tile.copy %c to %Y[%block, %c0] {tile.relu, tile.engine = "cube.fix"}
func.func @cube_only(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.maximumf %x, %zero : f32
      tile.store %y, %c[%i, %j] : !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// L0C cannot hold both, so the older one is summed in UB.
// CHECK-LABEL: func.func @taking_turns(
// CHECK: %c = tile.alloc : !tile.buf<128x192xf32, ub>
// CHECK: tile.gemm %a_l0a, %b_l0b, %c_product
// CHECK: tile.gemm %a_l0a{{.*}}, %d clear
// CHECK: tile.copy %d to %Y[%block, %c0] {add, tile.engine = "cube.fix"}
// CHECK: tile.gemm %a_l0a{{.*}}, %c_product{{.*}} clear
// CHECK: arith.addf
func.func @taking_turns(%X: !h, %Y: !m, %Z: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !left
    %b = tile.alloc : !right
    %c = tile.alloc : !large
    %d = tile.alloc : !large
    tile.copy %X[%block, %c0] to %a : !h, !left
    tile.copy %X[%c0, %block] to %b : !h, !right
    // expected-remark@+1 {{each product is added to %c outside the matrix unit, since l0c has 131072 bytes}}
    tile.gemm %a, %b, %c clear %true : !left, !right, !large
    tile.gemm %a, %b, %d clear %true : !left, !right, !large
    tile.copy %d to %Y[%block, %c0] {add} : !large, !m
    tile.gemm %a, %b, %c : !left, !right, !large
    tile.copy %c to %Z[%block, %c0] : !large, !m
  }
  return
}

// CHECK-LABEL: func.func @not_a_relu(
// CHECK: %c = tile.alloc : !tile.buf<64x64xf32, ub>
// CHECK: tile.gemm %a_l0a, %a_l0b, %c_product
// CHECK: tile.copy %c_product to %c_product_workspace {tile.engine = "cube.fix"}
// CHECK: tile.copy %c_product_workspace to %c {tile.engine = "vector.mte2"}
// CHECK: tile.parallel
// CHECK: tile.engine = "vector.v"
// CHECK: tile.copy %c to %Y[%block, %c0] {tile.engine = "vector.mte3"}
func.func @not_a_relu(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.maximumf %x, %one : f32
      tile.store %y, %c[%i, %j] : !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// A loop of no trips must leave zeros, and only the cube writes L0C.
// CHECK-LABEL: func.func @zeros_by_gemm(
// CHECK: tile.fill {{.*}}, %zeros_a {tile.engine = "cube.mte1"}
// CHECK: tile.gemm %zeros_a, %zeros_b, %c clear
// CHECK-NEXT: scf.for
func.func @zeros_by_gemm(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @scaled_between_gemms(
// CHECK: scf.for
// CHECK: %c_product = tile.alloc : !tile.buf<64x64xf32, l0c>
// CHECK: tile.gemm %a_l0a, %a_l0b, %c_product clear
// CHECK: to %c_product_moved
// CHECK: arith.addf
// CHECK-NEXT: tile.store {{.*}}, %c[
func.func @scaled_between_gemms(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %one, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.parallel (%i, %j) in (64, 64) {
        %x = tile.load %c[%i, %j] : !acc
        %y = arith.mulf %x, %x : f32
        tile.store %y, %c[%i, %j] : !acc
      }
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// The move to UB always runs, so it must not read unwritten memory.
// CHECK-LABEL: func.func @gemm_may_be_skipped(
// CHECK: tile.gemm %zeros_a, %zeros_b, %c_product
// CHECK-NEXT: scf.if %flag
func.func @gemm_may_be_skipped(%X: !h, %Y: !m, %flag: i1, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    scf.if %flag {
      tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    }
    scf.if %flag {
      tile.parallel (%i, %j) in (64, 64) {
        %x = tile.load %c[%i, %j] : !acc
        %y = arith.mulf %x, %x : f32
        tile.store %y, %c[%i, %j] : !acc
      }
      tile.copy %c to %Y[%block, %c0] : !acc, !m
    }
  }
  return
}

// CHECK-LABEL: func.func @result_is_a_operand(
// CHECK: %p = tile.alloc : !tile.buf<64x64xf16, l1>
// CHECK: %c_workspace = tile.alloc : !tile.buf<64x64xf16, workspace>
// CHECK: tile.engine = "cube.fix"
// CHECK-NEXT: tile.copy %c_workspace to %p {tile.engine = "cube.mte2"}
func.func @result_is_a_operand(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    %p = tile.alloc : !p
    %o = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.copy %c to %p : !acc, !p
    tile.gemm %p, %a, %o clear %true : !p, !a, !acc
    tile.copy %o to %Y[%block, %c0] : !acc, !m
  }
  return
}

// Half of L0A takes 256 of the 592 columns.
// CHECK-LABEL: func.func @slabs(
// CHECK: scf.for %slab
// CHECK: tile.slice %a[{{.*}}, %slab] : {{.*}} to !tile.buf<64x256xf16, l1>
// CHECK: %[[FIRST:.*]] = arith.cmpi eq, %slab
// CHECK: tile.gemm {{.*}} clear %[[FIRST]]
// CHECK: to !tile.buf<64x80xf16, l1>
// CHECK: tile.gemm {{.*}} clear %{{.*}} {transpose_b
func.func @slabs(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !deep
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !deep
    tile.gemm %a, %a, %c clear %true {transpose_b} : !deep, !deep, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @pad_in_the_memrefs_type(
// CHECK: to %c_ub {pad = 5.000000e-01 : f16
// CHECK-NOT: tile.parallel
func.func @pad_in_the_memrefs_type(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %c {pad = 0.5 : f32} : !h, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// f16 cannot hold this value.
// CHECK-LABEL: func.func @pad_afterwards(
// CHECK: to %c_ub {tile.engine
// CHECK: tile.copy %c_ub to %c
// CHECK: tile.parallel
// CHECK: arith.select
func.func @pad_afterwards(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %c {pad = 1.0e30 : f32} : !h, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @scalar_unit(
// CHECK: tile.engine = "vector.s"
func.func @scalar_unit(%Y: !v, %n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    tile.store %one, %Y[%block] : !v
  }
  return
}

}

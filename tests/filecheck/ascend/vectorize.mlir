// RUN: tile-opt %s --verify-diagnostics \
// RUN:   -p 'tile-set-target{target=dav-2201},tile-split-live-ranges,tile-place,tile-infer-layout,tile-vectorize' | filecheck %s

!mat = memref<?x?xf32>
!vec = memref<?xf32>
!t = !tile.buf<32x128xf32, shared>
!col = !tile.buf<32xf32, shared>

// A chain of values stays in the tile that it ends in. Only the blocks of the broadcast need scratch.
// CHECK-LABEL: @in_place
// CHECK:      %m_blocks = tile.alloc {{.*}} !tile.buf<256xf32, ub
// CHECK-NOT:  tile.alloc
// CHECK:      ascend.binary_scalar(%x, %x, %scale) {function = "Muls", type = "f32", count = 4096 : i64, tile.engine = "vector.v"}
// CHECK-NEXT: ascend.broadcast_blocks(%m_blocks, %max) {{.*}} count = 32 : i64
// CHECK-NEXT: ascend.binary(%x, %x, %m_blocks) {function = "Sub", type = "f32", mask = 64 : i64, repeats = 32 : i64, block_strides = array<i64: 1, 1, 0>, repeat_strides = array<i64: 16, 16, 1>, trips = array<i64: 2>, steps = array<i64: 64, 64, 0>
// CHECK-NEXT: ascend.unary(%x, %x) {function = "Exp", type = "f32", count = 4096 : i64
// CHECK-NEXT: tile.copy %x to %X
func.func @in_place(%X: !mat, %M: !vec, %n: index, %scale: f32) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !t
    %max = tile.alloc : !col
    tile.copy %X[%b, %b] to %x : !mat, !t
    tile.copy %M[%b] to %max : !vec, !col
    tile.parallel (%i, %j) in (32, 128) {
      %v = tile.load %x[%i, %j] : !t
      %m = tile.load %max[%i] : !col
      %scaled = arith.mulf %v, %scale : f32
      %shifted = arith.subf %scaled, %m : f32
      %e = math.exp %shifted : f32
      tile.store %e, %x[%i, %j] : !t
    }
    tile.copy %x to %X[%b, %b] : !t, !mat
  }
  return
}

// A loaded value is copied if its tile is overwritten while it is still needed.
// CHECK-LABEL: @swap
// CHECK:      ascend.copy_lanes(%[[OLD:[a-z_]+]], %x)
// CHECK-NEXT: ascend.copy_lanes(%x, %y)
// CHECK-NEXT: ascend.copy_lanes(%y, %[[OLD]])
func.func @swap(%X: !vec, %Y: !vec, %n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !col
    %y = tile.alloc : !col
    tile.copy %X[%b] to %x : !vec, !col
    tile.copy %Y[%b] to %y : !vec, !col
    tile.parallel (%i) in (32) {
      %left = tile.load %x[%i] : !col
      %right = tile.load %y[%i] : !col
      tile.store %right, %x[%i] : !col
      tile.store %left, %y[%i] : !col
    }
    tile.copy %x to %X[%b] : !col, !vec
    tile.copy %y to %Y[%b] : !col, !vec
  }
  return
}

// A condition that all points share stays a branch; one that differs becomes a mask.
// CHECK-LABEL: @branches
// CHECK:      scf.if %flag {
// CHECK:        ascend.ramp
// CHECK:        ascend.compare_scalar({{.*}} mode = "LT"
// CHECK:        ascend.select_scalar(%x, %{{.*}}, %x, %zero)
// CHECK-NEXT: }
func.func @branches(%X: !vec, %n: index, %flag: i1) {
  %zero = arith.constant 0.0 : f32
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !col
    tile.copy %X[%b] to %x : !vec, !col
    tile.parallel (%i) in (32) {
      scf.if %flag {
        %early = arith.cmpi slt, %i, %n : index
        scf.if %early {
          tile.store %zero, %x[%i] : !col
        }
      }
    }
    tile.copy %x to %X[%b] : !col, !vec
  }
  return
}

// The 37 columns past the last whole repeat are added under their own mask, so the padding stays out.
// CHECK-LABEL: @row_sums
// CHECK:      ascend.binary(%sum_terms, %sum_terms, %x) {function = "Add", type = "f32", mask = 64 : i64, repeats = 32 : i64
// CHECK:      ascend.binary(%sum_terms, %sum_terms, %x) {function = "Add", type = "f32", mask = 37 : i64
// CHECK:      ascend.reduce_blocks(%[[BLOCKS:.*]], %sum_terms) {function = "ReduceDataBlock", type = "f32", mode = "SUM"
// CHECK-NEXT: ascend.reduce_blocks(%sum, %[[BLOCKS]]) {{.*}} mask = 64 : i64, repeats = 4 : i64
func.func @row_sums(%X: !mat, %S: !vec, %n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<32x229xf32, shared>
    %sum = tile.alloc : !col
    tile.copy %X[%b, %b] to %x : !mat, !tile.buf<32x229xf32, shared>
    tile.reduce add %x, %sum {axis = 1} : !tile.buf<32x229xf32, shared>, !col
    tile.copy %sum to %S[%b] : !col, !vec
  }
  return
}

// Each call leaves an eighth of a long row.
// CHECK-LABEL: @long_row
// CHECK:      ascend.reduce_blocks({{.*}}, %x) {{.*}} repeats = 64 : i64
// CHECK-NEXT: ascend.reduce_blocks({{.*}} repeats = 8 : i64
// CHECK-NEXT: ascend.reduce_repeat(%sum, {{.*}} repeats = 1 : i64
func.func @long_row(%X: !mat, %S: !vec, %n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<1x4096xf32, shared>
    %sum = tile.alloc : !tile.buf<1xf32, shared>
    tile.copy %X[%b, %b] to %x : !mat, !tile.buf<1x4096xf32, shared>
    tile.reduce add %x, %sum {axis = 1} : !tile.buf<1x4096xf32, shared>, !tile.buf<1xf32, shared>
    tile.copy %sum to %S[%b] : !tile.buf<1xf32, shared>, !vec
  }
  return
}

// Two tiles that one call reads start half a row of banks apart.
// CHECK-LABEL: @banks
// CHECK-DAG:  tile.alloc {tile.bank_offset = 0 :
// CHECK-DAG:  tile.alloc {tile.bank_offset = 256 :
func.func @banks(%X: !mat, %Y: !mat, %n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !t
    %y = tile.alloc : !t
    tile.copy %X[%b, %b] to %x : !mat, !t
    tile.copy %Y[%b, %b] to %y : !mat, !t
    tile.parallel (%i, %j) in (32, 128) {
      %u = tile.load %x[%i, %j] : !t
      %v = tile.load %y[%i, %j] : !t
      %sum = arith.addf %u, %v : f32
      tile.store %sum, %x[%i, %j] : !t
    }
    tile.copy %x to %X[%b, %b] : !t, !mat
  }
  return
}

// The tile leaves 56 KiB of UB, and scratch takes at most a quarter of that.
// CHECK-LABEL: @strips
// CHECK:      scf.for %strip =
// CHECK:        %square = tile.alloc {{.*}} !tile.buf<2048xf32, ub
// CHECK:        ascend.binary(%square, %x, %x, {{.*}}"Mul"{{.*}} count = 2048 : i64
func.func @strips(%X: !mat, %n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<256x128xf32, shared>
    tile.copy %X[%b, %b] to %x : !mat, !tile.buf<256x128xf32, shared>
    tile.parallel (%i, %j) in (256, 128) {
      %v = tile.load %x[%i, %j] : !tile.buf<256x128xf32, shared>
      %square = arith.mulf %v, %v : f32
      %cube = arith.mulf %square, %v : f32
      tile.store %cube, %x[%i, %j] : !tile.buf<256x128xf32, shared>
    }
    tile.copy %x to %X[%b, %b] : !tile.buf<256x128xf32, shared>, !mat
  }
  return
}

// The remainder varies along the rows only, so its scalar loop has 32 points and not 4096.
// CHECK-LABEL: @scalar_part
// CHECK:      tile.parallel (%{{.*}}) in (32) {
// CHECK:        arith.remui
// CHECK:      } {tile.engine = "vector.s"}
// CHECK:      ascend.binary(%x, %x, %{{.*}}"Mul"
func.func @scalar_part(%X: !mat, %n: index, %period: i32) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !t
    tile.copy %X[%b, %b] to %x : !mat, !t
    tile.parallel (%i, %j) in (32, 128) {
      %row = arith.index_cast %i : index to i32
      // expected-remark @below {{this op takes a loop on the scalar unit, since the vector unit has no integer division}}
      %phase = arith.remui %row, %period : i32
      %weight = arith.sitofp %phase : i32 to f32
      %v = tile.load %x[%i, %j] : !t
      %y = arith.mulf %v, %weight : f32
      tile.store %y, %x[%i, %j] : !t
    }
    tile.copy %x to %X[%b, %b] : !t, !mat
  }
  return
}

// CHECK-LABEL: @slower_routes
// CHECK:      ascend.gather
// CHECK:      tile.store %{{.*}}, %x[
// CHECK:      } {tile.engine = "vector.s"}
// CHECK:      tile.load %T[
// CHECK:      } {tile.engine = "vector.s"}
// CHECK:      scf.for {{.*}} iter_args
// CHECK:      } {tile.engine = "vector.s"}
func.func @slower_routes(%X: !mat, %T: !vec, %Y: !vec, %Z: !vec, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !t
    %y = tile.alloc : !col
    tile.copy %X[%b, %b] to %x : !mat, !t
    tile.parallel (%i) in (32) {
      %total = scf.for %j = %c0 to %c128 step %c1 iter_args(%old = %zero) -> (f32) {
        // expected-remark @below {{%x is read by Gather, since these elements are not rows that start on 32 bytes; tile.reduce is faster}}
        %v = tile.load %x[%i, %j] : !t
        %new = arith.addf %old, %v : f32
        scf.yield %new : f32
      }
      // expected-remark @below {{the vector unit writes only rows that start on 32 bytes, which these of %x may not}}
      tile.store %total, %x[%i, %i] : !t
    }
    tile.copy %x to %X[%b, %b] : !t, !mat
    tile.parallel (%i) in (32) {
      %at = arith.muli %i, %n : index
      // expected-remark @below {{this runs one point at a time on the scalar unit, since only the scalar unit can gather from the memref %T}}
      %v = tile.load %T[%at] : !vec
      tile.store %v, %y[%i] : !col
    }
    tile.copy %y to %Y[%b] : !col, !vec
    // expected-remark @below {{this runs one point at a time on the scalar unit, since %power is an index that may not fit in the 32 bits of a lane}}
    tile.parallel (%i) in (32) {
      %power = scf.for %k = %c0 to %n step %c1 iter_args(%old = %c1) -> (index) {
        %new = arith.muli %old, %i : index
        scf.yield %new : index
      }
      %wide = arith.index_cast %power : index to i64
      %v = arith.sitofp %wide : i64 to f32
      tile.store %v, %y[%i] : !col
    }
    tile.copy %y to %Z[%b] : !col, !vec
  }
  return
}

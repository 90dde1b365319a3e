// RUN: tile-opt %s --verify-diagnostics -p 'tile-set-target{target=dav-2201},tile-split-live-ranges,tile-fold-epilogue' | filecheck %s

!mat = memref<?x?xf16>
!vec = memref<?xf32>
!out = memref<?x?xf32>
!bytes = memref<?x?xi8>
!in = !tile.buf<32x32xf16, shared>
!acc = !tile.buf<32x32xf32, fragment>
!codes = !tile.buf<32x32xi8, shared>
!sum = !tile.buf<32x32xi32, fragment>
!row = !tile.buf<32xf32, fragment>

// CHECK-LABEL: @bias_after_the_loop
// CHECK:     tile.copy %W[%c0] to %bias : memref<?xf32>, !tile.buf<32xf32, l1>
// CHECK:     tile.copy %bias to %bias_table : {{.*}}, !tile.buf<32xf32, bt>
// CHECK:     tile.gemm %zeros_a, %zeros_b, %acc clear %{{.*}} {ascend.from_bias}
// CHECK:     scf.for
// CHECK-NOT: tile.parallel
// CHECK:     tile.copy %acc to %C[%c0, %c0] {tile.engine = "cube.fix"}
func.func @bias_after_the_loop(%A: !mat, %W: !vec, %C: !out, %n: index) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%b) in (%n) {
    %a = tile.alloc : !in
    %acc = tile.alloc : !acc
    tile.fill %zero, %acc : !acc
    scf.for %k = %c0 to %n step %c32 {
      tile.copy %A[%c0, %k] to %a : !mat, !in
      tile.gemm %a, %a, %acc : !in, !in, !acc
    }
    %bias = tile.alloc : !row
    tile.copy %W[%c0] to %bias : !vec, !row
    tile.parallel (%i, %j) in (32, 32) {
      %x = tile.load %acc[%i, %j] : !acc
      %w = tile.load %bias[%j] : !row
      %y = arith.addf %x, %w : f32
      tile.store %y, %acc[%i, %j] : !acc
    }
    tile.copy %acc to %C[%c0, %c0] : !acc, !out
  }
  return
}

// CHECK-LABEL: @bias_as_the_first_value
// CHECK-NOT: tile.parallel
// CHECK:     {ascend.from_bias}
// CHECK-NOT: tile.parallel
func.func @bias_as_the_first_value(%A: !mat, %W: !vec, %C: !out, %n: index) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%b) in (%n) {
    %a = tile.alloc : !in
    %acc = tile.alloc : !acc
    %bias = tile.alloc : !row
    tile.copy %W[%c0] to %bias : !vec, !row
    tile.parallel (%i, %j) in (32, 32) {
      %w = tile.load %bias[%j] : !row
      tile.store %w, %acc[%i, %j] : !acc
    }
    scf.for %k = %c0 to %n step %c32 {
      tile.copy %A[%c0, %k] to %a : !mat, !in
      tile.gemm %a, %a, %acc : !in, !in, !acc
    }
    tile.copy %acc to %C[%c0, %c0] : !acc, !out
  }
  return
}

// CHECK-LABEL: @a_bias_for_each_row_stays
// CHECK-NOT: ascend.from_bias
// CHECK:     tile.parallel
func.func @a_bias_for_each_row_stays(%A: !mat, %W: !vec, %C: !out, %n: index) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%b) in (%n) {
    %a = tile.alloc : !in
    %acc = tile.alloc : !acc
    tile.fill %zero, %acc : !acc
    scf.for %k = %c0 to %n step %c32 {
      tile.copy %A[%c0, %k] to %a : !mat, !in
      tile.gemm %a, %a, %acc : !in, !in, !acc
    }
    %bias = tile.alloc : !row
    tile.copy %W[%c0] to %bias : !vec, !row
    tile.parallel (%i, %j) in (32, 32) {
      %x = tile.load %acc[%i, %j] : !acc
      %w = tile.load %bias[%i] : !row
      %y = arith.addf %x, %w : f32
      tile.store %y, %acc[%i, %j] : !acc
    }
    tile.copy %acc to %C[%c0, %c0] : !acc, !out
  }
  return
}

// CHECK-LABEL: @a_bias_that_the_launch_writes_stays
// CHECK-NOT: ascend.from_bias
// CHECK:     tile.parallel
func.func @a_bias_that_the_launch_writes_stays(%A: !mat, %W: !vec, %C: !out, %n: index) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%b) in (%n) {
    %a = tile.alloc : !in
    %acc = tile.alloc : !acc
    tile.fill %zero, %acc : !acc
    scf.for %k = %c0 to %n step %c32 {
      tile.copy %A[%c0, %k] to %a : !mat, !in
      tile.gemm %a, %a, %acc : !in, !in, !acc
    }
    tile.store %zero, %W[%c0] : !vec
    %bias = tile.alloc : !row
    tile.copy %W[%c0] to %bias : !vec, !row
    tile.parallel (%i, %j) in (32, 32) {
      %x = tile.load %acc[%i, %j] : !acc
      %w = tile.load %bias[%j] : !row
      %y = arith.addf %x, %w : f32
      tile.store %y, %acc[%i, %j] : !acc
    }
    tile.copy %acc to %C[%c0, %c0] : !acc, !out
  }
  return
}

// CHECK-LABEL: @a_bias_with_another_use_stays
// CHECK-NOT: ascend.from_bias
// CHECK:     tile.parallel
func.func @a_bias_with_another_use_stays(%A: !mat, %W: !vec, %C: !out, %n: index) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%b) in (%n) {
    %a = tile.alloc : !in
    %acc = tile.alloc : !acc
    tile.fill %zero, %acc : !acc
    scf.for %k = %c0 to %n step %c32 {
      tile.copy %A[%c0, %k] to %a : !mat, !in
      tile.gemm %a, %a, %acc : !in, !in, !acc
    }
    %bias = tile.alloc : !row
    tile.copy %W[%c0] to %bias : !vec, !row
    tile.parallel (%i, %j) in (32, 32) {
      %x = tile.load %acc[%i, %j] : !acc
      %w = tile.load %bias[%j] : !row
      %h = arith.addf %x, %w : f32
      %y = arith.mulf %h, %w : f32
      tile.store %y, %acc[%i, %j] : !acc
    }
    tile.copy %acc to %C[%c0, %c0] : !acc, !out
  }
  return
}

// CHECK-LABEL: @a_scale_on_the_way_to_bytes
// CHECK-NOT: tile.parallel
// CHECK:     tile.copy %acc to %Q[%c0, %c0] {tile.engine = "cube.fix", tile.relu, ascend.scale = 7.500000e-01 : f32}
func.func @a_scale_on_the_way_to_bytes(%A: !mat, %Q: !bytes, %n: index) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%b) in (%n) {
    %a = tile.alloc : !in
    %acc = tile.alloc : !acc
    tile.fill %zero, %acc : !acc
    scf.for %k = %c0 to %n step %c32 {
      tile.copy %A[%c0, %k] to %a : !mat, !in
      tile.gemm %a, %a, %acc : !in, !in, !acc
    }
    tile.parallel (%i, %j) in (32, 32) {
      %x = tile.load %acc[%i, %j] : !acc
      %s = arith.constant 0.75 : f32
      %h = arith.mulf %x, %s : f32
      %y = arith.maxnumf %h, %zero : f32
      tile.store %y, %acc[%i, %j] : !acc
    }
    tile.copy %acc to %Q[%c0, %c0] : !acc, !bytes
  }
  return
}

// CHECK-LABEL: @a_scale_with_too_many_bits_stays
// CHECK:     tile.parallel
// CHECK-NOT: ascend.scale
func.func @a_scale_with_too_many_bits_stays(%A: !mat, %Q: !bytes, %n: index) {
  %c0 = arith.constant 0 : index
  %c32 = arith.constant 32 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%b) in (%n) {
    %a = tile.alloc : !in
    %acc = tile.alloc : !acc
    tile.fill %zero, %acc : !acc
    scf.for %k = %c0 to %n step %c32 {
      tile.copy %A[%c0, %k] to %a : !mat, !in
      tile.gemm %a, %a, %acc : !in, !in, !acc
    }
    tile.parallel (%i, %j) in (32, 32) {
      %x = tile.load %acc[%i, %j] : !acc
      %s = arith.constant 0.3 : f32
      %y = arith.mulf %x, %s : f32
      tile.store %y, %acc[%i, %j] : !acc
    }
    // expected-remark @+1 {{Fixpipe keeps only 10 bits of a fraction}}
    tile.copy %acc to %Q[%c0, %c0] : !acc, !bytes
  }
  return
}

// A gemm spreads the scales into the table that Fixpipe takes. Without fast math they stay.
// CHECK-LABEL: @a_scale_for_each_column
// CHECK:     tile.gemm %scales_row, %scales_picker, %scales_pairs
// CHECK:     ascend.copy_nz(%scales_table, %scales_spread,
// CHECK:     ascend.fixpipe_columns(%C, %sum, %scales_table,
// CHECK:     tile.parallel
// CHECK-NOT: ascend.fixpipe_columns
func.func @a_scale_for_each_column(%Q: !bytes, %S: !vec, %C: !mat, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%b) in (%n) {
    %a = tile.alloc : !codes
    %sum = tile.alloc : !sum
    %scales = tile.alloc : !row
    %out = tile.alloc : !acc
    tile.copy %Q[%c0, %c0] to %a : !bytes, !codes
    tile.gemm %a, %a, %sum clear %true : !codes, !codes, !sum
    tile.copy %S[%c0] to %scales : !vec, !row
    tile.parallel (%i, %j) in (32, 32) {
      %x = tile.load %sum[%i, %j] : !sum
      %s = tile.load %scales[%j] : !row
      %f = arith.sitofp %x : i32 to f32
      %y = arith.mulf %f, %s fastmath<afn> : f32
      tile.store %y, %out[%i, %j] : !acc
    }
    tile.copy %out to %C[%c0, %c0] : !acc, !mat
  }
  tile.launch (%b) in (%n) {
    %a = tile.alloc : !codes
    %sum = tile.alloc : !sum
    %scales = tile.alloc : !row
    %out = tile.alloc : !acc
    tile.copy %Q[%c0, %c0] to %a : !bytes, !codes
    tile.gemm %a, %a, %sum clear %true : !codes, !codes, !sum
    tile.copy %S[%c0] to %scales : !vec, !row
    tile.parallel (%i, %j) in (32, 32) {
      %x = tile.load %sum[%i, %j] : !sum
      %s = tile.load %scales[%j] : !row
      %f = arith.sitofp %x : i32 to f32
      // expected-remark @+1 {{which needs fast math}}
      %y = arith.mulf %f, %s : f32
      tile.store %y, %out[%i, %j] : !acc
    }
    tile.copy %out to %C[%c0, %c0] : !acc, !mat
  }
  return
}

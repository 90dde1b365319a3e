// RUN: tile-opt %s -p 'tile-set-target{target=sm_90a},tile-specialise,tile-simplify,tile-split-live-ranges,tile-place,tile-infer-layout,tile-overlap-gemms' \
// RUN:   | filecheck %s
// RUN: tile-opt %s --target=sm_90a --remarks 2>&1 | filecheck %s --check-prefix=REMARK

!m = memref<64x512xf16>
!t = !tile.buf<64x64xf16, shared>
!w = !tile.buf<64x64xf16, fragment>
!c = !tile.buf<64x64xf32, fragment>

// Only the first part may clear the accumulator.
// CHECK-LABEL: @operand
// CHECK: tile.parallel ({{.*}}) in (64, 32)
// CHECK: tile.gemm %w_even, {{.*}} clear
// CHECK: tile.parallel (%{{.*}}, %[[J:.*]]) in (64, 32)
// CHECK: %[[AT:.*]] = arith.addi %[[J]], %{{.*}} : index
// CHECK: tile.load %a[%{{.*}}, %[[AT]]]
// CHECK: tile.store %{{.*}}, %w_odd[%{{.*}}, %[[J]]]
// CHECK: tile.gemm %w_odd, %{{[^ ]*}}, %c {
func.func @operand(%A: !m, %B: !m, %C: memref<64x64xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %end = arith.constant 512 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !t
    %b = tile.alloc : !t
    %w = tile.alloc : !w
    %c = tile.alloc : !c
    tile.fill %zero, %c : !c
    scf.for %k = %c0 to %end step %c64 {
      tile.copy %A[%c0, %k] to %a : !m, !t
      tile.copy %B[%c0, %k] to %b : !m, !t
      tile.parallel (%i, %j) in (64, 64) {
        %x = tile.load %a[%i, %j] : !t
        %y = arith.mulf %x, %x : f16
        tile.store %y, %w[%i, %j] : !w
      }
      tile.gemm %w, %b, %c {transpose_b} : !w, !t, !c
    }
    tile.copy %c to %C[%c0, %c0] : !c, memref<64x64xf32>
  }
  return
}

// The second loop's trips are unknown, so it stays as it is.
// CHECK-LABEL: @result
// CHECK: tile.gemm {{.*}}tile.stage = 0 : i64, tile.order = 1
// CHECK: tile.stage = 0 : i64, tile.order = 5
// CHECK: tile.gemm {{.*}}tile.stage = 0 : i64, tile.order = 4
// CHECK: tile.stage = 1 : i64, tile.order = 2
// CHECK: tile.gemm
// CHECK-NOT: tile.stage
// CHECK: return
// REMARK: using %part does not overlap this gemm, since the loop is not known to have an even number of trips
func.func @result(%A: !m, %C: memref<64x64xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !t
    %part = tile.alloc : !c
    %c = tile.alloc : !c
    tile.fill %zero, %c : !c
    scf.for %k = %c0 to %c8 step %c1 {
      %at = arith.muli %k, %c64 : index
      tile.copy %A[%c0, %at] to %a : !m, !t
      tile.gemm %a, %a, %part clear %true : !t, !t, !c
      tile.parallel (%i, %j) in (64, 64) {
        %x = tile.load %part[%i, %j] : !c
        %old = tile.load %c[%i, %j] : !c
        %new = arith.maxnumf %x, %old : f32
        tile.store %new, %c[%i, %j] : !c
      }
    }
    scf.for %k = %c0 to %n step %c1 {
      %at = arith.muli %k, %c64 : index
      tile.copy %A[%c0, %at] to %a : !m, !t
      tile.gemm %a, %a, %part clear %true : !t, !t, !c
      tile.parallel (%i, %j) in (64, 64) {
        %x = tile.load %part[%i, %j] : !c
        %old = tile.load %c[%i, %j] : !c
        %new = arith.maxnumf %x, %old : f32
        tile.store %new, %c[%i, %j] : !c
      }
    }
    tile.copy %c to %C[%c0, %c0] : !c, memref<64x64xf32>
  }
  return
}

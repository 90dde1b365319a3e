// RUN: tile-opt %s -p 'tile-set-target{target=sm_90a},tile-specialise,tile-simplify,tile-split-live-ranges,tile-split-gemms' \
// RUN:   | filecheck %s

!m = memref<?x64xf16>

// The longer side is halved, and both halves use one tile.
// CHECK-LABEL: @crowded
// CHECK: %[[P:.*]] = tile.alloc : !tile.buf<128x128xf32, fragment>
// CHECK: tile.gemm %{{.*}}, %b, %[[P]] clear
// CHECK: tile.gemm %{{.*}}, %b, %[[P]] clear
// CHECK: tile.parallel (%[[I:.*]], %[[J:.*]]) in (128, 128)
// CHECK: %[[ROW:.*]] = arith.addi %[[I]],
// CHECK: tile.load %[[P]][%[[I]], %[[J]]]
// CHECK: tile.load %c[%[[ROW]], %[[J]]]
func.func @crowded(%A: !m, %C: memref<?x?xf32>, %n: index, %scale: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %true = arith.constant true
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !tile.buf<256x64xf16, shared>
    %b = tile.alloc : !tile.buf<128x64xf16, shared>
    %p = tile.alloc : !tile.buf<256x128xf32, fragment>
    %c = tile.alloc : !tile.buf<256x128xf32, fragment>
    tile.fill %zero, %c : !tile.buf<256x128xf32, fragment>
    scf.for %k = %c0 to %n step %c1 {
      tile.copy %A[%k, %c0] to %a : !m, !tile.buf<256x64xf16, shared>
      tile.copy %A[%k, %c0] to %b : !m, !tile.buf<128x64xf16, shared>
      tile.gemm %a, %b, %p clear %true {transpose_b} : !tile.buf<256x64xf16, shared>, !tile.buf<128x64xf16, shared>, !tile.buf<256x128xf32, fragment>
      tile.parallel (%i, %j) in (256, 128) {
        %x = tile.load %p[%i, %j] : !tile.buf<256x128xf32, fragment>
        %y = tile.load %c[%i, %j] : !tile.buf<256x128xf32, fragment>
        %z = math.fma %x, %scale, %y : f32
        tile.store %z, %c[%i, %j] : !tile.buf<256x128xf32, fragment>
      }
    }
    tile.copy %c to %C[%c0, %c0] : !tile.buf<256x128xf32, fragment>, memref<?x?xf32>
  }
  return
}

// CHECK-LABEL: @roomy
// CHECK-NOT: tile.slice
func.func @roomy(%A: !m, %C: memref<?x?xf32>, %n: index, %scale: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %true = arith.constant true
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !tile.buf<128x64xf16, shared>
    %b = tile.alloc : !tile.buf<128x64xf16, shared>
    %p = tile.alloc : !tile.buf<128x128xf32, fragment>
    %c = tile.alloc : !tile.buf<128x128xf32, fragment>
    tile.fill %zero, %c : !tile.buf<128x128xf32, fragment>
    scf.for %k = %c0 to %n step %c1 {
      tile.copy %A[%k, %c0] to %a : !m, !tile.buf<128x64xf16, shared>
      tile.copy %A[%k, %c0] to %b : !m, !tile.buf<128x64xf16, shared>
      tile.gemm %a, %b, %p clear %true {transpose_b} : !tile.buf<128x64xf16, shared>, !tile.buf<128x64xf16, shared>, !tile.buf<128x128xf32, fragment>
      tile.parallel (%i, %j) in (128, 128) {
        %x = tile.load %p[%i, %j] : !tile.buf<128x128xf32, fragment>
        %y = tile.load %c[%i, %j] : !tile.buf<128x128xf32, fragment>
        %z = math.fma %x, %scale, %y : f32
        tile.store %z, %c[%i, %j] : !tile.buf<128x128xf32, fragment>
      }
    }
    tile.copy %c to %C[%c0, %c0] : !tile.buf<128x128xf32, fragment>, memref<?x?xf32>
  }
  return
}

// CHECK-LABEL: @used_again
// CHECK-NOT: tile.slice
func.func @used_again(%A: !m, %C: memref<?x?xf32>, %n: index, %scale: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %true = arith.constant true
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !tile.buf<256x64xf16, shared>
    %b = tile.alloc : !tile.buf<128x64xf16, shared>
    %p = tile.alloc : !tile.buf<256x128xf32, fragment>
    %c = tile.alloc : !tile.buf<256x128xf32, fragment>
    tile.fill %zero, %c : !tile.buf<256x128xf32, fragment>
    scf.for %k = %c0 to %n step %c1 {
      tile.copy %A[%k, %c0] to %a : !m, !tile.buf<256x64xf16, shared>
      tile.copy %A[%k, %c0] to %b : !m, !tile.buf<128x64xf16, shared>
      tile.gemm %a, %b, %p clear %true {transpose_b} : !tile.buf<256x64xf16, shared>, !tile.buf<128x64xf16, shared>, !tile.buf<256x128xf32, fragment>
      tile.parallel (%i, %j) in (256, 128) {
        %x = tile.load %p[%i, %j] : !tile.buf<256x128xf32, fragment>
        %y = tile.load %c[%i, %j] : !tile.buf<256x128xf32, fragment>
        %z = math.fma %x, %scale, %y : f32
        tile.store %z, %c[%i, %j] : !tile.buf<256x128xf32, fragment>
      }
      tile.copy %p to %C[%k, %c0] : !tile.buf<256x128xf32, fragment>, memref<?x?xf32>
    }
    tile.copy %c to %C[%c0, %c0] : !tile.buf<256x128xf32, fragment>, memref<?x?xf32>
  }
  return
}

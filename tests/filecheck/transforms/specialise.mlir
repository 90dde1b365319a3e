// RUN: tile-opt %s -p 'tile-set-target{target=sm_80},tile-specialise' | filecheck %s --check-prefixes=CHECK,CUDA
// RUN: tile-opt %s -p 'tile-set-target{target=dav-2201},tile-specialise' | filecheck %s --check-prefixes=CHECK,ASCEND

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!v = memref<?xf32>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>

// Only a chip whose fast copies need alignment gets two variants for that.
// CHECK-LABEL: func.func @wide_copies(
// CUDA: %X_regular = tile.is_regular(%X) {alignment = 16 : i64}
// CUDA: %Y_regular = tile.is_regular(%Y)
// CUDA: %[[BOTH:.*]] = arith.andi %X_regular, %Y_regular
// CUDA: scf.if %[[BOTH]] {
// CUDA: } {tile.variant = "fast", tile.aligned = array<i64: 0, 1>}
// CUDA-NEXT: } else {
// CUDA: } {tile.variant = "general"}
// ASCEND-NOT: tile.variant
func.func @wide_copies(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %c : !h, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// A memref that no copy could move in wide pieces does not decide the variant.
// CHECK-LABEL: func.func @unaligned_column(
// CHECK-NOT: tile.is_regular(%X)
// CUDA: tile.aligned = array<i64: 1>
func.func @unaligned_column(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.copy %X[%c0, %block] to %c : !h, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// A check that can never hold is not made.
// CHECK-LABEL: func.func @odd_static_rows(
// CHECK-NOT: tile.variant
func.func @odd_static_rows(%Y: memref<?x65xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    tile.copy %c to %Y[%block, %c0] : !acc, memref<?x65xf32>
  }
  return
}

// A regular memref is not empty, so the fast variant's loop has trips.
// CHECK-LABEL: func.func @gemm_has_terms(
// CHECK: tile.is_regular(%X)
// CHECK: tile.variant = "fast", tile.aligned = array<i64: 0
func.func @gemm_has_terms(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %K = memref.dim %X, %c0 : !h
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %K step %c64 {
      tile.copy %X[%k, %block] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// A host cannot compute in f16, so that moves into the kernel. Other arithmetic stays.
// CHECK-LABEL: func.func @host_f16(
// CHECK-NOT: f16 to f32
// CHECK: %twice = arith.addf %full, %full
// CHECK-NEXT: tile.launch
// CHECK-NEXT: arith.mulf %half, %half : f16
// CHECK-NEXT: arith.extf
func.func @host_f16(%Y: !v, %half: f16, %full: f32, %n: index) {
  %square = arith.mulf %half, %half : f16
  %wide = arith.extf %square : f16 to f32
  %twice = arith.addf %full, %full : f32
  tile.launch (%block) in (%n) {
    tile.store %wide, %Y[%block] : !v
    tile.store %twice, %Y[%block] {add} : !v
  }
  return
}

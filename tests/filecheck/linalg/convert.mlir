// RUN: tile-opt %S/../../../examples/linalg/linear_gelu.mlir -p tile-from-linalg | tile-opt | filecheck %s --check-prefix=LINEAR
// RUN: tile-opt %S/../../../examples/linalg/linear_gelu.mlir -p 'tile-from-linalg{tile-m=64 tile-n=256 tile-k=32}' \
// RUN:   | filecheck %s --check-prefix=SIZES
// RUN: tile-opt %S/../../../examples/linalg/rmsnorm.mlir -p tile-from-linalg | filecheck %s --check-prefix=NORM
// RUN: tile-opt %s -p 'tile-from-linalg{target=sm_90a}' | filecheck %s --check-prefixes=CHECK,HOPPER
// RUN: tile-opt %s -p 'tile-set-target{target=dav-2201},tile-from-linalg' | filecheck %s --check-prefixes=CHECK,ASCEND
// RUN: not tile-opt %s -p 'tile-from-linalg{tile-k=0}' 2>&1 | filecheck %s --check-prefix=ZERO

// LINEAR: @linear_gelu(%X: memref<?x?xf16>, %W: memref<?x?xf16>, %Bias: memref<?xf32>, %result: memref<?x?xf16>) {
// LINEAR: cf.assert %{{.*}}, "dimension 1 of %X must equal dimension 1 of %W"
// LINEAR: tile.launch
// LINEAR: scf.for
// LINEAR: tile.gemm %X_tile, %W_tile, %product {transpose_b}
// LINEAR: tile.parallel (%i, %j) in (128, 256)
// LINEAR: math.erf
// LINEAR: tile.copy %product to %result
// LINEAR-NOT: tile.launch

// SIZES: tile.gemm {{.*}} !tile.buf<64x32xf16, shared>, !tile.buf<256x32xf16, shared>, !tile.buf<64x256xf32, fragment>

// A row of unknown width is read twice, in pieces.
// NORM-NOT: memref.alloc
// NORM: tile.launch
// NORM: scf.for
// NORM: tile.reduce add
// NORM: scf.for
// NORM: math.rsqrt
// NORM: tile.copy %{{.*}} to %Y
// NORM-NOT: tile.launch

// ZERO: error: the option 'tile-k' of tile-from-linalg is 1 to 4096, not 0

// A row that fits a tile is read once, and its exponentials are computed once.
// CHECK-LABEL: @softmax
// CHECK-NOT: scf.for
// CHECK: tile.copy %X
// CHECK-NOT: tile.copy
// CHECK: math.exp
// CHECK-NOT: math.exp
// CHECK: tile.copy %{{.*}} to %X
func.func @softmax(%X: memref<?x1024xf16>) {
  linalg.softmax dimension(1) ins(%X : memref<?x1024xf16>) outs(%X : memref<?x1024xf16>)
  return
}

// Ascend's UB holds less than an SM's registers.
// CHECK-LABEL: @many_inputs
// HOPPER: tile.parallel (%i) in (4096)
// ASCEND: tile.parallel (%i) in (2048)
!v = tensor<65536xf32>
func.func @many_inputs(%a: !v, %b: !v, %c: !v, %d: !v, %e: !v, %f: !v) -> !v {
  %0 = math.fma %a, %b, %c : !v
  %1 = math.fma %0, %d, %e : !v
  %2 = linalg.add ins(%1, %f : !v, !v) outs(%f : !v) -> !v
  return %2 : !v
}

// A tile program is left alone.
// CHECK-LABEL: @tiles
// CHECK-NEXT: tile.launch (%block) in (%count)
func.func @tiles(%count: index) {
  tile.launch (%block) in (%count) {}
  return
}

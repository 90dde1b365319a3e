// RUN: tile-opt %s --target=dav-2201 --emit=source --split-input-file --verify-diagnostics

!a = !tile.buf<32x32xf16, l0a>
!b = !tile.buf<32x32xf16, l0b>
!c = !tile.buf<32x32xf32, l0c>

func.func @both_orientations(%X: memref<32x32xf16>, %Y: memref<32x32xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %c = tile.alloc : !c
    tile.copy %X[%c0, %c0] to %a : memref<32x32xf16>, !a
    tile.copy %X[%c0, %c0] to %b : memref<32x32xf16>, !b
    // expected-error @+1 {{%a is multiplied both as it is and transposed}}
    tile.gemm %a, %b, %c clear %true : !a, !b, !c
    tile.gemm %a, %b, %c {transpose_a} : !a, !b, !c
    tile.copy %c to %Y[%block, %c0] : !c, memref<32x32xf32>
  }
  return
}

// -----

!t = !tile.buf<32x32xf16, l1>
!part = !tile.buf<32x8xf16, l1>
!c = !tile.buf<32x32xf32, fragment>

func.func @half_a_fractal(%X: memref<32x32xf16>, %Y: memref<32x32xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %t = tile.alloc : !t
    %c = tile.alloc : !c
    tile.copy %X[%c0, %c0] to %t : memref<32x32xf16>, !t
    %part = tile.slice %t[%c0, %c0] : !t to !part
    // expected-error @+1 {{a slice of %t must be a multiple of 16 columns wide or end with the tile, not 8}}
    tile.copy %X[%block, %c0] to %part : memref<32x32xf16>, !part
    tile.gemm %t, %t, %c clear %true : !t, !t, !c
    tile.copy %c to %Y[%block, %c0] : !c, memref<32x32xf32>
  }
  return
}

// -----

module attributes {tile.target = "dav-2201"} {
  func.func @no_address(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "vector" {
        // expected-error @+1 {{in a kernel, %t needs a tile.address}}
        %t = tile.alloc : !tile.buf<8xf32, ub>
      }
    } {tile.kernel = "kernel"}
    return
  }
}

// -----

module attributes {tile.target = "dav-2201"} {
  func.func @past_the_end(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "cube" {
        // expected-error @+1 {{%t takes bytes 65024..66048 of l0a, but must start on a multiple of 32 and end within 65536}}
        %t = tile.alloc {tile.address = 65024} : !tile.buf<16x32xf16, l0a>
      }
    } {tile.kernel = "kernel"}
    return
  }
}

// -----

module attributes {tile.target = "dav-2201"} {
  func.func @no_role(%n: index) {
    tile.launch (%block) in (%n) {
      // expected-error @+1 {{in a kernel, ascend.hf32 must be inside a tile.role "cube"}}
      ascend.hf32()
    } {tile.kernel = "kernel"}
    return
  }
}

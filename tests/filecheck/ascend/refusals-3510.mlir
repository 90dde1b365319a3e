// RUN: tile-opt %s --target=dav-3510 --emit=source --split-input-file --verify-diagnostics

func.func @no_atomic_fp8(%X: memref<32xf8E5M2>, %n: index) {
  tile.launch (%block) in (%n) {
    %t = tile.alloc : !tile.buf<32xf8E5M2, shared>
    tile.copy %X[%block] to %t : memref<32xf8E5M2>, !tile.buf<32xf8E5M2, shared>
    // expected-error @+1 {{dav-3510 has no atomic add of f8E5M2}}
    tile.copy %t to %X[%block] {add} : !tile.buf<32xf8E5M2, shared>, memref<32xf8E5M2>
  }
  return
}

// -----

!t = !tile.buf<32xf32, shared>

func.func @ignored_hints(%X: memref<32xf32>, %Y: memref<32xf32>, %n: index) {
  tile.launch (%block) in (%n) {
    %t = tile.alloc : !t
    // expected-remark @+1 {{the hint cache = "keep" is ignored, since L2 holds every copy's data by default}}
    tile.copy %X[%block] to %t {cache = "keep"} : memref<32xf32>, !t
    // expected-remark @+1 {{the hint cache = "stream" is ignored, since L2 may hold other accesses of this launch to %Y}}
    tile.copy %t to %Y[%block] {add, cache = "stream"} : !t, memref<32xf32>
  }
  return
}

// RUN: tile-opt %s --target=sm_90a --split-input-file --verify-diagnostics

!t = !tile.buf<64xf32, shared>
func.func @unknown_policy(%X: memref<64xf32>, %Y: memref<64xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %t = tile.alloc : !t
    // expected-remark @+1 {{the hint cache = "forever" is ignored, since it is neither "keep" nor "stream"}}
    tile.copy %X[%c0] to %t {cache = "forever"} : memref<64xf32>, !t
    tile.copy %t to %Y[%c0] {add, cache = "keep"} : !t, memref<64xf32>
  }
  return
}

// -----

!t = !tile.buf<63xf32, fragment>
func.func @single_elements(%X: memref<63xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %t = tile.alloc : !t
    tile.fill %one, %t : !t
    // expected-remark @+2 {{this copy is done element by element}}
    // expected-remark @+1 {{the hint cache = "keep" is ignored, since this copy is done element by element}}
    tile.copy %t to %X[%c0] {add, cache = "keep"} : !t, memref<63xf32>
  }
  return
}

// -----

!t = !tile.buf<65536xf32, fragment>
func.func @large_fragment(%X: memref<65536xf32>, %Y: memref<65536xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-remark @+1 {{registers may spill to memory: a thread needs about 292 and has 255 (%t takes 256}}
  tile.launch (%block) in (%c1) {
    %t = tile.alloc : !t
    tile.copy %X[%c0] to %t : memref<65536xf32>, !t
    tile.copy %t to %Y[%c0] : !t, memref<65536xf32>
  }
  return
}

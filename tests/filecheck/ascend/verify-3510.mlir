// RUN: tile-opt %s --emit=source --split-input-file --verify-diagnostics

module attributes {tile.target = "dav-3510"} {
  func.func @by_hand(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "cube" {
        %t = tile.alloc {tile.address = 0} : !tile.buf<32x32xi8, l1>
        %a = tile.alloc {tile.address = 0} : !tile.buf<32x32xi8, l0a>
        // expected-error @+1 {{'down' of ascend.load_block is a multiple of 2, not 1}}
        ascend.load_block(%a, %t) {down = 1, across = 1, src_stride = 2, dst_stride = 2, transpose}
      }
    } {tile.kernel = "kernel"}
    return
  }
}

// -----

module attributes {tile.target = "dav-2201"} {
  func.func @by_hand(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "cube" {
        %t = tile.alloc {tile.address = 0} : !tile.buf<32x32xi8, l1>
        %a = tile.alloc {tile.address = 0} : !tile.buf<32x32xi8, l0a>
        // expected-error @+1 {{dav-2201 has no LoadData2DParamsV2}}
        ascend.load_block(%a, %t) {down = 2, across = 1, src_stride = 2, dst_stride = 2, transpose}
      }
    } {tile.kernel = "kernel"}
    return
  }
}

// -----

module attributes {tile.target = "dav-3510"} {
  func.func @by_hand(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "cube" {
        %a = tile.alloc {tile.address = 0} : !tile.buf<16x16xf16, l0a>
        %zero = arith.constant 0.0 : f16
        // expected-error @+1 {{dav-3510 has no Fill of l0a}}
        ascend.fill_blocks(%a, %zero) {repeats = 1, blocks = 1, gap = 0}
      }
    } {tile.kernel = "kernel"}
    return
  }
}

// -----

module attributes {tile.target = "dav-2201"} {
  func.func @by_hand(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "cube" {
        %c = tile.alloc {tile.address = 0} : !tile.buf<16x16xf32, l0c>
        %u = tile.alloc {tile.address = 0} : !tile.buf<16x16xf32, ub>
        // expected-error @+1 {{dav-2201 has no path from l0c to ub}}
        ascend.fixpipe_to_ub(%u, %c) {rows = 8, columns = 16, pitch = 16, height = 16, second_row = 8}
      }
    } {tile.kernel = "kernel"}
    return
  }
}

// -----

module attributes {tile.target = "dav-2201"} {
  func.func @by_hand(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "vector" {
        // expected-error @+1 {{dav-2201 has no cross-core wait for a single pipe}}
        ascend.cross_wait(%block) {pipe = "V"}
      }
    } {tile.kernel = "kernel"}
    return
  }
}

// -----

module attributes {tile.target = "dav-2201"} {
  func.func @by_hand(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "vector" {
        // expected-error @+1 {{dav-2201 has no pipe locks}}
        ascend.lock(%block) {pipe = "V"}
      }
    } {tile.kernel = "kernel"}
    return
  }
}

// -----

func.func @reserved_lock(%n: index) {
  tile.launch (%block) in (%n) {
    %id = arith.constant 28 : i32
    // expected-error @+1 {{'id' of ascend.unlock is from 0 to 27, not 28}}
    ascend.unlock(%id) {pipe = "S"}
  }
  return
}

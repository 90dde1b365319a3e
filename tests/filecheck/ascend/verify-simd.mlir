// RUN: tile-opt %s --emit=source --split-input-file --verify-diagnostics

module attributes {tile.target = "dav-3510"} {
  func.func @by_hand(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "vector" {
        %t = tile.alloc {tile.address = 0} : !tile.buf<128xf32, ub>
        tile.parallel (%once) in (1) {
          %c0 = arith.constant 0 : i32
          %x = ascend.reg_load(%t, %c0) : vector<64xf32>
          %i = ascend.reg(%c0) {function = "Arange"} : vector<64xi32>
          // expected-error @+1 {{there is no Exp from (vector<64xi32>) to vector<64xi32>}}
          %y = ascend.reg(%i) {function = "Exp"} : vector<64xi32>
        } {ascend.simd}
      }
    } {tile.kernel = "kernel"}
    return
  }
}

// -----

module attributes {tile.target = "dav-3510"} {
  func.func @by_hand(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "vector" {
        %t = tile.alloc {tile.address = 0} : !tile.buf<128xf32, ub>
        tile.parallel (%once) in (1) {
          %c0 = arith.constant 0 : i32
          %x = ascend.reg_load(%t, %c0) : vector<64xf32>
          // expected-error @+1 {{the mode of this Compare is LT or LE or GT or GE or EQ, not absent}}
          %y = ascend.reg(%x, %x) {function = "Compare"} : vector<64xi1>
        } {ascend.simd}
      }
    } {tile.kernel = "kernel"}
    return
  }
}

// -----

module attributes {tile.target = "dav-3510"} {
  func.func @by_hand(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "vector" {
        %t = tile.alloc {tile.address = 0} : !tile.buf<128xf32, ub>
        tile.parallel (%once) in (1) {
          %c0 = arith.constant 0 : i32
          %x = ascend.reg_load(%t, %c0) : vector<64xf32>
          // expected-error @+1 {{a register has 64 or 128 lanes in 256 bytes, so it is no vector<128xf32>}}
          %y = ascend.reg_load(%t, %c0) : vector<128xf32>
        } {ascend.simd}
      }
    } {tile.kernel = "kernel"}
    return
  }
}

// -----

module attributes {tile.target = "dav-3510"} {
  func.func @by_hand(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "vector" {
        %t = tile.alloc {tile.address = 0} : !tile.buf<128xf32, ub>
        tile.parallel (%once) in (1) {
          %c0 = arith.constant 0 : i32
          %x = ascend.reg_load(%t, %c0) : vector<64xf32>
          %c1 = arith.constant 1 : i32
          // expected-error @+1 {{ascend.reg_store starts on 32 bytes, not at byte 4}}
          ascend.reg_store(%t, %c1, %x)
        } {ascend.simd}
      }
    } {tile.kernel = "kernel"}
    return
  }
}

// -----

module attributes {tile.target = "dav-3510"} {
  func.func @by_hand(%n: index) {
    tile.launch (%block) in (%n) {
      tile.role "vector" {
        %t = tile.alloc {tile.address = 0} : !tile.buf<128xf32, ub>
        tile.parallel (%once) in (1) {
          %c0 = arith.constant 0 : i32
          %x = ascend.reg_load(%t, %c0) : vector<64xf32>
          %one = arith.constant 1.0 : f32
          // expected-error @+1 {{a SIMD function has loops, register calls and sums of i32, but no arith.addf}}
          %y = arith.addf %one, %one : f32
        } {ascend.simd}
      }
    } {tile.kernel = "kernel"}
    return
  }
}

// -----

func.func @outside_a_function(%n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @+1 {{ascend.reg_barrier belongs in a tile.parallel that has ascend.simd}}
    ascend.reg_barrier()
  }
  return
}

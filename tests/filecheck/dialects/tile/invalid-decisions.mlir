// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @on_a_tile_op(%n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @+1 {{'tile.address' takes an integer, not "low"}}
    %x = tile.alloc {tile.address = "low"} : !tile.buf<8xf32, shared>
  }
  return
}

// -----

func.func @on_a_loop(%n: index) {
  // expected-error @+1 {{'tile.unroll' takes no value, not false}}
  scf.for %i = %n to %n step %n {
  } {tile.unroll = false}
  return
}

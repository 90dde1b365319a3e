// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @outside(%n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @+1 {{tile.sync_threads must be inside a tile.threads}}
    tile.sync_threads()
  }
  return
}

// -----

func.func @tile_op(%n: index) {
  tile.launch (%block) in (%n) {
    tile.threads (%t) in (32) {
      // expected-error @+1 {{tile.alloc cannot be inside a tile.threads}}
      %x = tile.alloc : !tile.buf<4xf32, shared>
    }
  }
  return
}

// -----

func.func @too_many(%n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @+1 {{tile.threads has 1 to 1024 threads, not 2048}}
    tile.threads (%t) in (2048) {
    }
  }
  return
}

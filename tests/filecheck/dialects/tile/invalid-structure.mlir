// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @f(%n: index) {
  // expected-error @+1 {{a grid has 1 to 3 dimensions, not 4}}
  tile.launch (%x, %y, %z, %w) in (%n, %n, %n, %n) {}
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{a grid has 1 to 3 dimensions, not 0}}
  tile.launch () in () {}
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{tile.launch needs one coordinate for each size, but has 1 for 2}}
  tile.launch (%x) in (%n, %n) {}
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{the coordinates of tile.launch have type index, not i32}}
  "tile.launch"(%n) ({
  ^bb0(%x: i32):
    "gpu.yield"() : () -> ()
  }) : (index) -> ()
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{unknown attribute 'thread' on tile.launch; did you mean 'threads'?}}
  tile.launch (%x) in (%n) {} {thread = 128}
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{tile.alloc must be inside a tile.launch}}
  %t = tile.alloc : !tile.buf<4x8xf32, shared>
  return
}

// -----

func.func @f(%X: memref<f32>) {
  // expected-error @+1 {{tile.load must be inside a tile.launch}}
  %v = tile.load %X[] : memref<f32>
  return
}

// -----

func.func @nested_launch(%n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{tile.launch belongs in a func.func, not in a tile.launch}}
    tile.launch (%x) in (%n) {}
  }
  return
}

// -----

func.func @nested_parallel(%n: index) {
  tile.launch (%b) in (%n) {
    tile.parallel (%i) in (4) {
      // expected-error @+1 {{tile.parallel cannot be inside a tile.parallel}}
      tile.parallel (%j) in (4) {}
    }
  }
  return
}

// -----

func.func @fill_in_parallel(%v: f32, %c: i1, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    tile.parallel (%i) in (4) {
      scf.if %c {
        // expected-error @+1 {{tile.fill cannot be inside a tile.parallel, whose body works on single elements}}
        tile.fill %v, %t : !tile.buf<4x8xf32, shared>
      }
    }
  }
  return
}

// -----

func.func @dynamic_extent(%n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{the sizes of a tile.parallel are integer literals}}
    tile.parallel (%i) in (%n) {}
  }
  return
}

// -----

func.func @empty_extent(%n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{every size of a tile.parallel must be at least 1, but the sizes are 0}}
    tile.parallel (%i) in (0) {}
  }
  return
}

// -----

func.func @coordinates(%n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{tile.parallel needs one coordinate for each size, but has 2 for 1}}
    tile.parallel (%i, %j) in (4) {}
  }
  return
}

// -----

func.func @misspelt_hint(%n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{unknown attribute 'tile.stagse' on scf.for; did you mean 'tile.stages'?}}
    scf.for %k = %b to %n step %n {} {tile.stagse = 2}
  }
  return
}

// -----

func.func @no_attributes(%n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{unknown attribute 'zeroed' on tile.alloc; it takes none}}
    %t = tile.alloc {zeroed} : !tile.buf<4x8xf32, shared>
  }
  return
}

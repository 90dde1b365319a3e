// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @few_indices(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{%t has rank 2, so it takes 2 indices, not 1}}
    %v = tile.load %t[%b] : !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @past_the_end(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    %at = arith.constant 8 : index
    // expected-error @+1 {{tile.load reaches index 8 in dimension 1 of %t, outside its shape 4x8}}
    %v = tile.load %t[%b, %at] : !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @negative(%v: f32, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    %at = arith.constant -1 : index
    // expected-error @+1 {{tile.store reaches index -1 in dimension 0 of %t, outside its shape 4x8}}
    tile.store %v, %t[%at, %b] : !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @swapped(%v: f32, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    tile.parallel (%i, %j) in (4, 8) {
      // expected-error @+1 {{tile.store reaches index 7 in dimension 0 of %t, outside its shape 4x8}}
      tile.store %v, %t[%j, %i] : !tile.buf<4x8xf32, shared>
    }
  }
  return
}

// -----

func.func @add_to_tile(%v: f32, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{'add' applies only to a store into a memref, but %t is a tile}}
    tile.store %v, %t[%b, %b] {add} : !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @load_scalar(%n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{expected a tile or a memref, but %n is index}}
    %v = tile.load %n[%b] : index
  }
  return
}

// -----

func.func @fill_type(%v: f16, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{%v has type f16, but is used as f32}}
    tile.fill %v, %t : !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @generic_fill_type(%v: f16, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{%t holds f32, but %v is f16}}
    "tile.fill"(%v, %t) : (f16, !tile.buf<4x8xf32, shared>) -> ()
  }
  return
}

// -----

func.func @slice_outside(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    %at = arith.constant 5 : index
    // expected-error @+1 {{tile.slice reaches index 8 in dimension 1 of %t, outside its shape 4x8}}
    %v = tile.slice %t[%b, %at] : !tile.buf<4x8xf32, shared> to !tile.buf<4x4xf32, shared>
  }
  return
}

// -----

func.func @slice_too_large(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{tile.slice reaches index 7 in dimension 0 of %t}}
    %v = tile.slice %t[%b, %b] : !tile.buf<4x8xf32, shared> to !tile.buf<8x4xf32, shared>
  }
  return
}

// -----

func.func @slice_scope(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{a slice keeps its tile's element type and scope, f32 in shared, but this one is f32 in fragment}}
    %v = tile.slice %t[%b, %b] : !tile.buf<4x8xf32, shared> to !tile.buf<4x4xf32, fragment>
  }
  return
}

// -----

func.func @slice_rank(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{a slice of a tile of rank 2 cannot have rank 3}}
    %v = tile.slice %t[%b, %b] : !tile.buf<4x8xf32, shared> to !tile.buf<1x4x4xf32, shared>
  }
  return
}

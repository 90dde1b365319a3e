// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @axis(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %v = tile.alloc : !tile.buf<4x8xf32, shared>
    %i = tile.alloc : !tile.buf<4x8xi32, shared>
    // expected-error @+1 {{%x has axes 0 to 1, but 'axis' is 2}}
    tile.sort %x, %v, %i {axis = 2} : !tile.buf<4x8xf32, shared>, !tile.buf<4x8xf32, shared>, !tile.buf<4x8xi32, shared>
  }
  return
}

// -----

func.func @longer(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %v = tile.alloc : !tile.buf<4x9xf32, shared>
    %i = tile.alloc : !tile.buf<4x9xi32, shared>
    // expected-error @+1 {{a sort keeps the shape 4x8, or fewer elements along axis 1, but %v is 4x9}}
    tile.sort %x, %v, %i {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4x9xf32, shared>, !tile.buf<4x9xi32, shared>
  }
  return
}

// -----

func.func @other_axis(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %v = tile.alloc : !tile.buf<2x8xf32, shared>
    %i = tile.alloc : !tile.buf<2x8xi32, shared>
    // expected-error @+1 {{a sort keeps the shape 4x8, or fewer elements along axis 1, but %v is 2x8}}
    tile.sort %x, %v, %i {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<2x8xf32, shared>, !tile.buf<2x8xi32, shared>
  }
  return
}

// -----

func.func @element(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %v = tile.alloc : !tile.buf<4x8xf16, shared>
    %i = tile.alloc : !tile.buf<4x8xi32, shared>
    // expected-error @+1 {{a sort keeps the element type, f32, but %v holds f16}}
    tile.sort %x, %v, %i {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4x8xf16, shared>, !tile.buf<4x8xi32, shared>
  }
  return
}

// -----

func.func @unsigned_floats(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %v = tile.alloc : !tile.buf<4x8xf32, shared>
    %i = tile.alloc : !tile.buf<4x8xi32, shared>
    // expected-error @+1 {{'unsigned' applies only to integers, not f32}}
    tile.sort %x, %v, %i {axis = 1, unsigned} : !tile.buf<4x8xf32, shared>, !tile.buf<4x8xf32, shared>, !tile.buf<4x8xi32, shared>
  }
  return
}

// -----

func.func @indices_shape(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %v = tile.alloc : !tile.buf<4x2xf32, shared>
    %i = tile.alloc : !tile.buf<4x8xi32, shared>
    // expected-error @+1 {{a sort's indices have the shape of its values, 4x2, but %i is 4x8}}
    tile.sort %x, %v, %i {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4x2xf32, shared>, !tile.buf<4x8xi32, shared>
  }
  return
}

// -----

func.func @indices_type(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %v = tile.alloc : !tile.buf<4x8xf32, shared>
    %i = tile.alloc : !tile.buf<4x8xi8, shared>
    // expected-error @+1 {{a sort's indices are i32 or i64, but %i holds i8}}
    tile.sort %x, %v, %i {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4x8xf32, shared>, !tile.buf<4x8xi8, shared>
  }
  return
}

// -----

func.func @misspelt(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %v = tile.alloc : !tile.buf<4x8xf32, shared>
    %i = tile.alloc : !tile.buf<4x8xi32, shared>
    // expected-error @+1 {{unknown attribute 'decending' on tile.sort; did you mean 'descending'?}}
    tile.sort %x, %v, %i {axis = 1, decending} : !tile.buf<4x8xf32, shared>, !tile.buf<4x8xf32, shared>, !tile.buf<4x8xi32, shared>
  }
  return
}

// -----

func.func @no_axis(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %v = tile.alloc : !tile.buf<4x8xf32, shared>
    %i = tile.alloc : !tile.buf<4x8xi32, shared>
    // expected-error @+1 {{tile.sort needs an axis}}
    tile.sort %x, %v, %i {descending} : !tile.buf<4x8xf32, shared>, !tile.buf<4x8xf32, shared>, !tile.buf<4x8xi32, shared>
  }
  return
}

// -----

func.func @one_tile(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<8xi32, shared>
    // expected-error @+1 {{a sort's values and indices need two tiles, but both go to %x}}
    tile.sort %x, %x, %x {axis = 0} : !tile.buf<8xi32, shared>, !tile.buf<8xi32, shared>, !tile.buf<8xi32, shared>
  }
  return
}

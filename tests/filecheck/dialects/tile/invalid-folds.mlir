// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @scan_axis(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{%x has axes 0 to 1, but 'axis' is 2}}
    tile.scan add %x, %x {axis = 2} : !tile.buf<4x8xf32, shared>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @scan_shape(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %y = tile.alloc : !tile.buf<4x4xf32, shared>
    // expected-error @+1 {{a scan keeps the shape, but %x is 4x8 and %y is 4x4}}
    tile.scan add %x, %y {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4x4xf32, shared>
  }
  return
}

// -----

func.func @scan_class(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %i = tile.alloc : !tile.buf<4x8xi32, shared>
    // expected-error @+1 {{a scan goes from floats to floats or from integers to integers, not from f32 to i32}}
    tile.scan add %x, %i {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4x8xi32, shared>
  }
  return
}

// -----

func.func @count(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %i = tile.alloc : !tile.buf<4x8xi32, shared>
    %r = tile.alloc : !tile.buf<4xf32, shared>
    // expected-error @+1 {{each source needs one destination, but 2 have 1}}
    tile.multi_reduce %x, %i to %r {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4x8xi32, shared>, !tile.buf<4xf32, shared> (%a: f32, %b: f32) {
      gpu.yield %a : f32
    }
  }
  return
}

// -----

func.func @source_shapes(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %y = tile.alloc : !tile.buf<4x4xf32, shared>
    %r = tile.alloc : !tile.buf<4xf32, shared>
    %s = tile.alloc : !tile.buf<4xf32, shared>
    // expected-error @+1 {{the sources of tile.multi_reduce have one shape, but %x is 4x8 and %y is 4x4}}
    tile.multi_reduce %x, %y to %r, %s {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4x4xf32, shared>, !tile.buf<4xf32, shared>, !tile.buf<4xf32, shared> (%a: f32, %b: f32) {
      gpu.yield %a : f32
    }
  }
  return
}

// -----

func.func @dest_shape(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %r = tile.alloc : !tile.buf<4xf32, shared>
    // expected-error @+1 {{reducing 4x8 along axis 0 gives the shape 8, but %r has the shape 4}}
    tile.multi_reduce %x to %r {axis = 0} : !tile.buf<4x8xf32, shared>, !tile.buf<4xf32, shared> (%a: f32, %b: f32) {
      gpu.yield %a : f32
    }
  }
  return
}

// -----

func.func @dest_type(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %k = tile.alloc : !tile.buf<4xi32, shared>
    // expected-error @+1 {{tile.multi_reduce keeps each element type, but %x holds f32 and %k holds i32}}
    tile.multi_reduce %x to %k {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4xi32, shared> (%a: f32, %b: f32) {
      gpu.yield %a : f32
    }
  }
  return
}

// -----

func.func @one_dest_twice(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %r = tile.alloc : !tile.buf<4xf32, shared>
    // expected-error @+1 {{each result of tile.multi_reduce needs its own tile, but two go to %r}}
    tile.multi_reduce %x, %x to %r, %r {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4x8xf32, shared>, !tile.buf<4xf32, shared>, !tile.buf<4xf32, shared> (%a: f32, %b: f32) {
      gpu.yield %a : f32
    }
  }
  return
}

// -----

func.func @arguments(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %r = tile.alloc : !tile.buf<4xf32, shared>
    // expected-error @+1 {{the combiner takes two tuples of elements, (f32, f32), not (f32)}}
    tile.multi_reduce %x to %r {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4xf32, shared> (%a: f32) {
      gpu.yield %a : f32
    }
  }
  return
}

// -----

func.func @results(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %r = tile.alloc : !tile.buf<4xf32, shared>
    // expected-error @+1 {{the combiner must end in a gpu.yield of (f32)}}
    tile.multi_reduce %x to %r {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4xf32, shared> (%a: f32, %b: f32) {
      gpu.yield %a, %b : f32, f32
    }
  }
  return
}

// -----

func.func @impure(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %r = tile.alloc : !tile.buf<4xf32, shared>
    // expected-error @+1 {{a combiner holds only ops of the arith and math dialects, not tile.load}}
    tile.multi_reduce %x to %r {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4xf32, shared> (%a: f32, %b: f32) {
      %v = tile.load %r[%n] : !tile.buf<4xf32, shared>
      gpu.yield %v : f32
    }
  }
  return
}

// -----

func.func @launch_yields(%n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @+1 {{the body of tile.launch yields no values}}
    gpu.yield %n : index
  }
  return
}

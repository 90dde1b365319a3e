// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @rank(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<4x4xf32, shared>
    %y = tile.alloc : !tile.buf<4xf32, shared>
    %c = tile.alloc : !tile.buf<4x4xf32, shared>
    // expected-error @+1 {{a gemm takes tiles of rank 2, but %y has rank 1}}
    tile.gemm %x, %y, %c : !tile.buf<4x4xf32, shared>, !tile.buf<4xf32, shared>, !tile.buf<4x4xf32, shared>
  }
  return
}

// -----

func.func @inner(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %y = tile.alloc : !tile.buf<8x4xf32, shared>
    %c = tile.alloc : !tile.buf<4x4xf32, shared>
    // expected-error @+1 {{the inner sizes of a gemm must agree, but %x is 4x8 and %y transposed is 4x8}}
    tile.gemm %x, %y, %c {transpose_b} : !tile.buf<4x8xf32, shared>, !tile.buf<8x4xf32, shared>, !tile.buf<4x4xf32, shared>
  }
  return
}

// -----

func.func @outer(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<4x8xf32, shared>
    %y = tile.alloc : !tile.buf<4x4xf32, shared>
    %c = tile.alloc : !tile.buf<4x4xf32, shared>
    // expected-error @+1 {{the product of %x transposed and %y is 8x4, but %c is 4x4}}
    tile.gemm %x, %y, %c {transpose_a} : !tile.buf<4x8xf32, shared>, !tile.buf<4x4xf32, shared>, !tile.buf<4x4xf32, shared>
  }
  return
}

// -----

func.func @mixed(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<4x4xf16, shared>
    %y = tile.alloc : !tile.buf<4x4xbf16, shared>
    %c = tile.alloc : !tile.buf<4x4xf32, shared>
    // expected-error @+1 {{the operands of a gemm must have one element type, but they have f16 and bf16}}
    tile.gemm %x, %y, %c : !tile.buf<4x4xf16, shared>, !tile.buf<4x4xbf16, shared>, !tile.buf<4x4xf32, shared>
  }
  return
}

// -----

func.func @wide_integers(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<4x4xi32, shared>
    %y = tile.alloc : !tile.buf<4x4xi32, shared>
    %c = tile.alloc : !tile.buf<4x4xi32, shared>
    // expected-error @+1 {{the operands of a gemm hold one of i8, f8E4M3FN, f8E5M2, f16, bf16, f32, not i32}}
    tile.gemm %x, %y, %c : !tile.buf<4x4xi32, shared>, !tile.buf<4x4xi32, shared>, !tile.buf<4x4xi32, shared>
  }
  return
}

// -----

func.func @half_accumulator(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<4x4xf16, shared>
    %y = tile.alloc : !tile.buf<4x4xf16, shared>
    %c = tile.alloc : !tile.buf<4x4xf16, shared>
    // expected-error @+1 {{a gemm of f16 accumulates in f32, but %c holds f16}}
    tile.gemm %x, %y, %c : !tile.buf<4x4xf16, shared>, !tile.buf<4x4xf16, shared>, !tile.buf<4x4xf16, shared>
  }
  return
}

// -----

func.func @float_accumulator(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<4x4xi8, shared>
    %y = tile.alloc : !tile.buf<4x4xi8, shared>
    %c = tile.alloc : !tile.buf<4x4xf32, shared>
    // expected-error @+1 {{a gemm of i8 accumulates in i32, but %c holds f32}}
    tile.gemm %x, %y, %c : !tile.buf<4x4xi8, shared>, !tile.buf<4x4xi8, shared>, !tile.buf<4x4xf32, shared>
  }
  return
}

// -----

func.func @tf32(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<4x4xf16, shared>
    %y = tile.alloc : !tile.buf<4x4xf16, shared>
    %c = tile.alloc : !tile.buf<4x4xf32, shared>
    // expected-error @+1 {{'tf32' applies only to operands of f32, not f16}}
    tile.gemm %x, %y, %c {tf32} : !tile.buf<4x4xf16, shared>, !tile.buf<4x4xf16, shared>, !tile.buf<4x4xf32, shared>
  }
  return
}

// -----

func.func @flag(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<4x4xf32, shared>
    %y = tile.alloc : !tile.buf<4x4xf32, shared>
    %c = tile.alloc : !tile.buf<4x4xf32, shared>
    // expected-error @+1 {{%n has type index, but is used as i1}}
    tile.gemm %x, %y, %c clear %n : !tile.buf<4x4xf32, shared>, !tile.buf<4x4xf32, shared>, !tile.buf<4x4xf32, shared>
  }
  return
}

// -----

func.func @kind(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    %r = tile.alloc : !tile.buf<4xf32, shared>
    // expected-error @+1 {{expected the kind of reduction, one of add, max, min}}
    tile.reduce mul %t, %r {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4xf32, shared>
  }
  return
}

// -----

func.func @no_axis(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    %r = tile.alloc : !tile.buf<4xf32, shared>
    // expected-error @+1 {{tile.reduce needs an axis}}
    tile.reduce add %t, %r : !tile.buf<4x8xf32, shared>, !tile.buf<4xf32, shared>
  }
  return
}

// -----

func.func @axis(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    %r = tile.alloc : !tile.buf<4xf32, shared>
    // expected-error @+1 {{%t has axes 0 to 1, but 'axis' is 2}}
    tile.reduce add %t, %r {axis = 2} : !tile.buf<4x8xf32, shared>, !tile.buf<4xf32, shared>
  }
  return
}

// -----

func.func @shape(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    %r = tile.alloc : !tile.buf<8xf32, shared>
    // expected-error @+1 {{reducing 4x8 along axis 1 gives the shape 4, but %r has the shape 8}}
    tile.reduce add %t, %r {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<8xf32, shared>
  }
  return
}

// -----

func.func @kinds(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    %r = tile.alloc : !tile.buf<4xi32, shared>
    // expected-error @+1 {{a reduction goes from floats to floats or from integers to integers, not from f32 to i32}}
    tile.reduce add %t, %r {axis = 1} : !tile.buf<4x8xf32, shared>, !tile.buf<4xi32, shared>
  }
  return
}

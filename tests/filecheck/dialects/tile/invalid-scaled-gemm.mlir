// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @f(%n: index) {
  tile.launch (%x) in (%n) {
    %a = tile.alloc : !tile.buf<16x32xi8, shared>
    %b = tile.alloc : !tile.buf<64x16xf16, shared>
    %c = tile.alloc : !tile.buf<16x16xf32, shared>
    %sa = tile.alloc : !tile.buf<16x2xi8, shared>
    %sb = tile.alloc : !tile.buf<16x1xf32, shared>
    // expected-error @+1 {{%a is 16x32 and %b is 64x16}}
    tile.scaled_gemm %a, %b, %c, %sa, %sb {} : !tile.buf<16x32xi8, shared>, !tile.buf<64x16xf16, shared>, !tile.buf<16x16xf32, shared>, !tile.buf<16x2xi8, shared>, !tile.buf<16x1xf32, shared>
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%x) in (%n) {
    %a = tile.alloc : !tile.buf<16x32xf16, shared>
    %b = tile.alloc : !tile.buf<64x16xf16, shared>
    %c = tile.alloc : !tile.buf<16x16xf32, shared>
    %sa = tile.alloc : !tile.buf<16x2xi8, shared>
    %sb = tile.alloc : !tile.buf<16x1xf32, shared>
    // expected-error @+1 {{%a must hold bytes of two codes, not f16}}
    tile.scaled_gemm %a, %b, %c, %sa, %sb {fp4_a} : !tile.buf<16x32xf16, shared>, !tile.buf<64x16xf16, shared>, !tile.buf<16x16xf32, shared>, !tile.buf<16x2xi8, shared>, !tile.buf<16x1xf32, shared>
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%x) in (%n) {
    %a = tile.alloc : !tile.buf<16x32xi8, shared>
    %b = tile.alloc : !tile.buf<64x16xf16, shared>
    %c = tile.alloc : !tile.buf<16x16xi32, shared>
    %sa = tile.alloc : !tile.buf<16x2xi8, shared>
    %sb = tile.alloc : !tile.buf<16x1xf32, shared>
    // expected-error @+1 {{accumulates in f32, but %c holds i32}}
    tile.scaled_gemm %a, %b, %c, %sa, %sb {fp4_a} : !tile.buf<16x32xi8, shared>, !tile.buf<64x16xf16, shared>, !tile.buf<16x16xi32, shared>, !tile.buf<16x2xi8, shared>, !tile.buf<16x1xf32, shared>
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%x) in (%n) {
    %a = tile.alloc : !tile.buf<16x32xi8, shared>
    %b = tile.alloc : !tile.buf<64x16xf16, shared>
    %c = tile.alloc : !tile.buf<16x16xf32, shared>
    %sa = tile.alloc : !tile.buf<16x3xi8, shared>
    %sb = tile.alloc : !tile.buf<16x1xf32, shared>
    // expected-error @+1 {{the scales %sa need 16 rows, whose length divides K, which is 64, but are 16x3}}
    tile.scaled_gemm %a, %b, %c, %sa, %sb {fp4_a} : !tile.buf<16x32xi8, shared>, !tile.buf<64x16xf16, shared>, !tile.buf<16x16xf32, shared>, !tile.buf<16x3xi8, shared>, !tile.buf<16x1xf32, shared>
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%x) in (%n) {
    %a = tile.alloc : !tile.buf<16x32xi8, shared>
    %b = tile.alloc : !tile.buf<64x16xf16, shared>
    %c = tile.alloc : !tile.buf<16x16xf32, shared>
    %sa = tile.alloc : !tile.buf<16x2xi32, shared>
    %sb = tile.alloc : !tile.buf<16x1xf32, shared>
    // expected-error @+1 {{scales are bytes or floats of up to 32 bits, not i32}}
    tile.scaled_gemm %a, %b, %c, %sa, %sb {fp4_a} : !tile.buf<16x32xi8, shared>, !tile.buf<64x16xf16, shared>, !tile.buf<16x16xf32, shared>, !tile.buf<16x2xi32, shared>, !tile.buf<16x1xf32, shared>
  }
  return
}

// RUN: tile-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{the sizes of a tile are static, so '?' is not allowed}}
!t = !tile.buf<?x4xf32, shared>

// -----

// expected-error @+1 {{every size of a tile must be at least 1, but the sizes are 4x0}}
!t = !tile.buf<4x0xf32, shared>

// -----

// expected-error @+1 {{every size of a tile must be at least 1, but the sizes are -4}}
!t = !tile.buf<array<i64: -4>, f32, "shared", unit>

// -----

// expected-error @+1 {{a tile has 1 to 8 dimensions, not 0}}
!t = !tile.buf<f32, shared>

// -----

// expected-error @+1 {{a tile has 1 to 8 dimensions, not 9}}
!t = !tile.buf<1x1x1x1x1x1x1x1x1xf32, shared>

// -----

// expected-error @+1 {{a tile has at most 16777216 elements, but 4096x4097 makes 16781312}}
!t = !tile.buf<4096x4097xf32, shared>

// -----

// expected-error @+1 {{a tile has at most 16777216 elements}}
!t = !tile.buf<99999999999999999999999xf32, shared>

// -----

// expected-error @+1 {{a tile holds one of i1, i8, i16, i32, i64, ui8, ui16, ui32, ui64, f8E4M3FN, f8E5M2, f16, bf16, f32, f64, not i4}}
!t = !tile.buf<4xi4, shared>

// -----

// expected-error @+1 {{unknown scope 'global'; the scopes are shared, fragment, l1}}
!t = !tile.buf<4xf32, global>

// -----

// expected-error @+1 {{and a scope after the element type}}
!t = !tile.buf<4xf32>

// -----

func.func @memref(%X: memref<4x4xsi64>, %n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{the memref %X holds one of i1, i8, i16, i32, i64, ui8, ui16, ui32, ui64, f8E4M3FN, f8E5M2, f16, bf16, f32, f64, not si64}}
    %v = tile.load %X[%b, %b] : memref<4x4xsi64>
  }
  return
}

// -----

func.func @memref(%X: memref<4x99999999999999999999999xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{the size 99999999999999999999999 of %X does not fit in 63 bits}}
    %v = tile.load %X[%b, %b] : memref<4x99999999999999999999999xf32>
  }
  return
}

// -----

func.func @memref(%X: memref<4x4xf32, 3>, %n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{a memref has no memory space, but %X has 3}}
    %v = tile.load %X[%b, %b] : memref<4x4xf32, 3>
  }
  return
}

// -----

func.func @memref(%X: memref<4x4xf32, affine_map<(i, j) -> (j, i)>>, %n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{a memref is row-major or strided, but %X has the layout affine_map}}
    %v = tile.load %X[%b, %b] : memref<4x4xf32, affine_map<(i, j) -> (j, i)>>
  }
  return
}

// -----

func.func @memref(%X: memref<4x4xf32, strided<[1]>>, %n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{%X has 2 dimensions but 1 strides}}
    %v = tile.load %X[%b, %b] : memref<4x4xf32, strided<[1]>>
  }
  return
}

// -----

func.func @memref(%X: memref<4x4xf32, strided<[1, 4]>>, %n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{the last stride of a memref must be 1, but %X has the layout strided<[1, 4]>}}
    %v = tile.load %X[%b, %b] : memref<4x4xf32, strided<[1, 4]>>
  }
  return
}

// -----

func.func @memref(%X: memref<4x4xf32, strided<[-4, 1]>>, %n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{strides must be 0 or more}}
    %v = tile.load %X[%b, %b] : memref<4x4xf32, strided<[-4, 1]>>
  }
  return
}

// -----

func.func @memref(%X: memref<4x4xf32, strided<[4, 1], offset: 2>>, %n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{a memref starts at its pointer, but %X has the offset 2}}
    %v = tile.load %X[%b, %b] : memref<4x4xf32, strided<[4, 1], offset: 2>>
  }
  return
}

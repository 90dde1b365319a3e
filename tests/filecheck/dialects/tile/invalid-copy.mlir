// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @two_memrefs(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{tile.copy needs a tile on one side, but both operands are memrefs}}
    tile.copy %X[%b, %b] to %X[%b, %b] : memref<?x?xf32>, memref<?x?xf32>
  }
  return
}

// -----

func.func @scalar(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{tile.copy: operand}}
    tile.copy %n to %t : index, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @few_offsets(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{%X has rank 2, so it takes 2 offsets, not 1}}
    tile.copy %X[%b] to %t : memref<?x?xf32>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @offset_type(%X: memref<?x?xf32>, %k: i32, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{%k has type i32, but is used as index}}
    tile.copy %X[%k, %b] to %t : memref<?x?xf32>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @tile_offsets(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{only a memref takes offsets; use tile.slice for a part of a tile}}
    tile.copy %X to %t[%b, %b] : memref<?x?xf32>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @few_limits(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{%t has rank 2, so it takes 2 limits, not 1}}
    tile.copy %X[%b, %b] to %t limit [%n] : memref<?x?xf32>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @no_limits(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{'limit' takes one value for each dimension of the tile}}
    tile.copy %X[%b, %b] to %t limit [] : memref<?x?xf32>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @window_rank(%X: memref<?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{a window of rank 2 does not fit in %X, which has rank 1}}
    tile.copy %X[%b] to %t : memref<?xf32>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @dims(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{'dims' must name 2 different dimensions of %X, from 0 to 1, but is [1, 1]}}
    tile.copy %X[%b, %b] to %t {dims = array<i64: 1, 1>} : memref<?x?xf32>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @dims(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{'dims' must name 2 different dimensions of %X, from 0 to 1, but is [0, 2]}}
    tile.copy %X[%b, %b] to %t {dims = array<i64: 0, 2>} : memref<?x?xf32>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @dims(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{'dims' must name 2 different dimensions of %X, from 0 to 1, but is [0]}}
    tile.copy %X[%b, %b] to %t {dims = array<i64: 0>} : memref<?x?xf32>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @pad_type(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{'pad' has the tile's type, f32, not f16}}
    tile.copy %X[%b, %b] to %t {pad = 1.0 : f16} : memref<?x?xf32>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @pad_on_store(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{'pad' applies only to a copy out of a memref}}
    tile.copy %t to %X[%b, %b] {pad = 1.0 : f32} : !tile.buf<4x8xf32, shared>, memref<?x?xf32>
  }
  return
}

// -----

func.func @add_on_load(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{'add' applies only to a copy into a memref}}
    tile.copy %X[%b, %b] to %t {add} : memref<?x?xf32>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @add_of_truths(%X: memref<?xi1>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<8xi1, shared>
    // expected-error @+1 {{'add' needs a memref of numbers, but %X holds i1}}
    tile.copy %t to %X[%b] {add} : !tile.buf<8xi1, shared>, memref<?xi1>
  }
  return
}

// -----

func.func @shapes(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    %u = tile.alloc : !tile.buf<8x4xf32, shared>
    // expected-error @+1 {{a copy between tiles needs equal shapes, but %t is 4x8 and %u is 8x4}}
    tile.copy %t to %u : !tile.buf<4x8xf32, shared>, !tile.buf<8x4xf32, shared>
  }
  return
}

// -----

func.func @dims_between_tiles(%n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{a copy between tiles takes no offsets, 'limit' or 'dims'}}
    tile.copy %t to %t {dims = array<i64: 1, 0>} : !tile.buf<4x8xf32, shared>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @misspelt(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{unknown attribute 'padd' on tile.copy; did you mean 'pad'?}}
    tile.copy %X[%b, %b] to %t {padd = 1.0 : f32} : memref<?x?xf32>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @own_prefix(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{unknown attribute 'tile.zzz' on tile.copy; it takes dims, pad, cache, peer, add}}
    tile.copy %X[%b, %b] to %t {tile.zzz} : memref<?x?xf32>, !tile.buf<4x8xf32, shared>
  }
  return
}

// -----

func.func @wrong_type(%X: memref<?x?xf32>, %n: index) {
  tile.launch (%b) in (%n) {
    %t = tile.alloc : !tile.buf<4x8xf32, shared>
    // expected-error @+1 {{%t has type !tile.buf<4x8xf32, shared>, but is used as !tile.buf<8x8xf32, shared>}}
    tile.copy %X[%b, %b] to %t : memref<?x?xf32>, !tile.buf<8x8xf32, shared>
  }
  return
}

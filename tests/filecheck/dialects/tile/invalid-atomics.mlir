// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @f(%X: memref<4xf32>, %n: index, %x: f32) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{the line of tile.print has places for 2 values, not 1}}
    tile.print(%x) {line = "{} {}"}
  }
  return
}

// -----

func.func @f(%X: memref<4xf32>, %n: index, %x: f32) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{the line of tile.print marks a value with}}
    tile.print(%x) {line = "{0}"}
  }
  return
}

// -----

func.func @f(%X: memref<4xf32>, %n: index, %x: f32) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{the line of tile.print is malformed}}
    tile.print(%x) {line = "{"}
  }
  return
}

// -----

func.func @f(%X: memref<4xf32>, %n: index, %x: f32) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{tile.print works on scalars, but %X is memref<4xf32>}}
    tile.print(%X) {line = "{}"}
  }
  return
}

// -----

func.func @f(%X: memref<4xf32>, %n: index, %x: f32) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{an atomic add of %X takes indices, 1 of type index and a value}}
    %old = tile.atomic(%X, %x) {kind = "add"} : f32
  }
  return
}

// -----

func.func @f(%X: memref<4xf32>, %n: index, %x: f32) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{an atomic store gives no result}}
    %old = tile.atomic(%X, %n, %x) {kind = "store"} : f32
  }
  return
}

// -----

func.func @f(%X: memref<4xf32>, %n: index, %x: f32) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{%X holds f32, but %old is i32}}
    %old = tile.atomic(%X, %n) {kind = "load"} : i32
  }
  return
}

// -----

func.func @f(%X: memref<4xf32>, %n: index, %x: f32) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{an atomic or needs integers of 16 bits or more, but %X holds f32}}
    %old = tile.atomic(%X, %n, %x) {kind = "or"} : f32
  }
  return
}

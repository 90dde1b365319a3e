// Valid MLIR that is not a tile program passes through tile-opt, but cannot be compiled.
// RUN: tile-opt %s --split-input-file
// RUN: tile-opt %s --split-input-file --verify-diagnostics --target=sm_90a
// RUN: tile-opt %s --split-input-file --verify-diagnostics --target=dav-2201

// expected-error @+1 {{a program holds only func.func at its top level, not arith.constant}}
%c0 = arith.constant 0 : index

// -----

func.func @unwritten(%n: index) {
  tile.launch (%b) in (%n) {
    // expected-note @+1 {{%t is allocated here, with undefined contents}}
    %t = tile.alloc : !tile.buf<4xf32, shared>
    // expected-error @+1 {{tile.load reads %t before anything has written it}}
    %v = tile.load %t[%b] : !tile.buf<4xf32, shared>
  }
  return
}

// -----

func.func @a_mark_of_the_compiler(%n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+2 {{only the compiler may set 'tile.stage'}}
    // expected-note @unknown {{the hint on a loop is 'tile.stages'}}
    scf.for %k = %b to %n step %n {} {tile.stage = 2}
  }
  return
}

// -----

func.func @an_op_of_the_compiler(%n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{only the compiler may write tile.barrier}}
    "tile.barrier"() {engine = "threads"} : () -> ()
  }
  return
}

// -----

func.func @a_scope_of_the_compiler(%n: index) {
  tile.launch (%b) in (%n) {
    // expected-error @+1 {{only the compiler may put a tile in the workspace}}
    %t = tile.alloc : !tile.buf<4xf32, workspace>
  }
  return
}

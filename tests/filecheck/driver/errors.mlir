// A part that fails does not stop the others, and its error counts lines from the top of the file.
// RUN: not tile-opt %s --split-input-file 2>&1 | filecheck %s --strict-whitespace

func.func @fine() {
  return
}

// -----

func.func @broken(%n: index) {
  %sum = arith.addi %n, %m : index
  return
}

//      CHECK:errors.mlir:11:25: error: %m is not defined here
// CHECK-NEXT:  %sum = arith.addi %n, %m : index
// CHECK-NEXT:                        ^
//      CHECK:func.func @fine

// RUN: tile-opt %s --allow-unregistered-dialect | filecheck %s
// RUN: not tile-opt %s 2>&1 | filecheck %s --check-prefix=REFUSED

// CHECK: "other.op"() {mode = #other.mode<1>} : () -> !other.type
// REFUSED: mlir:6:6: error: unknown operation 'other.op'
%x = "other.op"() {mode = #other.mode<1>} : () -> !other.type

// RUN: not tile-opt %s --split-input-file --verify-diagnostics 2>&1 | filecheck %s

// CHECK: mlir:4:4: error: expected error "anything" was not produced
// expected-error @+1 {{anything}}
func.func private @fine()

// -----

// CHECK: mlir:12:1: error: unexpected error: unknown operation 'nonsense'
// CHECK: mlir:11:4: error: expected error "other words" was not produced
// expected-error @+1 {{other words}}
nonsense

// -----

// CHECK: mlir:19:1: error: unexpected error
// CHECK: mlir:18:4: error: expected error "unknown operation" was not produced
// expected-error {{unknown operation}}
nonsense

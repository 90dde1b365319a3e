// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @f(%n: index) {
  // expected-error @+1 {{%later is not defined here}}
  %sum = arith.addi %later, %n : index
  %later = arith.constant 1 : index
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{%x is not defined here}}
  %x = arith.addi %x, %n : index
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%x) in (%n) {}
  // expected-error @+1 {{%x is not defined here}}
  %y = arith.addi %x, %n : index
  return
}

// -----

%n = arith.constant 1 : index
// expected-error @+1 {{value defined out of its IsolatedFromAbove parent}}
func.func @f() {
  %y = arith.addi %n, %n : index
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{unknown operation 'tile.matmul'}}
  tile.matmul %n
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{out of range for type i32}}
  %x = arith.constant 99999999999 : i32
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{an index has 64 bits, which cannot hold 9223372036854775808}}
  %x = arith.constant 9223372036854775808 : index
  return
}

// -----

func.func @f(%n: index, %c: i1) {
  // expected-error @+1 {{both branches of this scf.if must yield (index), but one yields ()}}
  %x = scf.if %c -> (index) {
    scf.yield %n : index
  }
  return
}

// -----

func.func @f(%x: f16) {
  // expected-error @+1 {{arith.extf converts to a wider type, not from f16 to bf16}}
  %y = arith.extf %x : f16 to bf16
  return
}

// -----

func.func @f(%x: f16) {
  // expected-error @+1 {{arith.truncf converts to a narrower type, not from f16 to f32}}
  %y = arith.truncf %x : f16 to f32
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{arith.bitcast does not take an index}}
  %y = arith.bitcast %n : index to f32
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{the predicate of arith.cmpi is 0 to 9, not 10}}
  %y = "arith.cmpi"(%n, %n) <{predicate = 10}> : (index, index) -> i1
  return
}

// -----

func.func @f(%n: index, %k: i32) {
  // expected-error @+1 {{arith.cmpi compares values of one type, not index and i32}}
  %y = "arith.cmpi"(%n, %k) <{predicate = 0}> : (index, i32) -> i1
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{the body of func.func must end with a terminator, such as 'return'}}
  %x = arith.constant 1 : index
}

// -----

// expected-error @+1 {{expected an operation or an alias definition}}
}

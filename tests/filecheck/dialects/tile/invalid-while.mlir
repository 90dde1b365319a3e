// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @results(%n: index, %more: i1) {
  %r = scf.while (%i = %n) : (index) -> i32 {
    // expected-error @+1 {{scf.condition must pass on the loop's results, (i32), not (index)}}
    scf.condition(%more) %i : index
  } do {
  ^bb0(%j: i32):
    scf.yield %n : index
  }
  return
}

// -----

func.func @arguments(%n: index, %more: i1) {
  // expected-error @+1 {{the 'do' region of this scf.while must take (index), not (i32)}}
  %r = scf.while (%i = %n) : (index) -> index {
    scf.condition(%more) %i : index
  } do {
  ^bb0(%j: i32):
    scf.yield %n : index
  }
  return
}

// -----

func.func @yields(%n: index, %more: i1) {
  scf.while (%i = %n) : (index) -> () {
    scf.condition(%more)
  } do {
    // expected-error @+1 {{scf.yield must pass on what the loop starts with, (index), not ()}}
    scf.yield
  }
  return
}

// -----

func.func @no_test() {
  scf.while : () -> () {
    // expected-error @+1 {{the first region of scf.while must end with scf.condition}}
    scf.yield
  } do {
    scf.yield
  }
  return
}

// -----

func.func @two_tests(%more: i1) {
  scf.while : () -> () {
    scf.condition(%more)
  } do {
    // expected-error @+1 {{the 'do' region of scf.while must end with scf.yield}}
    scf.condition(%more)
  }
  return
}

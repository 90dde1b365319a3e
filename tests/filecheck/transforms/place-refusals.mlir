// RUN: tile-opt %s -p tile-split-live-ranges,tile-place --split-input-file --verify-diagnostics

!t = !tile.buf<64xf32, ub>

builtin.module attributes {tile.target = "sm_80"} {

func.func @scope_of_another_chip(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    // expected-error @below {{sm_80 has no scope 'ub'; its scopes are shared, fragment}}
    %t = tile.alloc : !t
    tile.fill %one, %t : !t
  }
  return
}

}

// -----

!t = !tile.buf<64xf32, tmem>

builtin.module attributes {tile.target = "dav-2201"} {

func.func @tensor_memory(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    // expected-error @below {{dav-2201 has no scope 'tmem'; its scopes are shared, fragment, ub, l1}}
    %t = tile.alloc : !t
    tile.fill %one, %t : !t
  }
  return
}

}

// -----

!t = !tile.buf<64xf32, l1>

builtin.module attributes {tile.target = "dav-2201"} {

func.func @out_of_reach(%n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %t = tile.alloc : !t
    // expected-error @below {{tile.store cannot reach %t in l1; on dav-2201 it works on ub}}
    tile.store %one, %t[%c0] : !t
  }
  return
}

}

// -----

!v = memref<?xf32>
!t = !tile.buf<64xf32, l1>

builtin.module attributes {tile.target = "dav-2201"} {

func.func @no_path(%Y: !v, %n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %t = tile.alloc : !t
    tile.fill %one, %t : !t
    // expected-error @below {{dav-2201 cannot copy %t in l1 to %Y in global: it has no such path}}
    tile.copy %t to %Y[%block] : !t, !v
  }
  return
}

}

// -----

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!t = !tile.buf<64x64xf32, l1>

builtin.module attributes {tile.target = "dav-2201"} {

func.func @accumulator_in_l1(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    // expected-error @below {{a gemm accumulates in a whole tile in l0c, but %c is in l1}}
    %c = tile.alloc : !t
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !t
  }
  return
}

}

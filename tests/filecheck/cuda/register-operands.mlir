// RUN: tile-opt %s -p 'tile-set-target{target=sm_90a},tile-split-live-ranges,tile-register-operands' | filecheck %s
// RUN: tile-opt %s -p 'tile-set-target{target=sm_100a},tile-split-live-ranges,tile-register-operands' \
// RUN:   | filecheck %s --check-prefix=TCGEN05

// TCGEN05-NOT: xf16, fragment

!m = memref<?x128xf16>
!bytes = memref<?x128xi8>
!out = memref<128x128xf32>
!half = !tile.buf<128x128xf16, shared>
!packed = !tile.buf<128x128xi8, shared>
!acc = !tile.buf<128x128xf32, fragment>

// CHECK-LABEL: @left
// CHECK: %w = tile.alloc : !tile.buf<128x128xf16, fragment>
// CHECK: tile.gemm %w, %a, %c :
func.func @left(%A: !m, %W: !bytes, %C: !out, %n: index, %one: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !half
    %packed = tile.alloc : !packed
    %w = tile.alloc : !half
    %c = tile.alloc : !acc
    tile.fill %one, %c : !acc
    scf.for %k = %c0 to %n step %c1 {
      tile.copy %A[%k, %c0] to %a : !m, !half
      tile.copy %W[%k, %c0] to %packed : !bytes, !packed
      tile.parallel (%i, %j) in (128, 128) {
        %byte = tile.load %packed[%i, %j] : !packed
        %weight = arith.sitofp %byte : i8 to f16
        tile.store %weight, %w[%i, %j] : !half
      }
      tile.gemm %w, %a, %c : !half, !half, !acc
    }
    tile.copy %c to %C[%c0, %c0] : !acc, !out
  } {threads = 256, tile.aligned = array<i64: 0, 1, 2>}
  return
}

// CHECK-LABEL: @right
// CHECK: tile.fill %one, %c_swapped
// CHECK: %w = tile.alloc : !tile.buf<128x128xf16, fragment>
// CHECK: tile.gemm %w, %a, %c_swapped {transpose_b}
// CHECK: tile.parallel (%[[I:.*]], %[[J:.*]]) in (128, 128)
// CHECK-NEXT: %[[SUM:.*]] = tile.load %c_swapped[%[[J]], %[[I]]]
// CHECK-NEXT: tile.store %[[SUM]], %c[%[[I]], %[[J]]]
func.func @right(%A: !m, %W: !bytes, %C: !out, %n: index, %one: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !half
    %packed = tile.alloc : !packed
    %w = tile.alloc : !half
    %c = tile.alloc : !acc
    tile.fill %one, %c : !acc
    scf.for %k = %c0 to %n step %c1 {
      tile.copy %A[%k, %c0] to %a : !m, !half
      tile.copy %W[%k, %c0] to %packed : !bytes, !packed
      tile.parallel (%i, %j) in (128, 128) {
        %byte = tile.load %packed[%i, %j] : !packed
        %weight = arith.sitofp %byte : i8 to f16
        tile.store %weight, %w[%i, %j] : !half
      }
      tile.gemm %a, %w, %c {transpose_b} : !half, !half, !acc
    }
    tile.copy %c to %C[%c0, %c0] : !acc, !out
  } {threads = 256, tile.aligned = array<i64: 0, 1, 2>}
  return
}

// An operand in registers has K as its last dimension.
// CHECK-LABEL: @depth_first
// CHECK: %w = tile.alloc : !tile.buf<128x128xf16, shared>
// CHECK: tile.gemm %a, %w, %c
func.func @depth_first(%A: !m, %W: !bytes, %C: !out, %n: index, %one: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !half
    %packed = tile.alloc : !packed
    %w = tile.alloc : !half
    %c = tile.alloc : !acc
    tile.fill %one, %c : !acc
    scf.for %k = %c0 to %n step %c1 {
      tile.copy %A[%k, %c0] to %a : !m, !half
      tile.copy %W[%k, %c0] to %packed : !bytes, !packed
      tile.parallel (%i, %j) in (128, 128) {
        %byte = tile.load %packed[%i, %j] : !packed
        %weight = arith.sitofp %byte : i8 to f16
        tile.store %weight, %w[%i, %j] : !half
      }
      tile.gemm %a, %w, %c : !half, !half, !acc
    }
    tile.copy %c to %C[%c0, %c0] : !acc, !out
  } {threads = 256, tile.aligned = array<i64: 0, 1, 2>}
  return
}

// The sum would have to be transposed before the loop too.
// CHECK-LABEL: @loaded_sum
// CHECK: %w = tile.alloc : !tile.buf<128x128xf16, shared>
// CHECK: tile.gemm %a, %w, %c
func.func @loaded_sum(%A: !m, %W: !bytes, %C: !out, %n: index, %one: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !half
    %packed = tile.alloc : !packed
    %w = tile.alloc : !half
    %c = tile.alloc : !acc
    tile.copy %C[%c0, %c0] to %c : !out, !acc
    scf.for %k = %c0 to %n step %c1 {
      tile.copy %A[%k, %c0] to %a : !m, !half
      tile.copy %W[%k, %c0] to %packed : !bytes, !packed
      tile.parallel (%i, %j) in (128, 128) {
        %byte = tile.load %packed[%i, %j] : !packed
        %weight = arith.sitofp %byte : i8 to f16
        tile.store %weight, %w[%i, %j] : !half
      }
      tile.gemm %a, %w, %c {transpose_b} : !half, !half, !acc
    }
    tile.copy %c to %C[%c0, %c0] : !acc, !out
  } {threads = 256, tile.aligned = array<i64: 0, 1, 2>}
  return
}

// Or in every trip.
// CHECK-LABEL: @used_in_the_loop
// CHECK: %w = tile.alloc : !tile.buf<128x128xf16, shared>
// CHECK: tile.gemm %a, %w, %c
func.func @used_in_the_loop(%A: !m, %W: !bytes, %C: !out, %n: index, %one: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !half
    %packed = tile.alloc : !packed
    %w = tile.alloc : !half
    %c = tile.alloc : !acc
    tile.fill %one, %c : !acc
    scf.for %k = %c0 to %n step %c1 {
      tile.copy %A[%k, %c0] to %a : !m, !half
      tile.copy %W[%k, %c0] to %packed : !bytes, !packed
      tile.parallel (%i, %j) in (128, 128) {
        %byte = tile.load %packed[%i, %j] : !packed
        %weight = arith.sitofp %byte : i8 to f16
        tile.store %weight, %w[%i, %j] : !half
      }
      tile.gemm %a, %w, %c {transpose_b} : !half, !half, !acc
      tile.copy %c to %C[%c0, %c0] : !acc, !out
    }
    tile.copy %c to %C[%c0, %c0] : !acc, !out
  } {threads = 256, tile.aligned = array<i64: 0, 1, 2>}
  return
}

// A thread would hold 192 registers of the two.
// CHECK-LABEL: @one_warpgroup
// CHECK: %w = tile.alloc : !tile.buf<128x128xf16, shared>
// CHECK: tile.gemm %a, %w, %c
func.func @one_warpgroup(%A: !m, %W: !bytes, %C: !out, %n: index, %one: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !half
    %packed = tile.alloc : !packed
    %w = tile.alloc : !half
    %c = tile.alloc : !acc
    tile.fill %one, %c : !acc
    scf.for %k = %c0 to %n step %c1 {
      tile.copy %A[%k, %c0] to %a : !m, !half
      tile.copy %W[%k, %c0] to %packed : !bytes, !packed
      tile.parallel (%i, %j) in (128, 128) {
        %byte = tile.load %packed[%i, %j] : !packed
        %weight = arith.sitofp %byte : i8 to f16
        tile.store %weight, %w[%i, %j] : !half
      }
      tile.gemm %a, %w, %c {transpose_b} : !half, !half, !acc
    }
    tile.copy %c to %C[%c0, %c0] : !acc, !out
  } {threads = 128, tile.aligned = array<i64: 0, 1, 2>}
  return
}

// Two warpgroups would need the same rows of it.
// CHECK-LABEL: @four_warpgroups
// CHECK: %w = tile.alloc : !tile.buf<128x128xf16, shared>
// CHECK: tile.gemm %a, %w, %c
func.func @four_warpgroups(%A: !m, %W: !bytes, %C: !out, %n: index, %one: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !half
    %packed = tile.alloc : !packed
    %w = tile.alloc : !half
    %c = tile.alloc : !acc
    tile.fill %one, %c : !acc
    scf.for %k = %c0 to %n step %c1 {
      tile.copy %A[%k, %c0] to %a : !m, !half
      tile.copy %W[%k, %c0] to %packed : !bytes, !packed
      tile.parallel (%i, %j) in (128, 128) {
        %byte = tile.load %packed[%i, %j] : !packed
        %weight = arith.sitofp %byte : i8 to f16
        tile.store %weight, %w[%i, %j] : !half
      }
      tile.gemm %a, %w, %c {transpose_b} : !half, !half, !acc
    }
    tile.copy %c to %C[%c0, %c0] : !acc, !out
  } {threads = 512, tile.aligned = array<i64: 0, 1, 2>}
  return
}

// No engine copies from an odd column, so the threads wait for each load.
// CHECK-LABEL: @filled_by_threads
// CHECK: %w = tile.alloc : !tile.buf<128x128xf16, shared>
// CHECK: tile.gemm %a, %w, %c
func.func @filled_by_threads(%A: !m, %W: !bytes, %C: !out, %n: index, %one: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !half
    %packed = tile.alloc : !packed
    %w = tile.alloc : !half
    %c = tile.alloc : !acc
    tile.fill %one, %c : !acc
    scf.for %k = %c0 to %n step %c1 {
      tile.copy %A[%k, %c0] to %a : !m, !half
      tile.copy %W[%k, %c1] to %packed : !bytes, !packed
      tile.parallel (%i, %j) in (128, 128) {
        %byte = tile.load %packed[%i, %j] : !packed
        %weight = arith.sitofp %byte : i8 to f16
        tile.store %weight, %w[%i, %j] : !half
      }
      tile.gemm %a, %w, %c {transpose_b} : !half, !half, !acc
    }
    tile.copy %c to %C[%c0, %c0] : !acc, !out
  } {threads = 256, tile.aligned = array<i64: 0, 1, 2>}
  return
}

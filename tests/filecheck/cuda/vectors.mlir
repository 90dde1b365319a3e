// RUN: tile-opt %s --target=sm_90a | filecheck %s
// RUN: tile-opt %s --target=sm_90a | tile-opt --target=sm_90a --emit=source | filecheck %s --check-prefix=SOURCE

!m = memref<?x64xf16>
!ids = memref<16xi32>
!t = !tile.buf<16x64xf16, shared>

// A gather's rows are runs. The general variant takes single elements.
// CHECK-LABEL: @gather
// CHECK: tile.is_regular(%X)
// CHECK: nvgpu_ext.load_vector(%X, {{.*}}) {bytes = 16 : i64, invariant}
// CHECK: nvgpu_ext.store_vector(%t, {{.*}}) {bytes = 16 : i64}
// CHECK: tile.variant = "fast"
// CHECK: nvgpu_ext.read(%X,
// SOURCE: tl::load_invariant_16_if(
func.func @gather(%X: !m, %Ids: !ids, %Y: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %t = tile.alloc : !t
    tile.parallel (%i, %j) in (16, 64) {
      %id = tile.load %Ids[%i] : !ids
      %row = arith.index_cast %id : i32 to index
      %x = tile.load %X[%row, %j] : !m
      tile.store %x, %t[%i, %j] : !t
    }
    tile.copy %t to %Y[%c0, %c0] : !t, !m
  } {threads = 64}
  return
}

// A mask that changes at a multiple of 4 halves the vectors, and what the kernel writes is not invariant.
// CHECK-LABEL: @masked_in_place
// Both stand outside the loop over the run's points.
// CHECK: nvgpu_ext.load_vector(%X, {{.*}}) {bytes = 8 : i64}
// CHECK: scf.for %e
// CHECK: } {tile.unroll}
// CHECK: nvgpu_ext.store_vector(%X, {{.*}}) {bytes = 8 : i64}
func.func @masked_in_place(%X: !m) {
  %c1 = arith.constant 1 : index
  %c20 = arith.constant 20 : index
  tile.launch (%block) in (%c1) {
    tile.parallel (%i, %j) in (16, 64) {
      %inside = arith.cmpi slt, %j, %c20 : index
      scf.if %inside {
        %x = tile.load %X[%i, %j] : !m
        %y = arith.addf %x, %x : f16
        tile.store %y, %X[%i, %j] : !m
      }
    }
  } {threads = 64}
  return
}

// An unaligned start, a diagonal, a mask that may cut a run, an atomic add, and a load behind a store.
// CHECK-LABEL: @refused
// CHECK-NOT: tile.is_regular
// CHECK-NOT: _vector
func.func @refused(%X: !m, %Y: !m, %Z: !m, %W: !m, %n: index) {
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    tile.parallel (%i, %j) in (16, 64) {
      %next = arith.addi %j, %c1 : index
      %x = tile.load %X[%i, %next] : !m
      %y = tile.load %X[%j, %j] : !m
      %inside = arith.cmpi ne, %j, %n : index
      scf.if %inside {
        tile.store %x, %Y[%i, %j] : !m
      }
      tile.store %y, %W[%i, %j] : !m
      %w = tile.load %W[%i, %j] : !m
      tile.store %w, %Z[%i, %j] {add} : !m
    }
  } {threads = 64}
  return
}

// RUN: tile-opt %s -p 'tile-set-target{target=sm_80},tile-split-live-ranges,tile-place,tile-infer-layout' | filecheck %s

!m = memref<64x4xf32>
!x = !tile.buf<64x4xf32, fragment>

// A thread holds whole rows, and the loop is unrolled so that each column has a constant register.
// CHECK-LABEL: @by_a_counter
// CHECK: %x = tile.alloc : !tile.buf<64x4xf32, fragment, #tile.layout<"[64:1w] [4:1]">>
// CHECK: %[[PART:.*]] = tile.slice %x[%{{.*}}, %k]
// CHECK: tile.load %[[PART]][%i, %
// CHECK: tile.unroll
func.func @by_a_counter(%X: !m, %Y: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tile.launch (%block) in (%c1) {
    %x = tile.alloc : !x
    tile.copy %X[%c0, %c0] to %x : !m, !x
    scf.for %k = %c0 to %c4 step %c1 {
      tile.parallel (%i) in (64) {
        %value = tile.load %x[%i, %k] : !x
        tile.store %value, %Y[%i, %k] : !m
      }
    }
  } {threads = 64}
  return
}

// One thread would have to hold the whole row.
// CHECK-LABEL: @too_long
// CHECK: %x = tile.alloc : !tile.buf<1x128xf32, shared
// CHECK-NOT: tile.unroll
func.func @too_long(%X: memref<1x128xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  tile.launch (%block) in (%c1) {
    %x = tile.alloc : !tile.buf<1x128xf32, fragment>
    tile.copy %X[%c0, %c0] to %x : memref<1x128xf32>, !tile.buf<1x128xf32, fragment>
    scf.for %k = %c0 to %c128 step %c1 {
      tile.parallel (%i) in (1) {
        %value = tile.load %x[%i, %k] : !tile.buf<1x128xf32, fragment>
        tile.store %value, %X[%i, %k] {add} : memref<1x128xf32>
      }
    }
  } {threads = 64}
  return
}

// RUN: tile-opt %s --target=sm_90a | filecheck %s --check-prefix=HOPPER
// RUN: tile-opt %s --target=sm_80 --remarks 2>&1 | filecheck %s --check-prefix=AMPERE
// RUN: tile-opt %s -p 'tile-set-target{target=sm_80},tile-split-live-ranges,tile-place' --verify-diagnostics

// The producer and the consumers each run the loop, with one ring of three slots between them.
// HOPPER-LABEL: @halving
// HOPPER: scf.while
// HOPPER: nvgpu_ext.mbarrier_wait
// HOPPER: nvgpu_ext.tma_load
// HOPPER: tile.advance
// HOPPER: scf.while
// HOPPER: nvgpu_ext.mbarrier_wait
// HOPPER: tile.advance

// cp.async runs ahead only in a loop whose end is known.
// AMPERE: remark: this loop has 1 stage, not 3
!mat = memref<?x64xf32>
!t = !tile.buf<64x64xf32, shared>
!f = !tile.buf<64x64xf32, fragment>

func.func @halving(%X: !mat, %Y: !mat, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%b) in (%c1) {
    // expected-error @+1 {{this scf.while works in both of its regions; run tile-normalise-loops first}}
    %end = scf.while (%left = %n) : (index) -> index {
      %more = arith.cmpi sgt, %left, %c0 : index
      scf.condition(%more) %left : index
    } do {
    ^bb0(%at: index):
      %t = tile.alloc : !t
      %f = tile.alloc : !f
      tile.copy %X[%at, %c0] to %t : !mat, !t
      tile.copy %t to %f : !t, !f
      tile.copy %f to %Y[%c0, %c0] {add} : !f, !mat
      %half = arith.shrsi %at, %c1 : index
      scf.yield %half : index
    } attributes {tile.stages = 3}
  }
  return
}

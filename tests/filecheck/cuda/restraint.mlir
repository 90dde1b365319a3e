// RUN: tile-opt %s -p tile-split-live-ranges,tile-place,tile-infer-layout,tile-schedule | filecheck %s

!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!p = !tile.buf<64x64xf16, fragment>
!m = memref<64x64xf16>

module attributes {tile.target = "sm_90a"} {
  // CHECK-LABEL: @free
  // CHECK: tile.gemm {{.*}}tile.stage = 1
  func.func @free(%X: !m, %n: index) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %zero = arith.constant 0.0 : f32
    tile.launch (%block) in (%c1) {
      %a = tile.alloc : !a
      %s = tile.alloc : !acc
      %p = tile.alloc : !p
      tile.copy %X[%c0, %c0] to %a : !m, !a
      %c = tile.alloc : !acc
      scf.for %k = %c0 to %n step %c1 {
        tile.fill %zero, %s : !acc
        tile.gemm %a, %a, %s : !a, !a, !acc
        tile.copy %s to %p : !acc, !p
        tile.gemm %p, %a, %c : !p, !a, !acc
      }
      tile.copy %c to %X[%c0, %c0] : !acc, !m
    }
    return
  }

  // CHECK-LABEL: @no_rotation
  // CHECK-NOT: tile.stage
  // CHECK: tile.engine = "wgmma"
  // CHECK-NOT: tile.stage
  func.func @no_rotation(%X: !m, %n: index) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %zero = arith.constant 0.0 : f32
    tile.launch (%block) in (%c1) {
      %a = tile.alloc : !a
      %s = tile.alloc : !acc
      %p = tile.alloc : !p
      tile.copy %X[%c0, %c0] to %a : !m, !a
      %c = tile.alloc : !acc
      scf.for %k = %c0 to %n step %c1 {
        tile.fill %zero, %s : !acc
        tile.gemm %a, %a, %s : !a, !a, !acc
        tile.copy %s to %p : !acc, !p
        tile.gemm %p, %a, %c : !p, !a, !acc
      }
      tile.copy %c to %X[%c0, %c0] : !acc, !m
    } {tile.restraint = 2}
    return
  }

  // CHECK-LABEL: @no_async_gemm
  // CHECK-NOT: wgmma
  func.func @no_async_gemm(%X: !m, %n: index) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %zero = arith.constant 0.0 : f32
    tile.launch (%block) in (%c1) {
      %a = tile.alloc : !a
      %s = tile.alloc : !acc
      %p = tile.alloc : !p
      tile.copy %X[%c0, %c0] to %a : !m, !a
      %c = tile.alloc : !acc
      scf.for %k = %c0 to %n step %c1 {
        tile.fill %zero, %s : !acc
        tile.gemm %a, %a, %s : !a, !a, !acc
        tile.copy %s to %p : !acc, !p
        tile.gemm %p, %a, %c : !p, !a, !acc
      }
      tile.copy %c to %X[%c0, %c0] : !acc, !m
    } {tile.restraint = 4}
    return
  }
}

// RUN: tile-opt %s --target=sm_80 | filecheck %s

!h = memref<1024x64xf16>
!m = memref<64x64xf32>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>

// While there is something to load, the gemms have not reached their last trip. They may reach the one before.
// CHECK-LABEL: @branches
// CHECK: scf.for {{.*}} to %interior_end
// CHECK-NOT: %on_last
// CHECK: scf.if %before_last
// CHECK: scf.for {{.*}} to %pipelined_end
// CHECK: scf.if %on_last
// CHECK: scf.if %before_last
func.func @branches(%X: !h, %Y: !m, %last: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    %end = arith.addi %last, %c64 : index
    %earlier = arith.subi %last, %c64 : index
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %end step %c64 {
      tile.copy %X[%k, %c0] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
      %on_last = arith.cmpi eq, %k, %last : index
      scf.if %on_last {
        tile.fill %one, %c : !acc
      }
      %before_last = arith.cmpi eq, %k, %earlier : index
      scf.if %before_last {
        tile.fill %zero, %c : !acc
      }
    } {tile.stages = 2}
    tile.copy %c to %Y[%c0, %c0] : !acc, !m
  }
  return
}

// RUN: tile-opt %s --target=sm_100a --split-input-file --verify-diagnostics | filecheck %s

!h = memref<128x256xf16>
!w = memref<256x64xf16>
!m = memref<?x64xf32>
!a = !tile.buf<128x64xf16, shared>
!b = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<128x64xf32, fragment>

// The accumulator moves to tensor memory by itself, in two buffers, so that the next block's gemms overlap this
// one's store. TMA hands over to the issuing thread directly.
// CHECK-LABEL: @two_accumulators
// CHECK: nvgpu_ext.tmem_allocate({{.*}}) {columns = 128 : i64}
// CHECK: nvgpu_ext.tma_load
// CHECK: tile.alloc {tile.versions = 2 : i64, tile.address = 0 : i64} : !tile.buf<128x64xf32, tmem
// CHECK: nvgpu_ext.mbarrier_wait(%a_ready
// CHECK: nvgpu_ext.tmem_mma({{.*}}) {m = 128 : i64, n = 64 : i64, b_mn_major}
// CHECK: nvgpu_ext.tmem_commit(%a_free
// CHECK: nvgpu_ext.tmem_commit(%acc_ready
// CHECK: nvgpu_ext.mbarrier_wait(%acc_ready
// CHECK: nvgpu_ext.tmem_load
// CHECK: nvgpu_ext.tmem_wait
// CHECK: nvgpu_ext.mbarrier_arrive(%acc_free
// CHECK: nvgpu_ext.tmem_free
func.func @two_accumulators(%A: !h, %B: !w, %C: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c256 = arith.constant 256 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %row = arith.muli %block, %c128 : index
    tile.fill %zero, %acc : !acc
    scf.for %k = %c0 to %c256 step %c64 {
      tile.copy %A[%c0, %k] to %a : !h, !a
      tile.copy %B[%k, %c0] to %b : !w, !b
      tile.gemm %a, %b, %acc : !a, !b, !acc
    }
    tile.copy %acc to %C[%row, %c0] : !acc, !m
  } {two_cta = false}
  return
}

// -----

!a = !tile.buf<64x32xf16, shared>
!narrow = !tile.buf<32x8xf16, shared>
!b = !tile.buf<32x16xf16, shared>
!wide = !tile.buf<32x528xf16, shared>
!s = !tile.buf<64x8xf32, shared>
!t = !tile.buf<8x16xf32, shared>
!flag = !tile.buf<1xi32, shared>
!acc8 = !tile.buf<64x8xf32, fragment>
!acc = !tile.buf<64x16xf32, fragment>
!huge = !tile.buf<64x528xf32, fragment>

// It never drops to mma.sync without saying why.
// CHECK-LABEL: @slower_routes
// CHECK-NOT: nvgpu_ext.tmem_mma
func.func @slower_routes(%n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  %half = arith.constant 1.0 : f16
  %one = arith.constant 1.0 : f32
  %yes = arith.constant 1 : i32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %narrow = tile.alloc : !narrow
    %b = tile.alloc : !b
    %s = tile.alloc : !s
    %t = tile.alloc : !t
    %flag = tile.alloc : !flag
    %thin = tile.alloc : !acc8
    %steered = tile.alloc : !acc
    %mixed = tile.alloc : !acc
    tile.fill %half, %a : !a
    tile.fill %half, %narrow : !narrow
    tile.fill %half, %b : !b
    tile.fill %one, %s : !s
    tile.fill %one, %t : !t
    tile.fill %yes, %flag : !flag
    // expected-remark @below {{with mma.sync instead of tcgen05, since N is 8, which is no multiple of 16}}
    tile.gemm %a, %narrow, %thin clear %true : !a, !narrow, !acc8
    %seen = tile.load %flag[%c0] : !flag
    %wanted = arith.cmpi eq, %seen, %yes : i32
    scf.if %wanted {
      // expected-remark @below {{since whether or how it runs depends on a computed value}}
      tile.gemm %a, %b, %steered clear %true : !a, !b, !acc
    }
    // expected-remark @below {{since its accumulator also takes a gemm that tcgen05 cannot do}}
    tile.gemm %a, %b, %mixed clear %true : !a, !b, !acc
    // expected-remark @below {{since tcgen05 is given f32 only as A[M,K] and B[N,K]}}
    tile.gemm %s, %t, %mixed {tf32} : !s, !t, !acc
  }
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %wide = tile.alloc : !wide
    %huge = tile.alloc : !huge
    tile.fill %half, %a : !a
    tile.fill %half, %wide : !wide
    // expected-remark @below {{since its accumulator needs 528 columns of tensor memory, which has 512}}
    tile.gemm %a, %wide, %huge clear %true : !a, !wide, !huge
  }
  return
}

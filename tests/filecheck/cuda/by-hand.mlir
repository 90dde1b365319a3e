// RUN: tile-opt %s --split-input-file --verify-diagnostics -p tile-place-async,tile-split-live-ranges,tile-place,tile-infer-layout,tile-schedule,tile-pipeline,tile-plan-memory,tile-sync-roles | filecheck %s

!A = memref<64x64xf16>
!a = !tile.buf<64x64xf16, shared>
!c = !tile.buf<64x64xf32, fragment>

module attributes {tile.target = "sm_90a"} {
  func.func @within_a_role(%A: !A, %C: !A) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %zero = arith.constant 0 : i32
    %true = arith.constant true
    tile.launch (%block) in (%c1) {
      %a = tile.alloc : !a
      %full = nvgpu_ext.mbarriers() {address = 0, count = 1} : !nvgpu_ext.barriers
      %thread = nvgpu_ext.thread_id() : i32
      %first = arith.cmpi eq, %thread, %zero : i32
      scf.if %first {
        nvgpu_ext.mbarrier_init(%full, %zero) {arrivals = 1}
      }
      nvgpu_ext.barrier() {id = 0, threads = 160}
      %loads = nvgpu_ext.in_role() {first = 128, threads = 32} : i1
      scf.if %loads {
        %c128 = arith.constant 128 : i32
        %leads = arith.cmpi eq, %thread, %c128 : i32
        scf.if %leads {
          tile.copy %A[%c0, %c0] to %a {nvgpu_ext.async} : !A, !a
          nvgpu_ext.lands_on(%full, %zero)
          nvgpu_ext.mbarrier_arrive(%full, %zero)
        }
      }
      %multiplies = nvgpu_ext.in_role() {first = 0, threads = 128} : i1
      scf.if %multiplies {
        %c = tile.alloc : !c
        nvgpu_ext.mbarrier_wait(%full, %zero, %zero)
        tile.gemm %a, %a, %c clear %true : !a, !a, !c
        tile.copy %c to %a : !c, !a
        scf.if %first {
          tile.copy %a to %C[%c0, %c0] {nvgpu_ext.async} : !a, !A
          nvgpu_ext.commit_group() {queue = "tma_store"}
          nvgpu_ext.wait_group() {queue = "tma_store", pending = 0}
        }
      }
    } {threads = 128, block_threads = 160}
    func.return
  }
}

// CHECK-LABEL: @within_a_role
// CHECK:       cf.assert {{.*}}"TMA needs %C
// CHECK:       scf.if %leads {
// CHECK-NEXT:    tile.copy %A{{.*}}tile.engine = "tma_load"
// CHECK-NEXT:    nvgpu_ext.lands_on
// CHECK-NEXT:    nvgpu_ext.mbarrier_arrive
// CHECK:       nvgpu_ext.mbarrier_wait
// CHECK-NOT:   nvgpu_ext
// CHECK:       tile.gemm {{.*}}tile.engine = "wgmma"
// CHECK-NEXT:  nvgpu_ext.commit_group() {queue = "wgmma"}
// CHECK-NEXT:  nvgpu_ext.wait_group() {queue = "wgmma", pending = 0
// CHECK-NEXT:  nvgpu_ext.barrier() {id = 2 : i64, threads = 128
// CHECK-NEXT:  tile.copy %c to %a
// CHECK-NEXT:  nvgpu_ext.proxy_fence()
// CHECK-NEXT:  nvgpu_ext.barrier() {id = 2 : i64, threads = 128
// CHECK-NEXT:  scf.if %first {
// CHECK-NEXT:    tile.copy %a to %C{{.*}}tile.engine = "tma_store"

// -----

module attributes {tile.target = "sm_90a"} {
  func.func @converts(%A: memref<64x64xf32>) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    tile.launch (%block) in (%c1) {
      %a = tile.alloc : !tile.buf<64x64xf16, shared>
      // expected-error @below {{TMA cannot do this copy, since it converts f32 to f16; use T.copy}}
      tile.copy %A[%c0, %c0] to %a {nvgpu_ext.async} : memref<64x64xf32>, !tile.buf<64x64xf16, shared>
    } {threads = 128, block_threads = 128}
    func.return
  }
}

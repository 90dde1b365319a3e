// RUN: tile-opt %S/../../../examples/kernels/gemm_relu.mlir --target=sm_90a | tile-opt | filecheck %s --check-prefix=HOPPER
// RUN: tile-opt %S/../../../examples/kernels/gemm_relu.mlir --target=sm_80 | tile-opt | filecheck %s --check-prefix=AMPERE

// HOPPER: %A_map = nvgpu_ext.tensor_map(%A) {box = array<i64: 128, 64>, swizzle = 128
// HOPPER: %B_map = nvgpu_ext.tensor_map(%B) {box = array<i64: 32, 64>, swizzle = 128
// HOPPER: tile.launch
// HOPPER: nvgpu_ext.mbarrier_init(%a_ready, %{{.*}}) {arrivals = 1 :
// HOPPER: nvgpu_ext.mbarrier_init(%a_free, %{{.*}}) {arrivals = 16 :
// HOPPER: nvgpu_ext.cluster_sync()

// The producer announces the bytes of both tiles at once.
// HOPPER: nvgpu_ext.set_max_registers() {count = 40 : i64, direction = "dec"}
// HOPPER: nvgpu_ext.elect()
// HOPPER: nvgpu_ext.mbarrier_wait(%a_free
// HOPPER: nvgpu_ext.mbarrier_arrive(%a_ready, %{{.*}}) {bytes = 49152
// HOPPER: nvgpu_ext.tma_load(%A_map, %a,
// HOPPER-NOT: mbarrier
// HOPPER: nvgpu_ext.tma_load(%B_map, %b, {{.*}} {multicast}
// HOPPER: } else {
// HOPPER: nvgpu_ext.tma_load(%B_map_1, %b,

// HOPPER: nvgpu_ext.set_max_registers() {count = 232 : i64, direction = "inc"}
// HOPPER: nvgpu_ext.mbarrier_wait(%a_ready
// HOPPER: nvgpu_ext.wgmma_fence()
// HOPPER: nvgpu_ext.wgmma(%acc, {{.*}} {n = 256 : i64, b_mn_major}
// HOPPER: nvgpu_ext.commit_group() {queue = "wgmma"}
// HOPPER-NEXT: nvgpu_ext.wait_group() {queue = "wgmma", pending = 1
// HOPPER: nvgpu_ext.peer_arrive(%a_free, %{{.*}}, %receiver)
// HOPPER: nvgpu_ext.wait_group() {queue = "wgmma", pending = 0
// HOPPER: nvgpu_ext.stmatrix(%acc_shared
// HOPPER: nvgpu_ext.proxy_fence()
// HOPPER-NEXT: nvgpu_ext.barrier() {id = 1 : i64, threads = 256
// HOPPER: nvgpu_ext.tma_store(%C_map, %acc_shared
// HOPPER-NEXT: nvgpu_ext.commit_group() {queue = "tma_store"}
// HOPPER: tile.block_size = 384 : i64, tile.shared_bytes = 229440 : i64, tile.kernel = "gemm_relu_fast"

// The general variant keeps wgmma and changes the copies.
// HOPPER-NOT: {{tma_|mbarrier}}
// HOPPER: nvgpu_ext.wgmma(
// HOPPER-NOT: {{tma_|mbarrier}}
// HOPPER: tile.kernel = "gemm_relu_general"

// AMPERE: func.func
// AMPERE-NOT: {{tensor_map|wgmma|mbarrier}}
// AMPERE: nvgpu_ext.cp_async(%a,
// AMPERE: nvgpu_ext.cp_async(%b,
// AMPERE: nvgpu_ext.commit_group() {queue = "cp_async"}
// AMPERE: nvgpu_ext.keep(
// AMPERE: nvgpu_ext.wait_group() {queue = "cp_async", pending = 1
// AMPERE-NEXT: nvgpu_ext.barrier() {id = 0 : i64, threads = 256
// AMPERE: nvgpu_ext.ldmatrix(%a, {{.*}} {count = 4 : i64}
// AMPERE: nvgpu_ext.ldmatrix(%b, {{.*}} {count = 4 : i64, transpose}
// AMPERE: nvgpu_ext.mma(%acc,
// AMPERE: nvgpu_ext.cp_async(%a,
// AMPERE: nvgpu_ext.store_vector(%C, {{.*}} {bytes = 16
// AMPERE: tile.kernel = "gemm_relu_fast"

// RUN: tile-opt %s --mlir-print-op-generic | tile-opt | filecheck %s
// RUN: tile-opt %s --target=sm_90a --emit=source | filecheck %s --check-prefix=SOURCE

// Every op that can stand in a kernel, and the C++ that it becomes. The kernel as a whole means nothing.
module attributes {tile.target = "sm_90a"} {
  func.func @ops(%A: memref<?x?xf16>, %Y: memref<?xf32>, %n: index) {
    // CHECK: %map = nvgpu_ext.tensor_map(%A) {box = array<i64: 64, 64>, swizzle = 128 : i64} : !nvgpu_ext.map
    %map = nvgpu_ext.tensor_map(%A) {box = array<i64: 64, 64>, swizzle = 128} : !nvgpu_ext.map
    // SOURCE-LABEL: __launch_bounds__(128, 1) every_op(
    // SOURCE-NEXT: tl::f16* A,
    // SOURCE-NEXT: float* Y,
    // SOURCE-NEXT: int64_t n,
    // SOURCE-NEXT: const __grid_constant__ tl::TensorMap map) {
    tile.launch (%block) in (%n) {
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      // SOURCE: uint8_t* const s = shared + 0;  // tile %s: shared bytes 0..8192
      // SOURCE: alignas(4) tl::f16 f[8];  // tile %f: fragment
      // SOURCE: float c[4];  // tile %c: fragment
      %s = tile.alloc {tile.address = 0} : !tile.buf<64x64xf16, shared>
      %f = tile.alloc : !tile.buf<8xf16, fragment>
      %c = tile.alloc : !tile.buf<4xf32, fragment>
      // CHECK: nvgpu_ext.set_max_registers() {count = 64 : i64, direction = "dec"}
      // SOURCE: tl::registers_dec<64>();
      nvgpu_ext.set_max_registers() {count = 64, direction = "dec"}

      // SOURCE: const int32_t thread = int32_t(threadIdx.x);
      // SOURCE: const int32_t warp = tl::warp_id();
      // SOURCE: const bool one = tl::elect();
      // SOURCE: const int32_t other = __shfl_xor_sync(~0u, warp, 16);
      // SOURCE: const int32_t moved = tl::swizzle<128>(other, thread);
      // SOURCE: const int32_t kept = tl::keep(moved);
      %thread = nvgpu_ext.thread_id() : i32
      %warp = nvgpu_ext.warp_id() : i32
      %one = nvgpu_ext.elect() : i1
      %other = nvgpu_ext.shuffle(%warp) {mask = 16} : i32
      %moved = nvgpu_ext.swizzle(%other, %thread) {width = 128} : i32
      %kept = nvgpu_ext.keep(%moved) : i32

      // CHECK: %bars = nvgpu_ext.mbarriers() {address = 8192 : i64, count = 2 : i64} : !nvgpu_ext.barriers
      // SOURCE: uint64_t* const bars = reinterpret_cast<uint64_t*>(shared + 8192);
      // SOURCE: tl::mbarrier_init(bars, 1);
      // SOURCE: tl::mbarrier_expect(bars, 8192);
      // SOURCE: tl::mbarrier_arrive(bars + 1);
      // SOURCE: tl::mbarrier_wait(bars, 1);
      // SOURCE: tl::schedule_boundary(bars + 1);
      %bars = nvgpu_ext.mbarriers() {address = 8192, count = 2} : !nvgpu_ext.barriers
      nvgpu_ext.mbarrier_init(%bars, %c0) {arrivals = 1}
      nvgpu_ext.mbarrier_arrive(%bars, %c0) {bytes = 8192}
      nvgpu_ext.mbarrier_arrive(%bars, %c1)
      nvgpu_ext.mbarrier_wait(%bars, %c0, %c1)
      nvgpu_ext.schedule_boundary(%bars, %c1)

      // CHECK: nvgpu_ext.tma_load(%map, %s, %c0, %bars, %c0, %c1, %c0) {cache = "keep"}
      // SOURCE: tl::prefetch_map(map);
      // SOURCE: tl::tma_load_2d_l2(map, s, bars, 1, 0, tl::l2_keep());
      // SOURCE: tl::proxy_fence();
      // SOURCE: tl::tma_add_2d(map, s, 1, 0);
      // SOURCE: tl::tma_store_commit();
      // SOURCE: tl::tma_store_wait_landed<0>();
      // SOURCE: tl::cp_async(s + kept, A + n, one);
      // SOURCE: tl::cp_async_wait<2>();
      // SOURCE: tl::barrier<3, 128>();
      // SOURCE: __syncwarp();
      nvgpu_ext.prefetch_map(%map)
      nvgpu_ext.tma_load(%map, %s, %c0, %bars, %c0, %c1, %c0) {cache = "keep"}
      nvgpu_ext.proxy_fence()
      nvgpu_ext.tma_store(%map, %s, %c0, %c1, %c0) {add}
      nvgpu_ext.commit_group() {queue = "tma_store"}
      nvgpu_ext.wait_group() {queue = "tma_store", pending = 0, landed}
      nvgpu_ext.cp_async(%s, %kept, %A, %n, %one)
      nvgpu_ext.wait_group() {queue = "cp_async", pending = 2}
      nvgpu_ext.barrier() {id = 3, threads = 128}
      nvgpu_ext.sync_warp()

      // SOURCE: tl::load_global_16_l2(tl::words(f), A + n, tl::l2_stream());
      // SOURCE: tl::store_shared_8(tl::words(f), s + kept);
      // SOURCE: tl::ldmatrix_x4_trans(tl::words(f), s + kept);
      // SOURCE: tl::stmatrix_x4(tl::words(f), s + kept);
      // SOURCE: tl::mma_f16(c, tl::words(f), tl::words(f));
      nvgpu_ext.load_vector(%A, %n, %f, %c0) {bytes = 16, cache = "stream"}
      nvgpu_ext.store_vector(%s, %kept, %f, %c0) {bytes = 8}
      nvgpu_ext.ldmatrix(%s, %kept, %f, %c0) {count = 4, transpose}
      nvgpu_ext.stmatrix(%s, %kept, %f, %c0)
      nvgpu_ext.mma(%c, %c0, %f, %c0, %f, %c0)

      // CHECK: nvgpu_ext.wgmma(%c, %c0, %f, %c0, %s, %d, %one) {n = 8 : i64, b_mn_major}
      // SOURCE: const int64_t d = tl::descriptor<128, 16, 1024>(s);
      // SOURCE: tl::pin(c);
      // SOURCE: tl::wgmma_fence();
      // SOURCE: tl::wgmma_m64n8k16_f16_mk(c, d, d, one);
      // SOURCE: tl::wgmma_m64n8k16_f16_rn(c, tl::words(f), d, one);
      %d = nvgpu_ext.descriptor(%s, %c0) {swizzle = 128, leading = 16, stride = 1024} : i64
      nvgpu_ext.pin(%c)
      nvgpu_ext.wgmma_fence()
      nvgpu_ext.wgmma(%c, %c0, %s, %d, %s, %d, %one) {n = 8, a_mn_major}
      nvgpu_ext.wgmma(%c, %c0, %f, %c0, %s, %d, %one) {n = 8, b_mn_major}

      // A load is spelt where it is used, unless a store comes between.
      // SOURCE: const float c_value = c[1];
      // SOURCE: c[1] = c[0];
      // SOURCE: tl::add_f32(Y + n, c_value);
      // SOURCE: const int8_t byte = tl::to_i8(c_value);
      %0 = nvgpu_ext.read(%c, %c1) : f32
      %1 = nvgpu_ext.read(%c, %c0) : f32
      nvgpu_ext.write(%1, %c, %c1)
      nvgpu_ext.write(%0, %Y, %n) {add}
      %byte = nvgpu_ext.saturate(%0) : i8
      // SOURCE: const float c_value_2 = c[0];
      // SOURCE: c[0] = c_value;
      // SOURCE: c[1] = -c_value_2;
      %2 = nvgpu_ext.read(%c, %c0) : f32
      %3 = arith.negf %2 : f32
      nvgpu_ext.write(%0, %c, %c0)
      nvgpu_ext.write(%3, %c, %c1)
    } {tile.kernel = "every_op", tile.block_size = 128, tile.shared_bytes = 8208}
    return
  }
}

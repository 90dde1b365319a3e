// C = A B in 128x64x64 tiles: four warps that store, one that loads, one that multiplies into two accumulators in turn.
// A comment at the end of a line names the kind of synchronisation that a test takes out.
struct alignas(64) Map { char bytes[128]; };
#define D __device__ __forceinline__
D void init(unsigned at, int count) { asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(at), "r"(count)); }
D void arrive(unsigned at) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at) : "memory"); }
D void expect(unsigned at, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(at), "r"(bytes) : "memory");
}
D void wait(unsigned at, int parity) {
  asm volatile("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra AGAIN; }"
               ::"r"(at), "r"(parity) : "memory");
}
D void load(unsigned to, const Map& map, int x, int y, unsigned full) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(full) : "memory");
}
D unsigned long long describe(unsigned at) { return at >> 4 | 64ull << 32 | 1ull << 46 | 2ull << 61; }
D void mma(unsigned d, unsigned long long a, unsigned long long b, unsigned shape, int keep) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, p; }"
               ::"r"(d), "l"(a), "l"(b), "r"(shape), "r"(keep) : "memory");
}
D void commit(unsigned at) {
  asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(at) : "memory");
}
D void allocate(unsigned to, int columns) {
  asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(to), "r"(columns) : "memory");
}
D void relinquish() { asm volatile("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"); }
D void release(unsigned at, int columns) {
  asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(at), "r"(columns) : "memory");
}
D void fetch(float4& to, unsigned at) {
  asm volatile("tcgen05.ld.sync.aligned.32x32b.x4.b32 {%0, %1, %2, %3}, [%4];"
               : "=f"(to.x), "=f"(to.y), "=f"(to.z), "=f"(to.w) : "r"(at) : "memory");
}

extern "C" __global__ void k(const __grid_constant__ Map A, const __grid_constant__ Map B, float* C, int M, int K) {
  extern __shared__ __align__(1024) char memory[];
  const unsigned a = __cvta_generic_to_shared(memory), b = a + 2 * 16384;
  const unsigned full = b + 2 * 8192, empty = full + 16, summed = empty + 16, drained = summed + 16;
  const unsigned shape = 1 << 4 | 1 << 16 | 64 / 8 << 17 | 128 / 16 << 24;
  const int t = threadIdx.x, warp = t / 32;
  if (t == 0)
    for (int slot = 0; slot < 2; ++slot) {
      init(full + 8 * slot, 1), init(empty + 8 * slot, 1), init(summed + 8 * slot, 1), init(drained + 8 * slot, 128);
    }
  if (warp == 5) allocate(drained + 16, 128), relinquish();
  __syncthreads();
  const unsigned acc = *(unsigned*)(memory + 49152 + 64);
  for (int tile = 0, trip = 0; tile < M / 128; ++tile) {
    const int turn = tile % 2;
    if (t == 128)
      for (int k = 0; k < K; k += 64, ++trip) {
        const int slot = trip % 2;
        wait(empty + 8 * slot, trip / 2 & 1 ^ 1);  // wait for empty
        expect(full + 8 * slot, 24576);  // expect
        load(a + 16384 * slot, A, k, 128 * tile, full + 8 * slot);
        load(b + 8192 * slot, B, 0, k, full + 8 * slot);
      }
    if (t == 160) {
      wait(drained + 8 * turn, tile / 2 & 1 ^ 1);  // wait for drained
      for (int k = 0; k < K; k += 64, ++trip) {
        const int slot = trip % 2;
        wait(full + 8 * slot, trip / 2 & 1);  // wait for full
        asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
        for (int step = 0; step < 4; ++step)
          mma(acc + 64 * turn, describe(a + 16384 * slot + 32 * step), describe(b + 8192 * slot + 2048 * step), shape, k + step);
        commit(empty + 8 * slot);  // commit to empty
      }
      commit(summed + 8 * turn);  // commit to summed
    }
    if (warp < 4) {
      wait(summed + 8 * turn, tile / 2 & 1);  // wait for summed
      asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
      for (int column = 0; column < 64; column += 4) {
        float4 part;
        fetch(part, acc + (32 * warp << 16) + 64 * turn + column);
        asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory");  // wait for the load
        *(float4*)(C + (128 * tile + t) * 64 + column) = part;
      }
      asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
      arrive(drained + 8 * turn);  // arrive
    }
  }
  __syncthreads();  // barrier before freeing
  if (warp == 5) release(acc, 128);  // free
}

// C = A B in 128x256x64 tiles: a producer warp, two consumer warpgroups, persistent blocks.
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
D bool elect() {
  int chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}
D void load(unsigned to, const Map& map, int x, int y, unsigned full) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(to), "l"(&map), "r"(x), "r"(y), "r"(full) : "memory");
}
D void store(const Map& map, int x, int y, unsigned from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               ::"l"(&map), "r"(x), "r"(y), "r"(from) : "memory");
}
D unsigned long long describe(unsigned at, int leading) {
  return at >> 4 | leading >> 4 << 16 | 64ull << 32 | 1ull << 62;
}
D void wgmma(float (&d)[128], unsigned long long a, unsigned long long b, int keep) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %130, 0; wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {PLACES}, %128, %129, p, 1, 1, 0, 1; }" : REGISTERS : "l"(a), "l"(b), "r"(keep));
}
D unsigned pack(float low, float high) {
  unsigned both;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}

extern "C" __global__ void __launch_bounds__(384, 1)
k(const __grid_constant__ Map A, const __grid_constant__ Map B, const __grid_constant__ Map C, int M, int N, int K) {
  extern __shared__ __align__(1024) char memory[];
  const unsigned a = __cvta_generic_to_shared(memory), b = a + 3 * 16384, c = b + 3 * 32768;
  const unsigned full = c + 16384, empty = full + 24;
  const int group = __shfl_sync(~0u, threadIdx.x / 128, 0), t = threadIdx.x % 128;
  const int across = (N + 255) / 256, tiles = (M + 127) / 128 * across;
  if (threadIdx.x == 0)
    for (int slot = 0; slot < 3; ++slot) {
      init(full + 8 * slot, 1);
      init(empty + 8 * slot, 2);
    }
  __syncthreads();  // barrier after init
  int trip = 0;
  if (group == 2) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");  // giving up registers
    if (t < 32 && elect())
      for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x)
        for (int k = 0; k < K; k += 64, ++trip) {
          const int slot = trip % 3;
          wait(empty + 8 * slot, trip / 3 & 1 ^ 1);  // wait for empty
          expect(full + 8 * slot, 49152);  // expect
          load(a + 16384 * slot, A, k, tile / across * 128, full + 8 * slot);
          for (int part = 0; part < 4; ++part)
            load(b + 32768 * slot + 8192 * part, B, tile % across * 256 + 64 * part, k, full + 8 * slot);
        }
    return;
  }
  asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
  for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    float acc[128];
    for (int k = 0; k < K; k += 64, ++trip) {
      const int slot = trip % 3;
      wait(full + 8 * slot, trip / 3 & 1);  // wait for full
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");  // wgmma fence
#pragma unroll
      for (int step = 0; step < 4; ++step)
        wgmma(acc, describe(a + 16384 * slot + 8192 * group + 32 * step, 16), describe(b + 32768 * slot + 2048 * step, 8192), k + step);
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");  // wgmma commit
      asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");  // wgmma wait in the loop
      if (k > 0 && t == 0) arrive(empty + 8 * ((trip - 1) % 3));  // arrive
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");  // last wgmma wait
    asm volatile("" : REGISTERS);
    if (t == 0) arrive(empty + 8 * ((trip - 1) % 3));  // arrive
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      if (t == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");  // wait for the store
      asm volatile("bar.sync %0, 128;" ::"r"(1 + group) : "memory");  // barrier before staging
#pragma unroll
      for (int i = 0; i < 32; i += 2) {
        const int row = t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8, byte = i / 4 * 16 + t % 4 * 4;
        const unsigned both = pack(acc[32 * part + i], acc[32 * part + i + 1]);
        *(unsigned*)(memory + 3 * 49152 + 8192 * group + 128 * row + (byte ^ row % 8 * 16)) = both;
      }
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // proxy fence
      asm volatile("bar.sync %0, 128;" ::"r"(1 + group) : "memory");  // barrier after staging
      if (t == 0) {
        store(C, tile % across * 256 + 64 * part, tile / across * 128 + 64 * group, c + 8192 * group);
        asm volatile("cp.async.bulk.commit_group;" ::: "memory");  // store commit
      }
    }
  }
  if (t == 0) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");  // wait before exit
}

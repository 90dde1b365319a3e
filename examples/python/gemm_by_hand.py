"""A GEMM for sm_90a that is scheduled by hand. One warpgroup loads, and two multiply 64 rows each."""

import tilemlir.language as T

ROWS, COLUMNS, DEPTH, STAGES = 64, 128, 64, 3
M, N, K = T.dynamic("M"), T.dynamic("N"), T.dynamic("K")


@T.prim_func
def gemm_by_hand(A: T.Tensor((M, K), T.float16), B: T.Tensor((K, N), T.float16), C: T.Tensor((M, N), T.float16)):
    with T.Kernel(T.ceildiv(N, COLUMNS), T.ceildiv(M, 2 * ROWS), threads=384) as (bx, by):
        a = T.alloc_shared((STAGES, 2 * ROWS, DEPTH), T.float16)
        b = T.alloc_shared((STAGES, DEPTH, COLUMNS), T.float16)
        full = T.alloc_barrier([1] * STAGES)
        free = T.alloc_barrier([256] * STAGES)
        trips = T.ceildiv(K, DEPTH)

        with T.ws(2):
            T.dec_max_nreg(40)
            if T.shuffle_elect(128):
                for k in T.serial(trips):
                    slot = k % STAGES
                    T.barrier_wait(free[slot], k // STAGES + 1)  # passes at once in the first lap
                    T.tma_copy(A[by * 2 * ROWS, k * DEPTH], a[slot, :, :], barrier=full[slot])
                    T.tma_copy(B[k * DEPTH, bx * COLUMNS], b[slot, :, :], barrier=full[slot])
                    T.barrier_arrive(full[slot])

        for half in (0, 1):
            total = T.alloc_fragment((ROWS, COLUMNS), T.float32)
            result = T.alloc_shared((ROWS, COLUMNS), T.float16)
            with T.ws(half):
                T.inc_max_nreg(232)
                T.clear(total)
                for k in T.serial(trips):
                    slot = k % STAGES
                    T.barrier_wait(full[slot], k // STAGES)
                    T.wgmma_gemm(a[slot, half * ROWS : (half + 1) * ROWS, :], b[slot, :, :], total)
                    T.wait_wgmma(1)  # the previous trip's gemm is over, so its slot is free
                    if k > 0:
                        T.barrier_arrive(free[(k - 1) % STAGES])
                T.wait_wgmma(0)
                T.copy(total, result)
                T.tma_copy(result, C[(by * 2 + half) * ROWS, bx * COLUMNS])
                T.tma_store_wait()

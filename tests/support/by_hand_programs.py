"""Kernels that are scheduled by hand, beside the example."""

import tilemlir.language as T

ROWS, TRIPS = 32, 5
Matrix = T.Tensor((TRIPS * ROWS, 64), T.float32)


@T.prim_func
def centre(X: Matrix, Bias: T.Tensor((64,), T.float32), Y: Matrix):
    """One warp loads. The next four add a bias and take away the mean of each column, with a sum across warps."""
    with T.Kernel(1, threads=160):
        x, bias = T.alloc_shared((ROWS, 64), T.float32), T.alloc_shared((64,), T.float32)
        held, total = T.alloc_fragment((ROWS, 64), T.float32), T.alloc_fragment((64,), T.float32)
        full, free = T.alloc_barrier([32, 128])
        phase = T.alloc_var(T.int32, 0)
        T.copy(Bias, bias)
        for k in T.serial(TRIPS):
            if T.get_thread_binding() < 32:
                T.barrier_wait(free, k + 1)
                T.tma_copy(X[k * ROWS, 0], x, barrier=full)
                T.barrier_arrive(full)
            else:
                T.barrier_wait(full, phase)
                phase ^= 1
                T.copy(x, held)
                T.barrier_arrive(free)
                T.reduce_sum(held, total, dim=0)
                for i, j in T.Parallel(ROWS, 64):
                    Y[k * ROWS + i, j] = held[i, j] - total[j] / ROWS + bias[j]


@T.prim_func
def two_products(
    A: T.Tensor((64, 96), T.float16), B: T.Tensor((96, 128), T.float16), C: T.Tensor((64, 128), T.float32)
):
    """The whole block copies one operand and clears the accumulators, and each role does the rest for its half."""
    with T.Kernel(1, threads=256):
        a = T.alloc_shared((64, 32), T.float16)
        b = [T.alloc_shared((32, 64), T.float16) for _ in (0, 1)]
        c = T.alloc_fragment((64, 64), T.float32)
        T.clear(c)
        for k in T.Pipelined(3, num_stages=2):
            T.copy(A[0, k * 32], a)
            for half in (0, 1):
                with T.ws(half):
                    T.copy(B[k * 32, half * 64], b[half])
                    T.gemm(a, b[half], c)
        with T.ws(0, 1):
            if T.get_warp_group_idx() == 0:
                T.copy(c, C[0, 0])
            else:
                T.copy(c, C[0, T.get_warp_group_idx() * 64])


@T.prim_func
def square(A: T.Tensor((64, 64), T.float16), C: T.Tensor((64, 64), T.float32)):
    """One role doubles a tile in place for the other's gemm."""
    with T.Kernel(1, threads=256):
        a, c = T.alloc_shared((64, 64), T.float16), T.alloc_fragment((64, 64), T.float32)
        with T.ws(1):
            for i, j in T.Parallel(64, 64):
                a[i, j] = A[i, j] * 2
            T.fence_proxy_async()
        T.sync_threads()
        with T.ws(0):
            T.wgmma_gemm(a, a, c, clear_accum=True)
            T.wait_wgmma(0)
            T.copy(c, C)


@T.prim_func
def in_lock_step(
    A: T.Tensor((64, 96), T.float16), B: T.Tensor((96, 128), T.float16), C: T.Tensor((64, 128), T.float32)
):
    """Both warpgroups load, one thread multiplies, and all wait for it."""
    with T.Kernel(1, threads=256):
        a, b = T.alloc_shared((64, 32), T.float16), T.alloc_shared((32, 128), T.float16)
        total, done = T.alloc_tmem((64, 128), T.float32), T.alloc_barrier(1)
        for k in T.Pipelined(3, num_stages=2):
            T.copy(A[0, k * 32], a)
            T.copy(B[k * 32, 0], b)
            T.tcgen05_gemm(a, b, total, clear_accum=k == 0, mbar=done)
            T.mbarrier_wait_parity(done, k % 2)
        T.copy(total, C)


@T.prim_func
def two_sums(A: T.Tensor((768, 96), T.float16), B: T.Tensor((64, 96), T.float16), C: T.Tensor((768, 64), T.float16)):
    """A warp loads, a warp multiplies into two sums in turn, and a warpgroup stores the other in halves."""
    with T.Kernel(1, threads=256):
        a, b = T.alloc_shared((2, 256, 32), T.float16), T.alloc_shared((2, 64, 32), T.float16)
        sums, half = T.alloc_tmem((2, 256, 64), T.float32), T.alloc_fragment((256, 32), T.float32)
        full, free = T.alloc_barrier([32, 32]), T.alloc_barrier([1, 1])
        summed, stored = T.alloc_barrier([1, 1]), T.alloc_barrier([128, 128])
        warp = T.get_warp_idx()
        for tile in T.serial(3):
            if warp == 0:
                for k in T.serial(3):
                    trip = tile * 3 + k
                    T.barrier_wait(free[trip % 2], trip // 2 + 1)
                    T.tma_copy(A[tile * 256, k * 32], a[trip % 2, :, :], barrier=full[trip % 2])
                    T.tma_copy(B[0, k * 32], b[trip % 2, :, :], barrier=full[trip % 2])
                    T.barrier_arrive(full[trip % 2])
            elif warp == 1:
                T.barrier_wait(stored[tile % 2], tile // 2 + 1)
                for k in T.serial(3):
                    trip = tile * 3 + k
                    T.barrier_wait(full[trip % 2], trip // 2)
                    left, right, total = a[trip % 2, :, :], b[trip % 2, :, :], sums[tile % 2, :, :]
                    T.tcgen05_gemm(left, right, total, transpose_B=True, clear_accum=k == 0, mbar=free[trip % 2])
                T.tcgen05_mma_arrive(summed[tile % 2])
            elif warp >= 4:
                T.barrier_wait(summed[tile % 2], tile // 2)
                for part in T.unroll(2):
                    T.copy(sums[tile % 2, :, part * 32 : part * 32 + 32], half)
                    T.copy(half, C[tile * 256, part * 32])
                T.barrier_arrive(stored[tile % 2])

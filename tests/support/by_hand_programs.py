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

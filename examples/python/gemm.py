"""Three gemms, for any M, N and K."""

import tilemlir.language as T

M, N, K = T.dynamic("M, N, K")


@T.prim_func
def gemm_relu(A: T.Tensor((M, K), T.float16), B: T.Tensor((K, N), T.float16), C: T.Tensor((M, N), T.float16)):
    """C = relu(A @ B)."""
    T.annotate_pass_configs({"tl.enable_fast_math": True})
    with T.Kernel(T.ceildiv(N, 256), T.ceildiv(M, 128)) as (bn, bm):
        a = T.alloc_shared((128, 64), T.float16)
        b = T.alloc_shared((64, 256), T.float16)
        acc = T.alloc_fragment((128, 256), T.float32)
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, 64)):
            T.copy(A[bm * 128, k * 64], a)
            T.copy(B[k * 64, bn * 256], b)
            T.gemm(a, b, acc)
        for i, j in T.Parallel(128, 256):
            acc[i, j] = T.max(acc[i, j], 0)
        T.copy(acc, C[bm * 128, bn * 256])


@T.prim_func
def linear_silu(
    X: T.Tensor((M, K), T.bfloat16),
    W: T.Tensor((N, K), T.bfloat16),
    Bias: T.Tensor((N,), T.float32),
    Y: T.Tensor((M, N), T.bfloat16),
):
    """Y = silu(X @ W^T + Bias): matrix and vector work in one kernel."""
    T.annotate_pass_configs({"tl.enable_fast_math": True})
    with T.Kernel(T.ceildiv(N, 128), T.ceildiv(M, 128)) as (bn, bm):
        x = T.alloc_shared((128, 64), T.bfloat16)
        w = T.alloc_shared((128, 64), T.bfloat16)
        bias = T.alloc_fragment((128,), T.float32)
        acc = T.alloc_fragment((128, 128), T.float32)
        m, n = bm * 128, bn * 128
        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, 64)):
            T.copy(X[m, k * 64], x)
            T.copy(W[n, k * 64], w)
            T.gemm(x, w, acc, transpose_B=True)
        T.copy(Bias[n], bias)
        for i, j in T.Parallel(128, 128):
            h = acc[i, j] + bias[j]
            acc[i, j] = h / (1 + T.exp(-h))
        T.copy(acc, Y[m, n])


@T.prim_func
def gemm_split_k(A: T.Tensor((K, M), T.float16), B: T.Tensor((K, N), T.float16), C: T.Tensor((M, N), T.float32)):
    """C += A^T @ B. Each block takes 256 of K and adds its part to C."""
    with T.Kernel(T.ceildiv(N, 128), T.ceildiv(M, 128), T.ceildiv(K, 256)) as (bn, bm, part):
        a = T.alloc_shared((64, 128), T.float16)
        b = T.alloc_shared((64, 128), T.float16)
        acc = T.alloc_fragment((128, 128), T.float32)
        m, n, first = bm * 128, bn * 128, part * 4
        for k in T.Pipelined(first, T.min(first + 4, T.ceildiv(K, 64)), num_stages=3):
            T.copy(A[k * 64, m], a)
            T.copy(B[k * 64, n], b)
            T.gemm(a, b, acc, transpose_A=True, clear_accum=k == first)
        T.atomic_add(C[m, n], acc)

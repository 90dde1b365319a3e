"""Gemms with quantised operands, with experts, with a gate, and with few rows."""

import numpy as np

from benchmarks.llm.reference import BF16, F16, F32, FP8, normal, wide


def fp8_block_gemm(T, N=4096, K=7168, bm=128, bn=128):
    """A has a scale for each row and 128 columns (stored K-major first, as DeepGEMM has it); B for each 128x128."""
    M = T.dynamic("M")

    @T.prim_func
    def fp8_block_gemm(
        A: T.Tensor((M, K), "float8_e4m3fn"),
        B: T.Tensor((N, K), "float8_e4m3fn"),
        SA: T.Tensor((K // 128, M), "float32"),
        SB: T.Tensor((N // 128, K // 128), "float32"),
        C: T.Tensor((M, N), "bfloat16"),
    ):
        with T.Kernel(N // bn, T.ceildiv(M, bm), threads=256) as (x, y):
            a = T.alloc_shared((bm, 128), "float8_e4m3fn")
            b = T.alloc_shared((bn, 128), "float8_e4m3fn")
            sa = T.alloc_shared((bm,), "float32")
            part = T.alloc_fragment((bm, bn), "float32")
            c = T.alloc_fragment((bm, bn), "float32")
            T.clear(c)
            for k in T.Pipelined(K // 128, num_stages=4):
                T.copy(A[y * bm, k * 128], a)
                T.copy(B[x * bn, k * 128], b)
                T.copy(SA[k, y * bm : (y + 1) * bm], sa)
                T.gemm(a, b, part, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                for i, j in T.Parallel(bm, bn):
                    c[i, j] += part[i, j] * (sa[i] * SB[(x * bn + j if bn > 128 else x * bn) // 128, k])
            T.copy(c, C[y * bm, x * bn])

    return fp8_block_gemm


def fp8_block_gemm_data(rng, N, K, M=120, **_):
    a, b = normal(rng, (M, K), FP8), normal(rng, (N, K), FP8)
    sa, sb = rng.uniform(0.5, 1, (K // 128, M)).astype(F32), rng.uniform(0.05, 0.1, (N // 128, K // 128)).astype(F32)
    c = (a.astype(float) * sa.T.repeat(128, 1)) @ (b.astype(float) * sb.repeat(128, 0).repeat(128, 1)).T
    return [a, b, sa, sb, np.zeros((M, N), BF16)], {4: c}


def w4a16_gemm(T, N=8192, K=8192, bm=16, bn=128, bk=128, swapped=True):
    """Two 4-bit weights in a byte, a scale for each 128. `swapped` makes the weights the left factor, in registers."""
    M = T.dynamic("M")

    @T.prim_func
    def w4a16_gemm(
        A: T.Tensor((M, K), "float16"),
        W: T.Tensor((N, K // 2), "uint8"),
        S: T.Tensor((K // bk, N), "float16"),
        C: T.Tensor((M, N), "float16"),
    ):
        with T.Kernel(N // bn, T.ceildiv(M, bm), threads=256 if bm > 16 else 128) as (x, y):
            a = T.alloc_shared((bm, bk), "float16")
            packed = T.alloc_shared((bn, bk // 2), "uint8")
            scale = T.alloc_shared((bn,), "float16")
            w = T.alloc_fragment((bn, bk), "float16") if swapped else T.alloc_shared((bn, bk), "float16")
            c = T.alloc_fragment((bn, bm) if swapped else (bm, bn), "float32")
            T.clear(c)
            for k in T.Pipelined(K // bk, num_stages=3):
                T.copy(A[y * bm, k * bk], a)
                T.copy(W[x * bn, k * (bk // 2)], packed)
                T.copy(S[k, x * bn : (x + 1) * bn], scale)
                for i, j in T.Parallel(bn, bk):
                    nibble = (T.cast(packed[i, j // 2], "int32") >> (j % 2 * 4)) & 15
                    w[i, j] = T.cast(nibble - 8, "float16") * scale[i]
                if swapped:
                    T.gemm(w, a, c, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                else:
                    T.gemm(a, w, c, transpose_B=True)
            if swapped:
                for i, j in T.Parallel(bn, bm):
                    C[y * bm + j, x * bn + i] = c[i, j]
            else:
                T.copy(c, C[y * bm, x * bn])

    return w4a16_gemm


def w4a16_gemm_data(rng, N, K, bk, M=13, **_):
    a, packed = normal(rng, (M, K), F16), rng.integers(0, 256, (N, K // 2), np.uint8)
    s = rng.uniform(0.01, 0.02, (K // bk, N)).astype(F16)
    w = (np.stack([packed & 15, packed >> 4], -1).reshape(N, K) - 8.0) * s.T.repeat(bk, 1)
    return [a, packed, s, np.zeros((M, N), F16)], {3: a @ w.T}


def moe_gemm(T, experts=64, N=2048, K=4096, top=2, bm=128, bn=128, bk=64, gather=True):
    """vLLM's scheme: `Rows` lists (token * top + choice) sorted by expert and padded to `bm` with values past the end.

    Without `gather`, the rows were permuted beforehand, as for DeepGEMM's contiguous layout.
    """
    tokens, slots, blocks, pairs = T.dynamic("tokens"), T.dynamic("slots"), T.dynamic("blocks"), T.dynamic("pairs")

    @T.prim_func
    def moe_gemm(
        X: T.Tensor((tokens, K), "bfloat16"),
        W: T.Tensor((experts, N, K), "bfloat16"),
        Rows: T.Tensor((slots,), "int32"),
        Expert: T.Tensor((blocks,), "int32"),
        Y: T.Tensor((pairs, N), "bfloat16"),
    ):
        with T.Kernel(N // bn, blocks, threads=256) as (x, y):
            a = T.alloc_shared((bm, bk), "bfloat16")
            w = T.alloc_shared((bn, bk), "bfloat16")
            c = T.alloc_fragment((bm, bn), "float32")
            e = Expert[y]
            T.clear(c)
            for k in T.Pipelined(K // bk, num_stages=4):
                if gather:
                    for i, j in T.Parallel(bm, bk):
                        a[i, j] = X[Rows[y * bm + i] // top, k * bk + j]
                else:
                    T.copy(X[y * bm, k * bk], a)
                T.copy(W[e, x * bn : (x + 1) * bn, k * bk : (k + 1) * bk], w)
                T.gemm(a, w, c, transpose_B=True)
            if gather:
                for i, j in T.Parallel(bm, bn):
                    Y[Rows[y * bm + i], x * bn + j] = c[i, j]
            else:
                T.copy(c, Y[y * bm, x * bn])

    return moe_gemm


def moe_gemm_data(rng, experts, N, K, bm, gather, **_):
    tokens = bm * 25 // 32
    x, w = normal(rng, (tokens if gather else 2 * bm, K), BF16), normal(rng, (experts, N, K), BF16, K**-0.5)
    rows = np.full((2, bm), 2 * tokens, np.int32)
    rows[:, :tokens] = rng.permutation(2 * tokens).reshape(2, tokens)
    y, (xs, ws) = np.zeros((2 * tokens if gather else 2 * bm, N)), wide(x, w)
    for block, e in enumerate((1, 0)):
        at = rows[block, :tokens] if gather else np.arange(bm) + bm * block
        y[at] = xs[at // 2 if gather else at] @ ws[e].T
    return [x, w, rows.ravel(), np.array([1, 0], np.int32), np.zeros(y.shape, BF16)], {4: y}


def swiglu_gemm(T, N=14336, K=4096, bm=128, bn=128, bk=64):
    M = T.dynamic("M")

    @T.prim_func
    def swiglu_gemm(
        X: T.Tensor((M, K), "bfloat16"),
        Gate: T.Tensor((N, K), "bfloat16"),
        Up: T.Tensor((N, K), "bfloat16"),
        Y: T.Tensor((M, N), "bfloat16"),
    ):
        with T.Kernel(N // bn, T.ceildiv(M, bm), threads=256) as (x, y):
            a = T.alloc_shared((bm, bk), "bfloat16")
            wg = T.alloc_shared((bn, bk), "bfloat16")
            wu = T.alloc_shared((bn, bk), "bfloat16")
            g = T.alloc_fragment((bm, bn), "float32")
            u = T.alloc_fragment((bm, bn), "float32")
            T.clear(g)
            T.clear(u)
            for k in T.Pipelined(K // bk, num_stages=3):
                T.copy(X[y * bm, k * bk], a)
                T.copy(Gate[x * bn, k * bk], wg)
                T.copy(Up[x * bn, k * bk], wu)
                T.gemm(a, wg, g, transpose_B=True)
                T.gemm(a, wu, u, transpose_B=True)
            for i, j in T.Parallel(bm, bn):
                g[i, j] = g[i, j] * T.sigmoid(g[i, j]) * u[i, j]
            T.copy(g, Y[y * bm, x * bn])

    return swiglu_gemm


def swiglu_gemm_data(rng, N, K, M=100, **_):
    args = [normal(rng, (M, K), BF16), normal(rng, (N, K), BF16, K**-0.5), normal(rng, (N, K), BF16, K**-0.5)]
    x, gate, up = wide(*args)
    g = x @ gate.T
    return [*args, np.zeros((M, N), BF16)], {3: g / (1 + np.exp(-g)) * (x @ up.T)}


def gemv(T, N=8192, K=8192, bn=8, bk=1024):
    @T.prim_func
    def gemv(W: T.Tensor((N, K), "float16"), X: T.Tensor((K,), "float16"), Y: T.Tensor((N,), "float16")):
        with T.Kernel(N // bn, threads=128) as b:
            sums = T.alloc_fragment((bn, bk), "float32")
            y = T.alloc_fragment((bn,), "float32")
            T.clear(sums)
            for k in T.serial(K // bk):
                for i, j in T.Parallel(bn, bk):
                    sums[i, j] += T.cast(W[b * bn + i, k * bk + j], "float32") * T.cast(X[k * bk + j], "float32")
            T.reduce_sum(sums, y, dim=1)
            T.copy(y, Y[b * bn])

    return gemv


def gemv_data(rng, N, K, **_):
    w, x = normal(rng, (N, K), F16, K**-0.5), normal(rng, K, F16)
    return [w, x, np.zeros(N, F16)], {2: w.astype(float) @ x}


def skinny_gemm(T, N=8192, K=8192, bm=16, bn=64, bk=256):
    M = T.dynamic("M")

    @T.prim_func
    def skinny_gemm(X: T.Tensor((M, K), "float16"), W: T.Tensor((N, K), "float16"), Y: T.Tensor((M, N), "float16")):
        with T.Kernel(N // bn, T.ceildiv(M, bm), threads=128) as (x, y):
            a = T.alloc_shared((bm, bk), "float16")
            w = T.alloc_shared((bn, bk), "float16")
            c = T.alloc_fragment((bm, bn), "float32")
            T.clear(c)
            for k in T.Pipelined(K // bk, num_stages=4):
                T.copy(X[y * bm, k * bk], a)
                T.copy(W[x * bn, k * bk], w)
                T.gemm(a, w, c, transpose_B=True)
            T.copy(c, Y[y * bm, x * bn])

    return skinny_gemm


def skinny_gemm_data(rng, N, K, M=5, **_):
    x, w = normal(rng, (M, K), F16), normal(rng, (N, K), F16, K**-0.5)
    return [x, w, np.zeros((M, N), F16)], {2: x.astype(float) @ w.T}

"""The layer's steps, written by hand for fixed sizes. Activations are [tokens, columns] throughout."""

import math

import tilemlir.language as T
from benchmarks.decoder import DEPTH, HEADS, INNER, KEY_HEADS, TOKENS, WIDTH
from benchmarks.huawei.kernels import softmax_state, softmax_step

bf16, f32 = T.bfloat16, T.float32


def rows_of(columns):
    return T.Tensor((TOKENS, columns), bf16)


def product(A, weights, y, x, tiles):
    """For each of `weights`, a tile of A @ W^T."""
    bm, bn, bk = tiles
    a, sums = T.alloc_shared((bm, bk), bf16), [T.alloc_fragment((bm, bn), f32) for _ in weights]
    for k in T.Pipelined(A.shape[1] // bk):
        T.copy(A[y * bm, k * bk], a)
        for W, c in zip(weights, sums, strict=True):
            w = T.alloc_shared((bn, bk), bf16)
            T.copy(W[x * bn, k * bk], w)
            T.gemm(a, w, c, transpose_B=True, clear_accum=k == 0)
    return sums


def linear(n, k, tiles, combine=None):
    """A @ W^T, or `combine` of that and an element of Other."""
    bm, bn, _ = tiles

    @T.prim_func
    def linear(A: rows_of(k), W: T.Tensor((n, k), bf16), Other: rows_of(n), C: rows_of(n)):
        with T.Kernel(n // bn, TOKENS // bm) as (x, y):
            (c,) = product(A, [W], y, x, tiles)
            if combine:
                other = T.alloc_fragment((bm, bn), bf16)
                T.copy(Other[y * bm, x * bn], other)
                for i, j in T.Parallel(bm, bn):
                    c[i, j] = combine(c[i, j], T.cast(other[i, j], f32))
            T.copy(c, C[y * bm, x * bn])

    return linear


def gated(up, gate):
    return gate / (1 + T.exp(-gate)) * up


def swiglu(tiles):
    bm, bn, _ = tiles
    Weights = T.Tensor((INNER, WIDTH), bf16)

    @T.prim_func
    def swiglu(A: rows_of(WIDTH), Gate: Weights, Up: Weights, C: rows_of(INNER)):
        with T.Kernel(INNER // bn, TOKENS // bm) as (x, y):
            gate, up = product(A, [Gate, Up], y, x, tiles)
            for i, j in T.Parallel(bm, bn):
                gate[i, j] = gated(up[i, j], gate[i, j])
            T.copy(gate, C[y * bm, x * bn])

    return swiglu


def pointwise(n, combine, rows=2, columns=2048):
    @T.prim_func
    def pointwise(A: rows_of(n), B: rows_of(n), C: rows_of(n)):
        with T.Kernel(n // columns, TOKENS // rows) as (x, y):
            a, b = (T.alloc_fragment((rows, columns), f32) for _ in "ab")
            T.copy(A[y * rows, x * columns], a)
            T.copy(B[y * rows, x * columns], b)
            for i, j in T.Parallel(rows, columns):
                a[i, j] = combine(a[i, j], b[i, j])
            T.copy(a, C[y * rows, x * columns])

    return pointwise


def rope(heads, rows):
    half = DEPTH // 2

    @T.prim_func
    def rope(X: rows_of(heads * DEPTH), Cos: rows_of(DEPTH), Sin: rows_of(DEPTH), Y: rows_of(heads * DEPTH)):
        with T.Kernel(heads, TOKENS // rows) as (head, y):
            low, high, cos, sin = (T.alloc_fragment((rows, half), f32) for _ in range(4))
            T.copy(X[y * rows, head * DEPTH], low)
            T.copy(X[y * rows, head * DEPTH + half], high)
            T.copy(Cos[y * rows, 0], cos)
            T.copy(Sin[y * rows, 0], sin)
            for i, j in T.Parallel(rows, half):
                a, b = low[i, j], high[i, j]
                low[i, j], high[i, j] = a * cos[i, j] - b * sin[i, j], b * cos[i, j] + a * sin[i, j]
            T.copy(low, Y[y * rows, head * DEPTH])
            T.copy(high, Y[y * rows, head * DEPTH + half])

    return rope


def attention(bm, bn):
    """Causal, with several heads of queries to each head of keys."""
    Keys = rows_of(KEY_HEADS * DEPTH)

    @T.prim_func
    def attention(Q: rows_of(WIDTH), K: Keys, V: Keys, Out: rows_of(WIDTH)):
        with T.Kernel(TOKENS // bm, HEADS) as (block, head):
            q, k, v = (T.alloc_shared((rows, DEPTH), bf16) for rows in (bm, bn, bn))
            s, p = T.alloc_fragment((bm, bn), f32), T.alloc_fragment((bm, bn), bf16)
            out, (largest, total, decay) = T.alloc_fragment((bm, DEPTH), f32), softmax_state(bm)
            first, column = block * bm, head // (HEADS // KEY_HEADS) * DEPTH
            T.copy(Q[first, head * DEPTH], q)
            T.clear(out)
            for step in T.Pipelined(block + 1 if bm == bn else T.ceildiv(first + bm, bn)):
                T.copy(K[step * bn, column], k)
                T.copy(V[step * bn, column], v)
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                if step == block if bm == bn else (step + 1) * bn > first:
                    for i, j in T.Parallel(bm, bn):
                        score = s[i, j]
                        s[i, j] = score if step * bn + j <= first + i else -T.infinity(f32)
                for i, j in T.Parallel(bm, bn):
                    s[i, j] *= math.log2(math.e) / math.sqrt(DEPTH)
                softmax_step(s, largest, total, decay)
                for i, j in T.Parallel(bm, DEPTH):
                    out[i, j] *= decay[i]
                T.copy(s, p)
                T.gemm(p, v, out)
            for i, j in T.Parallel(bm, DEPTH):
                out[i, j] /= total[i]
            T.copy(out, Out[first, head * DEPTH])

    return attention

"""Causal attention forward with an online softmax."""

import math

import tilemlir.language as T

BLOCK = DEPTH = 128
SCALE = math.log2(math.e) / math.sqrt(DEPTH)
heads, length = T.dynamic("heads, length")
Sequence = T.Tensor((heads, length, DEPTH), T.float16)


@T.macro
def softmax_step(s, out, largest, total):
    """Turns the scores `s` into weights, and scales what was gathered so far to the new maximum."""
    part = T.alloc_fragment((BLOCK,), T.float32)
    decay = T.alloc_fragment((BLOCK,), T.float32)
    T.reduce_max(s, part, dim=1)
    for i in T.Parallel(BLOCK):
        new = T.max(largest[i], part[i] * SCALE)
        decay[i] = T.exp2(largest[i] - new)
        largest[i] = new
    for i, j in T.Parallel(BLOCK, BLOCK):
        s[i, j] = T.exp2(s[i, j] * SCALE - largest[i])
    T.reduce_sum(s, part, dim=1)
    for i in T.Parallel(BLOCK):
        total[i] = total[i] * decay[i] + part[i]
    for i, j in T.Parallel(BLOCK, DEPTH):
        out[i, j] *= decay[i]


@T.prim_func
def attention(Q: Sequence, K: Sequence, V: Sequence, Out: Sequence):
    T.annotate_pass_configs({"tl.enable_fast_math": True})
    with T.Kernel(T.ceildiv(length, BLOCK), heads) as (queries, head):
        q = T.alloc_shared((BLOCK, DEPTH), T.float16)
        k = T.alloc_shared((BLOCK, DEPTH), T.float16)
        v = T.alloc_shared((BLOCK, DEPTH), T.float16)
        s = T.alloc_fragment((BLOCK, BLOCK), T.float32)
        p = T.alloc_fragment((BLOCK, BLOCK), T.float16)
        out = T.alloc_fragment((BLOCK, DEPTH), T.float32)
        largest = T.alloc_fragment((BLOCK,), T.float32)
        total = T.alloc_fragment((BLOCK,), T.float32)
        T.copy(Q[head, queries * BLOCK, 0], q)
        T.clear(out)
        T.clear(total)
        T.fill(largest, -T.infinity(T.float32))
        for keys in T.Pipelined(queries + 1):
            T.copy(K[head, keys * BLOCK, 0], k)
            T.copy(V[head, keys * BLOCK, 0], v)
            T.gemm(q, k, s, transpose_B=True, clear_accum=True)
            if keys == queries:
                for i, j in T.Parallel(BLOCK, BLOCK):
                    score = s[i, j]
                    s[i, j] = score if j <= i else -T.infinity(T.float32)
            softmax_step(s, out, largest, total)
            T.copy(s, p)
            T.gemm(p, v, out)
        for i, j in T.Parallel(BLOCK, DEPTH):
            out[i, j] /= total[i]
        T.copy(out, Out[head, queries * BLOCK, 0])

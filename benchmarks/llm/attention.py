"""Attention: the backward pass, packed prefill, paged decoding and MLA."""

from itertools import pairwise

import numpy as np

from benchmarks.llm.reference import BF16, F16, F32, LOG2E, normal, softmax, wide


def attention_backward(T, heads=32, keys=128, queries=64, d=128, swapped=False):
    """Causal. A block owns `keys` rows of dK and dV, walks the queries, and adds into dQ.

    `swapped` computes dQ's transpose, so that every product has 128 rows; dQ is then stored transposed.
    """
    n = T.dynamic("n")
    scale = d**-0.5

    @T.prim_func
    def attention_backward(
        Q: T.Tensor((heads, n, d), "float16"),
        K: T.Tensor((heads, n, d), "float16"),
        V: T.Tensor((heads, n, d), "float16"),
        dO: T.Tensor((heads, n, d), "float16"),
        Lse: T.Tensor((heads, n), "float32"),
        Delta: T.Tensor((heads, n), "float32"),
        dQ: T.Tensor((heads, d, n) if swapped else (heads, n, d), "float32"),
        dK: T.Tensor((heads, n, d), "float16"),
        dV: T.Tensor((heads, n, d), "float16"),
    ):
        with T.Kernel(T.ceildiv(n, keys), heads, threads=256) as (b, h):
            k = T.alloc_shared((keys, d), "float16")
            v = T.alloc_shared((keys, d), "float16")
            q = T.alloc_shared((queries, d), "float16")
            do = T.alloc_shared((queries, d), "float16")
            lse = T.alloc_shared((queries,), "float32")
            delta = T.alloc_shared((queries,), "float32")
            ds_shared = T.alloc_shared((keys, queries), "float16")
            s = T.alloc_fragment((keys, queries), "float32")
            dp = T.alloc_fragment((keys, queries), "float32")
            p = T.alloc_fragment((keys, queries), "float16")
            ds = T.alloc_fragment((keys, queries), "float16")
            dk = T.alloc_fragment((keys, d), "float32")
            dv = T.alloc_fragment((keys, d), "float32")
            dq = T.alloc_fragment((d, queries) if swapped else (queries, d), "float32")
            T.copy(K[h, b * keys : (b + 1) * keys, :], k)
            T.copy(V[h, b * keys : (b + 1) * keys, :], v)
            T.clear(dk)
            T.clear(dv)
            for t in T.Pipelined(b * keys // queries, T.ceildiv(n, queries), num_stages=2):
                T.copy(Q[h, t * queries : (t + 1) * queries, :], q)
                T.copy(dO[h, t * queries : (t + 1) * queries, :], do)
                T.copy(Lse[h, t * queries : (t + 1) * queries], lse)
                T.copy(Delta[h, t * queries : (t + 1) * queries], delta)
                T.gemm(k, q, s, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                T.gemm(v, do, dp, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                for i, j in T.Parallel(keys, queries):
                    s[i, j] = T.if_then_else(
                        b * keys + i <= t * queries + j, T.exp2(s[i, j] * (scale * LOG2E) - lse[j]), 0.0
                    )
                T.copy(s, p)
                T.gemm(p, do, dv, policy=T.GemmWarpPolicy.FullRow)
                for i, j in T.Parallel(keys, queries):
                    ds[i, j] = s[i, j] * (dp[i, j] - delta[j]) * scale
                T.gemm(ds, q, dk, policy=T.GemmWarpPolicy.FullRow)
                T.copy(ds, ds_shared)
                if swapped:
                    T.gemm(k, ds_shared, dq, transpose_A=True, clear_accum=True)
                    T.atomic_add(dQ[h, :, t * queries : (t + 1) * queries], dq)
                else:
                    T.gemm(ds_shared, k, dq, transpose_A=True, clear_accum=True)
                    T.atomic_add(dQ[h, t * queries : (t + 1) * queries, :], dq)
            T.copy(dk, dK[h, b * keys : (b + 1) * keys, :])
            T.copy(dv, dV[h, b * keys : (b + 1) * keys, :])

    return attention_backward


def attention_backward_data(rng, heads, n=256, d=128, swapped=False, **_):
    inputs = [normal(rng, (heads, n, d), F16) for _ in range(4)]
    q, k, v, do = wide(*inputs)
    p, lse = softmax(np.where(np.tri(n, dtype=bool), q @ k.mT * d**-0.5, -np.inf))
    delta = (p @ v * do).sum(-1)
    ds = p * (do @ v.mT - delta[..., None]) * d**-0.5
    dq = (ds @ k).mT if swapped else ds @ k
    outputs = [np.zeros(dq.shape, F32), np.zeros(q.shape, F16), np.zeros(q.shape, F16)]
    return [*inputs, (lse * LOG2E).astype(F32), delta.astype(F32), *outputs], {6: dq, 7: ds.mT @ q, 8: p.mT @ do}


def varlen_attention(T, heads=32, block=128, d=128, bounded=True):
    """Causal, over sequences packed end to end. `bounded` stops the loads of K and V at the sequence's end."""
    tokens, edges, longest = T.dynamic("tokens"), T.dynamic("edges"), 8192
    scale = d**-0.5 * LOG2E

    @T.prim_func
    def varlen_attention(
        Q: T.Tensor((tokens, heads, d), "float16"),
        K: T.Tensor((tokens, heads, d), "float16"),
        V: T.Tensor((tokens, heads, d), "float16"),
        Starts: T.Tensor((edges,), "int32"),
        Out: T.Tensor((tokens, heads, d), "float16"),
    ):
        with T.Kernel(longest // block, heads, edges - 1, threads=256) as (m, h, b):
            q = T.alloc_shared((block, d), "float16")
            k = T.alloc_shared((block, d), "float16")
            v = T.alloc_shared((block, d), "float16")
            s = T.alloc_fragment((block, block), "float32")
            p = T.alloc_fragment((block, block), "float16")
            out = T.alloc_fragment((block, d), "float32")
            top = T.alloc_fragment((block,), "float32")
            total = T.alloc_fragment((block,), "float32")
            part = T.alloc_fragment((block,), "float32")
            decay = T.alloc_fragment((block,), "float32")
            start, end = Starts[b], Starts[b + 1]
            if start + m * block < end:
                T.copy(Q[start + m * block : start + (m + 1) * block, h, :], q)
                T.clear(out)
                T.clear(total)
                T.fill(top, -1e30)
                for t in T.Pipelined(m + 1, num_stages=2):
                    at = start + t * block
                    if bounded:
                        for i, j in T.Parallel(block, d):
                            k[i, j] = T.if_then_else(at + i < end, K[at + i, h, j], 0)
                        for i, j in T.Parallel(block, d):
                            v[i, j] = T.if_then_else(at + i < end, V[at + i, h, j], 0)
                    else:
                        T.copy(K[at : at + block, h, :], k)
                        T.copy(V[at : at + block, h, :], v)
                    T.gemm(q, k, s, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullRow)
                    if t == m:
                        for i, j in T.Parallel(block, block):
                            s[i, j] = T.if_then_else(j <= i, s[i, j], -1e30)
                    T.reduce_max(s, part, dim=1)
                    for i in T.Parallel(block):
                        decay[i] = T.exp2(top[i] - T.max(top[i], part[i] * scale))
                        top[i] = T.max(top[i], part[i] * scale)
                    for i, j in T.Parallel(block, block):
                        s[i, j] = T.exp2(s[i, j] * scale - top[i])
                    T.reduce_sum(s, part, dim=1)
                    for i in T.Parallel(block):
                        total[i] = total[i] * decay[i] + part[i]
                    for i, j in T.Parallel(block, d):
                        out[i, j] *= decay[i]
                    T.copy(s, p)
                    T.gemm(p, v, out, policy=T.GemmWarpPolicy.FullRow)
                for i, j in T.Parallel(block, d):
                    if start + m * block + i < end:
                        Out[start + m * block + i, h, j] = out[i, j] / total[i]

    return varlen_attention


def varlen_attention_data(rng, heads, starts=(0, 150, 190), **_):
    args = [normal(rng, (starts[-1], heads, 128), F16) for _ in range(3)]
    out = np.zeros(args[0].shape)
    for lo, hi in pairwise(starts):
        q, k, v = (x[lo:hi].swapaxes(0, 1) for x in wide(*args))
        out[lo:hi] = (softmax(np.where(np.tri(hi - lo, dtype=bool), q @ k.mT * 128**-0.5, -np.inf))[0] @ v).swapaxes(
            0, 1
        )
    return [*args, np.array(starts, np.int32), np.zeros(out.shape, F16)], {4: out}


def paged_decode(T, kv_heads=8, splits=4, page=None, group=8, rows=16, step=64, d=128, gather=False):
    """One token for each sequence; writes each split's output and log-sum-exp. `rows` is `group`, padded.

    A page holds `step` rows by default. With fewer, a trip copies several, or with `gather` looks up each row's page.
    """
    page = page or step
    batch, pages, width = T.dynamic("batch"), T.dynamic("pages"), T.dynamic("width")
    scale = d**-0.5 * LOG2E

    @T.prim_func
    def paged_decode(
        Q: T.Tensor((batch, kv_heads * group, d), "float16"),
        K: T.Tensor((pages, page, kv_heads, d), "float16"),
        V: T.Tensor((pages, page, kv_heads, d), "float16"),
        Table: T.Tensor((batch, width), "int32"),
        Lengths: T.Tensor((batch,), "int32"),
        Out: T.Tensor((batch, splits, kv_heads, group, d), "float32"),
        Lse: T.Tensor((batch, splits, kv_heads, group), "float32"),
    ):
        with T.Kernel(splits, kv_heads, batch, threads=128) as (split, h, b):
            q = T.alloc_shared((rows, d), "float16")
            k = T.alloc_shared((step, d), "float16")
            v = T.alloc_shared((step, d), "float16")
            s = T.alloc_fragment((rows, step), "float32")
            p = T.alloc_shared((rows, step), "float16") if rows < 64 else T.alloc_fragment((rows, step), "float16")
            out = T.alloc_fragment((rows, d), "float32")
            top = T.alloc_fragment((rows,), "float32")
            total = T.alloc_fragment((rows,), "float32")
            part = T.alloc_fragment((rows,), "float32")
            decay = T.alloc_fragment((rows,), "float32")
            length = Lengths[b]
            trips = T.ceildiv(length, step)
            share = T.ceildiv(trips, splits)
            T.copy(Q[b, h * group : h * group + rows, :], q)
            T.clear(out)
            T.clear(total)
            T.fill(top, -1e30)
            for trip in T.Pipelined(T.min(share, trips - split * share), num_stages=3):
                t = split * share + trip
                if gather:
                    for i, j in T.Parallel(step, d):
                        k[i, j] = K[Table[b, (t * step + i) // page], (t * step + i) % page, h, j]
                    for i, j in T.Parallel(step, d):
                        v[i, j] = V[Table[b, (t * step + i) // page], (t * step + i) % page, h, j]
                elif page < step:
                    for c in T.unroll(step // page):
                        T.copy(K[Table[b, t * (step // page) + c], :, h, :], k[c * page : (c + 1) * page, :])
                    for c in T.unroll(step // page):
                        T.copy(V[Table[b, t * (step // page) + c], :, h, :], v[c * page : (c + 1) * page, :])
                else:
                    T.copy(K[Table[b, t], :, h, :], k)
                    T.copy(V[Table[b, t], :, h, :], v)
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(rows, step):
                    s[i, j] = T.if_then_else(t * step + j < length, s[i, j] * scale, -1e30)
                T.reduce_max(s, part, dim=1)
                for i in T.Parallel(rows):
                    decay[i] = T.exp2(top[i] - T.max(top[i], part[i]))
                    top[i] = T.max(top[i], part[i])
                for i, j in T.Parallel(rows, step):
                    s[i, j] = T.exp2(s[i, j] - top[i])
                T.reduce_sum(s, part, dim=1)
                for i in T.Parallel(rows):
                    total[i] = total[i] * decay[i] + part[i]
                for i, j in T.Parallel(rows, d):
                    out[i, j] *= decay[i]
                T.copy(s, p)
                T.gemm(p, v, out)
            for i, j in T.Parallel(rows, d):
                if i < group:
                    Out[b, split, h, i, j] = out[i, j] / total[i]
            for i in T.Parallel(rows):
                if i < group:
                    Lse[b, split, h, i] = top[i] + T.log2(total[i])

    return paged_decode


def paged_decode_data(rng, kv_heads, splits, page, group, step, d, length=370, **_):
    page = page or step
    width = -(-length // step) * step // page
    q, k, v = (
        normal(rng, (1, kv_heads * group, d), F16),
        *(normal(rng, (width + 2, page, kv_heads, d), F16) for _ in "kv"),
    )
    table = rng.permutation(width + 2)[None, :width].astype(np.int32)
    out, lse = np.zeros((1, splits, kv_heads, group, d)), np.zeros((1, splits, kv_heads, group))
    share = -(-width * page // step // splits) * step
    for split, h in np.ndindex(splits, kv_heads):
        keys, values = (
            x[table[0], :, h].reshape(-1, d)[:length][split * share : (split + 1) * share] for x in wide(k, v)
        )
        p, lse[0, split, h] = softmax(q[0, h * group : (h + 1) * group] @ keys.T * d**-0.5)
        out[0, split, h] = p @ values
    args = [q, k, v, table, np.array([length], np.int32), np.zeros(out.shape, F32), np.zeros(lse.shape, F32)]
    return args, {5: out, 6: lse * LOG2E}


def mla_decode(T, heads=128, rows=64, step=64, d=512, rope=64):
    """DeepSeek's latent attention over a paged cache: the 512 latent columns are both key and value."""
    batch, pages, width = T.dynamic("batch"), T.dynamic("pages"), T.dynamic("width")
    scale = (d + rope) ** -0.5 * LOG2E

    @T.prim_func
    def mla_decode(
        Q: T.Tensor((batch, heads, d + rope), "bfloat16"),
        Cache: T.Tensor((pages, step, d + rope), "bfloat16"),
        Table: T.Tensor((batch, width), "int32"),
        Lengths: T.Tensor((batch,), "int32"),
        Out: T.Tensor((batch, heads, d), "bfloat16"),
    ):
        with T.Kernel(heads // rows, batch, threads=256) as (h, b):
            q = T.alloc_shared((rows, d), "bfloat16")
            q_rope = T.alloc_shared((rows, rope), "bfloat16")
            kv = T.alloc_shared((step, d), "bfloat16")
            k_rope = T.alloc_shared((step, rope), "bfloat16")
            p = T.alloc_shared((rows, step), "bfloat16")
            s = T.alloc_fragment((rows, step), "float32")
            out = T.alloc_fragment((rows, d), "float32")
            top = T.alloc_fragment((rows,), "float32")
            total = T.alloc_fragment((rows,), "float32")
            part = T.alloc_fragment((rows,), "float32")
            decay = T.alloc_fragment((rows,), "float32")
            length = Lengths[b]
            T.copy(Q[b, h * rows : (h + 1) * rows, 0:d], q)
            T.copy(Q[b, h * rows : (h + 1) * rows, d : d + rope], q_rope)
            T.clear(out)
            T.clear(total)
            T.fill(top, -1e30)
            for t in T.Pipelined(T.ceildiv(length, step), num_stages=2):
                T.copy(Cache[Table[b, t], :, 0:d], kv)
                T.copy(Cache[Table[b, t], :, d : d + rope], k_rope)
                T.gemm(q, kv, s, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.FullCol)
                T.gemm(q_rope, k_rope, s, transpose_B=True, policy=T.GemmWarpPolicy.FullCol)
                for i, j in T.Parallel(rows, step):
                    s[i, j] = T.if_then_else(t * step + j < length, s[i, j] * scale, -1e30)
                T.reduce_max(s, part, dim=1)
                for i in T.Parallel(rows):
                    decay[i] = T.exp2(top[i] - T.max(top[i], part[i]))
                    top[i] = T.max(top[i], part[i])
                for i, j in T.Parallel(rows, step):
                    s[i, j] = T.exp2(s[i, j] - top[i])
                T.reduce_sum(s, part, dim=1)
                for i in T.Parallel(rows):
                    total[i] = total[i] * decay[i] + part[i]
                for i, j in T.Parallel(rows, d):
                    out[i, j] *= decay[i]
                T.copy(s, p)
                T.gemm(p, kv, out, policy=T.GemmWarpPolicy.FullCol)
            for i, j in T.Parallel(rows, d):
                out[i, j] /= total[i]
            T.copy(out, Out[b, h * rows : (h + 1) * rows, :])

    return mla_decode


def mla_decode_data(rng, heads, step, length=150, **_):
    width = -(-length // step)
    q, cache, table = (
        normal(rng, (1, heads, 576), BF16),
        normal(rng, (width + 1, step, 576), BF16),
        rng.permutation(width + 1)[None, :width].astype(np.int32),
    )
    kv = cache[table[0]].reshape(-1, 576)[:length].astype(np.float64)
    p, _ = softmax(q.astype(np.float64) @ kv.T * 576**-0.5)
    return [q, cache, table, np.array([length], np.int32), np.zeros((1, heads, 512), BF16)], {4: p @ kv[:, :512]}

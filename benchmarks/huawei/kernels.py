"""Huawei's operators as a user would write them here. Sizes are dynamic where they can be, so shapes share kernels."""

import math

import tilemlir.language as T

M, N, K, E, B, L, P = T.dynamic("M, N, K, E, B, L, P")
NZ = (*T.dynamic("Columns, Bands"), 16, 32)
"""A KxN matrix of i8 as Huawei's operators take it."""
bf16, f32, i32 = T.bfloat16, T.float32, T.int32
HEADS, DEPTH, ROPE, LATENT, PAGE, MOST_SPLITS = 16, 128, 64, 512, 128, 20
SCALE = math.log2(math.e) / math.sqrt(DEPTH + ROPE)


def matmul(form, bm, bn, bk):
    """C = A @ W^T, or A @ W in i8. That is scaled by column, and either takes a bias or is scaled by row too."""
    is_i8, has_bias = "i8" in form, "bias" in form
    operand, total = (T.int8, i32) if is_i8 else (bf16, f32)

    @T.prim_func
    def matmul(
        A: T.Tensor((M, K), operand),
        W: T.Tensor(NZ if is_i8 else (N, K), operand),
        Bias: T.Tensor((N,), total),
        ByColumn: T.Tensor((N,), f32),
        ByRow: T.Tensor((M,), f32),
        C: T.Tensor((M, N), bf16),
    ):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm)) as (x, y):
            a, w = T.alloc_shared((bm, bk), operand), T.alloc_shared((bk, bn) if is_i8 else (bn, bk), operand)
            c = T.alloc_fragment((bm, bn), total)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, bk)):
                T.copy(A[y * bm, k * bk], a)
                if is_i8:
                    load_nz(w, W, k * bk, x * bn)
                else:
                    T.copy(W[x * bn, k * bk], w)
                T.gemm(a, w, c, transpose_B=not is_i8)
            if has_bias:
                bias = T.alloc_fragment((bn,), total)
                T.copy(Bias[x * bn], bias)
                for i, j in T.Parallel(bm, bn):
                    c[i, j] += bias[j]
            result = scaled(c, ByColumn[x * bn], None if has_bias else ByRow[y * bm]) if is_i8 else c
            T.copy(result, C[y * bm, x * bn])

    return matmul


@T.macro
def load_nz(w, W, row, column, *expert):
    for i, j in T.Parallel(*w.shape):
        w[i, j] = W[(*expert, (column + j) // 32, (row + i) // 16, i % 16, j % 32)]


@T.macro
def scaled(c, first_of_columns, first_of_rows):
    bm, bn = c.shape
    result, columns, rows = T.alloc_fragment((bm, bn), f32), T.alloc_fragment((bn,), f32), T.alloc_fragment((bm,), f32)
    T.copy(first_of_columns, columns)
    if first_of_rows is not None:
        T.copy(first_of_rows, rows)
    for i, j in T.Parallel(bm, bn):
        value = T.cast(c[i, j], f32) * columns[j]
        result[i, j] = value if first_of_rows is None else value * rows[i]
    return result


def grouped_matmul(form, bm, bn, bk):
    """Expert e multiplies the rows from Starts[e] to Starts[e + 1]. Each block looks up whose rows it has."""
    operand, total = (T.int8, i32) if form else (bf16, f32)

    @T.prim_func
    def grouped_matmul(
        A: T.Tensor((M, K), operand),
        W: T.Tensor((E, *NZ) if form else (E, K, N), operand),
        Starts: T.Tensor((B,), i32),
        ByColumn: T.Tensor((E, N), f32),
        ByRow: T.Tensor((M,), f32),
        C: T.Tensor((M, N), bf16),
    ):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm) + E - 1) as (x, y):
            a, w = T.alloc_shared((bm, bk), operand), T.alloc_shared((bk, bn), operand)
            c = T.alloc_fragment((bm, bn), total)
            expert, first, end, before = (T.alloc_var(i32, init=0) for _ in range(4))
            for e in T.serial(E):
                if y >= before:
                    expert, first, end = e, Starts[e] + (y - before) * bm, Starts[e + 1]
                before += T.ceildiv(Starts[e + 1] - Starts[e], bm)
            if first < end:
                T.clear(c)
                for k in T.Pipelined(T.ceildiv(K, bk)):
                    T.copy(A[first, k * bk], a)
                    if form:
                        load_nz(w, W, k * bk, x * bn, expert)
                    else:
                        T.copy(W[expert, k * bk, x * bn], w)
                    T.gemm(a, w, c)
                result = scaled(c, ByColumn[expert, x * bn], ByRow[first]) if form else c
                T.copy(result, C[first : T.min(first + bm, end), x * bn : (x + 1) * bn])

    return grouped_matmul


def rmsnorm(width, rows):
    @T.prim_func
    def rmsnorm(
        X: T.Tensor((M, width), bf16),
        W: T.Tensor((width,), bf16),
        Y: T.Tensor((M, width), bf16),
        R: T.Tensor((M,), f32),
    ):
        with T.Kernel(T.ceildiv(M, rows)) as block:
            x, square = T.alloc_fragment((rows, width), f32), T.alloc_fragment((rows, width), f32)
            w, scale = T.alloc_fragment((width,), f32), T.alloc_fragment((rows,), f32)
            T.copy(X[block * rows, 0], x)
            T.copy(W, w)
            for i, j in T.Parallel(rows, width):
                square[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(square, scale, dim=1)
            for i in T.Parallel(rows):
                scale[i] = T.rsqrt(scale[i] / width + 1e-6)
            for i, j in T.Parallel(rows, width):
                x[i, j] = x[i, j] * scale[i] * w[j]
            T.copy(scale, R[block * rows])
            T.copy(x, Y[block * rows, 0])

    return rmsnorm


def quantise(width, rows):
    @T.prim_func
    def quantise(X: T.Tensor((M, width), bf16), Y: T.Tensor((M, width), T.int8), S: T.Tensor((M,), f32)):
        with T.Kernel(T.ceildiv(M, rows)) as block:
            x, scale, inverse = T.alloc_fragment((rows, width), f32), *(T.alloc_fragment((rows,), f32) for _ in "ab")
            T.copy(X[block * rows, 0], x)
            T.reduce_absmax(x, scale, dim=1)
            for i in T.Parallel(rows):
                inverse[i] = 127 / scale[i]
                scale[i] /= 127
            for i, j in T.Parallel(rows, width):
                x[i, j] = T.round(x[i, j] * inverse[i])
            T.copy(scale, S[block * rows])
            T.copy(x, Y[block * rows, 0])

    return quantise


@T.macro
def softmax_step(s, largest, total, decay):
    """Turns `s`, in units of log 2, into weights. `decay` scales what was gathered so far to the new maximum."""
    rows, columns = s.shape
    part = T.alloc_fragment((rows,), f32)
    T.reduce_max(s, part, dim=1)
    for i in T.Parallel(rows):
        new = T.max(largest[i], part[i])
        decay[i] = T.exp2(largest[i] - new)
        largest[i] = new
    for i, j in T.Parallel(rows, columns):
        s[i, j] = T.exp2(s[i, j] - largest[i])
    T.reduce_sum(s, part, dim=1)
    for i in T.Parallel(rows):
        total[i] = total[i] * decay[i] + part[i]


@T.macro
def softmax_state(rows):
    largest, total, decay = (T.alloc_fragment((rows,), f32) for _ in range(3))
    T.fill(largest, -1e30)
    T.clear(total)
    return largest, total, decay


def softmax(width, rows):
    """Two passes over each row, `width` at a time."""

    @T.prim_func
    def softmax(X: T.Tensor((M, N), f32), Y: T.Tensor((M, N), f32)):
        with T.Kernel(T.ceildiv(M, rows)) as block:
            x, y = T.alloc_fragment((rows, width), f32), T.alloc_fragment((rows, width), f32)
            largest, total, decay = softmax_state(rows)
            for step in T.Pipelined(T.ceildiv(N, width)):
                T.copy(X[block * rows, step * width], x, pad_value=-T.infinity(f32))
                for i, j in T.Parallel(rows, width):
                    x[i, j] *= math.log2(math.e)
                softmax_step(x, largest, total, decay)
            for step in T.Pipelined(T.ceildiv(N, width)):
                T.copy(X[block * rows, step * width], y)
                for i, j in T.Parallel(rows, width):
                    y[i, j] = T.exp2(y[i, j] * math.log2(math.e) - largest[i]) / total[i]
                T.copy(y, Y[block * rows, step * width])

    return softmax


def gating(width, top, form, rows):
    """The `top` of a softmax, or DeepSeek's: the `top` biased sigmoids within the best 4 of 8 groups.

    Huawei's tables list all the weights as a third output. Its operator may have skipped that store, but we make it.
    """
    size = width // 8

    @T.prim_func
    def gating(
        X: T.Tensor((M, width), bf16),
        Bias: T.Tensor((width,), bf16),
        Y: T.Tensor((M, top), bf16),
        Index: T.Tensor((M, top), i32),
        Weights: T.Tensor((M, width), f32),
    ):
        with T.Kernel(T.ceildiv(M, rows)) as block:
            x, total = T.alloc_fragment((rows, width), f32), T.alloc_fragment((rows,), f32)
            y, index = T.alloc_fragment((rows, top), f32), T.alloc_fragment((rows, top), i32)
            T.copy(X[block * rows, 0], x)
            if form:
                bias, score = T.alloc_fragment((width,), f32), T.alloc_fragment((rows, width), f32)
                groups, pairs = T.alloc_fragment((rows, 8, size), f32), T.alloc_fragment((rows, 8, 2), f32)
                sums, kept = T.alloc_fragment((rows, 8), f32), T.alloc_fragment((rows, 4), f32)
                which = T.alloc_fragment((rows, 4), i32)
                T.copy(Bias, bias)
                for i, j in T.Parallel(rows, width):
                    x[i, j] = T.sigmoid(x[i, j])
                for i, g, j in T.Parallel(rows, 8, size):
                    groups[i, g, j] = x[i, g * size + j] + bias[g * size + j]
                T.topk(groups, pairs)
                T.reduce_sum(pairs, sums, dim=2)
                T.topk(sums, kept, which)
                for i, g in T.Parallel(rows, 8):
                    is_kept = sums[i, g] > kept[i, 3] or (sums[i, g] == kept[i, 3] and g <= which[i, 3])
                    sums[i, g] = T.if_then_else(is_kept, 0.0, -1e30)
                for i, g, j in T.Parallel(rows, 8, size):
                    score[i, g * size + j] = groups[i, g, j] + sums[i, g]
                T.topk(score, y, index)
                for i, j in T.Parallel(rows, top):
                    y[i, j] = x[i, index[i, j]]
            else:
                T.reduce_max(x, total, dim=1)
                for i, j in T.Parallel(rows, width):
                    x[i, j] = T.exp(x[i, j] - total[i])
                T.reduce_sum(x, total, dim=1)
                for i, j in T.Parallel(rows, width):
                    x[i, j] /= total[i]
                T.topk(x, y, index)
            T.reduce_sum(y, total, dim=1)
            for i, j in T.Parallel(rows, top):
                y[i, j] /= total[i] + 1e-20
            T.copy(x, Weights[block * rows, 0])
            T.copy(y, Y[block * rows, 0])
            T.copy(index, Index[block * rows, 0])

    return gating


@T.macro
def attend(s, v, out, state):
    rows, columns = s.shape
    p = T.alloc_fragment((rows, columns), bf16)
    for i, j in T.Parallel(rows, columns):
        s[i, j] *= SCALE
    softmax_step(s, *state)
    for i, j in T.Parallel(*out.shape):
        out[i, j] *= state[2][i]
    T.copy(s, p)
    T.gemm(p, v, out)


def prefill(bm, bn):
    """Causal attention, whose queries and keys have a rotary part in tensors of its own."""
    Wide, Rope = T.Tensor((B, L, HEADS, DEPTH), bf16), T.Tensor((B, L, HEADS, ROPE), bf16)

    @T.prim_func
    def prefill(Q: Wide, QRope: Rope, Keys: Wide, KRope: Rope, V: Wide, Out: Wide):
        with T.Kernel(T.ceildiv(L, bm), HEADS, B) as (block, head, b):
            q, q_rope = T.alloc_shared((bm, DEPTH), bf16), T.alloc_shared((bm, ROPE), bf16)
            k, k_rope, v = (T.alloc_shared((bn, width), bf16) for width in (DEPTH, ROPE, DEPTH))
            s, out = T.alloc_fragment((bm, bn), f32), T.alloc_fragment((bm, DEPTH), f32)
            first, state = block * bm, softmax_state(bm)
            T.copy(Q[b, first : first + bm, head, :], q)
            T.copy(QRope[b, first : first + bm, head, :], q_rope)
            T.clear(out)
            for step in T.Pipelined(T.ceildiv(T.min(first + bm, L), bn)):
                for tensor, tile in ((Keys, k), (KRope, k_rope), (V, v)):
                    T.copy(tensor[b, step * bn : (step + 1) * bn, head, :], tile)
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                T.gemm(q_rope, k_rope, s, transpose_B=True)
                if (step + 1) * bn > first:
                    for i, j in T.Parallel(bm, bn):
                        score = s[i, j]
                        s[i, j] = score if step * bn + j <= first + i else -T.infinity(f32)
                attend(s, v, out, state)
            for i, j in T.Parallel(bm, DEPTH):
                out[i, j] /= state[1][i]
            T.copy(out, Out[b, first : first + bm, head, :])

    return prefill


def decode(splits):
    """Latent attention on a paged cache. With several `splits` of the pages, a second launch joins their parts."""

    @T.prim_func
    def decode(
        Q: T.Tensor((B, HEADS, LATENT), bf16),
        QRope: T.Tensor((B, HEADS, ROPE), bf16),
        Cache: T.Tensor((P, PAGE, LATENT), bf16),
        Rope: T.Tensor((P, PAGE, ROPE), bf16),
        Pages: T.Tensor((B, L), i32),
        Lengths: T.Tensor((B,), i32),
        Parts: T.Tensor((B, HEADS, MOST_SPLITS, LATENT), f32),
        Logs: T.Tensor((B, MOST_SPLITS, HEADS), f32),
        Out: T.Tensor((B, HEADS, LATENT), bf16),
    ):
        with T.Kernel(splits, B) as (split, b):
            q, q_rope = T.alloc_shared((HEADS, LATENT), bf16), T.alloc_shared((HEADS, ROPE), bf16)
            kv, rope = T.alloc_shared((PAGE, LATENT), bf16), T.alloc_shared((PAGE, ROPE), bf16)
            s, out = T.alloc_fragment((HEADS, PAGE), f32), T.alloc_fragment((HEADS, LATENT), f32)
            largest, total, _ = state = softmax_state(HEADS)
            length = Lengths[b]
            pages = T.ceildiv(length, PAGE)
            T.copy(Q[b, 0, 0], q)
            T.copy(QRope[b, 0, 0], q_rope)
            T.clear(out)
            for step in T.Pipelined(pages * split // splits, pages * (split + 1) // splits):
                page = Pages[b, step]
                T.copy(Cache[page, 0, 0], kv)
                T.copy(Rope[page, 0, 0], rope)
                T.gemm(q, kv, s, transpose_B=True, clear_accum=True)
                T.gemm(q_rope, rope, s, transpose_B=True)
                for i, j in T.Parallel(HEADS, PAGE):
                    score = s[i, j]
                    s[i, j] = score if step * PAGE + j < length else -T.infinity(f32)
                attend(s, kv, out, state)
            for i, j in T.Parallel(HEADS, LATENT):
                out[i, j] /= T.max(total[i], 1e-30)
            if splits == 1:
                T.copy(out, Out[b, 0, 0])
            else:
                for i in T.Parallel(HEADS):
                    largest[i] += T.log2(total[i])
                T.copy(largest, Logs[b, split, 0])
                T.copy(out, Parts[b, :, split, :])
        if splits > 1:
            with T.Kernel(HEADS, B) as (head, b):
                parts, logs = T.alloc_fragment((splits, LATENT), f32), T.alloc_fragment((1, splits), f32)
                joined, state = T.alloc_fragment((LATENT,), f32), softmax_state(1)
                T.copy(Parts[b, head, 0, 0], parts)
                T.copy(Logs[b, :splits, head], logs[0, :])
                softmax_step(logs, *state)
                for i, j in T.Parallel(splits, LATENT):
                    parts[i, j] *= logs[0, i] / state[1][0]
                T.reduce_sum(parts, joined, dim=0)
                T.copy(joined, Out[b, head, 0])

    return decode

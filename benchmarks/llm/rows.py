"""Kernels that work along rows: quantisation, cross-entropy, top-k and a running sum."""

import numpy as np

from benchmarks.llm.reference import BF16, F32, FP8, LOG2E, normal, softmax


def quantise_fp8(T, N=7168, rows=1, group=7168):
    """A scale for each token and `group` columns."""
    M = T.dynamic("M")

    @T.prim_func
    def quantise_fp8(
        X: T.Tensor((M, N), "bfloat16"), Y: T.Tensor((M, N), "float8_e4m3fn"), S: T.Tensor((M, N // group), "float32")
    ):
        with T.Kernel(N // group, T.ceildiv(M, rows), threads=128) as (g, b):
            x = T.alloc_fragment((rows, group), "float32")
            top = T.alloc_fragment((rows,), "float32")
            T.copy(X[b * rows, g * group], x)
            T.reduce_absmax(x, top, dim=1)
            for i in T.Parallel(rows):
                top[i] = T.max(top[i], 1e-4) / 448.0
                S[b * rows + i, g] = top[i]
            for i, j in T.Parallel(rows, group):
                x[i, j] = T.clamp(x[i, j] / top[i], -448.0, 448.0)
            T.copy(x, Y[b * rows, g * group])

    return quantise_fp8


def quantise_fp8_data(rng, N=7168, group=7168, M=3, **_):
    x = normal(rng, (M, N), BF16)
    s = np.abs(x.astype(F32)).reshape(M, -1, group).max(-1) / F32(448)
    return [x, np.zeros((M, N), FP8), np.zeros(s.shape, F32)], {1: x.astype(F32) / s.repeat(group, 1), 2: s}


def cross_entropy(T, vocabulary=128256, step=4096):
    """The loss and its gradient, in two passes over a row."""
    M = T.dynamic("M")

    @T.prim_func
    def cross_entropy(
        X: T.Tensor((M, vocabulary), "bfloat16"),
        Label: T.Tensor((M,), "int32"),
        Loss: T.Tensor((M,), "float32"),
        dX: T.Tensor((M, vocabulary), "bfloat16"),
    ):
        with T.Kernel(M, threads=256) as b:
            x = T.alloc_fragment((step,), "float32")
            top = T.alloc_fragment((1,), "float32")
            total = T.alloc_fragment((1,), "float32")
            part = T.alloc_fragment((1,), "float32")
            label = Label[b]
            T.fill(top, -1e30)
            T.clear(total)
            for t in T.Pipelined(T.ceildiv(vocabulary, step), num_stages=2):
                T.copy(X[b, t * step : (t + 1) * step], x)
                for j in T.Parallel(step):
                    x[j] = T.if_then_else(t * step + j < vocabulary, x[j] * LOG2E, -1e30)
                T.reduce_max(x, part, dim=0)
                for i in T.Parallel(1):
                    total[i] *= T.exp2(top[i] - T.max(top[i], part[i]))
                    top[i] = T.max(top[i], part[i])
                for j in T.Parallel(step):
                    x[j] = T.exp2(x[j] - top[0])
                T.reduce_sum(x, part, dim=0)
                for i in T.Parallel(1):
                    total[i] += part[i]
            for i in T.Parallel(1):
                top[i] += T.log2(total[i])
                Loss[b + i] = top[i] / LOG2E - X[b, label]
            for t in T.Pipelined(T.ceildiv(vocabulary, step), num_stages=2):
                T.copy(X[b, t * step : (t + 1) * step], x)
                for j in T.Parallel(step):
                    x[j] = T.exp2(x[j] * LOG2E - top[0]) - T.if_then_else(t * step + j == label, 1.0, 0.0)
                T.copy(x, dX[b, t * step : (t + 1) * step])

    return cross_entropy


def cross_entropy_data(rng, vocabulary, M=2, **_):
    x, label = normal(rng, (M, vocabulary), BF16, 3), rng.integers(0, vocabulary, M, np.int32)
    p, lse = softmax(x.astype(float))
    p[range(M), label] -= 1
    return [x, label, np.zeros(M, F32), np.zeros(x.shape, BF16)], {2: lse - x[range(M), label].astype(float), 3: p}


def router_top_k(T, experts=256, top=8, rows=16):
    M = T.dynamic("M")

    @T.prim_func
    def router_top_k(
        X: T.Tensor((M, experts), "float32"), Value: T.Tensor((M, top), "float32"), Index: T.Tensor((M, top), "int32")
    ):
        with T.Kernel(T.ceildiv(M, rows), threads=128) as b:
            x = T.alloc_fragment((rows, experts), "float32")
            where = T.alloc_fragment((rows, experts), "int32")
            best = T.alloc_fragment((rows,), "float32")
            first = T.alloc_fragment((rows,), "int32")
            T.copy(X[b * rows, 0], x)
            for k in T.serial(top):
                T.reduce_max(x, best, dim=1)
                for i, j in T.Parallel(rows, experts):
                    where[i, j] = T.if_then_else(x[i, j] == best[i], j, experts)
                T.reduce_min(where, first, dim=1)
                for i, j in T.Parallel(rows, experts):
                    x[i, j] = T.if_then_else(j == first[i], -1e30, x[i, j])
                for i in T.Parallel(rows):
                    Value[b * rows + i, k] = best[i]
                    Index[b * rows + i, k] = first[i]

    return router_top_k


def router_top_k_data(rng, M=20, **_):
    x = normal(rng, (M, 256), F32)
    index = np.argsort(-x, 1)[:, :8]
    return [x, np.zeros((M, 8), F32), np.zeros((M, 8), np.int32)], {1: np.take_along_axis(x, index, 1), 2: index}


def cumsum(T, N=131072, step=4096):
    """Along each row, as top-p sampling needs."""
    M = T.dynamic("M")

    @T.prim_func
    def cumsum(X: T.Tensor((M, N), "float32"), Y: T.Tensor((M, N), "float32")):
        with T.Kernel(M, threads=256) as b:
            x = T.alloc_shared((step,), "float32")
            carry = T.alloc_var("float32", init=0.0)
            for t in T.serial(N // step):
                T.copy(X[b, t * step : (t + 1) * step], x)
                T.cumsum(x, dim=0)
                for j in T.Parallel(step):
                    Y[b, t * step + j] = x[j] + carry
                carry += x[step - 1]

    return cumsum


def cumsum_data(rng, N, **_):
    x = rng.random((1, N), F32)
    return [x, np.zeros_like(x)], {1: x.astype(float).cumsum(1)}

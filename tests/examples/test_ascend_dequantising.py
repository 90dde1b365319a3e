"""A scale for each column of a gemm's result: in Fixpipe with fast math, and exactly without."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T

M, N, K = T.dynamic("M, N, K")
FAST_MATH = {"tl.enable_fast_math": True}


def dequantise(operand, scale, result, bm=16, bn=48, bk=64):
    total = T.int32 if operand == "int8" else T.float32

    @T.prim_func
    def dequantise(
        A: T.Tensor((M, K), operand),
        W: T.Tensor((N, K), operand),
        Bias: T.Tensor((N,), total),
        Scales: T.Tensor((N,), scale),
        C: T.Tensor((M, N), result),
    ):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm)) as (x, y):
            a, w = T.alloc_shared((bm, bk), operand), T.alloc_shared((bn, bk), operand)
            c, out = T.alloc_fragment((bm, bn), total), T.alloc_fragment((bm, bn), result)
            bias, scales = T.alloc_fragment((bn,), total), T.alloc_fragment((bn,), scale)
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, bk)):
                T.copy(A[y * bm, k * bk], a)
                T.copy(W[x * bn, k * bk], w)
                T.gemm(a, w, c, transpose_B=True)
            T.copy(Bias[x * bn], bias)
            T.copy(Scales[x * bn], scales)
            for i, j in T.Parallel(bm, bn):
                out[i, j] = T.cast(c[i, j] + bias[j], T.float32) * scales[j]
            T.copy(out, C[y * bm, x * bn])

    return dequantise


@pytest.mark.parametrize(
    ("target", "types", "is_fast"),
    [
        ("dav-2201", ("int8", "float32", "float16"), True),
        ("dav-3510", ("int8", "bfloat16", "bfloat16"), True),
        ("dav-3510", ("float8_e4m3fn", "float32", "float16"), True),
        ("dav-2201", ("int8", "float32", "float16"), False),
    ],
)
def test_only_fast_math_lets_fixpipe_cut_the_scales(target, types, is_fast):
    kernel, random = tilemlir.compile(dequantise(*types), target, pass_configs=FAST_MATH if is_fast else {}), np.random
    a, w, bias = (random.default_rng(shape).integers(-8, 9, shape) for shape in ((21, 100), (150, 100), (150,)))
    scales, c = random.default_rng(0).uniform(-2, 2, 150).astype(types[1]), np.zeros((21, 150), types[2])
    given = a.astype(types[0]), w.astype(types[0]), bias.astype("int32" if types[0] == "int8" else "float32")
    kernel.simulate(*given, scales, c, cores=2)
    kept = (scales.astype(np.float32).view(np.uint32) & np.uint32(0xFFFFE000 if is_fast else 0xFFFFFFFF)).view("f4")
    np.testing.assert_array_equal(c, ((a @ w.T + bias).astype(np.float32) * kept).astype(types[2]))
    assert ("__cube__" in kernel.source) == is_fast
    assert any("needs fast math" in remark.message for remark in kernel.remarks) != is_fast

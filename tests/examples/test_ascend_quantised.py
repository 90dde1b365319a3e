"""Quantised gemms on the cube core: a scale for each column in Fixpipe, and weights in the NZ format."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.ascend_programs import numbers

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


def nz_gemms(dtype, width):
    """Four spellings of a weight in the NZ format. Tiles overhang every side of it, and one expert does not exist."""
    K, Blocks, Bands = T.dynamic("K, Blocks, Bands")
    wide = T.int32 if width == 32 else T.float32

    @T.prim_func
    def nz_gemms(
        A: T.Tensor((20, 128), dtype),
        V: T.Tensor((Blocks, K, width), dtype),
        W: T.Tensor((2, Blocks, Bands, 16, width), dtype),
        C: T.Tensor((3, 20, 128), wide),
    ):
        with T.Kernel(2, 3) as (x, e):
            a, v, w = T.alloc_shared((32, 64), dtype), T.alloc_shared((64, 64), dtype), T.alloc_shared((64, 64), dtype)
            c = T.alloc_fragment((32, 64), wide)
            T.clear(c)
            for k in T.Pipelined(2):
                T.copy(A[0, k * 64], a)
                for i, j in T.Parallel(64, 64):
                    row, column = k * 64 + i, x * 64 + j
                    v[i, j] = V[column // width, row + e, column % width]
                    w[i, j] = W[e, x * (64 // width) + j // width, row // 16, i % 16, j % width]
                T.gemm(a, v, c)
                T.gemm(a, w, c)
                for j, i in T.Parallel(64, 64):
                    v[i, j] = V[(k * 64 + j) >> width.bit_length() - 1, x * 64 + i, j & width - 1]
                T.gemm(a, v, c, transpose_B=True)
                for part in T.unroll(2):
                    T.copy(V[1, part * 32, 0], w[part * 32 : part * 32 + 32, 0:width])
                for part in T.unroll(1, 64 // width):
                    T.copy(V[part, k * 64, 0], w[:, part * width : (part + 1) * width])
                T.gemm(a, w, c)
            T.copy(c, C[e, 0, x * 64])

    return nz_gemms


@pytest.mark.parametrize(("target", "element"), [("dav-2201", "i8"), ("dav-3510", "bf16"), ("sm_90a", "i8")])
def test_weights_in_the_nz_format(target, element):
    width, wide = (32, "i32") if element == "i8" else (16, "f32")
    kernel = tilemlir.compile(source := nz_gemms(T.int8 if element == "i8" else T.bfloat16, width), target)
    given = [
        numbers(element, *shape) for shape in ((20, 128), (96 // width, 100, width), (2, 96 // width, 7, 16, width))
    ]
    got, wanted = numbers(wide, 3, 20, 128), numbers(wide, 3, 20, 128)
    tilemlir.interpret(source, *given, wanted)
    kernel.simulate(*given, got)
    np.testing.assert_array_equal(got, wanted)
    assert target == "sm_90a" or ("__cube__" in kernel.source and "tl::nz_to_l1(" in kernel.source)

"""Paired instructions give the bits that the interpreter gives, one element at a time."""

import ml_dtypes
import numpy as np
import pytest

import tilemlir
import tilemlir.language as T

ROWS, COLUMNS = 16, 64


def assert_same_bits(program, arguments, target, helpers):
    kernel, expected = tilemlir.compile(program, target), [argument.copy() for argument in arguments]
    assert [helper for helper in helpers if f"tl::{helper}(" not in kernel.source] == []
    kernel.simulate(*arguments)
    with np.errstate(all="ignore"):
        tilemlir.interpret(program, *expected)
    for got, wanted in zip(arguments, expected, strict=True):
        numbers = ~np.isnan(wanted.astype(np.float32))
        np.testing.assert_array_equal(np.isnan(got.astype(np.float32)), ~numbers)
        np.testing.assert_array_equal(*(side.view(f"u{side.itemsize}")[numbers] for side in (got, wanted)))
    return kernel.source


def any_bits(dtype, *shape, seed=0):
    size = np.dtype(dtype).itemsize
    return np.random.default_rng(seed).integers(0, 256, (*shape[:-1], shape[-1] * size), np.uint8).view(dtype)


@pytest.mark.parametrize(("dtype", "short"), [("float16", "f16"), ("bfloat16", "bf16")])
def test_arithmetic(dtype, short):
    @T.prim_func
    def arithmetic(X: T.Tensor((2, 512), dtype), Y: T.Tensor((6, 512), dtype)):
        with T.Kernel(1, threads=32):
            for j in T.Parallel(512):
                a, b = X[0, j], X[1, j]
                for at, value in enumerate((a + b, a - b, a * b, T.max(a, b), T.min(a, b), a * b + a)):
                    Y[at, j] = value

    x = any_bits(dtype, 2, 512)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, ml_dtypes.finfo(dtype).smallest_subnormal]
    x[:, :64] = np.reshape(np.meshgrid(special, special), (2, 64))
    helpers = [f"paired_{kind}_{short}" for kind in ("add", "sub", "mul", "max", "min")]
    assert_same_bits(arithmetic, [x, np.zeros((6, 512), dtype)], "sm_80", helpers)


@pytest.mark.parametrize(("dtype", "short"), [("float8_e4m3fn", "e4m3"), ("float8_e5m2", "e5m2")])
def test_conversions_of_bytes(dtype, short):
    @T.prim_func
    def conversions(
        X: T.Tensor((1024,), "float32"),
        Bytes: T.Tensor((1024,), dtype),
        Copied: T.Tensor((1024,), dtype),
        Cast: T.Tensor((1024,), dtype),
        Whole: T.Tensor((1024,), "int8"),
        Halves: T.Tensor((1024,), "float16"),
        Wide: T.Tensor((1024,), "bfloat16"),
    ):
        with T.Kernel(1, threads=32):
            x, halves = T.alloc_fragment((1024,), "float32"), T.alloc_fragment((1024,), "float16")
            T.copy(X, x)
            T.copy(x, Copied)
            T.copy(x, Whole)
            T.copy(Bytes, halves)
            T.copy(halves, Halves)
            for j in T.Parallel(1024):
                Cast[j] = T.cast(x[j], dtype, sat=False)
                Wide[j] = T.cast(Bytes[j], "bfloat16")

    rng = np.random.default_rng(0)
    x = np.float32(rng.integers(-64, 64, 1024) * 2.0 ** rng.integers(-22, 13, 1024))
    x[:12] = 464, 464.1, -464, -465, 61440, -61440, 61439, np.inf, -np.inf, np.nan, -0.0, 127.5
    results = [np.zeros(1024, type) for type in (dtype, dtype, "int8", "float16", "bfloat16")]
    helpers = ["paired_truncate_i8", *(f"paired_{kind}_{short}" for kind in ("saturate", "round", "widen"))]
    assert_same_bits(conversions, [x, np.arange(1024).astype(np.uint8).view(dtype), *results], "sm_89", helpers)


def wide(value):
    return T.cast(value, "int32")


SPELLINGS = {
    "uint8": [
        lambda q, i, j: ((wide(q[i, j // 2]) >> (j % 2 * 4)) & 15) - 8,
        lambda q, i, j: T.if_then_else(j % 2 == 0, q[i, j // 2] >> 4, q[i, j // 2] & 15),
        lambda q, i, j: (wide(q[i, j >> 1]) >> (4 - 4 * (j & 1))) % 16 - (wide(q[i, 0]) & 15),
        lambda q, i, j: (wide(q[i, j // 4]) >> (j % 4 * 2)) & 3,
        lambda q, i, j: q[i, j],
        lambda q, i, j: wide(q[i, j]) - 128,
        lambda q, i, j: wide(q[i, COLUMNS - 1 - j]) // 8 + 100,
    ],
    "int8": [
        lambda q, i, j: q[i, j],
        lambda q, i, j: (wide(q[i, j // 2]) << (28 - j % 2 * 4)) >> 28,
        lambda q, i, j: q[i, j] >> 4,
        lambda q, i, j: T.cast(q[i, j], "uint8"),
        lambda q, i, j: q[i, j] + T.cast(100, "int8"),
    ],
    "int32": [
        lambda q, i, j: (q[i, j // 8] >> (j % 8 * 4)) & 15,
        lambda q, i, j: (q[i, j // 8] >> (j % 8 * 3 + 1)) & 7,
        lambda q, i, j: q[i, j] >> 24,
        lambda q, i, j: (q[i, j] >> 5) & 0x55,
        lambda q, i, j: q[i, j] & 1023,
        lambda q, i, j: q[i, j] & 2047,
        lambda q, i, j: j - i,
    ],
}


@pytest.mark.parametrize(("dtype", "short", "target"), [("float16", "f16", "sm_90a"), ("bfloat16", "bf16", "sm_80")])
@pytest.mark.parametrize("packed", SPELLINGS)
def test_small_integers(packed, dtype, short, target):
    spellings = SPELLINGS[packed]

    @T.prim_func
    def unpack(Q: T.Tensor((ROWS, COLUMNS), packed), Y: T.Tensor((len(spellings) * ROWS, COLUMNS), dtype)):
        with T.Kernel(1, threads=32):
            q = T.alloc_shared((ROWS, COLUMNS), packed)
            T.copy(Q, q)
            for at, spelling in enumerate(spellings):
                for i, j in T.Parallel(ROWS, COLUMNS):
                    Y[at * ROWS + i, j] = T.cast(spelling(q, i, j), dtype)

    arguments = [any_bits(packed, ROWS, COLUMNS), np.zeros((len(spellings) * ROWS, COLUMNS), dtype)]
    source = assert_same_bits(unpack, arguments, target, [f"splice_{short}"])
    too_wide = {("int32", "f16"): 1, ("int32", "bf16"): 2}.get((packed, short), 0)
    fast = source[source.index("__global__") :].partition("#endif")[0]
    assert fast.count(f"tl::to_{short}(float(") + fast.count(f"tl::to_{short}(tl::convert_to_odd(") == too_wide

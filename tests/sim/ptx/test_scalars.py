"""What NVRTC makes of ordinary C++ gives the answers that Python and NumPy give."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.sim.ptx.support import compile_cuda, kernel, run

C_TYPES = {"int16": "short", "int32": "int", "int64": "long long", "float32": "float", "float64": "double"}
C_TYPES |= {f"u{name}": f"unsigned {text}" for name, text in C_TYPES.items()}


def evaluate(statement, result, *inputs, arch="90a"):
    """Run `statement`, which sets `d` from `a`, `b` and `c`, on each element."""
    out = np.zeros(len(inputs[0]), result)
    names = "abc"[: len(inputs)]
    parameters = [
        f"{C_TYPES[array.dtype.name]}* {name}_" for name, array in zip([*names, "d"], [*inputs, out], strict=True)
    ]
    body = "".join(f"auto {name} = {name}_[t];" for name in names) + f"auto d = d_[t]; {statement}; d_[t] = d;"
    run(kernel(", ".join(parameters), body), *inputs, out, threads=len(out), arch=arch)
    return out


def assemble(instruction, result, *inputs, arch="90a"):
    """Run one PTX instruction, whose operands are %0, %1 and so on."""

    def letter(dtype):
        return {"f4": "f", "f8": "d"}.get(dtype.str[1:]) or {2: "h", 4: "r", 8: "l"}[dtype.itemsize]

    given = ", ".join(f'"{letter(array.dtype)}"({name})' for name, array in zip("abc", inputs, strict=False))
    if "%" not in instruction:
        instruction += " " + ", ".join(f"%{index}" for index in range(len(inputs) + 1)) + ";"
    return evaluate(f'asm("{instruction}" : "={letter(np.dtype(result))}"(d) : {given})', result, *inputs, arch=arch)


def integers(dtype, seed):
    random, limits = np.random.default_rng(seed), np.iinfo(dtype)
    values = random.integers(limits.min, limits.max, 256, dtype) >> random.integers(0, limits.bits, 256).astype(dtype)
    values[4 * seed :][:4] = [0, 1, limits.min, limits.max]
    return values


def truncated(a, b):
    return int(Fraction(a, b))


def signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def field(a, start, length, bits):
    return sum((a >> min(start + min(i, length - 1), bits - 1) & 1) << i for i in range(bits)) if length else 0


def permuted(a, b, c):
    chosen = [signed((b << 32 | a) >> 8 * (c >> 4 * i & 7), 8) >> 7 * (c >> 4 * i + 3 & 1) for i in range(4)]
    return sum((byte & 255) << 8 * i for i, byte in enumerate(chosen))


INTEGER_CASES = [
    ("int64", "d = b ? a / b : 0", lambda a, b, c: truncated(a, b) if b else 0),
    ("int32", "d = b ? a % b : 0", lambda a, b, c: a - b * truncated(a, b) if b else 0),
    ("uint64", "d = a / 7 + a % (b | 1)", lambda a, b, c: a // 7 + a % (b | 1)),
    (
        "int32",
        "d = a / 7 + (short)b / 3 + (signed char)c",
        lambda a, b, c: truncated(a, 7) + truncated(signed(b, 16), 3) + signed(c, 8),
    ),
    (
        "int64",
        "d = __mul64hi(a, b) + (long long)(int)a * (int)c",
        lambda a, b, c: (a * b >> 64) + signed(a, 32) * signed(c, 32),
    ),
    ("int64", "d = ((__int128)a * b + c) >> 60", lambda a, b, c: a * b + c >> 60),
    ("int64", "d = (a >> (b & 63)) ^ (c << (b & 63))", lambda a, b, c: a >> (b & 63) ^ c << (b & 63)),
    ("int32", "d = __mul24(a, b) + __sad(a, b, c)", lambda a, b, c: signed(a, 24) * signed(b, 24) + abs(a - b) + c),
    (
        "int32",
        "d = min(a, b) < c ? abs(a >> 1) : max(-(b >> 1), c)",
        lambda a, b, c: abs(a >> 1) if min(a, b) < c else max(-(b >> 1), c),
    ),
    ("uint64", "d = __popcll(a) + 100 * __clzll(b)", lambda a, b, c: a.bit_count() + 100 * (64 - b.bit_length())),
    ("uint32", "d = __brev(a) + __ffs(b)", lambda a, b, c: int(f"{a:032b}"[::-1], 2) + (b & -b).bit_length()),
    (
        "uint32",
        "d = __funnelshift_l(a, b, c) ^ __funnelshift_rc(a, b, c)",
        lambda a, b, c: (b << 32 | a) << c % 32 >> 32 ^ (b << 32 | a) >> min(c, 32),
    ),
    ("uint32", "prmt.b32", permuted),
    ("uint32", "lop3.b32 %0, %1, %2, %3, 0xB4;", lambda a, b, c: a ^ b & ~c),
    ("int32", "bfe.s32", lambda a, b, c: field(a, b & 255, c & 255, 32)),
    ("uint32", "bfe.u32", lambda a, b, c: a >> (b & 255) & (1 << (c & 255)) - 1),
    ("uint32", "bfi.b32 %0, %1, %2, %3, 5;", lambda a, b, c: b & ~(31 << (c & 255)) | (a & 31) << (c & 255)),
    ("int32", "shr.s32 %0, %1, %2;", lambda a, b, c: a >> min(b % 2**32, 32)),
    ("int32", "add.sat.s32 %0, %1, %2;", lambda a, b, c: min(max(a + b, -(2**31)), 2**31 - 1)),
    ("int32", "cvt.sat.s8.s32 %0, %1;", lambda a, b, c: min(max(a, -128), 127)),
    ("uint32", "{ .reg .b32 x; sub.cc.u32 x, %1, %2; subc.u32 %0, %3, 0; }", lambda a, b, c: c - (a < b)),
    ("int32", "dp4a.s32.s32", lambda a, b, c: c + sum(signed(a >> i, 8) * signed(b >> i, 8) for i in (0, 8, 16, 24))),
]


@pytest.mark.parametrize(("dtype", "code", "model"), INTEGER_CASES, ids=[case[1] for case in INTEGER_CASES])
def test_integers(dtype, code, model):
    inputs = [integers(dtype, seed) for seed in range(3)]
    out = (evaluate if code.startswith("d =") else assemble)(code, dtype, *inputs)
    wrap = 1 << 8 * out.itemsize
    expected = [model(*values) % wrap for values in zip(*(array.tolist() for array in inputs), strict=True)]
    assert [value % wrap for value in out.tolist()] == expected


def floats(seed, dtype=np.float32):
    return np.random.default_rng(seed).normal(0, 3, 256).astype(dtype)


FUNCTIONS = [
    ("erff(a)", np.vectorize(math.erf)),
    ("sinf(a * 1048576)", lambda a: np.sin(a * 1048576)),
    ("cosf(a)", np.cos),
    ("expf(a)", np.exp),
    ("tanhf(a)", np.tanh),
    ("logf(fabsf(a))", lambda a: np.log(abs(a))),
    ("powf(fabsf(a), a)", lambda a: abs(a) ** a),
    ("copysignf(rsqrtf(a * a) / sqrtf(3 + a * a), -a)", lambda a: -1 / a / np.sqrt(3 + a * a)),
    ("fmodf(a, 0.75f) + 8 * floorf(a)", lambda a: np.fmod(a, 0.75) + 8 * np.floor(a)),
    ("isinf(1 / (a - a)) + 2 * isnan(sqrtf(a))", lambda a: 1 + 2 * (a < 0)),
]


@pytest.mark.parametrize(("expression", "model"), FUNCTIONS, ids=[case[0] for case in FUNCTIONS])
def test_libdevice_in_single_precision(expression, model):
    a = floats(0)
    np.testing.assert_allclose(evaluate(f"d = {expression}", np.float32, a), model(a.astype(float)), rtol=4e-7)


def test_libdevice_in_double_precision_calls_functions():
    a = floats(0, np.float64)
    out = evaluate("d = sin(a * 0x1p40) * pow(fabs(a), a)", np.float64, a)
    np.testing.assert_allclose(out, np.sin(a * 2.0**40) * abs(a) ** a, rtol=1e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
def test_fused_multiply_add_rounds_once_in_each_direction(dtype, mode):
    a, b, c = (floats(seed, dtype) for seed in range(3))
    c[:64], c[64:128] = -(a * b)[:64], c[64:128] * 1e-30
    out = assemble(f"fma.{mode}.f{8 * a.itemsize}", dtype, a, b, c)
    rows = np.array([a, b, c, np.nextafter(out, -np.inf), out, np.nextafter(out, np.inf)]).T.tolist()
    for x, y, z, below, got, above in (map(Fraction, row) for row in rows):
        exact = x * y + z
        if mode == "rn":
            assert (below + got) / 2 <= exact <= (got + above) / 2
        elif mode == "rm" or (mode == "rz" and exact > 0):
            assert got <= exact < above
        else:
            assert below < exact <= got


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_packed_halves(name, dtype):
    a, b, c = (floats(seed, dtype) for seed in range(3))
    words = [array.view(np.uint32) for array in (a, b, c)]
    exact = a.astype(float) * b.astype(float) + c.astype(float)
    assert (assemble(f"fma.rn.relu.{name}x2", np.uint32, *words).view(dtype) == exact.clip(0).astype(dtype)).all()
    assert (assemble(f"max.{name}x2", np.uint32, *words[:2]).view(dtype) == np.maximum(a, b)).all()
    assert (assemble(f"set.lt.u32.{name}x2", np.uint32, *words[:2]).view(np.int16) == (a < b) * -1).all()
    assert (assemble(f"sub.{name}", np.uint16, a.view(np.uint16), b.view(np.uint16)).view(dtype) == a - b).all()
    high, low = floats(3), floats(4)
    packed = assemble(f"cvt.rn.{name}x2.f32", np.uint32, high, low).view(dtype)
    assert (packed == np.column_stack([low, high]).astype(dtype).ravel()).all()


NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("instruction", "result", "inputs", "expected"),
    [
        ("cvt.rzi.s32.f32", "i4", [[-1.7, 3e9, -INF, NAN]], [-1, 2**31 - 1, -(2**31), 0]),
        ("cvt.rni.u64.f32", "u8", [[2.5, 3.5, -4, 1e30]], [2, 4, 0, 2**64 - 1]),
        ("cvt.rz.f16.f32", "u2", [[1e9, -1.0009, INF]], [0x7BFF, 0xBC00, 0x7C00]),
        ("cvt.rna.tf32.f32", "u4", [[1 + 2**-11, 1 + 2**-12]], [0x3F802000, 0x3F800000]),
        ("cvt.rn.satfinite.e4m3x2.f32", "u2", [[1e9, 1.0], [-1.5, 0.0]], [0x7EBC, 0x3800]),
        ("cvt.sat.f32.f32", "f4", [[NAN, -1, 0.5, 2]], [0, 0, 0.5, 1]),
        ("max.f32", "f4", [[NAN, 1, -0.0], [2, NAN, 0.0]], [2, 1, 0.0]),
        ("min.NaN.f32", "f4", [[NAN, 0.0], [2, -0.0]], [NAN, -0.0]),
        ("max.xorsign.abs.f32", "f4", [[-3, -1, NAN], [2, -2, -5]], [-3, 2, -5]),
        ("mul.ftz.f32", "f4", [[1e-40, -1e-30], [1e30, 1e-10]], [0.0, -0.0]),
        ("set.ne.f32.f32", "f4", [[NAN, 1, 1], [1, 1, 2]], [0, 0, 1]),
        ("set.geu.f32.f32", "f4", [[NAN, 1, 1], [1, 1, 2]], [1, 1, 0]),
    ],
)
def test_corner_cases(instruction, result, inputs, expected):
    out = assemble(instruction, result, *np.array(inputs, np.float32))
    assert out.tobytes() == np.array(expected, result).tobytes()


@pytest.mark.parametrize(
    ("instruction", "high", "low", "expected"),
    [
        ("cvt.rp.satfinite.ue8m0x2.f32", [1.5, INF, NAN], [-4, 0, 2.0**-127], [0x8081, 0xFE00, 0xFF00]),
        ("cvt.rz.ue8m0x2.f32", [1.5, INF], [0.75, 1e-40], [0x7F7E, 0xFF00]),
        ("cvt.rn.satfinite.e2m3x2.f32", [100, NAN], [-0.125, 1], [0x1F21, 0x1F08]),
        (
            "{ .reg .b8 x; cvt.rn.satfinite.e2m1x2.f32 x, %1, %2; cvt.u16.u8 %0, x; }",
            [2.5, -100, -NAN],
            [0.75, 0.25, 5],
            [0x42, 0xF0, 0x76],
        ),
    ],
)
def test_floats_of_a_byte_or_less(instruction, high, low, expected):
    assert assemble(instruction, "u2", *np.array([high, low], np.float32), arch="100a").tolist() == expected


def test_divergent_loops_calls_tables_and_local_arrays():
    source = kernel(
        "int* out",
        """int seen[8] = {}, n = t + 1;
        while (n != 1) { ++seen[n % 8]; if (n % 3 == 0 && n > 900) break; n = next(n); }
        switch (t % 6) { case 0: n += primes[t % 4]; break; case 1: n = next(n + 8); break; case 2: return;
                         case 3: n -= squares[t % 4]; break; case 4: n *= 5; }
        out[t] = n + 1000 * seen[t % 8];""",
        """__constant__ int primes[4] = {2, 3, 5, 7};
        __device__ int squares[4] = {0, 1, 4, -9};
        __device__ __noinline__ int next(int n) { return n % 2 ? 3 * n + 1 : n / 2; }""",
    )
    assert "call" in compile_cuda(source) and ".local" in compile_cuda(source)

    def model(t):
        seen, n = [0] * 8, t + 1
        while n != 1:
            seen[n % 8] += 1
            n = 3 * n + 1 if n % 2 else n // 2
        ends = [1 + [2, 3, 5, 7][t % 4], 28, None, 1 - [0, 1, 4, -9][t % 4], 5, 1]
        return -1 if t % 6 == 2 else ends[t % 6] + 1000 * seen[t % 8]

    out = np.full(100, -1, np.int32)
    run(source, out, threads=100)
    assert out.tolist() == [model(t) for t in range(100)]


def test_threads_meet_again_after_a_loop():
    out = np.zeros(64, np.uint32)
    body = "for (int i = 0; i < t % 5; ++i) out[t] += i * out[t]; out[t] += __activemask();"
    run(kernel("volatile unsigned* out", body), out, threads=64)
    assert (out == 0xFFFFFFFF).all()


LANE, VALUES = np.arange(64) % 32, np.arange(64, dtype=np.int32) * 7 % 11


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("__shfl_xor_sync(~0u, a, 5)", VALUES[np.arange(64) ^ 5]),
        ("__shfl_up_sync(~0u, a, 3, 8)", VALUES[np.arange(64) - 3 * (LANE % 8 >= 3)]),
        ("__shfl_down_sync(~0u, a, 3, 16)", VALUES[np.arange(64) + 3 * (LANE % 16 < 13)]),
        ("__shfl_sync(~0u, a, 6, 4)", VALUES[np.arange(64) // 4 * 4 + 2]),
        ("t % 32 < 4 ? __ballot_sync(15, t % 3 == 0) : 0", np.where(LANE < 4, np.repeat([9, 2], 32), 0)),
        ("__all_sync(~0u, t < 40) + 2 * __any_sync(~0u, t > 40)", np.repeat([1, 2], 32)),
        ("__reduce_add_sync(~0u, a)", VALUES.reshape(2, 32).sum(1).repeat(32)),
        ("__match_any_sync(~0u, t / 4)", (15 << LANE // 4 * 4).astype(np.int32)),
        ("__syncthreads_count(a > 4)", np.full(64, (VALUES > 4).sum())),
    ],
)
def test_exchanges_between_lanes(expression, expected):
    np.testing.assert_array_equal(evaluate(f"d = {expression}", np.int32, VALUES), expected)

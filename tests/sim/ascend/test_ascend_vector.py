"""The values that the vector unit and its copies give."""

# Bodies are added in default arguments, so that all are known before the one build.
# ruff: noqa: B008

import ml_dtypes
import numpy as np
import pytest

from tests.sim.ascend.harness import Bodies, integers

F16, BF16, F32 = np.float16, ml_dtypes.bfloat16, np.float32
C_TYPES = {F16: "half", BF16: "bfloat16_t", F32: "float"} | {
    kind: f"{kind.__name__}_t" for kind in (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64)
}
VECTOR = Bodies("__vector__")


def operation(statement, source=F32, result=None):
    """A function from the values of p and q to those of r, which starts as -7."""
    result = result or source
    run = VECTOR.add(f"""
        using T = {C_TYPES[source]}; using R = {C_TYPES[result]};
        auto p = ub<T>(0), q = ub<T>(1); auto r = ub<R>(2); auto bits = ub<uint8_t>(3);
        DataCopy(a, gx, 2048); DataCopy(b, gy, 2048); DataCopy(c, gz, 2048); DRAIN;
        {statement};
        DRAIN; DataCopy(gz, c, 2048);""")

    def apply(p, q=(0,)):
        arrays = [np.resize(np.array(values).astype(source), 8192 // np.dtype(source).itemsize) for values in (p, q)]
        r = np.full(8192 // np.dtype(result).itemsize, -7).astype(result)
        run(*arrays, r)
        return r

    return apply


P, Q = np.arange(2048) % 23 - 9, np.arange(2048) % 7 + 1
ARITHMETIC = [
    ("Add(r, p, q, {})", np.int32, P + Q),
    ("Sub(r, p, q, {})", F16, P - Q),
    ("Mul(r, p, q, {})", np.int16, P * Q),
    ("Div(r, p, q, {})", F32, P / Q),
    ("Max(r, p, q, {})", F32, np.maximum(P, Q)),
    ("Min(r, p, q, {})", F16, np.minimum(P, Q)),
    ("And(r, p, q, {})", np.int16, P & Q),
    ("Or(r, p, q, {})", np.int16, P | Q),
    ("Not(r, p, {})", np.int16, ~P),
    ("Adds(r, p, T(2.5f), {})", F16, P + 2.5),
    ("Muls(r, p, 3, {})", np.int32, P * 3),
    ("Maxs(r, p, 1.0f, {})", F32, np.maximum(P, 1)),
    ("Mins(r, p, 1.0f, {})", F32, np.minimum(P, 1)),
    ("LeakyRelu(r, p, 0.5f, {})", F32, np.where(P > 0, P, P / 2)),
    ("ShiftLeft(r, q, T(30), {})", np.uint32, Q << 30),
    ("ShiftLeft(r, q, T(14), {})", np.int16, Q << 14 & 0x7FFF),
    ("ShiftRight(r, p, 1, {})", np.int32, P >> 1),
    ("Exp(r, p, {})", F32, np.exp(P)),
    ("Ln(r, q, {})", F16, np.log(Q)),
    ("Sqrt(r, q, {})", F32, np.sqrt(Q)),
    ("Abs(r, p, {})", F16, abs(P)),
    ("Relu(r, p, {})", np.int32, np.maximum(P, 0)),
    ("MulAddDst(r, p, q, {})", F32, P * Q - 7),
    ("FusedMulAdd(r, p, q, {})", F32, -7 * P + Q),
    ("Axpy(r, p, 2.0f, {})", F32, 2 * P - 7),
]


@pytest.mark.parametrize(
    ("counted", "masked", "dtype", "expected"),
    [
        pytest.param(
            operation(text.format(150), dtype), operation(text.format("5, 3, {}"), dtype), dtype, want, id=text
        )
        for text, dtype, want in ARITHMETIC
    ],
)
def test_arithmetic_in_both_forms(counted, masked, dtype, expected):
    index, lanes = np.arange(2048), 256 // np.dtype(dtype).itemsize
    for apply, active in (counted, index < 150), (masked, (index % lanes < 5) & (index < 3 * lanes)):
        np.testing.assert_array_equal(apply(P, Q)[:2048], np.where(active, expected, -7).astype(dtype))


def test_estimates_are_no_better_than_documented(
    rsqrt=operation("Rsqrt(r, p, 64)"), reciprocal=operation("Reciprocal(r, p, 64)")
):
    x = np.arange(1, 65)
    for apply, exact in (rsqrt, x**-0.5), (reciprocal, 1 / x):
        assert 2e-4 < abs(apply(x)[:64] / exact - 1).max() < 2e-3


TIES = [-2.5, -0.5, 0.5, 1.5, 2.25, 1e10, np.nan]
HALF_TIES = [2049, 2051, -2049, 2048.5, 2050]
CASTS = [
    (F32, np.int32, "RINT", TIES, [-2, 0, 0, 2, 2, 2**31 - 1, 0]),
    (F32, np.int32, "FLOOR", TIES, [-3, -1, 0, 1, 2, 2**31 - 1, 0]),
    (F32, np.int16, "CEIL", TIES, [-2, 0, 1, 2, 3, 32767, 0]),
    (F32, np.int64, "ROUND", TIES, [-3, -1, 1, 2, 2, 10**10, 0]),
    (F32, F32, "TRUNC", TIES, [-2, 0, 0, 1, 2, 1e10, np.nan]),
    (F32, F16, "NONE", HALF_TIES, [2048, 2052, -2048, 2048, 2050]),
    (F32, F16, "FLOOR", HALF_TIES, [2048, 2050, -2050, 2048, 2050]),
    (F32, F16, "CEIL", HALF_TIES, [2050, 2052, -2048, 2050, 2050]),
    (F32, F16, "ROUND", HALF_TIES, [2050, 2052, -2050, 2048, 2050]),
    (F32, F16, "TRUNC", HALF_TIES, [2048, 2050, -2048, 2048, 2050]),
    (F32, F16, "ODD", HALF_TIES, [2050, 2050, -2050, 2050, 2050]),
    (F32, BF16, "RINT", [257, 259], [256, 260]),
    (F32, BF16, "ROUND", [257, -257], [258, -258]),
    (BF16, F32, "NONE", [258, -0.5], [258, -0.5]),
    (F16, np.uint8, "NONE", [-1, 2.5, 300], [0, 2, 255]),
    (np.int8, F16, "NONE", [-128, 127], [-128, 127]),
    (np.int32, np.int16, "NONE", [70000, -70000, 5], [32767, -32768, 5]),
    (np.int32, F32, "CEIL", [2**24 + 1], [2**24 + 2]),
    (np.int64, F32, "FLOOR", [2**40 - 1], [2**40 - 2**16]),
]


@pytest.mark.parametrize(
    ("apply", "values", "expected"),
    [
        pytest.param(
            operation(f"Cast(r, p, RoundMode::CAST_{mode}, 300)", source, result),
            values,
            expected,
            id=f"{source.__name__}-{result.__name__}-{mode}",
        )
        for source, result, mode, values, expected in CASTS
    ],
)
def test_cast(apply, values, expected):
    np.testing.assert_array_equal(apply(values)[:300].astype(np.float64), np.resize(expected, 300))


ROWS = P[:512].reshape(8, 64)
EVEN = np.arange(64) % 2 == 0
PATTERNS = {
    "a row's factor, by Brcb and a block stride of 0": (
        "Brcb(d, q, 1, {1, 8}); DRAIN; Mul(r, p, d, 64, 8, {1, 1, 0, 8, 8, 1})",
        ROWS * Q[:8, None],
    ),
    "a column's term, by a repeat stride of 0": ("Add(r, p, q, 64, 8, {1, 1, 1, 8, 8, 0})", ROWS + Q[:64]),
    "rows folded in place": ("Add(r, p, r, 64, 8, {1, 1, 1, 0, 8, 0})", ROWS.sum(0) - 7),
    "a bit for each lane": (
        "uint64_t mask[2] = {0x5555555555555555, 0}; Duplicate(r, 1.0f, mask, 1, 1, 8)",
        np.where(EVEN, 1, -7),
    ),
    "the mask register": (
        "SetVectorMask<float>(3); Adds<float, false>(r, p, 1.0f, MASK_PLACEHOLDER, 1, {}); ResetMask()",
        [*P[:3] + 1, -7],
    ),
    "the counter mode": (
        "SetMaskCount(); SetVectorMask<float, MaskMode::COUNTER>(70);"
        "Adds<float, false>(r, p, 1.0f, MASK_PLACEHOLDER, 1, {}); SetMaskNorm()",
        [*P[:70] + 1, -7],
    ),
    "every other block": ("Copy(r, p, 32, 1, {1, 2, 8, 8})", P[:64].reshape(8, 8)[::2]),
    "a copy with gaps": ("DataCopy(r, p, DataCopyParams(4, 1, 1, 0))", P[:64].reshape(8, 8)[::2]),
    "sums of rows": ("ReduceRepeat<ReduceType::SUM>(r[1], p, 50, 8, 1, 1, 8)", [-7, *ROWS[:, :50].sum(1), -7]),
    "maxima of rows": ("WholeReduceMax(r, p, 9, 8, 1, 1, 8, ReduceOrder::ORDER_ONLY_VALUE)", ROWS[:, :9].max(1)),
    "minima of blocks": ("BlockReduceMin(r, p, 1, 20, 1, 1, 8)", [P[0], P[8], P[16], -7]),
    "sums of blocks": ("ReduceDataBlock<ReduceType::SUM>(r, p, 64, 8, 1, 1, 8)", ROWS.reshape(-1, 8).sum(1)),
    "select of tensors": (
        "Compare(bits, p, q, CMPMODE::GT, 512); DRAIN; Select(r, bits, p, q, SELMODE::VSEL_TENSOR_TENSOR_MODE, 500)",
        [*np.maximum(P, Q)[:500], -7],
    ),
    "select of a scalar": (
        "Compares(bits, p, 0.0f, CMPMODE::LE, 64, 2, {}); DRAIN;"
        "Select(r, bits, q, 9.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, 64, 2, {})",
        np.where(P <= 0, Q, 9)[:128],
    ),
    "select with one repeat's bits": (
        "CompareScalar(bits, p, 0.0f, CMPMODE::NE, 64); DRAIN; Select(r, bits, p, q, SELMODE::VSEL_CMPMASK_SPR, 512)",
        np.where(ROWS[0], ROWS, Q[:512].reshape(8, 64)),
    ),
    "junk in lanes that are not chosen": (
        "Adds(d[1024], p, 0.0f, 60); DRAIN; Compares(bits, d[1024], 0.0f, CMPMODE::LT, 64); DRAIN;"
        "Select(r, bits, p, 0.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, 60)",
        np.minimum(P[:60], 0),
    ),
    "junk cleared by And": (
        "auto zeros = r.ReinterpretCast<int16_t>(); Duplicate(zeros, int16_t(0), 16); DRAIN;"
        "And(zeros, zeros, ub<int16_t>(3), 16)",
        [0] * 8,
    ),
    "gather": (
        "auto offsets = ub<uint32_t>(3); for (int i = 0; i < 8; ++i) offsets.SetValue(i, 256 * i);"
        "SYNC(S_V); Gather(r, p, offsets, 4, 8)",
        ROWS[:, 1],
    ),
    "padding with a value": (
        "DataCopyPad(r, gx, {2, 12, 4, 0, 0}, {true, 1, 2, 9.0f})",
        [9, *P[:3], 9, 9, 9, 9, 9, *P[4:7], 9, 9, 9, 9, -7],
    ),
    "scalar loads and stores": (
        "for (int i = 1; i < 600; ++i) r.SetValue(i, r.GetValue(i - 1) + p.GetValue(i) + gy.GetValue(i))",
        np.cumsum([-7, *(P + Q)[1:600]]),
    ),
    "scalar conversions": (
        "r.SetValue(0, static_cast<float>(half(2049.0f))); r.SetValue(1, Cast(Cast(259.0f)));"
        "r.SetValue(2, Cast<float, int32_t, RoundMode::CAST_FLOOR>(-0.5f));"
        "r.SetValue(3, static_cast<float>(half(1e-7f))); r.SetValue(4, static_cast<float>(half(65520.0f)))",
        [2048, 260, -1, F16(1e-7), np.inf],
    ),
}


@pytest.mark.parametrize(
    ("apply", "expected"), [pytest.param(operation(text), want, id=name) for name, (text, want) in PATTERNS.items()]
)
def test_pattern(apply, expected):
    expected = np.ravel(expected)
    np.testing.assert_array_equal(apply(P, Q)[: expected.size], expected)


def test_transpose(apply=operation("Transpose(r, p)", F16)):
    np.testing.assert_array_equal(apply(np.arange(256))[:256].reshape(16, 16), np.arange(256).reshape(16, 16).T)


def test_maximum_comes_with_its_first_index(apply=operation("WholeReduceMax(r, p, 64, 2, 1, 1, 8)")):
    pairs = apply(P)[:4].reshape(2, 2)
    assert pairs[:, 0].tolist() == ROWS[:2].max(1).tolist()
    assert pairs[:, 1].view(np.uint32).tolist() == ROWS[:2].argmax(1).tolist()


def test_sum_rounds_at_each_level_of_a_tree(apply=operation("WholeReduceSum(r, p, 4, 1, 1, 1, 8)", F16)):
    assert apply([2048, 1, 1, 1])[0] == 2050


def test_ragged_rows_of_a_view_and_junk_that_stays_on_chip(
    run=VECTOR.add("""
        DataCopyPad(a, gx, {3, 20, 24, 0, 0}, {}); SYNC(MTE2_V);
        Muls(b, a, 2.0f, 24); SYNC(V_MTE3);
        DataCopyPad(gy, b, {3, 20, 0, 8, 0});"""),
):
    x, y = integers((3, 11), F32), np.full((3, 7), -77, F32)
    run(x[:, 2:7], y[:, 1:6])
    np.testing.assert_array_equal(y, np.pad(2 * x[:, 2:7], [(0, 0), (1, 1)], constant_values=-77))


def copy_of(spelling):
    return VECTOR.add(f"""
        auto tile = ub<{spelling}>(0); auto from = gm<{spelling}>(x), to = gm<{spelling}>(y);
        DataCopyPad(tile, from, {{1, 5 * sizeof({spelling}), 0, 0, 0}}, {{}}); SYNC(MTE2_S);
        tile.SetValue(5, tile.GetValue(1)); tile.SetValue(6, from.GetValue(2)); SYNC(S_MTE3);
        DataCopyPad(to, tile, {{1, 7 * sizeof({spelling}), 0, 0, 0}});""")


@pytest.mark.parametrize(
    ("dtype", "run"),
    [(name, copy_of(f"{name}_t")) for name in ("int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64")]
    + [("float64", copy_of("double"))],
)
def test_copies_and_scalar_access_of_each_width(dtype, run):
    x, y = (np.arange(5) * -0x0123456789ABCDEF).astype(dtype), np.ones(8, dtype)
    run(x, y)
    assert y.tolist() == [*x.tolist(), *x[1:3].tolist(), 1]


def test_atomic_adds_of_many_cores_meet(
    run=VECTOR.add("""
        Duplicate(a, static_cast<float>(static_cast<int32_t>(GetBlockIdx())), 8); SYNC(V_MTE3);
        SetAtomicAdd<float>(); DataCopy(gx, a, 8); DataCopy(gx, a, 8); SetAtomicNone();"""),
):
    x = np.ones(8, F32)
    run(x, blocks=5, cores=1)
    assert x.tolist() == [21] * 8


def test_a_wait_may_be_issued_before_its_set(
    run=VECTOR.add("WAIT(V_MTE3, 2); DataCopy(gx, a, 8); Duplicate(a, 4.0f, 8); SET(V_MTE3, 2);"),
):
    x = np.zeros(8, F32)
    run(x)
    assert x.tolist() == [4] * 8


def test_cores_store_scalars_to_lines_of_their_own(
    run=VECTOR.add("""
        gx.SetValue(16 * GetBlockIdx(), gy.GetValue(0) + 1);
        DataCacheCleanAndInvalid<float, CacheLine::SINGLE_CACHE_LINE, DcciDst::CACHELINE_OUT>(gx[16 * GetBlockIdx()]);
        WriteGmByPassDCache(reinterpret_cast<__gm__ int32_t*>(z) + GetBlockIdx(), 5);"""),
):
    x, z = np.zeros((3, 16), F32), np.zeros(3, np.int32)
    run(x, np.ones(1, F32), z, blocks=3)
    assert (x[:, 0].tolist(), x.sum(), z.tolist()) == ([2, 2, 2], 6, [5, 5, 5])


def test_scalars_see_stores_through_an_alias(
    run=VECTOR.add("""
        gy.GetValue(0); gx.SetValue(1, 3); gx.SetValue(0, gy.GetValue(0));
        DataCacheCleanAndInvalid<float, CacheLine::ENTIRE_DATA_CACHE>(gx);"""),
):
    x = np.zeros(4, F32)
    run(x, x[1:])
    assert x.tolist() == [3, 3, 0, 0]


SCORES = np.where(np.arange(256) % 50 == 7, np.nan, integers(256, F32) * np.where(np.arange(256) % 9, 1, 2e4))
NUMBERED = "auto i = ub<uint32_t>(1); for (int k = 0; k < 256; ++k) i.SetValue(k, k); DRAIN;"
RUNS = f"""{NUMBERED} auto s = ub<T>(3); Sort32(s, p, i, 8); DRAIN; constexpr int W = 256 / sizeof(T);
    MrgSortSrcList<T> lists(s, s[W], s[2 * W], s[3 * W]); uint16_t lengths[4] = {{32, 32, 32, 32}};"""
INDICES = "DRAIN; uint64_t n; GatherMask(r, ub<uint32_t>(0), 2, false, 0, {1, 8, 8, 0}, n)"


def ranked(scores):
    return sorted(range(len(scores)), key=lambda k: -np.inf if np.isnan(scores[k]) else -scores[k])


@pytest.mark.parametrize(
    "apply",
    [
        operation(f"{RUNS} MrgSort(p, lists, {{lengths, false, 15, 2}}); {INDICES}", kind, np.uint32)
        for kind in (F16, F32)
    ],
)
def test_a_sort_is_stable_and_puts_nan_first(apply):
    expected = np.r_[ranked(SCORES[:128]), 128 + np.array(ranked(SCORES[128:]))]
    np.testing.assert_array_equal(apply(SCORES)[:256], expected)


def test_a_merge_can_stop_when_a_list_runs_out(
    apply=operation(f"""{RUNS} lengths[1] = 2; MrgSort(r, lists, {{lengths, true, 7, 1}});
        GetMrgSortResult(lengths[0], lengths[1], lengths[2], lengths[3]);
        for (int k = 0; k < 4; ++k) r.SetValue(100 + k, int(lengths[k]))"""),
):
    r = apply(np.r_[np.arange(32), np.arange(32) - 1.5, np.arange(32) - 0.75])
    assert r[:16:2].tolist() == [31, 30.25, 30, 29.5, 29.25, 29, 28.5, -7]
    assert r[100:104].tolist() == [3, 2, 2, 0]


def test_gather_mask_packs_and_counts(
    apply=operation("""Compares(bits, p, 0.0f, CMPMODE::GT, 256); DRAIN; uint64_t n;
        GatherMask(r[8], p, ub<uint32_t>(3), true, 70, {1, 2, 16, 0}, n); r.SetValue(0, int(n))"""),
):
    kept = np.r_[P[:70], P[128:198]][np.tile(P[:70] > 0, 2)]
    r = apply(P)
    assert r[0] == kept.size
    np.testing.assert_array_equal(r[8 : 9 + kept.size], [*kept, -7])


def test_gather_of_blocks(apply=operation("Gatherb(r, p, q, 2, {1, 8})", np.uint32)):
    blocks = np.arange(16) * 5 % 16
    np.testing.assert_array_equal(
        apply(np.arange(128), blocks * 32)[:128], np.arange(128).reshape(16, 8)[blocks].ravel()
    )


def test_int4_saturates_and_packs_the_first_element_low(
    narrow=operation("Cast(ub<int4b_t>(2), p, RoundMode::CAST_RINT, 6)", F16, np.uint8),
    widen=operation("Cast(r, ub<int4b_t>(0)[64], RoundMode::CAST_NONE, 4)", np.uint8, F16),
):
    assert narrow([2.5, -1, 100, -100, np.nan, 3.5])[:4].tolist() == [0xF2, 0x87, 0x40, 249]
    assert widen([0] * 32 + [0xF2, 0x87])[:5].tolist() == [2, -1, 7, -8, -7]

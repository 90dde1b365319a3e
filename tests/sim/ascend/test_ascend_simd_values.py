"""SIMD vector functions on dav-3510: each call's values against NumPy."""

# Bodies are added in default arguments, so that all are known before the one build.
# ruff: noqa: B008

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.sim.ascend.simd_harness import BF16, E4M3, E5M2, F16, F32, Functions, c_name
from tilemlir.sim.ascend.rounding import convert

SIMD = Functions("""
constexpr ExpSpecificMode EXACT_EXP = {ZEROING, ExpAlgo::PRECISION_1ULP_FTZ_FALSE};
constexpr DivSpecificMode EXACT_DIV = {ZEROING, true, DivAlgo::PRECISION_0ULP_FTZ_FALSE};
""")
I8, U8, I16, U16, I32, U32 = np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32
LOAD = "LoadAlign(x, p); LoadAlign(y, q);"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def lanes(dtype):
    return 256 // np.dtype(dtype).itemsize


def samples(dtype, count, seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype, endpoint=True) | dtype(seed)
    return (rng.normal(size=count) * 3).astype(dtype)


def assert_same(actual, expected):
    """The rest of the tile must still be zero."""
    expected = np.ravel(expected).astype(actual.dtype).astype(np.float64)
    np.testing.assert_array_equal(actual.astype(np.float64), np.pad(expected, (0, actual.size - expected.size)))


def wide(function):
    return lambda *values: function(*(value.astype(np.float64) for value in values))


def lanewise(call, expected, *dtypes):
    body = f"{LOAD} z = y; m = first<T>(50); {call}; StoreAlign(out, z, all);"
    return [pytest.param(SIMD.function(body, dtype), dtype, expected, id=f"{call} {c_name(dtype)}") for dtype in dtypes]


@pytest.mark.parametrize(
    ("run", "dtype", "expected"),
    [
        *lanewise("Add(z, x, y, m)", np.add, I8, U16, F16, BF16, F32),
        *lanewise("Sub(z, x, y, m)", np.subtract, U8, I32, BF16),
        *lanewise("Mul(z, x, y, m)", np.multiply, I16, U32, F16, BF16),
        *lanewise("Div(z, x, y, m)", wide(np.divide), I16, U32, F16, F32),
        *lanewise("Max(z, x, y, m)", np.maximum, I8, U32, F32),
        *lanewise("Min(z, x, y, m)", np.minimum, I16, BF16),
        *lanewise("Adds(z, x, 3, m); Muls(z, z, 5, m)", lambda x, y: (x + 3) * 5, I32, F16),
        *lanewise("Maxs(z, x, -1, m); Mins(z, z, 2, m)", lambda x, y: np.clip(x, -1, 2), I8, F32),
        *lanewise("Abs(z, x, m); Neg(z, z, m)", lambda x, y: -abs(x), I8, F16),
        *lanewise("Relu(z, x, m)", lambda x, y: np.maximum(x, 0), I32, F32),
        *lanewise("Prelu(z, x, y, m)", lambda x, y: np.where(x > 0, x, x * y), F16),
        *lanewise("LeakyRelu(z, x, 0.5f, m)", lambda x, y: np.where(x > 0, x, x / 2), F32),
        *lanewise("Exp(z, x, m)", wide(lambda x, y: np.exp(x)), F16, F32),
        *lanewise("Sqrt(z, x, m)", lambda x, y: np.sqrt(x), F32),
        *lanewise("Ln(z, x, m)", wide(lambda x, y: np.log(x)), F32),
        *lanewise("Log2(z, x, m)", wide(lambda x, y: np.log2(x)), F16),
        *lanewise("Log10(z, x, m)", wide(lambda x, y: np.log10(x)), F32),
        *lanewise("AbsSub(z, x, y, m)", lambda x, y: abs(x - y), F16),
        *lanewise("ExpSub(z, x, y, m)", lambda x, y: np.exp((x - y).astype(np.float64)), F32),
        *lanewise("MulAddDst(z, x, x, m)", wide(lambda x, y: x * x + y), F16, F32),
        *lanewise("MulAddDst(z, x, x, m)", lambda x, y: x * x + y, I32),
        *lanewise("MulDstAdd(z, y, x, m)", wide(lambda x, y: y * y + x), F32),
        *lanewise("Axpy(z, x, 3.0f, m)", wide(lambda x, y: x * 3 + y), F32),
        *lanewise("Truncate<T, RoundMode::CAST_FLOOR>(z, x, m)", wide(lambda x, y: np.floor(x)), BF16),
        *lanewise("And(z, x, y, m); Not(z, z, m)", lambda x, y: ~(x & y), U8, I32),
        *lanewise("Or(z, x, y, m); Xor(z, z, x, m)", lambda x, y: (x | y) ^ x, I16),
        *lanewise("Not(z, x, m)", lambda x, y: (~x.view(U16)).view(F16), F16),
        *lanewise("ShiftRights(z, x, int16_t(3), m)", lambda x, y: x >> 3, I8, U32),
        *lanewise("ShiftRights(z, x, int16_t(300), m)", lambda x, y: x >> 7, I8),
        *lanewise("ShiftLefts(z, x, int16_t(3), m)", lambda x, y: x << 3, U16),
        *lanewise("ShiftLefts(z, x, int16_t(3), m)", lambda x, y: x << 3 & 0x7FFF | x & -0x8000, I16),
        *lanewise("Arange(y, 0); ShiftRight(z, x, y, m)", lambda x, y: x >> np.arange(64).clip(0, 31), I32),
        *lanewise("Mull(y, z, x, y, m)", lambda x, y: x.astype(object) * y.astype(object) >> 32, I32, U32),
        *lanewise("Duplicate(z, 7, m)", lambda x, y: np.full_like(x, 7), U8, BF16),
        *lanewise("Duplicate(x, x, m); Move(z, x)", lambda x, y: np.full_like(x, x[0]), F32),
    ],
)
def test_lanes_outside_the_mask_are_zero(run, dtype, expected):
    x, y = samples(dtype, lanes(dtype)), samples(dtype, lanes(dtype), 1)
    assert_same(run(x, y), expected(x, y)[:50])


@pytest.mark.parametrize(
    ("run", "dtype", "expected"),
    [
        *lanewise("Add<T, MERGING>(z, x, x, m)", lambda x: x + x, F32),
        *lanewise("Duplicate<T, MERGING>(z, 2, m)", lambda x: np.full_like(x, 2), I16),
        *lanewise("Move(z, x, m)", lambda x: x, U8),
        *lanewise("Select(z, x, y, m)", lambda x: x, BF16),
    ],
)
def test_merging_keeps_lanes_outside_the_mask(run, dtype, expected):
    x, y = samples(dtype, lanes(dtype)), samples(dtype, lanes(dtype), 1)
    assert_same(run(x, y), np.concatenate([expected(x)[:50], y[50:]]))


def test_special_values(
    run=SIMD.function(f"""{LOAD}
        Max(z, x, y, all); StoreAlign(out, z, all); Min(z, x, y, all); StoreAlign(out + 64, z, all);
        Exp(z, x, all); StoreAlign(out + 128, z, all); Exp<T, &EXACT_EXP>(z, x, all); StoreAlign(out + 192, z, all);
        Div(z, x, y, all); StoreAlign(out + 256, z, all);
        Div<T, &EXACT_DIV>(z, x, y, all); StoreAlign(out + 320, z, all);
        z = x; MulAddDst(z, y, y, all); StoreAlign(out + 384, z, all);"""),
):
    out = run([-0.0, 1, np.nan, -100, 2.0**-130, -1], [0, np.nan, 1, 1, 2.0**-131, 1 + 2.0**-20]).reshape(-1, 64)
    most, least, exp, exact_exp, quotient, exact_quotient, fused = out[:7]
    assert np.signbit([most[0], least[0]]).tolist() == [False, True]
    assert np.isnan([most[1:3], least[1:3], quotient[[4, 4]]]).all()
    assert (exp[3], exact_exp[3], exact_quotient[4]) == (0, F32(np.exp(-100.0)), 2)
    assert Fraction(float(fused[5])) == (1 + Fraction(1, 2**20)) ** 2 - 1


def test_comparisons(
    run=SIMD.function(
        f"{LOAD} MaskReg some = first<T>(100); Duplicate(z, 1);"
        + "".join(
            f"Compare<T, CMPMODE::{mode}>(m, x, y, some); StoreAlign(out + {128 * i}, z, m);"
            for i, mode in enumerate(["LT", "GT", "EQ", "LE", "GE", "NE"])
        )
        + "Compares<T, CMPMODE::GT>(m, x, 1, some); StoreAlign(out + 768, z, m);",
        F16,
    ),
):
    x, y = np.random.default_rng(0).choice([0, 1, 2, np.nan], (2, 128))
    assert_same(run(x, y), np.array([x < y, x > y, x == y, x <= y, x >= y, x != y, x > 1]) & (np.arange(128) < 100))


BIT = np.arange(256)


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (SIMD.function(f"MaskReg u, v; LoadAlign(u, p); LoadAlign(v, q); {body}; StoreAlign(out, m);", U8), expected)
        for body, expected in [
            ("m = CreateMask<float, MaskPattern::M3>()", lambda u, v: BIT % 12 == 0),
            ("m = CreateMask<half, MaskPattern::Q>()", lambda u, v: (BIT % 2 == 0) & (BIT < 64)),
            ("m = CreateMask<T, MaskPattern::VL8>()", lambda u, v: BIT < 8),
            ("uint32_t n = 259; UpdateMask<T>(n); m = UpdateMask<T>(n)", lambda u, v: BIT < 3),
            ("uint32_t n = 3; UpdateMask<T>(n); m = UpdateMask<T>(n)", lambda u, v: BIT < 0),
            ("Not(m, u, v)", lambda u, v: ~u & v),
            ("Xor(m, u, v, all); Or(m, m, v, all); And(m, m, u, all)", lambda u, v: u),
            ("Select(m, v, all, u)", lambda u, v: v | ~u),
            ("Pack<HighLowPart::HIGHEST>(m, u)", lambda u, v: np.pad(u[::2], (128, 0))),
            ("UnPack(m, u)", lambda u, v: u[BIT // 2] & (BIT % 2 == 0)),
            ("Interleave<half>(u, m, u, v)", lambda u, v: np.hstack([u.reshape(-1, 2), v.reshape(-1, 2)])[64:]),
            ("DeInterleave<T>(u, m, u, v)", lambda u, v: np.r_[u, v][1::2]),
            ("LoadAlign<T, MaskDist::DIST_US>(m, p + 16)", lambda u, v: u[128:].repeat(2)),
            ("LoadAlign<T, MaskDist::DIST_DS>(m, p)", lambda u, v: np.pad(u[::2], (0, 128))),
            ("LoadAlign(x, p); MaskGenWithRegTensor<float, 1>(m, (RegTensor<float>&)x)", lambda u, v: u[64 + BIT // 4]),
        ]
    ],
)
def test_masks(run, expected):
    u, v = np.random.default_rng(0).integers(0, 2, (2, 256)).astype(bool)
    out = run(*(np.packbits(bits, bitorder="little") for bits in (u, v)))
    assert_same(np.unpackbits(out, bitorder="little"), expected(u, v))


def loaded(dist, dtype, expected):
    return SIMD.function(f"LoadAlign<T, LoadDist::DIST_{dist}; StoreAlign(out, x, all);", dtype), dtype, expected


def moved(body, dtype, expected):
    return SIMD.function(f"LoadAlign(x, p); {body}", dtype), dtype, expected


def spaced(values, gap):
    return np.pad(np.reshape(values, (len(values), -1)), ((0, 0), (0, gap)))


@pytest.mark.parametrize(
    ("run", "dtype", "expected"),
    [
        loaded("BRC_B16>(x, p + 3)", BF16, lambda x: x[[3] * 128]),
        loaded("US_B8>(x, p)", U8, lambda x: x[:128].repeat(2)),
        loaded("DS_B16>(x, p)", I16, lambda x: x[:256:2]),
        loaded("UNPACK_B16>(x, p)", I16, lambda x: spaced(x[:64], 1)),
        loaded("UNPACK4_B8>(x, p)", E4M3, lambda x: spaced(x[:64], 3)),
        loaded("BLK>(x, p + 8)", F32, lambda x: np.tile(x[8:16], 8)),
        loaded("E2B_B16>(x, p + 8)", F16, lambda x: x[8:16].repeat(16)),
        loaded("DINTLV_B32>(y, x, p)", F32, lambda x: x[1:128:2]),
        loaded("NORM>(x, p, CreateAddrReg<T>(2, 64, 1, 8))", F32, lambda x: x[136:200]),
        moved("StoreAlign<T, StoreDist::DIST_FIRST_ELEMENT_B32>(out + 1, x, m);", F32, lambda x: [0, x[0]]),
        moved("m = first<float>(9); StoreAlign<T, StoreDist::DIST_PACK_B32>(out, x, m);", F16, lambda x: x[:18:2]),
        moved("StoreAlign<T, StoreDist::DIST_PACK4_B32>(out, x, all);", I8, lambda x: x[:256:4]),
        moved(
            "Neg(y, x, all); StoreAlign<T, StoreDist::DIST_INTLV_B32>(out, x, y, m);", F32, lambda x: np.c_[x, -x][:64]
        ),
        moved(
            """for (uint16_t i = 0; i < 3; ++i) {
                LoadAlign<T, UPDATE>(x, p, 128); StoreAlign<T, UPDATE>(out, x, 64, all); }""",
            F32,
            lambda x: x.reshape(-1, 128)[:3, :64],
        ),
        moved(
            "m = first<T>(9); LoadAlign<T, BLOCKS>(x, p, 3, m); StoreAlign(out, x, all);",
            F32,
            lambda x: np.r_[x[:8], x[24:32]],
        ),
        moved(
            "m = first<T>(16); StoreAlign<T, BLOCKS, UPDATE>(out, x, 2, 1, m); StoreAlign<T, BLOCKS>(out, x, 2, m);",
            F32,
            lambda x: x[:16].reshape(2, 8).repeat(2, axis=0),
        ),
        moved("Load(x, p + 5); Store(out + 3, x, 41);", F16, lambda x: np.pad(x[5:46], (3, 0))),
        moved(
            """UnalignRegForLoad from; UnalignRegForStore to; p += 1; out += 2; LoadUnAlignPre(from, p);
            for (uint16_t i = 0; i < 6; ++i) {
                uint32_t step = i % 2 ? 3 : 61; LoadUnAlign(x, from, p, step); StoreUnAlign(out, x, to, step); }
            StoreUnAlignPost(out, to, 0);""",
            F32,
            lambda x: np.pad(x[1:193], (2, 0)),
        ),
        moved(
            "Arange(y, 0); Muls(y, y, 3, all); m = first<T>(99); Gather(x, p, (RegTensor<uint16_t>&)y, m);"
            "StoreAlign(out, x, all);",
            I16,
            lambda x: x[:297:3],
        ),
        moved(
            "Arange(y, 0); Muls(y, y, 64, all); GatherB(x, p, (RegTensor<uint32_t>&)y, all); StoreAlign(out, x, all);",
            I32,
            lambda x: x.reshape(-1, 16)[:8, :8],
        ),
        moved(
            "Arange<T, IndexOrder::DECREASE_ORDER>(y, 1); Scatter(out, x, (RegTensor<uint32_t>&)y, all);",
            I32,
            lambda x: np.r_[0, x[63::-1]],
        ),
        moved(
            "Arange(y, 5); Gather(x, x, (RegTensor<uint32_t>&)y); StoreAlign(out, x, all);",
            I32,
            lambda x: np.roll(x[:64], -5),
        ),
        moved("Interleave(y, z, x, x); StoreAlign(out, z, all);", F32, lambda x: x[32:64].repeat(2)),
        moved(
            "UnPack((RegTensor<int16_t>&)y, x); StoreAlign(out, y, all);", I8, lambda x: x[:128].astype(I16).view(I8)
        ),
        moved("Pack((RegTensor<uint8_t>&)y, x); StoreAlign(out, y, all);", U16, lambda x: x[:128].astype(U8).view(U16)),
    ],
)
def test_moves(run, dtype, expected):
    x = samples(dtype, 512)
    assert_same(run(x), expected(x))


def tree_sum(values):
    while values.shape[-1] > 1:
        values = values[..., ::2] + values[..., 1::2]
    return values


def reduced(call, dtype, result, expected):
    body = f"LoadAlign(x, p); m = first<T>(45); {call}(r, x, m); all = CreateMask<R>(); StoreAlign(out, r, all);"
    return SIMD.function(body, dtype, result), dtype, expected


@pytest.mark.parametrize(
    ("run", "dtype", "expected"),
    [
        reduced("Reduce", F16, F16, lambda x: tree_sum(np.pad(x, (0, 83)))),
        reduced("ReduceSum", I16, I32, lambda x: x.sum()),
        reduced("Reduce<ReduceType::MAX>", F32, F32, lambda x: [x.max(), U32(x.argmax()).view(F32)]),
        reduced("ReduceMin", U16, U16, lambda x: [x.min(), x.argmin()]),
        reduced(
            "ReduceDataBlock<ReduceType::MAX>",
            I32,
            I32,
            lambda x: np.pad(x, (0, 19), constant_values=-(2**31)).reshape(8, 8).max(axis=1),
        ),
        reduced("ReduceDataBlock", F32, F32, lambda x: tree_sum(np.pad(x, (0, 19)).reshape(8, 8))),
        reduced("PairReduceElem", F32, F32, lambda x: tree_sum(np.pad(x, (0, 1)).reshape(-1, 2))),
    ],
)
def test_reductions(run, dtype, expected):
    x = samples(dtype, 128)
    assert_same(run(x), expected(x[:45]))


def cast(source, result, mode, layout="UNKNOWN", saturation="NO_SAT", by_trait=False):
    body = f"""static constexpr CastTrait trait = {{
            RegLayout::{layout}, SatMode::{saturation}, ZEROING, RoundMode::CAST_{mode}}};
        m = CreateMask<R>();
        for (uint16_t i = 0; i < 32; ++i) {{
            LoadAlign<T, UPDATE>(x, p, {lanes(source)}); Cast<R, T, trait>(r, x, all);
            StoreAlign<R, UPDATE>(out, r, {lanes(result)}, m); }}"""
    return SIMD.function(body, source, result, "SetCtrlSpr<60, 60>(0);" * by_trait + "SYNC(MTE2_V);")


@pytest.mark.parametrize(
    ("run", "source", "result", "mode", "place"),
    [
        (cast(source, result, mode, ["ZERO", "ONE", "TWO", "THREE"][place]), source, result, mode, place)
        for source, result, modes, place in [
            (F32, F16, "RINT FLOOR CEIL ROUND TRUNC ODD", 0),
            (F32, BF16, "RINT ROUND", 1),
            (F32, E4M3, "RINT", 2),
            (F32, E5M2, "RINT", 3),
            (F32, I32, "ROUND TRUNC", 0),
            (F16, I8, "CEIL", 1),
            (F16, BF16, "RINT", 0),
            (BF16, F16, "RINT", 0),
            (F16, F32, "NONE", 1),
            (E4M3, F32, "NONE", 3),
            (E5M2, F32, "NONE", 0),
            (I32, F32, "RINT FLOOR", 0),
            (I32, U8, "NONE", 1),
            (I16, U32, "NONE", 0),
            (I8, F16, "NONE", 1),
        ]
        for mode in modes.split()
    ],
)
def test_cast_agrees_with_that_of_tensors(run, source, result, mode, place):
    x = np.random.default_rng(0).integers(0, 256, 8192, U8).view(source)
    if source is F32:  # Few bits make ties common.
        x[4:] = np.round(samples(F32, 2044) * 2**10) * 2.0 ** np.random.default_rng(1).integers(-36, 8, 2044)
        x[:4] = np.inf, -np.inf, np.nan, 65520
    ratio = lanes(source) / lanes(result)
    converted = convert(x[place :: int(ratio)] if ratio > 1 else x, np.dtype(result), mode)
    expected = np.zeros(32 * lanes(result), result)
    expected[slice(place, None, int(1 / ratio)) if ratio < 1 else ...] = converted
    assert_same(run(x), expected)


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (cast(F32, F16, "RINT", "ZERO", "SAT"), [np.inf, -np.inf, np.nan]),
        (cast(F32, F16, "RINT", "ZERO", "SAT", by_trait=True), [65504, -65504, 0]),
        (cast(F32, I16, "RINT", "ZERO"), [32767, -32768, 0]),
        (cast(F32, I16, "RINT", "ZERO", by_trait=True), [70000 - 65536, -32768, 0]),
    ],
)
def test_the_trait_decides_saturation_only_once_ctrl_says_so(run, expected):
    assert_same(run([70000, -np.inf, np.nan])[::2], expected)


def test_widening_reads_the_mask_at_the_source(
    run=SIMD.function(
        f"""{LOAD} m = CreateMask<R>(); ExpSub<R, T, RegLayout::ONE>(r, x, y, all); StoreAlign(out, r, m);
        ExpSub<R, T, RegLayout::ONE>(r, x, y, m); StoreAlign(out + 64, r, m);""",
        F16,
        F32,
    ),
):
    x, y = samples(F16, (2, 128))
    assert_same(run(x, y), np.exp((x.astype(F32) - y)[1::2].astype(np.float64)))


def test_muls_cast_rounds_ties_away(
    run=SIMD.function(
        "LoadAlign(x, p); MulsCast(r, x, 0.5f, all); StoreAlign<R, StoreDist::DIST_PACK_B32>(out, r, all);", F32, F16
    ),
):
    assert_same(run([4098, -4098, 3]), [2050, -2050, 1.5])


def test_softmax_of_ragged_rows(
    run=SIMD.function(
        """static constexpr CastTrait narrow = {RegLayout::ZERO, SatMode::NO_SAT, ZEROING, RoundMode::CAST_RINT};
        for (uint16_t row = 0; row < 19; ++row) {
            RegTensor<T> most, sum; Duplicate(most, -1e30f); Duplicate(sum, 0);
            uint32_t left = 100;
            for (uint16_t i = 0; i < 2; ++i) {
                m = UpdateMask<T>(left); LoadAlign(x, p + 104 * row + 64 * i); Max<T, MERGING>(most, most, x, m); }
            ReduceMax(most, most, all); Duplicate(most, most, all); left = 100;
            for (uint16_t i = 0; i < 2; ++i) {
                m = UpdateMask<T>(left); LoadAlign(x, p + 104 * row + 64 * i); ExpSub(x, x, most, m);
                Add(sum, sum, x, all); StoreAlign(p + 104 * row + 64 * i, x, m); }
            ReduceSum(sum, sum, all); StoreAlign<T, StoreDist::DIST_FIRST_ELEMENT_B32>(spare + row, sum, all);
        }
        BAR(STORE, LOAD);
        for (uint16_t row = 0; row < 19; ++row) {
            uint32_t left = 100; LoadAlign<T, LoadDist::DIST_BRC_B32>(y, spare + row);
            for (uint16_t i = 0; i < 2; ++i) {
                m = UpdateMask<T>(left); LoadAlign(x, p + 104 * row + 64 * i); Div(x, x, y, all);
                Cast<R, T, narrow>(r, x, all);
                StoreAlign<R, StoreDist::DIST_PACK_B32>(out + 112 * row + 64 * i, r, m); }
        }""",
        F32,
        BF16,
    ),
):
    x = samples(F32, (19, 104))
    expected = np.exp(x[:, :100]) / np.exp(x[:, :100]).sum(axis=1, keepdims=True)
    out = run(x)[: 19 * 112].reshape(19, 112).astype(F32)
    np.testing.assert_allclose(out, np.pad(expected, ((0, 0), (0, 12))), rtol=float(ml_dtypes.finfo(BF16).eps))

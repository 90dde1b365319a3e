"""The values that loads, Mmad and Fixpipe give."""

# Bodies are added in default arguments, so that all are known before the one build.
# ruff: noqa: B008

import ml_dtypes
import numpy as np
import pytest

from tests.sim.ascend.harness import Bodies, integers
from tilemlir.sim.errors import SimulationError

F16, BF16, F32 = np.float16, ml_dtypes.bfloat16, np.float32
CUBE = Bodies("__cube__")

PLAIN_A = (
    """for (int i = 0; i < 2; ++i) LoadData(a0[i * 16 * K], a1, LoadData2DParams(i, K / C0, 2, 0, 0, false, 0));"""
)
PLAIN_B = "LoadData(b0, b1, LoadData2DParams(0, 2 * K / C0, 1, 0, 0, false, 0));"
WINDOW = "LoadData3DParamsV2<T> w; w.l1H = 1; w.l1W = w.mExtension = 32; w.channelSize = w.kExtension = 32;"
MMAD = "Mmad(acc, a0, b0, mmad);"
STORE = "Fixpipe(gm<R>(z), acc, fix);"


def product(kind="half", result="float", load_a=PLAIN_A, load_b=PLAIN_B, mmad=MMAD, store=STORE, between="DRAIN;"):
    """By default, z = x y^T for 32 x 32 matrices."""
    return CUBE.add(f"""
        using T = {kind}; using R = {result}; using Sum = {"int32_t" if kind == "int8_t" else "float"};
        constexpr int K = 32, C0 = 32 / sizeof(T);
        auto a1 = at<T>(TPosition::A1, 0), b1 = at<T>(TPosition::B1, 8192);
        auto a0 = at<T>(TPosition::A2, 0), b0 = at<T>(TPosition::B2, 0); auto acc = at<Sum>(TPosition::CO1, 0);
        MmadParams mmad(32, 32, K, 0, false, true); FixpipeParamsV220 fix(32, 32, 32, 32, false); {WINDOW}
        DataCopy(a1, gm<T>(x), Nd2NzParams(1, 32, K, 0, K, 32, 1, 0));
        DataCopy(b1, gm<T>(y), Nd2NzParams(1, 32, K, 0, K, 32, 1, 0)); DRAIN;
        {load_a} {load_b} DRAIN;
        {mmad} {between}
        {store}""")


X, Y = integers((32, 32), np.int64), integers((32, 32), np.int64, 1)
XY = X @ Y.T
TRANSPOSE_BYTES = "LoadDataWithTranspose(b0, b1, LoadData2dTransposeParams(0, 1, 0, 0, 0));"
BIAS = """auto table = at<float>(TPosition::C2, 64, 128); DataCopy(at<T>(TPosition::C1, 16384), gm<T>(x), 32); DRAIN;
    DataCopy(table, at<T>(TPosition::C1, 16384), DataCopyParams(1, 1, 0, 0)); DRAIN;
    mmad.cmatrixInitVal = false; Mmad(acc, a0, b0, table, mmad);"""
ZERO_ROWS = "Fill(a1[16 * C0], InitConstValueParams<T>(2, 16, 16, 0)); DRAIN;"
NZ = "Fixpipe<R, Sum, CFG_NZ>(gm<R>(z), acc, fix);"
PRODUCTS = {
    "f16": (product(), F16, F32, XY),
    "bf16": (product("bfloat16_t"), BF16, F32, XY),
    "f32": (product("float"), F32, F32, XY),
    "i8": (product("int8_t", "int32_t"), np.int8, np.int32, XY),
    "i8, B transposed": (product("int8_t", "int32_t", load_b=TRANSPOSE_BYTES), np.int8, np.int32, X @ Y),
    "f16, B transposed": (
        product(
            load_b="for (int i = 0; i < 2; ++i) LoadDataWithTranspose(b0[i * 512], b1, {uint16_t(i), 2, 2, 0, 0});"
        ),
        F16,
        F32,
        X @ Y,
    ),
    "f32, both transposed by windows": (
        product("float", load_a="w.enTranspose = true; LoadData(a0, a1, w);", load_b="LoadData(b0, b1, w);"),
        F32,
        F32,
        X.T @ Y,
    ),
    "accumulation": (
        product(mmad=f"{MMAD} PipeBarrier<PIPE_M>(); mmad.cmatrixInitVal = false; {MMAD}"),
        F16,
        F32,
        2 * XY,
    ),
    "bias": (product(mmad=BIAS), F16, F32, XY + X[0]),
    "rows zeroed in L1": (product(load_a=ZERO_ROWS + PLAIN_A), F16, F32, XY * (np.arange(32) < 16)[:, None]),
    "ReLU and f16": (
        product(result="half", store=f"fix.reluEn = true; fix.quantPre = F322F16; {STORE}"),
        F16,
        F16,
        XY.clip(0),
    ),
    "bf16 result": (product(result="bfloat16_t", store=f"fix.quantPre = F322BF16; {STORE}"), F16, BF16, XY),
    "scaled to f16": (
        product("int8_t", "half", store=f"fix.quantPre = DEQF16; fix.deqScalar = 0x3f000000; {STORE}"),
        np.int8,
        F16,
        XY / 2,
    ),
    "scaled to i8": (
        product(
            "int8_t",
            "int8_t",
            store=f"fix.quantPre = REQ8; fix.deqScalar = 0x40800000 | 3ull << 37 | 1ull << 46; {STORE}",
        ),
        np.int8,
        np.int8,
        (4 * XY + 3).clip(-128, 127),
    ),
    "atomic": (product(store=f"SetAtomicAdd<float>(); {STORE} DisableDmaAtomic();"), F16, F32, XY + 1),
    "fractals": (product(store=f"fix.dstStride = 64; {NZ}"), F16, F32, XY.reshape(32, 2, 16).swapaxes(0, 1)),
    "split fractals": (
        product(store=f"fix.isChannelSplit = true; {NZ}"),
        F16,
        F32,
        XY.reshape(32, 4, 8).swapaxes(0, 1),
    ),
}


@pytest.mark.parametrize(("run", "source", "result", "expected"), list(PRODUCTS.values()), ids=list(PRODUCTS))
def test_product(run, source, result, expected):
    z = np.ones(expected.shape, result)
    run(X.astype(source), Y.astype(source), z)
    np.testing.assert_array_equal(z, expected.astype(result))


def test_one_row_is_read_unblocked(
    run=product(
        load_a="LoadData(a0, gm<T>(x), LoadData2DParams(0, 1, 1, 0, 0, false, 0));",
        mmad=f"mmad.m = fix.mSize = 1; fix.srcStride = 16; {MMAD}",
    ),
):
    z = np.zeros(32, F32)
    run(X.astype(F16), Y.astype(F16), z)
    np.testing.assert_array_equal(z, XY[0])


def test_hf32_rounds_the_operands(
    exact=product("float"), rounded=product("float", mmad=f"SetHF32Mode(HF32Mode::ENABLE); {MMAD} SetHF32Mode(false);")
):
    x, z = np.full((32, 32), 1 + 2**-8 + 2**-14, F32), np.zeros((32, 32), F32)
    for run, expected in (exact, x[0, 0]), (rounded, 1 + 2**-8):
        run(x, np.eye(32, dtype=F32), z)
        assert (z == expected).all()


HALF_OF_A = "LoadData(a0, a1, LoadData2DParams(0, 2, 2, 0, 0, false, 0));"


def test_junk_rows_spoil_only_themselves(
    upper=product(load_a=HALF_OF_A, store=f"fix.mSize = 16; {STORE}"), whole=product(load_a=HALF_OF_A)
):
    z = np.zeros((32, 32), F32)
    upper(X.astype(F16), Y.astype(F16), z)
    np.testing.assert_array_equal(z[:16], XY[:16])
    with pytest.raises(SimulationError, match=r"(?s)junk reaches z \(global, byte 2048\).*unwritten memory in L0A"):
        whole(X.astype(F16), Y.astype(F16), z)


def test_junk_in_the_depth_spoils_every_result(run=product(load_b="LoadData(b0, b1, {0, 2, 1, 0, 0, false, 0});")):
    with pytest.raises(SimulationError, match=r"(?s)junk reaches z \(global, byte 0\).*unwritten memory in L0B"):
        run(X.astype(F16), Y.astype(F16))


def test_each_column_has_a_scale_of_19_bits(
    run=product(
        "int8_t",
        "half",
        store="""auto scales = at<uint64_t>(TPosition::C1, 16384); DataCopy(scales, gm<uint64_t>(z), 32);
        SYNC(MTE2_FIX); fix.quantPre = VDEQF16; Fixpipe(gm<R>(z), acc, scales, fix);""",
    ),
):
    scales, z = np.arange(32, dtype=F32) - 9, np.zeros((32, 32), F16)
    z.view(np.uint64).flat[:32] = scales.view(np.uint32) | 0x1FFF
    run(X.astype(np.int8), Y.astype(np.int8), z)
    np.testing.assert_array_equal(z, (XY * scales).astype(F16))

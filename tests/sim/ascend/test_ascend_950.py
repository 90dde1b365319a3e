"""What dav-3510 adds or changes: values against NumPy, and a faulty kernel for each rule."""

# Bodies are added in default arguments, so that all are known before the one build.
# ruff: noqa: B008

import ml_dtypes
import numpy as np
import pytest

from tests.sim.ascend.harness import Bodies, integers
from tilemlir.sim.errors import SimulationError

HELPERS = """
constexpr FixpipeConfig ROWS_UB = {CO2Layout::ROW_MAJOR, true}, NZ_UB = {CO2Layout::NZ, true};
constexpr ExpConfig EXACT = {ExpAlgo::PRECISION_1ULP_FTZ_FALSE};
constexpr DivConfig EXACT_DIV = {DivAlgo::PRECISION_0ULP_FTZ_FALSE};
constexpr SqrtConfig EXACT_SQRT = {SqrtAlgo::PRECISION_0ULP_FTZ_FALSE};
// An operand of `rows` x 64 in L0, from a matrix in GM that may be stored transposed.
template <typename T> __aicore__ inline LocalTensor<T> operand(TPosition to, GM_ADDR from, int rows, bool transposed) {
    int height = transposed ? 64 : rows, width = transposed ? rows : 64;
    auto l1 = at<T>(TPosition::A1, 0), l0 = at<T>(to, 0);
    DataCopy(l1, gm<T>(from), Nd2NzParams(1, height, width, 0, width, height, 1, 0)); DRAIN;
    int down = height / 16, across = width * sizeof(T) / 32;
    LoadData(l0, l1, LoadData2DParamsV2(0, 0, down, across, down, rows / 16, transposed, 0)); DRAIN;
    return l0;
}
template <typename T, typename U> __aicore__ inline void multiply(GM_ADDR x, GM_ADDR y, bool transposed, int m = 32) {
    using Sum = std::conditional_t<std::is_same_v<T, int8_t>, int32_t, float>;
    MmadParams params(m, 32, 64, 0, false, true);
    params.disableGemv = true;
    auto left = operand<T>(TPosition::A2, x, m > 1 ? 32 : 16, transposed);
    Mmad(at<Sum>(TPosition::CO1, 0), left, operand<U>(TPosition::B2, y, 32, transposed), params); SYNC(M_FIX);
}
#define TRANSPOSE_ONE LoadData2DParamsV2(0, 0, 1, 1, 1, 1, true, 0)
#define COPY_ONE LoadData2DParamsV2(0, 0, 1, 1, 1, 1, false, 0)
#define CUBE if ASCEND_IS_AIC
#define VECTORS if ASCEND_IS_AIV
"""
BEFORE = """InitSocState(); int64_t me = GetSubBlockIdx();
auto l1 = at<half>(TPosition::A1, 0), l0a = at<half>(TPosition::A2, 0), l0b = at<half>(TPosition::B2, 0);
auto acc = at<float>(TPosition::CO1, 0); auto h = ub<half>(0);
FixpipeParamsArch3510<> fix(32, 32, 32, 32);"""
MIXED = Bodies("__mix__(1, 2)", BEFORE, arch="dav-3510", top="#define ENABLE_CV_COMM_VIA_SSBUF true\n", helpers=HELPERS)
NO_WIRE = Bodies("__mix__(1, 2)", BEFORE, after="", arch="dav-3510", helpers=HELPERS)
VECTOR = Bodies("__vector__", BEFORE, arch="dav-3510", helpers=HELPERS)
PRODUCT = "multiply<half, half>(x, y, false);"
TO_UB = "Fixpipe<float, float, ROWS_UB>(a, acc, fix);"
E4M3, E5M2, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16
C_NAMES = {np.float16: "half", BF16: "bfloat16_t", np.float32: "float", E4M3: "fp8_e4m3fn_t", E5M2: "fp8_e5m2_t"}


def c_name(dtype):
    return C_NAMES.get(dtype) or f"{np.dtype(dtype)}_t"


def factors(left=np.float16, right=np.float16):
    x, y = integers((32, 64), left), integers((32, 64), right, 1)
    return x, y, x.astype(np.float32) @ y.astype(np.float32).T


def product_case(left, right, transposed):
    total = np.int32 if left is np.int8 else np.float32
    body = f"""CUBE {{ multiply<{c_name(left)}, {c_name(right)}>(x, y, {int(transposed)});
        Fixpipe(gm<{c_name(total)}>(z), at<{c_name(total)}>(TPosition::CO1, 0), fix); }}"""
    return MIXED.add(body), left, right, total, transposed


@pytest.mark.parametrize(
    ("run", "left", "right", "total", "transposed"),
    [
        product_case(left, right, transposed)
        for left, right in [(np.float16,) * 2, (np.float32,) * 2, (np.int8,) * 2, (E4M3, E5M2)]
        for transposed in (False, True)
    ],
)
def test_product(run, left, right, total, transposed):
    (x, y, expected), z = factors(left, right), np.zeros((32, 32), total)
    run(*(factor.T.copy() if transposed else factor for factor in (x, y)), z)
    np.testing.assert_array_equal(z, expected)


def test_one_row_of_a_fractal(
    run=MIXED.add(
        "CUBE { multiply<half, half>(x, y, false, 1); fix.mSize = 1; fix.srcStride = 16; Fixpipe(gz, acc, fix); }"
    ),
):
    (x, y, expected), z = factors(), np.zeros(32, np.float32)
    run(x, y, z)
    np.testing.assert_array_equal(z, expected[0])


def test_a_part_of_a_matrix_with_a_bias_and_a_scale(
    run=MIXED.add(f"""CUBE {{ {PRODUCT} DRAIN;
        LoadData(l0a, l1, LoadData2DParamsV2(1, 2, 1, 2, 2, 1, false, 0)); DRAIN;
        auto source = at<bfloat16_t>(TPosition::C1, 8192); auto table = at<float>(TPosition::C2, 3968, 128);
        Fill(source, InitConstValueParams<bfloat16_t>(1, 2, 0, 5)); SYNC(MTE2_MTE1);
        DataCopy(table, source, DataCopyParams(1, 2, 0, 0)); SYNC(MTE1_M);
        Mmad(acc, l0a, l0b, table, MmadParams(16, 32, 32, 0, false, false)); SYNC(M_FIX);
        fix.mSize = fix.srcStride = 16; fix.quantPre = QF322F16_PRE; fix.deqScalar = 0x3f000000;
        Fixpipe(gm<half>(z), acc, fix); }}"""),
):
    (x, y, _), z = factors(), np.zeros((16, 32), np.float16)
    run(x, y, z)
    np.testing.assert_array_equal(z, (y[16:, 32:] @ y[:, :32].T + 5) / 2)


def hand_over(cube):
    return MIXED.add(f"""CUBE {{ {PRODUCT} {cube} CrossCoreSetFlag<2, PIPE_FIX>(0); }}
        VECTORS {{ CrossCoreWaitFlag<2, PIPE_MTE3>(0); DataCopy(gz[512 * me], a, 512); }}""")


@pytest.mark.parametrize(
    ("run", "arrange"),
    [
        (hand_over(f"fix.dualDstCtl = 1; {TO_UB}"), lambda c: c),
        (hand_over(f"fix.dualDstCtl = 2; fix.dstStride = 16; {TO_UB}"), lambda c: np.hsplit(c, 2)),
        (
            hand_over(f"""fix.mSize = 16; fix.reluEn = fix.subBlockId = true; {TO_UB}
                fix.subBlockId = false; Fixpipe<float, float, ROWS_UB>(a, acc[256], fix);"""),
            lambda c: np.maximum([c[16:], c[:16]], 0),
        ),
        (
            hand_over("""FixpipeParamsArch3510<CO2Layout::NZ> nz(32, 32, 32, 256); nz.dualDstCtl = 1;
                Fixpipe<float, float, NZ_UB>(a, acc, nz);"""),
            lambda c: c.reshape(2, 16, 2, 16).swapaxes(1, 2),
        ),
        (
            hand_over("""FixpipeParamsArch3510<CO2Layout::NZ> nz(32, 32, 32, 512); nz.dualDstCtl = 2;
                Fixpipe<float, float, NZ_UB>(a, acc, nz);"""),
            lambda c: np.hsplit(c, 2),
        ),
        (
            hand_over(f"""fix.mSize = fix.dstStride = 16; fix.params = Nz2NdParams(2, 16, 256);
                fix.dualDstCtl = 2; {TO_UB}"""),
            lambda c: np.hsplit(c, 2),
        ),
        (
            hand_over(f"fix.mSize = 16; fix.params = Nz2NdParams(2, 16, 256); fix.dualDstCtl = 1; {TO_UB}"),
            lambda c: c.reshape(2, 2, 8, 32).swapaxes(0, 1),
        ),
    ],
)
def test_fixpipe_to_ub(run, arrange):
    (x, y, expected), z = factors(), np.zeros(1024, np.float32)
    run(x, y, z)
    np.testing.assert_array_equal(z, np.ravel(arrange(expected)))


ROUND_TRIP = [
    "CUBE { for (int i = 0; i < 20; ++i) {",
    "CrossCoreWaitFlag<4, PIPE_MTE1>(1);",
    "CrossCoreWaitFlag<4, PIPE_MTE1>(17);",
    "DataCopyL1ToUB<half, 0>(ub<half>(1), l1[16], 16); DataCopyL1ToUB<half, 1>(ub<half>(1), l1, 16);",
    "CrossCoreSetFlag<4, PIPE_MTE1>(2); CrossCoreSetFlag<4, PIPE_MTE1>(18); } }",
    "VECTORS { DataCopy(h, gm<half>(x), 640); SYNC(MTE2_MTE3); for (int i = 0; i < 20; ++i) {",
    "DataCopy(l1[16 * me], h[32 * i + 16 * me], 16);",
    "CrossCoreSetFlag<4, PIPE_MTE3>(1);",
    "CrossCoreWaitFlag<4, PIPE_MTE3>(2);",
    "DataCopy(gm<half>(y)[32 * i + 16 * me], ub<half>(1), 16); } }",
]


def test_vector_cores_swap_rows_through_l1(run=MIXED.add("\n".join(ROUND_TRIP))):
    x, y = integers((20, 2, 16), np.float16), np.zeros((20, 2, 16), np.float16)
    run(x, y)
    np.testing.assert_array_equal(y, x[:, ::-1])


@pytest.mark.parametrize(
    "run",
    [
        MIXED.add("\n".join(line.replace(pipe, "MTE2") if i == at else line for i, line in enumerate(ROUND_TRIP)))
        for at, pipe in [(1, "MTE1"), (2, "MTE1"), (4, "MTE1"), (7, "MTE3"), (8, "MTE3")]
    ],
)
def test_a_flag_on_the_wrong_pipe_orders_nothing(run):
    with pytest.raises(SimulationError, match=r"race|junk reaches|overflow"):
        run()


LOCKED = """for (int i = 0; i < 4; ++i) { auto t = ub<float>(i % 2);
    Mutex::Lock<PIPE_MTE2>(i % 2); DataCopy(t, gx[8 * i], 8); Mutex::Unlock<PIPE_MTE2>(i % 2);
    Mutex::Lock<PIPE_V>(i % 2); Abs(t, t, 8); Adds(t, t, 1.0f, 8); Mutex::Unlock<PIPE_V>(i % 2);
    Mutex::Lock<PIPE_S>(i % 2); t.SetValue(0, -t.GetValue(0)); Mutex::Unlock<PIPE_S>(i % 2);
    Mutex::Lock<PIPE_MTE3>(i % 2); DataCopy(gy[8 * i], t, 8); Mutex::Unlock<PIPE_MTE3>(i % 2); }"""


# Each pipe of a cube core, the locks of the buffers that it uses, and its work.
CUBE_STAGES = [
    ("MTE2", (0,), "DataCopy(l1, gm<half>(x)[256 * i], Nd2NzParams(1, 16, 16, 0, 16, 16, 1, 0));"),
    ("MTE1", (0, 1), "LoadData(l0a, l1, COPY_ONE); LoadData(l0b, l1, COPY_ONE);"),
    ("M", (1, 2), "Mmad(acc, l0a, l0b, MmadParams(16, 16, 16, 0, false, true));"),
    ("FIX", (2,), "Fixpipe(gz[256 * i], acc, FixpipeParamsArch3510<>(16, 16, 16, 16));"),
]


def locked_products(without=None):
    body = ""
    for pipe, locks, work in CUBE_STAGES:
        for lock in locks:
            if (pipe, lock) != without:
                work = f"Mutex::Lock<PIPE_{pipe}>({lock}); {work} Mutex::Unlock<PIPE_{pipe}>({lock});"
        body += work + "\n"
    return MIXED.add(f"CUBE {{ for (int i = 0; i < 3; ++i) {{ {body} }} }}")


def test_locks_order_a_cube_core(run=locked_products()):
    x, z = integers((3, 16, 16), np.float16), np.zeros((3, 16, 16), np.float32)
    run(x, x, z)
    np.testing.assert_array_equal(z, x @ x.swapaxes(1, 2))


@pytest.mark.parametrize(
    ("run", "pipe"),
    [(locked_products((pipe, lock)), pipe) for pipe, locks, _ in CUBE_STAGES for lock in locks],
)
def test_a_missing_lock_is_a_race(run, pipe):
    with pytest.raises(SimulationError, match=rf"(?s)race on .* by pipe {pipe} of"):
        run()


def test_locks_order_a_pipeline(run=VECTOR.add(LOCKED)):
    x, y = integers((4, 8), np.float32), np.zeros((4, 8), np.float32)
    run(x, y)
    np.testing.assert_array_equal(y, (abs(x) + 1) * [-1, *[1] * 7])


@pytest.mark.parametrize(
    "run", [VECTOR.add(LOCKED.replace(f"{pipe}>(i % 2)", f"{pipe}>(9)")) for pipe in ("MTE2", "_V", "_S", "MTE3")]
)
def test_each_lock_is_needed(run):
    with pytest.raises(SimulationError, match="race on tile"):
        run()


def test_the_scalar_unit_may_wait_for_a_pipe_that_waits_for_another_core(
    run=MIXED.add(f"""CUBE {{ CrossCoreWaitFlag<4, PIPE_FIX>(19); {PRODUCT}
            fix.subBlockId = true; {TO_UB} CrossCoreSetFlag<4, PIPE_FIX>(16); }}
        VECTORS {{ if (me) {{ CrossCoreWaitFlag<4, PIPE_V>(0); CrossCoreSetFlag<4, PIPE_S>(3); SYNC(V_S);
            WriteGmByPassDCache((int32_t*)z, int32_t(a.GetValue(33))); }} }}"""),
):
    (x, y, expected), z = factors(), np.zeros(1, np.int32)
    run(x, y, z)
    assert z[0] == expected[1, 1] != 0


def vector_case(source, result, call, x, expected):
    body = f"""auto s = ub<{c_name(source)}>(0); auto r = ub<{c_name(result)}>(1);
        DataCopy(s, gm<{c_name(source)}>(x), 64); SYNC(MTE2_V); {call};
        SYNC(V_MTE3); DataCopy(gm<{c_name(result)}>(y), r, 64);"""
    return pytest.param(
        VECTOR.add(body), np.resize(x, 64).astype(source), np.resize(expected, 64).astype(result), id=call
    )


@pytest.mark.parametrize(
    ("run", "x", "expected"),
    [
        vector_case(BF16, BF16, "Add(r, s, s, 64); Subs(r, r, bfloat16_t(1), 64)", [1.5, 256], [2, 512]),
        vector_case(np.int8, np.int8, "Neg(r, s, 64)", [5, -7], [-5, 7]),
        vector_case(np.int64, np.int64, "Divs(r, s, int64_t(2), 64)", [-7, 2**60 + 3], [-3, 2**59 + 1]),
        vector_case(np.uint64, np.uint64, "ShiftRight(r, s, uint64_t(63), 64)", np.uint64([2**63, 5]), [1, 0]),
        vector_case(np.int32, np.int32, "CreateVecIndex(r, 3, 64)", [0], np.arange(3, 67)),
        vector_case(
            np.int32,
            np.int32,
            "Compares(ub<uint8_t>(2), s, 0, CMPMODE::GT, 64);"
            "Select(r, ub<uint8_t>(2), s, 9, SELMODE::VSEL_TENSOR_SCALAR_MODE, 64)",
            [-1, 4],
            [9, 4],
        ),
        vector_case(np.float16, np.float16, "Exp(r, s, 64)", [-11, 0], [0, 1]),
        vector_case(np.float16, np.float16, "Exp<half, EXACT>(r, s, 64)", [-11, 0], [np.exp(-11), 1]),
        vector_case(np.float32, np.float32, "Div<float, EXACT_DIV>(r, s, s, 64)", [2**-140, 3], [1, 1]),
        vector_case(np.float32, np.float32, "Sqrt<float, EXACT_SQRT>(r, s, 64)", [2**-140, 1e38], [2**-70, 0]),
        vector_case(np.float32, np.float32, "Neg(r, s, 64); Max(r, r, s, 64)", [0.0, -0.0], [0.0, 0.0]),
        vector_case(np.float16, np.float16, "Mins(r, s, half(0.0f), 64)", [0.0, -0.0], [0.0, -0.0]),
        vector_case(np.float16, BF16, "Cast(r, s, RoundMode::CAST_CEIL, 64)", [257, -257], [258, -256]),
        vector_case(BF16, np.float16, "Cast(r, s, RoundMode::CAST_RINT, 64)", [1.5, 1e6], [1.5, np.inf]),
        vector_case(np.float32, E4M3, "Cast(r, s, RoundMode::CAST_RINT, 64)", [17, 19], [16, 20]),
        vector_case(E5M2, np.float32, "Cast(r, s, RoundMode::CAST_NONE, 64)", [1.5, -6], [1.5, -6]),
        vector_case(np.int32, np.uint8, "Cast(r, s, RoundMode::CAST_NONE, 64)", [-1, 300, 7, 0], [0, 255, 7, 0]),
        vector_case(
            np.int32,
            np.int32,
            "Duplicate(r, 0, 64); ReduceRepeat<ReduceType::MAX>(r, s, 3, 1, 1, 1, 8, ReduceOrder::ORDER_ONLY_VALUE)",
            [-5, -2, -3, 8],
            [-2, *[0] * 63],
        ),
        vector_case(
            np.float32,
            np.float32,
            "Duplicate(r, 0.0f, 64); ReduceDataBlock<ReduceType::MIN>(r, s, 8, 1, 1, 1, 8)",
            [4, 3],
            [3, *[np.inf] * 7, *[0] * 56],
        ),
    ],
)
def test_vector_call(run, x, expected):
    y = np.ones_like(expected)
    run(x, y)
    assert list(map(repr, y.tolist())) == list(map(repr, expected.tolist()))


def test_all_of_ub_and_a_repeated_row(
    run=VECTOR.add("""auto top = at<float>(TPosition::VECIN, 240 * 1024);
        DataCopyPad(top, gx, DataCopyExtParams(2, 32, -32, 0, 0), {}); SYNC(MTE2_MTE3); DataCopy(gy, top, 16);"""),
):
    x, y = np.arange(8, dtype=np.float32), np.zeros((2, 8), np.float32)
    run(x, y, ub=248 * 1024)
    np.testing.assert_array_equal(y, [x, x])
    with pytest.raises(SimulationError, match="asks for 253984 bytes of UB"):
        run(x, y, ub=248 * 1024 + 32)


ONES = "Duplicate(a, 1.0f, 2048); DRAIN;"
LOCK, UNLOCK = "Mutex::Lock<PIPE_MTE2>(0);", "Mutex::Unlock<PIPE_MTE2>(0);"
VECTOR_RULES = [
    ("Duplicate(at<float>(TPosition::VECIN, 241 * 1024), 1.0f, 8);", "beyond the 253952 usable bytes of UB"),
    ("Abs(a, a, 0);", "count is 0, which dav-3510 does not promise"),
    ("Adds<float, false>(a, a, 1.0f, 8);", "ignores isSetMask = false"),
    ("Abs(a, a, 64, 0, {});", "repeatTime is 0"),
    ("Abs(ub<int8_t>(0), ub<int8_t>(0), 64, 1, {});", "only the form with a count"),
    ("Exp(ub<bfloat16_t>(0), ub<bfloat16_t>(0), 16);", "dst has the type bfloat16"),
    ("Cast(a, ub<int32_t>(1), RoundMode::CAST_NONE, 8);", "not CAST_NONE"),
    (
        "auto i = ub<int32_t>(0); Duplicate(i, 0, 8); Div(i, i, i, 8); DRAIN; DataCopy(gx, a, 8);",
        "junk reaches x.*a division by zero",
    ),
    (
        f"{ONES} Compare(ub<uint8_t>(0), a, a, CMPMODE::LT, 8, 1, {{}}); DRAIN; DataCopy(gx, a, 8);",
        r"junk reaches x \(global, byte 1\).*outside the mask",
    ),
    ("DataCopyPad(a, gx, DataCopyExtParams(2, 32, -64, 0, 0), {});", "no more than blockLen"),
    ("DataCopy(l1, h, 16);", r"reaches L1 only in a __mix__\(1, 2\) kernel"),
    ("DataCopy(a, gx, 8); DataCopy(a, gy, 8);", "WAW race on tile a"),
    (f"{LOCK} DataCopy(a, gx, 8); {UNLOCK} {LOCK} DataCopy(a, gy, 8); {UNLOCK}", "WAW race on tile a"),
    (f"{LOCK} Mutex::Lock<PIPE_V>(0);", "lock 0 is taken twice"),
    (f"{LOCK} {UNLOCK} {UNLOCK}", "released with no Lock"),
    (f"{LOCK} Mutex::Unlock<PIPE_V>(0);", "released on pipe V, but pipe MTE2 took it"),
    (LOCK, "lock 0 is still held"),
    ("Mutex::Lock<PIPE_V>(28);", "id is 28, outside its range of 0 to 27"),
    ("Mutex::Lock<PIPE_M>(0);", "PIPE_M is not allowed"),
    (
        f"{LOCK} WAIT(V_MTE2, 0); {UNLOCK} Mutex::Lock<PIPE_V>(0); SET(V_MTE2, 0); Mutex::Unlock<PIPE_V>(0);",
        "deadlock.*pipe V of vector core 0 waits for pipe MTE2 to release lock 0",
    ),
]
CUBE_RULES = [
    ("Fill(l0a, InitConstValueParams<half>(1, 1, 0, 1));", "no path to L0A"),
    ("DataCopy(gm<half>(x), l1, 16);", "no path from L1 to GM"),
    ("LoadData(l0a, gm<half>(x), LoadData2DParams());", "no path from GM to L0A"),
    ("LoadDataWithTranspose(l0a, l1, LoadData2dTransposeParams());", "no path from L1 to L0A"),
    ("LoadData(l0a, l1, LoadData3DParamsV2<half>());", "does not run this form of LoadData on dav-3510"),
    ("LoadData(l0a, l1, LoadData2DParams(0, 2, 1, 0, 1, false, 0));", "dstGap is 1"),
    ("LoadData(l0a, l1, LoadData2DParamsV2(0, 0, 2, 2, 2, 1, false, 0));", "overlap each other"),
    ("LoadData(l0a, l1, LoadData2DParamsV2(0, 0, 256, 1, 1, 1, false, 0));", "mStep is 256"),
    (
        "LoadData(at<float>(TPosition::A2, 0), at<float>(TPosition::A1, 0), TRANSPOSE_ONE);",
        "kStep is 1, but must be even to transpose float32",
    ),
    (
        "LoadData(at<int8_t>(TPosition::A2, 0), at<int8_t>(TPosition::A1, 0), TRANSPOSE_ONE);",
        "mStep is 1, but must be even to transpose int8",
    ),
    ("MmadParams p; p.kDirectionAlign = true; Mmad(acc, l0a, l0b, p);", "kDirectionAlign is 1"),
    ("Mmad(acc, at<fp8_e5m2_t>(TPosition::A2, 0), l0b, MmadParams());", "filter has the type float16"),
    ("DataCopy(at<float>(TPosition::C2, 0, 64), l1, DataCopyParams(1, 1, 0, 0));", "whole blocks of 64 bytes"),
    ("Fixpipe(a, acc, fix);", "isToUB in the FixpipeConfig must be true"),
    ("Fixpipe<float, float, ROWS_UB>(gx, acc, fix);", "isToUB in the FixpipeConfig"),
    ("Fixpipe<float, float, ROWS_UB>(a, acc, FixpipeParamsV220(16, 16, 16, 16, false));", "a cube core has no UB"),
    ("fix.dualDstCtl = 1; Fixpipe(gx, acc, fix);", "only a result that goes to UB can be split"),
    (f"fix.dualDstCtl = 3; {TO_UB}", "dualDstCtl is 3"),
    (f"fix.dualDstCtl = 1; fix.mSize = 15; {TO_UB}", "mSize is 15, but must be a multiple of 2"),
    (f"fix.dualDstCtl = 2; fix.nSize = 16; {TO_UB}", "nSize is 16, but must be a multiple of 32"),
    (f"fix.dualDstCtl = 1; fix.reluEn = true; {TO_UB}", "neither a conversion nor a ReLU"),
    (f"fix.nSize = 12; {TO_UB}", "rows of 48 bytes"),
    ("DataCopy(l1, h, 16);", "a cube core has no UB"),
    ("PipeBarrier<PIPE_MTE3>();", "PIPE_MTE3 is not allowed"),
    ("CrossCoreSetFlag<3, PIPE_FIX>(0);", "must be 0, 1, 2 or 4"),
    ("CrossCoreSetFlag<2, PIPE_FIX>(16);", "flagId is 16, outside its range of 0 to 15"),
    ("CrossCoreSetFlag<2, PIPE_S>(0);", "PIPE_S is not allowed"),
    ("CrossCoreSetFlag<4, PIPE_FIX>(11);", "0 to 10 and 16 to 26"),
    ("CrossCoreSetFlag<4, PIPE_FIX>(17);", "flag 1 is left set.*vector core 1 never waits"),
    ("CrossCoreWaitFlag<4, PIPE_V>(0);", "PIPE_V is not allowed"),
]
MIXED_RULES = [
    *((f"CUBE {{ {body} }}", report) for body, report in CUBE_RULES),
    ("VECTORS { CrossCoreSetFlag<4, PIPE_V>(16); }", "a vector core has 0 to 10"),
    (
        f"CUBE {{ {PRODUCT} {TO_UB} }} VECTORS {{ Abs(b, a, 8); }}",
        "RAW race on tile a.*FIX of cube core 0.*V of vector",
    ),
    (
        f"""CUBE {{ CrossCoreWaitFlag<2, PIPE_FIX>(0); {PRODUCT} fix.subBlockId = true; {TO_UB} }}
        VECTORS {{ CrossCoreSetFlag<2, PIPE_V>(0); Abs(b, a, 8); }}""",
        "WAR race on tile a.*V of vector core 1",
    ),
    (f"VECTORS {{ {ONES} DataCopy(l1, h, 16); }}", "WAW race on L1.*vector core 0.*vector core 1"),
    (
        "CUBE { CrossCoreSetFlag<4, PIPE_FIX>(0); } VECTORS { CrossCoreWaitFlag<2, PIPE_V>(0); Abs(a, a, 8); }",
        "deadlock.*pipe V of vector core 0 waits for cross-core flag 0 from cube core 0, to use tile a",
    ),
    (
        """CUBE { for (int i = 0; i < 2; ++i) CrossCoreSetFlag<2, PIPE_FIX>(0); }
        VECTORS { CrossCoreWaitFlag<2, PIPE_V>(0); CrossCoreWaitFlag<2, PIPE_MTE3>(0); }""",
        "two pipes wait for cross-core flag 0",
    ),
    (
        """for (int i = 0; i < 16; ++i) {
            CUBE { CrossCoreSetFlag<2, PIPE_FIX>(0); CrossCoreWaitFlag<2, PIPE_FIX>(1); }
            VECTORS { CrossCoreWaitFlag<2, PIPE_V>(0); CrossCoreSetFlag<2, PIPE_MTE3>(1); } }""",
        "can overflow",
    ),
]
NO_WIRE_RULES = [
    ("VECTORS { DataCopy(l1, h, 16); }", "needs ENABLE_CV_COMM_VIA_SSBUF"),
    ("CUBE { CrossCoreWaitFlag<4, PIPE_FIX>(16); }", "deadlock.*flag 16 of mode 4 from vector core 1"),
    (
        "CUBE { CrossCoreWaitFlag<2, PIPE_MTE2>(0); DataCopy(l1, gm<half>(x), 16); }"
        "VECTORS { CrossCoreSetFlag<2, PIPE_V>(0); }",
        "the kernel ends with work in flight",
    ),
]


@pytest.mark.parametrize(
    ("run", "report"),
    [
        pytest.param(bodies.add(body), report, id=report)
        for bodies, rules in ((VECTOR, VECTOR_RULES), (MIXED, MIXED_RULES), (NO_WIRE, NO_WIRE_RULES))
        for body, report in rules
    ],
)
def test_rule(run, report):
    with pytest.raises(SimulationError, match=f"(?s){report}"):
        run()


SCATTER = """DataCopy(a, gx, 128); DataCopy(b, gy, 128); SYNC(MTE2_V);
    Scatter(ub<half>(2), h, ub<uint32_t>(1), 32, 128); SYNC(V_MTE3); DataCopy(gm<half>(z), ub<half>(2)[16], 128);"""


def test_scatter_takes_distinct_offsets_within_its_reach(run=VECTOR.add(SCATTER)):
    x, places, z = (
        np.arange(256, dtype=np.float16),
        np.arange(128, dtype=np.uint32) * 5 % 128,
        np.zeros(128, np.float16),
    )
    run(x, places * 2, z)
    np.testing.assert_array_equal(z[places], x[:128])
    for offsets, report in (places // 2 * 2, "two offsets are equal"), (places * 2048, "must be below 131072"):
        with pytest.raises(SimulationError, match=report):
            run(x, offsets, z)


def test_exp_sub_widens_before_it_subtracts(
    run=VECTOR.add("""DataCopy(a, gx, 16); SYNC(MTE2_V); ExpSub(b, h, h[16], 8); SYNC(V_MTE3); DataCopy(gz, b, 8);"""),
):
    x, z = np.linspace(9, -0.01, 32).astype(np.float16), np.zeros(8, np.float32)
    run(x, x, z)
    np.testing.assert_allclose(z, np.exp(x[:8].astype(float) - x[16:24]), rtol=1e-6)

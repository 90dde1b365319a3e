"""The MX formats of dav-3510: scales on their way to L0, and the product that applies them."""

import ml_dtypes
import numpy as np
import pytest

from tests.sim.ascend.harness import Bodies, integers
from tilemlir.sim.errors import SimulationError

CUBE = Bodies("__cube__", arch="dav-3510")
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
MX_OPERAND = """{{ using T = {}; constexpr int PER = std::is_empty_v<T> ? 2 : 1, ROWS = {};
    auto from = {}; auto to = TPosition::{};
    LocalTensor<T> staged(TPosition::A1, 0, 8192); auto scales = at<fp8_e8m0_t>(TPosition::A1, 8192);
    DataCopy(staged, gm<T>(from + 256), Nd2NzParams(1, ROWS, 8192 / ROWS / PER, 0, 8192 / ROWS / PER, ROWS, 1, 0));
    DataCopy(scales.ReinterpretCast<half>(), gm<half>(from), Dn2NzParams(1, 2, 64, 0, 2, 2, 1, 0)); DRAIN;
    LoadData(LocalTensor<T>(to, 1024, 8192), staged, scales,
             {{0, 0, ROWS / 16, 256 / ROWS / PER, ROWS / 16, 4, ROWS > 64, 0}}, {{0, 0, 4, 2, 2, 2}}); DRAIN; }}"""


def mx_product(left, right, between=""):
    """z = x y for 64 x 128 x 64. Each array starts with its 64 x 4 scales."""
    return CUBE.add(f"""
        {MX_OPERAND.format(left, 64, "x", "A2")} {MX_OPERAND.format(right, 128, "y", "B2")}
        LocalTensor<{left}> left(TPosition::A2, 1024, 8192); LocalTensor<{right}> right(TPosition::B2, 1024, 8192);
        auto sums = at<float>(TPosition::CO1, 0, 16384); MmadParams mmad(64, 64, 128, 0, false, true); {between}
        MmadMx(sums, left, right, mmad); SYNC(M_FIX); Fixpipe(gz, sums, FixpipeParamsArch3510<>(64, 64, 64, 64));""")


def mx_operand(shape, dtype, seed):
    values = integers(shape, dtype, seed)
    scales, codes = np.random.default_rng(seed).integers(125, 130, (64, 4), np.uint8), values.view(np.uint8).ravel()
    codes = codes[::2] | codes[1::2] << 4 if dtype is ml_dtypes.float4_e2m1fn else codes
    rows = values if shape[0] == 64 else values.T
    return np.r_[scales.ravel(), codes], rows.astype(float) * np.repeat(2.0 ** (scales - 127.0), 32, axis=1)


@pytest.mark.parametrize(
    ("run", "left", "right"),
    [
        (mx_product("fp8_e4m3fn_t", "fp8_e5m2_t"), E4M3, E5M2),
        (mx_product("fp4x2_e2m1_t", "fp4x2_e2m1_t"), ml_dtypes.float4_e2m1fn, ml_dtypes.float4_e2m1fn),
    ],
)
def test_mx_product_scales_each_32_of_the_depth(run, left, right):
    (x, a), (y, b), z = mx_operand((64, 128), left, 0), mx_operand((128, 64), right, 1), np.zeros((64, 64), np.float32)
    run(x, y, z)
    np.testing.assert_array_equal(z, a @ b.T)


RELOAD_SCALES = """auto scales = at<fp8_e8m0_t>(TPosition::A1, 8192);
    LoadData(left, scales.ReinterpretCast<fp8_e5m2_t>(), scales, {}, {0, 0, 1, 1, 1, 1});"""
MX_RULES = [
    ("mmad.k = 96;", "k is 96, but must be a multiple of 64"),
    ("mmad.m = 16; left = left[512];", "fm.* must start at a multiple of 1024"),
    ("mmad.m = 16; left = left[4096];", "junk reaches z.*unwritten memory in L0A_MX"),
    (RELOAD_SCALES, "RAW race on L0A_MX"),
]


@pytest.mark.parametrize(
    ("run", "report"), [(mx_product("fp8_e5m2_t", "fp8_e5m2_t", body), report) for body, report in MX_RULES]
)
def test_mx_rule(run, report):
    x = mx_operand((64, 128), E5M2, 0)[0]
    with pytest.raises(SimulationError, match=f"(?s){report}"):
        run(x, x, np.zeros((64, 64), np.float32))

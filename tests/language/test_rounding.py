"""`T.cast` with a rounding mode, and the `T.ieee_` functions."""

import ml_dtypes
import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.narrow_programs import conversion, every_float, unpacked
from tests.support.rounding_programs import MODES, by_search, check_ieee, ieee_program, same

KINDS = ["float4_e2m1fn", "float8_e4m3fn", "float8_e5m2", "float16", "bfloat16"]


def converted(x, kind, **options):
    found = tilemlir.interpret(conversion(x.dtype, kind, x.size, count_at_a_time=2**15, **options), x, out_idx=1)
    return unpacked(found, kind) if T.dtype(kind).bits == 4 else found


@pytest.mark.parametrize("sat", [True, False])
@pytest.mark.parametrize("mode", ["rn", "rz", "rp", "rm"])
@pytest.mark.parametrize("kind", KINDS)
def test_casts_of_floats(kind, mode, sat):
    x = every_float("float32")
    same(converted(x, kind, round=mode, sat=sat), by_search(x, kind, mode, sat))


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("mode", ["rz", "rp"])
def test_casts_to_scales(mode, source):
    x = every_float(source)
    with np.errstate(all="ignore"):
        powers, size = 2.0 ** np.arange(-127, 128), abs(x.astype(np.float64))
    code = np.searchsorted(powers, size) if mode == "rp" else np.searchsorted(powers, size, "right") - 1
    code = np.where(np.isfinite(x), code.clip(0), 255)
    np.testing.assert_array_equal(converted(x, "float8_e8m0fnu", round=mode, sat=False).view(np.uint8), code)


def test_the_nearest_scale_is_that_of_ml_dtypes():
    x = (x := every_float("float32"))[(x >= 2.0**-126) | np.isnan(x)]
    with np.errstate(all="ignore"):
        same(converted(x, "float8_e8m0fnu", round="rn", sat=False), x.astype(ml_dtypes.float8_e8m0fnu))


@pytest.mark.parametrize("mode", ["rz", "rp", "rm"])
def test_casts_between_integers_and_floats(mode):
    whole = np.int32([0, 5, -5, 2**31 - 1, -(2**31), 2**24 + 1, -(2**24) - 3, 70001, -70001, 2049])
    for kind in ("float16", "bfloat16"):
        same(converted(whole, kind, round=mode, sat=False), by_search(whole, kind, mode, False))
    x = np.float32([1.5, -1.5, 2.5, -0.25, 1e20])
    assert (
        converted(x, "int8", round=mode).tolist()
        == {"rz": np.trunc, "rp": np.ceil, "rm": np.floor}[mode](x.clip(max=127)).tolist()
    )
    near = converted(np.int64([2**63 - 1, -(2**53) - 1]), "float64", round=mode)
    assert near.tolist() == [2**63 - 1024 * (mode != "rp"), -(2**53) - 2 * (mode == "rm")]


@pytest.mark.parametrize("kind", KINDS)
def test_stochastic_rounding_is_unbiased(kind):
    numbers = np.float32([0.3125 + 2**-14, -2.6875 - 2**-12, 1.0, 1e30])

    @T.prim_func
    def main(X: T.Tensor((4,)), Y: T.Tensor((4, 2**16))):
        with T.Kernel(4) as row:
            for bits in T.Parallel(2**16):
                Y[row, bits] = T.cast(X[row], kind, round="rs", rbits=T.uint32(bits))

    y = tilemlir.interpret(main, numbers, out_idx=1).astype(np.float64)
    low, high = (by_search(numbers, kind, mode, True).astype(np.float64) for mode in ("rm", "rp"))
    assert (y.min(1) == low).all() and (y.max(1) == high).all()
    assert (abs(y.mean(1) - numbers.clip(low, high)) <= (high - low) * 2.0**-16).all()


@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
def test_ieee_functions(kind):
    check_ieee(kind, MODES, lambda *args: tilemlir.interpret(ieee_program(kind, MODES), *args, out_idx=1))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: T.cast(x, T.float16, round="up"), "not by 'up'"),
        (lambda x: T.cast(x, T.float16, round="rs"), "takes its random bits as rbits"),
        (lambda x: T.cast(x, T.float32, round="rs", rbits=1), "gives float16, bfloat16, fp8 or fp4"),
        (lambda x: T.ieee_add(x, x, "rp"), "the rounding modes are"),
    ],
)
def test_refusals(use, message):
    with pytest.raises(tilemlir.CompileError, match=message):
        use(T.float32(1))

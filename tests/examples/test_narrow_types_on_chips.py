"""The types below 8 bits in the simulators, which report any two writes that meet in a byte."""

import numpy as np
import pytest

import tilemlir
from tests.support.narrow_programs import STORES, conversion, every_float, packed, rounded


@pytest.mark.parametrize(
    ("name", "target"),
    [*((name, "sm_90a") for name in STORES), ("windows", "dav-3510"), ("a_block_for_each_half", "dav-2201")],
)
def test_stores(name, target):
    STORES[name].check(tilemlir.compile(STORES[name].program(), target=target).simulate)


@pytest.mark.parametrize(
    ("kind", "target"),
    [("float4_e2m1fn", "sm_90a"), ("int4", "sm_90a"), ("float8_e8m0fnu", "sm_90a"), ("float4_e2m1fn", "dav-2201")],
)
def test_conversions(kind, target):
    x = every_float("float32", step=32)
    codes = tilemlir.compile(conversion("float32", kind, x.size), target=target, out_idx=1).simulate(x)
    np.testing.assert_array_equal(codes.view(np.uint8), packed(expected := rounded(x, kind)))
    back = tilemlir.compile(conversion(kind, "float32", x.size), target=target, out_idx=1).simulate(codes)
    assert back.tobytes() == expected.astype(np.float32).tobytes()

"""Shifts of an `index`, and its conversion to a float, on every target."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T

TARGETS = ["sm_80", "sm_90a", "sm_100a", "dav-2201", "dav-3510"]
n = T.dynamic("n")


@T.prim_func
def shifts(Y: T.Tensor((12, n), "int32")):
    with T.Kernel(2) as block:
        for i in T.Parallel(64):
            at = block * 64 + i
            for row, (value, bits) in enumerate([(at + 1, at), (-at - 1, at), (at + 1, n), (-at, 64), (n, block * 64)]):
                Y[2 * row, at] = value << bits >> 40
                Y[2 * row + 1, at] = value >> bits
            Y[10, at] = (at + 1) << at
            Y[11, at] = (at + 1) << 70


def shifted_left(value, bits):
    return ((value << bits) + 2**63) % 2**64 - 2**63


@pytest.mark.parametrize("target", TARGETS)
def test_a_shift_by_64_or_more_shifts_everything_out(target):
    got, expected = np.ones((2, 12, 128), np.int32)
    for at in range(128):
        cases = [(at + 1, at), (-at - 1, at), (at + 1, 128), (-at, 64), (128, at // 64 * 64)]
        column = [each for value, bits in cases for each in (shifted_left(value, bits) >> 40, value >> bits)]
        expected[:, at] = np.array([*column, shifted_left(at + 1, at), 0]).astype(np.int32)
    tilemlir.compile(shifts, target).simulate(got)
    np.testing.assert_array_equal(got, expected)


@T.prim_func
def ramp(Y: T.Tensor((n,), "float32")):
    with T.Kernel(T.ceildiv(n, 128)) as block:
        for i in T.Parallel(128):
            Y[block * 128 + i] = T.Cast("float32", block * 128 + i)


@pytest.mark.parametrize(
    ("target", "conversion"),
    [("sm_90a", "cvt.rn.f32.s32"), ("dav-2201", "AscendC::Cast("), ("dav-3510", "Reg::Cast<float, int32_t")],
)
def test_a_position_becomes_a_float_in_32_bits_where_the_sizes_allow(target, conversion):
    kernel, got = tilemlir.compile(ramp, target), np.zeros(300, np.float32)
    kernel.simulate(got)
    assert got.tolist() == list(range(300)) and not kernel.remarks
    assert conversion in (kernel.ptx if target == "sm_90a" else kernel.source)

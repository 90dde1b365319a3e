"""`tile.scan` and `tile.multi_reduce` on every target, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import tilemlir
from tests.support.folds import argmax, by_op, check, numbers, program, scan, welford
from tilemlir.sim.ptx.barriers import NamedBarriers

SHARED, FRAGMENTS = ("shared", "shared"), ("fragment", "fragment")
ONE_OF_EACH_KIND = ("sm_90a", "dav-2201", "dav-3510")


@pytest.mark.parametrize("target", ONE_OF_EACH_KIND)
def test_scans(target):
    with_nan = np.array([np.nan, np.nan, 2, np.nan, 1, 3, np.nan], np.float32)
    check(
        [
            scan("add", np.ones(1024, ml_dtypes.bfloat16), 0, in_place=True),
            scan("add", numbers("i8", (70, 37)), 0, FRAGMENTS, reverse=True, into="i32"),
            scan("min", numbers("i32", (3, 21)), 1, ("shared", "fragment"), reverse=True),
            scan("max", with_nan, 0),
        ],
        target,
    )


@pytest.mark.parametrize("target", ONE_OF_EACH_KIND)
def test_reductions_by_a_combiner(target):
    """All values are negative or have a bit in common, so a zero from the padding would show."""
    with_nan = numbers("f32", (2, 9))
    with_nan[1, 7] = np.nan
    check(
        [
            argmax(numbers("f16", (3, 301)) - 100, 1),
            by_op("andi", numbers("i8", (37, 5)) | 4, 0, FRAGMENTS),
            by_op("maximumf", with_nan, 1),
            welford(numbers("f32", (2, 5, 3)), 1),
        ],
        target,
    )


def test_ascend_takes_a_long_axis_in_blocks():
    values = numbers("i32", (300, 70))
    folds = [scan("add", values, 0, reverse=True, in_place=True), by_op("xori", numbers("i32", 17000), 0)]
    check(folds, "dav-2201")


def test_a_hint_of_1024_threads_leaves_room_for_the_producer():
    check([scan("add", numbers("i64", (4, 64)), 1)], "sm_90a", threads=1024)


def test_ascend_needs_no_scalar_loop():
    folds = [scan("add", numbers("f16", (3, 100)), 1), argmax(numbers("i8", (3, 100)), 1)]
    remarks = tilemlir.compile(program(folds), target="dav-2201").remarks
    assert remarks
    assert all("Gather" in str(remark) for remark in remarks)


@pytest.mark.parametrize(
    ("target", "shape", "scopes"),
    [
        ("sm_80", (4096,), SHARED),
        ("sm_80", (1, 4096), FRAGMENTS),
        ("sm_90a", (1, 4096), SHARED),
        ("sm_100a", (4096,), ("fragment", "shared")),
    ],
)
def test_a_scan_of_4096_takes_at_most_4_block_barriers(target, shape, scopes, monkeypatch):
    arrivals, arrive = np.zeros(1024, int), NamedBarriers.arrive

    def counted(self, number, expected, arrival):
        arrivals[arrival.group.ids] += 1
        arrive(self, number, expected, arrival)

    monkeypatch.setattr(NamedBarriers, "arrive", counted)
    check([scan("add", numbers("f32", shape), len(shape) - 1, scopes)], target)
    assert 1 <= arrivals.max() <= 4

"""`tile.scan` and `tile.multi_reduce` against NumPy."""

import ml_dtypes
import numpy as np

from tests.support.folds import argmax, by_op, check, numbers, scan, welford


def test_scans():
    with_nan = np.array([np.nan, 2, np.nan, 1, 3], np.float32)
    check(
        [
            scan("add", numbers("f32", (3, 5, 7)), 1),
            scan("add", numbers("i8", (3, 50)), 1, reverse=True, into="i32"),
            scan("add", numbers("i32", (9, 2)), 0, in_place=True),
            scan("max", with_nan, 0),
            scan("min", with_nan, 0, reverse=True),
        ]
    )


def test_a_scan_of_bf16_accumulates_in_f32():
    ones = scan("add", np.ones(1024, ml_dtypes.bfloat16), 0)
    assert ones.outputs[0][-1] == 1024
    check([ones])


def test_reductions_by_a_combiner():
    check(
        [
            argmax(numbers("f16", (5, 301)), 1),
            argmax(numbers("i8", (1, 3)), 0),
            by_op("xori", numbers("i32", (37,)), 0),
            welford(numbers("f32", (2, 11, 3)), 1),
        ]
    )

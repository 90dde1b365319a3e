"""`tile.sort` against NumPy."""

import numpy as np

from tests.support.folds import DTYPES, awkward, check, sort


def test_every_element_type_in_both_directions():
    check([sort(awkward(element, (3, 23)), 1, descending=down) for element in DTYPES for down in (False, True)])


def test_any_axis_and_the_first_few():
    values = awkward("f32", (4, 9, 5))
    check([sort(values, 0, indices=None), sort(values, 1, keep=2, descending=True, indices="i64"), sort(values, 2)])


def test_nan_is_the_largest_and_ties_keep_their_order():
    values = np.float32([0.0, -np.nan, np.inf, -0.0, np.nan, -1])
    up, down = sort(values, 0), sort(values, 0, descending=True)
    assert (up.outputs[1].tolist(), down.outputs[1].tolist()) == ([5, 0, 3, 2, 1, 4], [1, 4, 2, 0, 3, 5])
    check([up, down])

"""`tile.sort` on each kind of target, against NumPy. tests/examples/test_sort_sweep.py has every type and target."""

from dataclasses import replace

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.folds import awkward, check, program, sort


@pytest.mark.parametrize("target", ("sm_90a", "dav-2201", "dav-3510"))
def test_sorts(target):
    in_place = replace(sort(awkward("f32", (3, 37)), 1, descending=True), in_place=True)
    check([in_place, sort(awkward("ui16", (21, 5)), 0, ("fragment", "fragment"), keep=4)], target)


def test_lines_that_are_dropped_may_be_unwritten():
    @T.prim_func
    def some_rows(X: T.Tensor((8, 40), T.float32), Y: T.Tensor((8, 4), T.float32), count: T.int32):
        with T.Kernel(1):
            x, doubled, y = (T.alloc_fragment((8, width), T.float32) for width in (40, 40, 4))
            for i, j in T.Parallel(8, 40):
                if i < count:
                    x[i, j] = X[i, j]
            for i, j in T.Parallel(8, 40):
                doubled[i, j] = x[i, j] * 2
            T.topk(doubled, y)
            T.copy(y, Y[:count, :4])

    x, y = np.random.default_rng(0).standard_normal((8, 40), np.float32), np.zeros((8, 4), np.float32)
    tilemlir.compile(some_rows, "dav-2201").simulate(x, y, 5)
    np.testing.assert_array_equal(y[:5], np.sort(x)[:5, :-5:-1] * 2)


def test_ascend_needs_no_scalar_loop():
    kernel = tilemlir.compile(program([sort(awkward("bf16", (3, 100)), 1)]), target="dav-2201")
    assert "Sort32(" in kernel.source and "MrgSort(" in kernel.source
    assert all("Gather" in str(remark) for remark in kernel.remarks)

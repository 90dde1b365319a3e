"""`tile.sort` on each kind of target, against NumPy. tests/examples/test_sort_sweep.py has every type and target."""

from dataclasses import replace

import pytest

import tilemlir
from tests.support.folds import awkward, check, program, sort


@pytest.mark.parametrize("target", ("sm_90a", "dav-2201", "dav-3510"))
def test_sorts(target):
    in_place = replace(sort(awkward("f32", (3, 37)), 1, descending=True), in_place=True)
    check([in_place, sort(awkward("ui16", (21, 5)), 0, ("fragment", "fragment"), keep=4)], target)


def test_ascend_needs_no_scalar_loop():
    kernel = tilemlir.compile(program([sort(awkward("bf16", (3, 100)), 1)]), target="dav-2201")
    assert "Sort32(" in kernel.source and "MrgSort(" in kernel.source
    assert all("Gather" in str(remark) for remark in kernel.remarks)

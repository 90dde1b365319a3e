"""The forms of linalg that front ends emit, simulated."""

from functools import partial
from itertools import product

import pytest

import tilemlir
from tests.linalg import attention
from tests.linalg.front_ends import CASES, check

RUNS = [run for run in product(CASES, ("sm_90a", "dav-2201")) if run != ("f64_arrays", "dav-2201")]


@pytest.mark.parametrize(("name", "target"), RUNS)
def test_a_kernel_gives_numpys_answer(name, target):
    check(name, lambda text, *arrays: tilemlir.compile(text, target).simulate(*arrays, cores=2))


@pytest.mark.parametrize(("name", "target"), [("any_sizes", "dav-2201"), ("empty_rows_give_zero", "sm_90a")])
def test_streaming_attention_is_right(name, target):
    function = attention.attention(**attention.CASES[name])
    function.check(partial(tilemlir.compile(function.text, target).simulate, cores=2))

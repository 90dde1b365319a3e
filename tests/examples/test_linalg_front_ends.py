"""The forms of linalg that front ends emit, simulated."""

from itertools import product

import pytest

import tilemlir
from tests.linalg.front_ends import CASES, check

RUNS = [run for run in product(CASES, ("sm_90a", "dav-2201")) if run != ("f64_arrays", "dav-2201")]


@pytest.mark.parametrize(("name", "target"), RUNS)
def test_a_kernel_gives_numpys_answer(name, target):
    check(name, lambda text, *arrays: tilemlir.compile(text, target).simulate(*arrays, cores=2))

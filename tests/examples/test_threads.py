"""Kernels with code for each thread give NumPy's answer in the simulators, with no race."""

import numpy as np
import pytest

import tilemlir
from tests.support.thread_programs import PROGRAMS, inputs


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201", "dav-3510"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_simulated(name, target):
    make, expected = PROGRAMS[name]
    y = np.zeros_like(x := inputs())
    tilemlir.compile(make(), target=target).simulate(x, y)
    assert y.tolist() == expected(x).tolist()

"""Every target draws the interpreter's random numbers."""

import pytest

import tilemlir
from tests.language.test_randomness import by_points, by_threads


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201", "dav-3510"])
@pytest.mark.parametrize("program", [by_threads, by_points], ids=lambda program: program.__name__)
def test_the_same_numbers(program, target):
    found = tilemlir.compile(program, target=target, out_idx=0).simulate(2**40 + 5)
    assert found.tolist() == tilemlir.interpret(program, 2**40 + 5, out_idx=0).tolist()

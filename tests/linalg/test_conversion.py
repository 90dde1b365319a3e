"""`tile-from-linalg` against NumPy, by way of the interpreter. tests/peers/test_linalg.py simulates the kernels."""

from functools import partial

import pytest

import tilemlir
from tests.linalg.programs import FORMS, PROGRAMS, written
from tilemlir.loading import load_module


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_numpys_answer(name, form):
    function = written(name, form)
    module = load_module(function.text)
    assert PROGRAMS[name][1] in (None, sum(op.name == "tile.launch" for op in module.walk()))
    function.check(partial(tilemlir.interpret, module))

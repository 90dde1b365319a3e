"""Streaming attention, by way of the interpreter. tests/examples/test_linalg_front_ends.py simulates it."""

from functools import partial

import numpy as np
import pytest

import tilemlir
from tests.linalg.attention import CASES, attention
from tests.linalg.writing import Function
from tilemlir.dialects.tile import GemmOp, buf_type
from tilemlir.driver.loading import load_module


def gemms(module):
    return [str(buf_type(op.a).element_type) for op in module.walk() if isinstance(op, GemmOp)]


@pytest.mark.parametrize("name", CASES)
def test_scores_are_computed_once_and_never_stored(name):
    function = attention(**CASES[name])
    module = load_module(function.text, "sm_90a")
    element = CASES[name].get("element", "f16")
    assert gemms(module) == [element] * (3 if element == "bf16" else 2)  # scaled bf16 takes two for its scores
    assert sum(op.name == "tile.launch" for op in module.walk()) == 1
    function.check(partial(tilemlir.interpret, module))


def test_weights_stay_wide_if_the_program_rounds_nothing():
    function = attention(style="wide", queries=70, keys=70, result="f32")
    module, got = load_module(function.text), np.empty((2, 2, 70, 32), np.float32)
    tilemlir.interpret(module, *function.passed, got)
    assert gemms(module) == ["f16", "f32"]
    np.testing.assert_allclose(got, function.results[0].data, atol=1e-6)


@pytest.mark.parametrize("mask", ["causal", "empties_rows"])
def test_tiles_that_a_mask_removes_are_not_read(mask):
    function = attention(mask=mask, queries=100, keys=300, style="wide")
    function.passed[2][:, :, 128:] = function.arguments[2].data[:, :, 128:] = np.nan
    function.check(partial(tilemlir.interpret, function.text))


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_window_may_be_the_greatest_integer(is_argument):
    function = attention(mask="endless_window", queries=20, keys=20)
    text, scalars = function.text, []
    if is_argument:
        text = text.replace(f"%limit = arith.constant {2**63 - 1} : index", "").replace("@f(", "@f(%limit: index, ")
        scalars = [2**63 - 1]
    function.check(partial(tilemlir.interpret, text, *scalars))


def test_no_keys_give_zero():
    function = attention(queries=20, keys=0, dynamic=True)
    function.check(partial(tilemlir.interpret, function.text))


def test_a_row_that_is_cleared_and_then_divided_by_zero_is_nan():
    function = attention(mask="empties_rows", queries=80, keys=20, style="guarded_first")
    assert np.isnan(function.results[0].wide).any()
    function.check(partial(tilemlir.interpret, function.text))


def test_exponentials_that_are_not_normalised_are_a_plain_operand():
    f = Function()
    x = np.full((70, 40), -1.0)
    x[3, 5] = np.inf
    f.give(f.matmul(f.map("math.exp", f.argument(x.shape, data=x)), f.argument((40, 24), data=np.ones((40, 24)))))
    f.check(partial(tilemlir.interpret, f.text))

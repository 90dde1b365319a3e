"""Linalg as mlir-opt prints and transforms it, against NumPy."""

import math
import re
from functools import cache, partial
from itertools import cycle

import numpy as np
import pytest

import tilemlir
from tests.linalg.programs import FORMS, PROGRAMS, written
from tests.peers.mlir_support import accepted, mlir_opt
from tests.support.samples import EXAMPLES
from tilemlir.driver.loading import load_module
from tilemlir.ir.parsing import parse_module
from tilemlir.ir.printing import print_module

TARGETS = ("sm_90a", "dav-2201")
PRINTINGS = {"custom": ("--mlir-print-debuginfo",), "generic": ("--mlir-print-op-generic", "--mlir-print-debuginfo")}
REWRITES = {
    **PRINTINGS,
    "fused": ("--linalg-generalize-named-ops", "--linalg-fuse-elementwise-ops", "--canonicalize", "--cse"),
    "unit-dims-folded": ("--linalg-generalize-named-ops", "--linalg-fold-unit-extent-dims", "--canonicalize"),
    "bufferized": (
        "--one-shot-bufferize=bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map",
    ),
}
RANDOM = np.random.default_rng(0)


def example(name, printing):
    return accepted(mlir_opt((EXAMPLES / "linalg" / f"{name}.mlir").read_text(), *PRINTINGS[printing]))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("printing", PRINTINGS)
def test_a_linear_layer_with_bias_and_gelu_is_one_kernel(printing, target):
    text = example("linear_gelu", printing)
    assert sum(op.name == "tile.launch" for op in load_module(text, target).walk()) == 1
    x, w = (RANDOM.uniform(-1, 1, (rows, 72)).astype(np.float16) for rows in (136, 152))
    bias, y = RANDOM.uniform(-1, 1, 152).astype(np.float32), np.empty((136, 152), np.float16)
    tilemlir.compile(text, target).simulate(x, w, bias, y, cores=2)
    h = x.astype(float) @ w.T + bias
    np.testing.assert_allclose(y, h * (1 + np.vectorize(math.erf)(h / math.sqrt(2))) / 2, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("printing", PRINTINGS)
def test_rmsnorm(printing, target):
    x, w = (RANDOM.uniform(-1, 1, shape).astype(np.float32) for shape in ((7, 1100), 1100))
    y = np.empty_like(x)
    tilemlir.compile(example("rmsnorm", printing), target).simulate(x, w, y, 0.01, cores=2)
    np.testing.assert_allclose(y, x / np.sqrt((x.astype(float) ** 2).mean(1, keepdims=True) + 0.01) * w, rtol=1e-5)


@cache
def rewritten(rewrite):
    """Each program, in one form or another, after one run of mlir-opt on them all."""
    forms = list(FORMS)[: 2 if rewrite == "bufferized" else 4]
    shift = list(REWRITES).index(rewrite)
    functions = [written(name, forms[(n + shift) % len(forms)]) for n, name in enumerate(PROGRAMS)]
    text = "// -----\n".join(function.text for function in functions)
    if rewrite == "bufferized":  # or it would write results over the arguments
        text = re.sub(r"(%v\d+: tensor<[^>]*>)", r"\1 {bufferization.writable = false}", text)
    parts = accepted(mlir_opt(text, "--split-input-file", *REWRITES[rewrite])).split("// -----\n")
    return dict(zip(PROGRAMS, zip(functions, parts, strict=True), strict=True))


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("rewrite", list(REWRITES)[1:])
def test_a_program_is_right_after_upstream_passes(rewrite, name):
    function, text = rewritten(rewrite)[name]
    function.check(partial(tilemlir.interpret, text))


@pytest.mark.parametrize(("name", "target"), list(zip(list(PROGRAMS)[::2], cycle(TARGETS))))
def test_a_printed_program_gives_a_right_kernel(name, target):
    function, text = rewritten("custom")[name]
    function.check(partial(tilemlir.compile(text, target).simulate, cores=2))


def test_we_read_each_custom_form_as_upstream_does():
    text = (EXAMPLES.parent / "tests" / "filecheck" / "linalg" / "syntax.mlir").read_text()
    general = ("--linalg-generalize-named-ops", "--mlir-print-op-generic")
    ours = print_module(parse_module(accepted(mlir_opt(text))), generic=True)
    assert accepted(mlir_opt(ours, *general)) == accepted(mlir_opt(text, *general))

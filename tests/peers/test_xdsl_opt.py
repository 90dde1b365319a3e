"""Stock xDSL as a peer: `xdsl-opt` finds us through the installed entry point, and its own linalg ops convert too."""

import subprocess
import sys
from pathlib import Path

import pytest
from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.parser import Parser

import tilemlir
from examples.kernels.cases import KERNELS
from tests.linalg.programs import written
from tests.peers.mlir_support import accepted, mlir_opt
from tests.support.end_to_end import kernel_path, simulate
from tests.support.samples import EXAMPLES
from tilemlir import interop
from tilemlir.driver.loading import load_module
from tilemlir.driver.registry import OWN_PASSES
from tilemlir.ir.printing import print_module


def xdsl_opt(text, *flags):
    command = [Path(sys.executable).with_name("xdsl-opt"), *flags]
    return accepted(subprocess.run(command, input=text, capture_output=True, text=True))


def pipeline(target):
    return ",".join(map(str, interop.standard_pipeline(target)))


def test_every_pass_is_listed():
    listed = "".join(xdsl_opt("", "--help").split())
    assert [name for name in OWN_PASSES if name not in listed] == []


@pytest.mark.parametrize(("target", "generic"), [("sm_90a", True), ("dav-2201", False), ("dav-3510", True)])
def test_the_standard_pipeline_gives_a_right_kernel(target, generic):
    text = print_module(load_module(kernel_path("linear_silu")), generic)
    lowered = xdsl_opt(text, "-p", pipeline(target), *["--print-op-generic"] * generic)
    assert "tile.gemm" not in lowered
    lowered = print_module(load_module(lowered), generic)
    case = next(iter(KERNELS["linear_silu"]()))
    simulate(tilemlir.compile(xdsl_opt(lowered), target), case.args)
    assert case.error() <= case.tolerance


@pytest.mark.parametrize("name", ["square_matmul_with_both_transposed", "linear_that_starts_from_its_bias"])
def test_xdsls_own_linalg_ops_convert(name):
    function = written(name, "tensors")
    generic = accepted(mlir_opt(function.text, "--mlir-print-op-generic"))
    function.check(lambda *arrays: tilemlir.interpret(xdsl_opt(generic, "-p", "tile-from-linalg"), *arrays))
    context = Context()
    for dialect, factory in get_all_dialects().items():
        context.register_dialect(dialect, factory)
    interop.register_dialects(context)
    module = Parser(context, generic).parse_module()
    assert any(type(op).__module__.startswith("xdsl.dialects.linalg") for op in module.walk())
    function.check(lambda *arrays: tilemlir.interpret(module, *arrays))


def test_the_example_adds_its_pass():
    run = subprocess.run([sys.executable, EXAMPLES / "embedding" / "own_pass.py"], capture_output=True, text=True)
    assert accepted(run) == "right answer: True; stores stream: True\n"

"""Upstream MLIR as a peer: it verifies our generic form against our IRDL file, and we read what it prints.

Needs mlir-opt 22 (Debian: `apt-get install mlir-22-tools`), on the PATH or named by MLIR_OPT.
"""

import itertools
import os
import shutil
import subprocess

import numpy as np
import pytest

import tilemlir
from tests.support.samples import EXAMPLES, SAMPLE_FILES, calls_of
from tilemlir.dialects import make_context
from tilemlir.dialects.irdl import export_irdl
from tilemlir.loading import load_module, select_function
from tilemlir.parsing import parse_module, print_module
from tilemlir.passes import run_passes
from tilemlir.pipelines import standard_pipeline
from tilemlir.sim.interpreter.evaluator import Evaluator

KERNELS = EXAMPLES / "kernels"


@pytest.fixture(scope="module")
def mlir_opt(tmp_path_factory):
    tool = os.environ.get("MLIR_OPT") or shutil.which("mlir-opt-22") or shutil.which("mlir-opt")
    assert tool, "mlir-opt 22 is missing: install mlir-22-tools, or set MLIR_OPT"
    irdl = tmp_path_factory.mktemp("irdl") / "tilemlir.irdl"
    irdl.write_text(export_irdl())

    def run(text, *flags):
        return subprocess.run([tool, f"--irdl-file={irdl}", *flags], input=text, capture_output=True, text=True)

    return run


def accepted(run):
    assert run.returncode == 0, run.stderr[:3000]
    return run.stdout


@pytest.mark.parametrize("path", SAMPLE_FILES, ids=lambda path: path.stem)
def test_a_sample_survives_upstream_passes(path, mlir_opt):
    generic = print_module(load_module(path), generic=True, locations=True)
    returned = parse_module(accepted(mlir_opt(generic, "--canonicalize", "--cse", "--mlir-print-debuginfo")))
    launch = next(op for op in returned.walk() if op.name == "tile.launch")
    assert "tile.launch" in path.read_text().splitlines()[launch.location.line.data - 1]
    for call in calls_of(path)[-1:]:
        before, after = call.arguments(), call.arguments()
        tilemlir.interpret(path, *before)
        tilemlir.interpret(returned, *after)
        np.testing.assert_equal(after, before)


@pytest.mark.parametrize(
    ("good", "bad", "complaint"),
    [
        ('"shared"', '"global"', "does not satisfy"),
        ("128>, f16, ", "128>, f64, ", "does not satisfy"),
        ("array<i64: 128, 128>, f16", '"128x128", f16', "expected base attribute 'builtin.dense_array'"),
        (', "fragment", unit>', ', "fragment">', "expected 4 type arguments"),
        ('kind = "max"', 'kind = "mul"', "does not satisfy"),
        (", axis = 1 : i64", "", 'attribute "axis" is expected but not provided'),
        ("array<i32: 1, 1, 3, 0>", "array<i32: 1, 1, 2, 0>", "operandSegmentSizes"),
        ('"tile.fill"(%zero, %o)', '"tile.gemm"(%zero, %o)', "operands"),
        ('"tile.fill"', '"tile.paint"', "unregistered operation 'tile.paint'"),
        ('"arith.muli"(%bq, %c128) <{overflowFlags = #arith.overflow<none>}>', '"tile.slice"(%bq, %c128)', "tile.buf"),
    ],
)
def test_corrupted_ir_is_rejected(good, bad, complaint, mlir_opt):
    generic = print_module(load_module(KERNELS / "attention.mlir"), generic=True)
    assert good in generic
    run = mlir_opt(generic.replace(good, bad))
    assert run.returncode == 1
    assert complaint in run.stderr


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
@pytest.mark.parametrize("kernel", ["gemm_relu", "add"])
def test_ir_after_every_pass_round_trips(kernel, target, mlir_opt):
    def check(instance, module):
        returned = parse_module(accepted(mlir_opt(print_module(module, generic=True))))
        assert returned.is_structurally_equivalent(module), instance.name

    run_passes(make_context(), load_module(KERNELS / f"{kernel}.mlir"), standard_pipeline(target), after=check)


FLOATS = ["0.0", "-0.0", "1.5", "-2.5", "0.1", "3.0e-5", "200.0"]
FLOAT_OPS = ["addf", "subf", "mulf", "divf", "maximumf", "minimumf"]
INTEGER_OPS = ["addi", "muli", "divsi", "divui", "ceildivsi", "floordivsi", "remsi", "remui", "minui", "maxsi"]


@pytest.mark.parametrize(
    ("kind", "names", "literals"),
    [(kind, FLOAT_OPS, FLOATS) for kind in ("f8E4M3FN", "f8E5M2", "f16", "bf16", "f32")]
    + [(kind, INTEGER_OPS, ["-127", "-7", "-1", "2", "100"]) for kind in ("i8", "i32", "index")],
)
def test_the_interpreter_agrees_with_upstream_constant_folding(kind, names, literals, mlir_opt):
    cases = list(itertools.product(names, range(len(literals)), range(len(literals))))
    lines = [f"%c{n} = arith.constant {literal} : {kind}" for n, literal in enumerate(literals)]
    lines += [f"%r{n} = arith.{name} %c{a}, %c{b} : {kind}" for n, (name, a, b) in enumerate(cases)]
    results, types = ", ".join(f"%r{n}" for n in range(len(cases))), ", ".join([kind] * len(cases))
    text = "\n".join([f"func.func @f() -> ({types}) {{", *lines, f"return {results} : {types}", "}"])
    folded = accepted(mlir_opt(text, "--canonicalize"))
    assert not any(f"arith.{name}" in folded for name in names)
    ours, theirs = (Evaluator().run(select_function(parse_module(t)).body.block) for t in (text, folded))
    assert list(zip(cases, map(repr, ours), strict=True)) == list(zip(cases, map(repr, theirs), strict=True))

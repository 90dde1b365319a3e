"""Upstream MLIR as a peer: it verifies our generic form against our IRDL file, and we read what it prints."""

import itertools
import re

import numpy as np
import pytest

import tilemlir
from examples.kernels.cases import KERNELS as CASES
from tests.peers.mlir_support import accepted, mlir_opt
from tests.support import folds
from tests.support.end_to_end import simulate
from tests.support.samples import EXAMPLES, SAMPLE_FILES, calls_of
from tilemlir.dialects import make_context
from tilemlir.driver.loading import load_module, select_function
from tilemlir.driver.passes import run_passes
from tilemlir.driver.pipelines import standard_pipeline
from tilemlir.ir.parsing import parse_module
from tilemlir.ir.printing import print_module
from tilemlir.sim.interpreter.evaluator import Evaluator

KERNELS = EXAMPLES / "kernels"


@pytest.mark.parametrize("path", SAMPLE_FILES, ids=lambda path: path.stem)
def test_a_sample_survives_upstream_passes(path):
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
def test_corrupted_ir_is_rejected(good, bad, complaint):
    generic = print_module(load_module(KERNELS / "attention.mlir"), generic=True)
    assert good in generic
    run = mlir_opt(generic.replace(good, bad))
    assert run.returncode == 1
    assert complaint in run.stderr


F16, F32 = (f'!tile.buf<array<i64: 16, 16>, {element}, "shared", unit>' for element in ("f16", "f32"))
CORNER = F16.replace("16, 16", "8, 8")


@pytest.mark.parametrize(
    ("op", "good", "bad"),
    [
        ('"tile.fill"(%a0, %a1) : ({}) -> ()', f"f16, {F16}", f"f32, {F16}"),
        ('"tile.store"(%a0, %a1) : ({}) -> ()', f"f16, {F16}", f"f32, {F16}"),
        ('"tile.store"(%a0, %a1) : ({}) -> ()', "f16, memref<f16>", f"{F16}, memref<f16>"),
        ('%r = "tile.load"(%a0) : ({}) -> f32', F32, F16),
        (f'%r = "tile.slice"(%a0) : ({{}}) -> {CORNER}', F16, F32),
        (f'%r = "tile.slice"(%a0) : ({{}}) -> {CORNER}', F16, F16.replace("shared", "fragment")),
        ('"tile.gemm"(%a0, %a1, %a2) : ({}) -> ()', f"{F16}, {F16}, {F32}", f"{F16}, {F16}, {F16}"),
    ],
    ids=["fill", "store", "stored-tile", "load", "slice-element", "slice-scope", "accumulator"],
)
def test_types_that_do_not_go_together_are_rejected(op, good, bad):
    def verdict(types):
        arguments = ", ".join(f"%a{n}: {type}" for n, type in enumerate(re.findall(r"!.*?unit>|[\w<>]+", types)))
        return mlir_opt(f"func.func @f({arguments}) {{\n{op.format(types)}\nreturn\n}}")

    accepted(verdict(good))
    assert re.search("expected .* but got|does not satisfy", verdict(bad).stderr)


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
@pytest.mark.parametrize("kernel", ["gemm_relu", "add"])
def test_ir_after_every_pass_round_trips(kernel, target):
    def check(instance, module):
        returned = parse_module(accepted(mlir_opt(print_module(module, generic=True))))
        assert returned.is_structurally_equivalent(module), instance.name

    run_passes(make_context(), load_module(KERNELS / f"{kernel}.mlir"), standard_pipeline(target), after=check)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a", "dav-2201", "dav-3510"])
def test_lowered_attention_round_trips(target):
    module = load_module(KERNELS / "attention.mlir")
    run_passes(make_context(), module, standard_pipeline(target))
    assert parse_module(accepted(mlir_opt(print_module(module, generic=True)))).is_structurally_equivalent(module)


def test_scans_and_combiners_round_trip_after_every_pass():
    def check(instance, module):
        returned = parse_module(accepted(mlir_opt(print_module(module, generic=True))))
        assert returned.is_structurally_equivalent(module), instance.name

    values = folds.numbers("f32", (3, 301))
    text = folds.program([folds.scan("add", values, 1, reverse=True), folds.argmax(values, 1)])
    run_passes(make_context(), parse_module(text), standard_pipeline("sm_80"), after=check)


@pytest.mark.parametrize(("kernel", "target"), [("linear_silu", "sm_90a"), ("softmax", "dav-2201")])
def test_what_upstream_prints_compiles_to_a_right_kernel(kernel, target):
    path = KERNELS / f"{kernel}.mlir"
    generic = print_module(load_module(path), generic=True, locations=True)
    compiled = tilemlir.compile(
        accepted(mlir_opt(generic, "--canonicalize", "--cse", "--mlir-print-debuginfo")), target
    )
    case = next(iter(CASES[kernel]()))
    simulate(compiled, case.args)
    assert case.error() <= case.tolerance
    copies = [number for number, line in enumerate(path.read_text().splitlines(), 1) if "tile.copy" in line]
    assert all(f"// {path.name}:{line}\n" in compiled.source for line in copies)


FLOATS = ["0.0", "-0.0", "1.5", "-2.5", "0.1", "3.0e-5", "200.0"]
FLOAT_OPS = ["addf", "subf", "mulf", "divf", "maximumf", "minimumf"]
INTEGER_OPS = ["addi", "muli", "divsi", "divui", "ceildivsi", "floordivsi", "remsi", "remui", "minui", "maxsi"]


@pytest.mark.parametrize(
    ("kind", "names", "literals"),
    [(kind, FLOAT_OPS, FLOATS) for kind in ("f8E4M3FN", "f8E5M2", "f16", "bf16", "f32")]
    + [(kind, INTEGER_OPS, ["-127", "-7", "-1", "2", "100"]) for kind in ("i8", "i32", "index")],
)
def test_the_interpreter_agrees_with_upstream_constant_folding(kind, names, literals):
    cases = list(itertools.product(names, range(len(literals)), range(len(literals))))
    lines = [f"%c{n} = arith.constant {literal} : {kind}" for n, literal in enumerate(literals)]
    lines += [f"%r{n} = arith.{name} %c{a}, %c{b} : {kind}" for n, (name, a, b) in enumerate(cases)]
    results, types = ", ".join(f"%r{n}" for n in range(len(cases))), ", ".join([kind] * len(cases))
    text = "\n".join([f"func.func @f() -> ({types}) {{", *lines, f"return {results} : {types}", "}"])
    folded = accepted(mlir_opt(text, "--canonicalize"))
    assert not any(f"arith.{name}" in folded for name in names)
    ours, theirs = (Evaluator().run(select_function(parse_module(t)).body.block) for t in (text, folded))
    assert list(zip(cases, map(repr, ours), strict=True)) == list(zip(cases, map(repr, theirs), strict=True))

"""Our patterns under xDSL's own drivers, and xDSL's own passes on our dialects."""

import runpy

import numpy as np
import pytest
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriterListener, PatternRewriteWalker
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

import tilemlir
from examples.kernels.cases import KERNELS
from tests.support.end_to_end import kernel_path, simulate
from tests.support.samples import EXAMPLES
from tilemlir.analysis.structure import launches
from tilemlir.dialects import make_context
from tilemlir.dialects.nvgpu_ext import NamedBarrierOp
from tilemlir.dialects.tile import GemmOp, marks
from tilemlir.dialects.tile.sync import BarrierOp
from tilemlir.driver.loading import load_module
from tilemlir.driver.pipeline_text import parse_pipeline
from tilemlir.interop import patterns, standard_pipeline
from tilemlir.ir.verification import verify
from tilemlir.lowering.cuda.passes.lower import ConvertToNvgpu
from tilemlir.transforms.rewriting import lowers

EXAMPLE = runpy.run_path(str(EXAMPLES / "embedding" / "own_pipeliner.py"))


def assert_right(module, name, target):
    case = next(iter(KERNELS[name]()))
    simulate(tilemlir.compile(module, target), case.args)
    assert case.error() <= case.tolerance


def compiled_up_to(name, target, last):
    module, context = load_module(kernel_path(name)), make_context()
    for step in standard_pipeline(target):
        if step.name == last:
            return module
        step.apply(context, module)


@pytest.mark.parametrize("stages", [2, 3])
def test_the_example_pipelines_by_its_own_schedule(stages):
    kernel, rng = EXAMPLE["compile_gemm"](stages), np.random.default_rng(0)
    assert f"cp_async_wait<{stages - 1}>" in kernel.source
    for depth in (64, 328):  # fewer trips than stages, and enough to go round the ring
        a, b = (rng.integers(-2, 3, shape).astype(np.float16) for shape in ((24, depth), (depth, 40)))
        kernel.simulate(a, b, c := np.empty((24, 40), np.float16))
        np.testing.assert_array_equal(c, np.maximum(a @ b, 0))


def test_a_loop_with_half_a_schedule_stays_as_it_is():
    module = compiled_up_to("gemm_relu", "sm_80", "tile-pipeline")
    marks.STAGE.set(next(op for op in module.walk() if isinstance(op, GemmOp)), None)
    assert any("not software-pipelined" in str(each) for each in tilemlir.compile(module, "sm_80").remarks)
    assert_right(module, "gemm_relu", "sm_80")


def rewrite_and_listen(module, chosen, backwards):
    """Applies patterns until none matches, and checks that a listener heard of every change."""
    known, stale = {op: tuple(op.operands) for op in module.walk()}, set()
    listener = PatternRewriterListener(
        operation_insertion_handler=[lambda op: known.update((inner, tuple(inner.operands)) for inner in op.walk())],
        operation_removal_handler=[lambda op: [known.pop(inner) for inner in op.walk()]],
        operation_modification_handler=[stale.add],
    )
    walker = PatternRewriteWalker(GreedyRewritePatternApplier(chosen), backwards, True, backwards, listener=listener)
    assert walker.rewrite_module(module)
    assert set(known) == set(module.walk())
    assert [op for op in set(known) - stale if tuple(op.operands) != known[op]] == []
    verify(module)


@pytest.mark.parametrize(("target", "backwards"), [("sm_90a", False), ("dav-2201", True)])
def test_the_patterns_stand_in_for_the_passes_in_any_order_of_walking(target, backwards):
    module, context = load_module(kernel_path("attention")), make_context()
    choices = {
        "tile-simplify": lambda: [patterns.FoldFillIntoGemm(), patterns.FuseParallels()],
        "tile-pipeline": lambda: [patterns.ExpandPipelinedLoop(), patterns.MultiBufferTile()],
        "tile-insert-sync": lambda: [patterns.MaterialiseSync(patterns.plan_sync(op)) for op in launches(module)],
        "tile-peel": lambda: [patterns.PeelLastTrip(), patterns.PeelStages()],
    }
    for step in standard_pipeline(target):
        for launch in launches(module) if step.name == "tile-pipeline" else ():
            patterns.flatten_grid(launch)
        if step.name in choices:
            rewrite_and_listen(module, choices[step.name](), backwards)
            patterns.record_passes(module, step.name)
        step.apply(context, module)
    assert_right(module, "attention", target)


@pytest.mark.parametrize(("name", "target"), [("attention", "sm_90a"), ("gemm_relu", "sm_80"), ("softmax", "dav-3510")])
def test_xdsls_passes_are_safe_after_every_pass(name, target):
    module, context = load_module(kernel_path(name)), make_context()
    for step in standard_pipeline(target):
        for each in (step, CommonSubexpressionElimination(), DeadCodeElimination(), CanonicalizePass()):
            each.apply(context, module)
    verify(module)
    assert_right(module, name, target)


def test_a_subclass_of_the_lowering_brings_its_own_pattern():
    @lowers(BarrierOp)
    def lower_barrier(op, site):
        site.b.add(NamedBarrierOp(id=7, threads=site.block.workers))

    class Convert(ConvertToNvgpu):
        LOWERINGS = (lower_barrier, *ConvertToNvgpu.LOWERINGS)

    module = compiled_up_to("softmax", "sm_80", "tile-lower-to-nvgpu")
    for step in (*parse_pipeline("tile-drain-wgmma,tile-split-prefetch-loops"), Convert()):
        step.apply(make_context(), module)
    assert {op.id for op in module.walk() if isinstance(op, NamedBarrierOp)} == {7}
    assert_right(module, "softmax", "sm_80")

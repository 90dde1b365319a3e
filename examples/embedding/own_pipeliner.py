"""Software-pipelines a GEMM's loop by a schedule of our own, and inserts its sync, by applying tilemlir's patterns."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from xdsl.context import Context
from xdsl.dialects import scf
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.parser import Parser
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriteWalker

import tilemlir
from tilemlir import interop
from tilemlir.dialects import tile
from tilemlir.interop import patterns


def schedule(loop: scf.ForOp, stages: int) -> None:
    """Loads run in the first stage and the gemm in the last, so each loaded tile needs a buffer for each stage."""
    working = [op for op in loop.body.ops if isinstance(op, tile.CopyOp | tile.GemmOp)]
    for order, op in enumerate(working):
        is_load = isinstance(op, tile.CopyOp) and op.is_load
        op.attributes["tile.stage"] = IntegerAttr(0 if is_load else stages - 1, 64)
        op.attributes["tile.order"] = IntegerAttr(order, 64)
        if is_load:
            op.dest.owner.attributes["tile.versions"] = IntegerAttr(stages, 64)


@dataclass(frozen=True)
class PipelineGemms(ModulePass):
    name = "pipeline-gemms"

    stages: int = 3

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        launches = [inner for inner in op.walk() if isinstance(inner, tile.LaunchOp)]
        for launch in launches:
            for gemm in (inner for inner in launch.walk() if isinstance(inner, tile.GemmOp)):
                schedule(gemm.parent_op(), self.stages)
            patterns.flatten_grid(launch)
        pipelining = GreedyRewritePatternApplier([patterns.MultiBufferTile(), patterns.ExpandPipelinedLoop()])
        PatternRewriteWalker(pipelining).rewrite_module(op)
        patterns.record_passes(op, "tile-schedule", "tile-pipeline")

        patterns.PlanMemory().apply(ctx, op)  # hazards are found on addresses
        sync = [patterns.MaterialiseSync(patterns.plan_sync(launch)) for launch in launches]
        PatternRewriteWalker(GreedyRewritePatternApplier(sync)).rewrite_module(op)
        patterns.record_passes(op, "tile-insert-sync")


def compile_gemm(stages: int):
    context = Context()
    interop.register_dialects(context)
    path = Path(__file__).parent.parent / "kernels" / "gemm_relu.mlir"
    module = Parser(context, path.read_text(), path.name).parse_module()
    passes = list(interop.standard_pipeline("sm_80"))
    passes.insert([step.name for step in passes].index("tile-schedule"), PipelineGemms(stages))
    for step in passes:
        step.apply(context, module)
    return tilemlir.compile(module, "sm_80")


if __name__ == "__main__":
    kernel = compile_gemm(stages=3)
    a, b, c = np.ones((200, 328), np.float16), np.ones((328, 264), np.float16), np.empty((200, 264), np.float16)
    kernel.simulate(a, b, c)  # this also checks for races
    print(f"right answer: {(c == 328).all()}")

"""The order of the passes for each target. docs/compiler.md says why each stands where it does."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilemlir.driver.passes import PassGroup
from tilemlir.targets import find_target, target_of

_HOMES = {
    "tile-set-target": "transforms.base:SetTarget",
    "tile-from-linalg": "from_linalg:FromLinalg",
    "tile-legalize-types": "transforms.legalize_types:LegalizeTypes",
    "tile-normalise-loops": "transforms.normalise_loops:NormaliseLoops",
    "tile-specialise": "transforms.specialise:Specialise",
    "tile-simplify": "transforms.simplify:Simplify",
    "tile-split-live-ranges": "transforms.split_live_ranges:SplitLiveRanges",
    "tile-place": "transforms.place:Place",
    "tile-batch-loads": "lowering.ascend.passes.batch_loads:BatchLoads",
    "tile-infer-layout": "transforms.infer_layout:InferLayout",
    "tile-schedule": "transforms.schedule:Schedule",
    "tile-pipeline": "transforms.pipeline:Pipeline",
    "tile-plan-memory": "transforms.plan_memory:PlanMemory",
    "tile-insert-sync": "transforms.insert_sync:InsertSync",
    "tile-peel": "transforms.peel:Peel",
    "tile-partition": "transforms.partition:Partition",
    "tile-settle-accumulators": "lowering.cuda.passes.settle_accumulators:SettleAccumulators",
    "tile-split-reductions": "lowering.cuda.passes.split_reductions:SplitReductions",
    "tile-lower-to-nvgpu": "driver.pipelines:LowerToNvgpu",
    "tile-drain-wgmma": "lowering.cuda.passes.draining:DrainWgmma",
    "tile-split-prefetch-loops": "lowering.cuda.passes.prefetch:SplitPrefetchLoops",
    "tile-convert-to-nvgpu": "lowering.cuda.passes.lower:ConvertToNvgpu",
    "tile-narrow-indices": "lowering.cuda.passes.narrowing:NarrowIndices",
    "tile-tidy-kernel": "lowering.cuda.passes.tidying:TidyKernel",
    "tile-hoist-addresses": "lowering.cuda.passes.hoisting:HoistAddresses",
    "tile-finish-kernels": "lowering.cuda.passes.finishing:FinishKernels",
    "tile-fold-epilogue": "lowering.ascend.passes.fold_epilogue:FoldEpilogue",
    "tile-expand-folds": "lowering.ascend.passes.expand_folds:ExpandFolds",
    "tile-stage-memrefs": "lowering.ascend.passes.stage_memrefs:StageMemrefs",
    "tile-batch-rows": "lowering.ascend.passes.batch_rows:BatchRows",
    "tile-split-rows": "lowering.ascend.passes.split_rows:SplitRows",
    "tile-legalize-copies": "lowering.ascend.passes.legalize_copies:LegalizeCopies",
    "tile-vectorize": "lowering.ascend.passes.vectorize:Vectorize",
    "tile-lower-to-ascend": "lowering.ascend.passes.lower:LowerToAscend",
}

_PLACING = (
    "tile-from-linalg",
    "tile-legalize-types",
    "tile-normalise-loops",
    "tile-specialise",
    "tile-simplify",
    "tile-split-live-ranges",
    "tile-place",
)
_OVERLAPPING = ("tile-schedule", "tile-pipeline", "tile-plan-memory", "tile-insert-sync", "tile-peel", "tile-partition")
_TO_NVGPU = (
    "tile-drain-wgmma",
    "tile-split-prefetch-loops",
    "tile-convert-to-nvgpu",
    "tile-narrow-indices",
    "tile-tidy-kernel",
    "tile-hoist-addresses",
    "tile-finish-kernels",
)
_ORDER = {
    "cuda": (
        *_PLACING,
        "tile-infer-layout",
        "tile-settle-accumulators",
        "tile-split-reductions",
        *_OVERLAPPING,
        "tile-lower-to-nvgpu",
    ),
    "ascend": (
        *_PLACING[:-2],
        "tile-expand-folds",
        "tile-split-live-ranges",
        "tile-fold-epilogue",
        "tile-place",
        "tile-batch-loads",
        "tile-stage-memrefs",
        "tile-batch-rows",
        "tile-split-rows",
        "tile-legalize-copies",
        "tile-infer-layout",
        "tile-vectorize",
        *_OVERLAPPING,
        "tile-lower-to-ascend",
    ),
}


@dataclass(frozen=True)
class LowerToNvgpu(PassGroup):
    """Turns a partitioned launch into a kernel: the passes from tile-drain-wgmma to tile-finish-kernels."""

    name = "tile-lower-to-nvgpu"

    def steps(self) -> tuple[ModulePass, ...]:
        return tuple(_load(name)() for name in _TO_NVGPU)


def _load(name: str) -> type[ModulePass]:
    module, _, attribute = _HOMES[name].partition(":")
    found: type[ModulePass] = getattr(import_module(f"tilemlir.{module}"), attribute)
    return found


PASSES: Mapping[str, Callable[[], type[ModulePass]]] = {name: partial(_load, name) for name in _HOMES}


def standard_pipeline(target: str) -> tuple[ModulePass, ...]:
    from tilemlir.transforms.base import SetTarget

    return SetTarget(target), *(_load(name)() for name in _ORDER[find_target(target).family])


def emit_source(module: ModuleOp) -> str:
    """The CUDA C++ or Ascend C of a lowered module."""
    source: str = import_module(f"tilemlir.lowering.{target_of(module).family}.emit.source").emit_source(module)
    return source

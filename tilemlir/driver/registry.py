"""Every pass by its name: ours, three of xDSL's, and those of a user's plugin. Each is imported on first use."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from xdsl.passes import ModulePass

from tilemlir.diagnostics import CompileError, debugging
from tilemlir.driver.passes import PassGroup, summary_of

Registry = Mapping[str, Callable[[], type[ModulePass]]]

_XDSL_HOMES = {
    "canonicalize": "canonicalize:CanonicalizePass",
    "cse": "common_subexpression_elimination:CommonSubexpressionElimination",
    "dce": "dead_code_elimination:DeadCodeElimination",
}
_XDSL_PURPOSES = {
    "canonicalize": "Applies each op's canonicalisation patterns.",
    "cse": "Merges ops that compute the same value.",
    "dce": "Drops ops that have no effect and no user.",
}
_HOMES = {
    "tile-set-target": "transforms.base:SetTarget",
    "tile-from-linalg": "from_linalg:FromLinalg",
    "tile-legalize-types": "transforms.legalize_types:LegalizeTypes",
    "tile-normalise-loops": "transforms.normalise_loops:NormaliseLoops",
    "tile-expand-threads": "lowering.ascend.passes.expand_threads:ExpandThreads",
    "tile-isolate-effects": "lowering.cuda.passes.isolate_effects:IsolateEffects",
    "tile-expand-effects": "lowering.ascend.passes.expand_effects:ExpandEffects",
    "tile-specialise": "transforms.specialise:Specialise",
    "tile-normalise-indices": "transforms.normalise_indices:NormaliseIndices",
    "tile-simplify": "transforms.simplify:Simplify",
    "tile-split-live-ranges": "transforms.split_live_ranges:SplitLiveRanges",
    "tile-expand-scales": "transforms.scales:ExpandScales",
    "tile-place": "transforms.place:Place",
    "tile-batch-loads": "lowering.ascend.passes.batch_loads:BatchLoads",
    "tile-infer-layout": "transforms.infer_layout:InferLayout",
    "tile-schedule": "transforms.schedule:Schedule",
    "tile-pipeline": "transforms.pipeline:Pipeline",
    "tile-plan-memory": "transforms.plan_memory:PlanMemory",
    "tile-insert-sync": "transforms.insert_sync:InsertSync",
    "tile-place-async": "lowering.cuda.passes.roles:PlaceAsync",
    "tile-sync-roles": "lowering.cuda.passes.roles:SyncRoles",
    "tile-peel": "transforms.peel:Peel",
    "tile-partition": "transforms.partition:Partition",
    "tile-version-masks": "lowering.cuda.passes.version_masks:VersionMasks",
    "tile-isolate-loads": "lowering.cuda.passes.isolate_loads:IsolateLoads",
    "tile-coalesce": "lowering.cuda.passes.coalesce:Coalesce",
    "tile-settle-accumulators": "lowering.cuda.passes.settle_accumulators:SettleAccumulators",
    "tile-split-gemms": "lowering.cuda.passes.split_gemms:SplitGemms",
    "tile-register-operands": "lowering.cuda.passes.register_operands:RegisterOperands",
    "tile-overlap-gemms": "lowering.cuda.passes.overlapping:OverlapGemms",
    "tile-split-reductions": "lowering.cuda.passes.split_reductions:SplitReductions",
    "tile-lower-to-nvgpu": "driver.registry:LowerToNvgpu",
    "tile-drain-wgmma": "lowering.cuda.passes.draining:DrainWgmma",
    "tile-split-prefetch-loops": "lowering.cuda.passes.prefetch:SplitPrefetchLoops",
    "tile-convert-to-nvgpu": "lowering.cuda.passes.lower:ConvertToNvgpu",
    "tile-narrow-indices": "lowering.cuda.passes.narrowing:NarrowIndices",
    "tile-tidy-kernel": "lowering.cuda.passes.tidying:TidyKernel",
    "tile-hoist-addresses": "lowering.cuda.passes.hoisting:HoistAddresses",
    "tile-finish-kernels": "lowering.cuda.passes.finishing:FinishKernels",
    "tile-load-fractals": "lowering.ascend.passes.load_fractals:LoadFractals",
    "tile-take-scales": "lowering.ascend.passes.block_scales:TakeScales",
    "tile-attach-scales": "lowering.ascend.passes.block_scales:AttachScales",
    "tile-fold-epilogue": "lowering.ascend.passes.fold_epilogue:FoldEpilogue",
    "tile-expand-folds": "lowering.ascend.passes.expand_folds:ExpandFolds",
    "tile-stage-memrefs": "lowering.ascend.passes.stage_memrefs:StageMemrefs",
    "tile-batch-rows": "lowering.ascend.passes.batch_rows:BatchRows",
    "tile-split-rows": "lowering.ascend.passes.split_rows:SplitRows",
    "tile-expand-sorts": "lowering.ascend.passes.expand_sorts:ExpandSorts",
    "tile-legalize-copies": "lowering.ascend.passes.legalize_copies:LegalizeCopies",
    "tile-vectorize": "lowering.ascend.passes.vectorize:Vectorize",
    "tile-lower-to-ascend": "lowering.ascend.passes.lower:LowerToAscend",
}
_TO_NVGPU = (
    "tile-drain-wgmma",
    "tile-split-prefetch-loops",
    "tile-convert-to-nvgpu",
    "tile-narrow-indices",
    "tile-tidy-kernel",
    "tile-hoist-addresses",
    "tile-finish-kernels",
)


def _load(package: str, home: str) -> type[ModulePass]:
    module, _, attribute = home.partition(":")
    found: type[ModulePass] = getattr(import_module(f"{package}.{module}"), attribute)
    return found


XDSL_PASSES: Registry = {name: partial(_load, "xdsl.transforms", home) for name, home in _XDSL_HOMES.items()}
OWN_PASSES: Registry = {name: partial(_load, "tilemlir", home) for name, home in _HOMES.items()}
PASSES: Registry = {**XDSL_PASSES, **OWN_PASSES}


def find_pass(name: str, registry: Registry = PASSES) -> type[ModulePass]:
    if name not in registry:
        close = get_close_matches(name, registry, n=1)
        advice = f"did you mean '{close[0]}'?" if close else "tile-opt --list-passes shows them all"
        raise CompileError(f"unknown pass '{name}'; {advice}")
    return registry[name]()


class LowerToNvgpu(PassGroup):
    """Turns a partitioned launch into a kernel: the passes from tile-drain-wgmma to tile-finish-kernels."""

    name = "tile-lower-to-nvgpu"

    def steps(self) -> tuple[ModulePass, ...]:
        return tuple(find_pass(name)() for name in _TO_NVGPU)


def purpose_of(kind: type[ModulePass]) -> str:
    """The first sentence of the class's docstring, or of its file's if `dataclass` made that one up."""
    text = _XDSL_PURPOSES.get(kind.name, kind.__doc__)
    if not text or text.startswith(f"{kind.__name__}("):
        text = sys.modules[kind.__module__].__doc__ or ""
    opening = " ".join(text.strip().partition("\n\n")[0].split()).removeprefix(f"{kind.name}: ")
    return opening[:1].upper() + "".join(opening[1:].partition(". ")[:2]).rstrip()


def with_plugin(registry: Registry, plugin: str) -> Registry:
    """Adds the passes that a Python file or module defines or imports."""
    kinds = [
        kind
        for kind in vars(_import_plugin(plugin)).values()
        if inspect.isclass(kind) and issubclass(kind, ModulePass) and isinstance(getattr(kind, "name", None), str)
    ]
    if not kinds:
        raise CompileError(f"the plugin '{plugin}' holds no pass, which is a subclass of xDSL's ModulePass with a name")
    extended = dict(registry)
    for kind in kinds:
        if inspect.isabstract(kind):
            raise CompileError(f"the pass '{kind.name}' of the plugin '{plugin}' has no method apply")
        if extended.setdefault(kind.name, partial(lambda found: found, kind))() is not kind:
            raise CompileError(f"the plugin '{plugin}' has a pass called '{kind.name}', but that name is taken")
    return extended


def _import_plugin(plugin: str) -> ModuleType:
    path = Path(plugin)
    is_file = path.suffix == ".py"
    if not (path.is_file() if is_file else all(part.isidentifier() for part in plugin.split("."))):
        raise CompileError(f"cannot load the plugin '{plugin}': it is neither a .py file nor the name of a module")
    try:
        if not is_file:
            return import_module(plugin)
        spec = spec_from_file_location(f"<plugin {path.resolve()}>", path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[spec.name] = module_from_spec(spec)  # where dataclasses look its annotations up
        spec.loader.exec_module(module)
        return module
    except (Exception, SystemExit) as error:
        if debugging():
            raise
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f"raised at {frame.filename}:{frame.lineno}" for frame in frames if frame.name == "<module>"]
        raise CompileError(f"cannot load the plugin '{plugin}': {summary_of(error)}", None, lines[-1:]) from error

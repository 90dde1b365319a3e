"""The order of the passes for each target. docs/compiler.md says why each shared one stands where it does.

Of the vendors' own, those that write an op in simpler ones come early, so that every later pass knows the result. Masks
are versioned and loads isolated before live ranges are split, since a tile only gets a ring if each trip plainly fills
all of it. An epilogue is folded before placement, so that it never reaches the vector cores. Passes that need layouts,
or count registers, follow `tile-infer-layout`. All that add tiles or stages precede `tile-schedule`.
"""

from __future__ import annotations

from importlib import import_module

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilemlir.driver.registry import find_pass
from tilemlir.targets import find_target, target_of

_PLACING = (
    "tile-from-linalg",
    "tile-legalize-types",
    "tile-normalise-loops",
    "tile-specialise",
    "tile-normalise-indices",
    "tile-simplify",
    "tile-expand-scales",
    "tile-split-live-ranges",
    "tile-place",
)
_OVERLAPPING = ("tile-schedule", "tile-pipeline", "tile-plan-memory", "tile-insert-sync", "tile-peel", "tile-partition")
_ORDER = {
    "cuda": (
        *_PLACING[:3],
        "tile-isolate-effects",
        *_PLACING[3:-2],
        "tile-version-masks",
        "tile-isolate-loads",
        "tile-place-async",
        "tile-split-live-ranges",
        "tile-split-gemms",
        "tile-register-operands",
        "tile-place",
        "tile-infer-layout",
        "tile-coalesce",
        "tile-settle-accumulators",
        "tile-split-reductions",
        "tile-overlap-gemms",
        *_OVERLAPPING,
        "tile-sync-roles",
        "tile-lower-to-nvgpu",
    ),
    "ascend": (
        *_PLACING[:3],
        "tile-expand-threads",
        "tile-expand-effects",
        *_PLACING[3:-3],
        "tile-take-scales",
        "tile-expand-scales",
        "tile-expand-folds",
        "tile-split-live-ranges",
        "tile-load-fractals",
        "tile-fold-epilogue",
        "tile-place",
        "tile-batch-loads",
        "tile-attach-scales",
        "tile-stage-memrefs",
        "tile-batch-rows",
        "tile-split-rows",
        "tile-expand-sorts",
        "tile-legalize-copies",
        "tile-infer-layout",
        "tile-vectorize",
        *_OVERLAPPING,
        "tile-lower-to-ascend",
    ),
}


def standard_pipeline(target: str) -> tuple[ModulePass, ...]:
    from tilemlir.transforms.base import SetTarget

    return SetTarget(target), *(find_pass(name)() for name in _ORDER[find_target(target).family])


def emit_source(module: ModuleOp) -> str:
    """The CUDA C++ or Ascend C of a lowered module."""
    source: str = import_module(f"tilemlir.lowering.{target_of(module).family}.emit.source").emit_source(module)
    return source

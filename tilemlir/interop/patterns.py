"""The rewrite patterns that another xDSL toolchain can apply. docs/embedding.md says what each needs."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from tilemlir.dialects.tile import marks
from tilemlir.transforms.grid import flatten_grid
from tilemlir.transforms.insert_sync import plan_sync
from tilemlir.transforms.insert_sync.materialise import MaterialiseSync
from tilemlir.transforms.peel import PeelLastTrip, PeelStages
from tilemlir.transforms.pipeline import ExpandPipelinedLoop, MultiBufferTile
from tilemlir.transforms.plan_memory import PlanMemory
from tilemlir.transforms.simplify import FoldFillIntoGemm, FuseParallels

__all__ = [
    "ExpandPipelinedLoop", "FoldFillIntoGemm", "FuseParallels", "MaterialiseSync", "MultiBufferTile", "PeelLastTrip",
    "PeelStages", "PlanMemory", "flatten_grid", "plan_sync", "record_passes",
]  # fmt: skip


def record_passes(module: ModuleOp, *names: str) -> None:
    """Says that the work of these passes is done, so that they do not run and those that need them may."""
    marks.PASSED.set(module, " ".join([*marks.PASSED.of(module).split(), *names]))

"""Gives one thread what a block does once, and puts the tiles of atomics where all threads reach them.

%old = tile.atomic(%N, %c0, %one) ...      tile.parallel (%only) in (1) {
                                     ->      %0 = tile.atomic(%N, %c0, %one) ...
                                             tile.store %0, %old_shared[%only] }
                                           %old = tile.load %old_shared[%c0]
"""

from __future__ import annotations

from tilemlir.analysis.accesses import memory_of, root_of, statement_of
from tilemlir.dialects.tile import BufType, LaunchOp, LoadOp, StoreOp, buf_type
from tilemlir.dialects.tile.effects import AtomicOp, EffectOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.views import derived_name, retype


class IsolateEffects(LaunchPass):
    """Gives one thread each assertion, print or atomic of a whole block, and shares its result."""

    name = "tile-isolate-effects"
    FAMILY = "cuda"
    CLEANS = False

    def run(self, launch: LaunchOp, target: Target) -> None:
        for op in ops_of(launch, EffectOp):
            if isinstance(op, AtomicOp) and memory_of(op.holder) == "fragment":
                retype(root_of(op.holder), buf_type(root_of(op.holder)).with_scope("shared").with_layout(None))
            if statement_of(op) is op:
                _isolate(op)


def _isolate(op: EffectOp) -> None:
    b = Builder.before(op)
    used = [result for result in op.results if result.first_use is not None]
    cells = [b.alloc(BufType([1], result.type, "shared"), derived_name(result, "shared")) for result in used]
    with b.parallel([1]) as point:
        for cell, result in zip(cells, b.add(op.clone()).results, strict=False):
            b.add(StoreOp(result, cell, point))
    for cell, result in zip(cells, used, strict=True):
        result.replace_all_uses_with(b.result(LoadOp(cell, [b.index(0).value]), result.name_hint))
    erase(op)

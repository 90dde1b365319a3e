"""Leaves assertions and the atomics of tiles to the scalar unit, which runs the points of an atomic's loop in turn.

    tile.parallel (%i) in (64) {                              scf.for %i = 0 to 64 {
      %old = tile.atomic(%t, %j, %x) {kind = "max"} }   ->      %old = tile.load %t[%j]
                                                                tile.store max(%old, %x), %t[%j] }

On a memref there is only the add that the copy engine has, which gives no result. A point whose assertion
fails only notes that in a tile, and the scalar unit looks at the tile's maximum after the loop.
"""

from __future__ import annotations

import math

from xdsl.dialects import arith
from xdsl.dialects.builtin import MemRefType, i32
from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import statement_of
from tilemlir.diagnostics import CompileError, name_of, remark
from tilemlir.dialects.tile import BufType, FillOp, LaunchOp, LoadOp, ParallelOp, ReduceOp, StoreOp
from tilemlir.dialects.tile.effects import AssertOp, AtomicOp, EffectOp, MemoryFenceOp, PrintOp
from tilemlir.dialects.tile.foreign import CallOp, LoadAtOp, StoreAtOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, is_float
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.threads.uniformity import in_turn

_MOST_NOTED = 2048
"""Points, each of which takes 4 bytes of UB. A larger loop runs on the scalar unit, and needs none."""
_ON_FLOATS = {"add": arith.AddfOp, "max": arith.MaxnumfOp, "min": arith.MinnumfOp}
_SIGNED = {"add": arith.AddiOp, "max": arith.MaxSIOp, "min": arith.MinSIOp}
_SIGNED |= {"and": arith.AndIOp, "or": arith.OrIOp, "xor": arith.XOrIOp}
_UNSIGNED = {**_SIGNED, "max": arith.MaxUIOp, "min": arith.MinUIOp}
_SECOND_LAUNCH = "store each block's part, and combine the parts in a second launch"
_REFUSALS: dict[type[EffectOp], str] = {
    CallOp: "cannot call C; use the language's own maths, or edit kernel.source and use kernel.with_source",
    **dict.fromkeys(
        (LoadAtOp, StoreAtOp), "cannot follow a pointer; pass the tensors as arguments, or stack them in one"
    ),
    PrintOp: "cannot print; use tilemlir.interpret, or store the values in a tensor",
    MemoryFenceOp: f"has no fences, which a memory order other than 'relaxed' needs; {_SECOND_LAUNCH}",
}


class ExpandEffects(LaunchPass):
    """Leaves assertions and the atomics of tiles to the scalar unit, and refuses what the chip has not."""

    name = "tile-expand-effects"
    FAMILY = "ascend"

    def run(self, launch: LaunchOp, target: Target) -> None:
        for parallel in ops_of(launch, ParallelOp):
            checks = ops_of(parallel, AssertOp)
            if checks and checks == ops_of(parallel, EffectOp) and math.prod(parallel.extents) <= _MOST_NOTED:
                _assert_afterwards(parallel, checks)
        for op in ops_of(launch, EffectOp):
            if not isinstance(op, AssertOp | AtomicOp):
                raise CompileError(f"a kernel for {target.name} {_REFUSALS[type(op)]}", op)
            if isinstance(op, AtomicOp) and isinstance(op.holder.type, MemRefType):
                _add_to_memref(op, target)
                continue
            if isinstance(loop := statement_of(op), ParallelOp):
                remark(op, f"the points run one after another on the scalar unit, for this {op.name}")
                in_turn(loop)
            if isinstance(op, AtomicOp):
                _update_tile(op)


def _assert_afterwards(parallel: ParallelOp, checks: list[AssertOp]) -> None:
    """The earlier assertions get the greater numbers, since one that fails often makes later ones fail too."""
    before, after, shape = Builder.before(parallel), Builder.after(parallel), parallel.extents
    worst = failed = before.alloc(BufType(shape, i32, "shared"), "failed")
    before.add(FillOp(before.constant(0, i32), failed))
    for axis in reversed(range(len(shape))):
        whole, worst = worst, after.alloc(BufType(shape[:axis] or [1], i32, "shared"), "failed")
        after.add(ReduceOp("max", whole, worst, axis))
    found = after.wrap(after.result(LoadOp(worst, [after.index(0).value])))
    for number, check in enumerate(reversed(checks), 1):
        b, after.origin = Builder.before(check), check
        noted = b.select(b.wrap(check.condition), b.constant(0, i32), b.constant(number, i32))
        b.add(StoreOp(b.wrap(b.result(LoadOp(failed, parallel.indices))).max(noted).value, failed, parallel.indices))
        after.add(AssertOp(found.ne(number).value, message=check.message or None))
        erase(check)


def _add_to_memref(op: AtomicOp, target: Target) -> None:
    if op.kind != "add" or op.results[0].first_use is not None:
        problem = f"on {target.name}, the only atomic on a memref such as {name_of(op.holder)} is an add with no result"
        raise CompileError(problem, op, [f"use a tile within a block; otherwise {_SECOND_LAUNCH}"])
    Builder.before(op).add(StoreOp(op.values[0], op.holder, op.indices, add=True))
    erase(op)


def _update_tile(op: AtomicOp) -> None:
    b, new = Builder.before(op), list[SSAValue](op.values)
    if op.old is not None:
        op.old.replace_all_uses_with(old := b.result(LoadOp(op.holder, op.indices), op.old.name_hint))
        rules = _ON_FLOATS if is_float(old.type) else _UNSIGNED if op.unsigned else _SIGNED
        new = [b.result(rules[op.kind](old, *new))] if op.kind in rules else new
    for value in new:
        b.add(StoreOp(value, op.holder, op.indices))
    erase(op)

"""Trims the bounds checks of the cp.async copies in a skewed loop, which otherwise crowd its products."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.hazards import is_guard
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import engines_under, statements
from tilemlir.builder import Builder
from tilemlir.dialects.tile import CopyOp, GemmOp, LaunchOp, marks, shape_of
from tilemlir.dialects.tile.plain import int_attribute
from tilemlir.transforms.cleanup import erase


@dataclass(frozen=True)
class Prefetch:
    wanted: SSAValue | None = None
    """If this is false the copy only writes zeros, which lets ptxas spread it among the products as no branch does."""
    inside: frozenset[int] = frozenset()
    """The dimensions of the memref along which its window needs no check."""


def simplify_prefetches(launch: LaunchOp) -> dict[Operation, Prefetch]:
    found: dict[Operation, Prefetch] = {}
    for loop in [op for op in launch.walk() if isinstance(op, scf.ForOp) and marks.SKEW in op.attributes]:
        _split_interior(loop, Ranges(launch), found)
    for guard in [guard for op in launch.walk() if isinstance(op, scf.ForOp) for guard in _guards(op)]:
        for copy in statements(guard):
            found.setdefault(copy, Prefetch(guard.cond))
        erase(guard.true_region.block.ops.last or guard)
        Rewriter.inline_block(guard.true_region.block, InsertPoint.before(guard))
        erase(guard)
    return found


def _guards(loop: scf.ForOp) -> list[scf.IfOp]:
    guards = (op for op in loop.body.block.ops if isinstance(op, scf.IfOp) and is_guard(op))
    return [guard for guard in guards if engines_under(guard) == ["cp_async"]]


def _split_interior(loop: scf.ForOp, ranges: Ranges, found: dict[Operation, Prefetch]) -> None:
    """The trips whose windows end inside their memrefs get a loop of their own. The rest drain it."""
    counter, guards = loop.body.block.args[0], _guards(loop)
    if not any(isinstance(op, GemmOp) for op in loop.walk()) or ranges[counter].low < 0 or not guards:
        return
    copies = [op for guard in guards for op in statements(guard) if isinstance(op, CopyOp)]
    if any(int_attribute(guard, marks.GUARD) for guard in guards) or not all(counter in op.offsets for op in copies):
        return
    b = Builder.before(loop)
    start, step = b.wrap(loop.lb), b.wrap(loop.step)
    end = b.wrap(loop.ub) - step * int_attribute(loop, marks.SKEW)
    moving = [frozenset(dim for dim, offset in enumerate(op.offsets) if offset is counter) for op in copies]
    for op, dims in zip(copies, moving, strict=True):
        lengths = dict(zip(op.window_dims, shape_of(op.tile), strict=True))
        for dim in dims:
            end = end.min(b.size(op.source, dim) - (lengths.get(dim, 1) - 1))
    split = (start + (end - start + step - 1).max(0) // step * step).named("interior_end").value
    interior = b.add(loop.clone())
    interior.operands[1], loop.operands[0] = split, split
    clones = (op for guard in _guards(interior) for op in statements(guard) if isinstance(op, CopyOp))
    found.update({op: Prefetch(inside=dims) for op, dims in zip(clones, moving, strict=True)})

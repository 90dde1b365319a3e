"""Trims the bounds checks of the cp.async copies in a skewed loop, which otherwise crowd its products."""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import Operation

from tilemlir.analysis.hazards import is_guard
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import engines_under, statements
from tilemlir.builder import Builder
from tilemlir.dialects.tile import CopyOp, GemmOp, LaunchOp, marks, shape_of
from tilemlir.dialects.tile.plain import int_attribute


def simplify_prefetches(launch: LaunchOp) -> dict[Operation, frozenset[int]]:
    """Returns, for the copies that it could help, the memref's dimensions along which they need no check."""
    found: dict[Operation, frozenset[int]] = {}
    for loop in [op for op in launch.walk() if isinstance(op, scf.ForOp) and marks.SKEW in op.attributes]:
        _split_interior(loop, Ranges(launch), found)
    return found


def _guards(loop: scf.ForOp) -> list[scf.IfOp]:
    guards = (op for op in loop.body.block.ops if isinstance(op, scf.IfOp) and is_guard(op))
    return [guard for guard in guards if engines_under(guard) == ["cp_async"]]


def _split_interior(loop: scf.ForOp, ranges: Ranges, found: dict[Operation, frozenset[int]]) -> None:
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
    found.update(zip(clones, moving, strict=True))
    for guard in _guards(interior):  # without the branch, ptxas can spread the copies among the products
        guard.operands[0] = Builder.before(guard).true.value

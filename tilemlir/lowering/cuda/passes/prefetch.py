"""Trims the bounds checks and branches of a loop that is pipelined for cp.async, which otherwise crowd its gemms.

scf.for %k = %c0 to %end {                  scf.for %k = %c0 to %interior_end {
  scf.if %more { tile.copy %X[%k] ... }       tile.copy %X[%k] ... {tile.in_bounds = array<i64: 0>}
  tile.gemm ...                        ->     tile.gemm ...
}                                           }
                                            scf.for %k = %interior_end to %end { the old body }
"""

from __future__ import annotations

from collections import Counter

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i1
from xdsl.ir import SSAValue

from tilemlir.analysis.affine import Terms, linear_terms
from tilemlir.analysis.hazards import is_guard
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import engines_under, statements
from tilemlir.dialects.tile import CopyOp, GemmOp, LaunchOp, constant_int, marks, shape_of
from tilemlir.dialects.tile.traits import ops_of, predicate_of
from tilemlir.ir.builder import Builder, index
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass

# What a comparison gives if its left side is the smaller, and if it is the greater.
_OUTCOMES = {"eq": (0, 0), "ne": (1, 1), "slt": (1, 0), "sle": (1, 0), "sgt": (0, 1), "sge": (0, 1)}


class SplitPrefetchLoops(LaunchPass):
    """Gives the trips of a cp.async pipeline that need no guard or bounds check a loop of their own."""

    name = "tile-split-prefetch-loops"
    FAMILY = "cuda"
    AFTER = "tile-partition"
    CLEANS = False
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        for loop in [op for op in ops_of(launch, scf.ForOp) if marks.SKEW.is_on(op)]:
            _split_interior(loop, Ranges(launch))


def _guards(loop: scf.ForOp) -> list[scf.IfOp]:
    guards = (op for op in loop.body.block.ops if isinstance(op, scf.IfOp) and is_guard(op))
    return [guard for guard in guards if engines_under(guard) == ["cp_async"]]


def _moving_offsets(copy: CopyOp, loop: scf.ForOp) -> dict[int, Terms]:
    """Those that grow evenly with the counter, by their dimensions."""
    counter, found = loop.body.block.args[0], dict(enumerate(map(linear_terms, copy.offsets)))
    return {
        dim: terms
        for dim, terms in found.items()
        if terms.get(counter, 0) > 0 and [term for term in terms if term and loop.is_ancestor(term.owner)] == [counter]
    }


def _split_interior(loop: scf.ForOp, ranges: Ranges) -> None:
    """The trips whose windows end inside their memrefs get a loop of their own. The rest drain it."""
    counter, guards = loop.body.block.args[0], _guards(loop)
    if not ops_of(loop, GemmOp) or ranges[counter].low < 0 or not guards:
        return
    copies = [op for guard in guards for op in statements(guard) if isinstance(op, CopyOp)]
    moving = [_moving_offsets(op, loop) for op in copies]
    if any(marks.GUARD.of(guard) for guard in guards) or not all(moving):
        return
    b = Builder.before(loop)
    start, step = b.wrap(loop.lb), b.wrap(loop.step)
    end = b.wrap(loop.ub) - step * marks.SKEW.of(loop)
    for op, dims in zip(copies, moving, strict=True):
        lengths = dict(zip(op.window_dims, shape_of(op.tile), strict=True))
        for dim, terms in dims.items():
            pace = terms.pop(counter)
            room = b.size(op.source, dim) - (b.sum(terms) + (lengths.get(dim, 1) - pace))
            end = end.min(room if pace == 1 else room.max(0) // pace)
    split = (start + (end - start + step - 1).max(0) // step * step).named("interior_end").value
    interior = b.add(loop.clone())
    _settle_tests(interior)
    interior.operands[1], loop.operands[0] = split, split
    clones = (op for guard in _guards(interior) for op in statements(guard) if isinstance(op, CopyOp))
    for op, dims in zip(clones, moving, strict=True):
        marks.IN_BOUNDS.set(op, sorted(dims))
    for guard in _guards(interior):  # without the branch, ptxas can spread the copies among the gemms
        guard.operands[0] = Builder.before(guard).true.value


def _settle_tests(interior: scf.ForOp) -> None:
    """The late stages never reach their last trip here, so what singles it out, such as a causal mask, drops out."""
    if not (step := constant_int(interior.step)):
        return
    # In each trip this sum, of the old end less the counter, is above 0.
    left = Counter(linear_terms(interior.ub))
    left.subtract({interior.body.block.args[0]: 1, None: step * marks.SKEW.of(interior)})

    def is_less(one: SSAValue, other: SSAValue) -> bool:
        room = Counter(linear_terms(other, one))
        room.subtract(left)
        return room.pop(None, 0) >= 0 and not any(room.values())

    for op in [op for op in interior.walk() if isinstance(op, arith.CmpiOp) and op.lhs.type == index]:
        outcomes = _OUTCOMES.get(predicate_of(op))
        if outcomes and ((greater := is_less(op.rhs, op.lhs)) or is_less(op.lhs, op.rhs)):
            op.result.replace_all_uses_with(Builder.before(op).constant(outcomes[greater], i1))

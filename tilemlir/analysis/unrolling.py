"""Which values become constants once loops are unrolled."""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import BlockArgument, SSAValue

from tilemlir.dialects.tile import constant_int, marks
from tilemlir.dialects.tile.traits import is_arithmetic


def counted_loops(value: SSAValue) -> set[scf.ForOp] | None:
    """The loops of constant bounds from whose counters `value` is computed; None if it needs anything else."""
    loops, seen, pending = set(), {value}, [value]
    while pending:
        if isinstance(term := pending.pop(), BlockArgument):
            loop = term.block.parent_op()
            if not isinstance(loop, scf.ForOp) or term.index or None in map(constant_int, loop.operands[:3]):
                return None
            loops.add(loop)
        elif is_arithmetic(op := term.owner):  # type: ignore[arg-type]
            pending += [operand for operand in op.operands if operand not in seen]  # type: ignore[union-attr]
            seen.update(pending)
        else:
            return None
    return loops


def is_known_when_unrolled(value: SSAValue) -> bool:
    return (loops := counted_loops(value)) is not None and all(map(marks.UNROLL.is_on, loops))

"""Small rewrites that make the emitted text easier to read. The C++ compiler would do most of them anyway.

scf.if %c { A }; scf.if %c { B }   ->   scf.if %c { A; B }
(%x * 4) * 8                       ->   %x * 32
not (%x < %y)                      ->   %x >= %y
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.dialects.nvgpu_ext import ElectOp
from tilemlir.dialects.tile import LaunchOp, constant_int
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import NO_WRAP, Builder, Int, index
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase

_OPPOSITES = {"eq": "ne", "slt": "sge", "sle": "sgt", "ult": "uge", "ule": "ugt"}
_OPPOSITES |= {other: one for one, other in _OPPOSITES.items()}


@dataclass(frozen=True)
class TidyKernel(LaunchPass):
    """Joins equal branches and folds constant factors, so that the emitted text is easier to read."""

    name = "tile-tidy-kernel"
    FAMILY: ClassVar = "cuda"
    AFTER: ClassVar = "tile-convert-to-nvgpu"

    def run(self, launch: LaunchOp, target: Target) -> None:
        for op in ops_of(launch, scf.IfOp, arith.MuliOp, arith.ShRSIOp, arith.XOrIOp):
            if isinstance(op, scf.IfOp):
                _join_previous(op)
            elif (simpler := _simplified(op)) is not None:
                if op.results[0].name_hint:
                    simpler.named(op.results[0].name_hint)
                op.results[0].replace_all_uses_with(simpler.value)


def _scaled(value: SSAValue) -> tuple[SSAValue, int] | None:
    """`x` and `c` if the value is a nameless `x * c` that cannot wrap."""
    op = value.owner
    if not isinstance(op, arith.MuliOp) or value.name_hint or not (value.type == index or op.overflow_flags == NO_WRAP):
        return None
    factor = constant_int(op.rhs)
    return (op.lhs, factor) if factor and 0 < factor < 2**20 else None


def _simplified(op: Operation) -> Int | None:
    if not isinstance(op, arith.MuliOp | arith.ShRSIOp | arith.XOrIOp) or (constant := constant_int(op.rhs)) is None:
        return None
    b, inner, test = Builder.before(op), _scaled(op.lhs), op.lhs.owner
    if isinstance(op, arith.XOrIOp):
        if not constant or not isinstance(test, arith.CmpiOp):
            return None
        predicate = arith.CMPI_COMPARISON_OPERATIONS[test.predicate.value.data]
        return b.wrap(b.result(arith.CmpiOp(test.lhs, test.rhs, _OPPOSITES[predicate])))
    if inner is None or not 0 < constant < 2**10:
        return None
    if isinstance(op, arith.MuliOp):
        return (
            b.wrap(inner[0]) * (inner[1] * constant)
            if op.result.type == index or op.overflow_flags == NO_WRAP
            else None
        )
    return None if inner[1] % 2**constant else b.wrap(inner[0]) * (inner[1] >> constant)


def _is_plain(op: Operation | None) -> bool:
    return isinstance(op, scf.IfOp) and not op.results and not op.false_region.blocks


def _join_previous(branch: scf.IfOp) -> None:
    """Two neighbouring branches that one thread takes become one."""
    election = branch.prev_op if isinstance(branch.prev_op, ElectOp) else None
    earlier = (election or branch).prev_op
    if not _is_plain(branch) or not _is_plain(earlier):
        return
    assert isinstance(earlier, scf.IfOp)
    if election is None:
        same = earlier.cond is branch.cond
    else:
        same = isinstance(earlier.cond.owner, ElectOp) and election.result.get_user_of_unique_use() is branch
    if same:
        body, end = branch.true_region.block, earlier.true_region.block.last_op
        assert body.last_op is not None and end is not None
        erase(body.last_op)
        Rewriter.inline_block(body, InsertPoint.before(end))
        erase(branch)
        if election is not None:
            erase(election)

"""Hands an accumulator from Mmad to Fixpipe and back fractal by fractal, where L0C holds only one buffer of it.

Fixpipe then starts with a block's last gemm, and the next block's first gemm starts with Fixpipe. The unit flags
take the place of the flags between M and FIX, but order nothing except the accumulator. So they are used only where
those flags can have served nothing else: FIX does that one copy, to a memref with no other access.

Fixpipe must take every fractal that Mmad wrote. A block at a ragged edge goes without, and waits in full instead.
"""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.accesses import accesses, memory_of, root_of, users
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import inputs_in
from tilemlir.analysis.structure import ancestor_in, block_of, engine_of, in_order, owner_of, statements
from tilemlir.dialects.ascend.cube import KEEP_UNIT_FLAGS, TURN_UNIT_FLAGS
from tilemlir.dialects.ascend.flags import SetFlagOp, WaitFlagOp
from tilemlir.dialects.tile import AllocOp, CopyOp, GemmOp, LaunchOp, marks, shape_of
from tilemlir.dialects.tile.sync import ChannelOp
from tilemlir.dialects.tile.traits import enclosing_ops
from tilemlir.ir.builder import Builder, Int, index
from tilemlir.lowering.ascend.select.windows import either, window_of
from tilemlir.targets.description import Target
from tilemlir.transforms.cleanup import erase, is_scalar_math

_M, _FIX = "cube.m", "cube.fix"
# Tiles of bytes are padded to this many columns, and Fixpipe would leave the padding unread.
_WHOLE = 32
_LONGEST_PITCH = 2**32 - 1


def use_unit_flags(launch: LaunchOp, target: Target) -> dict[Operation, SSAValue]:
    """Returns the `unitFlag` of each gemm and of the copy."""
    copy, channels = _only_store(launch, target), _channels_of_fix(launch)
    if copy is None or not channels:
        return {}
    home, ranges = block_of(copy), Ranges(launch)
    uses = set(users(copy.source))
    gemms = [op for op in statements(owner_of(home)) if op in uses and op is not copy]
    *holders, end = in_order(home, uses)
    window = inputs_in(home, copy, {copy.source})
    if end is not copy or not gemms or not all(map(is_scalar_math, window)):
        return {}
    if (loops := _sure_loops(gemms[-1], home, ranges)) is None:
        return {}
    for op in window:
        if holders[0].is_before_in_block(op):
            Rewriter.insert_op(home.detach_op(op), InsertPoint.before(holders[0]))
    for channel in channels:
        for op in (*(use.operation for use in list(channel.result.uses)), channel):
            erase(op)
    b = Builder.before(holders[0])
    whole = _is_whole(b, copy, ranges).named("unit_flags")
    ragged = (whole ^ b.true).named("ragged")
    keep, turn = (either(b, whole, b.int32(mode), b.int32(0)) for mode in (KEEP_UNIT_FLAGS, TURN_UNIT_FLAGS))
    for at, event in ((b, "FIX_M"), (Builder.before(copy), "M_FIX"), (Builder.after(copy), "FIX_M")):
        with at.when(ragged):
            for flag in (SetFlagOp, WaitFlagOp):
                at.add(flag(at.int32(0).value, event=event))
    b = Builder.before(gemms[-1])
    is_last = b.true
    for loop in loops:
        is_last &= b.wrap(loop.body.block.args[0]) + loop.step >= loop.ub
    modes = dict.fromkeys(gemms, keep.value)
    return {**modes, gemms[-1]: either(b, is_last, turn, keep).value, copy: turn.value}


def _only_store(launch: LaunchOp, target: Target) -> CopyOp | None:
    """All that FIX does, if that is to store the one accumulator of a persistent block."""
    ops = list(statements(launch))
    tiles = [op.result for op in ops if isinstance(op, AllocOp) and memory_of(op.result) == "l0c"]
    match [op for op in ops if engine_of(op) == _FIX]:
        case [CopyOp() as copy] if [copy.source] == tiles and copy.memref is not None:
            pass
        case _:
            return None
    shape = shape_of(copy.source)
    if (
        len(shape) != 2
        or any(size % _WHOLE for size in shape)
        or shape[0] * shape[1] < target.matrix_units[0].chains_from
    ):
        return None
    if not marks.BLOCKS.is_on(owner_of(block_of(copy))) or copy.source.owner.parent is not copy.parent:
        return None
    if any(isinstance(op, GemmOp) and op.c is not copy.source for op in ops):
        return None
    others = (access.op for access in accesses(launch) if root_of(access.view) is copy.memref)
    return copy if all(op is copy for op in others) else None


def _channels_of_fix(launch: LaunchOp) -> list[ChannelOp]:
    """If they are one from M and one back."""
    ends = {op: (op.source, op.dest) for op in launch.body.block.ops if isinstance(op, ChannelOp)}
    found = [op for op, pair in ends.items() if _FIX in pair]
    return found if sorted(ends[op] for op in found) == [(_FIX, _M), (_M, _FIX)] else []


def _sure_loops(gemm: Operation, home: Block, ranges: Ranges) -> list[scf.ForOp] | None:
    """Those around `gemm` within `home`, if it is sure to run in the last trip of them all."""
    loops, top = [], ancestor_in(home, gemm)
    for op in enclosing_ops(gemm):
        if not top.is_ancestor(op):
            break
        if not isinstance(op, scf.ForOp) or op.lb.type != index or not ranges.has_trips(op):
            return None
        loops.append(op)
    return loops


def _is_whole(b: Builder, copy: CopyOp, ranges: Ranges) -> Int:
    """Whether the copy is one call for the whole tile."""
    window = window_of(b, copy, ranges)
    rows, columns = window.rows, window.columns
    inside = rows.count.eq(rows.extent) & columns.count.eq(columns.extent)
    return inside & (rows.stride >= columns.extent) & (rows.stride <= _LONGEST_PITCH)

"""Cuts a launch in two at a barrier of the whole grid. What is still needed passes through a scratch tensor.

    tile.launch (%b) {                     tile.launch (%b) { ...; tile.copy %t to %saved[%b, 0] }
      ...; barrier; use %t }         ->    tile.launch (%b) { tile.copy %saved[%b, 0] to %t; use %t }

Unlike a barrier within one launch, this does not need all blocks to be on the chip at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.analysis.scalars import defining_ops
from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile import AllocOp, BufType, CopyOp, FillOp, LaunchOp, LoadOp, SliceOp, StoreOp, buf_type
from tilemlir.dialects.tile.operands import scalar_type_of
from tilemlir.dialects.tile.traits import is_arithmetic
from tilemlir.ir.builder import Builder, index, named
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.threads.uniformity import ThreadCode, each_element

NewTensor = Callable[[Sequence[int], Attribute], SSAValue]
"""Makes one with the grid's dimensions, and then these."""


def split_at(barrier: Operation, launch: LaunchOp, code: ThreadCode, new_tensor: NewTensor) -> LaunchOp:
    """Returns the second launch."""
    if barrier.parent_op() is not launch:
        raise CompileError(
            "a barrier of the whole grid cannot stand in a loop or a branch, or after a thread may have returned",
            barrier,
            ["loop over T.unroll, or put the loop around T.Kernel and end that where the blocks must meet"],
        )
    second = Builder.after(launch).add(LaunchOp(launch.grid))
    end = Builder.at_end(second.body.block, barrier).point
    while (op := barrier.next_op) is not None and op.next_op is not None:
        Rewriter.insert_op(launch.body.block.detach_op(op), end)
    save, restore = Builder.before(barrier), Builder.at_start(second.body.block, barrier)
    users = list(second.walk())[1:]
    needed = [value for op in users for value in op.operands if launch.is_ancestor(value.owner)]
    same: dict[SSAValue, SSAValue] = dict(zip(launch.block_ids, second.block_ids, strict=True))

    def is_given(value: SSAValue) -> bool:
        op = value.owner
        if not isinstance(op, Operation) or not launch.is_ancestor(op):
            return True
        if is_arithmetic(op) or isinstance(op, SliceOp):
            return False
        if value not in same:
            carry = _carry_tile if isinstance(value.type, BufType) else _carry_scalar
            same[value] = carry(value, (save, launch), (restore, second), code, new_tensor)
        return True

    Rewriter.insert_op([op.clone(same) for op in defining_ops(needed, is_given)], restore.point)
    for op in users:
        op.operands = [same.get(value, value) for value in op.operands]
    erase(barrier)
    return second


_Side = tuple[Builder, LaunchOp]


def _carry_scalar(value: SSAValue, first: _Side, second: _Side, code: ThreadCode, new_tensor: NewTensor) -> SSAValue:
    own = [code.all.thread] if value in code.varying else []
    saved = new_tensor([code.all.count] * len(own), i64 if value.type == index else value.type)
    stored = first[0].wrap(value).to(i64).value if value.type == index else value
    first[0].add(StoreOp(stored, saved, [*first[1].block_ids, *own]))
    loaded = second[0].result(LoadOp(saved, [*second[1].block_ids, *own]))
    return named(second[0].index(loaded).value if value.type == index else loaded, value.name_hint)


def _carry_tile(tile: SSAValue, first: _Side, second: _Side, code: ThreadCode, new_tensor: NewTensor) -> SSAValue:
    type, (save, before), (restore, after) = buf_type(tile), first, second
    saved, new = new_tensor(type.shape, type.element_type), restore.alloc(type, tile.name_hint)
    if tile in code.locals:
        code.locals.add(new)
        with each_element(save, type.shape[1:]) as point:
            own = [code.all.thread, *point]
            save.add(StoreOp(save.result(LoadOp(tile, own)), saved, [*before.block_ids, *own]))
        with each_element(restore, type.shape[1:]) as point:
            own = [code.all.thread, *point]
            restore.add(StoreOp(restore.result(LoadOp(saved, [*after.block_ids, *own])), new, own))
        return new
    assert isinstance(tile.owner, AllocOp)
    b = Builder.after(tile.owner)
    b.add(FillOp(b.constant(0, scalar_type_of(tile)), tile))  # so that all of it can be saved
    save.add(CopyOp(tile, saved, [*before.block_ids, *[save.constant(0, index)] * type.rank]))
    restore.add(CopyOp(saved, new, [*after.block_ids, *[restore.constant(0, index)] * type.rank]))
    return new

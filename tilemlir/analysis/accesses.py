"""Which tiles and memrefs an op reads and writes, from the effects that it declares."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import BlockArgument, Operation, SSAValue

from tilemlir.dialects.tile import BufType, LoadOp, ParallelOp, SliceOp, StoreOp, buf_type, constant_int, shape_of
from tilemlir.dialects.tile.sync import SlotOp
from tilemlir.dialects.tile.threads import ThreadsOp
from tilemlir.dialects.tile.traits import TileAccess, enclosing_ops, ops_of
from tilemlir.targets.description import GLOBAL

VIEWS = (SliceOp, SlotOp)


def view_chain(view: SSAValue) -> Iterator[SliceOp | SlotOp]:
    """The ops that lead from a view back to its tile."""
    while type(op := view.owner) is SliceOp or type(op) is SlotOp:
        yield op
        view = op.source


def root_of(view: SSAValue) -> SSAValue:
    for op in view_chain(view):
        view = op.source
    return view


def slot_of(view: SSAValue) -> SlotOp | None:
    return next((op for op in view_chain(view) if isinstance(op, SlotOp)), None)


def is_whole(view: SSAValue) -> bool:
    return shape_of(view) == shape_of(root_of(view))


def memory_of(value: SSAValue) -> str:
    return GLOBAL if type(value.type) is MemRefType else buf_type(value).scope


class Access(NamedTuple):
    op: Operation
    """The op that has the effect; in a `tile.parallel`, one of its loads or stores."""
    view: SSAValue
    writes: bool

    @property
    def root(self) -> SSAValue:
        return root_of(self.view)


def accesses(op: Operation) -> list[Access]:
    """Those of `op` and everything in it, in order, with each op's reads before its writes."""
    return [
        Access(inner, view, writes)
        for inner in ops_of(op, TileAccess)
        for views, writes in ((inner.reads, False), (inner.writes, True))
        for view in views
        if type(view.type) in (BufType, MemRefType)
    ]


def statement_of(op: Operation) -> Operation:
    """The `tile.parallel` or `tile.threads` around `op`, or else `op`."""
    return next((parent for parent in enclosing_ops(op) if type(parent) in (ParallelOp, ThreadsOp)), op)


def users(tile: SSAValue) -> list[Operation]:
    """The statements that use a tile or a view of it, in no particular order."""
    found: dict[Operation, None] = {}
    for use in tile.uses:
        if type(use.operation) in VIEWS:
            found.update(dict.fromkeys(users(use.operation.results[0])))
        else:
            found[statement_of(use.operation)] = None
    return list(found)


def point_dims(access: LoadOp | StoreOp, parallel: ParallelOp, first: int | None = None) -> list[int | None] | None:
    """For each dimension of the tile, the index of `parallel` that runs over all of it; None where its size is 1.

    The result is None if the access does anything cleverer than that. `first` looks at only so many dimensions.
    """
    dims: list[int | None] = []
    for value, size in zip(access.indices[:first], shape_of(access.holder)[:first], strict=True):
        if isinstance(value, BlockArgument) and value.block is parallel.body.block:
            if parallel.extents[value.index] != size or value.index in dims:
                return None
            dims.append(value.index)
        elif size == 1 and constant_int(value) == 0:
            dims.append(None)
        else:
            return None
    return dims


def overwrites(op: Operation, tile: SSAValue) -> bool:
    """Whether `op` gives all of `tile` new contents without looking at the old ones."""
    first = next((access for access in accesses(op) if access.root is tile), None)
    if first is None or not first.writes or not is_whole(first.view):
        return False
    if isinstance(op, ParallelOp) and isinstance(first.op, StoreOp):
        return first.op.parent is op.body.block and point_dims(first.op, op) is not None
    return isinstance(op, TileAccess) and op.overwrites


def only_loads(op: Operation) -> bool:
    """Whether `op` brings elements from memrefs into one tile and does nothing else: a copy, or a gather."""
    used = accesses(op)
    sides = {(access.writes, memory_of(access.view) == GLOBAL) for access in used}
    return sides == {(False, True), (True, False)} and sum(access.writes for access in used) == 1


def written_memrefs(launch: Operation) -> set[SSAValue]:
    return {access.view for access in accesses(launch) if access.writes and memory_of(access.view) == GLOBAL}

"""Whether a tile's contents still matter at a point, following branches and back edges."""

from __future__ import annotations

import math
from itertools import takewhile

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, SSAValue

from tilemlir.analysis.accesses import accesses, is_whole, only_loads, overwrites, point_dims, root_of, users
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.points import slice_offsets
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import block_of, blocks_of, in_order, owner_of
from tilemlir.dialects.tile import CopyOp, GemmOp, ParallelOp, StoreOp, buf_type, constant_int, shape_of
from tilemlir.dialects.tile.traits import predicate_of


class TileUses:
    """The statements that use one tile, arranged by the blocks that hold them."""

    def __init__(self, tile: SSAValue, ranges: Ranges) -> None:
        assert isinstance(tile.owner, Operation)
        self.tile, self.home, self._ranges = tile, block_of(tile.owner), ranges
        self.statements = users(tile)
        self._by_block: dict[Block, set[Operation]] = {}
        for op in self.statements:
            while True:
                self._by_block.setdefault(block_of(op), set()).add(op)
                if op.parent is self.home:
                    break
                op = owner_of(block_of(op))

    def at(self, block: Block) -> list[Operation]:
        """The ops of `block` that use the tile or hold a use, in order."""
        return in_order(block, (op for op in self._by_block.get(block, ()) if op.parent is block))

    def under(self, op: Operation) -> list[Operation]:
        """The statements in `op`, or `op` itself."""
        if not isinstance(op, Loop | scf.IfOp):
            return [op]
        return [found for block in blocks_of(op) for inner in self.at(block) for found in self.under(inner)]

    def live_into(self, block: Block, live_after: bool) -> bool:
        for op in reversed(self.at(block)):
            live_after = self.live_before(op, live_after)
        return live_after

    def live_before(self, op: Operation, live_after: bool) -> bool:
        if isinstance(op, scf.IfOp):
            skipped = live_after and not op.false_region.blocks
            return skipped or any(self.live_into(block, live_after) for block in blocks_of(op))
        if isinstance(op, scf.ForOp):
            skipped = live_after and not self._ranges.has_trips(op)
            return skipped or (not self._clears_on_first_trip(op) and self.live_into(op.body.block, live_after))
        if isinstance(op, scf.WhileOp):
            test, body = blocks_of(op)
            return self.live_into(test, live_after or self.live_into(body, False))
        return not (overwrites(op, self.tile) or self._starts_to_fill(op))

    def _starts_to_fill(self, first: Operation) -> bool:
        """Whether it and the uses right after it load slices, which do not overlap and together are the whole tile."""
        if not only_loads(first):
            return False
        boxes: list[tuple[range, ...]] = []
        uses, missing = self.at(block_of(first)), buf_type(self.tile).element_count
        for op in takewhile(only_loads, uses[uses.index(first) :]):
            view = next(access.view for access in accesses(op) if access.writes)
            box = slice_box(view) if isinstance(op, CopyOp) or _covers_view(op) else None
            if box is None or any(boxes_overlap(box, other) for other in boxes):
                return False
            boxes.append(box)
            if not (missing := missing - math.prod(map(len, box))):
                return True
        return False

    def _clears_on_first_trip(self, loop: scf.ForOp) -> bool:
        first = self.at(loop.body.block)[0]
        if not isinstance(first, GemmOp) or first.clear is None or not is_whole(first.c):
            return False
        test = first.clear.owner
        is_first_trip = (
            isinstance(test, arith.CmpiOp)
            and predicate_of(test) == "eq"
            and {*test.operands} == {loop.body.block.args[0], loop.lb}
        )
        return is_first_trip and [root_of(view) is self.tile for view in first.operands[:3]] == [False, False, True]


def _covers_view(op: Operation) -> bool:
    if not isinstance(op, ParallelOp):
        return False
    return any(isinstance(store, StoreOp) and point_dims(store, op) is not None for store in op.body.block.ops)


def boxes_overlap(one: tuple[range, ...], other: tuple[range, ...]) -> bool:
    return all(a.start < b.stop and b.start < a.stop for a, b in zip(one, other, strict=True))


def slice_box(view: SSAValue) -> tuple[range, ...] | None:
    """The part of its tile that a slice with constant offsets takes."""
    offsets = slice_offsets(view)
    if not offsets or any(constant_int(offset) is None for _, offset in offsets):
        return None
    starts = [0] * (max(dim for dim, _ in offsets) + 1)
    for dim, offset in offsets:
        starts[dim] += constant_int(offset) or 0
    lengths = (1,) * (len(starts) - len(shape_of(view))) + shape_of(view)
    return tuple(range(start, start + length) for start, length in zip(starts, lengths, strict=True))

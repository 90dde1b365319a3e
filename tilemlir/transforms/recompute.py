"""Computes a value of a `tile.parallel`'s body again in another place, from the memrefs alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from tilemlir.analysis.accesses import accesses, is_whole, memory_of, overwrites, point_dims, users
from tilemlir.analysis.copies import is_zero_bits
from tilemlir.analysis.points import covers
from tilemlir.analysis.structure import ancestor_in, block_of, blocks_of
from tilemlir.dialects.tile import AllocOp, CopyOp, LoadOp, ParallelOp, StoreOp, constant_int, element_type_of, marks
from tilemlir.dialects.tile.traits import INTEGER_DIVISIONS, enclosing_ops, is_arithmetic, terminator
from tilemlir.ir.builder import Builder, Int
from tilemlir.targets.description import GLOBAL
from tilemlir.transforms.cleanup import erase

_DEEPEST = 64


class NotRecomputableError(Exception):
    """Its text is a clause that a remark can quote."""


@contextmanager
def tentative_parallel(b: Builder, extents: Sequence[int]) -> Iterator[ParallelOp]:
    """Builds inside a new `tile.parallel`, which goes again if a value cannot be recomputed."""
    op = b.add(ParallelOp(extents))
    try:
        with b.inside(op.body.block):
            yield op
    except NotRecomputableError:
        erase(op)
        raise


class Recomputation:
    """The result has no branches: both sides are computed, which is safe since a load outside a memref gives 0.

    A load from a tile that one earlier statement has filled from memrefs becomes a load from those.
    """

    def __init__(self, b: Builder, parallel: ParallelOp, point: dict[SSAValue, SSAValue], written: set[SSAValue]):
        """`point` gives the new value of each of the parallel's indices."""
        self._b, self._parallel, self._known, self._written = b, parallel, dict(point), written

    def value(self, value: SSAValue, depth: int = 0) -> SSAValue:
        if not self._parallel.is_ancestor(value.owner):
            return value
        if value not in self._known:
            self._known[value] = self._compute(value, depth + 1)
        return self._known[value]

    def guard(self, op: Operation) -> Int:
        """Whether the branches around `op` let it run."""
        runs = self._b.true
        for branch in enclosing_ops(op):
            if isinstance(branch, scf.IfOp) and self._parallel.is_ancestor(branch):
                runs &= self._b.wrap(self.value(branch.cond)) ^ int(not branch.true_region.is_ancestor(op))
        return runs

    def stored(self, tile: SSAValue, block: Block | None = None) -> SSAValue:
        """What the first op of the body that uses `tile` stores there, once on each path through it."""
        ops = (block or self._parallel.body.block).ops
        uses = [op for op in ops if any(access.root is tile for access in accesses(op))]
        match uses if block else uses[:1]:
            case [StoreOp() as store]:
                return self.value(store.value)
            case [scf.IfOp() as branch] if branch.false_region.blocks:
                sides = [self.stored(tile, side) for side in blocks_of(branch)]
                return self._b.select(self._b.wrap(self.value(branch.cond)), *sides)
        raise NotRecomputableError("it does not set each element of its tile once")

    def _compute(self, value: SSAValue, depth: int) -> SSAValue:
        op, b = value.owner, self._b
        if isinstance(op, scf.IfOp) and depth < _DEEPEST:
            sides = [self.value(terminator(side).operands[op.results.index(value)], depth) for side in blocks_of(op)]
            return b.select(b.wrap(self.value(op.cond, depth)), *sides)
        if isinstance(op, Block) or depth >= _DEEPEST or not (isinstance(op, LoadOp) or is_arithmetic(op)):
            raise NotRecomputableError("its address needs a loop or a long computation")
        guarded = op.parent is not self._parallel.body.block
        if guarded and isinstance(op, INTEGER_DIVISIONS) and not constant_int(op.operands[1]):
            raise NotRecomputableError("a division under a branch could fail without it")
        inputs = {operand: self.value(operand, depth) for operand in op.operands}
        if isinstance(op, LoadOp):
            return self._load(op.source, [inputs[at] for at in op.indices], depth)
        return b.add(op.clone(inputs)).results[op.results.index(value)]

    def _load(self, view: SSAValue, indices: list[SSAValue], depth: int) -> SSAValue:
        b = self._b
        if memory_of(view) == GLOBAL:
            if view in self._written:
                raise NotRecomputableError("it reads a memref that the launch writes")
            return b.result(LoadOp(view, indices))
        writer = self._only_writer(view)
        if isinstance(writer, CopyOp) and _copies_plainly(writer):
            along = dict(zip(writer.window_dims, indices, strict=True))
            moved = [(b.wrap(offset) + along.get(dim, 0)).value for dim, offset in enumerate(writer.offsets)]
            return self._load(writer.source, moved, depth)
        if isinstance(writer, ParallelOp):
            store, *more = (access.op for access in accesses(writer) if access.root is view)
            assert isinstance(store, StoreOp)
            if not more and (dims := point_dims(store, writer)) is not None and covers(dims, writer.extents):
                along = {dim: at for dim, at in zip(dims, indices, strict=True) if dim is not None}
                point: dict[SSAValue, SSAValue] = {at: along.get(at.index) or b.index(0).value for at in writer.indices}
                return Recomputation(b, writer, point, self._written).value(store.value, depth)
        raise NotRecomputableError("it depends on a tile that the block computes")

    def _only_writer(self, tile: SSAValue) -> Operation | None:
        """If it has filled the whole tile earlier in a block around the parallel, its scalars are still the same."""
        if not isinstance(tile.owner, AllocOp) or marks.EXPOSED.is_on(tile.owner):
            return None
        writers = [op for op in users(tile) if any(access.writes and access.root is tile for access in accesses(op))]
        if len(writers) != 1 or not overwrites(writer := writers[0], tile):
            return None
        home = block_of(writer)
        is_around = home.is_ancestor(self._parallel)
        return writer if is_around and writer.is_before_in_block(ancestor_in(home, self._parallel)) else None


def _copies_plainly(copy: CopyOp) -> bool:
    same_type = element_type_of(copy.source) == element_type_of(copy.dest)
    is_padded = copy.pad is not None and not is_zero_bits(copy.pad)
    return copy.is_load and is_whole(copy.dest) and same_type and not copy.limits and not is_padded

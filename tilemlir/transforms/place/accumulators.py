"""Puts accumulators where the matrix unit writes.

Where elementwise ops cannot reach that memory, each run of gemms gets a fresh accumulator there, and its sum is
moved or added to the user's tile afterwards. So `acc *= x; acc += a @ b` becomes `acc *= x; acc += (fresh a @ b)`.
Accumulators that do not fit there together take turns in the same way, gemm by gemm.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import f16, i8, i32
from xdsl.ir import Block, Operation, SSAValue

from tilemlir.analysis.accesses import accesses, is_whole, memory_of, point_dims, root_of, users
from tilemlir.analysis.gemms import gemms_into, unit_of
from tilemlir.analysis.liveness import TileUses
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.memory import lifetime, positions
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.relu import Relu, relu_of
from tilemlir.analysis.structure import blocks_of
from tilemlir.diagnostics import CompileError, name_of, remark
from tilemlir.dialects.tile import (
    PORTABLE_SCOPES,
    AllocOp,
    BufType,
    CopyOp,
    FillOp,
    GemmOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    StoreOp,
    buf_type,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.effects import EffectOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import MatrixUnit, Target, Usage
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.copies import copy_into_new
from tilemlir.transforms.rewriting import apply_patterns
from tilemlir.transforms.simplify import FoldFillIntoGemm, is_zero_fill, only_accumulates
from tilemlir.transforms.views import allocs, derived_name, redirect, retype


def place_accumulators(launch: LaunchOp, target: Target) -> set[AllocOp]:
    """Returns the tiles whose memory is now settled."""
    ranges = Ranges(launch)
    pinned: set[SSAValue] = {op.result for op in allocs(launch) if op.result.type.scope not in PORTABLE_SCOPES}
    moves: dict[SSAValue, CopyOp] = {}
    for alloc in allocs(launch):
        if (unit := _accumulating_unit(alloc.result, target)) is None:
            continue
        tile, scope = alloc.result, unit.scopes[2]
        home = target.elementwise_scope.get(tile.type.scope, tile.type.scope)
        if home == scope and (marks.EXPOSED.is_on(alloc) or all(is_whole(op.c) for op in gemms_into(tile))):
            continue
        uses = TileUses(tile, ranges)
        if tile.type.scope in PORTABLE_SCOPES and _stays_in_unit(uses, target):
            retype(tile, tile.type.with_scope(scope))
        elif home in target.elementwise_scope.values():
            (splitter := _Splitter(uses, scope, target)).split(uses.home, undefined=True)
            moves |= splitter.moves
        else:
            raise CompileError(
                f"a gemm accumulates in a whole tile in {scope}, but {name_of(tile)} is in {home}", alloc
            )
    if target.workers is None:  # the choice of warp grids makes room in its own way
        _take_turns(launch, pinned, moves, target)
    apply_patterns(launch, FoldFillIntoGemm())
    settled = set()
    for alloc in allocs(launch):
        if (unit := _accumulating_unit(alloc.result, target)) is not None:
            settled.add(alloc)
            if unit.scopes[2] not in target.elementwise_scope.values():
                if target.relu_on_exit:
                    _fold_relu(TileUses(alloc.result, ranges))
                for fill in filter(is_zero_fill, users(alloc.result)):
                    b = Builder.before(fill)
                    zeros = GemmOp(*zero_operands(b, alloc.result, unit.scopes), alloc.result, b.true.value)
                    marks.SWAPPED.set(
                        b.add(zeros, unit.engine), any(map(marks.SWAPPED.is_on, gemms_into(alloc.result)))
                    )
                    erase(fill)
    return settled


def accumulator_bytes(tile: SSAValue, target: Target) -> int:
    held = buf_type(tile).with_scope(target.matrix_units[0].scopes[2])
    return target.memory_layout(held, Usage(frozenset())).span * held.element_bytes


def _take_turns(launch: LaunchOp, pinned: set[SSAValue], moves: dict[SSAValue, CopyOp], target: Target) -> None:
    """While the unit's memory is overfull, the smallest sum that makes room moves out, or else the largest."""
    scope = target.matrix_units[0].scopes[2]
    capacity = target.memories[scope].capacity or 0
    while True:
        spans = positions(launch)
        lives = {op.result: lifetime(op, spans) for op in allocs(launch) if op.result.type.scope == scope}
        sizes = {tile: accumulator_bytes(tile, target) for tile in lives}
        for newest, life in lives.items():
            crowd = [tile for tile in lives if life.start in lives[tile]]
            excess = sum(sizes[tile] for tile in crowd) - capacity
            older = [tile for tile in crowd if tile is not newest and tile not in pinned]
            if excess > 0 and older:
                break
        else:
            return
        tile = min(older, key=lambda tile: (max(excess - sizes[tile], 0), sizes[tile]))
        gemms, before = gemms_into(tile), set(allocs(launch))
        if (move := moves.get(tile)) is not None:  # the user's tile can hold the sum all along
            home, alloc = move.dest, tile.owner
            erase(move)
            tile.replace_all_uses_with(home)
            assert isinstance(alloc, AllocOp)
            erase(alloc)
        else:
            home = retype(tile, buf_type(tile).with_scope("fragment"))
        why = f"{scope} has {capacity} bytes, and the accumulators that are live together need {capacity + excess}"
        remark(gemms[0], f"each product is added to {name_of(home)} outside the matrix unit, since {why}")
        _Splitter(TileUses(home, Ranges(launch)), scope, target).split_each(gemms)
        pinned |= {alloc.result for alloc in allocs(launch) if alloc not in before}


def _accumulating_unit(tile: SSAValue, target: Target) -> MatrixUnit | None:
    return next((unit_of(op, target) for op in gemms_into(tile)), None)


def _stays_in_unit(uses: TileUses, target: Target) -> bool:
    relu = _final_relu(uses) if target.relu_on_exit else None
    return all(
        op is relu or is_zero_fill(op) or only_accumulates(op, uses.tile) or _copies_out(op, uses.tile)
        for op in uses.statements
    )


def _copies_out(op: Operation, tile: SSAValue) -> bool:
    return isinstance(op, CopyOp) and op.source is tile and root_of(op.dest) is not tile


def _final_relu(uses: TileUses) -> ParallelOp | None:
    """A ReLU in place that may keep NaN, after which the tile is only copied out."""
    others = [op for op in uses.at(uses.home) if not _copies_out(op, uses.tile)]
    last = others[-1] if others else None
    if not isinstance(last, ParallelOp) or last.vector is not None:
        return None
    match [access.op for access in accesses(last)]:
        case [LoadOp() as load, StoreOp() as store] if store.parent_op() is last and not ops_of(last, EffectOp):
            in_place = load.source is store.dest is uses.tile
            same_point = point_dims(load, last) is not None and load.indices == store.indices
            return last if in_place and same_point and relu_of(store.value) == Relu(load.result) else None
    return None


def _fold_relu(uses: TileUses) -> None:
    if (relu := _final_relu(uses)) is not None:
        ops = uses.at(uses.home)
        for copy in ops[ops.index(relu) + 1 :]:
            marks.RELU.set(copy, True)
        erase(relu)


def zero_operands(b: Builder, tile: SSAValue, scopes: Sequence[str]) -> tuple[SSAValue, SSAValue]:
    """Only the matrix unit writes the memory of `tile`, so zeros come from the thinnest gemm of zeros."""
    (m, n), (element, depth) = shape_of(tile), (i8, 32) if element_type_of(tile) == i32 else (f16, 16)
    left = b.alloc(BufType((m, depth), element, scopes[0]), "zeros_a")
    right = b.alloc(BufType((depth, n), element, scopes[1]), "zeros_b")
    for operand in (left, right):
        b.add(FillOp(b.constant(0, element), operand))
    return left, right


class _Splitter:
    def __init__(self, uses: TileUses, scope: str, target: Target) -> None:
        self._uses, self._tile, self._scope, self._target = uses, uses.tile, scope, target
        self.moves: dict[SSAValue, CopyOp] = {}
        """For each fresh accumulator that stands in for the tile, the copy that ends that."""

    def split(self, block: Block, undefined: bool = False) -> None:
        """`undefined` says that the tile holds nothing at the start of the block."""
        previous: Operation | None = None
        for only_gemms, group in groupby(self._uses.at(block), self._only_gemms):
            run = list(group)
            if not only_gemms:
                for op in run:
                    self._descend(op)
            elif previous is not None and is_zero_fill(previous):
                self._move(run, zeroed=previous)
            elif not self._uses.live_before(run[0], True):
                self._move(run)
            elif previous is None and undefined:  # the gemms may be skipped, but the move never is
                b = Builder.before(run[0])
                self._move(run, zeroed=b.add(FillOp(b.constant(0, element_type_of(self._tile)), self._tile)))
            elif all(gemm.clear is None for gemm in self._gemms(run)):
                self._add(run)
            else:
                for op in run:
                    self._descend(op)
            previous = run[-1]

    def split_each(self, gemms: list[GemmOp]) -> None:
        for gemm in gemms:
            if gemm.always_clears:
                self._move([gemm])
            else:
                self._descend(gemm)

    def _only_gemms(self, op: Operation) -> bool:
        return all(only_accumulates(statement, self._tile) for statement in self._uses.under(op))

    def _gemms(self, run: list[Operation]) -> list[GemmOp]:
        return [gemm for op in run for gemm in self._uses.under(op) if isinstance(gemm, GemmOp)]

    def _descend(self, op: Operation) -> None:
        if isinstance(op, Loop | scf.IfOp):
            for block in blocks_of(op):
                self.split(block)
        elif isinstance(op, GemmOp) and root_of(op.c) is self._tile:
            b, view = Builder.before(op), op.c
            if op.clear is not None:
                with b.when(b.wrap(op.clear)):
                    b.add(FillOp(b.constant(0, element_type_of(view)), view))
            op.operands[2] = self._fresh(op, view)
            op.set_clear(b.true.value)
            self._add_to(Builder.after(op), op.c, view)

    def _fresh(self, before: Operation, like: SSAValue) -> SSAValue:
        partial_type = buf_type(like).with_scope(self._scope).with_layout(None)
        return Builder.before(before).alloc(partial_type, derived_name(like, "product"))

    def _move(self, run: list[Operation], zeroed: Operation | None = None) -> None:
        partial = self._fresh(zeroed or run[0], self._tile)
        for op in (*([zeroed] if zeroed else []), *self._gemms(run)):
            redirect(op, self._tile, partial)
        self.moves[partial] = Builder.after(run[-1]).add(CopyOp(partial, self._tile))

    def _add(self, run: list[Operation]) -> None:
        partial = self._fresh(run[0], self._tile)
        b = Builder.before(run[0])
        b.add(FillOp(b.constant(0, element_type_of(partial)), partial))
        for gemm in self._gemms(run):
            redirect(gemm, self._tile, partial)
        self._add_to(Builder.after(run[-1]), partial, self._tile)

    def _crowds_registers(self, partial: SSAValue) -> bool:
        """Whether it is too large to lie beside the sum, and so must be added piece by piece as it arrives."""
        layout, workers = marks.HELD.of(gemms_into(partial)[0]), self._target.workers
        if layout is None or workers is None or memory_of(self._tile) != "fragment":
            return False
        return 3 * layout.span > workers.registers(layout.workers)

    def _add_to(self, b: Builder, partial: SSAValue, view: SSAValue) -> None:
        if self._scope not in PORTABLE_SCOPES and view is self._tile and self._crowds_registers(partial):
            b.add(CopyOp(partial, view, add=True), self._target.elementwise_engine)
            return
        term = partial if self._scope in PORTABLE_SCOPES else copy_into_new(b, partial, memory_of(view), "moved")
        with b.parallel(shape_of(view)) as point:
            old, more = (b.result(LoadOp(tile, point)) for tile in (view, term))
            total = arith.AddiOp(old, more) if old.type == i32 else arith.AddfOp(old, more)
            b.add(StoreOp(b.result(total), view, point))

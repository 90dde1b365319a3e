"""Deals the elements of each fragment out to the workers.

The matrix unit fixes the layouts of accumulators. These spread through the ops that tie tiles together point by
point, and the largest op still free seeds the next group. Where a use then disagrees with its tile, the tile passes
through shared memory for that use.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import count

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import Access, accesses, is_whole, memory_of, overwrites, users
from tilemlir.analysis.copies import is_aligned_window, is_unload, lies_as_accumulator, piece_bytes
from tilemlir.analysis.gemms import gemm_facts
from tilemlir.analysis.interleaving import interleaving
from tilemlir.analysis.points import blocked_layout, covers, dims_of, slice_offsets, view_layout
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.runs import VECTOR_BYTES, global_vector_widths, shared_vector_width
from tilemlir.analysis.scalars import dependencies
from tilemlir.analysis.structure import enclosing_loops, engine_of, roles_of, statements
from tilemlir.analysis.unrolling import is_known_when_unrolled
from tilemlir.diagnostics import CompileError, name_of, remark
from tilemlir.dialects.tile import (
    BufType,
    CopyOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    StoreOp,
    buf_type,
    bytes_of,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.interfaces import FoldOp, PointwiseOp
from tilemlir.dialects.tile.layout import Layout, LayoutAttr, Mode
from tilemlir.dialects.tile.threads import ThreadsOp, is_private
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import GLOBAL, Target, Workers
from tilemlir.transforms.copies import copy_into_new
from tilemlir.transforms.infer_layout.slicing import slice_fragment, stacked
from tilemlir.transforms.infer_layout.threads import private_layout, private_tiles, workers_for_threads
from tilemlir.transforms.views import allocs, derived_name, redirect, retype

FRAGMENT, MEMORY = "fragment", "shared"
_BANK_BYTES, _LINE_BYTES = 4, 128
_WARP = 32
# The next choice would fill the block, and leave no thread for the other roles.
_MOST_BESIDE_HELPERS = 512


def _fragment_accesses(op: Operation) -> list[Access]:
    own = private_tiles(op)
    return [access for access in accesses(op) if memory_of(access.view) == FRAGMENT and access.root not in own]


def _dims(access: Access, op: Operation) -> list[int | None] | None:
    return woven.dims if (woven := interleaving(access.op, op)) else dims_of(access, op)


def _demote(tile: SSAValue, op: Operation, reason: str) -> None:
    remark(op, f"{name_of(tile)} lies in shared memory instead of registers, since {reason}", is_costly=True)
    retype(tile, buf_type(tile).with_scope(MEMORY))


def _rows_share_a_load(op: ParallelOp) -> bool:
    return any(dependencies(load.indices) & set(op.indices) == {op.indices[-1]} for load in ops_of(op, LoadOp))


def _line_by_line(shape: Sequence[int], workers: int, vector: int) -> Layout:
    """For a copy in vectors of a fixed width. A row goes to no more workers than fill a cache line.

    A worker's vectors then lie in fewer rows. Each row costs an address, but a step along it only an immediate.
    """
    lanes = _LINE_BYTES // VECTOR_BYTES
    lines, rest = divmod(shape[-1], lanes * vector)
    if rest or lines < 2 or math.prod(shape[:-1]) * lanes % workers:
        return blocked_layout(shape, workers, vector, exact=True)
    first = blocked_layout([*shape[:-1], lanes * vector], workers, vector, exact=True)
    return Layout([*first.dims[:-1], [Mode(lines, first.span), *first.dims[-1]]])


class FragmentInference:
    def __init__(self, launch: LaunchOp, target: Target, workers: Workers) -> None:
        self._launch, self._target, self._workers = launch, target, workers
        self._ranges = Ranges(launch)
        self._engine = target.elementwise_engine
        self._tiles: dict[SSAValue, Layout] = {}
        self._points: dict[Operation, Layout] = {}
        self._gemms = gemm_facts(launch)
        self._count = workers_for_threads(launch, self._count_workers(), bool(self._gemms))
        self._parts: dict[SSAValue, tuple[int, ...]] = {}
        """For each fragment that is used part by part, the shape of the smallest part."""

    def run(self) -> None:
        for alloc in allocs(self._launch):
            if alloc.result.type.scope == FRAGMENT and is_private(alloc.result):
                self._tiles[alloc.result] = private_layout(alloc.result.type.shape)
            elif part := slice_fragment(alloc.result, self._count, self._ranges):
                self._parts[alloc.result] = part
            else:
                self._demote_if_irregular(alloc.result)
        self._anchor()
        self._solve_with_parts()
        for op in statements(self._launch):
            self._reconcile(op)
        self._solve()
        for op, points in self._points.items():
            marks.POINTS.set(op, points)
        for alloc in allocs(self._launch):
            if (tile := alloc.result).type.scope == FRAGMENT:
                layout = self._tiles.get(tile) or blocked_layout(tile.type.shape, self._count, 1)
                retype(tile, tile.type.with_layout(LayoutAttr(layout)))
        marks.WORKERS.set(self._launch, self._count)

    def _count_workers(self) -> int:
        asked = self._launch.threads
        hint = asked.value.data if isinstance(asked, IntegerAttr) else None
        sizes = [math.prod(op.extents) for op in statements(self._launch) if isinstance(op, PointwiseOp)]
        has_helpers = len(roles_of(self._launch, self._target)) > 1
        allowed = min(hint, _MOST_BESIDE_HELPERS) if hint is not None and has_helpers else hint
        count = marks.WORKERS.of(self._launch) or self._workers.count((), max(sizes, default=1), allowed)
        if hint is not None and count != hint:
            remark(self._launch, f"{count} threads compute, the nearest to {hint} that these tiles and this chip allow")
        return count

    def _shared_ops(self) -> Iterator[PointwiseOp]:
        for op in statements(self._launch):
            if isinstance(op, PointwiseOp) and not self._target.engines[engine_of(op) or self._engine].async_proxy:
                yield op

    def _is_regular(self, access: Access, statement: Operation) -> bool:
        """Whether the compiler can tell which register each worker needs."""
        if isinstance(statement, LoadOp | StoreOp):
            return buf_type(access.root).element_count == 1
        if not isinstance(statement, PointwiseOp):
            return is_whole(access.view) and not isinstance(statement, ThreadsOp)
        for dim, offset in slice_offsets(access.view):
            if not is_known_when_unrolled(offset):
                return False
            if len(shape_of(access.view)) != len(shape_of(access.root)):
                return False
            if self._ranges[offset].divisor % shape_of(access.view)[dim]:
                return False
        dims = _dims(access, statement)
        return dims is not None and (not access.writes or covers(dims, statement.extents))

    def _demote_if_irregular(self, tile: SSAValue) -> None:
        if memory_of(tile) != FRAGMENT or lies_as_accumulator(tile):
            return
        for op in users(tile):
            for access in accesses(op):
                if access.root is tile and not (is_whole(access.view) and self._is_regular(access, op)):
                    reason = "its elements are picked one by one" if is_whole(access.view) else "it is sliced"
                    _demote(tile, access.op, reason)
                    return

    def _solve_with_parts(self) -> None:
        """Starts again without each tile whose parts turn out to have other owners than their uses want."""
        tiles, points = dict(self._tiles), dict(self._points)
        while True:
            for op in ops_of(self._launch, FoldOp):
                self._isolate(op)
            self._solve()
            uses = ((access, op) for tile in self._parts for op in users(tile) for access in accesses(op))
            free = [(access, op) for access, op in uses if access.root in self._parts and access.root not in tiles]
            odd = next((access for access, op in free if not self._part_agrees(access, op)), None)
            if odd is None:
                return
            del self._parts[odd.root]
            _demote(odd.root, odd.op, "its parts are picked one by one, by other threads than hold them")
            self._tiles, self._points = dict(tiles), dict(points)

    def _part_agrees(self, access: Access, op: Operation) -> bool:
        return access.root in self._tiles and self._agrees(access, op)

    def _isolate(self, op: FoldOp) -> None:
        """It goes from whole fragments to whole fragments, and in place only if it keeps its axis."""
        for position, tile in enumerate(list(op.operands)):
            is_source, is_held = position < len(op.reads), memory_of(tile) == FRAGMENT and is_whole(tile)
            if is_source and (not is_held or (tile in op.writes and not op.KEEPS_AXIS)):
                op.operands[position] = copy_into_new(Builder.before(op), tile, FRAGMENT, "held", self._engine)
            elif not is_held:
                self._write_into_new(op, position)

    def _write_into_new(self, op: FoldOp | CopyOp, position: int) -> CopyOp:
        dest = op.operands[position]
        held = BufType(shape_of(dest), element_type_of(dest), FRAGMENT)
        op.operands[position] = Builder.before(op).alloc(held, derived_name(dest, "held"))
        return Builder.after(op).add(CopyOp(op.operands[position], dest), self._engine)

    def _anchor(self) -> None:
        """Takes over the layouts that tile-place chose with the matrix units."""
        for gemm in self._gemms:
            if (layout := marks.HELD.of(gemm)) is not None:
                self._tiles[gemm.c] = layout
                marks.HELD.set(gemm, None)
        for gemm, facts in self._gemms.items():
            if gemm.c not in self._tiles and not self._launch.block_threads:
                raise CompileError(f"this gemm has no {marks.HELD}, which tile-place gives it", gemm)
            if memory_of(gemm.a) == FRAGMENT:
                left = self._workers.left_operand(self._tiles[gemm.c], facts)
                assert left is not None
                if self._tiles.setdefault(gemm.a, left) != left:  # another gemm takes it in another layout
                    gemm.operands[0] = copy_into_new(Builder.before(gemm), gemm.a, MEMORY, MEMORY, self._engine)
        for op in statements(self._launch):
            if isinstance(op, CopyOp) and is_unload(op):
                if (layout := marks.HELD.of(op) or self._tiles.get(op.source)) is None:
                    raise CompileError(f"no gemm writes {name_of(op.source)}, so there is nothing to copy", op)
                self._points[op] = layout
                marks.HELD.set(op, None)
                if self._tiles.setdefault(op.dest, layout) != layout:
                    self._write_into_new(op, 1)
                    self._tiles[op.dest] = layout

    def _solve(self) -> None:
        self._spread(list(self._tiles))
        wishes = {
            op: layout
            for op in ops_of(self._launch, FoldOp)
            if (layout := op.preferred_layout(self._blocked(op.sources[0]), _WARP)) is not None
        }

        def precedence(op: FoldOp | PointwiseOp) -> tuple[bool, int, int]:
            if isinstance(op, FoldOp):
                return True, -buf_type(op.sources[0]).element_count, 0
            is_free = not any(self._parts.get(access.root) == shape_of(access.view) for access in accesses(op))
            return is_free, -math.prod(op.extents), 1 if isinstance(op, CopyOp) else 2 if self._global_run(op) else 3

        seeds: list[FoldOp | PointwiseOp] = [*wishes, *self._shared_ops()]
        for op in sorted(seeds, key=precedence):
            if isinstance(op, FoldOp):
                if (source := op.sources[0]) not in self._tiles:
                    self._tiles[source] = wishes[op]
                    self._spread([source])
            elif op not in self._points:
                self._spread(self._fix(op, self._deal(op)))

    def _deal(self, op: PointwiseOp) -> Layout:
        """A row that is reduced goes to few workers, since each doubling of them costs a shuffle for every row.

        Where all rows load the same vector, it is better that a worker has many rows and loads its part once.
        """
        vector = self._vector(op)
        if engine_of(op) != self._engine:
            return _line_by_line(op.extents, self._count, vector)
        alike = (other for other in ops_of(self._launch, ParallelOp) if other.extents == op.extents)
        is_reduced = (
            _fragment_accesses(op)
            and not any(map(_rows_share_a_load, alike))
            and any(
                not fold.KEEPS_AXIS and shape_of(fold.sources[0]) == op.extents and fold.axis == len(op.extents) - 1
                for fold in ops_of(self._launch, FoldOp)
            )
        )
        across = max(_LINE_BYTES // VECTOR_BYTES, _WARP // vector) if is_reduced else 0
        return blocked_layout(op.extents, self._count, vector, across=across)

    def _blocked(self, tile: SSAValue) -> Layout:
        return blocked_layout(shape_of(tile), self._count, VECTOR_BYTES // buf_type(tile).element_bytes)

    def _vector(self, op: Operation) -> int:
        """Elements in 16 bytes of the memory that the op reaches; 1 if it cannot reach them at once."""
        if isinstance(op, CopyOp) and op.memref is not None:
            if not is_aligned_window(op, self._ranges, VECTOR_BYTES):
                return 1
            return piece_bytes(op.memref, self._ranges, VECTOR_BYTES) // bytes_of(element_type_of(op.memref))
        if run := self._global_run(op) or (isinstance(op, ParallelOp) and shared_vector_width(op, self._ranges)):
            return run
        # Ops on shared tiles alone, other than copies, give neighbouring lanes neighbouring banks.
        width = VECTOR_BYTES if isinstance(op, CopyOp) or _fragment_accesses(op) else _BANK_BYTES
        return max(width // min((bytes_of(element_type_of(access.view)) for access in accesses(op)), default=4), 1)

    def _global_run(self, op: Operation) -> int:
        """The widest vector of a `tile.parallel`; 0 if runs would keep a single store from being coalesced."""
        widths = global_vector_widths(op, self._ranges) if isinstance(op, ParallelOp) else {}
        stores = (access.op for access in accesses(op) if access.writes and memory_of(access.view) == GLOBAL)
        return max(widths.values()) if widths and all(store in widths for store in stores) else 0

    def _spread(self, settled: list[SSAValue]) -> None:
        """Uses in inner loops come first, so that a disagreement is left to a use that runs less often."""
        pending: list[tuple[int, int, SSAValue, Operation]] = []
        order = count()
        while True:
            for tile in settled:
                for op in users(tile):
                    heappush(pending, (-len(enclosing_loops(op)), next(order), tile, op))
            if not pending:
                return
            settled, (_, _, tile, op) = [], heappop(pending)
            if isinstance(op, FoldOp) and (tile in op.reads or op.KEEPS_AXIS):
                source = self._tiles[tile]
                for other in op.operands:
                    if other not in self._tiles:
                        self._tiles[other] = source if other in op.reads else op.result_layout(source)
                        settled.append(other)
            elif isinstance(op, PointwiseOp) and op not in self._points and (points := self._points_from(op, tile)):
                settled = self._fix(op, points)

    def _seen_by(self, access: Access, op: Operation) -> Layout | None:
        """The layout of what each point takes."""
        layout, woven = view_layout(access.view, self._tiles[access.root]), interleaving(access.op, op)
        return woven.groups_of(layout) if woven and layout else layout

    def _points_from(self, op: PointwiseOp, tile: SSAValue) -> Layout | None:
        for access in _fragment_accesses(op):
            if access.root is tile and self._is_regular(access, op):
                dims, layout, extents = _dims(access, op), self._seen_by(access, op), op.extents
                if dims is not None and layout is not None and covers(dims, extents):
                    return layout.project([dims.index(dim) if dim in dims else None for dim in range(len(extents))])
        return None

    def _fix(self, op: Operation, points: Layout) -> list[SSAValue]:
        """Settles an op, and returns the tiles that this settles."""
        self._points[op] = points
        settled = []
        for access in _fragment_accesses(op):
            if (tile := access.root) in self._tiles or not self._is_regular(access, op):
                continue
            layout, shape = points.project(_dims(access, op) or ()), shape_of(access.view)
            if woven := interleaving(access.op, op):
                layout = woven.elements_of(layout)
            whole = stacked(layout, shape, shape_of(tile), self._count) if self._parts.get(tile) == shape else None
            if whole or is_whole(access.view):
                self._tiles[tile] = whole or layout
                settled.append(tile)
        return settled

    def _agrees(self, access: Access, op: Operation) -> bool:
        if not self._is_regular(access, op):
            return False
        if op not in self._points:
            return True
        layout = self._seen_by(access, op)
        return layout is not None and layout.same_owners(self._points[op].project(_dims(access, op) or ()))

    def _reconcile_fold(self, op: FoldOp) -> None:
        """The first source decides. Any other tile that disagrees is copied."""
        source = self._tiles.setdefault(op.reads[0], blocked_layout(shape_of(op.reads[0]), self._count, 1))
        for position, tile in enumerate(list(op.operands)):
            is_source = position < len(op.reads)
            wanted = source if is_source else op.result_layout(source)
            if self._tiles.setdefault(tile, wanted).same_owners(wanted):
                continue
            if is_source:
                op.operands[position] = copy_into_new(Builder.before(op), tile, FRAGMENT, "held", self._engine)
            copy = op.prev_op if is_source else self._write_into_new(op, position)
            assert copy is not None
            self._tiles[op.operands[position]] = self._points[copy] = wanted
            self._reconcile(copy)

    def _reconcile(self, op: Operation) -> None:
        if isinstance(op, FoldOp):
            self._reconcile_fold(op)
            return
        used = _fragment_accesses(op)
        for access in used:
            self._tiles.setdefault(access.root, blocked_layout(shape_of(access.root), self._count, 1))
        awkward = [access for access in used if not self._agrees(access, op)]
        if op in self._points and self._points[op].workers < self._count:
            # Workers that hold copies would each update memory in place, one after another.
            in_memory = [access for access in accesses(op) if access not in used]
            reused = {access.root for access in in_memory if access.writes} | {
                access.root for access in awkward if access.writes
            }
            if any(access.root in reused for access in (*in_memory, *awkward) if not access.writes):
                awkward += [access for access in used if access.writes]
        for tile in dict.fromkeys(access.root for access in awkward):
            self._pass_through_memory(op, tile)

    def _pass_through_memory(self, op: Operation, tile: SSAValue) -> None:
        own = [access for access in accesses(op) if access.root is tile]
        regular = all(self._is_regular(access, op) for access in own)
        reason = "its uses disagree on a layout" if regular else "its elements are picked one by one (see tile.reduce)"
        remark(own[0].op, f"{name_of(tile)} passes through shared memory here, since {reason}")
        b = Builder.before(op)
        staged = b.alloc(buf_type(tile).with_scope(MEMORY), derived_name(tile, MEMORY))
        if not overwrites(op, tile):
            b.add(CopyOp(tile, staged), self._engine)
        if any(access.writes for access in own):
            Builder.after(op).add(CopyOp(staged, tile), self._engine)
        redirect(op, tile, staged)

"""Decides which UB tiles the two vector cores share out, and whether by rows or by columns."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.ir import BlockArgument, Operation, SSAValue

from tilemlir.analysis.accesses import Access, accesses, memory_of, root_of
from tilemlir.analysis.structure import engine_of
from tilemlir.diagnostics import name_of
from tilemlir.dialects.ascend.base import FRACTAL_ROWS, per_block
from tilemlir.dialects.tile import (
    CopyOp,
    FillOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    ReduceOp,
    SortOp,
    StoreOp,
    buf_type,
    shape_of,
)
from tilemlir.lowering.ascend.passes.point_windows import STORES
from tilemlir.transforms.views import allocs

ROWS, COLUMNS = 0, -1


def in_ub(statement: Operation) -> list[Access]:
    return [access for access in accesses(statement) if memory_of(access.view) == "ub"]


def choose_cut(launch: LaunchOp, work: Sequence[Operation], arrivals: Sequence[SSAValue]) -> Cut:
    """Rows, unless one of the tiles that Fixpipe fills has no even halves that way and columns share out more."""
    rows = Cut(launch, work, ROWS)
    if all(tile in rows.tiles and shape_of(tile)[ROWS] % 2 == 0 for tile in arrivals):
        return rows
    columns = Cut(launch, work, COLUMNS)
    return columns if columns.saved_bytes > rows.saved_bytes else rows


class Cut:
    def __init__(self, launch: LaunchOp, work: Sequence[Operation], dim: int) -> None:
        self.dim, self.parts = dim, "rows" if dim == ROWS else "columns"
        self.tiles: set[SSAValue] = {op.result for op in allocs(launch) if self._has_halves(op.result)}
        self.spoilt: list[tuple[Operation, str]] = []
        """The statements that need more of a matrix than a core's half, each with its name."""
        for statement in work:
            for access in in_ub(statement):
                if access.root in self.tiles and not (self._keeps_to(statement, access) and self._spans(access.view)):
                    self.tiles.remove(access.root)
                    if buf_type(access.root).rank > 1:
                        self.spoilt.append((statement, name_of(access.root)))
        while whole := {access.root for op in work if not self.splits(op) for access in in_ub(op)} & self.tiles:
            self.tiles -= whole

    @property
    def saved_bytes(self) -> int:
        """Of each core's UB."""
        sizes = ((shape_of(tile), buf_type(tile).element_bytes) for tile in self.tiles)
        return sum(math.prod(shape) // shape[self.dim] * (shape[self.dim] // 2) * size for shape, size in sizes)

    def splits(self, statement: Operation) -> bool:
        """A statement is split if the tiles that it writes are; a store, if the one that it reads is."""
        used = in_ub(statement)
        deciding = [access for access in used if access.writes] or used
        return bool(deciding) and all(each.root in self.tiles and self._keeps_to(statement, each) for each in deciding)

    def point_of(self, op: ParallelOp) -> BlockArgument | None:
        """The point index that runs along the cut dimension of the first tile that `op` stores, or else moves."""
        used = in_ub(op)
        chosen = next((access.op for access in used if access.writes), used[-1].op)
        assert isinstance(chosen, LoadOp | StoreOp)
        at = chosen.indices[self.dim]
        return at if isinstance(at, BlockArgument) and at.block is op.body.block else None

    def _has_halves(self, tile: SSAValue) -> bool:
        """The second half of the columns must start on a fractal of L0C, and on a block."""
        if memory_of(tile) != "ub":
            return False
        extent = shape_of(tile)[self.dim]
        return extent > 1 if self.dim == ROWS else extent % (2 * max(FRACTAL_ROWS, per_block(tile))) == 0

    def _keeps_to(self, statement: Operation, access: Access) -> bool:
        """Whether row (or column) `r` of the statement touches only that one of the view."""
        shape = shape_of(access.view)
        if isinstance(statement, ParallelOp):
            assert isinstance(access.op, LoadOp | StoreOp)
            at = self.point_of(statement)
            if shape[self.dim] % 2 and engine_of(statement) == STORES:  # both cores would store the middle row
                return False
            return at is access.op.indices[self.dim] and statement.extents[at.index] == shape[self.dim]
        if isinstance(statement, ReduceOp | SortOp):
            return statement.axis != self.dim % len(shape_of(statement.source))
        return isinstance(statement, FillOp | CopyOp)

    def _spans(self, view: SSAValue) -> bool:
        shape, whole = shape_of(view), shape_of(root_of(view))
        return (self.dim == COLUMNS or len(shape) == len(whole)) and shape[self.dim] == whole[self.dim]

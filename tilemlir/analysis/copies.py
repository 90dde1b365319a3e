"""What can be proved about a copy, for the rules in a target description."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.analysis.accesses import accesses, is_whole, memory_of, root_of, statement_of, users, written_memrefs
from tilemlir.analysis.points import slice_offsets
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.runs import slice_columns
from tilemlir.analysis.scalars import control_operands, dependencies
from tilemlir.analysis.structure import enclosing_loops
from tilemlir.dialects.tile import (
    PORTABLE_SCOPES,
    CopyOp,
    GemmOp,
    LaunchOp,
    LoadOp,
    buf_type,
    bytes_of,
    element_type_of,
    shape_of,
)
from tilemlir.targets.description import GLOBAL, CopyFacts


def is_zero_bits(value: Attribute | None) -> bool:
    if isinstance(value, FloatAttr):
        return value.value.data == 0 and math.copysign(1, value.value.data) > 0
    return isinstance(value, IntegerAttr) and value.value.data == 0


def is_accumulator(view: SSAValue) -> bool:
    tile = root_of(view)
    return memory_of(tile) != GLOBAL and any(isinstance(op, GemmOp) and root_of(op.c) is tile for op in users(tile))


def is_unload(op: Operation) -> bool:
    """Whether `op` brings an accumulator into registers from a memory of its own."""
    if not isinstance(op, CopyOp) or memory_of(op.dest) != "fragment":
        return False
    return memory_of(op.source) not in (GLOBAL, *PORTABLE_SCOPES)


def lies_as_accumulator(view: SSAValue) -> bool:
    """Whether the matrix unit dictates its layout."""
    tile = root_of(view)
    return is_accumulator(tile) or (memory_of(tile) != GLOBAL and any(map(is_unload, users(tile))))


def runs_along_rows(copy: CopyOp) -> bool:
    dims = copy.window_dims
    return copy.memref is None or (list(dims) == sorted(dims) and dims[-1] == len(shape_of(copy.memref)) - 1)


def is_aligned_window(copy: CopyOp, ranges: Ranges, alignment: int) -> bool:
    """Whether each row of the window is whole pieces of `alignment` bytes, provided that the memref is regular."""
    assert copy.memref is not None
    size = bytes_of(element_type_of(copy.memref))
    columns = math.gcd(shape_of(copy.tile)[-1], ranges[copy.offsets[-1]].divisor)
    return runs_along_rows(copy) and columns * size % alignment == 0


def piece_bytes(array: SSAValue, ranges: Ranges, most: int) -> int:
    """The widest aligned access to a memref's rows, where a regular one allows `most`."""
    return most if ranges.is_regular(array) else max(ranges.ragged_alignment(array), bytes_of(element_type_of(array)))


def _is_read_next(copy: CopyOp) -> bool:
    step = copy.next_op if is_whole(copy.dest) else None
    while step is not None:
        if found := [access for access in accesses(step) if access.root is root_of(copy.dest)]:
            return not any(access.writes for access in found)
        step = step.next_op
    return False


def _slice_rows(view: SSAValue, ranges: Ranges) -> int:
    shape, whole = shape_of(view), shape_of(root_of(view))
    if len(shape) != 2 or shape[-1] != whole[-1]:
        return 1
    starts = (ranges[offset].divisor for dim, offset in slice_offsets(view) if dim == len(whole) - 2)
    return math.gcd(shape[0], whole[-2], *starts)


class CopyAnalysis:
    def __init__(self, launch: LaunchOp) -> None:
        self.ranges = Ranges(launch)
        self.written = written_memrefs(launch)
        self._replayable: set[SSAValue] = set()
        self._uses = Counter(view for view, _ in {(access.view, access.op) for access in accesses(launch)})

    def is_replayable(self, values: list[SSAValue]) -> bool:
        """Whether every role can compute these: they come from arguments and from memrefs that do not change."""
        needed = dependencies(values, stops_at=self._replayable.__contains__)
        loads = (value.owner for value in needed if isinstance(value.owner, LoadOp))
        if holds := all(memory_of(load.source) == GLOBAL and load.source not in self.written for load in loads):
            self._replayable |= needed
        return holds

    def facts(self, copy: CopyOp, spare_bytes: float = math.inf) -> CopyFacts:
        elements = element_type_of(copy.source), element_type_of(copy.dest)
        whole = is_whole(copy.source) and is_whole(copy.dest)
        between_tiles = CopyFacts(buf_type(copy.tile), *elements, whole, lies_as_accumulator(copy.source), spare_bytes)
        if (array := copy.memref) is None:
            return replace(between_tiles, read_next=_is_read_next(copy))
        offsets = [self.ranges[offset] for offset in copy.offsets]
        scalars = [*copy.offsets, *copy.limits, *control_operands(statement_of(copy))]
        return replace(
            between_tiles,
            add=copy.add,
            padded=copy.pad is not None and not is_zero_bits(copy.pad),
            limited=bool(copy.limits),
            repeated=any(self.ranges.most_trips(loop) > 1 for loop in enclosing_loops(copy)),
            slice_columns=0 if whole else slice_columns(copy.tile, self.ranges),
            slice_rows=0 if whole else _slice_rows(copy.tile, self.ranges),
            memref_rank=len(offsets),
            in_order=runs_along_rows(copy),
            regular=self.ranges.is_regular(array),
            ragged=self.ranges.ragged_alignment(array),
            column_divisor=offsets[-1].divisor,
            negative_column=offsets[-1].low < 0,
            negative_offset=any(offset.low < 0 for offset in offsets),
            exclusive=array not in self.written or self._uses[array] == 1,
            replayable=self.is_replayable(scalars),
        )

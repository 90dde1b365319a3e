"""Gives a copy its engine, and the hidden hops that the target's routes need."""

from __future__ import annotations

import math
from dataclasses import replace

from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Attribute, SSAValue

from tilemlir.analysis.accesses import memory_of, root_of
from tilemlir.analysis.copies import CopyAnalysis
from tilemlir.diagnostics import CompileError, name_of, remark
from tilemlir.dialects.tile import (
    BufType,
    CopyOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    SliceOp,
    StoreOp,
    bytes_of,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.threads import MOST_THREADS, ThreadsOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, is_float
from tilemlir.targets.description import CopyFacts, Direct, Finish, Objection, Target, Via, chunk_columns
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.views import derived_name


class CopyRouter:
    def __init__(self, launch: LaunchOp, target: Target) -> None:
        self._target = target
        self._analysis = CopyAnalysis(launch)
        self._carriers = 0
        self._threads = max((op.count for op in ops_of(launch, ThreadsOp)), default=0)

    def place(self, copy: CopyOp, spare_bytes: float = math.inf, column_step: int = 1) -> None:
        """`spare_bytes` is the room for a hidden tile that would only make the copy faster."""
        source, dest = memory_of(copy.source), memory_of(copy.dest)
        facts = replace(self._analysis.facts(copy, spare_bytes), column_step=column_step)
        # The matrix unit dictates its layout. A fragment that would be sliced for this could not stay in registers.
        if column_step == copy.extents[-1] > 1 and memory_of(copy.source) == "fragment":
            facts = replace(facts, from_accumulator=True)
        if root_of(copy.source) is root_of(copy.dest):  # it must read all before it writes
            self._split(copy, Via(source, convert_first=True), facts)
            return
        objection = None
        for route in self._target.routes.get((source, dest), ()):
            if (refusal := route.rule(facts) or self._take_token(route)) is not None:
                objection = refusal
                continue
            if route.slow:
                remark(copy, f"this copy is done {route.slow}, since {objection}")
            if isinstance(route, Direct):
                marks.ENGINE.set(copy, route.engine)
            else:
                self._split(copy, route, facts)
            return
        raise CompileError(
            f"{self._target.name} cannot copy {name_of(copy.source)} in {source} to {name_of(copy.dest)} in {dest}: "
            f"{objection or 'it has no such path'}",
            copy,
        )

    def _take_token(self, route: Direct | Via) -> Objection:
        """A copy that sets its own token cannot do without one. Two are kept for all other hand-overs."""
        if isinstance(route, Direct) and self._target.engines[route.engine].finish is Finish.TOKEN:
            if self._threads > MOST_THREADS // 2:
                return f"the kernel's own {self._threads} threads leave no room for others that would issue it"
            if self._carriers >= (most := min(self._target.tokens.values()) - 2):
                return f"the chip has signals for only {most} such copies in a launch"
            self._carriers += 1
        return None

    def _split(self, copy: CopyOp, via: Via, facts: CopyFacts) -> None:
        b = Builder.before(copy)
        element = element_type_of(copy.dest if via.convert_first else copy.source)
        *rows, columns = shape_of(copy.tile)
        width = chunk_columns(facts, via.chunk_bytes)
        name = derived_name(copy.dest if copy.is_load else copy.source, via.scope)
        pad = copy.pad if copy.pad is None or via.convert_first else _exactly(copy.pad, element)
        with b.loop(columns, "column", b.index(0).type, step=width, unroll=True) as column:
            hidden = b.alloc(BufType([*rows, width], element, via.scope), name)
            source, offsets, limits = copy.source, list(copy.offsets), list(copy.limits)
            if width != columns:
                assert copy.is_store
                part = BufType([*rows, width], element_type_of(source), memory_of(source))
                source = b.result(SliceOp(source, [*(b.index(0).value for _ in rows), column.value], part))
                offsets[-1] = (column + offsets[-1]).value
                limits[-1:] = [(b.wrap(limit).max(0) - column).value for limit in limits[-1:]]
            window = (offsets, limits)
            first = b.add(CopyOp(source, hidden, *(window if copy.is_load else ((), ())), pad=pad))
            second = b.add(CopyOp(hidden, copy.dest, *(window if copy.is_store else ((), ())), add=copy.add))
        outer = first if copy.is_load else second
        outer.dims_attr, outer.cache = copy.dims_attr, copy.cache
        marks.RELU.set(first, marks.RELU.is_on(copy))
        if pad is None and copy.pad is not None:
            marks.ENGINE.set(pad_afterwards(b, copy), self._target.elementwise_engine)
        erase(copy)
        self.place(first)
        self.place(second, column_step=facts.column_step)


def pad_afterwards(b: Builder, copy: CopyOp) -> ParallelOp:
    """Does for a load what its `pad` would, where the instruction or the memref's type cannot hold that value."""
    assert copy.pad is not None
    with b.parallel(shape_of(copy.dest)) as point:
        inside = b.true
        along = dict(zip(copy.window_dims, point, strict=True))
        for dim, offset in enumerate(copy.offsets):
            at = b.wrap(offset) + along.get(dim, 0)
            inside &= (at >= 0) & (at < b.size(copy.source, dim))
        for position, limit in zip(point, copy.limits, strict=False):
            inside &= b.wrap(position) < limit
        pad = b.constant(copy.pad.value.data, copy.pad.type)
        store = b.add(StoreOp(b.select(inside, b.result(LoadOp(copy.dest, point)), pad), copy.dest, point))
    parallel = store.parent_op()
    assert isinstance(parallel, ParallelOp)
    return parallel


def _exactly(pad: Attribute, element: Attribute) -> Attribute | None:
    """`pad` in another type, if that holds it."""
    assert isinstance(pad, FloatAttr | IntegerAttr)
    number = pad.value.data
    if is_float(element):
        converted = FloatAttr(float(number), element)  # type: ignore[call-overload]
        return converted if converted.value.data == number or math.isnan(number) else None
    limit = 2 ** (8 * bytes_of(element) - 1)
    whole = -limit <= number < limit and number == int(number) and math.copysign(1, number) * (number or 1) > 0
    return IntegerAttr(int(number), element) if whole else None  # type: ignore[call-overload]


def copy_into_new(b: Builder, source: SSAValue, scope: str, suffix: str, engine: str | None = None) -> SSAValue:
    """A new tile in `scope` with the contents of `source`."""
    tile = b.alloc(BufType(shape_of(source), element_type_of(source), scope), derived_name(source, suffix))
    b.add(CopyOp(source, tile), engine)
    return tile

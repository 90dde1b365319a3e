"""Lowers the copies that threads make: cp.async, stmatrix, and plain loads and stores, as wide as is proved safe."""

from __future__ import annotations

import math

from xdsl.dialects.builtin import f32, f64, i8, i32
from xdsl.ir import Attribute, SSAValue

from tilemlir.analysis.accesses import memory_of, root_of
from tilemlir.analysis.copies import piece_bytes, runs_along_rows
from tilemlir.analysis.points import slice_offsets
from tilemlir.analysis.runs import VECTOR_BYTES
from tilemlir.diagnostics import remark
from tilemlir.dialects.nvgpu_ext import (
    CACHE_POLICIES,
    CpAsyncOp,
    LoadVectorOp,
    PeerOp,
    ReadOp,
    SaturateOp,
    StmatrixOp,
    StoreVectorOp,
    WriteOp,
)
from tilemlir.dialects.tile import CopyOp, bytes_of, element_type_of, marks, shape_of
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.dialects.tile.layout import Layout, layout_of
from tilemlir.dialects.tile.plain import text_attribute
from tilemlir.ir.builder import Builder, Int, is_float
from tilemlir.lowering.cuda.select.pairing import pair_trips
from tilemlir.lowering.cuda.select.places import Coordinate, Site, Window
from tilemlir.targets.description import GLOBAL
from tilemlir.targets.nvidia_layouts import WARP, holds_atoms
from tilemlir.transforms.conversions import convert_as_copy
from tilemlir.transforms.rewriting import lowers

_SATURATED = (i8, i32, f8E4M3FN, f8E5M2)
_UNROLLED_ROUNDS = 32
_MOST_LOADS_IN_FLIGHT = 64


def convert(b: Builder, value: SSAValue, wanted: Attribute) -> SSAValue:
    """As a copy converts. One instruction rounds an f32 and saturates it."""
    if wanted not in _SATURATED or value.type in (wanted, f64) or not (is_float(value.type) or is_float(wanted)):
        return convert_as_copy(b, value, value.type, wanted)
    return b.result(SaturateOp(convert_as_copy(b, value, value.type, f32), result=wanted))


def cache_policy(op: CopyOp) -> str | None:
    """What the copy's hint asks of L2, if it asks for something that exists."""
    if op.cache is None or op.memref is None:
        return None
    if (policy := text_attribute(op, "cache")) in CACHE_POLICIES:
        return policy
    remark(op, f'the hint cache = {op.cache} is ignored, since it is neither "keep" nor "stream"')
    return None


@lowers(CopyOp, engine="cp_async")
def lower_cp_async(op: CopyOp, site: Site) -> None:
    points = marks.POINTS.of(op)
    assert points is not None
    issue_cp_async(op, points, site)


def issue_cp_async(op: CopyOp, points: Layout, site: Site) -> None:
    window = Window(site, op, frozenset(marks.IN_BOUNDS.of(op)))
    if cache_policy(op):  # with ptxas 13.0, some such kernels stop an H100 with an illegal instruction
        remark(op, f"the hint cache = {op.cache} is ignored, since ptxas miscompiles cp.async with an L2 policy")
    size, piece = bytes_of(element_type_of(op.dest)), _piece_bytes(op, site)
    step, narrow = piece // size, piece if piece < VECTOR_BYTES else None
    with site.b.when(site.leads(points)), site.each_point(points, shape_of(op.dest), step=step) as (_, point):
        offset, inside = site.shared_offset(op.dest, point), window.inside(point)
        source = op.source, window.offset(point).value
        left = window.left_in_row(point) if _may_straddle(op, step, site) else None
        valid = () if left is None else ((left.max(0).min(step) * size).value,)
        site.b.add(CpAsyncOp(root_of(op.dest), offset.value, *source, inside.value, *valid, bytes=narrow))


def _piece_bytes(op: CopyOp, site: Site) -> int:
    assert op.memref is not None
    piece = piece_bytes(op.memref, site.block.ranges, VECTOR_BYTES)
    if 4 <= site.block.ranges.ragged_alignment(op.memref) < VECTOR_BYTES:
        remark(op, f"this copy moves at most {piece} bytes at a time, since the memref's rows are aligned no further")
    return piece


def _may_straddle(op: CopyOp, step: int, site: Site) -> bool:
    """Whether a row of the memref, or a limit, may end within an aligned piece of `step` elements."""
    assert op.memref is not None
    ranges = site.block.ranges
    if op.limits and ranges[op.limits[-1]].divisor % step:
        return True
    return not ranges.is_regular(op.memref) and ranges.size(op.memref, -1).divisor % step != 0


@lowers(CopyOp)
def lower_thread_copy(op: CopyOp, site: Site) -> None:
    points = marks.POINTS.of(op)
    assert points is not None
    if op.peer is None and _suits_stmatrix(op, points, site):
        _store_matrices(op, points, site)
    else:
        _Transfer(op, points, site).build()


def shared_run(view: SSAValue, site: Site) -> int:
    """How many elements lie together, and start on a multiple of that many."""
    layout = layout_of(root_of(view))
    starts = [site.block.ranges[offset].divisor for dim, offset in slice_offsets(view) if dim == len(layout.dims) - 1]
    return math.gcd(layout.run, *(mode.stride for mode in layout.modes if mode.stride > 1), *starts)


def _suits_stmatrix(op: CopyOp, points: Layout, site: Site) -> bool:
    if "tma_store" not in site.block.target.engines or (memory_of(op.source), memory_of(op.dest)) != (
        "fragment",
        "shared",
    ):
        return False
    if bytes_of(element_type_of(op.dest)) != 2 or len(points.dims) != 2 or points.workers != site.block.workers:
        return False
    in_atoms = holds_atoms(points) or holds_atoms(points.transposed())
    return in_atoms and points.padded_shape == shape_of(op.dest) and shared_run(op.dest, site) % 8 == 0


def _store_matrices(op: CopyOp, points: Layout, site: Site) -> None:
    """Two 16x8 atoms at a time. Each lane gives the address of one row of 8 elements."""
    b, element = site.b, element_type_of(op.dest)
    lane, swapped = site.thread % WARP, not holds_atoms(points)
    row, col = (site.worker_part(points, dim, from_stride=WARP) for dim in (0, 1))
    down, along = (lane // 16 * 8 + lane % 8, lane // 8 % 2 * 8) if swapped else (lane % 16, lane // 16 * 8)
    row, col = (row + down).named("row"), col + along
    with b.loop(points.span, "r", step=8, unroll=True) as register:
        packed = site.registers(8, element, "packed")
        with b.loop(8, "e", unroll=True) as offset:
            at = site.register_of(op.source, points, (0, 1), register + offset)
            value = b.result(ReadOp(root_of(op.source), at.value, result=element_type_of(op.source)))
            b.add(WriteOp(convert(b, value, element), packed, offset.value))
        pair_trips(offset, site)
        point = [site.at(part, site.register_part(points, dim, register, 8)) for dim, part in enumerate((row, col))]
        b.add(
            StmatrixOp(
                root_of(op.dest), site.shared_offset(op.dest, point).value, packed, site.zero.value, transpose=swapped
            )
        )


class _Transfer:
    """Each thread takes a run of neighbouring elements at a time. A side that can move several at once does."""

    def __init__(self, op: CopyOp, points: Layout, site: Site) -> None:
        self._op, self._points, self._site, self._b = op, points, site, site.b
        self._window = None if op.memref is None else Window(site, op)
        self._holders = [root_of(op.source), root_of(op.dest)]
        if op.peer is not None:
            side = int(op.peer == "dest")
            theirs = PeerOp(self._holders[side], site.b.int32(op.offsets[0]).value, result=self._holders[side].type)
            self._holders[side] = site.b.result(theirs, f"{self._holders[side].name_hint or 'tile'}_peer")
        # A wider piece could straddle the end of a row, or of the thread's own run.
        most = math.gcd(points.run, shape_of(op.tile)[-1], VECTOR_BYTES)
        self._widths = [self._width(view, most) for view in (op.source, op.dest)]
        self._run = max(self._widths)
        if cache_policy(op) and self._widths[op.is_store] == 1:
            remark(op, f"the hint cache = {op.cache} is ignored, since this copy is done element by element")

    def _width(self, view: SSAValue, most: int) -> int:
        op, ranges, size = self._op, self._site.block.ranges, bytes_of(element_type_of(view))
        if memory_of(view) == "shared":
            most = math.gcd(most, shared_run(view, self._site))
        elif memory_of(view) == GLOBAL and runs_along_rows(op) and not op.add:
            most = math.gcd(most, _piece_bytes(op, self._site) // size, ranges[op.offsets[-1]].divisor)
        else:
            return 1
        width = min(most, VECTOR_BYTES // size)
        return width if width * size >= 4 else 1

    def build(self) -> None:
        op, site, b = self._op, self._site, self._b
        singly = op.is_load and memory_of(op.dest) == "shared" and self._run == 1
        if singly and 1 < self._points.span <= _MOST_LOADS_IN_FLIGHT:
            self._load_all_then_store()
            return
        if self._lands_in_place():
            self._load_in_place()
            return
        in_registers = "fragment" in (memory_of(op.source), memory_of(op.dest))
        unroll = in_registers or self._points.span <= _UNROLLED_ROUNDS * self._run
        runs = b.true if memory_of(op.dest) == "fragment" else site.leads(self._points)
        with b.when(runs), site.each_point(self._points, shape_of(op.tile), step=self._run, unroll=unroll) as found:
            register, point = found
            loaded = self._load_vectors(point) if self._widths[0] > 1 else None
            stored = site.registers(self._run, element_type_of(op.dest), "out") if self._widths[1] > 1 else None
            with b.loop(self._run, "e", unroll=True) as step:
                value = self._element(loaded, step, register + step, self._moved(point, step))
                if stored is None:
                    self._write(value, register + step, self._moved(point, step))
                else:
                    b.add(WriteOp(value, stored, step.value))
            pair_trips(step, site)
            if stored is not None:
                self._move_vectors(StoreVectorOp, 1, stored, point)
        if self._run == 1:
            pair_trips(register, site)

    def _lands_in_place(self) -> bool:
        op, element = self._op, element_type_of(self._op.dest)
        if not op.is_load or memory_of(op.dest) != "fragment" or op.dest is not self._holders[1] or op.pad is not None:
            return False
        is_narrow = element == element_type_of(op.source) and bytes_of(element) < 4
        is_even = self._site.block.ranges.is_regular(op.source) and not op.limits
        return is_narrow and is_even and self._run > 1 and layout_of(op.dest) == self._points

    def _load_in_place(self) -> None:
        """The elements stay packed until they are used. Taking them apart would wait for the load at once."""
        op, b, element = self._op, self._b, element_type_of(self._op.dest)
        with self._site.each_point(self._points, shape_of(op.dest), step=self._run) as (register, point):
            offset, inside = self._place(op.source, register, point)
            if inside.known != 1:
                with b.loop(self._run, "e", unroll=True) as step:
                    b.add(WriteOp(b.constant(0, element), op.dest, (register + step).value))
            with b.when(inside):
                size, cache = self._run * bytes_of(element), cache_policy(op)
                b.add(LoadVectorOp(op.source, offset.value, op.dest, register.value, bytes=size, cache=cache))

    def _load_all_then_store(self) -> None:
        """A store after each load would make the thread wait for memory once for each element."""
        op, site, b, points = self._op, self._site, self._b, self._points
        assert self._window is not None
        element, shape = element_type_of(op.dest), shape_of(op.dest)
        with b.when(site.leads(points)):
            self._window.anchor([site.worker_part(points, dim) for dim in range(len(shape))])
            held = site.registers(points.span, element, "in")
            with site.each_point(points, shape) as (register, point):
                b.add(WriteOp(self._element(None, site.zero, register, point), held, register.value))
            with site.each_point(points, shape) as (register, point):
                self._write(b.result(ReadOp(held, register.value, result=element)), register, point)

    def _moved(self, point: list[Coordinate], step: Int) -> list[Coordinate]:
        return [*point[:-1], Coordinate(point[-1].varying, point[-1].fixed + step)]

    def _place(self, view: SSAValue, register: Int, point: list[Coordinate]) -> tuple[Int, Int]:
        """An element's offset, and whether it exists."""
        if memory_of(view) == GLOBAL:
            assert self._window is not None
            return self._window.offset(point), self._window.inside(point)
        if memory_of(view) == "shared":
            return self._site.shared_offset(view, point), self._b.true
        return self._site.register_of(view, self._points, range(len(point)), register), self._b.true

    def _move_vectors(
        self, op_type: type[LoadVectorOp | StoreVectorOp], side: int, held: SSAValue, point: list[Coordinate]
    ) -> None:
        b, view, width = self._b, self._op.operands[side], self._widths[side]
        with b.loop(self._run, "v", step=width, unroll=True) as first:
            offset, inside = self._place(view, first, self._moved(point, first))
            ragged = self._window if memory_of(view) == GLOBAL and _may_straddle(self._op, width, self._site) else None
            if ragged and (left := ragged.left_in_row(self._moved(point, first))) is not None:
                with b.when(inside & (left < width)), b.loop(width - 1, "e", unroll=True) as step:
                    self._move_element(side, held, first + step, point)
                inside &= left >= width
            with b.when(inside):
                size = width * bytes_of(element_type_of(view))
                cache = cache_policy(self._op) if memory_of(view) == GLOBAL else None
                b.add(op_type(self._holders[side], offset.value, held, first.value, bytes=size, cache=cache))

    def _move_element(self, side: int, held: SSAValue, at: Int, point: list[Coordinate]) -> None:
        """Between the memref and a run's registers."""
        offset, inside = self._place(self._op.operands[side], at, self._moved(point, at))
        source, dest = [(self._holders[side], offset.value), (held, at.value)][:: -1 if side else 1]
        with self._b.when(inside):
            self._b.add(WriteOp(self._b.result(ReadOp(*source, result=element_type_of(held))), *dest))

    def _load_vectors(self, point: list[Coordinate]) -> SSAValue:
        element = element_type_of(self._op.source)
        held = self._site.registers(self._run, element, "in")
        if self._window is not None and self._op.is_load and self._window.inside(point).known != 1:
            with self._b.loop(self._run, "e", unroll=True) as step:
                self._b.add(WriteOp(self._b.constant(0, element), held, step.value))
        self._move_vectors(LoadVectorOp, 0, held, point)
        return held

    def _element(self, loaded: SSAValue | None, step: Int, register: Int, point: list[Coordinate]) -> SSAValue:
        op, b, element = self._op, self._b, element_type_of(self._op.source)
        offset, inside = self._place(op.source, register, point)
        if loaded is not None:
            value = b.result(ReadOp(loaded, step.value, result=element))
        else:
            value = b.choose(
                inside,
                lambda: b.result(ReadOp(self._holders[0], offset.value, result=element)),
                b.constant(0, element),
            )
        value = convert(b, value, element_type_of(op.dest))
        return value if op.pad is None else b.select(inside, value, b.constant(op.pad.value.data, value.type))

    def _write(self, value: SSAValue, register: Int, point: list[Coordinate]) -> None:
        offset, inside = self._place(self._op.dest, register, point)
        with self._b.when(inside):
            self._b.add(WriteOp(value, self._holders[1], offset.value, add=self._op.add))

"""From a thread and a register to an element's coordinates, and from coordinates to addresses."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from xdsl.dialects import arith
from xdsl.dialects.builtin import i32
from xdsl.ir import Block as IRBlock
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from tilemlir.analysis.accesses import point_dims, root_of, slot_of
from tilemlir.analysis.interleaving import interleaving
from tilemlir.analysis.memory import slot_bytes
from tilemlir.analysis.points import slice_offsets, view_layout
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import enclosing_loops
from tilemlir.dialects.nvgpu_ext import KeepOp, SwizzleOp
from tilemlir.dialects.tile import AllocOp, BufType, CopyOp, LoadOp, ParallelOp, StoreOp, buf_type, shape_of
from tilemlir.dialects.tile.interfaces import PointwiseOp
from tilemlir.dialects.tile.layout import Layout, LayoutAttr, layout_of
from tilemlir.dialects.tile.sync import PositionOp, RingReader, RoleOp
from tilemlir.dialects.tile.traits import enclosing_ops
from tilemlir.ir.builder import Builder, Int, index
from tilemlir.targets.description import Target

# Beyond this a fragment cannot stay in registers anyway, and unrolling would only cost time.
_MOST_UNROLLED = 512


@dataclass(frozen=True)
class Coordinate:
    """A sum of two parts. Keeping them apart lets the second become an immediate once loops are unrolled."""

    varying: Int
    fixed: Int

    @property
    def total(self) -> Int:
        return self.varying + self.fixed


@dataclass
class Block:
    """What the lowering of each op knows about its thread block."""

    target: Target
    ranges: Ranges
    workers: int
    thread: SSAValue
    warp: SSAValue | None
    rank: SSAValue | None
    """Its number in its cluster."""
    threads: int
    cluster_size: int
    leads: SSAValue | None = None
    """With joint gemms, whether it is the block that issues them."""
    barriers: dict[SSAValue | str, SSAValue] = field(default_factory=dict)
    """The mbarriers of each channel, and of the lowering's own purposes."""
    rings: dict[str, SSAValue] = field(default_factory=dict)
    """The counters of the latter."""
    tmem_starts: dict[str, SSAValue] = field(default_factory=dict)
    """The address of the tensor memory, as each role has read it."""
    priming: set[Operation] = field(default_factory=set)
    """The ops before a role's first work. A signal among them only primes a ring, and speaks for no lane's accesses."""
    ends_overlap: set[Operation] = field(default_factory=set)
    ends_block: set[Operation] = field(default_factory=set)
    """The waits for wgmma that a basic block must end with."""
    written: set[SSAValue] = field(default_factory=set)
    """The memrefs that the launch writes."""
    streamed: set[SSAValue] = field(default_factory=set)
    """The shared tiles that only copy engines write. A thread may read all the 16 bytes around an element of these."""
    wgmma_columns: int = 0
    """The most of every wgmma, if they must agree: only those of one shape may be in flight on one accumulator."""
    is_crowded: bool = False
    """Its fragments and the operands of its mma.sync leave no registers for values that outlive a trip."""
    producers: int = 1
    """The threads of the producer role."""
    after_copies: set[Operation] = field(default_factory=set)
    """The signals that wait for the producer's cp.async."""
    fenced: set[SSAValue] = field(default_factory=set)
    """The channels of those, if their tiles may meet the async proxy. cp.async does not write through it."""


def role_of(op: Operation) -> str:
    """A role that is scheduled by hand does all its own work, as consumers do."""
    return next((parent.role for parent in enclosing_ops(op) if isinstance(parent, RoleOp)), "consumer")


class Site:
    """The place of one op, where its replacement is built."""

    def __init__(self, block: Block, op: Operation, rewriter: PatternRewriter) -> None:
        self.b, self.block, self.rewriter = Builder.before(op, rewriter), block, rewriter
        self.thread = self.b.wrap(block.thread)
        self.zero = self.b.int32(0)
        if block.is_crowded and isinstance(op, PointwiseOp) and enclosing_loops(op):
            # What follows from it is then computed again on each trip, instead of before the loop and spilled.
            afresh = self.b.result(KeepOp(block.thread, result=i32), "thread")
            self.thread = self.b.wrap(afresh) & (1 << (block.threads - 1).bit_length()) - 1

    @property
    def role(self) -> str:
        return role_of(self.b.origin)

    @property
    def rank(self) -> Int:
        return self.zero if self.block.rank is None else self.b.wrap(self.block.rank)

    def at(self, varying: Int | int = 0, fixed: Int | int = 0) -> Coordinate:
        return Coordinate(self.b.int32(varying), self.b.int32(fixed))

    def registers(self, count: int, element: object, name: str) -> SSAValue:
        """A few registers of each thread's own."""
        layout = LayoutAttr(Layout.panels([count], count))
        return self.b.alloc(BufType([count], element, "fragment", layout), name)  # type: ignore[arg-type]

    def worker_part(self, layout: Layout, dim: int, from_stride: int = 1, *, thread: Int | None = None) -> Int:
        """With `from_stride` a warp, it is the part of the warp's first lane. `thread` asks for another's part."""
        part, thread = self.zero, self.thread if thread is None else thread
        for mode, place in layout.digits(dim):
            if mode.worker and mode.stride >= from_stride:
                part += _digit(thread, mode.stride, mode.extent, self.block.workers) * place
        return part

    def register_part(self, layout: Layout, dim: int, register: Int, step: int = 1) -> Int:
        part = self.zero
        for mode, place in layout.digits(dim):
            if not mode.worker and mode.stride * mode.extent > step:
                part += _digit(register, mode.stride, mode.extent, layout.span) * place
        return part

    def leads(self, layout: Layout) -> Int:
        """Whether this thread is the first of those that hold the same elements."""
        modes = [mode for mode in layout.modes if mode.worker]
        if layout.workers == self.block.workers:
            return self.b.true
        if max((mode.stride * mode.extent for mode in modes), default=1) == layout.workers:
            return self.thread < layout.workers
        digits = (_digit(self.thread, mode.stride, mode.extent, self.block.workers) * mode.stride for mode in modes)
        return self.thread.eq(sum(digits, self.zero))

    @contextmanager
    def each_point(
        self, points: Layout, extents: Sequence[int], *, step: int = 1, unroll: bool = True
    ) -> Iterator[tuple[Int, list[Coordinate]]]:
        """Loops over a thread's registers, `step` at a time, and skips padding."""
        varying = [self.worker_part(points, dim) for dim in range(len(extents))]
        varying = [part.named(name) for part, name in zip(varying[::-1], _AXES, strict=False)][::-1]
        with self.b.loop(points.span, "r", step=step, unroll=unroll and points.span <= _MOST_UNROLLED) as register:
            point = [
                Coordinate(part, self.register_part(points, dim, register, step)) for dim, part in enumerate(varying)
            ]
            inside = self.b.true
            for coordinate, extent, padded in zip(point, extents, points.padded_shape, strict=True):
                inside &= self.b.true if padded == extent else coordinate.total < extent
            with self.b.when(inside):
                yield register, point

    def register_in(self, access: LoadOp | StoreOp, parallel: ParallelOp, points: Layout, register: Int) -> Int:
        if (woven := interleaving(access, parallel)) is None:
            return self.register_of(access.holder, points, point_dims(access, parallel) or (), register)
        groups = woven.groups_of(layout_of(access.holder))
        return self.register_of(access.holder, points, woven.dims, register, groups) * woven.step + woven.phase

    def register_of(
        self, view: SSAValue, points: Layout, dims: Sequence[int | None], register: Int, layout: Layout | None = None
    ) -> Int:
        """Where a fragment keeps the element of one of this thread's points."""
        root, layout = layout_of(root_of(view)), layout or view_layout(view)
        assert layout is not None
        found = register
        if layout.dims != tuple(() if dim is None else points.dims[dim] for dim in dims) or layout.span != points.span:
            found = self.zero
            for axis, dim in enumerate(dims):
                # By places and not one for one: two digits may have become one, where a dimension between them is gone.
                for own, at in () if dim is None else points.digits(dim):
                    if not own.worker:
                        mode, place = next((mode, place) for mode, place in layout.digits(axis) if place <= at)
                        found += _digit(register, own.stride, own.extent, points.span) * (mode.stride * at // place)
        for dim, offset in slice_offsets(view):
            if shape_of(view)[dim] != shape_of(root_of(view))[dim]:
                outer, place = root.digits(dim)[0]
                found += self.b.int32(offset) // place * outer.stride
        return found

    def position(self, op: RingReader) -> Int:
        if op.slots == 1:
            return self.zero
        return self.b.wrap(self.b.pure(PositionOp(op.operands[-1], result=i32, ahead=op.ahead or None)))

    def slot_offset(self, view: SSAValue) -> Int:
        alloc, slot = root_of(view).owner, slot_of(view)
        assert isinstance(alloc, AllocOp)
        return self.zero if slot is None else self.position(slot) * slot_bytes(alloc, self.block.target)

    def in_root(self, view: SSAValue, point: Sequence[Coordinate]) -> list[Coordinate]:
        whole = [self.at()] * (len(shape_of(root_of(view))) - len(point)) + list(point)
        for dim, offset in slice_offsets(view):
            whole[dim] = Coordinate(whole[dim].varying, whole[dim].fixed + self.b.int32(offset))
        return whole

    def linear_bytes(self, tile: SSAValue, point: Sequence[Int]) -> Int:
        """An element's offset in its tile, before any swizzle."""
        layout, offset = layout_of(tile), self.zero
        for dim, coordinate in enumerate(point):
            for mode, place in layout.digits(dim):
                digit = _digit(coordinate, place, mode.extent, layout.padded_shape[dim])
                offset += digit * (mode.stride * buf_type(tile).element_bytes)
        return offset

    def shared_offset(self, view: SSAValue, point: Sequence[Coordinate]) -> Int:
        tile, whole = root_of(view), self.in_root(view, point)
        layout = layout_of(tile)
        if layout.swizzle and self._separable(whole[-1], layout.run) and self._separable(whole[-2], 8):
            varying, fixed = [part.varying for part in whole], [part.fixed for part in whole]
        else:
            varying, fixed = [part.total for part in whole], [self.zero] * len(whole)
        if not layout.swizzle:
            return self.slot_offset(view) + self.linear_bytes(tile, varying)
        start = self.slot_offset(view) + self._swizzle(self.zero, self.linear_bytes(tile, varying), layout.swizzle)
        return self._swizzle(start, self.linear_bytes(tile, fixed), layout.swizzle)

    def _swizzle(self, swizzled: Int, step: Int, width: int) -> Int:
        if step.known == 0:
            return swizzled
        return self.b.wrap(self.b.pure(SwizzleOp(swizzled.value, step.value, result=i32, width=width)))

    def _separable(self, coordinate: Coordinate, period: int) -> bool:
        if period.bit_count() != 1:
            return 0 in (coordinate.varying.known, coordinate.fixed.known)
        return not self._bits(coordinate.varying.value) & self._bits(coordinate.fixed.value) & period - 1

    def _bits(self, value: SSAValue, depth: int = 12) -> int:
        """The bits that may be set in a value that is not negative."""
        op, known = value.owner if depth else None, self.block.ranges[value]
        if known.low == known.high:
            return int(known.low)
        bits, inner = -(known.divisor & -known.divisor), partial(self._bits, depth=depth - 1)
        if known.low >= 0 and math.isfinite(known.high):
            bits &= (1 << int(known.high).bit_length()) - 1
        if isinstance(op, arith.AddiOp) and not (left := inner(op.lhs)) & (right := inner(op.rhs)):
            return bits & (left | right)
        if isinstance(op, arith.MuliOp) and (factor := self.b.wrap(op.rhs).known) and factor.bit_count() == 1:
            return bits & inner(op.lhs) * factor
        if isinstance(op, arith.ShRSIOp) and (shift := self.b.wrap(op.rhs).known) is not None:
            return bits & inner(op.lhs) >> shift
        return bits & inner(op.lhs) if isinstance(op, arith.AndIOp) else bits

    def element_of(self, array: SSAValue, indices: Sequence[SSAValue]) -> tuple[Int, Int]:
        """A memref element's offset, and whether it lies inside."""
        b, ranges = self.b, self.block.ranges
        offset, inside = b.wrap(0), b.true
        for dim, value in enumerate(indices):
            inside &= _is_within(b, ranges, value, array, dim)
            offset += b.wrap(value) * b.stride(array, dim)
        return offset, inside


def _is_within(b: Builder, ranges: Ranges, at: SSAValue, array: SSAValue, dim: int) -> Int:
    """One unsigned comparison tests both ends, in 32 bits if the index has no more."""
    known, size = ranges[at], ranges.size(array, dim)
    if known.high < size.low:
        return b.true if known.low >= 0 else b.wrap(at) >= 0
    if known.low >= 0:
        return b.wrap(at) < b.size(array, dim)
    if not known.fits(32):
        return b.wrap(b.pure(arith.CmpiOp(at, b.size(array, dim).value, "ult")))
    limit = b.size(array, dim, most=None if size.fits(32) else 2**31)
    return b.wrap(b.pure(arith.CmpiOp(b.int32(at).value, b.int32(limit).value, "ult")))


# Leaves room in 32 bits to add or subtract a coordinate within a tile.
_ROOMY = 2**31 - 2**25
_AXES = ("col", "row", "plane", "outer", "outer", "outer", "outer", "outer")


def _digit(number: Int, place: int, extent: int, bound: int) -> Int:
    """One mixed-radix digit of a number below `bound`."""
    return number // place if place * extent >= bound else number // place % extent


class Window:
    """A copy's window in its memref. What depends on the window alone is computed once, in 64 bits."""

    def __init__(self, site: Site, copy: CopyOp, known_inside: frozenset[int] = frozenset()) -> None:
        array, offsets, dims, extents, limits = (
            copy.memref,
            copy.offsets,
            copy.window_dims,
            shape_of(copy.tile),
            copy.limits,
        )
        assert array is not None
        b, ranges = site.b, site.block.ranges
        self._ranges = ranges
        self._b, self._strides = b, [b.stride(array, dim) for dim in dims]
        self._exists = b.true
        self._anchor: Int | None = None
        self._starts = [(_loop_depth(value), b.wrap(value) * b.stride(array, dim)) for dim, value in enumerate(offsets)]
        self._bounds: list[tuple[Int | None, Int | None]] = [(None, None)] * len(dims)
        for dim, value in enumerate(offsets):
            start, size = b.wrap(value), b.size(array, dim)
            extent = extents[dims.index(dim)] if dim in dims else 1
            above, below = ranges[value].low >= 0, ranges[value].high + extent <= ranges.size(array, dim).low
            below |= dim in known_inside
            if dim not in dims:
                self._exists &= (b.true if above else start >= 0) if below else _is_within(b, ranges, value, array, dim)
                continue
            end = None if below else size - start
            if limits and ranges[limits[dims.index(dim)]].low < extent:
                end = b.wrap(limits[dims.index(dim)]).min(extent if end is None else end)
            first = None if above else 0 - start
            self._bounds[dims.index(dim)] = self._narrow(first, extent, "first"), self._narrow(end, extent, "end")

    def _narrow(self, bound: Int | None, extent: int, name: str) -> Int | None:
        if bound is None:
            return None
        known = self._ranges[bound.value]
        bound = bound if known.low > -_ROOMY else bound.max(0)
        return (bound if known.high < _ROOMY else bound.min(extent)).to(i32).named(name)

    def inside(self, point: Sequence[Coordinate]) -> Int:
        inside = self._exists
        for coordinate, (first, end) in zip(point[::-1], self._bounds[::-1], strict=True):
            if first is not None and end is not None:  # one unsigned comparison tests both
                at, count = coordinate.varying - first.max(0) + coordinate.fixed, end.max(first.max(0)) - first.max(0)
                inside &= self._b.pure(arith.CmpiOp(at.value, count.value, "ult"))
                continue
            inside &= self._b.true if first is None else coordinate.total >= first
            inside &= self._b.true if end is None else coordinate.fixed < end - coordinate.varying
        return inside

    def left_in_row(self, point: Sequence[Coordinate]) -> Int | None:
        """The elements from a point to its row's end. None if the window cannot cross that end."""
        return None if (end := self._bounds[-1][1]) is None else end - point[-1].varying - point[-1].fixed

    def anchor(self, varying: Sequence[Int]) -> None:
        """Computes a thread's first offset once. NVVM would otherwise redo that under each element's bounds check."""
        self._anchor = self._b.wrap(self._b.result(KeepOp(self._first(varying).value, result=index), "start"))

    def _first(self, varying: Sequence[Int]) -> Int:
        """The terms that change least often come first, so that their sum can leave the loops."""
        terms = (part.to(index) * stride for part, stride in zip(varying, self._strides, strict=True))
        starts = (start for _, start in sorted(self._starts, key=lambda item: item[0]))
        return sum(starts, sum(terms, self._b.wrap(0)))

    def offset(self, point: Sequence[Coordinate]) -> Int:
        first = self._first([part.varying for part in point]) if self._anchor is None else self._anchor
        return sum((part.fixed.to(index) * stride for part, stride in zip(point, self._strides, strict=True)), first)


def _loop_depth(value: SSAValue) -> int:
    owner = value.owner.first_op if isinstance(value.owner, IRBlock) else value.owner
    return 0 if owner is None else len(enclosing_loops(owner))

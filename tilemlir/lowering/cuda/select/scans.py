"""Scans: each warp scans its own runs of the axis, and then adds what came before each run.

In the layout `[8:32w, 4:4, 32:1w, 4:1]`, a warp holds a run of 512 neighbours. A thread scans 4 registers. The totals
of those are scanned across 32 lanes, and the totals of that across 4 registers again; what comes before each group is
added on the way back. The 8 warps' totals then pass through shared memory, which takes the scan's only barrier.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import root_of
from tilemlir.dialects.nvgpu_ext import CarryOp, ReadOp, WarpScanOp
from tilemlir.dialects.tile import AllocOp, CopyOp, ScanOp, bytes_of, element_type_of, marks, shape_of
from tilemlir.dialects.tile.elements import accumulator_type
from tilemlir.dialects.tile.layout import Layout, Mode, cut_at_warps, layout_of
from tilemlir.ir.builder import Int, named
from tilemlir.lowering.cuda.select.copies import convert
from tilemlir.lowering.cuda.select.places import Site
from tilemlir.lowering.cuda.select.warps import MOST_BYTES_APART, Steps, lane_bits, read, shuffle, write
from tilemlir.targets.nvidia_layouts import WARP
from tilemlir.transforms.combiners import combine, identity
from tilemlir.transforms.rewriting import lowers
from tilemlir.transforms.views import derived_name

# Beyond this, a loop's registers would not stay in registers anyway.
_MOST_UNROLLED = 1024


def _runs(layout: Layout, axis: int) -> tuple[Layout, list[Mode]]:
    """The layout with one element for each run that lies within a warp, and the modes of a run, outermost first."""
    modes = cut_at_warps(layout.dims[axis], WARP)
    outer = max((at + 1 for at, mode in enumerate(modes) if mode.worker and mode.stride >= WARP), default=0)
    return _with_axis(layout, axis, modes[:outer]), modes[outer:]


def _with_axis(layout: Layout, axis: int, modes: Sequence[Mode]) -> Layout:
    return Layout([*layout.dims[:axis], modes, *layout.dims[axis + 1 :]]).compact()


def _renumber(modes: Sequence[Mode], register: Int) -> Int:
    """A register's place if a thread's registers were numbered by these modes, outermost first."""
    number = register * 0
    for mode in modes:
        if not mode.worker:
            number = number * mode.extent + register // mode.stride % mode.extent
    return number


def _in_axis_order(layout: Layout, axis: int, register: Int) -> Int:
    """A register's place if those along the axis were neighbours."""
    others = [mode for dim, modes in enumerate(layout.dims) if dim != axis for mode in modes]
    return _renumber([*others, *layout.dims[axis]], register)


def split_scan(op: ScanOp, steps: Steps) -> None:
    layout, wide = layout_of(op.dest), accumulator_type(element_type_of(op.source), element_type_of(op.dest))
    direct = element_type_of(op.dest) == wide
    result = op.dest if direct else steps.fragment(shape_of(op.dest), wide, layout, derived_name(op.dest, "wide"))
    runs, _ = _runs(layout, op.axis)
    if runs.dims[op.axis]:
        totals = steps.fragment(runs.padded_shape, wide, runs, derived_name(op.dest, "of_warp"))
        steps.add(WarpScanOp(op.source, result, totals, kind=op.kind, axis=op.axis, reverse=op.reverse))
        shared = steps.share(totals, op.dest)
        assert isinstance(shared.owner, AllocOp)
        marks.APART.set(shared.owner, math.prod(runs.padded_shape) * bytes_of(wide) <= MOST_BYTES_APART)
        steps.add(CarryOp(shared, result, kind=op.kind, axis=op.axis, reverse=op.reverse))
    else:
        steps.add(WarpScanOp(op.source, result, kind=op.kind, axis=op.axis, reverse=op.reverse))
    if not direct:
        steps.add(CopyOp(result, op.dest), layout)


class _Scanner:
    def __init__(self, op: WarpScanOp | CarryOp, site: Site) -> None:
        self._site, self._b = site, site.b
        self._kind, self._axis, self._reverse = op.kind, op.axis, op.reverse
        self._wide = element_type_of(op.dest)
        self._identity = identity(site.b, self._kind, self._wide)

    def scan_runs(self, op: WarpScanOp) -> None:
        b, layout = self._b, layout_of(op.source)
        values = self._identities(layout.span, "scanned")
        with self._site.each_point(layout, shape_of(op.source)) as (register, _):
            value = convert(b, read(b, op.source, register), self._wide)
            write(b, value, values, _in_axis_order(layout, self._axis, register))
        totals = self._sweep(values, _runs(layout, self._axis)[1] or [Mode(1, 1)], inclusive=True)
        for tile, results in ((op.dest, values), (op.totals, totals)):
            if tile is not None:
                self._fill(tile, lambda at, tile=tile, results=results: self._in_order(results, tile, at))  # type: ignore[misc]

    def _in_order(self, results: SSAValue, tile: SSAValue, register: Int) -> SSAValue:
        return read(self._b, results, _in_axis_order(layout_of(tile), self._axis, register))

    def _sweep(self, values: SSAValue, modes: Sequence[Mode], *, inclusive: bool) -> SSAValue:
        """Scans `values` in place over `modes`. Returns the totals, which every lane that took part then has."""
        *outer, mode = modes
        group = 1 if mode.worker else mode.extent
        totals = self._identities(layout_of(values).span // group, "total")
        (self._across_lanes if mode.worker else self._across_registers)(values, totals, mode, inclusive)
        if not outer:
            return totals
        overall = self._sweep(totals, outer, inclusive=False)
        self._fill(values, lambda at: self._combine(read(self._b, totals, at // group), read(self._b, values, at)))
        return overall

    def _across_registers(self, values: SSAValue, totals: SSAValue, mode: Mode, inclusive: bool) -> None:
        b, count = self._b, layout_of(values).span
        with b.loop(count, "r", unroll=count <= _MOST_UNROLLED) as step:
            at = count - 1 - step if self._reverse else step
            before = read(b, totals, at // mode.extent)
            after = self._combine(before, read(b, values, at))
            write(b, after, totals, at // mode.extent)
            write(b, after if inclusive else before, values, at)

    def _across_lanes(self, values: SSAValue, totals: SSAValue, mode: Mode, inclusive: bool) -> None:
        """Ever larger groups of lanes swap their totals, and the later group adds the earlier one's."""
        b, count = self._b, layout_of(values).span
        bits = [self._site.thread & bit.stride for bit in lane_bits([mode])]
        is_later = [(bit.eq(0) if self._reverse else bit.ne(0)).named("is_later") for bit in bits]
        with b.loop(count, "r", unroll=count <= _MOST_UNROLLED) as at:
            total = read(b, values, at)
            prefix = total if inclusive else self._identity
            for bit, later in zip(lane_bits([mode]), is_later, strict=True):
                other = shuffle(b, total, bit.stride)
                prefix = named(b.select(later, self._combine(other, prefix), prefix), "prefix")
                total = named(self._combine(total, other), "total")
            write(b, prefix, values, at)
            write(b, total, totals, at)

    def add_carries(self, op: CarryOp) -> None:
        """Every thread goes through the totals of its rows, and keeps the sum so far where its own runs start."""
        b, site, axis, layout = self._b, self._site, self._axis, layout_of(op.dest)
        runs, shape = _runs(layout, axis)[0], shape_of(op.totals)
        rows, count = _with_axis(runs, axis, ()), shape[axis]
        carries, so_far = self._identities(runs.span, "carry"), self._identities(rows.span, "so_far")
        mine = site.worker_part(runs, axis).named("own_run")
        unroll = rows.span * count <= _MOST_UNROLLED
        with (
            site.each_point(rows, rows.padded_shape, unroll=unroll) as (row, point),
            b.loop(count, "run", unroll=unroll) as step,
        ):
            run = count - 1 - step if self._reverse else step
            at, owner = _in_axis_order(rows, axis, row), site.zero
            for mode, place in runs.digits(axis):
                digit = run // place % mode.extent
                at, owner = (at, owner + digit * place) if mode.worker else (at * mode.extent + digit, owner)
            before = read(b, so_far, row)
            write(b, b.select(owner.eq(mine), before, read(b, carries, at)), carries, at)
            offset = site.shared_offset(op.totals, [*point[:axis], site.at(0, run), *point[axis + 1 :]])
            total = b.result(ReadOp(root_of(op.totals), offset.value, result=self._wide, alone=shape[-1] % 4 != 0))
            write(b, self._combine(before, total), so_far, row)

        def with_carry(register: Int) -> SSAValue:
            carry = read(b, carries, _in_axis_order(layout, axis, register) // (layout.span // runs.span))
            return self._combine(carry, read(b, op.dest, register))

        self._fill(op.dest, with_carry)

    def _combine(self, one: SSAValue, other: SSAValue) -> SSAValue:
        return combine(self._b, self._kind, self._wide, one, other)

    def _identities(self, count: int, name: str) -> SSAValue:
        registers = self._site.registers(count, self._wide, name)
        self._fill(registers, lambda _: self._identity)
        return registers

    def _fill(self, fragment: SSAValue, value: Callable[[Int], SSAValue]) -> None:
        count = layout_of(fragment).span
        with self._b.loop(count, "r", unroll=count <= _MOST_UNROLLED) as register:
            write(self._b, value(register), fragment, register)


@lowers(WarpScanOp)
def lower_warp_scan(op: WarpScanOp, site: Site) -> None:
    _Scanner(op, site).scan_runs(op)


@lowers(CarryOp)
def lower_carry(op: CarryOp, site: Site) -> None:
    _Scanner(op, site).add_carries(op)

"""Multiplies true f32 on the tensor cores, as three products of TF32 parts.

Each operand is split in registers into `high`, which is the nearest TF32, and `low = x - high`. Then `a * b` is
`low_a * high_b + high_a * low_b + high_a * high_b` to within about 2^-21 of itself, with errors of either sign.

The tensor cores cut off their sums instead of rounding them, and over a long K that bias would grow. So they sum
32 of K from zero, and an ordinary addition takes that to the accumulator.

The split fails for infinities, for NaN, next to overflow, and where `low` would be denormal. A warp that meets any of
these does that part again with plain multiply-adds.

The mean and the largest error of a 64x48 result against f64, in units of 2^-24 of the sum of the products' magnitudes,
by a NumPy model that cuts off each `mma.sync` (no card has been measured):

    operands       K      plain multiply-adds   split
    normal         32     0.3, 2.3              1.0, 6.0
    normal         4096   0.3, 3.0              0.1, 0.9
    from 0 to 1    32     1.1, 5.5              3.8, 7.7
    from 0 to 1    4096   11, 51                4.0, 13
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32, i1, i32
from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import root_of
from tilemlir.analysis.structure import owner_of
from tilemlir.dialects.nvgpu_ext import AnyLaneOp, MmaOp, ReadOp
from tilemlir.dialects.tile import GemmOp, element_type_of, marks
from tilemlir.ir.builder import Builder, Int
from tilemlir.lowering.cuda.select.gemm import WarpGemm
from tilemlir.lowering.cuda.select.places import Coordinate, Site
from tilemlir.lowering.cuda.select.warps import read, write
from tilemlir.targets.nvidia_layouts import WARP, WORKING_REGISTERS, most_registers
from tilemlir.transforms.rewriting import lowers

_DEPTH, _LONGEST_SUM = 8, 32
_LIFT = 2.0**13
# The bits of 2^-103: the last bit of anything smaller is denormal.
_LEAST_BITS = 24 << 23
_LARGEST_SUM = 2.0**127
_MOST_SUMS, _FEWEST_SUMS = 64, 16


@lowers(GemmOp, when=lambda op: element_type_of(op.a) == f32 and not op.tf32)
def lower_split_gemm(op: GemmOp, site: Site) -> None:
    warp = WarpGemm(op, site)
    bands, atoms = _part_that_fits(warp, most_registers(site.block.threads))
    warp.clear()
    k = warp.gemm.mnk[2]
    depth = next(depth for depth in range(_LONGEST_SUM, 0, -_DEPTH) if k % depth == 0)
    with (
        _rolled_loop(site.b, k, depth, "slab") as slab,
        site.b.loop(warp.bands, "first_band", step=bands, unroll=True) as band,
        site.b.loop(warp.atoms, "first_atom", step=atoms, unroll=True) as atom,
    ):
        _Part(warp, site, (band, atom, slab), (bands, atoms, depth)).add_to(op.c)


@contextmanager
def _rolled_loop(b: Builder, end: int, step: int, name: str) -> Iterator[Int]:
    """Unrolled, ptxas would split several steps' operands at once, and spill."""
    with b.loop(end, name, step=step) as counter:
        if counter.known is None:
            marks.ROLLED.set(owner_of(b.point.block), True)
        yield counter


def _part_that_fits(warp: WarpGemm, registers: int) -> tuple[int, int]:
    """The bands and atoms whose sums and split operands fit beside the accumulator. Smaller parts split more often."""
    room = registers - WORKING_REGISTERS - 4 * warp.bands * warp.atoms
    parts = [
        (bands, atoms)
        for bands in range(1, warp.bands + 1)
        for atoms in range(1, warp.atoms + 1)
        if warp.bands % bands == warp.atoms % atoms == 0
        and (sums := 4 * bands * atoms) <= _MOST_SUMS
        and (sums <= _FEWEST_SUMS or sums + 8 * bands + 4 * atoms <= room)
    ]
    return min(parts, key=lambda part: 2 / part[1] + 1 / part[0])


class _Part:
    """Some bands and atoms of a warp's share of the result, and a slab of K."""

    def __init__(self, warp: WarpGemm, site: Site, starts: Sequence[Int], counts: Sequence[int]) -> None:
        self._warp, self._site, self._b = warp, site, site.b
        (self._band, self._atom, self._slab), (self._bands, self._atoms, self._depth) = starts, counts
        self._count = 4 * self._bands * self._atoms
        self._sums, self._least = site.registers(self._count, f32, "sums"), site.registers(1, i32, "least")

    def add_to(self, accumulator: SSAValue) -> None:
        b = self._b
        self._multiply_parts()
        with b.when(self._has_failed()):
            self._multiply_plainly()
        with b.loop(self._count, "r", unroll=True) as register:
            band, in_band = register // (4 * self._atoms), register % (4 * self._atoms)
            at = ((self._band + band) * self._warp.atoms + self._atom) * 4 + in_band
            write(b, b.result(arith.AddfOp(read(b, accumulator, at), read(b, self._sums, register))), accumulator, at)

    def _clear(self) -> None:
        with self._b.loop(self._count, "r", unroll=True) as register:
            write(self._b, self._b.constant(0, f32), self._sums, register)

    def _multiply_parts(self) -> None:
        b, warp = self._b, self._warp
        self._clear()
        write(b, b.constant(-1, i32), self._least, 0)
        with _rolled_loop(b, self._depth, _DEPTH, "step") as step:
            depth = self._slab + step
            left = self._split(warp.load_a(depth, self._band, self._bands), 4 * self._bands)
            right = self._split(warp.load_b(depth, self._atom, self._atoms), 2 * self._atoms)
            for a, other in ((left[1], right[0]), (left[0], right[1]), (left[0], right[0])):
                with b.loop(self._bands, "band", unroll=True) as band, b.loop(self._atoms, "atom", unroll=True) as atom:
                    at = (band * self._atoms + atom) * 4
                    b.add(MmaOp(self._sums, at.value, a, (band * 4).value, other, (atom * 2).value))

    def _split(self, whole: SSAValue, count: int) -> tuple[SSAValue, SSAValue]:
        """The high and the low parts. It also keeps the least of twice the bits less 1, in which 0 is the largest."""
        from xdsl.dialects.math import FmaOp  # slow to import

        b = self._b
        high, low = (self._site.registers(count, f32, f"{whole.name_hint}_{name}") for name in ("high", "low"))
        with b.loop(count, "r", unroll=True) as register:
            value = read(b, whole, register)
            # Beside a large multiple of itself, it loses its last bits. Integer lanes are scarcer than these.
            lifted = b.result(FmaOp(value, b.constant(_LIFT, f32), value), "lifted")
            rounded = b.result(FmaOp(value, b.constant(-_LIFT, f32), lifted), "rounded")
            write(b, rounded, high, register)
            write(b, b.result(arith.SubfOp(value, rounded)), low, register)
            bits = b.result(arith.BitcastOp(value, i32), "bits")
            size = b.result(arith.AddiOp(b.result(arith.AddiOp(bits, bits)), b.constant(-1, i32)))
            write(b, b.result(arith.MinUIOp(read(b, self._least, 0), size)), self._least, 0)
        return high, low

    def _has_failed(self) -> Int:
        """An operand that is infinite, or becomes so when it is lifted, makes its sums NaN."""
        b = self._b
        tiny = b.result(arith.CmpiOp(read(b, self._least, 0), b.constant(2 * _LEAST_BITS - 1, i32), "ult"), "tiny")

        def step(register: Int, failed: SSAValue) -> SSAValue:
            from xdsl.dialects.math import AbsFOp  # slow to import

            size = b.result(AbsFOp(read(b, self._sums, register)))
            return (b.wrap(failed) | b.result(arith.CmpfOp(size, b.constant(_LARGEST_SUM, f32), "uge"))).value

        failed = b.fold(self._count, "r", tiny, step)
        marks.UNROLL.set(failed.owner, True)  # type: ignore[arg-type]
        return b.wrap(b.result(AnyLaneOp(failed, result=i1), "unusual"))

    def _multiply_plainly(self) -> None:
        b, site, gemm = self._b, self._site, self._warp.gemm
        lane = site.thread % WARP

        def element(view: SSAValue, across: Coordinate, depth: Int, is_column: bool) -> SSAValue:
            point = [site.at(depth), across] if is_column else [across, site.at(depth)]
            return b.result(ReadOp(root_of(view), site.shared_offset(view, point).value, result=f32))

        self._clear()
        with _rolled_loop(b, self._depth, 1, "step") as step:
            depth = self._slab + step
            with b.loop(self._count, "r", unroll=True) as register:
                row = self._warp.rows(self._band + register // (4 * self._atoms))
                column = self._warp.columns(self._atom + register // 4 % self._atoms)
                row = Coordinate(row.varying + lane // 4, row.fixed + register // 2 % 2 * 8)
                column = Coordinate(column.varying + lane % 4 * 2, column.fixed + register % 2)
                left = element(gemm.a, row, depth, gemm.transpose_a)
                term = b.result(arith.MulfOp(left, element(gemm.b, column, depth, not gemm.transpose_b)))
                write(b, b.result(arith.AddfOp(read(b, self._sums, register), term)), self._sums, register)

"""Lowers a gemm to wgmma, or to ldmatrix and mma.sync."""

from __future__ import annotations

from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import memory_of, root_of
from tilemlir.analysis.gemms import Oriented, oriented
from tilemlir.dialects.nvgpu_ext import DescriptorOp, LdmatrixOp, MmaOp, ReadOp, WgmmaFenceOp, WgmmaOp, WriteOp
from tilemlir.dialects.tile import GemmOp, buf_type, element_type_of, shape_of
from tilemlir.dialects.tile.layout import layout_of
from tilemlir.ir.builder import Int
from tilemlir.lowering.cuda.select.places import Coordinate, Site
from tilemlir.targets.nvidia_layouts import WARP, warp_grid, widest_wgmma
from tilemlir.transforms.rewriting import lowers

DEPTH_BYTES = 32
"""Of K, in one instruction."""


class Descriptor:
    """Describes the parts of a swizzled operand. `first` is where this warpgroup's rows or columns start."""

    def __init__(self, site: Site, view: SSAValue, mn_major: bool, first: Int, version: int | None = None) -> None:
        self._site, self._tile, self._mn_major = site, root_of(view), mn_major
        layout, shape = layout_of(self._tile), shape_of(self._tile)
        self._corner = [part.total for part in site.in_root(view, self._point(first, site.zero))]
        # K-major: `stride` steps 8 rows. MN-major: it steps 8 of K, and `leading` steps a panel.
        panel = buf_type(self._tile).element_count // shape[-1] * layout.swizzle
        start = site.linear_bytes(self._tile, self._corner)
        made = DescriptorOp(
            self._tile,
            start.value,
            result=i64,
            leading=panel if mn_major else 16,
            stride=8 * layout.swizzle,
            swizzle=layout.swizzle,
            version=version,
        )
        # The slot is added last, so that the rest does not change from trip to trip.
        self._base = site.b.wrap(site.b.result(made)) + (site.slot_offset(view) >> 4).to(i64)
        self._base.named(f"{self._tile.name_hint or 'tile'}_descriptor")

    def _point(self, across: Int, depth: Int) -> list[Coordinate]:
        return [self._site.at(fixed=part) for part in ((depth, across) if self._mn_major else (across, depth))]

    def at(self, across: Int, depth: Int) -> SSAValue:
        site, steps = self._site, [part.fixed for part in self._point(across, depth)]
        moved = [*[site.zero] * (len(self._corner) - 2), *steps]
        if site.block.ranges[self._corner[-1].value].divisor % layout_of(self._tile).run == 0:
            distance = site.linear_bytes(self._tile, moved)
        else:  # a slice that starts within a panel reaches the next one sooner
            end = [*moved[:-1], moved[-1] + self._corner[-1]]
            start = [*[site.zero] * (len(moved) - 1), self._corner[-1]]
            distance = site.linear_bytes(self._tile, end) - site.linear_bytes(self._tile, start)
        return (self._base + (distance >> 4).to(i64)).value


def instruction_width(gemm: Oriented, n: int, step: int, most: int = 256) -> int:
    """How much of `n` columns one instruction takes: a multiple of `step`, and of whole panels if they run along N."""
    step = step if gemm.transpose_b else layout_of(root_of(gemm.b)).run
    return n if n <= most else next(width for width in range(most, 0, -1) if n % width == 0 and width % step == 0)


@lowers(GemmOp, engine="wgmma")
def lower_wgmma(op: GemmOp, site: Site) -> None:
    """The warpgroups form a grid of `groups` by `across`. Each takes every `groups`-th band of 64 rows."""
    b, gemm, size = site.b, oriented(op), buf_type(op.a).element_bytes
    (m, n, k), (down, across) = gemm.mnk, warp_grid(gemm.layout)
    groups, n = down // 4, n // across
    assert site.block.warp is not None
    group = b.wrap(site.block.warp) >> 2
    first_row = site.zero if groups == 1 else (group if across == 1 else group % groups) * 64
    first_column = site.zero if across == 1 else group // groups * n
    left = None if memory_of(gemm.a) == "fragment" else Descriptor(site, gemm.a, gemm.transpose_a, first_row)
    right = Descriptor(site, gemm.b, not gemm.transpose_b, first_column)
    # With A in registers a narrower instruction reads no more of shared memory, and ptxas finds room for it sooner.
    widest = site.block.wgmma_columns or min(widest_wgmma(groups * across), 256 if left else 128)
    width = instruction_width(gemm, n, 16 if size == 1 else 8, widest)
    keeps = b.true if op.clear is None else b.wrap(op.clear) ^ 1
    b.add(WgmmaFenceOp())
    with (
        b.loop(m // 64 // groups, "band", unroll=True) as band,
        b.loop(n, "column", step=width, unroll=True) as column,
        b.loop(k, "depth", step=DEPTH_BYTES // size, unroll=True) as depth,
    ):
        a_at = (band * (k // 2) + depth // 2).value if left is None else left.at(band * 64 * groups, depth)
        operands = root_of(gemm.a), a_at, root_of(gemm.b), right.at(column, depth)
        b.add(
            WgmmaOp(
                op.c,
                (band * (n // 2) + column // 2).value,
                *operands,
                (keeps if keeps.known == 1 else keeps | (depth > 0)).value,
                n=width,
                a_mn_major=gemm.transpose_a,
                b_mn_major=not gemm.transpose_b,
            )
        )


class WarpGemm:
    """One warp's share of a gemm: `bands` of 16 rows by `atoms` of 8 columns."""

    def __init__(self, op: GemmOp, site: Site) -> None:
        self._op, self._site, self.gemm = op, site, oriented(op)
        (m, n, _), (down, across) = self.gemm.mnk, warp_grid(self.gemm.layout)
        self.bands, self.atoms = m // 16 // down, n // 8 // across
        self.per_word = 4 // buf_type(op.a).element_bytes
        self._first = [site.worker_part(self.gemm.layout, dim, from_stride=WARP) for dim in (0, 1)]

    def rows(self, band: Int) -> Coordinate:
        step = 4 * self.atoms
        return self._site.at(self._first[0], self._site.register_part(self.gemm.layout, 0, band * step, step))

    def columns(self, atom: Int) -> Coordinate:
        return self._site.at(self._first[1], atom * 8)

    def clear(self) -> None:
        op, b = self._op, self._site.b
        if op.clear is not None:
            with b.when(b.wrap(op.clear)), b.loop(self.gemm.layout.span, "r", unroll=True) as register:
                b.add(WriteOp(b.constant(0, element_type_of(op.c)), op.c, register.value))

    def load_a(self, depth: Int, first: Int, bands: int) -> SSAValue:
        site, gemm, step = self._site, self.gemm, 4 * self.per_word
        held = site.registers(bands * step, element_type_of(gemm.a), "a")
        with site.b.loop(bands, "band", unroll=True) as band:
            _load_operand(site, gemm.a, gemm.transpose_a, self.rows(first + band), depth, held, band * step, _A_WORDS)
        return held

    def load_b(self, depth: Int, first: Int, atoms: int) -> SSAValue:
        site, gemm, step, together = self._site, self.gemm, 2 * self.per_word, 1 if atoms % 2 else 2
        held = site.registers(atoms * step, element_type_of(gemm.b), "b")
        with site.b.loop(atoms, "atom", step=together, unroll=True) as atom:
            columns, words = self.columns(first + atom), _B_WORDS[: 2 * together]
            _load_operand(site, gemm.b, not gemm.transpose_b, columns, depth, held, atom * step, words)
        return held


@lowers(GemmOp)
def lower_mma(op: GemmOp, site: Site) -> None:
    b, warp = site.b, WarpGemm(op, site)
    gemm, k, per_word = warp.gemm, warp.gemm.mnk[2], warp.per_word
    warp.clear()
    with b.loop(k, "depth", step=8 * per_word, unroll=True) as depth:
        if memory_of(gemm.a) == "fragment":
            left, left_start, left_step = gemm.a, depth // 2, k // 2
        else:
            left, left_start, left_step = warp.load_a(depth, site.zero, warp.bands), site.zero, 4 * per_word
        right = warp.load_b(depth, site.zero, warp.atoms)
        with b.loop(warp.bands, "band", unroll=True) as band, b.loop(warp.atoms, "atom", unroll=True) as atom:
            elements = (band * warp.atoms + atom) * 4, left_start + band * left_step, atom * 2 * per_word
            b.add(MmaOp(op.c, elements[0].value, left, elements[1].value, right, elements[2].value))


# For each register of an operand: which 8 rows of A (or columns of B), and which 16 bytes of K.
_A_WORDS = ((0, 0), (1, 0), (0, 1), (1, 1))
_B_WORDS = ((0, 0), (0, 1), (1, 0), (1, 1))


def _load_operand(
    site: Site,
    view: SSAValue,
    mn_major: bool,
    across: Coordinate,
    depth: Int,
    held: SSAValue,
    first: Int,
    words: tuple[tuple[int, int], ...],
) -> None:
    b, lane, per_word = site.b, site.thread % WARP, 4 // buf_type(view).element_bytes

    def offset(side: Coordinate, deep: Coordinate) -> SSAValue:
        side = Coordinate(across.varying + side.varying, across.fixed + side.fixed)
        deep = Coordinate(deep.varying, depth + deep.fixed)
        return site.shared_offset(view, (deep, side) if mn_major else (side, deep)).value

    if mn_major and per_word != 2:  # ldmatrix transposes only 16-bit elements
        for word, (eighth, half) in enumerate(words):
            with b.loop(per_word, "e", unroll=True) as step:
                at = offset(site.at(lane // 4, 8 * eighth), site.at(lane % 4 * per_word, step + 4 * per_word * half))
                value = b.result(ReadOp(root_of(view), at, result=element_type_of(view)))
                b.add(WriteOp(value, held, (first + word * per_word + step).value))
        return
    # Lanes 8j to 8j+7 give the rows of matrix j.
    low, high = lane // 8 % 2, lane // 16 if len(words) == 4 else site.zero
    eighth_bit, half_bit = (low, high) if words[1] == (1, 0) else (high, low)
    side, deep = eighth_bit * 8, half_bit * 4 * per_word
    at = (
        offset(site.at(side), site.at(deep + lane % 8)) if mn_major else offset(site.at(side + lane % 8), site.at(deep))
    )
    b.add(LdmatrixOp(root_of(view), at, held, first.value, count=len(words), transpose=mn_major))

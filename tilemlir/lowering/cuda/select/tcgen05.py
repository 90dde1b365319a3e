"""Lowers Blackwell's gemms, which one thread issues into tensor memory, and the loads that bring them out."""

from __future__ import annotations

import math

from xdsl.dialects.builtin import i1, i32, i64
from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import is_whole, root_of, slot_of
from tilemlir.analysis.copies import is_unload
from tilemlir.analysis.gemms import depth_dims, oriented
from tilemlir.analysis.memory import byte_range, slot_bytes
from tilemlir.dialects.nvgpu_ext import (
    ClusterSyncOp,
    DescriptorOp,
    ElectOp,
    MbarrierArriveOp,
    MbarriersOp,
    MbarriersType,
    MbarrierWaitOp,
    NamedBarrierOp,
    PeerArriveOp,
    SyncWarpOp,
    TmemAllocateOp,
    TmemCommitOp,
    TmemCopyOp,
    TmemFenceOp,
    TmemFreeOp,
    TmemLoadOp,
    TmemMmaOp,
    TmemScaledMmaOp,
    TmemStartOp,
    TmemWaitOp,
)
from tilemlir.dialects.tile import (
    AllocOp,
    CopyOp,
    GemmOp,
    LaunchOp,
    ScaledGemmOp,
    buf_type,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.layout import layout_of
from tilemlir.dialects.tile.sync import AdvanceOp, BarrierOp, PhaseOp, RingOp, RingType, RoleOp
from tilemlir.ir.builder import Builder, Int
from tilemlir.lowering.cuda.select.gemm import DEPTH_BYTES, Descriptor, instruction_width
from tilemlir.lowering.cuda.select.pairing import pair_trips
from tilemlir.lowering.cuda.select.places import Block, Site, role_of
from tilemlir.lowering.cuda.select.warps import read, write
from tilemlir.targets.description import Target
from tilemlir.targets.nvidia_layouts import SCALE_CHUNK, WARP, tensor_memory_rows, warp_grid
from tilemlir.transforms.combiners import combine
from tilemlir.transforms.rewriting import lowers
from tilemlir.transforms.views import allocs

COLUMN_BYTES = 4
_LANE = 1 << 16
"""In a tensor memory address; the low half is the column."""
_MOST_ATOMS = 8
# Of an SM, and what the driver takes of it for each block.
_SM_SHARED_BYTES, _RESERVED_BYTES = 228 * 1024, 1024


def _first_column(view: SSAValue, site: Site) -> Int:
    """The block's own first column, and the distance to this buffer and this slice of the tile."""
    alloc, slot = root_of(view).owner, slot_of(view)
    assert isinstance(alloc, AllocOp)
    columns = slot_bytes(alloc, site.block.target) // COLUMN_BYTES
    start = site.b.wrap(site.block.tmem_starts[site.role])
    start += site.zero if slot is None else site.position(slot) * columns
    if not is_whole(view):  # it starts at the first row
        corner = [part.total for part in site.in_root(view, [site.at(), site.at()])]
        start += site.linear_bytes(alloc.result, [*corner[:-2], site.zero, corner[-1]]) // COLUMN_BYTES
    return start


def _band_columns(view: SSAValue, swapped: bool) -> int:
    """From the lanes of one instruction's rows to those of the next."""
    return shape_of(root_of(view))[-2 if swapped else -1]


def columns_for(launch: LaunchOp, target: Target) -> int:
    """What a block allocates: a power of two."""
    ends = (byte_range(op, target).stop for op in allocs(launch) if op.result.type.scope == "tmem")
    return max(32, 1 << (max(ends, default=1) // COLUMN_BYTES - 1).bit_length())


def _scale_column(view: SSAValue, row: Int, block: Int, site: Site) -> SSAValue:
    tile = root_of(view)
    return (_first_column(tile, site) + site.linear_bytes(tile, [row, block]) // COLUMN_BYTES).value


@lowers(CopyOp, engine="tcgen05")
def lower_scale_copy(op: CopyOp, site: Site) -> None:
    b, source, (rows, blocks) = site.b, root_of(op.source), shape_of(op.source)
    made = DescriptorOp(source, site.zero.value, result=i64, leading=0, stride=8 * 16, swizzle=0, version=1)
    start = b.wrap(b.result(made)) + (site.slot_offset(op.source) >> 4).to(i64)
    b.add(TmemFenceOp(side="after"))
    with (
        b.loop(blocks, "block", step=SCALE_CHUNK[1], unroll=True) as block,
        b.loop(rows, "row", step=SCALE_CHUNK[0], unroll=True) as row,
    ):
        chunk = start + (site.linear_bytes(source, [row, block]) >> 4).to(i64)
        b.add(TmemCopyOp(root_of(op.dest), _scale_column(op.dest, row, block, site), source, chunk.value))


@lowers(GemmOp, ScaledGemmOp, engine="tcgen05")
def lower_gemm(op: GemmOp, site: Site) -> None:
    b, gemm = site.b, oriented(op)
    (m, n, _), k = gemm.mnk, shape_of(op.a)[depth_dims(op)[0]]
    rows, width = tensor_memory_rows(m), instruction_width(gemm, n, 16)
    left = Descriptor(site, gemm.a, gemm.transpose_a, site.zero, version=1)
    right = Descriptor(site, gemm.b, not gemm.transpose_b, site.zero, version=1)
    start, keeps = _first_column(op.c, site), b.true if op.clear is None else b.wrap(op.clear) ^ 1
    b.add(TmemFenceOp(side="after"))
    with (
        b.loop(m // rows, "band", unroll=True) as band,
        b.loop(n, "column", step=width, unroll=True) as column,
        b.loop(k, "depth", step=DEPTH_BYTES // buf_type(op.a).element_bytes, unroll=True) as depth,
    ):
        result = root_of(op.c), (start + band * _band_columns(op.c, marks.SWAPPED.is_on(op)) + column).value
        operands = root_of(gemm.a), left.at(band * rows, depth), root_of(gemm.b), right.at(column, depth)
        accumulate = keeps if keeps.known == 1 else keeps | (depth > 0)
        if isinstance(op, ScaledGemmOp):
            of_a, of_b = (op.a_scales, op.b_scales)[:: -1 if marks.SWAPPED.is_on(op) else 1]
            block = depth // (k // shape_of(of_a)[1])
            first = block % SCALE_CHUNK[1]
            scales = [
                *(root_of(of_a), _scale_column(of_a, band * rows, block - first, site)),
                *(root_of(of_b), _scale_column(of_b, site.zero, block - first, site)),
            ]
            b.add(TmemScaledMmaOp(*result, *operands, accumulate.value, *scales, first.value, n=width))
            return
        majors = {"a_mn_major": gemm.transpose_a, "b_mn_major": not gemm.transpose_b}
        b.add(TmemMmaOp(*result, *operands, accumulate.value, m=rows, n=width, **majors))  # type: ignore[arg-type]


@lowers(CopyOp, when=is_unload)
def lower_load(op: CopyOp, site: Site) -> None:
    """A warp reaches 32 lanes. It reads them 16 at a time, which lays them out as an mma.sync accumulator lies."""
    b, swapped = site.b, not any(mode.worker for mode in layout_of(root_of(op.source)).dims[-2])
    points = layout_of(op.dest).transposed(swapped)
    (m, n), (down, across) = points.padded_shape, warp_grid(points)
    warp, part = site.thread // WARP, n // across
    atoms = math.gcd(part // 8, _MOST_ATOMS // 2 if op.add else _MOST_ATOMS)  # a piece lies beside the whole sum
    halves = tensor_memory_rows(m) // (16 * down)
    lane = warp % 4 * WARP + (warp // 4 * 16 if down > 4 else 0)
    start = (_first_column(op.source, site) + lane * _LANE + site.worker_part(points, 1, WARP)).named("lanes")
    b.add(TmemFenceOp(side="after"))
    with (
        b.loop(m // tensor_memory_rows(m), "band", unroll=True) as band,
        b.loop(halves, "half", unroll=True) as half,
        b.loop(part, "column", step=8 * atoms, unroll=True) as column,
    ):
        at, element = (
            start + half * (16 * _LANE) + band * _band_columns(op.source, swapped) + column,
            (band * halves + half) * (part // 2) + column // 2,
        )
        if op.add:
            _load_and_add(op, at, element, atoms, site)
        else:
            b.add(TmemLoadOp(root_of(op.source), at.value, op.dest, element.value, atoms=atoms))
    if not op.add:
        b.add(TmemWaitOp(op.dest))
    b.add(TmemFenceOp(side="before"))


def _load_and_add(op: CopyOp, at: Int, first: Int, atoms: int, site: Site) -> None:
    b, element = site.b, element_type_of(op.dest)
    piece = site.registers(4 * atoms, element, "piece")
    b.add(TmemLoadOp(root_of(op.source), at.value, piece, site.zero.value, atoms=atoms))
    b.add(TmemWaitOp(piece))
    with b.loop(4 * atoms, "r", unroll=True) as register:
        total = combine(b, "add", element, read(b, op.dest, first + register), read(b, piece, register))
        write(b, total, op.dest, first + register)
    pair_trips(register, site)


def _drain(b: Builder, block: Block) -> None:
    """Makes the issuing thread wait for its own gemms."""
    first, barriers, ring = b.int32(0).value, block.barriers["drained"], block.rings["drained"]
    b.add(TmemCommitOp(barriers, first))
    b.add(MbarrierWaitOp(barriers, first, b.result(PhaseOp(ring, result=i32))))
    b.add(AdvanceOp(ring))


@lowers(BarrierOp, when=lambda op: role_of(op) == "issuer")
def lower_barrier(op: BarrierOp, site: Site) -> None:
    _drain(site.b, site.block)


class Allocation:
    """A block's tensor memory. The first warp takes it at the start, and frees it when every role is done.

    A joint pair does both together, as CUTLASS does: once both blocks have started, and once both are done.
    """

    def __init__(self, launch: LaunchOp, top: Builder, block: Block, address: int) -> None:
        self._launch, self._block = launch, block
        self._columns = columns_for(launch, block.target)
        names = ["tmem_cell", "gemms_drained", "issuer_finished", *["peer_finished"] * (block.leads is not None)]
        self._cell, *self.mbarriers = (
            top.result(MbarriersOp(result=MbarriersType(), address=address + 8 * number, count=1), name)
            for number, name in enumerate(names)
        )
        self.shared_bytes = 8 * len(names)
        block.barriers["drained"], self._finished = self.mbarriers[:2]
        block.rings["drained"] = top.result(RingOp(result=RingType(), slots=1), "drains")
        if block.leads is not None:
            top.add(ClusterSyncOp())
        with top.when(self._is_first_warp(top)):
            top.add(TmemAllocateOp(self._cell, columns=self._columns))
        top.add(TmemFenceOp(side="before"))

    def least_shared_bytes(self) -> int:
        """With this much, no more blocks fit an SM than its tensor memory can serve.

        One more would wait for columns while its cluster holds some elsewhere, and two such clusters could deadlock.
        """
        served = (self._block.target.memories["tmem"].capacity or 0) // (self._columns * COLUMN_BYTES)
        served = served if self._block.leads is None else 1
        return _SM_SHARED_BYTES // (served + 1) - _RESERVED_BYTES + 8

    def _is_first_warp(self, b: Builder) -> Int:
        assert self._block.warp is not None
        return b.wrap(self._block.warp).eq(0)

    def start(self, part: RoleOp) -> SSAValue:
        """Its address, as one role reads it."""
        b = Builder.at_start(part.body.block, self._launch)
        return b.result(TmemStartOp(self._cell, result=i32), "tmem")

    def free(self, issuer: RoleOp, consumer: RoleOp) -> None:
        b = Builder.at_end(issuer.body.block, self._launch)
        _drain(b, self._block)
        b.add(MbarrierArriveOp(self._finished, b.int32(0).value))
        b = Builder.at_end(consumer.body.block, self._launch)
        b.add(NamedBarrierOp(id=1, threads=self._block.workers))
        with b.when(self._is_first_warp(b)):
            zero, leads, rank = b.int32(0).value, self._block.leads, self._block.rank
            with b.when(b.true if leads is None else b.wrap(leads)):
                b.add(MbarrierWaitOp(self._finished, zero, zero))
            if leads is not None and rank is not None:
                b.add(SyncWarpOp())
                with b.when(b.wrap(b.result(ElectOp(result=i1)))):
                    b.add(PeerArriveOp(self.mbarriers[2], zero, (b.wrap(rank) ^ 1).value, publishes=True))
                b.add(MbarrierWaitOp(self.mbarriers[2], zero, zero, from_peers=True))
            b.add(TmemFenceOp(side="after"))
            b.add(TmemFreeOp(b.result(TmemStartOp(self._cell, result=i32)), columns=self._columns))

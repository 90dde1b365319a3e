"""Lowers TMA copies: one box for each panel of the tile."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from xdsl.dialects.builtin import i1, i32
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import root_of
from tilemlir.analysis.structure import engine_of, launch_of
from tilemlir.diagnostics import CompileError
from tilemlir.dialects.nvgpu_ext import ElectOp, MbarrierArriveOp, TensorMapOp, TensorMapType, TmaLoadOp, TmaStoreOp
from tilemlir.dialects.tile import BufType, CopyOp, buf_type, marks, shape_of
from tilemlir.dialects.tile.host import MAX_REGULAR_SIZE
from tilemlir.dialects.tile.layout import layout_of
from tilemlir.dialects.tile.sync import SignalOp
from tilemlir.ir.builder import Builder
from tilemlir.lowering.cuda.select.clusters import is_joint, is_paired
from tilemlir.lowering.cuda.select.copies import cache_policy
from tilemlir.lowering.cuda.select.places import Site
from tilemlir.targets.nvidia_layouts import WARP, box_rows, box_width
from tilemlir.transforms.rewriting import lowers


def tile_bytes(op: CopyOp) -> int:
    """What a load credits to its mbarrier: whole boxes, also where they leave the memref."""
    return buf_type(op.tile).size_in_bytes // layout_of(root_of(op.tile)).workers


def _from(op: Operation | None) -> Iterator[Operation]:
    while op is not None:
        yield op
        op = op.next_op


def carried_signal(load: Operation) -> SignalOp:
    for op in _from(load):
        if isinstance(op, SignalOp) and op.carried:
            return op
    raise CompileError("a producer's load must be followed by the signal that it carries, in its own block", load)


@lowers(CopyOp, engine="tma_load")
def lower_tma_load(op: CopyOp, site: Site) -> None:
    b, leads = site.b, site.b.true
    if site.block.producers > 1:
        assert site.block.warp is not None
        leads = b.wrap(site.block.warp).eq(site.block.workers // WARP) & b.result(ElectOp(result=i1))
    with b.when(leads):
        _issue_load(op, site)


def _issue_load(op: CopyOp, site: Site) -> None:
    """The first of the copies that carry one signal announces the bytes of them all."""
    signal = carried_signal(op)
    barriers, slot = site.block.barriers[signal.channel], site.position(signal)
    joint = is_joint(signal.declaration, site.block)  # the leader then announces the bytes of both blocks
    if not marks.ENGINE.is_on(signal):
        group = takewhile(lambda later: later is not signal, _from(op))
        size = sum(tile_bytes(load) for load in group if isinstance(load, CopyOp) and engine_of(load) == "tma_load")
        with site.b.when(site.b.wrap(site.block.leads) if joint and site.block.leads else site.b.true):
            only = site.block.producers > 1
            site.b.add(MbarrierArriveOp(barriers, slot.value, bytes=size * (1 + joint), announces_only=only))
        marks.ENGINE.set(signal, "tma_load")

    def load(halves: bool) -> None:
        with boxes(op, site, halves) as (start, coordinates):
            operands = *start, barriers, slot.value, *coordinates
            site.b.add(TmaLoadOp(*operands, cache=cache_policy(op), multicast=halves, to_leader=joint))

    if marks.MULTICAST.is_on(op):
        site.b.branch(is_paired(op, site.b), lambda: load(halves=True), lambda: load(halves=False))
    else:
        load(halves=False)


@lowers(CopyOp, engine="tma_store")
def lower_tma_store(op: CopyOp, site: Site) -> None:
    with site.b.when(site.thread.eq(0)), boxes(op, site) as (start, coordinates):
        site.b.add(TmaStoreOp(*start, *coordinates, add=op.add, cache=cache_policy(op)))


def _tensor_map(op: CopyOp, part: tuple[int, ...], swizzle: int, site: Site) -> SSAValue:
    assert op.memref is not None
    sizes = dict(zip(op.window_dims, part, strict=True))
    box = tuple(sizes.get(dim, 1) for dim in range(len(op.offsets)))
    launch = launch_of(op)
    for use in op.memref.uses:
        known = use.operation
        same = isinstance(known, TensorMapOp) and (known.box, known.swizzle) == (box, swizzle)
        if same and known.parent is launch.parent and known.is_before_in_block(launch):
            return SSAValue.get(known)
    made = TensorMapOp(op.memref, result=TensorMapType(), box=box, swizzle=swizzle)
    return Builder.before(launch, site.rewriter).result(made, f"{op.memref.name_hint or 'arg'}_map")


@contextmanager
def boxes(op: CopyOp, site: Site, halves: bool = False) -> Iterator[tuple[list[SSAValue], list[SSAValue]]]:
    """With `halves`, only those of the rows that this block of a pair loads."""
    b, tile = site.b, root_of(op.tile)
    layout, shape = layout_of(tile), shape_of(op.tile)
    width = layout.run if layout.swizzle else box_width(buf_type(tile))
    split = [dim for dim, modes in enumerate(layout.dims) if modes and modes[0].worker]  # between the two of a pair
    shape = tuple(size // 2 if dim in split else size for dim, size in enumerate(shape))
    shape = (shape[0] // 2, *shape[1:]) if halves else shape
    rows = box_rows(BufType(shape, buf_type(tile).element_type, "shared"))
    assert width is not None and rows is not None
    coordinates = []
    for offset in op.offsets:  # A regular memref ends before the clamp, so a clamped box is outside it too.
        at, known = b.wrap(offset), site.block.ranges[offset]
        at = at if known.low >= -MAX_REGULAR_SIZE else at.max(-MAX_REGULAR_SIZE)
        coordinates.append((at if known.high <= MAX_REGULAR_SIZE else at.min(MAX_REGULAR_SIZE)).to(i32))
    for dim in split:
        coordinates[op.window_dims[dim]] += site.rank * shape[dim]
    tensor_map = _tensor_map(op, (*rows, width), layout.swizzle, site)
    height, step = (shape[0], rows[0]) if rows else (1, 1)
    with (
        b.loop(shape[-1], "panel", step=width, unroll=True) as column,
        b.loop(height, "band", step=step, unroll=True) as row,
    ):
        row += site.rank * height if halves else 0
        corner = [*[row, *(site.zero for _ in rows)][: len(rows)], column]
        for dim, moved in zip(op.window_dims, corner, strict=True):
            coordinates[dim] += moved
        start = site.slot_offset(op.tile) + site.linear_bytes(
            tile, [part.total for part in site.in_root(op.tile, [site.at(at) for at in corner])]
        )
        yield [tensor_map, tile, start.value], [coordinate.value for coordinate in coordinates]

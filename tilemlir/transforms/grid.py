"""Turns the user's grid into a flat, maybe persistent one, and gives each block its place in the scheduled order.

Blocks run in bands of rows, which share their operands in L2. Where they differ in length, as under a causal mask, the
longest go first, so that the cores finish together.
"""

from __future__ import annotations

import math

from xdsl.dialects import arith, cf, scf
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import roles_of
from tilemlir.dialects.tile import LaunchOp, marks
from tilemlir.dialects.tile.clusters import PairingOp, SpareOp
from tilemlir.dialects.tile.host import MOST_BLOCKS, CoreCountOp
from tilemlir.dialects.tile.traits import terminator
from tilemlir.ir.builder import Builder, Int, index, named
from tilemlir.targets import target_of
from tilemlir.transforms.schedule.block_order import uneven_dim

# Rows of a causal grid that run together should each have this many blocks under way, to share their loads in L2.
_BLOCKS_OF_A_ROW = 4


def flatten_grid(launch: LaunchOp) -> None:
    host, ranges, target = Builder.before(launch), Ranges(launch), target_of(launch)
    # Sizes are clamped first, so that their product cannot overflow and then look small.
    sizes = [host.wrap(size) if ranges[size].low >= 0 else host.wrap(size).max(0) for size in launch.grid]
    sizes = [size if ranges[size.value].high <= MOST_BLOCKS else size.min(MOST_BLOCKS + 1) for size in sizes]
    for size, block_id in zip(sizes, launch.block_ids, strict=True):
        size.named(f"{block_id.name_hint or 'grid'}_count")
    counts = list(sizes)
    if marks.JOINT.is_on(launch):
        counts[marks.PAIRED.of(launch)] += counts[marks.PAIRED.of(launch)] % 2
    total = blocks = _count_blocks(host, counts, ranges).named("block_count")
    if resident := marks.RESIDENT.of(launch):
        cores = host.result(CoreCountOp(result=index, kind=target.core_kind(roles_of(launch, target))), "cores")
        blocks = total.min(host.wrap(cores) * resident)
        if marks.PAIRED.is_on(launch):
            blocks = ((total + 1) // 2).min((host.wrap(cores) * resident // 2).max(1)) * 2
        blocks.named("workers")

    old = launch.body.detach_block(0)
    new = Block([old.detach_op(terminator(old))], arg_types=[index])
    launch.body.add_block(new)
    launch.operands = [blocks.value]
    number = named(new.args[0], "worker" if resident else "block")
    b = Builder.at_start(new, launch)
    if resident:
        body = Block([scf.YieldOp()], arg_types=[index])
        marks.BLOCKS.set(b.add(scf.ForOp(number, total.value, blocks.value, [], body)), True)
        number, b = named(body.args[0], "block"), Builder.at_start(body, launch)
    order = _Order(b, launch, total.value, blocks.value if resident else None)
    coordinates = order.coordinates(number, [size.value for size in sizes])
    for coordinate, argument, size in zip(coordinates, old.args, sizes, strict=True):
        if isinstance(cast := coordinate.owner, arith.IndexCastOp):  # or lowering would have to allow for any value
            marks.COORDINATE.set(cast, int(max(min(ranges[size.value].high, MOST_BLOCKS) - 1, 0)))
        if coordinate is not number and argument.name_hint:
            named(coordinate, argument.name_hint)
    Rewriter.inline_block(old, b.point, coordinates)
    if (blocks_together := math.prod(launch.cluster_shape) * (2 if marks.PAIRED.is_on(launch) else 1)) > 1:
        marks.CLUSTER_SIZE.set(launch, blocks_together)
    for mark in (marks.SWEEP, marks.REVERSED, marks.TAPERED, marks.PAIRED):
        mark.set(launch, None)
    launch.cluster_dims = None


def _count_blocks(host: Builder, sizes: list[Int], ranges: Ranges) -> Int:
    total = sizes[0]
    for size in sizes[1:]:
        total *= size
        total = total if ranges[total.value].high <= MOST_BLOCKS else total.min(MOST_BLOCKS + 1)
    if ranges[total.value].high > MOST_BLOCKS:
        host.add(cf.AssertOp((total <= MOST_BLOCKS).value, f"a grid has at most {MOST_BLOCKS} blocks"))
        total = total.min(MOST_BLOCKS)
    return total


class _Order:
    """From a block's number to its place in the user's grid, in 32 bits. `workers` is None for one block each."""

    def __init__(self, b: Builder, launch: LaunchOp, total: SSAValue, workers: SSAValue | None) -> None:
        self._b, self._launch, self._total, self._workers = b, launch, total, workers
        self._ranges = Ranges(launch)

    def coordinates(self, number: SSAValue, grid: list[SSAValue]) -> list[SSAValue]:
        b, launch = self._b, self._launch
        uneven = uneven_dim(launch)
        if len(grid) == 1 and uneven is None and not marks.PAIRED.is_on(launch):
            return [number]
        sizes = [b.int32(size).max(1) if b.wrap(size).known == 0 else b.int32(size) for size in grid]
        if marks.JOINT.is_on(launch):
            found = self._with_spares(b.int32(number), sizes, marks.PAIRED.of(launch))
        elif marks.PAIRED.is_on(launch):
            found = self._in_pairs(b.int32(number), sizes, marks.PAIRED.of(launch))
        elif launch.cluster_shape:
            found = self._in_clusters(b.int32(number), sizes, launch.cluster_shape)
        elif uneven is not None:
            found = self._longest_first(b.int32(number), sizes, uneven)
        else:
            found = self._swept(b.int32(number), sizes)
        return [coordinate.to(index).value for coordinate in found]

    def _swept(self, number: Int, sizes: list[Int], rows_together: int = 1) -> list[Int]:
        if not (band_rows := marks.SWEEP.of(self._launch)):
            return _digits(number, sizes)
        columns, rows, *others = sizes
        within, rest = (number % (columns * rows), number // (columns * rows)) if others else (number, number)
        return [*_in_bands(within, columns, rows, max(band_rows // rows_together, 1)), *_digits(rest, others)]

    def _in_pairs(self, number: Int, sizes: list[Int], dim: int) -> list[Int]:
        """Neighbours along `dim` come two by two. If there is an odd one out in each line, those come last, alone."""
        b, size = self._b, sizes[dim]
        others = math.prod((other for at, other in enumerate(sizes) if at != dim), start=b.int32(1))
        pairs = (size // 2).named("pairs")
        in_pairs = (pairs * 2 * others).named("blocks_in_pairs")
        paired = b.true if size.known is not None and size.known % 2 == 0 else (number < in_pairs).named("paired")
        b.add(PairingOp(paired.value))

        def either(in_pair: Int, alone: Int) -> Int:
            return b.wrap(b.select(paired, in_pair.value, alone.value))

        sizes = [*sizes[:dim], either(pairs, b.int32(1)).named("lines"), *sizes[dim + 1 :]]
        found = self._swept(either(number // 2, number - in_pairs).named("place"), sizes, 2 if dim == 1 else 1)
        found[dim] = either(found[dim] * 2 + number % 2, size - 1)
        return found

    def _with_spares(self, number: Int, sizes: list[Int], dim: int) -> list[Int]:
        """Neighbours along `dim` come two by two, and an odd one out comes twice."""
        size, pairs = sizes[dim], ((sizes[dim] + 1) // 2).named("pairs")
        found = self._swept((number // 2).named("place"), [*sizes[:dim], pairs, *sizes[dim + 1 :]], 1 + (dim == 1))
        found[dim] = found[dim] * 2 + number % 2
        if self._ranges[size.value].divisor % 2:
            self._b.add(SpareOp((found[dim] >= size).named("is_spare").value))
            found[dim] = found[dim].min(size - 1)
        return found

    def _in_clusters(self, number: Int, sizes: list[Int], shape: tuple[int, ...]) -> list[Int]:
        blocks, extents = math.prod(shape), [self._b.int32(extent) for extent in shape]
        counts = [(size // extent).max(1) for size, extent in zip(sizes, shape, strict=True)]
        clusters, within = self._swept(number // blocks, counts), _digits(number % blocks, extents)
        return [cluster * extent + at for cluster, extent, at in zip(clusters, extents, within, strict=True)]

    def _longest_first(self, number: Int, sizes: list[Int], dim: int) -> list[Int]:
        b, levels, others = self._b, sizes[dim], sizes[:dim] + sizes[dim + 1 :]
        rows = math.prod(others, start=b.int32(1))
        if self._workers is None:
            level, row = number // rows, number % rows
        else:
            # Every other wave is dealt backwards, or the first worker would get the longest block of each.
            workers = b.int32(self._workers)
            wave, worker = (number // workers).named("wave"), number % workers
            last = (number - worker + (workers - 1).min(b.int32(self._total) - 1 - (number - worker))).named("wave_end")
            number = b.wrap(b.select((wave % 2).eq(0), number.value, (last - worker).value)).named("place")
            # A band is a whole number of such pairs of waves, so it is dealt as evenly as the whole grid would be.
            both = levels | workers * 2 | 2 * _BLOCKS_OF_A_ROW
            level, row = _in_bands(number, levels, rows, workers * 2 // (both & 0 - both)) if others else (number, rows)
        found = _digits(row, others)
        found.insert(dim, (levels - 1 - level).max(0) if marks.REVERSED.is_on(self._launch) else level)
        return found


def _digits(number: Int, sizes: list[Int]) -> list[Int]:
    """The first size turns fastest."""
    found = []
    for size in sizes[:-1]:
        found.append(number % size)
        number //= size
    return [*found, number][: len(sizes)]


def _in_bands(number: Int, columns: Int, rows: Int, band_rows: Int | int) -> tuple[Int, Int]:
    """The column and the row, where a band of rows is run column by column before the next band starts."""
    height = rows.min(band_rows)
    band = (height * columns).named("band_blocks")
    top = (number // band * height).named("band_top")
    height = height.min(rows - top).max(1).named("band_rows")
    within = (number % band).named("in_band")
    return within // height, top + within % height

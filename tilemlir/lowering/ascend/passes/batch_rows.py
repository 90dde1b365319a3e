"""Gives a block the rows of several, where each takes one row and a vector call has a fixed cost.

    tile.launch (%r) in (%rows) {                   tile.launch (%batch) in (%rows / 8) {
      tile.copy %X[%r, %c0] to %x : <1024xf32>  ->    tile.copy %X[%batch * 8, %c0] to %x : <8x1024xf32>
      tile.parallel (%j) in (1024) ... }              tile.parallel (%row, %j) in (8, 1024) ... }

Every tile that differs between the rows gains a first dimension for them, in place of one of size 1 if it has that.
The others, such as a row of weights, are loaded once for all. Rows past the grid's end are padding and are not stored.
A small grid needs all its cores, so where the size is not known the host chooses between this and the launch as it was.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import takewhile

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import DenseArrayBase, i64
from xdsl.dialects.math import IPowIOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, users, written_memrefs
from tilemlir.analysis.affine import linear_terms
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import dependencies, steering
from tilemlir.analysis.structure import statements
from tilemlir.dialects.tile import (
    STAGES_HINT,
    AllocOp,
    BufType,
    CopyOp,
    FillOp,
    GemmOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    ReduceOp,
    StoreOp,
    buf_type,
    constant_int,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.host import CoreCountOp
from tilemlir.dialects.tile.regions import YieldOp
from tilemlir.dialects.tile.traits import INTEGER_DIVISIONS, ops_of
from tilemlir.dialects.tile.types import MAX_RANK
from tilemlir.ir.builder import Builder, Int, index, named
from tilemlir.lowering.ascend.passes.point_windows import cannot_fail
from tilemlir.lowering.ascend.select.vector.scratch import SHARE_OF_FREE
from tilemlir.targets.ascend import VECTOR_CORES, ub_bytes
from tilemlir.targets.description import Target
from tilemlir.targets.figures import figures_of
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase, is_scalar_math, sweep
from tilemlir.transforms.specialise import add_fallback
from tilemlir.transforms.views import allocs, retype

# With this many elements, a call's fixed cost is a seventh of its time.
_ENOUGH_ELEMENTS = 8192
# With more, only huge grids would be batched.
_MOST_ROWS = 16
# With fewer, the cores that get one batch less would idle for too much of the time.
_BATCHES_OF_A_CORE = 2
_PLAIN = (AllocOp, CopyOp, FillOp, ReduceOp, ParallelOp, LoadOp, scf.ConditionOp, scf.YieldOp, YieldOp)
# These could fail on a row of padding.
_PARTIAL = (*INTEGER_DIVISIONS, IPowIOp)


class BatchRows(LaunchPass):
    name = "tile-batch-rows"
    AFTER = "tile-stage-memrefs"

    def run(self, launch: LaunchOp, target: Target) -> None:
        if launch.cluster_shape or ops_of(launch, GemmOp):
            return
        trial = Builder.before(launch).add(launch.clone()) if _scalar_stores(launch) else launch
        _store_in_parallels(trial, target)
        choice = _choose(trial, target)
        if trial is not launch:
            erase(trial)
        if choice is not None:
            block_id, rows = launch.block_ids[choice[0]], choice[1]
            _leave_small_grids(launch, block_id, rows, target)
            _store_in_parallels(launch, target)
            copies = _copies_of_rows(launch, block_id)
            _batch(launch, block_id, copies, _tiles_of_rows(launch, copies), rows)


def _choose(launch: LaunchOp, target: Target) -> tuple[int, int] | None:
    """The dimension of the grid, and the rows of a batch."""
    for block_id in launch.block_ids if _is_plain(launch) else ():
        copies = _copies_of_rows(launch, block_id)
        tiles = copies and _tiles_of_rows(launch, copies)
        if tiles and (rows := _rows_in_batch(launch, block_id, tiles, target)) > 1:
            return block_id.index, rows
    return None


def _scalar_stores(launch: LaunchOp) -> list[StoreOp]:
    return [op for op in statements(launch) if isinstance(op, StoreOp) and isinstance(op.dest.type, BufType)]


def _store_in_parallels(launch: LaunchOp, target: Target) -> None:
    """A store of one element becomes a parallel of one point. It takes along what has loaded its value just before."""
    for store in (stores := _scalar_stores(launch)):
        run = takewhile(lambda op: isinstance(op, LoadOp | AllocOp) or is_scalar_math(op), _before(store))
        feeding = dependencies([store.value])
        needed = [op for op in run if not feeding.isdisjoint(op.results)][::-1]
        b, values = Builder.before(store), dict[SSAValue, SSAValue]()
        with b.inside(b.add(ParallelOp([1]), target.elementwise_engine).body.block):
            for op in (*needed, store):
                marks.ENGINE.set(b.add(op.clone(values)), None)
        erase(store)
    if stores:
        sweep(launch)


def _before(op: Operation) -> Iterator[Operation]:
    while op.prev_op is not None:
        yield (op := op.prev_op)


def _is_plain(launch: LaunchOp) -> bool:
    """Whether it only works on whole tiles of UB, and their contents steer nothing that could fail."""
    written, ranges = written_memrefs(launch), Ranges(launch)
    for op in statements(launch):
        if not is_scalar_math(op) and not isinstance(op, _PLAIN):
            return False
        if isinstance(op, AllocOp) and (memory_of(op.result) != "ub" or op.result.type.layout):
            return False
        if isinstance(op, LoadOp) and (isinstance(op.source.type, BufType) or op.source in written):
            return False
        if isinstance(op, ParallelOp) and not _is_safe_on_padding(op, ranges):
            return False
    return True


def _is_safe_on_padding(parallel: ParallelOp, ranges: Ranges) -> bool:
    deciding: list[SSAValue] = []
    for op in parallel.walk():
        if isinstance(op, StoreOp) and not isinstance(op.dest.type, BufType):
            return False
        if isinstance(op, LoadOp | StoreOp):
            deciding += op.indices
        elif not (isinstance(op, scf.IfOp) and all(cannot_fail(inner, ranges) for inner in op.walk())):
            deciding += op.operands if isinstance(op, _PARTIAL) else steering(op)
    return not any(
        isinstance(value.owner, LoadOp) and isinstance(value.owner.source.type, BufType)
        for value in dependencies(deciding)
    )


def _copies_of_rows(launch: LaunchOp, block_id: BlockArgument) -> dict[CopyOp, int]:
    """The memref dimension along which each copy moves with the block. Empty if the id does anything else."""
    varying: set[SSAValue] = {block_id}
    found = {}
    for op in launch.walk():
        if varying.isdisjoint(op.operands):
            continue
        if is_scalar_math(op):
            varying.update(op.results)
            continue
        if not isinstance(op, CopyOp) or not varying.isdisjoint(op.limits):
            return {}
        dim, *others = (dim for dim, offset in enumerate(op.offsets) if offset in varying)
        terms = linear_terms(op.offsets[dim])
        if others or terms.pop(block_id, 0) != 1 or not varying.isdisjoint(terms):
            return {}
        dims = [dim, *_own_dims(op)]
        if dims != sorted(set(dims)) or dims[-1] != len(op.offsets) - 1:
            return {}
        found[op] = dim
    return found


def _row_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """What is left behind the dimension of the rows."""
    return shape[shape[0] == 1 :]


def _own_dims(copy: CopyOp) -> tuple[int, ...]:
    return copy.window_dims[shape_of(copy.tile)[0] == 1 :]


def _batched_axis(reduce: ReduceOp) -> int:
    return reduce.axis + (shape_of(reduce.source)[0] != 1)


def _tiles_of_rows(launch: LaunchOp, copies: dict[CopyOp, int]) -> list[SSAValue]:
    """Those that differ between the rows. Empty if a statement cannot be done for several rows at once."""
    found = dict.fromkeys(copy.tile for copy in copies)
    pending = list(found)
    while pending:
        for op in users(pending.pop()):
            if not _takes_rows(op, copies):
                return []
            # A parallel can read a shared tile for every row; the other statements need equal shapes.
            for access in accesses(op):
                follows = access.writes or not isinstance(op, ParallelOp)
                if follows and isinstance(access.view.type, BufType) and access.view not in found:
                    found[access.view] = None
                    pending.append(access.view)
    stores = (op for op in statements(launch) if isinstance(op, CopyOp) and op.is_store)
    fits = all(len(_row_shape(shape_of(tile))) < MAX_RANK for tile in found)
    return list(found) if fits and all(op in copies for op in stores) else []


def _takes_rows(op: Operation, copies: dict[CopyOp, int]) -> bool:
    if isinstance(op, ReduceOp):
        source, axis = _row_shape(shape_of(op.source)), _batched_axis(op) - 1
        return axis >= 0 and source[:axis] + source[axis + 1 :] == _row_shape(shape_of(op.dest))
    if isinstance(op, ParallelOp):
        return len(_row_shape(op.extents)) < MAX_RANK
    return not isinstance(op, CopyOp) or op.memref is None or op in copies


def _enough_blocks(rows: int, target: Target) -> float:
    return rows * _BATCHES_OF_A_CORE * figures_of(target.name)["cores"] * VECTOR_CORES


def _leave_small_grids(launch: LaunchOp, block_id: BlockArgument, rows: int, target: Target) -> None:
    ranges, host = Ranges(launch), Builder.before(launch)
    least = [max(ranges[size].low, 0) for size in launch.grid]
    if least[block_id.index] >= rows and math.prod(least) >= _enough_blocks(rows, target):
        return
    # Each size is clamped, so that their product cannot overflow.
    blocks = math.prod((host.wrap(size).max(0).min(2**20) for size in launch.grid), start=host.wrap(1))
    cores = host.wrap(host.result(CoreCountOp(result=index, kind="vector"), "cores"))
    is_large = blocks >= cores * (rows * _BATCHES_OF_A_CORE)
    if len(launch.grid) > 1:
        is_large &= host.wrap(launch.grid[block_id.index]) >= rows
    add_fallback(launch, is_large.named("is_large").value)
    marks.VARIANT.set(launch, marks.VARIANT.of(launch) or "batched")


def _rows_in_batch(launch: LaunchOp, block_id: BlockArgument, tiles: list[SSAValue], target: Target) -> int:
    ranges = Ranges(launch)
    sizes = [max(ranges[size].high, 0) for size in launch.grid]
    most = min(
        _ENOUGH_ELEMENTS // max(buf_type(tile).element_count for tile in tiles),
        math.prod(sizes) / _enough_blocks(1, target) if all(sizes) else 0,
        sizes[block_id.index],
        _MOST_ROWS,
    )
    rows = 1
    while rows * 2 <= most and _fits(launch, tiles, rows * 2, target):
        rows *= 2
    return rows


def _fits(launch: LaunchOp, tiles: list[SSAValue], rows: int, target: Target) -> bool:
    """With scratch, and with the buffers that let copies overlap the rest."""
    ub = target.memories["ub"]
    buffers = max(ub.buffers, *(STAGES_HINT.of(op) for op in launch.walk()))
    once = again = 0
    for tile in (alloc.result for alloc in allocs(launch)):
        size = ub_bytes(
            (rows, *_row_shape(shape_of(tile))) if tile in tiles else shape_of(tile), tile.type.element_type
        )
        once += size
        again += size * (buffers - 1) * any(isinstance(op, CopyOp) and bool(op.memref) for op in users(tile))
    free = (ub.capacity or 0) - once
    return again + free // SHARE_OF_FREE <= free


def _batch(
    launch: LaunchOp, block_id: BlockArgument, copies: dict[CopyOp, int], tiles: list[SSAValue], rows: int
) -> None:
    host, b = Builder.before(launch), Builder.at_start(launch.body.block, launch)
    size = host.wrap(launch.grid[block_id.index])
    counted = size if Ranges(launch)[size.value].low >= 0 else size.max(0)
    launch.operands[block_id.index] = (counted // rows + (counted % rows).min(1)).value
    uses = list(block_id.uses)
    first = (b.wrap(block_id) * rows).named(block_id.name_hint or "row")
    named(block_id, "batch")
    for use in uses:
        use.operation.operands[use.index] = first.value
    is_even = size.known is not None and size.known % rows == 0
    left = b.wrap(rows) if is_even else (b.wrap(size.value) - first).min(rows).named("rows_in_batch")

    for op in list(statements(launch)):
        if not any(access.view in tiles for access in accesses(op)):
            continue
        if isinstance(op, CopyOp) and op in copies:
            dim = copies[op]
            ends_there = op.offsets[dim] is first.value and _is_size_of(size, op, dim)
            _copy_rows(op, dim, b.wrap(rows) if ends_there else left)
        elif isinstance(op, ReduceOp):
            op.axis = _batched_axis(op)
        elif isinstance(op, ParallelOp):
            _compute_rows(op, tiles, rows)
    for tile in tiles:
        old = buf_type(tile)
        retype(tile, BufType((rows, *_row_shape(old.shape)), old.element_type, old.scope))


def _is_size_of(size: Int, copy: CopyOp, dim: int) -> bool:
    op = size.value.owner
    return isinstance(op, memref.DimOp) and op.source is copy.memref and constant_int(op.index) == dim


def _copy_rows(copy: CopyOp, dim: int, rows: Int) -> None:
    b, shape = Builder.before(copy), shape_of(copy.tile)
    limits = [b.wrap(limit) for limit in copy.limits or shape]
    inside = limits.pop(0).max(0).min(1) if shape[0] == 1 else b.wrap(1)
    needs_limits = copy.limits or rows.known is None
    new = CopyOp(
        copy.source, copy.dest, copy.offsets, [limit.value for limit in (inside * rows, *limits) if needs_limits]
    )
    dims = DenseArrayBase.from_list(i64, [dim, *_own_dims(copy)])
    new.attributes = copy.attributes | new.attributes | {"dims": dims}
    b.add(new)
    erase(copy)


def _compute_rows(parallel: ParallelOp, tiles: list[SSAValue], rows: int) -> None:
    body = parallel.body.block
    row = named(body.insert_arg(index, 0), "row")
    for access in accesses(parallel):
        if access.view in tiles:
            op = access.op
            assert isinstance(op, LoadOp | StoreOp)
            before = op.operands[: len(op.operands) - len(op.indices)]
            op.operands = [*before, row, *op.indices[shape_of(access.view)[0] == 1 :]]
    if parallel.extents[0] == 1:
        body.args[1].replace_all_uses_with(Builder.before(parallel).constant(0, index))
        body.erase_arg(body.args[1])
    parallel.extents = rows, *_row_shape(parallel.extents)

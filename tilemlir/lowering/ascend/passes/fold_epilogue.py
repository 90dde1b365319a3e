"""Moves what the cube core can do by itself out of the elementwise code around an accumulator.

    tile.fill %zero, %acc                       tile.copy %bias to %bias_table
    scf.for { tile.gemm %a, %b, %acc }      ->  tile.gemm %zeros_a, %zeros_b, %acc {ascend.from_bias}
    tile.parallel { acc[i, j] += bias[j] }      scf.for { tile.gemm %a, %b, %acc }

Each piece that goes makes it likelier that the accumulator never has to visit the vector cores.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import permutations

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, f32, i32
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.analysis.accesses import accesses, point_dims, users
from tilemlir.analysis.copies import CopyAnalysis, is_accumulator
from tilemlir.analysis.gemms import gemm_facts, gemms_into
from tilemlir.analysis.liveness import TileUses
from tilemlir.analysis.memory import lifetime, positions
from tilemlir.analysis.relu import relu_of
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.ascend.cube import CONVERSIONS, SCALED_CONVERSIONS, is_fixpipe_scale
from tilemlir.dialects.tile import (
    PORTABLE_SCOPES,
    AllocOp,
    CopyOp,
    GemmOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    StoreOp,
    buf_type,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.effects import EffectOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import is_float
from tilemlir.ir.fast_math import may_approximate
from tilemlir.lowering.ascend.passes.bias import fold_bias, row_load
from tilemlir.lowering.ascend.passes.column_scales import scale_columns
from tilemlir.lowering.ascend.select.transfers import SCALE
from tilemlir.targets.ascend import FRACTAL_ROWS, as_chip
from tilemlir.targets.description import GLOBAL, Direct, Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import clean, erase
from tilemlir.transforms.place.accumulators import accumulator_bytes
from tilemlir.transforms.simplify import is_zero_fill, only_accumulates
from tilemlir.transforms.views import allocs, retype

_MOST_ROWS, _MOST_COLUMNS = 32, 256
"""For a scale for each column. A taller block loses more by making its table than the launch saves by starting no
vector core, and the Fixpipe buffer of the A2 holds no more scales."""


class FoldEpilogue(LaunchPass):
    name = "tile-fold-epilogue"
    AFTER = "tile-split-live-ranges"

    def run(self, launch: LaunchOp, target: Target) -> None:
        clean(launch)
        copies, facts = CopyAnalysis(launch), gemm_facts(launch)
        accumulators: list[SSAValue] = [
            alloc.result
            for alloc in allocs(launch)
            if alloc.result.type.scope in PORTABLE_SCOPES
            and is_accumulator(alloc.result)
            and not any(target.matrix_units[0].rule(facts[op]) for op in users(alloc.result) if isinstance(op, GemmOp))
        ]
        for tile in accumulators:
            fold_bias(TileUses(tile, copies.ranges), copies, target)
        clean(launch)
        for tile in _uncrowded(accumulators, launch, target):
            _fold_exit(TileUses(tile, copies.ranges), copies, target)


def _uncrowded(tiles: list[SSAValue], launch: LaunchOp, target: Target) -> list[SSAValue]:
    """Those that are sure to keep their place in L0C. The others may have to take turns there."""
    spans = positions(launch)
    sums: dict[SSAValue, AllocOp] = {op.result: op for op in allocs(launch) if is_accumulator(op.result)}

    def bytes_beside(tile: SSAValue) -> int:
        life = lifetime(sums[tile], spans)
        beside = (other for other in sums if any(spans[gemm].start in life for gemm in gemms_into(other)))
        return sum(accumulator_bytes(other, target) for other in beside)

    return [tile for tile in tiles if bytes_beside(tile) <= (target.memories["l0c"].capacity or 0)]


@dataclass(frozen=True)
class _Exit:
    """What happens to an element on its way out: `type(scale * relu(x))`."""

    type: Attribute
    relu: bool = False
    scale: float | None = None
    drops_nan: Operation | None = None
    """A ReLU that must give 0 for NaN."""
    by_column: arith.MulfOp | None = None
    """In place of `scale`: a product with `factor`, which is loaded."""
    factor: SSAValue | None = None

    @property
    def is_unscaled(self) -> bool:
        return self.scale is None and self.factor is None


def _is_loaded(value: SSAValue, but: SSAValue) -> bool:
    source = value.owner.input if isinstance(value.owner, arith.ExtFOp) else value
    return isinstance(source.owner, LoadOp) and source is not but


def _exit_to(value: SSAValue, element: SSAValue) -> _Exit | None:
    op = value.owner
    if value is element:
        return _Exit(value.type)
    if (relu := relu_of(value)) is not None and isinstance(op, Operation):
        found = _exit_to(relu.operand, element)
        return found and replace(found, relu=True, drops_nan=op if relu.drops_nan else found.drops_nan)
    if isinstance(op, arith.SIToFPOp | arith.TruncFOp) and op.input.type in (f32, i32):
        found = _exit_to(op.input, element)
        return found and replace(found, type=value.type)
    for term, factor in permutations(op.operands) if isinstance(op, arith.MulfOp) and value.type == f32 else ():
        if isinstance(factor.owner, arith.ConstantOp) and isinstance(constant := factor.owner.value, FloatAttr):
            found = _exit_to(term, element)
            return replace(found, scale=constant.value.data) if found and found.is_unscaled else None
        if isinstance(op, arith.MulfOp) and _is_loaded(factor, but=element):
            found = _exit_to(term, element)
            return replace(found, by_column=op, factor=factor) if found and found.is_unscaled else None
    return None


def _exit_through(parallel: ParallelOp, tile: SSAValue) -> tuple[_Exit, SSAValue] | None:
    """What `parallel` makes of each element of `tile`, and the tile in which it puts that."""
    if parallel.vector is not None or ops_of(parallel, EffectOp):
        return None
    match [access.op for access in accesses(parallel) if access.writes or access.root is tile]:
        case [LoadOp() as load, StoreOp() as store] if load.source is tile and store.parent_op() is parallel:
            if point_dims(load, parallel) != [0, 1] or store.indices != load.indices or store.add:
                return None
        case _:
            return None
    found = _exit_to(store.value, load.result)
    return None if found is None else (found, store.dest)


def _fold_exit(uses: TileUses, copies: CopyAnalysis, target: Target) -> None:
    tile, element = uses.tile, element_type_of(uses.tile)
    rest = [
        op
        for op in uses.at(uses.home)
        if not all(is_zero_fill(use) or only_accumulates(use, tile) for use in uses.under(op))
    ]
    if not rest or rest != uses.at(uses.home)[-len(rest) :]:
        return
    found, result, parallel = _Exit(element), tile, None
    if isinstance(rest[0], ParallelOp):
        if (through := _exit_through(parallel := rest[0], tile)) is None:
            return
        found, result = through
        if result is tile and found == _Exit(element):  # all that it did was add the bias
            erase(parallel)
            _fold_exit(TileUses(tile, copies.ranges), copies, target)
            return
        if result is tile:
            rest = rest[1:]
        elif len(rest) == 1 and isinstance(result.owner, AllocOp) and result.owner.parent is uses.home:
            rest = [op for op in users(result) if op is not parallel]
        else:
            return
    if len(rest) != 1 or not isinstance(copy := rest[0], CopyOp) or not copy.is_store or copy.source is not result:
        return
    stored, route = element_type_of(copy.dest), target.routes["l0c", GLOBAL][0]
    assert isinstance(route, Direct)
    if copy.parent is not uses.home or route.rule(replace(copies.facts(copy), source_element=stored)):
        return
    load = _column_scales(found, uses, copy, copies, target) if found.factor else None
    if load is None and (found.factor or not _converts_alike(found, element, stored, copy)):
        return
    start = uses.at(uses.home)[0]
    if parallel is not None:
        erase(parallel)
    copy.operands[0] = retype(tile, buf_type(tile).with_scope("l0c"))
    if load is not None:
        scale_columns(load, start, copy, copies.ranges)
        return
    marks.ENGINE.set(copy, route.engine)
    marks.RELU.set(copy, found.relu)
    if (element, stored) in SCALED_CONVERSIONS:
        SCALE.set(copy, 1.0 if found.scale is None else found.scale)


def _column_scales(found: _Exit, uses: TileUses, store: CopyOp, copies: CopyAnalysis, target: Target) -> CopyOp | None:
    """The load of the scales, if Fixpipe can apply them."""
    assert found.factor is not None and found.by_column is not None
    tile, stored, (rows, columns) = uses.tile, element_type_of(store.dest), shape_of(uses.tile)
    load = row_load(found.factor, uses.at(uses.home)[0], copies)
    if load is None or (element_type_of(tile), stored) not in as_chip(target).column_conversions:
        return None
    is_plain = not (found.relu or store.add or copies.facts(store).negative_offset) and found.type in (f32, stored)
    row = replace(copies.facts(load), dest_element=element_type_of(load.source))
    if not is_plain or columns % FRACTAL_ROWS or target.routes[GLOBAL, "l1"][0].rule(row):
        return None
    if rows > _MOST_ROWS or columns > _MOST_COLUMNS:
        return None
    if not may_approximate(found.by_column):
        why = "Fixpipe keeps only 10 bits of their fractions, which needs fast math"
        remark(found.by_column, f"the vector unit applies the scales in {name_of(load.dest)}, since {why}")
        return None
    return load


def _converts_alike(found: _Exit, element: Attribute, stored: Attribute, copy: CopyOp) -> bool:
    """Whether Fixpipe gives the same bits: it rounds once, and scales in f32 only on the way to some types."""
    if found.drops_nan and element == f32 and is_float(stored):
        remark(
            found.drops_nan,
            "the vector unit applies this ReLU, since it gives 0 for NaN and Fixpipe's keeps NaN; "
            "Fixpipe takes it with fast math, or as arith.maximumf or Python's own max(x, 0)",
        )
        return False
    if (element, stored) in CONVERSIONS:
        return found.scale is None and found.type in (element, stored)
    # An integer wraps as it narrows, where Fixpipe would saturate.
    if (element, stored) not in SCALED_CONVERSIONS or found.type not in (
        f32,
        stored,
        *([i32] if is_float(stored) else []),
    ):
        return False
    if found.scale is not None and not is_fixpipe_scale(found.scale):
        remark(
            copy, f"the vector unit applies the scale {found.scale:.9g}, since Fixpipe keeps only 10 bits of a fraction"
        )
        return False
    return found.scale is None or found.scale > 0 or not found.relu

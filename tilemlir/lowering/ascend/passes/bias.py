"""A bias that only feeds an accumulator becomes its starting value, by way of the bias table.

The thinnest gemm of zeros brings the bias in, so the loop stays as it is and is right for no trips too.
"""

from __future__ import annotations

from dataclasses import replace

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import bf16, f16, f32, i32
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.analysis.accesses import accesses, memory_of, overwrites, point_dims, users
from tilemlir.analysis.copies import CopyAnalysis
from tilemlir.analysis.liveness import TileUses
from tilemlir.analysis.scalars import defining_ops
from tilemlir.analysis.structure import block_of, engine_of
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.ascend.cube import MmadBiasOp
from tilemlir.dialects.tile import (
    PORTABLE_SCOPES,
    BufType,
    CopyOp,
    GemmOp,
    LoadOp,
    ParallelOp,
    StoreOp,
    buf_type,
    element_type_of,
    shape_of,
)
from tilemlir.dialects.tile.decisions import Flag
from tilemlir.dialects.tile.traits import enclosing_ops
from tilemlir.ir.builder import Builder
from tilemlir.lowering.ascend.select.gemms import gemm_sizes
from tilemlir.targets.description import GLOBAL, Target
from tilemlir.transforms.cleanup import erase, is_scalar_math
from tilemlir.transforms.place.accumulators import zero_operands
from tilemlir.transforms.simplify import is_zero_fill, only_accumulates
from tilemlir.transforms.views import derived_name

STARTS_FROM_BIAS = Flag("ascend.from_bias", "on a gemm: its accumulator starts from the bias table")
"""On a gemm, until placement is over: it starts from the tile that the copy before it put in the bias table."""


def fold_bias(uses: TileUses, copies: CopyAnalysis, target: Target) -> None:
    ops = uses.at(uses.home)
    length = 1
    while length < len(ops) and all(only_accumulates(op, uses.tile) for op in uses.under(ops[length])):
        length += 1
    first, gemms = ops[0], [op for top in ops[:length] for op in uses.under(top) if isinstance(op, GemmOp)]
    cleared = gemms[0] if gemms and _clears_once(first, gemms[0], uses) else None
    if not gemms or any(gemm.clear is not None for gemm in gemms if gemm is not cleared):
        return
    addition = None
    if isinstance(first, ParallelOp):
        term = _initial_value(first, uses.tile)
    elif (cleared or is_zero_fill(first)) and length < len(ops) and isinstance(after := ops[length], ParallelOp):
        addition, term = _addition(after, uses.tile, is_last=after is ops[-1]) or (None, None)
    else:
        return
    if term is None or (load := _bias_load(term, uses.tile, first, copies, target)) is None:
        return
    _start_from(load, uses.tile, first)
    erase(load)
    if cleared:
        cleared.set_clear(None)
    else:
        erase(first)
    if addition is not None:
        Rewriter.replace_op(addition, [], [next(side for side in addition.operands if side is not term)])


def _clears_once(first: Operation, gemm: GemmOp, uses: TileUses) -> bool:
    if first is gemm:
        return gemm.always_clears
    on_first_trip = gemm.parent_op() is first and not gemm.always_clears and not uses.live_before(first, False)
    return (
        isinstance(first, scf.ForOp)
        and on_first_trip
        and all(only_accumulates(op, uses.tile) for op in uses.under(first))
    )


def _initial_value(parallel: ParallelOp, tile: SSAValue) -> SSAValue | None:
    stores = [access.op for access in accesses(parallel) if access.writes]
    if len(stores) == 1 and isinstance(store := stores[0], StoreOp) and overwrites(parallel, tile):
        return store.value if point_dims(store, parallel) == [0, 1] else None
    return None


def _addition(parallel: ParallelOp, tile: SSAValue, is_last: bool) -> tuple[Operation, SSAValue] | None:
    """The op that adds to each element of `tile`, and its other term, if nothing sees the element without that."""
    load, *stores = (access.op for access in accesses(parallel) if access.root is tile)
    for op in (load, *stores):
        if not isinstance(op, LoadOp if op is load else StoreOp) or op.parent_op() is not parallel:
            return None
        assert isinstance(op, LoadOp | StoreOp)
        if point_dims(op, parallel) != [0, 1] or tile not in op.operands:
            return None
    addition = load.results[0].get_user_of_unique_use()
    if not isinstance(addition, arith.AddfOp | arith.AddiOp) or not (stores or is_last):
        return None
    return addition, addition.rhs if addition.lhs is load.results[0] else addition.lhs


def row_load(term: SSAValue, start: Operation, copies: CopyAnalysis) -> CopyOp | None:
    """The copy that loads the row of which `term` is an element, if it can go to L1 before `start` instead."""
    if isinstance(term.owner, arith.ExtFOp) and term.has_one_use():
        term = term.owner.input
    read = term.owner
    if (
        not isinstance(read, LoadOp)
        or not term.has_one_use()
        or not isinstance(parallel := read.parent_op(), ParallelOp)
        or parallel.vector is not None
    ):
        return None
    row = read.source
    if memory_of(row) not in PORTABLE_SCOPES or point_dims(read, parallel) not in ([1], [None, 1]):
        return None
    others = [use.operation for use in row.uses if use.operation is not read]
    if len(users(row)) != 2 or len(others) != 1 or not isinstance(load := others[0], CopyOp) or not load.is_load:
        return None
    stored = element_type_of(load.source)
    if (
        load.source in copies.written
        or len(load.limits) > 1
        or not all(map(is_scalar_math, _computed_later(load, start)))
    ):
        return None
    is_exact = stored == element_type_of(row) or (stored in (f16, bf16) and element_type_of(row) == f32)
    return load if block_of(load).is_ancestor(start) and is_exact else None


def _bias_load(term: SSAValue, tile: SSAValue, start: Operation, copies: CopyAnalysis, target: Target) -> CopyOp | None:
    if (load := row_load(term, start, copies)) is None:
        return None
    row, stored = load.dest, element_type_of(load.source)
    objection = target.routes[GLOBAL, "l1"][0].rule(replace(copies.facts(load), dest_element=stored))
    if (stored, element_type_of(tile)) not in ((f32, f32), (f16, f32), (i32, i32)):
        objection = f"the bias table takes no {stored} for a sum of {element_type_of(tile)}"
    elif (size := shape_of(tile)[1] * 4) > (room := target.memories["bt"].capacity or 0):
        objection = f"it takes {size} bytes and the bias table has {room}"
    if objection:
        remark(load, f"the vector unit adds {name_of(row)} to the accumulator, since {objection}")
    return None if objection else load


def _computed_later(load: CopyOp, start: Operation) -> list[Operation]:
    """The ops behind `start` that the load's window needs."""
    later: set[Operation] = set()
    for holder in (start, *enclosing_ops(start)):
        op: Operation | None = holder
        while op is not None:
            later.add(op)
            op = op.next_op
    return defining_ops([*load.offsets, *load.limits], lambda value: value.owner not in later)


def window_before(b: Builder, load: CopyOp, start: Operation) -> tuple[list[SSAValue], list[SSAValue]]:
    """The load's offsets and limits, for use before `start`."""
    early: dict[SSAValue, SSAValue] = {}
    for op in _computed_later(load, start):
        b.add(op.clone(early))
    return [early.get(at, at) for at in load.offsets], [early.get(end, end) for end in load.limits]


def _start_from(load: CopyOp, tile: SSAValue, start: Operation) -> None:
    b, n = Builder.before(start), shape_of(tile)[1]
    b.origin = load
    offsets, limits = window_before(b, load, start)
    row = b.alloc(BufType([n], element_type_of(load.source), "l1"), load.dest.name_hint)
    b.add(CopyOp(load.source, row, offsets, limits))
    zeros = zero_operands(b, tile, ("l0a", "l0b"))
    b.add(CopyOp(row, b.alloc(BufType([n], element_type_of(tile), "bt"), derived_name(row, "table"))))
    STARTS_FROM_BIAS.set(b.add(GemmOp(*zeros, tile, b.true.value)), True)


def attach_bias(gemm: GemmOp, target: Target) -> None:
    """Placement knows only gemms. The passes after it must see that this one also reads the bias table."""
    copy = gemm.prev_op
    while not (isinstance(copy, CopyOp) and buf_type(copy.tile).scope == "bt"):
        assert copy is not None
        copy = copy.prev_op
    mmad = MmadBiasOp(gemm.c, gemm.a, gemm.b, copy.dest, result=None, **gemm_sizes(gemm, target))
    Builder.before(gemm).add(mmad, engine_of(gemm))
    erase(gemm)

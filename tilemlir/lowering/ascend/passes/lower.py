"""Chooses the instructions and flag ids of an Ascend kernel, with a pattern for each op.

tile.copy %X[%i] to %t {tile.engine = "vector.mte2"}        ascend.copy_in(%t, ...)
tile.signal(%t_ready, %ring)                           ->   ascend.set_flag(%id) {event = "MTE2_V"}
tile.wait(%t_ready, %ring)                                  ascend.wait_flag(%id) {event = "MTE2_V"}
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import f32
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter

from tilemlir.analysis.accesses import root_of, written_memrefs
from tilemlir.analysis.copies import CopyAnalysis
from tilemlir.analysis.memory import slot_bytes
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import engine_of
from tilemlir.diagnostics import CompileError, name_of, remark
from tilemlir.dialects.ascend.base import AtOp
from tilemlir.dialects.ascend.cube import Hf32Op, MatrixOp
from tilemlir.dialects.ascend.registers import SIMD
from tilemlir.dialects.tile import (
    AllocOp,
    CopyOp,
    FillOp,
    GemmOp,
    LaunchOp,
    ParallelOp,
    ReduceOp,
    SliceOp,
    element_type_of,
    marks,
)
from tilemlir.dialects.tile.plain import text_attribute
from tilemlir.dialects.tile.sync import ChannelOp, RoleOp, SlotOp
from tilemlir.dialects.tile.traits import enclosing_ops, ops_of
from tilemlir.ir.builder import Builder
from tilemlir.lowering.ascend.emit.simt import THREADS
from tilemlir.lowering.ascend.passes.tidying import tidy
from tilemlir.lowering.ascend.select import gemms, transfers
from tilemlir.lowering.ascend.select.l1_barriers import order_writes_to_l1
from tilemlir.lowering.ascend.select.places import Site, element_offset
from tilemlir.lowering.ascend.select.signals import assign_flags, lower_barrier, lower_token, position
from tilemlir.lowering.ascend.select.unit_flags import use_unit_flags
from tilemlir.lowering.c_names import kernel_name
from tilemlir.targets import target_of
from tilemlir.targets.ascend import as_chip
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.rewriting import Lowering, apply_patterns, inline_body, lowers


def _is_left_for_vectors(op: Operation) -> bool:
    runs_as_written = THREADS.is_on(op) or SIMD.is_on(op) or engine_of(op) == target_of(op).scalar_engine
    return not (isinstance(op, ParallelOp) and runs_as_written)


@lowers(CopyOp, FillOp, ReduceOp, ParallelOp, when=_is_left_for_vectors)
def _refuse(op: Operation, site: Site) -> None:
    raise CompileError(f"this {op.name} is work for the vector unit, so tile-vectorize must run first", op)


@lowers(ParallelOp, when=lambda op: engine_of(op) == target_of(op).scalar_engine)
def _lower_to_loops(parallel: ParallelOp, site: Site) -> None:
    with site.b.loops(parallel) as point:
        inline_body(site.rewriter, parallel.body.block, site.b.point, point)


@lowers(SliceOp, SlotOp)
def _lower_view(op: SliceOp | SlotOp, site: Site) -> None:
    b = site.b
    if isinstance(op, SliceOp):
        offset = element_offset(b, op.source, op.offsets, site.ranges)
    else:
        alloc = root_of(op.source).owner
        assert isinstance(alloc, AllocOp)
        offset = b.wrap(position(b, op)) * (slot_bytes(alloc, site.chip) // alloc.result.type.element_bytes)
    site.rewriter.replace_all_uses_with(op.result, b.result(AtOp(op.source, offset.value, result=op.result.type)))


class LowerToAscend(LaunchPass):
    name = "tile-lower-to-ascend"
    AFTER = "tile-partition"
    FAMILY = "ascend"
    LOWERINGS: ClassVar[Sequence[Lowering]] = (
        transfers.lower_nz_copy, transfers.lower_scales_copy,
        transfers.lower_copy_to_l1, transfers.lower_copy_in, transfers.lower_copy_out, transfers.lower_nd2nz,
        transfers.lower_fixpipe, transfers.lower_load, transfers.lower_store,
        gemms.lower_operand_load, gemms.lower_gemm, gemms.lower_fill, lower_barrier, lower_token,
    )  # fmt: skip
    """The first that matches an op lowers it."""

    def run(self, launch: LaunchOp, target: Target) -> None:
        _switch_hf32(launch)
        order_writes_to_l1(launch, target)
        chip, unit_flags = as_chip(target), use_unit_flags(launch, target)
        for gemm in unit_flags.keys() & ops_of(launch, MatrixOp):  # those that an earlier pass chose
            gemm.operands = [*gemm.operands, unit_flags[gemm]]
        uncached: set[Operation] = {op for op in ops_of(launch, CopyOp) if _bypasses_l2(op, launch)}
        decided = chip, Ranges(launch), written_memrefs(launch), uncached, unit_flags, assign_flags(launch, chip)

        def site_of(op: Operation, rewriter: PatternRewriter) -> Site:
            return Site(Builder.before(op, rewriter), rewriter, *decided)

        apply_patterns(launch, *(lowering(site_of) for lowering in (*self.LOWERINGS, _refuse)))
        for channel in ops_of(launch, ChannelOp):
            erase(channel)
        # The last view first, since each looks through its source for the tile's layout.
        apply_patterns(launch, _lower_to_loops(site_of), _lower_view(site_of), inner_first=True)
        tidy(launch)
        for op in launch.walk():
            marks.ENGINE.set(op, None)
        marks.KERNEL.set(launch, kernel_name(launch))


def _switch_hf32(launch: LaunchOp) -> None:
    """Once for the kernel if every gemm of f32 agrees, and otherwise around each one that asks for it."""
    gemms = [op for op in launch.walk() if isinstance(op, GemmOp) and element_type_of(op.a) == f32]
    spans: list[tuple[Operation, Operation]] = [(gemm, gemm) for gemm in gemms if gemm.tf32]
    if spans and len(spans) == len(gemms):
        body = next(op for op in enclosing_ops(gemms[0]) if isinstance(op, RoleOp)).body.block
        first, *_, last, _ = body.ops
        spans = [(first, last)]
    for first, last in spans:
        Builder.before(first).add(Hf32Op(on=True))
        Builder.after(last).add(Hf32Op())


def _bypasses_l2(copy: CopyOp, launch: LaunchOp) -> bool:
    if copy.cache is None or copy.memref is None:
        return False
    if (policy := text_attribute(copy, "cache")) == "keep":
        objection = "L2 holds every copy's data by default, and has no stronger mode"
    elif policy != "stream":
        objection = 'it is neither "keep" nor "stream"'
    elif copy.add or not CopyAnalysis(launch).facts(copy).exclusive:
        objection = f"L2 may hold other accesses of this launch to {name_of(copy.memref)}"
    else:
        return True
    remark(copy, f"the hint cache = {copy.cache} is ignored, since {objection}")
    return False

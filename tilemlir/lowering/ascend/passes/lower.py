"""Chooses the instructions and flag ids of an Ascend kernel."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import f32
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.analysis.accesses import memory_of, root_of, written_memrefs
from tilemlir.analysis.copies import CopyAnalysis
from tilemlir.analysis.memory import slot_bytes
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import engine_of
from tilemlir.diagnostics import CompileError, name_of, remark
from tilemlir.dialects.ascend.base import AtOp, TransferOp
from tilemlir.dialects.ascend.cube import FixpipeOp, Hf32Op, MatrixOp
from tilemlir.dialects.ascend.flags import PipeBarrierOp
from tilemlir.dialects.ascend.registers import SIMD
from tilemlir.dialects.tile import (
    AllocOp,
    CopyOp,
    FillOp,
    GemmOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    ReduceOp,
    SliceOp,
    StoreOp,
    element_type_of,
    marks,
)
from tilemlir.dialects.tile.plain import set_attribute, text_attribute
from tilemlir.dialects.tile.sync import BarrierOp, RoleOp, SlotOp
from tilemlir.dialects.tile.traits import enclosing_ops
from tilemlir.ir.builder import Builder, index
from tilemlir.lowering.ascend.emit.simt import THREADS
from tilemlir.lowering.ascend.passes.tidying import tidy
from tilemlir.lowering.ascend.select import gemms, transfers
from tilemlir.lowering.ascend.select.l1_barriers import order_writes_to_l1
from tilemlir.lowering.ascend.select.places import element_offset
from tilemlir.lowering.ascend.select.signals import lower_signals, pipe_of, position
from tilemlir.lowering.ascend.select.unit_flags import use_unit_flags
from tilemlir.lowering.c_names import kernel_name
from tilemlir.targets.ascend import as_chip
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase

_COPIES = {
    "vector.mte2": transfers.lower_copy_in,
    "vector.mte3": transfers.lower_copy_out,
    "cube.mte2": transfers.lower_nd2nz,
    "cube.fix": transfers.lower_fixpipe,
}


@dataclass(frozen=True)
class LowerToAscend(LaunchPass):
    name = "tile-lower-to-ascend"
    AFTER: ClassVar = "tile-partition"

    def run(self, launch: LaunchOp, target: Target) -> None:
        if target.family != "ascend":
            raise CompileError(f"{self.name} needs an Ascend target, not {target.name}", launch)
        _switch_hf32(launch)
        order_writes_to_l1(launch, target)
        _lower_statements(launch, target, use_unit_flags(launch, target))
        lower_signals(launch, as_chip(target))
        _lower_views(launch, target)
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


def _made_for(statement: Operation, previous: Operation | None) -> Iterator[Operation]:
    """The ops that `statement` became, which stand between the two."""
    step = statement
    while (step := step.prev_op or statement) not in (previous, statement):
        yield from step.walk()


def _lower_statements(launch: LaunchOp, target: Target, unit_flags: dict[Operation, SSAValue]) -> None:
    ranges, written = Ranges(launch), written_memrefs(launch)
    parallels = [op for op in launch.walk() if isinstance(op, ParallelOp) and engine_of(op) == target.scalar_engine]
    streamed = [op for op in launch.walk() if isinstance(op, CopyOp) and _bypasses_l2(op, launch)]
    for op in list(launch.body.walk()):
        b, previous = Builder.before(op), op.prev_op
        match op:
            case CopyOp() if engine_of(op) == "cube.mte1":
                gemms.lower_operand_load(b, op, ranges, as_chip(target))
            case CopyOp() if (memory_of(op.source), memory_of(op.dest)) == ("ub", "l1"):
                transfers.lower_copy_to_l1(b, op)
            case CopyOp() if engine_of(op) in _COPIES:
                _COPIES[engine_of(op)](b, op, ranges)
            case GemmOp():
                gemms.lower_gemm(b, op, ranges, target)
            case FillOp() if memory_of(op.dest) in target.fill_engines:
                gemms.lower_fill(b, op, ranges, as_chip(target))
            case LoadOp():
                transfers.lower_load(b, op, ranges, written)
            case StoreOp():
                transfers.lower_store(b, op)
            case BarrierOp():
                b.add(PipeBarrierOp(pipe=pipe_of(op.text("engine"))))
            case ParallelOp() if THREADS.is_on(op) or SIMD.is_on(op):
                continue
            case CopyOp() | FillOp() | ReduceOp() | ParallelOp() if op not in parallels:
                raise CompileError(f"this {op.name} is work for the vector unit, so tile-vectorize must run first", op)
            case MatrixOp() if op in unit_flags:
                op.operands = [*op.operands, unit_flags[op]]
                continue
            case _:
                continue
        for made in _made_for(op, previous):
            if op in streamed and isinstance(made, TransferOp):
                set_attribute(made, "uncached", True)
            if op in unit_flags and isinstance(made, MatrixOp | FixpipeOp):
                made.operands = [*made.operands, unit_flags[op]]
        erase(op)
    for parallel in parallels:
        _as_loops(parallel)


def _as_loops(parallel: ParallelOp) -> None:
    b, body = Builder.before(parallel), parallel.body.block
    assert body.last_op is not None
    with ExitStack() as loops:
        point = [
            loops.enter_context(b.loop(extent, coordinate.name_hint or "i", index)).value
            for coordinate, extent in zip(parallel.indices, parallel.extents, strict=True)
        ]
        erase(body.last_op)
        Rewriter.inline_block(body, b.point, point)
    erase(parallel)


def _lower_views(launch: LaunchOp, target: Target) -> None:
    """The last view first, since each looks through its source for the tile's layout."""
    ranges = Ranges(launch)
    for op in reversed([op for op in launch.walk() if isinstance(op, SliceOp | SlotOp)]):
        b = Builder.before(op)
        if isinstance(op, SliceOp):
            offset = element_offset(b, op.source, op.offsets, ranges)
        else:
            alloc = root_of(op.source).owner
            assert isinstance(alloc, AllocOp)
            offset = b.wrap(position(b, op)) * (slot_bytes(alloc, target) // alloc.result.type.element_bytes)
        op.result.replace_all_uses_with(b.result(AtOp(op.source, offset.value, result=op.result.type)))
        erase(op)

"""Checks a kernel's ops against one chip. Their verifiers know only what holds on all of them."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.ir import Operation

from tilemlir.diagnostics import CompileError
from tilemlir.dialects.ascend.base import position_of
from tilemlir.dialects.ascend.cube import (
    CopyBiasOp,
    CopyScalesOp,
    FillBlocksOp,
    FixpipeColumnsOp,
    FixpipeToUbOp,
    FractalLoad,
    Load3dOp,
    LoadBlockOp,
    LoadScaledOp,
    MatrixOp,
    MmadBiasOp,
)
from tilemlir.dialects.ascend.flags import CrossWaitOp, MutexOp
from tilemlir.dialects.ascend.transfers import CopyToL1Op
from tilemlir.dialects.tile import LaunchOp, element_type_of
from tilemlir.targets.ascend import Chip


def check_against_chip(launch: LaunchOp, chip: Chip) -> None:
    for op in launch.walk():
        for present, what in _needs(op, chip):
            if not present:
                raise CompileError(f"{chip.name} has no {what}, which this {op.name} needs", op)


def _needs(op: Operation, chip: Chip) -> Iterator[tuple[bool, str]]:
    """Whether the chip has it, and its name, for each thing that `op` needs."""
    match op:
        case FillBlocksOp():
            yield position_of(op.dst) in chip.fill_engines, f"Fill of {position_of(op.dst)}"
        case FractalLoad() | Load3dOp():
            yield not chip.nz_operands, "load of this form (use ascend.load_block)"
        case LoadBlockOp():
            yield chip.nz_operands, "LoadData2DParamsV2"
        case CopyScalesOp() | LoadScaledOp():
            yield chip.takes_scales, "MX formats"
        case MatrixOp():
            yield not op.scaled or chip.takes_scales, "MmadMx"
            yield element_type_of(op.a) in chip.elements, str(element_type_of(op.a))
            yield not (op.align_k and chip.nz_operands), "kDirectionAlign"
            yield not op.no_gemv or chip.gemv_switch, "disableGemv"
        case FixpipeColumnsOp():
            yield op.types in chip.column_conversions, f"scaled Fixpipe from {op.types[0]} to {op.types[1]}"
        case FixpipeToUbOp():
            yield chip.has_wire("l0c", "ub"), "path from l0c to ub"
        case CopyToL1Op():
            yield chip.has_wire("ub", "l1"), "path from ub to l1"
        case MutexOp():
            yield chip.locks > 0, "pipe locks"
        case CrossWaitOp():
            yield not op.pipe or chip.waits_on_pipes, "cross-core wait for a single pipe"
    if isinstance(op, CopyBiasOp | MmadBiasOp):
        count = op.count if isinstance(op, CopyBiasOp) else op.n
        yield 4 * count <= (chip.memories["bt"].capacity or 0), f"room for {count} biases"

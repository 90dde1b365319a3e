"""Atomics that give the value from before, or do more than add."""

from __future__ import annotations

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_result_def, traits_def

from tilemlir.dialects.nvgpu_ext.base import MEMORY, OFFSET, NvgpuOp
from tilemlir.dialects.tile import fields
from tilemlir.dialects.tile.effects import ATOMICS
from tilemlir.dialects.tile.plain import Ordered
from tilemlir.dialects.tile.traits import InLaunch, KnownAttributes


@irdl_op_definition
class AtomOp(NvgpuOp):
    """A relaxed `tile.atomic` at an offset, which counts a memref's elements or a shared tile's bytes."""

    name = "nvgpu_ext.atom"
    holder = operand_def(MEMORY)
    offset = operand_def(OFFSET)
    value = opt_operand_def()
    old = opt_result_def()
    kind = fields.text(ATOMICS)
    unsigned = fields.flag()

    traits = traits_def(KnownAttributes(), InLaunch(scalar=True), Ordered())
    READS: ClassVar = ("holder",)
    WRITES: ClassVar = READS
    SHARED: ClassVar = READS

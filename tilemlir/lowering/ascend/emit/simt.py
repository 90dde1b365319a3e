"""Prints a `tile.parallel` of a lowered kernel as a SIMT vector function, whose threads share out its points."""

from __future__ import annotations

import math
import re

from xdsl.dialects import arith
from xdsl.dialects.builtin import bf16, f16
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.diagnostics import CompileError
from tilemlir.dialects.ascend.transfers import GetValueOp, SetValueOp
from tilemlir.dialects.tile import ParallelOp
from tilemlir.dialects.tile.decisions import Number
from tilemlir.lowering.ascend.emit.functions import NAME, Function, arguments, captured, parameters
from tilemlir.lowering.ascend.emit.printer import KernelPrinter
from tilemlir.lowering.ascend.emit.scalars import DeviceSyntax
from tilemlir.lowering.c_scalars import Expr, call
from tilemlir.targets.ascend import Chip

THREADS = Number("ascend.threads", "on a tile.parallel: it is a SIMT function of this many threads")
WARP, MOST_THREADS = 32, 2048
_NAMES: dict[Attribute, str] = {f16: "half", bf16: "bfloat16"}


class _SimtSyntax(DeviceSyntax):
    def widen(self, value: Expr, type: Attribute) -> Expr:
        return call(f"__{_NAMES[type]}2float", value) if type in _NAMES else super().widen(value, type)

    def narrow(self, value: Expr, type: Attribute) -> Expr:
        return call(f"__float2{_NAMES[type]}", value) if type in _NAMES else super().narrow(value, type)


def simt_function(kernel: KernelPrinter, parallel: ParallelOp) -> Function:
    threads = THREADS.of(parallel)
    if not kernel.chip.simt_ub_bytes:
        raise CompileError(f"{kernel.chip.name} has no SIMT functions, so a tile.parallel must be lowered", parallel)
    if not 1 <= threads <= MOST_THREADS:
        raise CompileError(f"in a kernel, a tile.parallel needs {THREADS} from 1 to {MOST_THREADS}", parallel)
    values = [value for value in captured(parallel) if not isinstance(value.owner, arith.ConstantOp)]
    definition = _Function(kernel.chip).print(parallel, threads, values)
    return Function(definition, [f"dim3({threads})", *arguments(kernel, values)])


class _Function(KernelPrinter):
    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        self.syntax = _SimtSyntax()

    def print(self, parallel: ParallelOp, threads: int, values: list[SSAValue]) -> str:
        self._op = parallel
        declared = ", ".join(parameters(self, values))
        heading = f"__simt_vf__ __launch_bounds__({threads}) inline void {NAME}(\n    {declared})"
        point, count = self.names.fresh("point"), math.prod(parallel.extents)
        loop = f"for (int32_t {point} = threadIdx.x; {point} < {count}; {point} += {threads})"
        with self.braces(heading), self.braces(loop):
            step = count
            for at, extent in zip(parallel.indices, parallel.extents, strict=True):
                wraps, step = step < count, step // extent
                if at.first_use is not None:
                    place = point + f" / {step}" * (step > 1) + f" % {extent}" * wraps
                    self.line(f"const int64_t {self.declare(at, 'i')} = {place};")
            self.block(parallel.body.block)
        return "\n".join(self.lines)

    def statement(self, op: Operation) -> None:
        if isinstance(op, GetValueOp):
            if op.fresh:
                raise CompileError("a SIMT function cannot load past its cache, so this cannot be 'fresh'", op)
            self.define(op.result, self._element(op.src, op.offset), pure=False)
        elif isinstance(op, SetValueOp):
            self.line(f"{self._element(op.dst, op.offset)} = {self[op.value]};")
        else:
            super().statement(op)

    def _element(self, view: SSAValue, offset: SSAValue) -> Expr:
        tensor, start = self.place(view, self[offset])
        return Expr(f"{tensor}[{start or 0}]")


def simt_includes(functions: str) -> list[str]:
    headers = {"__simt_vf__": "simt", "half": "fp16", "bfloat16": "bf16"}
    return [f'"simt_api/asc_{header}.h"' for word, header in headers.items() if word in functions]


def in_own_namespace(text: str) -> str:
    """A SIMT function may call only functions that are marked for it, so it has its own copies of the helpers."""
    return re.sub(r"\btl::(?!simt\b)", "tl::simt::", text)

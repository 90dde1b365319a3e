"""Prints a `tile.parallel` of a lowered kernel as a SIMT vector function, whose threads share out its points."""

from __future__ import annotations

import math
import re

from xdsl.dialects import arith
from xdsl.dialects.builtin import MemRefType, bf16, f16
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.diagnostics import CompileError
from tilemlir.dialects.ascend.base import GM, position_of
from tilemlir.dialects.ascend.transfers import GetValueOp, SetValueOp
from tilemlir.dialects.tile import BufType, ParallelOp
from tilemlir.dialects.tile.plain import int_attribute
from tilemlir.lowering.ascend.printer import KernelPrinter
from tilemlir.lowering.ascend.scalars import DeviceSyntax
from tilemlir.lowering.c_scalars import Expr, call
from tilemlir.targets.ascend import Chip

THREADS = "ascend.threads"
"""On a `tile.parallel`: it is a SIMT function of this many threads."""
WARP, MOST_THREADS = 32, 2048
_NAMES: dict[Attribute, str] = {f16: "half", bf16: "bfloat16"}


class _SimtSyntax(DeviceSyntax):
    def widen(self, value: Expr, type: Attribute) -> Expr:
        return call(f"__{_NAMES[type]}2float", value) if type in _NAMES else super().widen(value, type)

    def narrow(self, value: Expr, type: Attribute) -> Expr:
        return call(f"__float2{_NAMES[type]}", value) if type in _NAMES else super().narrow(value, type)


def _captured(parallel: ParallelOp) -> list[SSAValue]:
    used = (value for op in parallel.walk() for value in op.operands if not parallel.is_ancestor(value.owner))
    return [value for value in dict.fromkeys(used) if not isinstance(value.owner, arith.ConstantOp)]


def _pointer_type(printer: KernelPrinter, value: SSAValue) -> str | None:
    if not isinstance(value.type, BufType | MemRefType):
        return None
    return f"{'__gm__' if position_of(value) == GM else '__ubuf__'} {printer.element_name(value)}*"


def emit_simt_call(kernel: KernelPrinter, parallel: ParallelOp, name: str) -> str:
    """Prints the call, and returns the function's definition."""
    threads = int_attribute(parallel, THREADS)
    if not kernel.chip.simt_ub_bytes:
        raise CompileError(f"{kernel.chip.name} has no SIMT functions, so a tile.parallel must be lowered", parallel)
    if not 1 <= threads <= MOST_THREADS:
        raise CompileError(f"in a kernel, a tile.parallel needs {THREADS} from 1 to {MOST_THREADS}", parallel)
    arguments = [
        f"({pointer}){kernel.tensor(value)}.GetPhyAddr()"
        if (pointer := _pointer_type(kernel, value))
        else kernel[value]
        for value in _captured(parallel)
    ]
    kernel.line(f"{call(f'asc_vf_call<{name}>', call('dim3', threads), *arguments)};")
    return _Function(kernel.chip).print(parallel, name, threads)


class _Function(KernelPrinter):
    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        self.syntax = _SimtSyntax()

    def print(self, parallel: ParallelOp, name: str, threads: int) -> str:
        self._op = parallel
        parameters = [
            f"{_pointer_type(self, value) or self.type_name(value)} {self.declare(value, 'arg')}"
            for value in _captured(parallel)
        ]
        heading = f"__simt_vf__ __launch_bounds__({threads}) inline void {name}(\n    {', '.join(parameters)})"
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
            if op.has("fresh"):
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

"""What SIMD and SIMT vector functions have in common: they take the kernel's tensors as pointers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import SSAValue

from tilemlir.dialects.ascend.base import GM, position_of
from tilemlir.dialects.tile import BufType, ParallelOp
from tilemlir.lowering.ascend.emit.printer import KernelPrinter

NAME = "@"
"""Stands for a function's name in its definition, so that equal ones can be told."""


class Function(NamedTuple):
    definition: str
    arguments: Sequence[str]


def captured(function: ParallelOp) -> list[SSAValue]:
    used = (value for op in function.walk() for value in op.operands if not function.is_ancestor(value.owner))
    return list(dict.fromkeys(used))


def _pointer_type(printer: KernelPrinter, value: SSAValue) -> str | None:
    if not isinstance(value.type, BufType | MemRefType):
        return None
    return f"{'__gm__' if position_of(value) == GM else '__ubuf__'} {printer.element_name(value)}*"


def arguments(kernel: KernelPrinter, values: Sequence[SSAValue]) -> list[str]:
    return [
        f"({pointer}){kernel.tensor(value)}.GetPhyAddr()"
        if (pointer := _pointer_type(kernel, value))
        else kernel[value].text
        for value in values
    ]


def parameters(function: KernelPrinter, values: Sequence[SSAValue]) -> list[str]:
    return [
        f"{_pointer_type(function, value) or function.type_name(value)} {function.declare(value, 'arg')}"
        for value in values
    ]

"""Writes down the shapes of a traced function's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.dialects.memref import DimOp

from tilemlir.ir.shapes import Equation, Formula, Shapes
from tilemlir.language import dtypes
from tilemlir.language.buffers import Memory
from tilemlir.language.expressions import Constant, Expr, Size, Symbol
from tilemlir.language.lowering import Parameter, sizes_in
from tilemlir.language.polynomials import slope_and_offset
from tilemlir.language.statements import inputs_of, used_values
from tilemlir.language.tracing import Node, postorder


def shapes_of(parameters: Sequence[Parameter], body: Sequence[Node], function: FuncOp) -> Shapes:
    tensors = {at: each for at, each in enumerate(parameters) if isinstance(each, Memory)}
    dimensions = [
        (at, dim, size)
        for at, each in tensors.items()
        for dim, size in enumerate(each.declared.shape)
        if isinstance(size, Expr)
    ]
    equations: list[Equation] = [
        (str(unknown.name), at, dim, tensors[at].elements_per_entry(dim), *line)
        for at, dim, size in sorted(dimensions, key=lambda each: not isinstance(each[2], Size))
        for unknown in sizes_in(size)
        if (line := slope_and_offset(size, unknown))
    ]
    unused = [at for at in tensors if all(isinstance(use.operation, DimOp) for use in function.args[at].uses)]
    names = {str(part.name) for _, _, size in dimensions for part in sizes_in(size)} if unused else set()
    used = {part.name for part in used_values(inputs_of(body)).values() if type(part) is Size} if names else set()
    positions = {id(each): at for at, each in enumerate(parameters)}
    sizes = [
        [_formula(size, positions) if isinstance(size, Expr) else int(size) for size in given_shape(each)]
        if isinstance(each, Memory)
        else None
        for each in parameters
    ]
    return Shapes(sizes, equations, unused, sorted(names - used))


def given_shape(tensor: Memory) -> tuple[Any, ...]:
    """Of the array that a call gives."""
    return tensor.shape[: len(tensor.declared.shape)]


def _formula(size: Expr, positions: dict[int, int]) -> Formula:
    steps: list[tuple[Any, ...]] = []
    numbers: dict[int, int] = {}
    for part in postorder([size], Expr.inputs):
        numbers[id(part)] = len(steps)
        if dtypes.is_float(part.dtype):
            return [("float", repr(size))]
        if isinstance(part, Size):
            steps.append(("size", str(part.name)))
        elif isinstance(part, Symbol):
            steps.append(("argument", positions.get(id(part)), str(part.name)))
        elif isinstance(part, Constant):
            steps.append(("constant", int(part.value)))
        else:
            steps.append((part.op, *(numbers[id(operand)] for operand in part.operands)))
    return steps

"""The values of constants. A tensor that does not repeat one value becomes an argument that carries its contents."""

from __future__ import annotations

from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr
from xdsl.ir import Attribute, Operation

from tilemlir.diagnostics import CompileError
from tilemlir.dialects.linalg.structure import setting


def held_by(op: Operation) -> Attribute:
    """What an `arith.constant` holds, or the global that an op loads."""
    if op.name == "arith.constant":
        return op.properties["value"]
    from xdsl.dialects import ml_program
    from xdsl.traits import SymbolTable

    assert isinstance(op, ml_program.GlobalLoadConstantOp)
    found = SymbolTable.lookup_symbol(op, op.global_attr)
    if not isinstance(found, ml_program.GlobalOp) or found.is_mutable or found.type != op.result.type:
        raise CompileError(f"{op.global_attr} must be a global of type {op.result.type} that is not mutable", op)
    if (value := setting(found, "value")) is None or getattr(value, "type", None) != found.type:
        raise CompileError(f"{op.global_attr} has no value of its type; pass it as an argument", op)
    return value


def repeated_value(op: Operation) -> Attribute | None:
    """The value of every element of a constant, or None if they differ."""
    value = held_by(op)
    if isinstance(value, IntegerAttr | FloatAttr):
        return value
    if not isinstance(value, DenseIntOrFPElementsAttr):
        raise CompileError("a constant tensor must be dense, with its elements in the program", op)
    data = value.data.data
    if not data or data != data[: len(data) // len(value)] * len(value):
        return None
    first: Attribute = next(iter(value.iter_attrs()))
    return first

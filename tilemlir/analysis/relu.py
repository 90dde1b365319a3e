"""The spellings of a ReLU, which differ in what they make of NaN."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from tilemlir.analysis.copies import is_zero_bits
from tilemlir.dialects.tile.traits import predicate_of
from tilemlir.ir.fast_math import may_approximate


@dataclass(frozen=True)
class Relu:
    operand: SSAValue
    drops_nan: bool = False
    """It must give 0 for NaN."""


def _is_zero(value: SSAValue) -> bool:
    return isinstance(value.owner, arith.ConstantOp) and is_zero_bits(value.owner.value)


def relu_of(value: SSAValue) -> Relu | None:
    """For an operand that is never -0, as a sum that starts from +0 is not."""
    op = value.owner
    if isinstance(op, arith.MaxnumfOp | arith.MaximumfOp | arith.MaxSIOp):
        if not any(map(_is_zero, op.operands)):
            return None
        is_strict = isinstance(op, arith.MaxnumfOp) and not may_approximate(op) and "nnan" not in op.fastmath.data
        return Relu(op.lhs if _is_zero(op.rhs) else op.rhs, is_strict)
    if not isinstance(op, arith.SelectOp) or not isinstance(test := op.cond.owner, arith.CmpfOp):
        return None
    keeps_if_true, predicate = _is_zero(op.rhs), predicate_of(test)
    operand, floor = (op.lhs, op.rhs) if keeps_if_true else (op.rhs, op.lhs)
    if not _is_zero(floor) or operand not in test.operands or not any(map(_is_zero, test.operands)):
        return None
    if predicate[1:] not in (("gt", "ge") if keeps_if_true == (test.lhs is operand) else ("lt", "le")):
        return None
    return Relu(operand, predicate.startswith("o") == keeps_if_true)

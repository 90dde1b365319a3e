"""Operand lists as IRDL sees them.

IRDL makes all members of a variadic operand have one type. So an op that takes a list of mixed types is described as
having `PLACES` optional operands, and its generic form says in `operandSegmentSizes` which of them are there.
"""

from __future__ import annotations

from functools import cache

from xdsl import irdl
from xdsl.dialects.builtin import DenseArrayBase, IndexType, i32
from xdsl.ir import Attribute, Operation

from tilemlir.dialects import OWN_DIALECTS

PLACES = 8
SEGMENT_SIZES = "operandSegmentSizes"


def member_constraint(definition: irdl.OperandDef | irdl.ResultDef) -> irdl.AttrConstraint:
    """What each value of an operand or a result must meet."""
    members = definition.constr
    while isinstance(members, irdl.RangeLengthConstraint | irdl.RangeVarConstraint):
        members = members.constraint
    return members.constr if isinstance(members, irdl.RangeOf | irdl.SingleOf) else irdl.AnyAttr()


def is_mixed(definition: irdl.OperandDef | irdl.ResultDef) -> bool:
    members = member_constraint(definition)
    is_list = isinstance(definition, irdl.VariadicDef) and not isinstance(definition, irdl.OptionalDef)
    return is_list and not isinstance(members, irdl.EqAttrConstraint) and members.get_bases() != {IndexType}


@cache
def takes_mixed_list(op: type[Operation]) -> bool:
    if not issubclass(op, irdl.IRDLOperation) or op.name.partition(".")[0] not in OWN_DIALECTS:
        return False
    operands = op.get_irdl_definition().operands
    return len(operands) == 1 and is_mixed(operands[0][1])


def places_taken(op: Operation) -> Attribute:
    return DenseArrayBase.from_list(i32, [int(place < len(op.operands)) for place in range(PLACES)])

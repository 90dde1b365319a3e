"""Ops whose meaning lies outside the program: calls of C, and memory that is reached by its address."""

from __future__ import annotations

import re
from typing import ClassVar

from xdsl.dialects.builtin import ArrayAttr, IndexType, MemRefType, StringAttr, i1, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_attr_def, opt_result_def, result_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import fields
from tilemlir.dialects.tile.effects import EffectOp, check_scalars
from tilemlir.dialects.tile.elements import SCALAR_TYPES
from tilemlir.dialects.tile.operands import shape_of

_C_NAME = re.compile(r"(::)?[A-Za-z_]\w*(::[A-Za-z_]\w*)*(<[\w:<>, *-]*>)?", re.ASCII)


def _check_held(op: EffectOp, type: Attribute) -> None:
    if type not in SCALAR_TYPES or type in (i1, IndexType()):
        raise VerifyException(f"{op.name} works on floats and on integers of 8 to 64 bits, not on {type}")


@irdl_op_definition
class CallOp(EffectOp):
    """`%r = tile.call(%x, %X, %i) {callee = "f"} : f32` calls a C function, which `sources` may define.

    A memref and the indices after it are one argument, that element's address. `unsigned` numbers the arguments that
    are unsigned, or point to such elements. The interpreter cannot run it.
    """

    name = "tile.call"
    values = var_operand_def()
    result = opt_result_def()
    callee = fields.text()
    unsigned = fields.integers(optional=True)
    sources = opt_attr_def(ArrayAttr[StringAttr])

    @property
    def arguments(self) -> list[tuple[SSAValue, ...]]:
        found, rest = [], tuple(self.values)
        while rest:
            count = 1 + (len(shape_of(rest[0])) if isinstance(rest[0].type, MemRefType) else 0)
            found.append(rest[:count])
            rest = rest[count:]
        return found

    @property
    def reads(self) -> tuple[SSAValue, ...]:
        return tuple(value for value in self.values if isinstance(value.type, MemRefType))

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return self.reads

    def verify_(self) -> None:
        if not _C_NAME.fullmatch(self.callee):
            raise VerifyException(f"{self.callee!r} is no name of a C++ function")
        for first, *indices in self.arguments:
            if not isinstance(first.type, MemRefType):
                check_scalars(self, (first,))
            elif [at.type for at in indices] != [IndexType()] * len(shape_of(first)):
                raise VerifyException(f"{name_of(first)} must be followed by {len(shape_of(first))} of type index")
        for type in self.result_types:
            _check_held(self, type)


class PointerOp(EffectOp):
    """It reaches the element `offset` places from `address`, if `inside` holds.

    `memory` is any memref, and is not touched. Ops that name the same one stay in order, as if they used its elements.
    """

    memory = operand_def(MemRefType)
    address = operand_def(i64)
    offset = operand_def(IndexType)
    inside = operand_def(i1)


@irdl_op_definition
class LoadAtOp(PointerOp):
    """`%x = tile.load_at(%memory, %address, %offset, %inside) : f32` reads through a pointer, or gives 0."""

    name = "tile.load_at"
    result = result_def()
    READS: ClassVar = ("memory",)

    def verify_(self) -> None:
        _check_held(self, self.result.type)


@irdl_op_definition
class StoreAtOp(PointerOp):
    """`tile.store_at(%x, %memory, %address, %offset, %inside)` writes through a pointer."""

    name = "tile.store_at"
    value = operand_def()
    WRITES: ClassVar = ("memory",)

    def verify_(self) -> None:
        _check_held(self, self.value.type)

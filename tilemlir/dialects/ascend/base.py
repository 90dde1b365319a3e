"""What all `ascend` ops share: places in tiles, and checks of the limits that the vendor documents."""

from __future__ import annotations

from collections.abc import Collection

from xdsl.dialects.builtin import IndexType, MemRefType, i32
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import AttrSetConstraint, base, irdl_op_definition, operand_def, result_def, traits_def
from xdsl.traits import NoMemoryEffect
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import BufType, constant_int, element_type_of
from tilemlir.dialects.tile.plain import PlainOp
from tilemlir.dialects.tile.sync import RoleOp
from tilemlir.dialects.tile.traits import InLaunch, KnownAttributes, enclosing_ops

TENSOR = base(BufType) | base(MemRefType)
INTEGER = AttrSetConstraint[Attribute](frozenset((IndexType(), i32)))
GM = "gm"


def position_of(tensor: SSAValue) -> str:
    """The memory of a tile or a memref. The workspace is a part of GM."""
    return tensor.type.scope if isinstance(tensor.type, BufType) and tensor.type.scope != "workspace" else GM


def core_of(op: Operation) -> str | None:
    """ "cube" or "vector", once the kernel has been split by role."""
    return next((parent.role.data for parent in enclosing_ops(op) if isinstance(parent, RoleOp)), None)


class AscendOp(PlainOp):
    """One call of Ascend C's basic API."""

    def require_core(self, core: str, what: str = "") -> None:
        if (found := core_of(self)) not in (core, None):
            raise VerifyException(f"{what or self.name} runs on a {core} core, but stands in the role '{found}'")

    def require_position(self, name: str, *positions: str) -> None:
        tensor = getattr(self, name)
        if (found := position_of(tensor)) not in positions:
            raise VerifyException(
                f"the {name} of {self.name} lies in {' or '.join(positions)}, but {name_of(tensor)} is in {found}"
            )

    def require_element(self, name: str, elements: Collection[Attribute]) -> None:
        tensor = getattr(self, name)
        if (found := element_type_of(tensor)) not in elements:
            raise VerifyException(
                f"the {name} of {self.name} holds {' or '.join(map(str, elements))}, "
                f"but {name_of(tensor)} holds {found}"
            )

    def field(self, name: str) -> int | None:
        """An integer attribute, or an operand if it is constant."""
        value = getattr(self, name)
        return constant_int(value) if isinstance(value, SSAValue) else self.integer(name)

    def require_range(self, name: str, low: int, high: int) -> None:
        if (value := self.field(name)) is not None and not low <= value <= high:
            raise VerifyException(f"'{name}' of {self.name} is from {low} to {high}, not {value}")


@irdl_op_definition
class AtOp(AscendOp):
    """`tensor[offset]`: what lies from `offset` elements into a tile or a memref, whatever its layout."""

    name = "ascend.at"
    source = operand_def(TENSOR)
    offset = operand_def(INTEGER)
    result = result_def(TENSOR)
    traits = traits_def(KnownAttributes(), InLaunch(scalar=True), NoMemoryEffect())

    def verify_(self) -> None:
        source, result = ((position_of(value), element_type_of(value)) for value in (self.source, self.result))
        if source != result:
            raise VerifyException(
                f"ascend.at keeps its tensor's memory and element type, {source[1]} in {source[0]}, "
                f"but this one is {result[1]} in {result[0]}"
            )


@irdl_op_definition
class SubBlockOp(AscendOp):
    """Which of a block's vector cores this is: 0 or 1 in a kernel with both roles, otherwise 0."""

    name = "ascend.sub_block"
    result = result_def(IndexType)
    traits = traits_def(KnownAttributes(), InLaunch(scalar=True), NoMemoryEffect())


BASE_OPS = (AtOp, SubBlockOp)

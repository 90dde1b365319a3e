"""What all `ascend` ops share: places in tiles, and checks of the limits that the vendor documents."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, ClassVar

from xdsl.dialects.builtin import IndexType, MemRefType, i32
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import AttrSetConstraint, Operand, base, irdl_op_definition, operand_def, result_def, traits_def
from xdsl.traits import NoMemoryEffect
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import AllocOp, BufType, bytes_of, constant_int, element_type_of, marks
from tilemlir.dialects.tile.plain import PlainOp
from tilemlir.dialects.tile.sync import RoleOp
from tilemlir.dialects.tile.traits import DeclaredEffects, InLaunch, KnownAttributes, enclosing_ops

TENSOR = base(BufType) | base(MemRefType)
INTEGER = AttrSetConstraint[Attribute](frozenset((IndexType(), i32)))
GM = "gm"
BLOCK_BYTES = 32
FRACTAL_BYTES = 512
FRACTAL_ROWS = 16
ALIGNMENT = {
    GM: 1,
    "ub": BLOCK_BYTES,
    "l1": BLOCK_BYTES,
    "l0a": FRACTAL_BYTES,
    "l0b": FRACTAL_BYTES,
    "l0c": 64,
    "bt": 64,
}


def position_of(tensor: SSAValue) -> str:
    """The memory of a tile or a memref. The workspace is a part of GM."""
    return tensor.type.scope if isinstance(tensor.type, BufType) and tensor.type.scope != "workspace" else GM


def per_block(tensor: SSAValue) -> int:
    """The elements in 32 bytes, which the vendor calls C0."""
    return BLOCK_BYTES // bytes_of(element_type_of(tensor))


def core_of(op: Operation) -> str | None:
    """The role that holds `op`, once the kernel has been split by role."""
    return next((parent.role for parent in enclosing_ops(op) if isinstance(parent, RoleOp)), None)


def behind_offsets(tensor: SSAValue) -> SSAValue:
    while isinstance(tensor.owner, AtOp):
        tensor = tensor.owner.source
    return tensor


class AscendOp(PlainOp):
    """One call of Ascend C's basic API."""

    @property
    def reads(self) -> tuple[SSAValue, ...]:
        return tuple(map(behind_offsets, super().reads))

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return tuple(map(behind_offsets, super().writes))

    def require_core(self, core: str) -> None:
        if (found := core_of(self)) not in (core, None):
            raise VerifyException(f"{self.name} runs on a {core} core, but stands in the role '{found}'")
        if found is None and any(marks.KERNEL.is_on(parent) for parent in enclosing_ops(self)):
            raise VerifyException(f'in a kernel, {self.name} must be inside a tile.role "{core}"')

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
        value: SSAValue | int = getattr(self, name)
        return constant_int(value) if isinstance(value, SSAValue) else value

    def require_range(self, name: str, low: int, high: int) -> None:
        if (value := self.field(name)) is not None and not low <= value <= high:
            raise VerifyException(f"'{name}' of {self.name} is from {low} to {high}, not {value}")

    def require_multiple(self, name: str, step: int) -> None:
        if (value := self.field(name)) is not None and value % step:
            raise VerifyException(f"'{name}' of {self.name} is a multiple of {step}, not {value}")

    def require_alignment(self, name: str, alignment: int) -> None:
        """As far as the tile's address and the offsets into it are constants."""
        tensor, start = getattr(self, name), 0
        while isinstance(tensor.owner, AtOp):
            if (offset := constant_int(tensor.owner.offset)) is None:
                return
            tensor, start = tensor.owner.source, start + offset * bytes_of(element_type_of(tensor))
        if isinstance(tensor.owner, AllocOp) and (start := start + marks.ADDRESS.of(tensor.owner)) % alignment:
            raise VerifyException(
                f"the {name} of {self.name} starts on a multiple of {alignment} bytes, "
                f"but this part of {name_of(tensor)} starts at byte {start}"
            )

    def require_places(self, core: str, **positions: Collection[str]) -> None:
        """Each of these operands lies in one of its memories, and is aligned as that memory asks."""
        self.require_core(core)
        for name, allowed in positions.items():
            self.require_position(name, *allowed)
            self.require_alignment(name, ALIGNMENT[position_of(getattr(self, name))])

    def require_scalar(self, name: str, tensor: SSAValue) -> None:
        if (found := getattr(self, name).type) != element_type_of(tensor):
            raise VerifyException(f"the {name} of {self.name} has the type {element_type_of(tensor)}, not {found}")


class TransferOp(AscendOp):
    """Moves elements from `src` to `dst`. Each op lists all its operands, since xDSL would put inherited ones last."""

    READS: ClassVar[tuple[str, ...]] = ("src",)
    WRITES: ClassVar[tuple[str, ...]] = ("dst",)
    if TYPE_CHECKING:
        dst: Operand
        src: Operand
    traits = traits_def(KnownAttributes(), InLaunch(), DeclaredEffects())

    @property
    def types(self) -> tuple[Attribute, Attribute]:
        return element_type_of(self.src), element_type_of(self.dst)

    def require_path(self, core: str, source: str, *dests: str) -> None:
        """Also that the element type stays the same."""
        self.require_places(core, src=[source], dst=dests)
        self.require_element("dst", [element_type_of(self.src)])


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

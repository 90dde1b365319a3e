"""Scalar ops that do more than a plain load or store: assertions, printing, atomics and fences."""

from __future__ import annotations

from string import Formatter

from xdsl.dialects.builtin import IndexType, MemRefType, i1
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_result_def, traits_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import fields
from tilemlir.dialects.tile.elements import SCALAR_TYPES, ElementType
from tilemlir.dialects.tile.memory import TILE_OR_MEMREF, check_element_access
from tilemlir.dialects.tile.operands import element_type_of, shape_of
from tilemlir.dialects.tile.plain import Ordered, PlainOp
from tilemlir.dialects.tile.traits import InLanguage, InLaunch, KnownAttributes

ON_BITS = ("and", "or", "xor")
ATOMICS = ("add", "max", "min", *ON_BITS, "exchange", "load", "store")
MOST_PRINTED = 32


class EffectOp(PlainOp):
    """Each point, each thread or else each block runs it exactly once, where it stands."""

    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(scalar=True), Ordered())


def check_scalars(op: EffectOp, values: tuple[SSAValue, ...]) -> None:
    for value in values:
        if value.type not in SCALAR_TYPES:
            raise VerifyException(f"{op.name} works on scalars, but {name_of(value)} is {value.type}")


@irdl_op_definition
class AssertOp(EffectOp):
    """`tile.assert(%holds) {message = "..."}` ends the launch with an error unless its condition holds."""

    name = "tile.assert"
    condition = operand_def(i1)
    message = fields.text(optional=True)


@irdl_op_definition
class PrintOp(EffectOp):
    """`tile.print(%i, %x) {line = "x[{}] = {}"}` prints a line. `{u}` takes an integer as unsigned; `{{` is a brace."""

    name = "tile.print"
    values = var_operand_def()
    line = fields.text()

    def verify_(self) -> None:
        check_scalars(self, tuple(self.values))
        try:
            found = [field for field in Formatter().parse(self.line) if field[1] is not None]
        except ValueError as error:
            raise VerifyException(f"the line of tile.print is malformed: {error}") from None
        if any(field[1:] not in (("", "", None), ("u", "", None)) for field in found):
            raise VerifyException("the line of tile.print marks a value with {} or {u}, and a brace with {{ or }}")
        if len(found) != len(self.values):
            raise VerifyException(f"the line of tile.print has places for {len(found)} values, not {len(self.values)}")
        if len(found) > MOST_PRINTED:
            raise VerifyException(f"tile.print takes at most {MOST_PRINTED} values, not {len(found)}")

    @property
    def pieces(self) -> list[tuple[str, str | None]]:
        """Each run of plain text, with the mark after it: "", "u" or None."""
        return [(text, mark) for text, mark, _, _ in Formatter().parse(self.line)]


@irdl_op_definition
class AtomicOp(EffectOp):
    """`%old = tile.atomic(%t, %i, %j, %x) {kind = "max"} : i32` updates one element in one relaxed step.

    It gives what the element held. A `load` takes no value, and a `store` gives none.
    """

    name = "tile.atomic"
    arguments = var_operand_def()
    old = opt_result_def()
    kind = fields.text(ATOMICS)
    unsigned = fields.flag()

    @property
    def holder(self) -> SSAValue:
        return self.operands[0]

    @property
    def scalars(self) -> tuple[SSAValue, ...]:
        return tuple(self.operands[1:])

    @property
    def indices(self) -> tuple[SSAValue, ...]:
        return self.scalars if self.kind == "load" else self.scalars[:-1]

    @property
    def values(self) -> tuple[SSAValue, ...]:
        return self.scalars[len(self.indices) :]

    @property
    def reads(self) -> tuple[SSAValue, ...]:
        return () if self.kind == "store" else (self.holder,)

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        """A load counts too: it is there because the element changes, so no pass may take it for a constant."""
        return (self.holder,)

    def keep_signs(self) -> None:
        self.unsigned |= ElementType.of(element_type_of(self.holder)).is_unsigned

    def verify_(self) -> None:
        if not self.operands or not TILE_OR_MEMREF.verifies(self.holder.type):
            raise VerifyException("the first operand of tile.atomic is a tile or a memref")
        rank, takes_value = len(shape_of(self.holder)), self.kind != "load"
        if len(self.scalars) != rank + takes_value or any(at.type != IndexType() for at in self.indices):
            wanted = f"{rank} of type index{' and a value' * takes_value}"
            raise VerifyException(f"an atomic {self.kind} of {name_of(self.holder)} takes indices, {wanted}")
        if bool(self.results) == (self.kind == "store"):
            raise VerifyException(f"an atomic {self.kind} gives {'no' if self.results else 'a'} result")
        for scalar in (*self.values, *self.results):
            check_element_access(self, scalar, self.holder, self.indices)
        element = ElementType.of(element_type_of(self.holder))
        if element.bits < 16 or (element.is_float and self.kind in ON_BITS):
            wanted = "integers" if self.kind in ON_BITS else "elements"
            found = f"{name_of(self.holder)} holds {element.type}"
            raise VerifyException(f"an atomic {self.kind} needs {wanted} of 16 bits or more, but {found}")


@irdl_op_definition
class MemoryFenceOp(EffectOp):
    """`tile.memory_fence(%X, %Flags)` orders earlier accesses to these before later ones, as other blocks see them.

    A fence and then an atomic hand data over to a block that sees that atomic with its own, and then has a fence.
    """

    name = "tile.memory_fence"
    memrefs = var_operand_def(MemRefType)

    @property
    def reads(self) -> tuple[SSAValue, ...]:
        return tuple(self.memrefs)

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return tuple(self.memrefs)

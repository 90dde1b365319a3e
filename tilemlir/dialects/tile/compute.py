"""Ops that compute on whole tiles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from xdsl.dialects.builtin import IntegerType, StringAttr, f32, i1, i8, i32
from xdsl.ir import SSAValue
from xdsl.irdl import Operand, irdl_op_definition, operand_def, opt_operand_def, traits_def
from xdsl.parser import Parser
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import fields, syntax
from tilemlir.dialects.tile.canonical import HasCanonicalForm
from tilemlir.dialects.tile.elements import GEMM_OPERAND_TYPES, f8E4M3FN, f8E5M2
from tilemlir.dialects.tile.interfaces import FoldOp
from tilemlir.dialects.tile.operands import buf_type, element_type_of, shape_of
from tilemlir.dialects.tile.traits import (
    DeclaredEffects,
    InLanguage,
    InLaunch,
    KnownAttributes,
    TileAccess,
    constant_int,
)
from tilemlir.dialects.tile.types import BufType, spell_shape

REDUCTIONS = ("add", "max", "min")


@irdl_op_definition
class GemmOp(TileAccess, HasCanonicalForm):
    """`tile.gemm %a, %b, %c : !a, !b, !c` is `c += a @ b`, or `c = a @ b` where its `clear` flag is true.

    The tiles have rank 2. The operands are `i8` or floats of up to 32 bits, and have one element type, except that the
    two fp8 types may be mixed. `%c` is `f32` for floats and `i32` for `i8`.

    `clear %flag` stands after `%c`, which is not read when it is true. `{transpose_a}` and `{transpose_b}` use the
    transpose of that operand. `{tf32}` allows `f32` operands to be cut to TF32 precision.
    """

    name = "tile.gemm"

    a = operand_def(BufType)
    b = operand_def(BufType)
    c = operand_def(BufType)
    clear = opt_operand_def(i1)
    transpose_a = fields.flag()
    transpose_b = fields.flag()
    tf32 = fields.flag()

    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(), DeclaredEffects())

    def __init__(
        self,
        a: SSAValue,
        b: SSAValue,
        c: SSAValue,
        clear: SSAValue | None = None,
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        tf32: bool = False,
    ) -> None:
        super().__init__(operands=[a, b, c, clear])
        self.transpose_a, self.transpose_b, self.tf32 = transpose_a, transpose_b, tf32

    @property
    def mnk(self) -> tuple[int, int, int]:
        m, n = shape_of(self.c)
        return m, n, self.operand_shapes[0][0 if self.transpose_a else 1]

    @property
    def operand_shapes(self) -> list[tuple[int, ...]]:
        """Of `a` and `b`, in elements."""
        return [shape_of(self.a), shape_of(self.b)]

    @property
    def tiles(self) -> tuple[SSAValue, ...]:
        return tuple(self.operands[: len(self.factors) + 1])

    def set_clear(self, clear: SSAValue | None) -> None:
        self.operands = [*self.tiles, *([] if clear is None else [clear])]

    def canonicalize(self, rewriter: PatternRewriter) -> None:
        if self.clear is not None and constant_int(self.clear) == 0:
            self.set_clear(None)
            rewriter.notify_op_modified(self)

    @property
    def always_clears(self) -> bool:
        return self.clear is not None and bool(constant_int(self.clear))

    @property
    def factors(self) -> tuple[SSAValue, ...]:
        """The tiles that it multiplies."""
        return self.a, self.b

    @property
    def reads(self) -> tuple[SSAValue, ...]:
        return self.factors if self.always_clears else (*self.factors, self.c)

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return (self.c,)

    @property
    def accumulator(self) -> SSAValue:
        return self.c

    @property
    def overwrites(self) -> bool:
        return True

    def verify_(self) -> None:
        self._verify_shapes()
        a, b, c = (element_type_of(value) for value in (self.a, self.b, self.c))
        if a != b and {a, b} != {f8E4M3FN, f8E5M2}:
            raise VerifyException(f"the operands of a gemm must have one element type, but they have {a} and {b}")
        if a not in GEMM_OPERAND_TYPES:
            raise VerifyException(
                f"the operands of a gemm hold one of {', '.join(map(str, GEMM_OPERAND_TYPES))}, not {a}"
            )
        accumulator = i32 if a == i8 else f32
        if c != accumulator:
            raise VerifyException(f"a gemm of {a} accumulates in {accumulator}, but {name_of(self.c)} holds {c}")
        if self.tf32 and a != f32:
            raise VerifyException(f"'tf32' applies only to operands of f32, not {a}")

    def _verify_shapes(self) -> None:
        for value in (self.a, self.b, self.c):
            if (rank := buf_type(value).rank) != 2:
                raise VerifyException(f"a gemm takes tiles of rank 2, but {name_of(value)} has rank {rank}")
        m, k = self.operand_shapes[0][:: -1 if self.transpose_a else 1]
        depth, n = self.operand_shapes[1][:: -1 if self.transpose_b else 1]
        a = name_of(self.a) + (" transposed" if self.transpose_a else "")
        b = name_of(self.b) + (" transposed" if self.transpose_b else "")
        if k != depth:
            raise VerifyException(f"the inner sizes of a gemm must agree, but {a} is {m}x{k} and {b} is {depth}x{n}")
        if shape_of(self.c) != (m, n):
            raise VerifyException(
                f"the product of {a} and {b} is {m}x{n}, but {name_of(self.c)} is {spell_shape(shape_of(self.c))}"
            )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls._parse_tiles(parser, 3)

    @classmethod
    def _parse_tiles(cls, parser: Parser, count: int) -> Self:
        operands = syntax.parse_operands(parser, count)
        clear = [parser.parse_operand(i1)] if parser.parse_optional_keyword("clear") else []
        attributes = syntax.parse_attributes(parser)
        return cls.create(operands=[*syntax.parse_types_of(parser, operands), *clear], attributes=attributes)

    def print(self, printer: Printer) -> None:
        syntax.print_values(printer, self.tiles)
        if self.clear is not None:
            syntax.print_values(printer, [self.clear], " clear ")
        syntax.print_attributes(printer, self)
        syntax.print_types_of(printer, self.tiles)


def check_axis(source: SSAValue, axis: int) -> None:
    rank = buf_type(source).rank
    if not 0 <= axis < rank:
        raise VerifyException(f"{name_of(source)} has axes 0 to {rank - 1}, but 'axis' is {axis}")


def check_reduced_shape(source: SSAValue, axis: int, dest: SSAValue) -> None:
    shape = shape_of(source)
    left = shape[:axis] + shape[axis + 1 :] or (1,)
    if shape_of(dest) != left:
        raise VerifyException(
            f"reducing {spell_shape(shape)} along axis {axis} gives the shape {spell_shape(left)}, "
            f"but {name_of(dest)} has the shape {spell_shape(shape_of(dest))}"
        )


def check_same_class(what: str, source: SSAValue, dest: SSAValue) -> None:
    before, after = element_type_of(source), element_type_of(dest)
    if isinstance(before, IntegerType) != isinstance(after, IntegerType):
        raise VerifyException(
            f"{what} goes from floats to floats or from integers to integers, not from {before} to {after}"
        )


class KindedOp(FoldOp):
    """An op that applies one of `REDUCTIONS` along an axis of its first operand and overwrites its second."""

    if TYPE_CHECKING:
        source: Operand
        dest: Operand
    kind = fields.text(REDUCTIONS)

    @property
    def reverse(self) -> bool:
        return False

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        kind = parser.parse_optional_identifier()
        if kind is None or kind not in REDUCTIONS:
            parser.raise_error(f"expected the kind of reduction, one of {', '.join(REDUCTIONS)}", start)
        operands = syntax.parse_operands(parser, 2)
        attributes = cls.parse_attributes(parser, "kind")
        values = syntax.parse_types_of(parser, operands)
        return cls.create(operands=values, attributes={"kind": StringAttr(kind), **attributes})

    def print(self, printer: Printer) -> None:
        syntax.print_values(printer, self.operands, f" {self.kind} ")
        syntax.print_attributes(printer, self, "kind")
        syntax.print_types_of(printer, self.operands)


@irdl_op_definition
class ReduceOp(KindedOp):
    """`tile.reduce max %t, %r {axis = 1} : !t, !r` reduces along one axis and overwrites `%r`.

    `%r` has the shape of `%t` without that axis, or one element if `%t` has rank 1. Both hold floats, or both integers.
    With `fastmath`, `max` and `min` may give an infinity where every element is NaN, and either zero.
    """

    name = "tile.reduce"

    source = operand_def(BufType)
    dest = operand_def(BufType)
    fastmath = fields.flag()

    traits = traits_def(InLanguage(), KnownAttributes(), InLaunch(), DeclaredEffects())

    def __init__(self, kind: str, source: SSAValue, dest: SSAValue, axis: int) -> None:
        super().__init__(operands=[source, dest])
        self.kind, self.axis = kind, axis

    def verify_(self) -> None:
        check_axis(self.source, self.axis)
        check_reduced_shape(self.source, self.axis, self.dest)
        check_same_class("a reduction", self.source, self.dest)

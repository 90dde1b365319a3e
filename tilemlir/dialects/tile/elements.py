"""The types that tiles and memrefs hold, one record for each."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from xdsl.dialects.builtin import (
    Float8E4M3FNType,
    Float8E5M2Type,
    IndexType,
    IntegerType,
    Signedness,
    bf16,
    f16,
    f32,
    f64,
    i1,
    i8,
    i16,
    i32,
    i64,
)
from xdsl.ir import Attribute

f8E4M3FN = Float8E4M3FNType()
f8E5M2 = Float8E5M2Type()
ui8, ui16, ui32, ui64 = (IntegerType(bits, Signedness.UNSIGNED) for bits in (8, 16, 32, 64))


class TypeClass(Enum):
    BOOL = "bool"
    SIGNED = "signed"
    UNSIGNED = "unsigned"
    FLOAT = "float"


@dataclass(frozen=True)
class ElementType:
    type: Attribute
    bits: int
    """In memory, where an i1 takes a byte."""
    type_class: TypeClass
    accumulator: Attribute
    """The type in which sums, maxima and minima of it are formed."""
    numpy_name: str

    @staticmethod
    def of(type: Attribute) -> ElementType:
        """An `index` is held as an i64."""
        return ELEMENT_TYPES[i64 if isinstance(type, IndexType) else type]

    @property
    def name(self) -> str:
        return str(self.type)

    @property
    def is_float(self) -> bool:
        return self.type_class is TypeClass.FLOAT

    @property
    def is_unsigned(self) -> bool:
        """An i1 element is 0 or 1, so it counts as unsigned."""
        return self.type_class in (TypeClass.BOOL, TypeClass.UNSIGNED)

    @property
    def scalar(self) -> Attribute:
        """The type of a loaded element. Scalars are signless, as `arith` requires."""
        return _SIGNED[self.bits] if self.type_class is TypeClass.UNSIGNED else self.type

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        assert not self.is_float
        if self.is_unsigned:
            return 0, 1 if self.type == i1 else 2**self.bits - 1
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1


_SIGNED = {8: i8, 16: i16, 32: i32, 64: i64}
_UNSIGNED = {8: ui8, 16: ui16, 32: ui32, 64: ui64}

ELEMENT_TYPES: dict[Attribute, ElementType] = {
    record.type: record
    for record in (
        ElementType(i1, 8, TypeClass.BOOL, i32, "bool"),
        *(ElementType(t, n, TypeClass.SIGNED, _SIGNED[max(n, 32)], f"int{n}") for n, t in _SIGNED.items()),
        *(ElementType(t, n, TypeClass.UNSIGNED, _UNSIGNED[max(n, 32)], f"uint{n}") for n, t in _UNSIGNED.items()),
        ElementType(f8E4M3FN, 8, TypeClass.FLOAT, f32, "float8_e4m3fn"),
        ElementType(f8E5M2, 8, TypeClass.FLOAT, f32, "float8_e5m2"),
        ElementType(f16, 16, TypeClass.FLOAT, f32, "float16"),
        ElementType(bf16, 16, TypeClass.FLOAT, f32, "bfloat16"),
        ElementType(f32, 32, TypeClass.FLOAT, f32, "float32"),
        ElementType(f64, 64, TypeClass.FLOAT, f64, "float64"),
    )
}
SCALAR_TYPES = (IndexType(), *(type for type, record in ELEMENT_TYPES.items() if record.scalar == type))
GEMM_OPERAND_TYPES = (i8, f8E4M3FN, f8E5M2, f16, bf16, f32)
"""What a gemm multiplies."""


def bytes_of(type: Attribute) -> int:
    return ElementType.of(type).bits // 8


def scalar_type(element_type: Attribute) -> Attribute:
    return ElementType.of(element_type).scalar


def accumulator_type(source: Attribute, dest: Attribute) -> Attribute:
    """The type in which elements of `source` are reduced or scanned into `dest`.

    It has 64 bits if either side has. It holds every value of the source, so comparing in it is exact.
    """
    record = ElementType.of(ElementType.of(source).accumulator)
    if ElementType.of(dest).bits < 64:
        return record.type
    return f64 if record.is_float else ui64 if record.is_unsigned else i64

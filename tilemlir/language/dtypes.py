"""The types of elements and scalars, by TileLang's names."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import f32, i64

from tilemlir.dialects.tile.elements import ELEMENT_TYPES, ElementType, ui8
from tilemlir.ir.numerics import round_to_float
from tilemlir.language.places import refusal

_RECORDS = {**{record.numpy_name: record for record in ELEMENT_TYPES.values()}, "tfloat32": ELEMENT_TYPES[f32]}
_CODED = {"float4_e2m1fn": "float4_e2m1fn_x2", "int4": "int8", "uint4": "uint8", "float8_e8m0fnu": "float8_e8m0fnu"}
"""The types that are bytes to the IR, each with PyTorch's type for those bytes."""
_RECORDS |= dict.fromkeys(_CODED, ELEMENT_TYPES[ui8])
_ALIASES = {
    "int": "int32",
    "index": "int32",
    "uint": "uint32",
    "short": "int16",
    "long": "int64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "float8_e4m3": "float8_e4m3fn",
}


class dtype(str):
    """A type, which equals its name. It can be made from a name, a NumPy or PyTorch type, `int`, `float` or `bool`."""

    convert: ClassVar[Callable[[Any, dtype], Any]]
    recode: ClassVar[Callable[[Any, dtype], Any]]

    def __new__(cls, kind: Any) -> dtype:
        name = kind.__name__ if isinstance(kind, type) else str(kind).removeprefix("torch.")
        name = _ALIASES.get(name, name)
        if name not in _RECORDS:
            raise refusal(f"the type '{name}' is not supported", f"the types are {', '.join(_RECORDS)}")
        return super().__new__(cls, name)

    def __call__(self, value: Any = 0) -> Any:
        """`T.float32(x)` converts a scalar."""
        return dtype.convert(value, self)

    def __repr__(self) -> str:
        return f"T.{self}"

    @property
    def record(self) -> ElementType:
        return _RECORDS.get(self) or ELEMENT_TYPES[i64]

    @property
    def bits(self) -> builtins.int:
        return 4 if self in ("float4_e2m1fn", "int4", "uint4") else self.record.bits

    @property
    def is_coded(self) -> builtins.bool:
        return self in _CODED

    @property
    def array_name(self) -> str:
        """The type of an array of it."""
        return _CODED.get(self, self.record.numpy_name)

    @property
    def bytes(self) -> builtins.int:
        return self.record.bits // 8

    def as_torch(self) -> Any:
        import torch

        return getattr(torch, self.array_name)


boolean, int8, int16, int32, int64 = map(dtype, ("bool", "int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(dtype, ("uint8", "uint16", "uint32", "uint64"))
float8_e4m3fn, float8_e5m2, float16, bfloat16 = map(dtype, ("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16"))
tfloat32, float32, float64 = map(dtype, ("tfloat32", "float32", "float64"))
float4_e2m1fn, int4, uint4, float8_e8m0fnu = map(dtype, _CODED)
index = str.__new__(dtype, "index")
"""Of a Python integer that only the running kernel knows, such as a loop's index. No tile holds one."""


def is_float(kind: dtype) -> bool:
    return "float" in kind


def is_unsigned(kind: dtype) -> bool:
    return kind == uint4 if kind.is_coded else kind.record.is_unsigned


@cache
def limits(kind: dtype) -> tuple[int, int]:
    """Of an integer type."""
    return (-8, 7) if kind == int4 else (0, 15) if kind == uint4 else kind.record.limits


def float_info(kind: dtype) -> Any:
    return ml_dtypes.finfo(str(kind) if kind.is_coded else kind.record.numpy_name)  # type: ignore[no-untyped-call]


@cache
def largest_float(kind: dtype) -> float:
    return float(float_info(kind).max)


def rounded(exact: Any, kind: dtype) -> float:
    """A NumPy scalar in a float type, as `codes` and the IR round it."""
    if kind == float8_e8m0fnu:
        fraction, power = math.frexp(np.clip(abs(np.float64(exact)), 2.0**-127, 2.0**127))
        return math.nan if math.isnan(fraction) else 2.0 ** (power - (fraction == 0.5))
    if kind == float4_e2m1fn:
        return float(round_to_float(np.fmax(np.fmin(exact, 6.0), -6.0), np.dtype(str(kind))))
    return float(round_to_float(exact, np.dtype(kind.record.numpy_name)))


def code_of(number: Any, kind: dtype) -> int:
    """The bits of a value that a coded type holds."""
    return int(np.array(number, str(kind)).view(np.uint8)) % (1 << kind.bits)


def common_type(a: dtype, b: dtype) -> dtype:
    """The type in which an operation on the two is made: a float before an integer, then the wider, then unsigned."""
    if a == b:
        return a
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if boolean in (a, b):
        return a if b == boolean else b
    if a.bits != b.bits:
        return a if a.bits > b.bits else b
    return float32 if is_float(a) else a if is_unsigned(a) else b

"""The types of elements and scalars, by TileLang's names."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import ml_dtypes
from xdsl.dialects.builtin import f32, i64

from tilemlir.dialects.tile.elements import ELEMENT_TYPES, ElementType
from tilemlir.language.places import refusal

_RECORDS = {**{record.numpy_name: record for record in ELEMENT_TYPES.values()}, "tfloat32": ELEMENT_TYPES[f32]}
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
        return self.record.bits

    @property
    def bytes(self) -> builtins.int:
        return self.bits // 8

    def as_torch(self) -> Any:
        import torch

        return getattr(torch, self.record.numpy_name)


boolean, int8, int16, int32, int64 = map(dtype, ("bool", "int8", "int16", "int32", "int64"))
uint8, uint16, uint32, uint64 = map(dtype, ("uint8", "uint16", "uint32", "uint64"))
float8_e4m3fn, float8_e5m2, float16, bfloat16 = map(dtype, ("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16"))
tfloat32, float32, float64 = map(dtype, ("tfloat32", "float32", "float64"))
index = str.__new__(dtype, "index")
"""Of a Python integer that only the running kernel knows, such as a loop's index. No tile holds one."""


def is_float(kind: dtype) -> bool:
    return "float" in kind


def is_unsigned(kind: dtype) -> bool:
    return kind.record.is_unsigned


@cache
def limits(kind: dtype) -> tuple[int, int]:
    """Of an integer type."""
    return kind.record.limits


def float_info(kind: dtype) -> Any:
    return ml_dtypes.finfo(kind.record.numpy_name)  # type: ignore[no-untyped-call]


@cache
def largest_float(kind: dtype) -> float:
    return float(float_info(kind).max)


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

"""The types of elements and scalars, by TileLang's names."""

from __future__ import annotations

import builtins
import re
from typing import Any

import ml_dtypes

from tilemlir.language.places import refusal

_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "tfloat32", "float32", "float64"),
)
_ALIASES = {
    "int": "int32",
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

    def __new__(cls, kind: Any) -> dtype:
        name = kind.__name__ if isinstance(kind, type) else str(kind).removeprefix("torch.")
        name = _ALIASES.get(name, name)
        if name not in _NAMES:
            raise refusal(f"the type '{name}' is not supported", f"the types are {', '.join(_NAMES)}")
        return super().__new__(cls, name)

    def __call__(self, value: Any = 0) -> Any:
        """`T.float32(x)` converts a scalar."""
        from tilemlir.language.expressions import convert

        return convert(value, self)

    def __repr__(self) -> str:
        return f"T.{self}"

    @property
    def bits(self) -> builtins.int:
        digits = re.search(r"\d+", self)
        return builtins.int(digits[0]) if digits else 8

    @property
    def bytes(self) -> builtins.int:
        return self.bits // 8

    def as_torch(self) -> Any:
        import torch

        return getattr(torch, array_type(self))


boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64 = map(dtype, _NAMES[:9])
float8_e4m3fn, float8_e5m2, float16, bfloat16, tfloat32, float32, float64 = map(dtype, _NAMES[9:])

# The tile dialect has fewer element types. The rest are kept in one of its own, and converted at each access.
_IN_TILES = {
    **{boolean: int8, uint8: int8, tfloat32: float32},
    **dict.fromkeys((int16, uint16, uint32, int64, uint64, float64), int32),
}
_IN_TENSORS = {**_IN_TILES, int16: int8, uint16: int8}


def array_type(kind: dtype) -> str:
    """As NumPy and PyTorch name it."""
    return "float32" if kind == tfloat32 else str(kind)


def stored_type(kind: dtype, in_tile: bool) -> dtype:
    return (_IN_TILES if in_tile else _IN_TENSORS).get(kind, kind)


def is_float(kind: dtype) -> bool:
    return "float" in kind


def is_unsigned(kind: dtype) -> bool:
    return kind.startswith("uint") or kind == boolean


def limits(kind: dtype) -> tuple[int, int]:
    """Of an integer type."""
    if is_unsigned(kind):
        return 0, 1 if kind == boolean else 2**kind.bits - 1
    return -(2 ** (kind.bits - 1)), 2 ** (kind.bits - 1) - 1


def largest_float(kind: dtype) -> float:
    return float(ml_dtypes.finfo(array_type(kind)).max)  # type: ignore[no-untyped-call]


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

"""Attributes that any op may carry, each declared once with its type. `marks.py` has those that passes share.

VERSIONS = Number("tile.versions", "on an alloc: how many buffers its ring has")
VERSIONS.set(alloc, 4)     # %a = tile.alloc {tile.versions = 4 : i64}
VERSIONS.of(alloc, 1)      # 4, and 1 on an alloc without it
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Generic, TypeVar

from xdsl.dialects.builtin import DenseArrayBase, FloatAttr, IntegerAttr, StringAttr, UnitAttr, f32, i64
from xdsl.ir import Attribute, Operation

_T = TypeVar("_T")

DECISIONS: dict[str, Decision[Any]] = {}
"""The `tile.` attributes that only passes may set, by name."""


@lru_cache(maxsize=4096)
def integer_attribute(value: int, type: Any) -> Attribute:
    """xDSL verifies each attribute that it makes, which is slow, and the same few are made again and again."""
    return IntegerAttr(value, type)


@dataclass
class Decision(Generic[_T]):
    """It is no key of `op.attributes`, and cannot be hashed, so that a use as one fails at once."""

    HOLDS: ClassVar[type[Attribute]]
    NOUN: ClassVar[str]

    name: str
    meaning: str

    def __str__(self) -> str:
        return self.name

    def is_on(self, op: Operation) -> bool:
        return type(op.attributes.get(self.name)) is self.HOLDS

    def set(self, op: Operation, value: _T | None) -> None:
        """None removes it."""
        if value is None or (self.HOLDS is UnitAttr and not value):
            op.attributes.pop(self.name, None)
        else:
            op.attributes[self.name] = self._encode(value)

    def _encode(self, value: _T) -> Attribute:
        raise NotImplementedError


class Flag(Decision[bool]):
    HOLDS, NOUN = UnitAttr, "no value"

    def _encode(self, value: bool) -> Attribute:
        return UnitAttr()


class Number(Decision[int]):
    HOLDS, NOUN = IntegerAttr, "an integer"

    def of(self, op: Operation, default: int = 0) -> int:
        found = op.attributes.get(self.name)
        return int(found.value.data) if type(found) is IntegerAttr else default

    def _encode(self, value: int) -> Attribute:
        return integer_attribute(value, i64)


class Numbers(Decision[Sequence[int]]):
    HOLDS, NOUN = DenseArrayBase, "an array of integers"

    def of(self, op: Operation) -> tuple[int, ...]:
        found = op.attributes.get(self.name)
        return tuple(map(int, found.get_values())) if type(found) is DenseArrayBase else ()

    def _encode(self, value: Sequence[int]) -> Attribute:
        return DenseArrayBase.from_list(i64, list(value))


class Text(Decision[str]):
    HOLDS, NOUN = StringAttr, "a string"

    def of(self, op: Operation) -> str:
        found = op.attributes.get(self.name)
        return found.data if type(found) is StringAttr else ""

    def _encode(self, value: str) -> Attribute:
        return StringAttr(value)


class Real(Decision[float]):
    HOLDS, NOUN = FloatAttr, "a float"

    def of(self, op: Operation) -> FloatAttr | None:
        found = op.attributes.get(self.name)
        return found if type(found) is FloatAttr else None

    def _encode(self, value: float) -> Attribute:
        return FloatAttr(value, f32)

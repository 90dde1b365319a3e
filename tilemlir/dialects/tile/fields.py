"""Attributes of an op that read and write as Python values.

`mask = fields.integer(range(1, 32))` declares the attribute `mask` to xDSL, and makes `op.mask` an `int`. An optional
one that is absent reads as 0, "", () or False. Like `attr_def`, each function has the type of what its field gives.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, cast

from xdsl.dialects.builtin import DenseArrayBase, i64
from xdsl.ir import Operation
from xdsl.irdl import attr_def, opt_attr_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.tile.decisions import Flag, Number, Numbers, Text
from tilemlir.dialects.tile.types import one_of


class Field(property):
    def __init__(self, kind: Any, optional: bool, constraint: Any = None, legal: Collection[int] = ()) -> None:
        self._attribute, self._legal = kind("", ""), legal
        self._declare, self._constraint = opt_attr_def if optional else attr_def, constraint or kind.HOLDS
        super().__init__(self._attribute.is_on if kind is Flag else self._attribute.of, self._attribute.set)

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute.name = name
        setattr(owner, f"{name}_attr", self._declare(self._constraint, attr_name=name))

    def verify(self, op: Operation) -> None:
        if self._legal and (found := self._attribute.of(op)) not in self._legal:
            raise VerifyException(f"'{self._attribute}' of {op.name} is {_spell(self._legal)}, not {found}")


def _spell(legal: Collection[int]) -> str:
    if isinstance(legal, range):
        return f"from {legal[0]} to {legal[-1]}" + (f" in steps of {legal.step}" if legal.step > 1 else "")
    return "one of " + ", ".join(map(str, legal))


def flag() -> bool:
    return cast(bool, Field(Flag, optional=True))


def integer(legal: Collection[int] = (), *, optional: bool = False) -> int:
    return cast(int, Field(Number, optional, legal=legal))


def integers(*, optional: bool = False) -> tuple[int, ...]:
    return cast(tuple[int, ...], Field(Numbers, optional, DenseArrayBase.constr(i64)))


def text(words: Sequence[str] = (), *, optional: bool = False) -> str:
    return cast(str, Field(Text, optional, one_of(words) if words else None))

"""The scalars that steer a kernel. Each is a Python number, an array with one for each thread, or `UNKNOWN`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from xdsl.dialects.arith import CMPI_COMPARISON_OPERATIONS
from xdsl.dialects.builtin import IntegerAttr, i1
from xdsl.ir import Operation

from tilemlir.ir.numerics import dtype_of
from tilemlir.sim.interpreter.scalar_ops import rule_for

WARP = 32


class _Unknown:
    """A value that only running the kernel would give. All arithmetic on it gives it again."""

    __array_ufunc__ = None

    def _same(self, other: object) -> Any:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = __rmod__ = _same
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _same
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _same
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _same
    __hash__ = object.__hash__


UNKNOWN: Any = _Unknown()


class Lanes:
    """The threads of a stream that take the current branch."""

    def __init__(self, mask: np.ndarray[Any, Any]) -> None:
        self.mask, self.count = mask, int(np.count_nonzero(mask))

    @staticmethod
    def all(count: int) -> Lanes:
        return Lanes(np.ones(count, np.bool_))

    @cached_property
    def warps(self) -> int:
        return int(np.count_nonzero(self.mask.reshape(-1, WARP).any(axis=1)))

    def where(self, condition: Any) -> Lanes | None:
        if not isinstance(condition, np.ndarray):
            return self if condition else None
        chosen = Lanes(self.mask & condition)
        return self if chosen.count == self.count else chosen if chosen.count else None

    def unless(self, condition: Any) -> Lanes | None:
        return self.where(~condition if isinstance(condition, np.ndarray) else not condition)

    def first(self, value: Any) -> Any:
        return value[self.mask.argmax()].item() if isinstance(value, np.ndarray) else value


def plain(value: Any) -> Any:
    """A NumPy result in the form that the walk computes with."""
    if np.ndim(value) == 0:
        return np.asarray(value).item()
    return value.astype(np.int64) if value.dtype.kind in "iu" else value


def pick(condition: Any, chosen: Any, other: Any) -> Any:
    if not isinstance(condition, np.ndarray):
        return UNKNOWN if condition is UNKNOWN else chosen if condition else other
    return UNKNOWN if chosen is UNKNOWN or other is UNKNOWN else np.where(condition, chosen, other)


def _quotient(a: Any, b: Any) -> Any:
    if a is UNKNOWN or b is UNKNOWN:
        return UNKNOWN
    b = b + (b == 0)  # in a lane that is switched off, or a program that the simulator would refuse
    return abs(a) // abs(b) * (1 - 2 * ((a < 0) != (b < 0)))


HELPERS: dict[str, Any] = {"UNKNOWN": UNKNOWN, "pick": pick, "quotient": _quotient}

# The usual ops, as Python. Index arithmetic does not overflow, so nothing wraps.
_SPELLINGS = {
    "arith.addi": "{0} + {1}",
    "arith.subi": "{0} - {1}",
    "arith.muli": "{0} * {1}",
    "arith.andi": "{0} & {1}",
    "arith.ori": "{0} | {1}",
    "arith.xori": "{0} ^ {1}",
    "arith.shrsi": "{0} >> ({1} & 63)",
    "arith.divsi": "quotient({0}, {1})",
    "arith.remsi": "{0} - quotient({0}, {1}) * {1}",
    "arith.minsi": "pick({0} < {1}, {0}, {1})",
    "arith.maxsi": "pick({0} < {1}, {1}, {0})",
    "arith.select": "pick({0}, {1}, {2})",
    "arith.index_cast": "{0}",
    "arith.extsi": "{0}",
}
_ON_BITS = ("arith.andi", "arith.ori", "arith.xori", "arith.select")
_COMPARISONS = {"eq": "==", "ne": "!=", "slt": "<", "sle": "<=", "sgt": ">", "sge": ">="}


def spelling(op: Operation) -> str | None:
    """A format string over the operands, for an op that is common enough to be worth the speed."""
    if op.name not in _ON_BITS and any(value.type == i1 for value in op.operands):
        return None
    if op.name == "arith.cmpi" and isinstance(predicate := op.properties["predicate"], IntegerAttr):
        sign = _COMPARISONS.get(CMPI_COMPARISON_OPERATIONS[predicate.value.data])
        return sign and f"{{0}} {sign} {{1}}"
    return _SPELLINGS.get(op.name)


def by_interpreter(op: Operation) -> Callable[..., Any] | None:
    """A function for any other `arith` or `math` op with one result."""
    if len(op.results) != 1 or (rule := rule_for(op)) is None:
        return None
    types = [dtype_of(value.type) for value in op.operands]

    def compute(*operands: Any) -> Any:
        if any(value is UNKNOWN for value in operands):
            return UNKNOWN
        with np.errstate(all="ignore"):
            return plain(rule(*(np.asarray(v).astype(dtype)[()] for v, dtype in zip(operands, types, strict=True))))

    return compute

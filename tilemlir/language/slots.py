"""What a Python name or a variable holds while tracing, and what it holds where two paths of the kernel meet.

After `s = 1` in one arm of a branch and `s = x` in the other, `merge` gives `s` one value that is either. What is
no number cannot be merged, and leaves a `Poison`, which is an error only if the name is read.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilemlir.diagnostics import CompileError
from tilemlir.language.dtypes import boolean, dtype
from tilemlir.language.expressions import Constant, Expr, is_available, is_dynamic, is_scalar, operand, select, truth
from tilemlir.language.places import Place, here, refusal
from tilemlir.language.promotion import holding_type
from tilemlir.language.snapshots import same_value
from tilemlir.language.tracing import LOOPS, Scope, Site, Trace, current

UNUSED: Any = type("Unused", (), {})()
"""The value on a path that is sure not to use it."""
_MOST_INFERENCES = 500
Join = Callable[[Any, Any, dtype], Any]
"""Makes one value of a type from two numbers, either of which may be `UNUSED`."""


@dataclass(frozen=True, eq=False)
class Poison:
    """`problem` follows the name in the message. The error is at `at`, or else where the name is read."""

    problem: str
    notes: tuple[str | tuple[str, Place], ...] = ()
    at: Place = None
    hidden: Any = None
    """The tensor or tile whose name this was, until a number took it."""

    def error(self, name: str) -> CompileError:
        used = [(f"{name} is used here", here())] if self.at else []
        return CompileError(f"{name} {self.problem}", self.at or here(), [*used, *self.notes])


UNBOUND = Poison("may have no value here", ("give it one before the branch or loop that assigns to it",))


class Maybe(Expr):
    """`value` where `flag` holds, and otherwise `absent`, which is None or a `Poison`."""

    def __init__(self, flag: Any, value: Any, absent: Poison | None) -> None:
        super().__init__(getattr(value, "dtype", boolean))
        self.flag, self.value, self.absent = flag, value, absent

    def now(self) -> Any:
        if isinstance(found := resolved(self), Maybe) or found is None:
            name = repr(self.name) if self.name else "this value"
            raise refusal(f"{name} may be None here", "test it with 'is None' first, or start it as a number")
        return found

    def __eq__(self, other: Any) -> Any:
        return ~self.flag if other is None else select(self.flag, truth(self.value == other), False)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    __hash__ = Expr.__hash__

    def truth(self) -> Any:
        return select(self.flag, truth(self.value), False)


class State(NamedTuple):
    value: Any
    depth: int
    """Of the innermost scope whose own assignments decide the value."""
    at: Place
    unless_left: tuple[Slot, int] | None = None
    """A loop's or function's `active` flag, and the depth on the paths that have not cleared it."""

    def depth_in(self, trace: Trace) -> int:
        flag, depth = self.unless_left or (None, 0)
        return depth if flag and any(level.active is flag for level in trace.levels) else self.depth


class Slot:
    """An `invariant` one has the same value at the start of every trip, since changing it ends the loop."""

    def __init__(self, trace: Trace, name: str, value: Any, is_new: bool = True, invariant: bool = False) -> None:
        self.trace, self.name, self.invariant = trace, name, invariant
        self.home: Scope = trace.scope.control if is_new else trace.root
        self.state = State(value, self.home.depth, None)
        self.site = trace.site(name) if is_new else Site()
        self.site.slot = self

    def restore(self, state: State) -> None:
        self.state = state

    def write(self, value: Any, depth: int | None = None, at: Place = None) -> None:
        control = self.trace.scope.control
        if control is not self.home:
            control.before.setdefault(self, self.state)
        self.restore(State(value, control.depth if depth is None else min(depth, control.depth), at))

    def read(self) -> Any:
        depth = self.state.depth_in(self.trace)
        for scope in self.trace.scope.outwards():
            if scope.depth <= depth or self in scope.reads:
                break
            if scope.construct in LOOPS:
                scope.reads[self] = here()
        return self.state.value


def implies(known: Any, holds: bool, flag: Any, wanted: bool) -> bool:
    """Whether `flag` is seen to be `wanted` where `known` is `holds`, by following how each was chosen."""
    found: dict[tuple[int, bool, int, bool], bool] = {}

    def follows(known: Any, holds: bool, flag: Any, wanted: bool) -> bool:
        if not is_dynamic(flag) and bool(flag) == wanted:
            return True
        if not is_dynamic(known) or known is flag:
            return holds == wanted if is_dynamic(known) else bool(known) != holds
        if (key := (id(known), holds, id(flag), wanted)) not in found and len(found) < _MOST_INFERENCES:
            found[key] = False
            found[key] = by_known(known, holds, flag, wanted) or by_flag(known, holds, flag, wanted)
        return found.get(key, False)

    def by_known(known: Any, holds: bool, flag: Any, wanted: bool) -> bool:
        if known.choice is None:
            return False
        (test, *sides), parts = known.choice, getattr(flag, "choice", None)
        flags = parts[1:] if parts is not None and parts[0] is test else (flag, flag)
        arms = zip((True, False), sides, flags, strict=True)
        return all(follows(side, holds, own, wanted) or follows(test, arm, own, wanted) for arm, side, own in arms)

    def by_flag(known: Any, holds: bool, flag: Any, wanted: bool) -> bool:
        agree = [follows(known, holds, side, wanted) for side in (getattr(flag, "choice", None) or ())[1:]]
        return any(agree) and (all(agree) or follows(known, holds, flag.choice[0], agree[0]))

    return follows(known, holds, flag, wanted)


def resolved(value: Any, fact: tuple[Any, bool] = (True, True)) -> Any:
    """Without the doubts that `fact` and the conditions of the branches around settle."""
    while isinstance(value, Maybe):
        facts = [fact, *(scope.condition for scope in current().scope.outwards() if scope.condition)]
        if any(implies(known, holds, value.flag, True) for known, holds in facts):
            value = value.value
        elif any(implies(known, holds, value.flag, False) for known, holds in facts):
            return value.absent
        else:
            break
    return value


def settled(value: Any, scope: Scope) -> Any:
    """What a name takes along at the end of `scope`."""
    if isinstance(value := resolved(value), tuple):
        parts = [settled(part, scope) for part in value]
        return value if all(a is b for a, b in zip(parts, value, strict=True)) else _like(value, parts)
    if not isinstance(value, Expr) or isinstance(value, Maybe):
        return value
    if hasattr(value, "assign") and (value.scope is None or value.scope.depth < scope.depth):
        return value  # a variable that lives on
    if is_available(value) and is_available(value := operand(value)):
        return value
    assert value.scope is not None
    return Poison(f"is used outside the {value.scope.construct} that defines it", (("that is here", value.scope.at),))


def _like(original: tuple[Any, ...], parts: list[Any]) -> Any:
    poison = next((part for part in parts if isinstance(part, Poison)), None)
    return poison or getattr(type(original), "_make", tuple)(parts)


def is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Constant) and isinstance(b, Constant):
        return a.dtype == b.dtype and same_value(a.value, b.value)
    if type(a) is type(b) and isinstance(a, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    return same_value(a, b)


def _split(value: Any, by_poison: bool) -> tuple[Any, Any, Any]:
    """Whether there is a value, that value, and what there is otherwise."""
    absent = value.absent if isinstance(value, Maybe) else value
    if not (isinstance(absent, Poison) if by_poison else absent is None):
        return UNUSED if value is UNUSED else True, value, UNUSED
    return (value.flag, value.value, absent) if isinstance(value, Maybe) else (False, UNUSED, absent)


def merge(a: Any, b: Any, join: Join, mismatch: Callable[[Any, Any], Poison]) -> Any:
    if is_same(a, b) and (is_available(a) or isinstance(a, Maybe)):
        return a
    for by_poison in (True, False):
        (has_a, in_a, absent_a), (has_b, in_b, absent_b) = _split(a, by_poison), _split(b, by_poison)
        if absent_a is not UNUSED or absent_b is not UNUSED:
            absent = absent_a if absent_b is UNUSED or (absent_b is UNBOUND and absent_a is not UNUSED) else absent_b
            flag, value = merge(has_a, has_b, join, mismatch), merge(in_a, in_b, join, mismatch)
            if isinstance(flag, bool) or isinstance(value, Poison):
                return absent if flag is False else value
            return Maybe(flag, value, absent)
    given = [side for side in (a, b) if side is not UNUSED]
    if all(is_scalar(side) and not hasattr(side, "assign") for side in given):
        if len(given) == 1 and is_available(given[0]):
            return given[0]
        numbers = [side if side is UNUSED else operand(side) for side in (a, b)]
        return join(numbers[0], numbers[1], holding_type(operand(given[0]), operand(given[-1])))
    if all(isinstance(side, tuple) for side in given) and len({(type(side), len(side)) for side in given}) == 1:
        columns = ([UNUSED] * len(given[0]) if side is UNUSED else side for side in (a, b))
        return _like(given[0], [merge(x, y, join, mismatch) for x, y in zip(*columns, strict=True)])
    return given[0] if len(given) == 1 else mismatch(a, b)


def rebinding(scope: Scope, at: Place) -> Callable[[Any, Any], Poison]:
    """The error for two values that cannot be merged, of which the later was bound at `at`."""

    def mismatch(a: Any, b: Any) -> Poison:
        kinds = " or ".join(dict.fromkeys(map(_describe, (a, b))))
        return Poison(
            f"is chosen by a {scope.construct} of the running kernel, so it cannot be {kinds}",
            ("only numbers, None and tuples of them can be; index a tile to choose a part, or loop over T.unroll",),
            at or scope.at,
            a if hides(b, a) else b if hides(a, b) else None,
        )

    return mismatch


def hides(value: Any, buffer: Any) -> bool:
    """Whether a number has taken a tensor's or a tile's name. As in TileLang, that lasts only for one trip or point.

    Python would stop at the next trip's use of the name, so no program changes its meaning by this.
    """
    if isinstance(value, Maybe):
        return hides(value.absent, buffer) and (value.value is buffer or hides(value.value, buffer))
    return hasattr(type(buffer), "is_tile") and (
        value.hidden is buffer if isinstance(value, Poison) else is_scalar(value)
    )


def _describe(value: Any) -> str:
    if hasattr(type(value), "is_tile"):
        return "another tile" if value.is_tile else "another tensor"
    if is_scalar(value):
        return "another variable" if hasattr(value, "assign") else "a number"
    return f"a tuple of {len(value)}" if isinstance(value, tuple) else f"a {type(value).__name__}"

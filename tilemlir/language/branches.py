"""Branches of the running kernel. Both arms are traced, and what they leave is merged."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilemlir.language.dtypes import dtype
from tilemlir.language.expressions import Constant, Expr, Symbol, convert, is_available, is_dynamic, select, truth
from tilemlir.language.slots import UNUSED, Poison, Slot, State, merge, rebinding, resolved, settled
from tilemlir.language.statements import If
from tilemlir.language.tracing import Scope, current

Thunk = Callable[[], Any]


def ending_states(scope: Scope) -> dict[Slot, State]:
    """Of the slots from outside that `scope` has written."""
    return {slot: slot.state._replace(value=settled(slot.state.value, scope)) for slot in list(scope.before)}


class Branch:
    """It starts in its first arm. `switch` goes on to the second, and `finish` ends that."""

    def __init__(self, condition: Expr) -> None:
        self._trace = current()
        self.statement, self._siblings = self._trace.add(If(condition)), self._trace.scope.body
        self._position = len(self._siblings) - 1
        self._ends: list[tuple[dict[Slot, State], Any]] = []
        self._joined: dict[tuple[Any, ...], Expr] = {}
        self._have_left: list[bool] = []
        self._start(True)

    def _start(self, arm: bool) -> None:
        self._scope = self._trace.open("branch", self.statement.blocks()[not arm])
        self._scope.condition = self.statement.condition, arm

    def _end(self, result: Any) -> None:
        self._ends.append((ending_states(self._scope), settled(result, self._scope)))
        self._have_left.append(self._trace.levels[-1].active.state.value is False)
        self._trace.close(self._scope)

    def switch(self, result: Any = None) -> None:
        self._end(result)
        self._start(False)

    def finish(self, result: Any = None) -> Any:
        self._end(result)
        (then, chosen), (otherwise, other), branch = *self._ends, self.statement
        for slot in {**then, **otherwise}:
            a, b = (
                ends.get(slot) or slot.state._replace(value=resolved(slot.state.value, (branch.condition, arm)))
                for ends, arm in ((then, True), (otherwise, False))
            )
            at = (a if slot in then else b).at
            value = merge(a.value, b.value, self._join, rebinding(self._scope, at))
            if isinstance(value, Expr) and value.name is None and slot.name.isidentifier():
                value.name = slot.name
            slot.write(value, min(a.depth, b.depth), at)
            depths = [end.depth_in(self._trace) for end, left in zip((a, b), self._have_left, strict=True) if not left]
            going_on = self._trace.levels[-1].active, min([*depths, self._trace.scope.control.depth])
            slot.state = slot.state._replace(unless_left=going_on)
        result = merge(chosen, other, self._join, rebinding(self._scope, None))
        if not branch.results and all(isinstance(node, Expr) for node in branch.then + branch.otherwise):
            del self._siblings[self._position]
        if isinstance(result, Poison):
            raise result.error("this value")
        return result

    def _join(self, a: Any, b: Any, kind: dtype) -> Expr:
        sides = [Constant(0, kind) if side is UNUSED else convert(side, kind) for side in (a, b)]
        key = kind, *(id(side) if is_dynamic(side) else repr(side) for side in sides)
        if key not in self._joined:
            if all(map(is_available, sides)):
                self._joined[key] = select(self.statement.condition, *sides)
            else:
                self._joined[key] = made = Symbol(None, kind, self._trace.scope)
                made.sources, made.choice = sides, (self.statement.condition, *sides)  # type: ignore[assignment]
                made.low, made.high = min(side.low for side in sides), max(side.high for side in sides)
                self.statement.results.append(made)
        return self._joined[key]


def choose(condition: Any, chosen: Thunk, otherwise: Thunk = lambda: None) -> Any:
    """`chosen() if condition else otherwise()`."""
    if isinstance(test := truth(condition), bool):
        return chosen() if test else otherwise()
    branch = Branch(test)
    branch.switch(chosen())
    return branch.finish(otherwise())


def _where(value: Any, holds: bool) -> Any:
    """A condition is known inside the arm that it leads to."""
    return holds if is_dynamic(value) and getattr(value, "flag", None) is None and value.dtype == "bool" else value


def both(first: Any, *rest: Thunk) -> Any:
    """`first and rest[0]() and ...`."""
    for second in rest[:-1]:
        if isinstance(test := truth(first), bool) and not test:
            return first
        first = choose(test, second, lambda value=first: _where(value, False))  # type: ignore[misc]
    return choose(first, rest[-1], lambda: _where(first, False))


def either(first: Any, *rest: Thunk) -> Any:
    """`first or rest[0]() or ...`."""
    for second in rest[:-1]:
        if (test := truth(first)) is True:
            return first
        first = choose(test, lambda value=first: _where(value, True), second)  # type: ignore[misc]
    return choose(first, lambda: _where(first, True), rest[-1])

"""`with T.If(condition):`, which holds a `with T.Then():` and perhaps a `with T.Else():`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tilemlir.language.branches import Branch
from tilemlir.language.dtypes import boolean
from tilemlir.language.expressions import Apply, expression, truth
from tilemlir.language.places import refusal
from tilemlir.language.tracing import current

_open: ContextVar[tuple[Branch, list[str]] | None] = ContextVar("branch", default=None)
"""The `T.If` whose own block is running, and the arms that it has had."""


@contextmanager
def If(condition: Any) -> Iterator[None]:
    """A branch, as `if` makes one. Python cannot skip a `with` block, so both arms are always traced."""
    current("T.If")
    test, arms = expression(truth(condition)), list[str]()
    branch = Branch(Apply("copy", boolean, test))
    token = _open.set((branch, arms))
    try:
        yield
    finally:
        _open.reset(token)
    if "T.Else" not in arms:
        branch.switch()
    branch.finish()


@contextmanager
def _arm(name: str, earlier: list[str]) -> Iterator[None]:
    if (found := _open.get()) is None or found[1] != earlier:
        raise refusal(f"{name} is out of place: a 'with T.If(...)' holds one T.Then, and after it at most one T.Else")
    found[1].append(name)
    if earlier:
        found[0].switch()
    token = _open.set(None)
    try:
        yield
    finally:
        _open.reset(token)


def Then() -> Any:
    """What runs if the condition of the `T.If` holds."""
    return _arm("T.Then", [])


def Else() -> Any:
    """What runs if the condition of the `T.If` does not hold."""
    return _arm("T.Else", ["T.Then"])

"""Collects the statements that a kernel's Python function makes as it runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from tilemlir.language.expressions import Constant, Expr, Named, Scope, Symbol
from tilemlir.language.places import Place, here, refusal
from tilemlir.language.statements import Launch, Let, Parallel, Statement

if TYPE_CHECKING:
    from tilemlir.language.buffers import Memory

_Statement = TypeVar("_Statement", bound=Statement)
MOST_NESTING = 40


@dataclass(eq=False)
class Block:
    scope: Scope
    body: list[Statement]
    owner: Statement | None


class Trace:
    def __init__(self, constant: Callable[[str], Any] | None = None) -> None:
        self.blocks = [Block(Scope("function", here()), [], None)]
        self.constant = constant
        """Gives the value of a `T.const`, in a function that may have them."""
        self.made: list[Memory] = []
        """The tensors that the caller does not pass, from `T.empty` and `T.alloc_global`."""
        self.vector: str | None = None
        self.unfinished: list[Place] = []
        """The loops that a function which was not rewritten has entered, and not run to their end."""
        self.lacks_source = False
        self.before_launch: Callable[[], None] = lambda: None

    @property
    def scope(self) -> Scope:
        return self.blocks[-1].scope

    @property
    def in_parallel(self) -> bool:
        return any(isinstance(block.owner, Parallel) for block in self.blocks)

    @property
    def launch(self) -> Launch | None:
        return next((block.owner for block in self.blocks if isinstance(block.owner, Launch)), None)

    def add(self, statement: _Statement) -> _Statement:
        own = statement.name if isinstance(statement, Let) else None
        for part in statement.expressions():
            if part is not own:
                check_alive(part.buffer if hasattr(part, "buffer") else part)
        self.blocks[-1].body.append(statement)
        return statement

    def name(self, value: Expr, name: str | None = None) -> Expr:
        """Evaluates `value` here, once."""
        if isinstance(value, Constant | Symbol) and not value.reads:
            return value
        if self.launch is None and not value.reads:
            return value  # it may yet be part of a shape
        return self.add(Let(Named(name, value, self.scope), value)).name

    @contextmanager
    def inside(self, construct: str, owner: Statement, body: list[Statement]) -> Iterator[Scope]:
        if len(self.blocks) > MOST_NESTING:
            raise refusal(f"loops and branches nest at most {MOST_NESTING} deep")
        block = Block(Scope(construct, owner.at), body, owner)
        self.blocks.append(block)
        try:
            yield block.scope
        finally:
            block.scope.is_open = False
            self.blocks.remove(block)


def check_alive(thing: Any) -> None:
    scope = thing.scope if isinstance(thing, Symbol) else getattr(thing, "home", None)
    if scope is not None and not scope.is_open:
        raise outside_scope(thing.name, scope)


def outside_scope(name: str | None, scope: Scope) -> Exception:
    return refusal(
        f"{repr(name) if name else 'a value'} is used outside the {scope.construct} that defines it",
        (f"the {scope.construct} is here", scope.at),
        "to carry a scalar out of a loop or a branch, make it before with T.alloc_var; allocate a tile before, too",
    )


_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def recording(trace: Trace) -> Iterator[Trace]:
    token = _trace.set(trace)
    try:
        yield trace
    finally:
        _trace.reset(token)


def current(what: str = "this") -> Trace:
    trace = _trace.get()
    if trace is None:
        raise refusal(f"{what} belongs in a function under @T.prim_func or @tilemlir.jit")
    return trace


def in_kernel(what: str) -> Trace:
    trace = current(what)
    if trace.launch is None:
        raise refusal(f"{what} belongs inside 'with T.Kernel(...)'")
    return trace


def in_block(what: str) -> Trace:
    """For what a whole block does together."""
    trace = in_kernel(what)
    if trace.in_parallel:
        raise refusal(f"{what} works on whole tiles, so it cannot stand inside T.Parallel")
    return trace

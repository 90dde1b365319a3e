"""What a rewritten function calls in place of Python's own control flow and assignment."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from tilemlir.language import expressions
from tilemlir.language.buffers import Buffer, Element, Region, Variable
from tilemlir.language.dtypes import boolean, dtype
from tilemlir.language.expressions import Constant, Expr, Scope, Symbol, convert, plain
from tilemlir.language.loops import Loop, repeating, serial
from tilemlir.language.places import refusal
from tilemlir.language.statements import Assert, For, If, Launch, Leave, Let, Parallel
from tilemlir.language.tracing import Block, current, outside_scope

_MOST_REPEATS = 10_000


class Ref(Element):
    """As the annotation of a macro's parameter: assigning to it assigns to the caller's variable or element."""


def _is_dynamic(value: Any) -> bool:
    return isinstance(value, Expr) and not isinstance(value, Constant)


class _EndOfArm(BaseException):
    """Nothing follows a `break` or `continue` in its branch."""


class _Branch:
    def __init__(self, condition: Any) -> None:
        self._statement = current().add(If(convert(condition, boolean))) if _is_dynamic(condition) else None
        self._truth = self._statement is None and bool(condition)

    def takes(self, arm: bool) -> bool:
        return self._statement is not None or self._truth == arm

    @contextmanager
    def arm(self, arm: bool) -> Iterator[None]:
        if self._statement is None:
            yield
            return
        with suppress(_EndOfArm), current().inside("branch", self._statement, self._statement.blocks()[not arm]):
            yield


class Frame:
    """One call of a rewritten function."""

    def __init__(
        self, references: Collection[str] = (), declare: dict[str, Callable[[Any], Any]] | None = None
    ) -> None:
        self._references, self._declarations = references, declare or {}
        self._depth = len(current().blocks)
        self._homes: dict[str, Block] = {}
        """The block in which each name was last bound."""
        self._rebound: dict[str, Scope] = {}
        """The names that were given another Python number in a block, which may run any number of times."""
        self._loops: list[tuple[bool, int]] = []
        """Whether each loop around is the kernel's, not Python's, and how many blocks are open in its body."""

    def argument(self, name: str, value: Any) -> Any:
        if name in self._references:
            if isinstance(value, Element):
                return Ref(value.buffer, tuple(map(current().name, value.indices)))
            if not isinstance(value, Variable | Region | Buffer):
                raise refusal(f"'{name}' is a T.Ref, so it takes a variable, an element or a slice")
            return value
        return current().name(value, name) if isinstance(value, Expr) else value

    def declares(self, name: str) -> bool:
        return name in self._declarations

    def declare(self, name: str, annotation: Any) -> Any:
        return self._declarations[name](annotation)

    def read(self, name: str, value: Any) -> Any:
        if name in self._rebound and not self._rebound[name].is_open:
            raise outside_scope(name, self._rebound[name])
        return value

    def snapshot(self, values: Any) -> Any:
        """Reads all before anything is assigned, as in `a, b = b, a`."""
        if not isinstance(values, tuple | list):
            return values
        return [current().name(v) if isinstance(v, Expr) and v.reads and not _is_new(v) else v for v in values]

    def update(self, name: str, value: Any, previous: Callable[[], Any]) -> Any:
        """An assignment whose value mentions the name."""
        blocks, old = current().blocks, _value_of(previous)
        if (
            isinstance(value, Expr | int | float)
            and isinstance(old, Expr | int | float)
            and not isinstance(old, Variable | Ref)
        ):
            home = self._homes.get(name)
            since = blocks[blocks.index(home) + 1 if home in blocks else self._depth :]
            if any(isinstance(block.owner, For | Parallel) for block in since):
                raise refusal(
                    f"'{name}' is read and then given a new value in this loop, but names carry nothing over",
                    f"to accumulate, make it with '{name} = T.alloc_var(dtype, init)'; otherwise use another name",
                )
        return self.assign(name, value, previous)

    def assign(self, name: str, value: Any, previous: Callable[[], Any]) -> Any:
        old = _value_of(previous)
        if isinstance(value, Expr | int | float) and not _is_new(value) and name != "_":
            if isinstance(old, Variable) and old.scope is not None and old.scope.is_open:
                old.assign(value)
                return old
            if isinstance(old, Ref):
                old.buffer.store(old.indices, value)
                return old
        home, block, was_rebound = self._homes.get(name), current().blocks[-1], name in self._rebound
        new = self.index(name, value)
        if home is block or (home is not None and not home.scope.is_open):
            self._rebound |= {name: block.scope} if was_rebound else {}
            return new
        is_number = isinstance(new, int | float | Expr) and isinstance(old, int | float | Expr)
        is_same = new is old or (not isinstance(new, Expr) and not isinstance(old, Expr) and is_number and new == old)
        if is_number and not is_same and block.owner is not None and not isinstance(block.owner, Launch):
            self._rebound[name] = block.scope
        return new

    def index(self, name: str, value: Any, previous: Any = None) -> Any:
        """Binds a name anew, as a loop does."""
        self._rebound.pop(name, None)
        self._homes[name] = current().blocks[-1]
        if isinstance(value, Buffer | Symbol) and value.name is None:
            value.name = name
            return value
        if isinstance(value, Region):
            name_all = current().name
            extents = tuple(name_all(extent) if isinstance(extent, Expr) else extent for extent in value.extents)
            return Region(value.buffer, tuple(map(name_all, value.starts)), extents)
        return plain(current().name(value, name)) if isinstance(value, Expr) else value

    def annotated(self, value: Any, annotation: Callable[[], Any]) -> Any:
        kind = annotation() if isinstance(value, Expr | int | float) and not _is_new(value) else None
        return convert(value, kind) if isinstance(kind, dtype) else value

    def both(self, left: Any, right: Callable[[], Any]) -> Any:
        return expressions.both(left, _pure(right)) if _is_dynamic(left) else left and right()

    def either(self, left: Any, right: Callable[[], Any]) -> Any:
        return expressions.either(left, _pure(right)) if _is_dynamic(left) else left or right()

    def negation(self, value: Any) -> Any:
        return expressions.negation(value) if _is_dynamic(value) else not value

    def choose(self, condition: Any, chosen: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if _is_dynamic(condition):
            return expressions.choose(condition, _pure(chosen), _pure(otherwise))
        return chosen() if condition else otherwise()

    def extremum(self, function: Any) -> Any:
        def either_kind(*values: Any, **options: Any) -> Any:
            if len(values) > 1 and not options and any(isinstance(value, Expr) for value in values):
                return functools.reduce(functools.partial(expressions.binary, function.__name__), values)
            return function(*values, **options)

        return either_kind if function in (builtins.min, builtins.max) else function

    def range(self, function: Any) -> Any:
        return serial if function is builtins.range else function

    def branch(self, condition: Any) -> _Branch:
        return _Branch(condition)

    @contextmanager
    def loop(self, values: Any, has_leaves: bool) -> Iterator[Any]:
        if isinstance(values, Expr):
            raise refusal("a scalar cannot be iterated over; count up to it with T.serial")
        is_traced = isinstance(values, Loop) and (values.unrolled is None or has_leaves)
        with values.enter() if is_traced else nullcontext() as index:
            self._loops.append((is_traced, len(current().blocks)))
            try:
                yield [index] if is_traced else values
            finally:
                self._loops.pop()

    def repetition(self, condition: Callable[[], Any]) -> Any:
        """What a `while` loop iterates over."""
        body = current().blocks[-1].body
        before, first = len(body), condition()
        if _is_dynamic(first):
            del body[before:]
            return Loop(lambda: repeating(condition))
        return _while_compiling(first, condition)

    def leave(self, breaks: bool) -> bool:
        """Whether Python should break out of its own loop."""
        is_traced, depth = self._loops[-1]
        in_branch = len(current().blocks) > depth
        if not is_traced and in_branch:
            raise refusal(
                "this loop runs when compiling, so a condition of the running kernel cannot leave it",
                "loop over T.serial or range instead",
            )
        if is_traced:
            current().add(Leave(breaks))
        if in_branch:
            raise _EndOfArm
        return breaks and not is_traced

    def check(self, condition: Any, message: Callable[[], Any], text: str) -> None:
        if not _is_dynamic(condition):
            if not condition:
                raise AssertionError(*([] if (said := message()) is None else [said]))
        elif current().launch is not None:
            raise refusal("an assertion about a run-time value is checked at launch, so it belongs before T.Kernel")
        else:
            current().add(Assert(convert(condition, boolean), str(message() or text)))

    def result(self, value: Any) -> Any:
        inner = [block for block in current().blocks[self._depth :] if not isinstance(block.owner, Launch)]
        if inner:
            raise refusal(
                f"'return' cannot stand in a {inner[-1].scope.construct} of the running kernel",
                "put the rest under the opposite condition, and carry a result out in a T.alloc_var",
            )
        return value


def _while_compiling(holds: Any, condition: Callable[[], Any]) -> Iterator[None]:
    for _ in range(_MOST_REPEATS):
        if _is_dynamic(holds):
            raise refusal("this condition was known at first, and no longer is; keep its variables in T.alloc_var")
        if not holds:
            return
        yield
        holds = condition()
    raise refusal(f"this 'while' runs when compiling, and has not ended after {_MOST_REPEATS} trips")


def _value_of(name: Callable[[], Any]) -> Any:
    try:
        return name()
    except NameError:
        return None


def _is_new(value: Any) -> bool:
    """Whether it is a variable that has just been allocated."""
    return isinstance(value, Variable) and value.name is None


def _pure(operand: Callable[[], Any]) -> Any:
    body = current().blocks[-1].body
    before, value = len(body), operand()
    if any(not isinstance(statement, Let) or expressions.can_fail(statement.value) for statement in body[before:]):
        raise refusal("this side of a condition makes statements, which would run in either case; use an 'if'")
    return value

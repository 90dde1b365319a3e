"""Collects the values and statements that a kernel's Python function makes as it runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from tilemlir.diagnostics import CompileError
from tilemlir.language.places import Place, here, refusal
from tilemlir.language.snapshots import Snapshot

_Node = TypeVar("_Node", bound="Node")
_T = TypeVar("_T")
LOOPS = ("loop", "T.Parallel")


class Node:
    """A value or a statement."""

    at: Place = None

    def inputs(self) -> Sequence[Any]:
        """The values that it uses."""
        return ()

    def blocks(self) -> Sequence[list[Node]]:
        return ()


def walk(body: Sequence[Node]) -> Iterator[Node]:
    pending = list(reversed(body))
    while pending:
        yield (node := pending.pop())
        pending += [inner for block in reversed(node.blocks()) for inner in reversed(block)]


def postorder(roots: Iterable[_T], inputs: Callable[[_T], Iterable[_T]]) -> Iterator[_T]:
    """Each node once, after its inputs. It keeps its own stack, since a chain may be longer than Python's."""
    stack: list[tuple[Any, Iterator[_T]]] = [(None, iter(roots))]
    seen: set[int] = set()
    while stack:
        if (node := next((each for each in stack[-1][1] if id(each) not in seen), None)) is not None:
            seen.add(id(node))
            stack.append((node, iter(inputs(node))))
        elif (finished := stack.pop()[0]) is not None:
            yield finished


class Site:
    """A loop or a name, as the same thing each time that a loop around it is traced."""

    def __init__(self) -> None:
        self.inner: dict[Hashable, Site] = {}
        self.slot: Any = None
        self.carried: dict[Site, Any] = {}
        """For a loop, a sample of each name's values, which gives the types that it is known to need."""
        self.given: dict[Site, Any] = {}
        """The kind of each value that the loop read when those were found."""


class Scope:
    """A block of the kernel. What is defined in it may be used while it is open."""

    def __init__(self, construct: str, parent: Scope | None, body: list[Node], site: Site | None = None) -> None:
        self.construct, self.parent, self.body, self.at, self.is_open = construct, parent, body, here(), True
        self.depth: int = parent.depth + 1 if parent else 0
        self.control: Scope = parent.control if parent and construct == "T.Kernel" else self
        """The innermost scope that may run any number of times, or else the function."""
        self.in_parallel: bool = construct == "T.Parallel" or bool(parent and parent.in_parallel)
        self.launch: Any = parent and parent.launch
        self.condition: tuple[Any, bool] | None = None
        """What a branch tests, and which arm this is."""
        self.indices: list[Any] = []
        """Those of a loop."""
        self.generator: Any = None
        """The random numbers, if `T.rng_init` was called here."""
        self.site: Site = site or (parent.site if parent else Site())
        self.visits: Counter[Hashable] = parent.visits if parent and not site else Counter()
        self.before: dict[Any, Any] = {}
        """The earlier state of each slot from outside that was written here."""
        self.reads: dict[Any, Place] = {}
        """For a loop, where it first reads each slot whose value may come from before the trip."""
        self.watched = Snapshot()

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


class Trace:
    def __init__(self, constant: Callable[[str], Any] | None = None) -> None:
        self.root = self.scope = Scope("function", None, [])
        self.constant = constant
        """Gives the value of a `T.const`, in a function that may have them."""
        self.made: list[Any] = []
        """The tensors that the caller does not pass, from `T.empty` and `T.alloc_global`."""
        self.results: list[tuple[Any, Place]] = []
        """Those from `T.empty`."""
        self.shows_values_at: Place = None
        """The first `print` of a value of the running kernel, or `breakpoint`."""
        self.is_for_interpreter = False
        self.levels: list[Any] = []
        """The Python functions and loops that are running."""
        self.slots: dict[Hashable, Any] = {}
        self.spent: dict[int, Any] = {}
        """The iterators of loops that the kernel may have left early."""
        self.statements = 0
        """How many have been made. Memory is unchanged for as long as this is."""
        self.vector: str | None = None
        self.fast_math = False
        self.reducer: Any = None
        """That of the `T.attr` around."""
        self.sources: list[str] = []
        """The C++ that calls may need."""
        self.pointed: Any = None
        """A tensor that stands for all that pointers reach, so that those accesses stay in order."""
        self.with_arrays: set[Place] = set()
        """The launches that keep each `T.alloc_local` as an array, as an earlier tracing found that they should."""
        self.wanting_arrays: set[Place] = set()
        self.with_scratch: set[Place] = set()
        """Those in which the points of a `T.Parallel` index one. They need arrays if variables fail."""
        self.unpacked: dict[Hashable, Place] = {}
        """The declarations of 4-bit buffers that need a byte for each element, each with the store that showed it."""
        self.stand_ins: list[Any] = []
        self.even: dict[Hashable, Any] = {}
        """What is known to be even: sizes by their names, and loop indices by their ids."""
        self.before_launch: Callable[[], None] = lambda: None

    def add(self, statement: _Node) -> _Node:
        for value in statement.inputs():
            check_alive(value)
        self.scope.body.append(statement)
        self.statements += 1
        return statement

    def add_source(self, text: Any) -> None:
        if not isinstance(text, str):
            raise refusal(f"C++ source is a string, not {type(text).__name__}")
        self.sources += [] if text in self.sources else [text]

    def site(self, what: Hashable) -> Site:
        key = what, self.levels[-1].path if self.levels else 0
        self.scope.visits[key] += 1
        return self.scope.site.inner.setdefault((key, self.scope.visits[key]), Site())

    def open(self, construct: str, body: list[Node], site: Site | None = None) -> Scope:
        self.scope = Scope(construct, self.scope, body, site)
        return self.scope

    def close(self, scope: Scope) -> None:
        """Leaves `scope`, and puts back the names that it has changed."""
        self.check_in(scope)
        self.abandon(scope)
        for changed in scope.watched.changes():
            raise changed_under_control(changed.label, scope, changed.at)

    def check_in(self, scope: Scope) -> None:
        if self.scope is not scope:
            message = f"an exception cannot be caught outside the {self.scope.construct} of the kernel that raises it"
            raise CompileError(message, self.scope.at)

    def abandon(self, outermost: Scope) -> None:
        while outermost.is_open:
            scope = self.scope
            assert scope.parent is not None
            scope.is_open, self.scope = False, scope.parent
            for slot, state in scope.before.items():
                slot.restore(state)
        self.statements += 1


def changed_under_control(label: str, scope: Scope, at: Place) -> CompileError:
    return CompileError(
        f"{label} is a Python object from outside this {scope.construct}, so the running kernel cannot change it",
        at,
        [
            (f"the {scope.construct} is here, and is run once when compiling", scope.at),
            "loop over T.unroll, or keep the values in names, a tuple, T.alloc_var or T.alloc_local",
        ],
    )


def check_alive(thing: Any) -> None:
    if (scope := thing.scope) is not None and not scope.is_open:
        name = repr(thing.name) if thing.name else "a value"
        raise refusal(
            f"{name} is used outside the {scope.construct} that defines it",
            (f"the {scope.construct} is here", scope.at),
        )


active: ContextVar[Trace | None] = ContextVar("trace", default=None)
places_own_barriers = ContextVar("places_own_barriers", default=False)
"""Whether the `jit` function that is being traced asks for no barriers but its own between its threads' statements."""


@contextmanager
def recording(trace: Trace) -> Iterator[Trace]:
    token = active.set(trace)
    try:
        yield trace
        trace.check_in(trace.root)
    finally:
        active.reset(token)


def current(what: str = "this") -> Trace:
    trace = active.get()
    if trace is None:
        raise refusal(f"{what} belongs in a function under @T.prim_func or @tilemlir.jit")
    return trace


def in_kernel(what: str) -> Trace:
    trace = current(what)
    if trace.scope.launch is None:
        raise refusal(f"{what} belongs inside 'with T.Kernel(...)'")
    return trace


def in_block(what: str) -> Trace:
    """For what a whole block does together."""
    trace = in_kernel(what)
    if trace.scope.in_parallel:
        raise refusal(f"{what} works on whole tiles, so it cannot stand inside T.Parallel")
    return trace

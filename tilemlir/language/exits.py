"""`break`, `continue` and `return`, where only the running kernel knows whether they are reached.

An exit clears flags, which branches and loops merge like any name. What follows it in a block is traced inside a
branch on them. Where the flags stay Python's own booleans, all this comes down to what Python does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilemlir.language.branches import Branch
from tilemlir.language.buffers import Element, Ref
from tilemlir.language.expressions import truth
from tilemlir.language.places import here, refusal
from tilemlir.language.slots import UNUSED, Poison, Slot
from tilemlir.language.tracing import Trace, current

_MOST_NESTED_GUARDS = 16
"""Beyond that they follow each other, which ends the life of a tile that one of them has allocated."""


class Level:
    """A call of a function, or a loop. `running` is false once it is left, and `active` once its trip is."""

    def __init__(self, trace: Trace, construct: str, assigned: Sequence[Slot] = ()) -> None:
        self.construct, self.assigned, self.scope = construct, list(assigned), trace.scope
        self.path: int = hash((trace.levels[-1].path if trace.levels else 0, id(here())))
        self.running = self.active = Slot(trace, "<running>", True, invariant=True)
        self.result = Slot(trace, "<result>", UNUSED, invariant=True)
        self.only_threads_leave = True
        self.guards: list[list[Branch]] = []
        """For each block that is running, the branches that its rest stands in."""


@contextmanager
def level(construct: str, assigned: Sequence[Slot] = ()) -> Iterator[Level]:
    trace = current()
    trace.levels.append(Level(trace, construct, assigned))
    try:
        yield trace.levels[-1]
    finally:
        trace.levels.pop()


def holds(flag: Slot) -> Any:
    return truth(flag.state.value)


def _guard(flag: Slot) -> Branch:
    branch = Branch(holds(flag))
    flag.write(True)
    return branch


def _end_guard(branch: Branch, flag: Slot, result: Any = False) -> Any:
    branch.switch(result)
    flag.write(False)
    return branch.finish(False)


def when_running(own: Level, step: Callable[[], Any]) -> Any:
    """Whether the loop has not been left, and `step`, which runs only then, gives something true."""
    if isinstance(running := holds(own.running), bool):
        return running and truth(step())
    branch = _guard(own.running)
    return truth(_end_guard(branch, own.running, truth(step())))


def run_block(body: Callable[..., None], *arguments: Any) -> None:
    own = current().levels[-1]
    own.guards.append([])
    try:
        body(*arguments)
    finally:
        guards = own.guards.pop()
    for branch in reversed(guards):
        _end_guard(branch, own.active)


def stops() -> bool:
    """Whether the rest of the block is sure to be skipped. If it may be, it is put in a branch."""
    own = current().levels[-1]
    if isinstance(active := holds(own.active), bool):
        return not active
    if len(own.guards[-1]) >= _MOST_NESTED_GUARDS:
        while len(own.guards[-1]) > _MOST_NESTED_GUARDS // 2:
            _end_guard(own.guards[-1].pop(), own.active)
    own.guards[-1].append(guard := _guard(own.active))
    guard.statement.is_for_survivors = own.only_threads_leave and current().scope.launch is not None
    return False


def run_trip(own: Level, body: Callable[..., None], *arguments: Any) -> None:
    own.active = Slot(current(), "<active>", True, invariant=True)
    run_block(body, *arguments)
    own.active = own.running


def leave(statement: str, result: Any = None) -> None:
    trace = current(f"'{statement}'")
    wanted = {"return": ("function",), "T.thread_return": ("T.Kernel",)}.get(statement, ("loop", "T.Parallel"))
    position = next((at for at in reversed(range(len(trace.levels))) if trace.levels[at].construct in wanted), None)
    if position is None:
        raise refusal("T.loop_break belongs in a loop")
    target, left = trace.levels[position], trace.levels[position + (statement == "continue") :]
    if any(each.construct == "T.Parallel" for each in left):
        raise refusal(f"the points of T.Parallel have no order, so there is no '{statement}'")
    if position == 0 and trace.scope.control is not target.scope.control:
        raise refusal(
            f"'return' cannot stand in a {trace.scope.control.construct} of the kernel's own function",
            "put the rest under the opposite condition, or move the block into a function",
        )
    if statement == "return":
        is_sure = trace.scope is target.scope and target.result.state.value is UNUSED
        target.result.write(_handed_over(result, target) if is_sure else result, at=here())
    for each in (target, *left):
        each.only_threads_leave &= statement == "T.thread_return"
    for flag in (target.active, *(flag for each in left for flag in (each.running, each.active))):
        flag.write(False)


def _handed_over(result: Any, function: Level) -> Any:
    """A variable that the function has made stays one for its caller."""
    if type(result) is tuple:
        return tuple(_handed_over(part, function) for part in result)
    is_own = isinstance(result, Element) and result.buffer.is_variable and function in result.buffer.levels
    return Ref(result.buffer, result.indices, is_new=True) if is_own and not result.bound_as else result


def call(body: Callable[[], None]) -> Any:
    """Runs a function's body, and gives what it returns."""

    def to_the_end() -> None:
        run_block(body)
        if not stops():
            own.result.write(None)

    with level("function") as own:
        run_block(to_the_end)
    if isinstance(result := own.result.state.value, Poison):
        raise result.error("the function's result")
    return None if result is UNUSED else result


def clean_up(body: Callable[[], None]) -> None:
    """A `finally` block runs after an exit too."""
    with level("finally"):
        run_block(body)

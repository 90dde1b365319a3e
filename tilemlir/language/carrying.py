"""Loops of the running kernel, and the values that they carry from one trip to the next.

A body is first traced with the names as they are. If it turns out to change one that it reads, it is traced again with
a carried value there, and again whenever that needs a wider type: in `total = 0` then `total += x`, the type of `x`.
A loop inside remembers what it has found, so that a nest is not traced once for each combination.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any

from tilemlir.diagnostics import CompileError
from tilemlir.language.branches import ending_states
from tilemlir.language.buffers import Buffer, Region
from tilemlir.language.dtypes import dtype
from tilemlir.language.expressions import Constant, Expr, Symbol, convert, is_dynamic, negation
from tilemlir.language.promotion import own_type
from tilemlir.language.slots import UNUSED, Maybe, Poison, Slot, State, hides, is_same, merge, rebinding, resolved
from tilemlir.language.statements import Nest
from tilemlir.language.tracing import Scope, Site, Trace, current


class Attempt:
    """One tracing of a loop's body, which goes in `loop`."""

    def __init__(self, trace: Trace, site: Site, loop: Nest) -> None:
        self._trace, self._site, self.loop = trace, site, loop
        self._outer, self._position = trace.scope, len(trace.scope.body)
        trace.add(loop)
        self.scope = trace.open("loop", loop.body, site)
        self._starts: dict[Slot, Any] = {}
        self._results: dict[int, Symbol] = {}
        self.ends: dict[Slot, State] = {}
        for own, sample in site.carried.items():
            slot, mismatch = own.slot, rebinding(self.scope, None)
            if not isinstance(start := merge(slot.state.value, sample, self._start, mismatch), Poison):
                self._starts[slot] = start
                slot.write(start, slot.state.depth, slot.state.at)

    def _start(self, first: Any, sample: Any, kind: dtype) -> Symbol:
        return self.carry(Symbol(None, kind, self.scope), first)

    def carry(self, inside: Symbol, first: Any, following: Any = None) -> Symbol:
        after = Symbol(None, inside.dtype, self._outer)
        first = Constant(0, inside.dtype) if first is UNUSED else convert(first, inside.dtype)
        inside.sources = [first, inside if following is None else convert(following, inside.dtype)]
        after.sources = [inside]
        self.loop.carried.append((inside, after))
        self._results[id(inside)] = after
        return inside

    def replace(self, loop: Nest) -> None:
        loop.body, loop.carried, loop.at, loop.stages = (
            self.loop.body,
            self.loop.carried,
            self.loop.at,
            self.loop.stages,
        )
        self._outer.body[self._position] = self.loop = loop

    def discard(self) -> None:
        del self._outer.body[self._position :]

    def is_stable(self) -> bool:
        """Ends the body, and tells whether the next trip can start from what this one leaves."""
        self.ends = ending_states(self.scope)
        self._trace.close(self.scope)
        return all([self._feed_back(slot, end) for slot, end in self.ends.items() if not slot.invariant])

    def _feed_back(self, slot: Slot, end: State) -> bool:
        start, is_read = self._starts.get(slot, slot.state.value), slot in self.scope.reads
        if slot not in self._starts and not is_read and (end.depth >= self.scope.depth or isinstance(start, Poison)):
            return True
        if hides(end.value, start):
            return True
        unmet = []

        def join(inside: Any, following: Any, kind: dtype) -> Expr:
            if id(inside) not in self._results or inside.dtype != kind:
                unmet.append(inside)
                return Symbol(None, kind, self.scope)
            inside.sources[1] = Constant(0, kind) if following is UNUSED else convert(following, kind)
            inside.name = inside.name or (slot.name if slot.name.isidentifier() else None)
            return Symbol(None, kind, self.scope)

        sample = merge(start, end.value, join, rebinding(self.scope, end.at))
        if isinstance(sample, Poison) or (isinstance(sample, Maybe) and isinstance(sample.absent, Poison)):
            poison = sample if isinstance(sample, Poison) else sample.absent
            assert poison is not None
            if is_read and not isinstance(start, Poison | Maybe):
                raise CompileError(f"'{slot.name}' {poison.problem}", poison.at or self.scope.reads[slot], poison.notes)
            if isinstance(sample, Poison):
                self.ends[slot] = end if end.depth >= self.scope.depth else end._replace(value=poison)
                return True
        if unmet or not _is_alike(start, sample):
            self._site.carried[slot.site] = sample
            return False
        return True

    def seed(self, slots: list[Slot]) -> bool:
        """After an error that may come from taking a first trip's number for every trip's, as in `x // count`."""
        fresh = [slot for slot in slots if slot in self.scope.reads and slot.site not in self._site.carried]
        for slot in (numbers := [slot for slot in fresh if isinstance(slot.state.value, int | float | Constant)]):
            value = slot.state.value
            self._site.carried[slot.site] = Symbol(None, own_type(value), self.scope)
        return bool(numbers)

    def finish(self, has_trips: bool, ends_by_break: bool = False) -> None:
        """Gives each name its value after the loop."""
        known = {id(inside.sources[1]): inside for inside, _ in self.loop.carried}

        def join(first: Any, last: Any, kind: dtype) -> Expr:
            last = Constant(0, kind) if last is UNUSED else convert(last, kind)
            inside = known.get(id(last))
            if inside is None or not (first is UNUSED or is_same(inside.sources[0], convert(first, kind))):
                inside = self.carry(Symbol(None, kind, self.scope), first, last)
            after, sides = self._results[id(inside)], inside.sources[first is UNUSED :]
            after.low, after.high = min(side.low for side in sides), max(side.high for side in sides)
            return after

        running = self._trace.levels[-1].running
        for slot in sorted(self.ends, key=lambda slot: slot is not running):
            before, end = slot.state, self.ends[slot]
            value = merge(UNUSED if has_trips else before.value, end.value, join, rebinding(self.scope, end.at))
            if slot is running and ends_by_break:
                value = False
            elif isinstance(value, Maybe) and running in self.ends:
                at_break = resolved(end.value, (self.ends[running].value, False))
                if at_break is getattr(end.value, "value", UNUSED):  # each `break` leaves it a value
                    value = resolved(Maybe(value.flag | negation(running.state.value), value.value, value.absent))
            if is_dynamic(value) and value.name is None and slot.name.isidentifier():
                value.name = slot.name
            slot.write(value, end.depth if has_trips else min(end.depth, before.depth), end.at)


def _is_alike(start: Any, sample: Any) -> bool:
    """Whether the two are absent, or tuples, in the same places."""
    if isinstance(start, Maybe) or isinstance(sample, Maybe):
        return type(start) is type(sample) and _is_alike(start.value, sample.value)
    if isinstance(start, tuple) and isinstance(sample, tuple):
        return all(map(_is_alike, start, sample))
    return True


def _kind(value: Any) -> Any:
    """What of a value can decide the types in a loop that reads it."""
    if isinstance(value, tuple | list):
        return tuple(map(_kind, value))
    if isinstance(value, int | float | str | Constant):
        return value
    if isinstance(value, Expr | Buffer | Region):
        return str(value.dtype)
    return value.__code__ if isinstance(value, FunctionType) else type(value)


def trace_loop(new_loop: Callable[[], Nest], trip: Callable[[Attempt], None]) -> Attempt:
    """Traces `trip` until its types are settled. The caller must `finish` the attempt that is returned."""
    trace = current("a loop")
    site = trace.site("loop")
    if not all(is_same(_kind(own.slot.state.value), kind) for own, kind in site.given.items()):
        site.carried = {}
    while True:
        attempt = Attempt(trace, site, new_loop())
        try:
            trip(attempt)
        except SharedName:
            trace.abandon(attempt.scope)
            raise
        except Exception:
            trace.abandon(attempt.scope)
            if not attempt.seed(trace.levels[-1].assigned):
                trace.open("loop", []).at = attempt.scope.at  # so that catching the exception is noticed
                raise
        else:
            if attempt.is_stable():
                site.given = {slot.site: _kind(slot.state.value) for slot in attempt.scope.reads}
                return attempt
        attempt.discard()


def end_points(scope: Scope, loses_names: bool) -> None:
    """Ends the body of a `T.Parallel`, whose points cannot pass anything on, to each other or to what follows."""
    ends = ending_states(scope)
    current().close(scope)
    advice = "to combine the points' values, store them in a fragment and use T.reduce_sum or T.reduce_max"
    poison = Poison("is assigned inside a T.Parallel, so it has no value here: points share no names", (advice,))
    changed = [slot for slot, end in ends.items() if not is_same(end.value, slot.state.value)]
    hidden = {slot: slot.state.value for slot in changed if hides(ends[slot].value, slot.state.value)}
    for slot in (slot for slot in changed if slot not in hidden):
        if (slot in scope.reads or not loses_names) and not isinstance(slot.state.value, Poison):
            raise SharedName(f"'{slot.name}' {poison.problem}", scope.reads.get(slot), poison.notes)
    for slot in changed:
        slot.write(replace(poison, hidden=hidden.get(slot)))


class SharedName(CompileError):
    """A point reads what an earlier one may have assigned."""

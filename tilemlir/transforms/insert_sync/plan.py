"""The sync of one block, and what it does anyway for the touches in it, which outer blocks need not do again."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from xdsl.ir import Block

from tilemlir.analysis.hazards import Step, Touch
from tilemlir.analysis.structure import owner_of
from tilemlir.dialects.tile import marks
from tilemlir.targets.description import GLOBAL, Finish, Target
from tilemlir.transforms.insert_sync.timeline import AWAIT, COMMIT, ENDED, START, Edge, Moment, Place, Time, TokenGraph

Event = tuple[int, str]
"""A commit, a group wait, a fence or a barrier: its phase and its engine."""
Chain = tuple[Event, ...]
"""Events that must happen in this order between two touches on one stream."""

_BEGINNING = Time(0, Place(0, ENDED))


@dataclass
class Await:
    pending: int
    landed: bool


class BlockPlan:
    def __init__(self, block: Block, steps: list[Step], target: Target, scarce: frozenset[str]) -> None:
        self.block, self.steps, self.target = block, steps, target
        self.scarce = scarce
        """The pools whose tokens are worth saving at the price of others."""
        self.events: dict[Event, list[int]] = {}
        """The gaps of each, sorted."""
        self.awaits: dict[tuple[str, int], Await] = {}
        self.edges: list[Edge] = []
        self.graph = TokenGraph(target)
        self.landings: dict[int, Edge] = {}
        """For a step that sets a token itself, that token."""
        self.inner: dict[int, list[BlockPlan]] = {}
        self.sure_trips: dict[int, int] = {}
        # Outer blocks ask these once this plan is complete, and ask often.
        self.done_after, self.done_before = cache(self._done_after), cache(self._done_before)
        self.seen_by, self.follows = cache(self._seen_by), cache(self._follows)

    def add(self, event: Event, gap: int) -> None:
        gaps = self.events.setdefault(event, [])
        if (at := bisect_left(gaps, gap)) == len(gaps) or gaps[at] != gap:
            insort(gaps, gap)

    def stream_of(self, touch: Touch) -> str:
        return self.target.engines[touch.engine].stream

    def ends_on(self, touch: Touch) -> str:
        """The stream that first knows that a touch is over."""
        return touch.lands_on or self.stream_of(touch)

    def is_grouped(self, touch: Touch) -> bool:
        return self.target.engines[touch.engine].finish is Finish.GROUP

    def issued(self, position: int, touch: Touch) -> Time:
        if position in self.landings:
            return Time(0, self.landings[position].wait)
        if self.is_grouped(touch) and position not in self.inner:
            commits = self.events[COMMIT, touch.engine]
            return Time(0, Place(commits[bisect_right(commits, position)], COMMIT))
        return Time(0, Place(position + 1, ENDED))

    def groups_between(self, engine: str, start: Time, end: Time) -> int:
        commits = self.events.get((COMMIT, engine), [])

        def so_far(time: Time) -> int:
            return time.run * len(commits) + bisect_left(commits, time.place.gap + (time.place.phase >= COMMIT))

        return so_far(end) - so_far(start)

    def finishes(self, engine: str, start: Time, time: Time, landed: bool) -> bool:
        """Whether the group wait at `time` sees the end of the groups up to `start`."""
        wait = self.awaits[engine, time.place.gap]
        return wait.pending <= self.groups_between(engine, start, time) and wait.landed >= landed

    def next_event(self, event: Event, start: Time, deadline: Time, touch: Touch) -> Time | None:
        """The first that serves `touch`, which was issued by `start`."""
        phase, engine = event
        time = start.next_of(self.events.get(event, ()), phase)
        while time is not None and time <= deadline:
            if phase != AWAIT or self.finishes(engine, start, time, touch.memory == GLOBAL):
                return time
            time = Time(time.run, Place(time.place.gap, phase + 1)).next_of(self.events[event], phase)
        return None

    @cached_property
    def _positions(self) -> dict[Touch, list[int]]:
        found: dict[Touch, list[int]] = {}
        for position, step in enumerate(self.steps):
            for touch in step.touches:
                found.setdefault(touch, []).append(position)
        return found

    def _holders(self, position: int, touch: Touch) -> Iterator[BlockPlan]:
        return (plan for plan in self.inner.get(position, ()) if touch in plan._positions)

    def _stage(self, position: int) -> int:
        """How many runs of the block are sure to come before one that has this step."""
        return marks.GUARD.of(self.steps[position].op)

    def _last_run(self, position: int) -> int:
        """How many are sure to come after."""
        return marks.SKEW.of(owner_of(self.block)) - self._stage(position)

    def done_in_source(self, position: int, touch: Touch, chain: Chain) -> int:
        """How many events from the start of `chain` follow `touch` within its step."""
        return min((plan.done_after(touch, chain) for plan in self._holders(position, touch)), default=0)

    def done_in_dest(self, position: int, touch: Touch, chain: Chain) -> int:
        """How many events from the end of `chain` come before `touch` within its step."""
        return min((plan.done_before(touch, chain) for plan in self._holders(position, touch)), default=0)

    def _done_after(self, touch: Touch, chain: Chain) -> int:
        def count(position: int) -> int:
            done, time = self.done_in_source(position, touch, chain), self.issued(position, touch)
            deadline = Time(self._last_run(position), Place(len(self.steps), START))
            while done < len(chain):
                found = self.next_event(chain[done], time, deadline, touch) or self._drained(chain[done], time, touch)
                if found is None:
                    break
                done, time = done + 1, found
            return done

        return min(map(count, self._positions[touch]))

    def _drained(self, event: Event, start: Time, touch: Touch) -> Time | None:
        """The end of a later loop that is sure to wait for all earlier groups."""
        for position, trips in self.sure_trips.items() if event[0] == AWAIT else ():
            (body,) = self.inner[position]
            last_trip = Time(trips - 1, Place(len(body.steps), START))
            if trips and position >= start.place.gap and body.next_event(event, _BEGINNING, last_trip, touch):
                return Time(0, Place(position + 1, ENDED))
        return None

    def _done_before(self, touch: Touch, chain: Chain) -> int:
        def count(position: int) -> int:
            done, time = self.done_in_dest(position, touch, chain), Time(self._stage(position), Place(position, START))
            for phase, engine in reversed(chain[: len(chain) - done]):
                found = time.last_of(self.events.get((phase, engine), ()), phase)
                if found is None or found.run < 0:
                    break
                if phase == AWAIT and not self.finishes(engine, _BEGINNING, found, touch.memory == GLOBAL):
                    break
                done, time = done + 1, found
            return done

        return min(map(count, self._positions[touch]))

    def leaves_running(self, touch: Touch) -> bool:
        return (
            self.is_grouped(touch) and touch.memory != GLOBAL and not self.done_after(touch, ((AWAIT, touch.engine),))
        )

    def witnesses(self, position: int, touch: Touch) -> list[Moment]:
        """When tokens within its step have told other streams, or its own again, that `touch` is over."""
        trips, told = self.sure_trips.get(position, 0), [plan.seen_by(touch) for plan in self._holders(position, touch)]
        latest = {stream: max(runs[stream] for runs in told) for stream in _common(told)}
        return [
            (stream, Time(-(-runs // (trips or 1)), Place(position + 1, ENDED)))
            for stream, runs in latest.items()
            if trips or not runs
        ]

    def gates(self, position: int, touch: Touch) -> list[str]:
        """The streams that `touch` waits for within its step: it follows all that they did before the step."""
        return _common([plan.follows(touch) for plan in self._holders(position, touch)])

    def _seen_by(self, touch: Touch) -> dict[str, int]:
        """For each stream that tokens tell, how many runs it may take beyond those that are sure to come."""
        told = []
        for position in self._positions[touch]:
            known = self.witnesses(position, touch)
            over: Time | None = self.issued(position, touch)
            if over and self.is_grouped(touch) and not self.done_in_source(position, touch, ((AWAIT, touch.engine),)):
                over = self.next_event((AWAIT, touch.engine), over, Time(1, Place(len(self.steps), START)), touch)
            starts = [*known, *([(self.ends_on(touch), over)] if over else [])]
            runs: dict[str, int] = {}
            for stream, time in (*known, *(item for start in starts for item in self.graph.arrivals(*start).items())):
                runs[stream] = min(runs.get(stream, time.run), max(time.run - self._last_run(position), 0))
            told.append(runs)
        return {stream: max(runs[stream] for runs in told) for stream in _common(told)}

    def _follows(self, touch: Touch) -> dict[str, int]:
        found = []
        for position in self._positions[touch]:
            gates, time = self.gates(position, touch), Time(self._stage(position), Place(position, START))
            ends = [(stream, time) for stream in (self.stream_of(touch), *gates)]
            more = [
                stream
                for stream in self.graph.streams
                if any(self.graph.orders((stream, _BEGINNING), end) for end in ends)
            ]
            found.append(dict.fromkeys((*gates, *more), 0))
        return dict.fromkeys(_common(found), 0)

    def passages(self, position: int) -> Iterator[Edge]:
        """The order that a loop which is sure to run puts on its streams, as edges that cost nothing."""
        if trips := self.sure_trips.get(position, 0):
            (body,) = self.inner[position]
            for source in body.graph.streams:
                for dest, time in body.graph.arrivals(source, _BEGINNING).items():
                    yield Edge(source, dest, Place(position, START + 2), Place(position + 1, ENDED), time.run // trips)


def _common(tables: list[dict[str, int]]) -> list[str]:
    return [key for key in tables[0] if all(key in table for table in tables)] if tables else []

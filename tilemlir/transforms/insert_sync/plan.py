"""Chooses what orders the hazards of one block: group waits, fences, tokens and barriers, less those implied."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

from xdsl.ir import Block

from tilemlir.analysis.hazards import Hazard, Step, Touch
from tilemlir.dialects.tile import GemmOp
from tilemlir.targets.description import GLOBAL, Engine, Finish, Target
from tilemlir.transforms.insert_sync.timeline import (
    ARM,
    AWAIT,
    BARRIER,
    COMMIT,
    FENCE,
    SIGNAL,
    START,
    WAIT,
    Edge,
    Place,
    Time,
    arrivals,
    is_ordered,
    route,
)


@dataclass
class Await:
    pending: int
    landed: bool


@dataclass
class BlockPlan:
    """Gaps, by engine, for all but the tokens."""

    block: Block
    steps: list[Step]
    commits: dict[str, list[int]] = field(default_factory=dict)
    awaits: dict[str, dict[int, Await]] = field(default_factory=dict)
    fences: dict[str, set[int]] = field(default_factory=dict)
    barriers: dict[str, set[int]] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)


class Planner:
    def __init__(self, block: Block, steps: list[Step], hazards: list[Hazard], repeats: bool, target: Target) -> None:
        self.plan = BlockPlan(block, steps)
        self._steps, self._repeats, self._target = steps, repeats, target
        self._hazards = sorted(hazards, key=lambda hazard: (hazard.distance, hazard.dest, -hazard.source))
        self._landings: dict[int, Edge] = {}
        self._place_commits()
        self._carry_tokens()
        local = [
            hazard for hazard in self._hazards if self._ends_on(hazard.before) == self._engine(hazard.after).stream
        ]
        remote = [
            hazard for hazard in self._hazards if self._ends_on(hazard.before) != self._engine(hazard.after).stream
        ]
        finished = [self._finish(hazard) for hazard in local]
        self._pass_tokens([edge for hazard in remote for edge in self._hand_over(hazard)])
        self._place_barriers(
            [need for hazard, time in zip(local, finished, strict=True) if (need := self._spread(hazard, time))]
        )

    def _engine(self, touch: Touch) -> Engine:
        return self._target.engines[touch.engine]

    def _ends_on(self, touch: Touch) -> str:
        """The stream that first knows that an access is over."""
        finish = self._engine(touch).finish
        return self._target.engines[self._target.elementwise_engine if finish is Finish.TOKEN else touch.engine].stream

    def _engine_at(self, position: int) -> str | None:
        """The engine of a step that is one op."""
        step = self._steps[position] if 0 <= position < len(self._steps) else None
        return step.touches[0].engine if step and step.statement and step.touches else None

    def _finishes(self, position: int) -> Finish | None:
        name = self._engine_at(position)
        return None if name is None else self._target.engines[name].finish

    def _independent(self, position: int) -> bool:
        """Whether a step can start together with the like steps just before it."""
        first = position
        while self._engine_at(first - 1) == self._engine_at(position):
            first -= 1
        return first < position and not any(
            hazard.dest == position and first <= hazard.source and not hazard.distance for hazard in self._hazards
        )

    def _place_commits(self) -> None:
        for position, step in enumerate(self._steps):
            if self._finishes(position) is Finish.GROUP:
                gaps = self.plan.commits.setdefault(step.touches[0].engine, [])
                # Products are waited for one by one, and copies together.
                if not isinstance(step.statement, GemmOp) and self._independent(position):
                    gaps.pop()
                gaps.append(position + 1)

    def _carry_tokens(self) -> None:
        """A copy that sets a token is waited for in its own block, so to outer blocks it is simply over."""
        for position, step in enumerate(self._steps):
            if self._finishes(position) is not Finish.TOKEN:
                continue
            needed = (hazard.dest for hazard in self._hazards if hazard.source == position and not hazard.distance)
            wait = Place(min(needed, default=len(self._steps)), WAIT)
            edge = self._landings.get(position - 1)
            if edge is None or edge.wait != wait:
                touch = step.touches[0]
                edge = Edge(self._engine(touch).stream, self._ends_on(touch), Place(position, ARM), wait, 0)
                self.plan.edges.append(edge)
            edge.carriers += 1
            self._landings[position] = edge

    def _start(self, hazard: Hazard) -> Time:
        """When the source has been issued."""
        if hazard.source in self._landings:
            return Time(0, self._landings[hazard.source].wait)
        if self._finishes(hazard.source) is Finish.GROUP:
            gap = next(gap for gap in self.plan.commits[hazard.before.engine] if gap > hazard.source)
            return Time(0, Place(gap, COMMIT))
        return Time(0, Place(hazard.source + 1, COMMIT))

    def _groups_between(self, engine: str, start: Time, end: Time) -> int:
        places = [Place(gap, COMMIT) for gap in self.plan.commits.get(engine, ())]
        return sum(start < Time(run, place) <= end for run in range(end.run + 1) for place in places)

    def _awaited(self, hazard: Hazard, deadline: Time) -> Time | None:
        """The first time by `deadline` at which a planned wait has seen the source finish."""
        engine, start = hazard.before.engine, self._start(hazard)
        times = (
            time
            for run in range(deadline.run + 1)
            for gap, wait in sorted(self.plan.awaits.get(engine, {}).items())
            if start < (time := Time(run, Place(gap, AWAIT))) <= deadline
            and wait.pending <= self._groups_between(engine, start, time)
            and (wait.landed or hazard.before.memory != GLOBAL)
        )
        return next(times, None)

    def _add_await(self, hazard: Hazard, time: Time) -> Time:
        pending = self._groups_between(hazard.before.engine, self._start(hazard), time)
        wait = self.plan.awaits.setdefault(hazard.before.engine, {}).setdefault(time.place.gap, Await(pending, False))
        wait.pending = min(wait.pending, pending)
        wait.landed |= hazard.before.memory == GLOBAL
        return time

    def _finish(self, hazard: Hazard) -> Time:
        """When the issuing stream knows that the source is over, for a hazard within that stream."""
        if self._engine(hazard.before).finish is not Finish.GROUP:
            return self._start(hazard)
        deadline = Time(hazard.distance, Place(hazard.dest, AWAIT))
        return self._awaited(hazard, deadline) or self._add_await(hazard, deadline)

    def _needs_fence(self, hazard: Hazard) -> bool:
        in_memory = hazard.before.memory == GLOBAL or not self._target.memories[hazard.before.memory].private
        return in_memory and self._engine(hazard.after).side_door and not self._engine(hazard.before).side_door

    def _hand_over(self, hazard: Hazard) -> list[Edge]:
        time = self._start(hazard)
        if self._engine(hazard.before).finish is Finish.GROUP:
            # With a slot to spare, a trip frees the previous trip's, and so keeps one group in flight.
            lag = int(hazard.distance > 1 and self._steps[hazard.source].statement is not None)
            soonest = Time(lag, Place(time.place.gap, AWAIT))
            latest = Time(lag, Place(len(self._steps) if hazard.distance else hazard.dest, AWAIT))
            time = self._awaited(hazard, soonest if lag else latest) or self._add_await(hazard, soonest)
        if self._needs_fence(hazard):
            self.plan.fences.setdefault(self._target.elementwise_engine, set()).add(time.place.gap)
        signal, distance = Place(time.place.gap, max(SIGNAL, time.place.phase + 1)), hazard.distance - time.run
        edges = []
        for source, dest in pairwise(
            route(self._ends_on(hazard.before), self._engine(hazard.after).stream, self._target)
        ):
            same_gap = signal.gap == hazard.dest and not distance
            wait = Place(hazard.dest, max(WAIT, signal.phase + 1) if same_gap else WAIT)
            edges.append(Edge(source, dest, signal, wait, distance))
            signal, distance = Place(wait.gap, wait.phase + 1), 0
        return edges

    def _run_of(self, position: int) -> int:
        """The first of the neighbouring steps that have one engine."""
        while self._engine_at(position) is not None and self._engine_at(position - 1) == self._engine_at(position):
            position -= 1
        return position

    def _pass_tokens(self, wanted: list[Edge]) -> None:
        runs = {position: self._run_of(position) for position in range(-1, len(self._steps) + 1)}
        merged: dict[object, Edge] = {}
        for edge in wanted:
            # Neighbouring ops of one engine share a token, if their partners are neighbours too.
            sides = runs[edge.signal.gap - 1], runs[edge.wait.gap], edge.signal.phase, edge.wait.phase
            first = merged.setdefault((edge.source, edge.dest, edge.distance, *sides), edge)
            signal, wait = max(first.signal, edge.signal), min(first.wait, edge.wait)
            if edge.distance or signal < wait:
                first.signal, first.wait = signal, wait
            else:
                merged[edge] = edge
        edges = self.plan.edges
        for edge in sorted(merged.values(), key=lambda edge: (edge.distance, edge.wait, -edge.signal.gap)):
            if not self._is_implied(edge):
                edges.append(edge)
        for edge in reversed(list(edges)):
            if not edge.carriers and self._is_implied(edge):
                edges.remove(edge)
        for edge in edges:  # it grows: the way back is an edge too
            edge.slots = self._slots(edge) if self._repeats else 1

    def _is_implied(self, edge: Edge) -> bool:
        others = [other for other in self.plan.edges if other is not edge]
        end = Time(edge.distance, Place(edge.wait.gap, START) if edge.wait.phase == WAIT else edge.wait)
        return is_ordered(others, edge.source, Time(0, edge.signal), edge.dest, end, self._target)

    def _slots(self, edge: Edge) -> int:
        """Enough that a token has been taken before its turn to be set comes again."""
        back = arrivals(self.plan.edges, edge.dest, Time(0, edge.wait), self._target).get(edge.source)
        if back is None:
            after_wait = Place(edge.wait.gap, edge.wait.phase + 0.5)
            back = Time(1, Place(edge.signal.gap, edge.signal.phase - 0.5))
            self.plan.edges.append(Edge(edge.dest, edge.source, after_wait, back.place, 1))
        return max(edge.distance + back.next(edge.signal).run, 1)

    def _spread(self, hazard: Hazard, time: Time) -> tuple[str, Time, Time] | None:
        """The source is over for the worker that issued it. Others, and other ways into memory, must learn so.

        Adds the fence for that, and returns between which times which engine needs a barrier.
        """
        engine, memory = self._engine(hazard.before), hazard.before.memory
        if engine.finish in (Finish.TOKEN, Finish.IN_ORDER) or (
            memory != GLOBAL and self._target.memories[memory].private
        ):
            return None
        name = hazard.before.engine if engine.finish is Finish.BARRIER else self._target.elementwise_engine
        end = Time(hazard.distance, Place(hazard.dest, START))
        if self._needs_fence(hazard):
            time = self._first_of(self.plan.fences.setdefault(name, set()), FENCE, time, end)
        return name, time, end

    def _place_barriers(self, needs: list[tuple[str, Time, Time]]) -> None:
        def is_met(gaps: Iterable[int], start: Time, end: Time) -> bool:
            return any(start.next(Place(gap, BARRIER)) <= end for gap in gaps)

        open_needs: dict[str, list[tuple[Time, Time]]] = {}
        for name, start, end in dict.fromkeys(needs):
            stream = self._target.engines[name].stream
            if not is_ordered(self.plan.edges, stream, start, stream, end, self._target):
                open_needs.setdefault(name, []).append((start, end))
        for name, spans in open_needs.items():
            forced: list[int] = []  # within one run, in order of their ends: only the latest can still help
            for start, end in (span for span in spans if not span[1].run):
                if not is_met(forced[-1:], start, end):
                    forced.append(end.place.gap)
            around = [span for span in spans if span[1].run and not is_met(forced[:1] + forced[-1:], *span)]
            added: set[int] = set()
            for start, end in around:
                if not is_met((*forced, *added), start, end):
                    added.add(end.place.gap)
            for gap in sorted(added, reverse=True):
                if all(is_met((*forced, *added - {gap}), *span) for span in around):
                    added.remove(gap)
            self.plan.barriers[name] = {*forced, *added}

    def _first_of(self, gaps: set[int], phase: int, start: Time, end: Time) -> Time:
        """When the first of these comes, after adding one at `end` if none comes before."""
        first = min((start.next(Place(gap, phase)) for gap in gaps), default=None)
        if first is None or first > end:
            gaps.add(end.place.gap)
            return start.next(Place(end.place.gap, phase))
        return first

    def leaves_running(self, position: int, engine: str) -> bool:
        """Whether a step's groups can outlast the block."""
        start = Time(
            0, Place(next((gap for gap in self.plan.commits.get(engine, ()) if gap > position), position + 1), COMMIT)
        )
        if self._engine_at(position) is None:
            start = Time(0, Place(position + 1, COMMIT))
        return not any(
            start < (time := Time(0, Place(gap, AWAIT))) and wait.pending <= self._groups_between(engine, start, time)
            for gap, wait in self.plan.awaits.get(engine, {}).items()
        )

"""Chooses what orders the hazards of one block.

Between two streams it is a token. Within one it is a chain: a group wait if the source is asynchronous, a fence if
the destination uses the async proxy, and a barrier if another worker or a later instruction could overtake.
"""

from __future__ import annotations

from bisect import insort
from collections.abc import Hashable, Iterator
from itertools import pairwise

from tilemlir.analysis.hazards import Hazard, Touch
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.structure import owner_of
from tilemlir.dialects.tile import GemmOp, marks
from tilemlir.dialects.tile.clusters import ClusterBarrierOp
from tilemlir.dialects.tile.traits import TileAccess
from tilemlir.targets.description import GLOBAL, Finish
from tilemlir.transforms.insert_sync.plan import Await, BlockPlan, Chain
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
    route,
)
from tilemlir.transforms.insert_sync.tokens import Need, choose_tokens, give_slots


def fill_in(plan: BlockPlan, hazards: list[Hazard], *, repeats: bool) -> None:
    _Planner(plan, hazards).run(repeats)


def ending(plan: BlockPlan, position: int, touch: Touch) -> Hashable:
    """All that the planner asks of the inside of a hazard's source: what it does of each chain, and whom it tells."""
    if position not in plan.inner:
        return position  # a single op may end long after its step, so it is like no other
    workers = plan.target.elementwise_engine
    wait = ((AWAIT, touch.engine),) if plan.is_grouped(touch) else ()
    barrier = BARRIER, workers if wait else touch.engine
    chains = (*wait, barrier), (*wait, (FENCE, workers), barrier)
    told = frozenset((stream, time.run) for stream, time in plan.witnesses(position, touch))
    return *(plan.done_in_source(position, touch, chain) for chain in chains), told


class _Planner:
    def __init__(self, plan: BlockPlan, hazards: list[Hazard]) -> None:
        self._plan, self._target = plan, plan.target
        self._hazards = sorted(hazards, key=lambda hazard: (hazard.distance, hazard.dest, -hazard.source))
        self._engines = [step.touches[0].engine if step.statement and step.touches else None for step in plan.steps]
        # For each step, and then for the block's end: the first of the neighbouring steps that have its engine.
        self._runs = list(range(len(plan.steps) + 1))
        for position, (earlier, engine) in enumerate(pairwise(self._engines), 1):
            if engine is not None and engine == earlier:
                self._runs[position] = self._runs[position - 1]

    def run(self, repeats: bool) -> None:
        plan = self._plan
        self._place_commits()
        self._end_gemms_with_the_trip()
        self._carry_tokens()
        for position in plan.inner:
            for passage in plan.passages(position):
                plan.graph.add(passage)
        local = {h: self._chain(h) for h in self._hazards if plan.ends_on(h.before) == plan.stream_of(h.after)}
        times = {hazard: self._settle(hazard, chain, (AWAIT,)) for hazard, chain in local.items()}
        wanted = [item for hazard in self._hazards if hazard not in local for item in self._hand_over(hazard)]
        choose_tokens(plan, wanted, self._runs)
        if repeats:
            give_slots(plan)
        spans: dict[str, list[tuple[Time, Time]]] = {}
        for hazard, chain in local.items():
            time = self._settle(hazard, chain, (FENCE,), times[hazard])
            if chain and chain[-1][0] == BARRIER and not self._need(hazard, time).is_met(plan.graph):
                spans.setdefault(chain[-1][1], []).append((time, _end(hazard)))
        for engine, needed in spans.items():
            plan.events[BARRIER, engine] = _fewest_barriers(needed, self._holding_barriers(engine))

    def _holding_barriers(self, engine: str) -> list[int]:
        """The steps that always run and have a barrier inside them."""
        return [
            at
            for at, step in enumerate(self._plan.steps)
            if self._engines[at] == engine and isinstance(step.op, TileAccess) and step.op.holds_barrier
        ]

    def _finishing(self, finish: Finish) -> Iterator[tuple[int, str]]:
        """The steps that are one op of such an engine."""
        return (
            (at, name) for at, name in enumerate(self._engines) if name and self._target.engines[name].finish is finish
        )

    def _place_commits(self) -> None:
        """Gemms are waited for one by one; neighbouring copies together, unless one needs another."""
        dependent = {h.dest for h in self._hazards if not h.distance and h.source >= self._runs[h.dest]}
        for position, engine in self._finishing(Finish.GROUP):
            gaps, is_gemm = (
                self._plan.events.setdefault((COMMIT, engine), []),
                isinstance(self._plan.steps[position].statement, GemmOp),
            )
            if self._runs[position] < position and position not in dependent and not is_gemm:
                gaps.pop()
            gaps.append(position + 1)

    def _end_gemms_with_the_trip(self) -> None:
        """Such a wait comes whether or not a hazard needs it, so the hazards may as well count on it."""
        plan, loop = self._plan, owner_of(self._plan.block)
        if not isinstance(loop, Loop) or marks.SKEW.is_on(loop):
            return
        for engine, last in {name: position for position, name in self._finishing(Finish.GROUP)}.items():
            distances = {
                hazard.distance
                for hazard in self._hazards
                if hazard.source == last and self._is_private(hazard) and hazard.after.engine != engine
            }
            if self._target.engines[engine].ends_with_trip and distances and 0 not in distances:
                plan.add((AWAIT, engine), len(plan.steps))
                plan.awaits[engine, len(plan.steps)] = Await(0, False)

    def _carry_tokens(self) -> None:
        """A copy that sets a token is waited for in its own block, so to outer blocks it is simply over."""
        plan = self._plan
        needed = {hazard.source: hazard.dest for hazard in reversed(self._hazards) if not hazard.distance}
        for position, _ in self._finishing(Finish.TOKEN):
            wait, touch = Place(needed.get(position, len(plan.steps)), WAIT), plan.steps[position].touches[0]
            edge = plan.landings.get(position - 1)
            if edge is None or (edge.wait, edge.dest) != (wait, plan.ends_on(touch)):
                edge = Edge(plan.stream_of(touch), plan.ends_on(touch), Place(position, ARM), wait, 0)
                plan.edges.append(edge)
                plan.graph.add(edge)
            edge.carriers += 1
            plan.landings[position] = edge

    def _is_private(self, hazard: Hazard) -> bool:
        return hazard.before.memory != GLOBAL and self._target.memories[hazard.before.memory].private

    def _needs_fence(self, hazard: Hazard) -> bool:
        before, after = (self._target.engines[touch.engine] for touch in (hazard.before, hazard.after))
        memory = self._target.memories.get(hazard.before.memory)
        return after.async_proxy and not before.async_proxy and not (memory and (memory.private or memory.single_proxy))

    def _chain(self, hazard: Hazard, *, local: bool = True) -> Chain:
        """What this block must do for a hazard on the source's stream: all of it, less what the two steps do."""
        plan, before, after = self._plan, hazard.before, hazard.after
        finish, workers = self._target.engines[before.engine].finish, self._target.elementwise_engine
        chain = [(AWAIT, before.engine)] if finish is Finish.GROUP else []
        chain += [(FENCE, workers)] if self._needs_fence(hazard) else []
        same_worker = before.root is after.root and before.owner is not None and before.owner == after.owner
        source, dest = (isinstance(plan.steps[at].op, ClusterBarrierOp) for at in (hazard.source, hazard.dest))
        in_order = same_worker or dest or (source and not chain) or self._is_private(hazard)
        if local and finish in (Finish.GROUP, Finish.BARRIER) and not in_order:
            chain.append((BARRIER, before.engine if finish is Finish.BARRIER else workers))
        rest = tuple(chain[plan.done_in_source(hazard.source, before, tuple(chain)) :])
        return rest[: len(rest) - plan.done_in_dest(hazard.dest, after, rest)] if local else rest

    def _settle(self, hazard: Hazard, chain: Chain, phases: tuple[int, ...], time: Time | None = None) -> Time:
        """When the chain's events of these phases have come. One that is missing is added as late as can be."""
        time, end = time or self._plan.issued(hazard.source, hazard.before), _end(hazard)
        for event in chain:
            if event[0] in phases:
                latest = Time(end.run, Place(hazard.dest, event[0]))
                time = self._plan.next_event(event, time, end, hazard.before) or self._add(hazard, event, time, latest)
        return time

    def _add(self, hazard: Hazard, event: tuple[int, str], start: Time, time: Time) -> Time:
        phase, engine = event
        self._plan.add(event, time.place.gap)
        if phase != AWAIT:
            return start.next(time.place)
        pending = self._plan.groups_between(engine, start, time)
        wait = self._plan.awaits.setdefault((engine, time.place.gap), Await(pending, False))
        wait.pending = min(wait.pending, pending)
        wait.landed |= hazard.before.memory == GLOBAL
        return time

    def _need(self, hazard: Hazard, time: Time) -> Need:
        plan, end = self._plan, _end(hazard)
        # A token within the source's step may have left before the fence.
        witnesses = [] if self._needs_fence(hazard) else plan.witnesses(hazard.source, hazard.before)
        gates = (plan.stream_of(hazard.after), *plan.gates(hazard.dest, hazard.after))
        return Need(((plan.ends_on(hazard.before), time), *witnesses), tuple((gate, end) for gate in gates))

    def _hand_over(self, hazard: Hazard) -> Iterator[tuple[Edge, Need]]:
        """The source is settled as early as can be, since another stream is waiting for it."""
        plan, time = self._plan, self._plan.issued(hazard.source, hazard.before)
        for event in self._chain(hazard, local=False):
            if event[0] == FENCE:
                time = self._add(hazard, event, time, Time(time.run, Place(time.place.gap, FENCE)))
                continue
            # With a slot to spare, a trip frees the previous trip's, and so keeps one group in flight.
            lag = int(hazard.distance > 1 and hazard.source not in plan.inner)
            soonest = Time(lag, Place(time.place.gap, AWAIT))
            latest = soonest if lag else Time(0, Place(len(plan.steps) if hazard.distance else hazard.dest, AWAIT))
            time = plan.next_event(event, time, latest, hazard.before) or self._add(hazard, event, time, soonest)
        need = self._need(hazard, time)
        signal, distance = Place(time.place.gap, max(SIGNAL, time.place.phase + 1)), hazard.distance - time.run
        for source, dest in pairwise(route(plan.ends_on(hazard.before), plan.stream_of(hazard.after), self._target)):
            same_gap = signal.gap == hazard.dest and not distance
            wait = Place(hazard.dest, max(WAIT, signal.phase + 1) if same_gap else WAIT)
            yield Edge(source, dest, signal, wait, distance), need
            signal, distance = Place(wait.gap, wait.phase + 1), 0


def _end(hazard: Hazard) -> Time:
    return Time(hazard.distance, Place(hazard.dest, START))


def _fewest_barriers(spans: list[tuple[Time, Time]], holders: list[int]) -> list[int]:
    """Gaps that put a barrier in each span. The spans come in the order of their ends."""

    def is_met(gaps: list[int], start: Time, end: Time) -> bool:
        firsts = start.next_of(gaps, BARRIER), start.next_of(holders, ARM)
        return any(first is not None and first <= end for first in firsts)

    gaps: list[int] = []
    for start, end in spans:
        if not is_met(gaps, start, end):
            insort(gaps, end.place.gap)
    # One that was added for a near hazard may be spare once those of later runs are there.
    around = [span for span in spans if span[1].run]
    for gap in sorted(set(gaps) - {end.place.gap for _, end in spans if not end.run}, reverse=True):
        fewer = [other for other in gaps if other != gap]
        if all(is_met(fewer, *span) for span in around):
            gaps = fewer
    return gaps

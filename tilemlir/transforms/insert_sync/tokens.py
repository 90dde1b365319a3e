"""Chooses the fewest tokens that order a block's streams, and gives each enough slots."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilemlir.transforms.insert_sync.plan import BlockPlan
from tilemlir.transforms.insert_sync.timeline import START, WAIT, Edge, Moment, Place, Time, TokenGraph


@dataclass(frozen=True)
class Need:
    """One of `starts` must come before one of `ends`. The first of each is the touch itself."""

    starts: tuple[Moment, ...]
    ends: tuple[Moment, ...]

    def is_met(self, graph: TokenGraph) -> bool:
        for first, start in enumerate(self.starts):
            for last, end in enumerate(self.ends):
                # A stream does not order its own work, but it keeps what a token has told it.
                if ((first or last) and start[0] == end[0] and start[1] <= end[1]) or graph.orders(start, end):
                    return True
        return False


def choose_tokens(plan: BlockPlan, wanted: Sequence[tuple[Edge, Need]], runs: Sequence[int]) -> None:
    """`runs` gives each step the first of the neighbouring steps that have its engine."""
    graph, serves = plan.graph, _merge(wanted, runs)
    for side in (0, 1) if plan.scarce else ():
        serves = _merge_further(plan, serves, runs, side)
    for edge in sorted(serves, key=lambda edge: (edge.distance, edge.wait, -edge.signal.gap)):
        if not _is_implied(edge, graph) and not all(need.is_met(graph) for need in serves[edge]):
            plan.edges.append(edge)
            graph.add(edge)
    for edge in reversed([edge for edge in plan.edges if edge in serves]):
        graph.remove(edge)
        spare = all(need.is_met(graph) for need in serves[edge]) and all(need.is_met(graph) for _, need in wanted)
        if _is_implied(edge, graph) or spare:
            plan.edges.remove(edge)
        else:
            graph.add(edge)
    scarce = [edge for edge in plan.edges if edge in serves and _is_scarce(plan, edge, between_roles=True)]
    for edge in sorted(scarce, key=lambda edge: -edge.distance):
        _ride_along(plan, edge, [need for _, need in wanted])


def _is_scarce(plan: BlockPlan, edge: Edge, *, between_roles: bool) -> bool:
    roles = {plan.target.role_of_stream(end) for end in (edge.source, edge.dest)}
    return plan.target.pool(edge.source, edge.dest) in plan.scarce and (len(roles) > 1) == between_roles


def _ride_along(plan: BlockPlan, edge: Edge, needs: Sequence[Need]) -> None:
    """Gives up `edge` if another of its pool can take its news along, once a token of a pool with room has fed it.

    A trip's own tokens often do that, but not through a loop or a branch that may not run.
    """
    graph, pool = plan.graph, plan.target.pool
    plan.edges.remove(edge)
    graph.remove(edge)
    if all(need.is_met(graph) for need in needs):
        return
    used = Counter(pool(other.source, other.dest) for other in plan.edges)
    for feeder in sorted(_feeders(plan, edge), key=lambda new: (-new.distance, used[pool(new.source, new.dest)])):
        graph.add(feeder)
        if all(need.is_met(graph) for need in needs):
            plan.edges.append(feeder)
            return
        graph.remove(feeder)
    plan.edges.append(edge)
    graph.add(edge)


def _feeders(plan: BlockPlan, edge: Edge) -> Iterator[Edge]:
    """From each stream that hears of `edge`'s signal, to the last signal of each token that comes before its wait."""
    graph, target, sent = plan.graph, plan.target, Time(0, edge.signal)
    heard = {
        stream: Time(time.run, Place(time.place.gap, time.place.phase + 0.25))
        for stream, time in graph.arrivals(edge.source, sent).items()
    }
    for other in plan.edges:
        if not _is_scarce(plan, other, between_roles=True) or other.carriers:
            continue
        wait = Place(other.signal.gap, other.signal.phase - 0.25)
        runs = [run for run in range(edge.distance + 1) if graph.orders((other.source, Time(run, wait)), _end(edge))]
        for stream, time in {**heard, edge.source: sent}.items() if runs else ():
            link = target.link(stream, other.source)
            if link and link.pool not in plan.scarce and time < Time(runs[-1], wait):
                yield Edge(stream, other.source, time.place, wait, runs[-1] - time.run)


def _merge(wanted: Sequence[tuple[Edge, Need]], runs: Sequence[int]) -> dict[Edge, list[Need]]:
    """Neighbouring ops of one engine share a token, if their partners are neighbours too."""
    shared: dict[object, Edge] = {}
    serves: dict[Edge, list[Need]] = {}
    for edge, need in wanted:
        sides = runs[edge.signal.gap - 1], runs[edge.wait.gap], edge.signal.phase, edge.wait.phase
        first = shared.setdefault((edge.source, edge.dest, edge.distance, *sides), edge)
        serves.setdefault(_joined(first, edge), []).append(need)
    return serves


def _merge_further(
    plan: BlockPlan, serves: dict[Edge, list[Need]], runs: Sequence[int], side: int
) -> dict[Edge, list[Need]]:
    """Where a role's own tokens are scarce, neighbours on one side share one wherever their partners stand."""
    shared: dict[object, Edge] = {}
    merged: dict[Edge, list[Need]] = {}
    for edge, needs in serves.items():
        key = edge.source, edge.dest, edge.distance, runs[(edge.signal.gap - 1, edge.wait.gap)[side]]
        first = shared.setdefault(key, edge) if _is_scarce(plan, edge, between_roles=False) else edge
        merged.setdefault(_joined(first, edge), []).extend(needs)
    return merged


def _joined(first: Edge, edge: Edge) -> Edge:
    """`first`, widened to serve for both, if its signal then still comes before its wait. Otherwise `edge`."""
    signal, wait = max(first.signal, edge.signal), min(first.wait, edge.wait)
    if not edge.distance and signal >= wait:
        return edge
    first.signal, first.wait = signal, wait
    return first


def _end(edge: Edge) -> Moment:
    return edge.dest, Time(edge.distance, Place(edge.wait.gap, START) if edge.wait.phase == WAIT else edge.wait)


def _is_implied(edge: Edge, graph: TokenGraph) -> bool:
    return graph.orders((edge.source, Time(0, edge.signal)), _end(edge))


def give_slots(plan: BlockPlan) -> None:
    """A token must have been taken before its turn to be set comes again, so each needs a way back."""
    for edge in plan.edges:  # the list grows: the way back is an edge too
        if edge.source not in plan.graph.arrivals(edge.dest, Time(0, edge.wait)):
            after_wait, before_signal = (
                Place(at.gap, at.phase + step) for at, step in ((edge.wait, 0.5), (edge.signal, -0.5))
            )
            plan.edges.append(Edge(edge.dest, edge.source, after_wait, before_signal, 1))
            plan.graph.add(plan.edges[-1])
    for edge in plan.edges:
        back = plan.graph.arrivals(edge.dest, Time(0, edge.wait))[edge.source]
        edge.slots = max(edge.distance + back.next(edge.signal).run, 1)

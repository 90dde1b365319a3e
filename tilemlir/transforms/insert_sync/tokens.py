"""Chooses the fewest tokens that order a block's streams, and gives each enough slots."""

from __future__ import annotations

from collections.abc import Sequence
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


def _merge(wanted: Sequence[tuple[Edge, Need]], runs: Sequence[int]) -> dict[Edge, list[Need]]:
    """Neighbouring ops of one engine share a token, if their partners are neighbours too."""
    shared: dict[object, Edge] = {}
    serves: dict[Edge, list[Need]] = {}
    for edge, need in wanted:
        sides = runs[edge.signal.gap - 1], runs[edge.wait.gap], edge.signal.phase, edge.wait.phase
        first = shared.setdefault((edge.source, edge.dest, edge.distance, *sides), edge)
        signal, wait = max(first.signal, edge.signal), min(first.wait, edge.wait)
        if edge.distance or signal < wait:
            first.signal, first.wait, edge = signal, wait, first
        serves.setdefault(edge, []).append(need)
    return serves


def _is_implied(edge: Edge, graph: TokenGraph) -> bool:
    end = Time(edge.distance, Place(edge.wait.gap, START) if edge.wait.phase == WAIT else edge.wait)
    return graph.orders((edge.source, Time(0, edge.signal)), (edge.dest, end))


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

"""Chooses how many workers a launch has, and for each gemm a matrix unit and the grid of warps that share its result.

A unit offers a few layouts for an accumulator, and a few more with the operands swapped, as C^T = B^T A^T. Accumulators
that elementwise work ties together must agree, so each group of them is searched as a whole. For attention with 64 rows
and two warpgroups, both accumulators split their columns: each row's maximum then crosses the warpgroups, and the
probabilities reach the second gemm through shared memory, but no warp repeats another's work.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from operator import add
from typing import NamedTuple

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import memory_of, root_of, users
from tilemlir.analysis.axes import Axes
from tilemlir.analysis.gemms import best_unit, depth_dims
from tilemlir.analysis.memory import lifetime, positions
from tilemlir.analysis.structure import enclosing_loops
from tilemlir.dialects.tile import AllocOp, BufType, CopyOp, FillOp, GemmOp, LaunchOp, element_type_of, shape_of
from tilemlir.dialects.tile.layout import Layout
from tilemlir.dialects.tile.threads import ThreadsOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.targets.description import GemmFacts, MatrixUnit, Target, Usage, Workers

_TRIPS = 16
"""What a loop is taken to multiply a gemm's work by."""
_MOST_STEPS = 400
"""For one group. Attention's backward pass takes under 20; past the bound, the best plan so far stands."""
_MOST_FOLDED = 8
"""Swapped, a worker holds a part of many rows. Beyond this many, their shuffles and registers outweigh the unit."""
_ROW_REGISTERS = 16
"""What the results of reductions are taken to need beside the accumulators."""
_BUSY_WARPS = 4
"""A core issues for this many at once, so one of them that repeats another's work delays nothing."""


class _Cost(NamedTuple):
    """The earlier field decides."""

    passed_over: int = 0
    """The work of gemms that a faster unit could take as they are written."""
    conflicts: int = 0
    """Fragments that must pass through memory to change their layout."""
    repeated: int = 0
    """The work that warps do again, where a result has too few atoms for them all."""
    slower: int = 0
    """The work of gemms on a slower unit."""
    swapped: int = 0
    crossings: int = 0
    """Steps between warps: in reductions, and to feed an operand that cannot stay in registers."""
    traffic: int = 0

    def plus(self, other: _Cost) -> _Cost:
        return _Cost(*map(add, self, other))


@dataclass(frozen=True)
class Grid:
    """One way to run the gemms of an accumulator."""

    units: dict[GemmOp, MatrixUnit]
    layout: Layout
    swapped: bool
    scope: str
    cost: _Cost


@dataclass(eq=False)
class _Accumulator:
    tile: SSAValue
    shape: tuple[int, ...]
    """Less than the tile's, if its gemms write slices."""
    life: range
    gemms: list[GemmOp]
    work: int = 0


@dataclass(frozen=True)
class GemmPlan:
    workers: int
    grids: dict[GemmOp, Grid]
    fed_in_place: set[GemmOp]
    """Those that can take their left operand in the registers where it is computed."""
    axes: Axes

    def lies_swapped(self, tile: SSAValue) -> bool:
        """Whether a fragment will lie as the result of a swapped gemm does, with no neighbours along its rows."""
        return len(shape_of(tile)) == 2 and any(
            grid.swapped and self.axes.of(tile, 1) == self.axes.of(root_of(gemm.c), 1)
            for gemm, grid in self.grids.items()
        )


def plan_gemms(launch: LaunchOp, facts: dict[GemmOp, GemmFacts], target: Target) -> GemmPlan | None:
    """None if the chip has no workers, or no gemm fits a matrix unit."""
    usable = {gemm: each for gemm, each in facts.items() if best_unit(each, target) is not None}
    if not usable or target.workers is None:
        return None
    hint = launch.threads.value.data if isinstance(launch.threads, IntegerAttr) else None
    return _Planner(launch, usable, target, target.workers).plan(hint)


_Chosen = dict[_Accumulator, Grid]


class _Planner:
    def __init__(self, launch: LaunchOp, facts: dict[GemmOp, GemmFacts], target: Target, workers: Workers) -> None:
        self._facts, self._target, self._workers, self._axes = facts, target, workers, Axes(launch)
        self._work = {gemm: math.prod(gemm.mnk) * _TRIPS ** len(enclosing_loops(gemm)) for gemm in facts}
        self._least = max((op.count for op in ops_of(launch, ThreadsOp)), default=0)
        """Code for each thread needs the threads that it names."""
        spans = positions(launch)
        found: dict[tuple[SSAValue, tuple[int, ...]], _Accumulator] = {}
        for gemm in facts:
            tile, shape = root_of(gemm.c), shape_of(gemm.c)
            assert isinstance(tile.owner, AllocOp)
            accumulator = found.setdefault((tile, shape), _Accumulator(tile, shape, lifetime(tile.owner, spans), []))
            accumulator.gemms.append(gemm)
            accumulator.work += self._work[gemm]
        # Where a unit's memory is short, those with the most work for their size have the first pick.
        self._all = sorted(found.values(), key=lambda each: -each.work / math.prod(each.shape))
        self._groups = self._group()

    def plan(self, wanted: int | None) -> GemmPlan:
        total = sum(self._work.values())

        def merit(count: int, chosen: _Chosen) -> tuple[int, ...]:
            grids = chosen.values()
            engines = [(unit.engine, self._facts[gemm]) for grid in grids for gemm, unit in grid.units.items()]
            repeated = sum(grid.cost.repeated for grid in grids) * (count > _BUSY_WARPS * self._workers.warp)
            return (
                count < self._least,
                sum(grid.cost.slower for grid in grids),
                self._spills(count, chosen),
                8 * repeated > total,
                abs(count - (wanted or self._workers.count(engines, 0, None))),
                -count,
            )

        plans = {count: chosen for count in self._workers.counts if (chosen := self._choose(count))}
        if all(self._spills(*each) for each in plans.items()):
            # A unit's own memory spares the most registers if it holds the sums that are only copied out at the end.
            apart = [each for each in self._all if _is_only_copied(each) and _outlives_a_loop(each)]
            others = {count: chosen for count in plans if apart and (chosen := self._choose(count, apart))}
            plans = {count: chosen for count, chosen in others.items() if not self._spills(count, chosen)} or plans
        count, chosen = min(plans.items(), key=lambda item: merit(*item))
        grids = {gemm: grid for accumulator, grid in chosen.items() for gemm in accumulator.gemms}
        in_place = {gemm for gemm, grid in grids.items() if self._fed_in_place(gemm, grid, chosen)}
        return GemmPlan(count, grids, in_place, self._axes)

    def _spills(self, count: int, chosen: _Chosen) -> bool:
        return self._registers(chosen) > self._workers.registers(count)

    def _group(self) -> list[list[_Accumulator]]:
        groups: list[tuple[set[object], list[_Accumulator]]] = []
        for accumulator in self._all:
            tiles = [accumulator.tile, *(gemm.a for gemm in accumulator.gemms if memory_of(gemm.a) == "fragment")]
            keys: set[object] = {self._axes.of(tile, dim) for tile in tiles for dim in (0, 1)}
            tied = [group for group in groups if group[0] & keys]
            groups = [group for group in groups if group not in tied]
            members = [*(member for _, others in tied for member in others), accumulator]
            groups.append((keys.union(*(others for others, _ in tied)), members))
        return sorted((members for _, members in groups), key=lambda members: self._all.index(members[0]))

    def _choose(self, count: int, apart: Sequence[_Accumulator] = ()) -> _Chosen:
        """Empty if this many workers cannot run every gemm, with the accumulators in `apart` kept out of registers."""
        chosen: _Chosen = {}
        for group in sorted(self._groups, key=lambda group: set(group).isdisjoint(apart)):
            options = [sorted(self._grids(member, count), key=lambda grid: grid.cost) for member in group]
            for member, grids in zip(group, options, strict=True):
                grids[:] = [grid for grid in grids if member not in apart or grid.scope != "fragment"]
            if not all(options) or not (chosen := self._search(group, options, chosen)):
                return {}
        return chosen

    def _search(self, group: list[_Accumulator], options: list[list[Grid]], settled: _Chosen) -> _Chosen:
        """Branch and bound. Each accumulator's own best is tried first."""
        least = [_Cost()]
        for grids in reversed(options):
            least.insert(0, least[0].plus(grids[0].cost))
        best: tuple[_Cost, _Chosen] | None = None
        steps = 0

        def extend(at: int, cost: _Cost, chosen: _Chosen) -> None:
            nonlocal best, steps
            if best is not None and (cost.plus(least[at]) >= best[0] or steps > _MOST_STEPS):
                return
            steps += 1
            if at == len(group):
                best = cost, chosen
                return
            for grid in options[at]:
                if best is not None and cost.plus(grid.cost).plus(least[at + 1]) >= best[0]:
                    break
                if self._fits(more := {**chosen, group[at]: grid}, group[at]):
                    extend(at + 1, cost.plus(grid.cost).plus(self._friction(group[at], grid, chosen)), more)

        extend(0, _Cost(), settled)
        return best[1] if best else {}

    def _grids(self, accumulator: _Accumulator, count: int) -> Iterator[Grid]:
        every, gemms = self._target.matrix_units, accumulator.gemms
        as_written: list[int] | None = None
        for swapped, (rank, lead) in product((False, True), enumerate(every)):
            facts = [self._facts[gemm].swapped() if swapped else self._facts[gemm] for gemm in gemms]
            # A gemm that the unit cannot do goes to a later one that accumulates in the same memory.
            alike = [unit for unit in every[rank:] if unit.scopes[2] == lead.scopes[2]]
            units = [next((unit for unit in alike if unit.rule(each) is None), None) for each in facts]
            if lead not in units or None in units:
                continue
            offers = [unit.grids(each, count) for unit, each in zip(units, facts, strict=True) if unit is lead]
            layouts = [layout for layout in offers[0] if all(layout in others for others in offers[1:])]
            ranks = [every.index(unit) for unit in units if unit is not None]
            as_written = as_written or (ranks if layouts and not swapped else None)
            work = [self._work[gemm] for gemm in gemms]
            shared = _Cost(
                passed_over=sum(
                    each for each, own, best in zip(work, ranks, as_written or ranks, strict=True) if own > best
                ),
                slower=sum(each * own for each, own in zip(work, ranks, strict=True)),
                swapped=swapped,
            )
            for place, offer in enumerate(layouts):
                layout = offer.transposed(swapped)
                own = self._own_cost(accumulator, layout, swapped, count)._replace(traffic=place)
                taken = {gemm: every[at] for gemm, at in zip(gemms, ranks, strict=True)}
                yield Grid(taken, layout, swapped, lead.scopes[2], shared.plus(own))

    def _own_cost(self, accumulator: _Accumulator, layout: Layout, swapped: bool, count: int) -> _Cost:
        rows, columns = (self._axes.of(accumulator.tile, dim) for dim in (0, 1))
        folds = [self._axes.folded.count(axis) for axis in (rows, columns)]
        crossings = sum(times * (layout.warps_along(dim, self._workers.warp) - 1) for dim, times in enumerate(folds))
        crossings += sum(
            memory_of(gemm.a) == "fragment" and (swapped or self._left_operand(gemm, layout) is None)
            for gemm in accumulator.gemms
        )
        conflicts = int(columns in self._axes.sliced and layout.dims[1][0].worker)
        conflicts += swapped and folds[1] > 0 and layout.project([0]).span > _MOST_FOLDED
        return _Cost(
            conflicts=conflicts, repeated=accumulator.work * (count // layout.workers - 1), crossings=crossings
        )

    def _friction(self, accumulator: _Accumulator, grid: Grid, chosen: _Chosen) -> _Cost:
        """What it costs to stand beside those that are already chosen."""
        conflicts = crossings = 0
        for other, theirs in chosen.items():
            conflicts += self._disagreements(accumulator.tile, grid.layout, other, theirs)
            for fed, own, feeder in ((accumulator, grid, {other: theirs}), (other, theirs, {accumulator: grid})):
                crossings += sum(
                    self._fed_in_place(gemm, own, {}) and not self._fed_in_place(gemm, own, feeder)
                    for gemm in fed.gemms
                )
        return _Cost(conflicts=conflicts, crossings=crossings)

    def _disagreements(self, tile: SSAValue, layout: Layout, other: _Accumulator, theirs: Grid) -> int:
        return sum(
            self._axes.of(tile, dim) == self._axes.of(other.tile, their_dim)
            and not layout.project([dim]).same_owners(theirs.layout.project([their_dim]))
            for dim, their_dim in product((0, 1), repeat=2)
        )

    def _left_operand(self, gemm: GemmOp, accumulator: Layout) -> Layout | None:
        return self._workers.left_operand(accumulator, self._facts[gemm]) if depth_dims(gemm)[0] else None

    def _fed_in_place(self, gemm: GemmOp, grid: Grid, chosen: _Chosen) -> bool:
        if memory_of(gemm.a) != "fragment" or grid.swapped or (left := self._left_operand(gemm, grid.layout)) is None:
            return False
        return not any(self._disagreements(gemm.a, left, other, theirs) for other, theirs in chosen.items())

    def _fits(self, chosen: _Chosen, new: _Accumulator) -> bool:
        """Whether the unit's own memory has room. The slices of one tile all accumulate in one memory."""
        scope = chosen[new].scope
        if any(other.tile is new.tile and grid.scope != scope for other, grid in chosen.items()):
            return False
        if (capacity := self._target.memories[scope].capacity) is None:
            return True
        sizes = []
        for accumulator, grid in chosen.items():
            tile = BufType(accumulator.shape, element_type_of(accumulator.tile), scope)
            layout = self._target.memory_layout(tile, Usage(frozenset(), swapped=grid.swapped))
            sizes.append((accumulator.life, layout.span * tile.element_bytes * (grid.scope == scope)))
        feeds = [(unit.scales, self._facts[gemm]) for grid in chosen.values() for gemm, unit in grid.units.items()]
        scales = max((feed.room(facts) for feed, facts in feeds if feed and feed.scope == scope), default=0)
        return _peak(sizes) + scales <= capacity

    def _registers(self, chosen: _Chosen) -> int:
        """Of one worker. An accumulator that stays in the unit's own memory needs them only as it is copied out."""

        def stays(accumulator: _Accumulator, grid: Grid) -> bool:
            return _is_only_copied(accumulator) and not self._target.memories[grid.scope].private

        held = _peak([(each.life, grid.layout.span) for each, grid in chosen.items() if not stays(each, grid)])
        held += _ROW_REGISTERS * bool(self._axes.folded)
        return max(held, *(grid.layout.span for grid in chosen.values()))


def _is_only_copied(accumulator: _Accumulator) -> bool:
    return all(isinstance(op, GemmOp | FillOp | CopyOp) for op in users(accumulator.tile))


def _outlives_a_loop(accumulator: _Accumulator) -> bool:
    return any(gemm.parent is not accumulator.tile.owner.parent for gemm in accumulator.gemms)


def _peak(sizes: Sequence[tuple[range, int]]) -> int:
    return max((sum(size for life, size in sizes if start.start in life) for start, _ in sizes), default=0)

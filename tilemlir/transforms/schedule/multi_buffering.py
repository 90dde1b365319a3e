"""How many buffers each streamed tile gets: as many as help, less what memory and tokens cannot hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby, pairwise

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, users, written_memrefs
from tilemlir.analysis.costs import timings_of
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.memory import (
    LiveAllocation,
    Sharing,
    arrange,
    extent,
    least_extent,
    live_allocations,
    pack,
    positions,
    sharings,
)
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import (
    ancestor_in,
    block_of,
    enclosing_loops,
    engine_of,
    engines_under,
    in_order,
    owner_of,
)
from tilemlir.diagnostics import collect_remarks, remark
from tilemlir.dialects.tile import STAGES_HINT, AllocOp, LaunchOp, marks
from tilemlir.targets.description import GLOBAL, Finish, Target
from tilemlir.transforms.schedule.cost_model import buffers_to_feed, buffers_to_hide
from tilemlir.transforms.schedule.stages import early_loads, needs_prefetch
from tilemlir.transforms.views import allocs

_MOST_BUFFERS, _MOST_UNHINTED, _MOST_FOR_A_PRODUCER = 16, 4, 8


@dataclass
class _Ring:
    """Tiles of one block and one memory that are streamed together, and so keep the same number of buffers."""

    scope: str
    depth: int
    buffers: int
    hinted: Loop | None
    tiles: list[AllocOp] = field(default_factory=list)
    handovers: set[tuple[str, object]] = field(default_factory=set)
    """Each token pool that it draws on, with a key that is equal for tiles that can share tokens."""
    limit: str = f"the compiler keeps from 1 to {_MOST_BUFFERS}"
    """Why it has no more buffers."""
    least: int = 1
    """The stages of its loop need this many."""
    round_trip: int = 0
    """If not 0: with this many buffers, the other role's answer already says that a slot is free."""
    ways_back: set[tuple[str, object]] = field(default_factory=set)

    def tokens(self, handover: tuple[str, object]) -> int:
        return 0 if handover in self.ways_back and 0 < self.round_trip <= self.buffers else self.buffers


def fits_at_all(launch: LaunchOp, target: Target) -> bool:
    capacities = {scope: memory.capacity for scope, memory in target.memories.items()}
    return all(
        (capacity := capacities[scope]) is None or extent(pack(tiles, {}, thrifty=True)) <= capacity
        for scope, tiles in live_allocations(launch, target).items()
    )


def choose_buffer_counts(launch: LaunchOp, target: Target, persistent: bool) -> None:
    rings = _rings(launch, target, persistent)
    _fit_memories(rings, launch, target, persistent)
    _fit_tokens(rings, target)
    for tile, buffers in _buffers(rings).items():
        marks.VERSIONS.set(tile, buffers if buffers > 1 else None)
    _report_unmet_hints(rings, launch)


class Trials:
    """Tries other stages for a launch's loops than those that it has at first."""

    def __init__(self, launch: LaunchOp, target: Target, persistent: bool) -> None:
        self._launch, self._target, self._persistent = launch, target, persistent
        self._crowded = self._overfull({}, set())
        """The memories in which busy tiles must take turns in each trip anyway."""
        rings = self._wishes()
        _fit_memories(rings, launch, target, persistent)
        _fit_tokens(rings, target)
        self._hinted = _buffers([ring for ring in rings if ring.hinted])
        """How nearly the hints are met at first."""

    def _wishes(self) -> list[_Ring]:
        with collect_remarks():
            return _rings(self._launch, self._target, self._persistent)

    def _overfull(self, buffers: dict[AllocOp, int], crowded: set[str]) -> set[str]:
        def needed(scope: str, tiles: list[LiveAllocation]) -> int:
            return extent(arrange(tiles, buffers, Sharing.ALWAYS if scope in crowded else Sharing.BETWEEN_LOOPS))

        room = {scope: memory.capacity or math.inf for scope, memory in self._target.memories.items()}
        return {
            at for at, tiles in live_allocations(self._launch, self._target).items() if needed(at, tiles) > room[at]
        }

    def buffers(self) -> dict[SSAValue, int] | None:
        """Those that the tiles would get; None if the stages as they stand break a hint or do not fit."""
        rings = self._wishes()
        if any(ring.hinted and ring.least > STAGES_HINT.of(ring.hinted) for ring in rings):
            return None
        if self._overfull({tile: ring.least for ring in rings for tile in ring.tiles}, self._crowded):
            return None
        _fit_memories(rings, self._launch, self._target, self._persistent)
        if any(ring.least > 1 for ring in _fit_tokens(rings, self._target)):
            return None
        found = _buffers(rings)
        if any(found[tile] < buffers for tile, buffers in self._hinted.items()):
            return None
        return {tile.result: buffers for tile, buffers in found.items()}


def handed_over(op: Operation, target: Target) -> list[AllocOp]:
    """The tiles under `op` that several roles use."""

    def roles(alloc: AllocOp) -> set[str]:
        return {target.engines[name].role for user in users(alloc.result) if (name := engine_of(user))}

    return [alloc for alloc in allocs(op) if len(roles(alloc)) > 1]


def _shrink(candidates: list[_Ring], reason: str) -> _Ring | None:
    """Hints give way last, and of equal rings the one that turns least often."""
    ring = max(candidates, key=lambda ring: (ring.hinted is None, ring.buffers, -ring.depth), default=None)
    if ring is not None:
        ring.buffers, ring.limit = ring.buffers - 1, reason
    return ring


def _fit_memories(rings: list[_Ring], launch: LaunchOp, target: Target, persistent: bool) -> None:
    spans = positions(launch)
    prefetched = {
        tile: spans[owner_of(block_of(tile))]
        for tile, buffers in _buffers(rings).items()
        if buffers > 1 and any(needs_prefetch(op, target) for op in users(tile.result))
    }

    def as_pipelined(tile: LiveAllocation, buffers: dict[AllocOp, int]) -> LiveAllocation:
        """A tile that is loaded trips ahead lives as long as its loop."""
        loop = prefetched.get(tile.alloc)
        return replace(tile, first=loop[0], last=loop[-1]) if loop and buffers[tile.alloc] > 1 else tile

    def bytes_needed(tiles: list[LiveAllocation], sharing: Sharing, capacity: int) -> int:
        """Or a lower bound, if that is too much already and no remark will quote it."""
        buffers = _buffers(rings)
        pipelined = [as_pipelined(tile, buffers) for tile in tiles]
        if sharing is not Sharing.ALWAYS and (least := least_extent(pipelined, buffers, sharing)) > capacity:
            return least
        return extent(arrange(pipelined, buffers, sharing))

    for scope, tiles in live_allocations(launch, target).items():
        if (capacity := target.memories[scope].capacity) is None:
            continue
        here = [ring for ring in rings if ring.scope == scope]
        deepest = max((ring.depth for ring in here), default=0)
        # Only a hint or the main loop's overlap is worth sharing bytes, and only a hint is worth a stall in each trip.
        for sharing in sharings(persistent):
            while (needed := bytes_needed(tiles, sharing, capacity)) > capacity:
                floors = [max(ring.least, 1 + (sharing is Sharing.NEVER and ring.depth == deepest)) for ring in here]
                free = [ring for ring, floor in zip(here, floors, strict=True) if ring.buffers > floor]
                free = [ring for ring in free if sharing is Sharing.ALWAYS or ring.hinted is None]
                if not _shrink(free, f"one more needs {needed} bytes of {scope}, which has {capacity}"):
                    break


def _fit_tokens(rings: list[_Ring], target: Target) -> list[_Ring]:
    """Returns the rings that draw on a pool which is still too small."""
    short: list[_Ring] = []
    sharers: dict[tuple[str, object], list[_Ring]] = {}
    for ring in rings:
        for handover in ring.handovers:
            sharers.setdefault(handover, []).append(ring)

    def tokens(pool: str, handovers: Iterable[tuple[str, object]]) -> dict[object, int]:
        return {each[1]: max(ring.tokens(each) for ring in sharers[each]) for each in handovers if each[0] == pool}

    for pool, size in target.tokens.items():
        drawing = [ring for ring in rings if any(pool == name for name, _ in ring.handovers)]
        taken = tokens(pool, sharers)
        while (needed := sum(taken.values())) > size:
            # Of equal rings, the one with the fewest tiles loses the least overlap.
            free = sorted((ring for ring in drawing if ring.buffers > ring.least), key=lambda ring: len(ring.tiles))
            if not (shrunk := _shrink(free, f"one more needs {needed} flags of {pool}, which has {size}")):
                short += drawing
                break
            taken.update(tokens(pool, shrunk.handovers))
    return short


def _report_unmet_hints(rings: list[_Ring], launch: LaunchOp) -> None:
    ranges = Ranges(launch)
    for loop in launch.walk():
        if not isinstance(loop, Loop) or not STAGES_HINT.is_on(loop):
            continue
        wanted = STAGES_HINT.of(loop)
        given = [(ring.buffers, ring.limit) for ring in rings if ring.hinted is loop]
        if not given and min(wanted, ranges.most_trips(loop)) > 1:
            given = [(1, "none of its copies can run a trip ahead")]
        for buffers, limit in given:
            if buffers != wanted:
                remark(loop, f"this loop has {buffers} stage{'s' * (buffers > 1)}, not {wanted}: {limit}")


def _buffers(rings: list[_Ring]) -> dict[AllocOp, int]:
    return {tile: ring.buffers for ring in rings for tile in ring.tiles}


def _rings(launch: LaunchOp, target: Target, persistent: bool) -> list[_Ring]:
    ranges, written = Ranges(launch), written_memrefs(launch)
    rings: dict[tuple[object, ...], _Ring] = {}
    runs: dict[Block, dict[Operation, int]] = {}
    carrying = {engine.stream for engine in target.engines.values() if engine.finish is Finish.TOKEN}
    lags, timings = cache(lambda owner: _lag(owner, target)), timings_of(target)

    @cache
    def hiding(loader: str, loop: Loop) -> int:
        if timings:
            return min(buffers_to_hide(loader, loop, ranges, target, timings), _MOST_UNHINTED)
        return min(buffers_to_feed(loader, loop, target), _MOST_FOR_A_PRODUCER)

    for alloc in allocs(launch):
        scope, home, uses = alloc.result.type.scope, block_of(alloc), users(alloc.result)
        using = set(uses)
        engines = dict.fromkeys(name for op in in_order(home, uses) for name in _engines_using(op, using))
        least = _least_buffers(alloc)
        if target.memories[scope].private or (len(engines) < 2 and least < 2) or marks.EXPOSED.is_on(alloc):
            continue
        loops = [loop for loop in enclosing_loops(alloc) if ranges.most_trips(loop) > 1]
        overlaps = bool(loops or persistent) and any(target.engines[name].asynchronous for name in engines)
        wish = _wish(alloc, loops, overlaps, written, hiding, target)
        if target.memories[scope].capacity is None and (lag := lags(owner_of(home))):
            wish.buffers = wish.round_trip = lag + 1
        wish.buffers, wish.least = max(wish.buffers, least), least
        # Tiles that cores hand over in different stages take flags of their own, so each can give up a buffer alone.
        crosses = timings and not wish.round_trip and len({target.engines[name].role for name in engines}) > 1
        stage = min(_staged_uses(alloc))[0] if crosses else 0
        key = home, scope, wish.buffers, wish.hinted is not None, 0 if wish.round_trip else least, stage
        ring = rings.setdefault(key, wish)
        ring.least = max(ring.least, least)
        ring.tiles.append(alloc)
        if home not in runs:
            runs[home] = _runs(home)
        holders = in_order(home, uses)
        first, last = holders[0], holders[-1]
        span = runs[home][first], runs[home][last], marks.STAGE.of(last) - marks.STAGE.of(first)
        for hop, pair in enumerate(pairwise(target.engines[name].stream for name in engines)):
            for link in filter(None, (target.link(*pair), target.link(*pair[::-1]))):
                # A copy that sets its own token shares it only with neighbours that are needed at the same step.
                way: object = alloc if link.source in carrying else (home, link, span)
                # A role's own tiles that are filled together can share tokens, wherever they are used.
                if not hop and len(set(map(target.role_of_stream, pair))) == 1:
                    way = home, link, span[0], span[2]
                ring.handovers.add((link.pool, way))
                # tile-insert-sync can let it ride on an answer's token, if the wait for that holds up the whole role.
                if link.source != pair[0] and link.stalls_role:
                    ring.ways_back.add((link.pool, way))
    return list(rings.values())


def _staged_uses(alloc: AllocOp) -> list[tuple[int, int]]:
    """The stage and the place in the body of each."""
    holders = (ancestor_in(block_of(alloc), op) for op in users(alloc.result))
    return [(marks.STAGE.of(op), marks.ORDER.of(op)) for op in holders]


def _least_buffers(alloc: AllocOp) -> int:
    """A slot's last use must come before the first use of its next turn."""
    uses = _staged_uses(alloc) or [(0, 0)]
    (first, first_place), (last, last_place) = min(uses), max(uses)
    return max(last - first + (last_place > first_place), 1)


def _lag(owner: Operation, target: Target) -> int:
    """The stages from the first hand-over between roles in a trip to the last."""
    if not isinstance(owner, scf.ForOp) or not any(marks.STAGE.is_on(op) for op in owner.body.block.ops):
        return 0
    tiles = (alloc for alloc in handed_over(owner, target) if alloc.parent_op() is owner)
    stages = [stage for alloc in tiles for stage, _ in _staged_uses(alloc)]
    return max(stages, default=0) - min(stages, default=0)


def _wish(
    alloc: AllocOp,
    loops: list[Loop],
    overlaps: bool,
    written: set[SSAValue],
    hiding: Callable[[str, Loop], int],
    target: Target,
) -> _Ring:
    """An empty ring of the size that would suit a tile. `loops` are those that repeat it, innermost first."""
    scope, uses = alloc.result.type.scope, users(alloc.result)
    rolled = [loop for loop in loops if not marks.UNROLL.is_on(loop)]
    in_main_loop = bool(rolled) and rolled[0] is loops[0]
    hinted = next((loop for loop in rolled if STAGES_HINT.is_on(loop)), None)
    hint = None if hinted is None else min(max(STAGES_HINT.of(hinted), 1), _MOST_BUFFERS)
    streamed = [
        access
        for op in uses
        for access in accesses(op)
        if memory_of(access.view) == GLOBAL and target.engines[engine_of(op) or target.elementwise_engine].asynchronous
    ]
    if not overlaps:
        buffers = 1
    elif any(needs_prefetch(op, target) for op in uses) and not early_loads(alloc, written, target):
        buffers = 1
        if in_main_loop and hint != 1:
            remark(alloc, "this tile is not prefetched, since its load is not a plain step of a simple loop")
    elif in_main_loop and streamed and hint is not None:
        buffers = hint
    elif in_main_loop and (loads := [access.op for access in streamed if not access.writes]):
        buffers = max(target.memories[scope].buffers, hiding(engine_of(loads[0]), loops[0]))
    else:
        buffers = min(hint or 2, 2)
    return _Ring(scope, len(rolled), buffers, hinted if in_main_loop and streamed and hint == buffers else None)


def _engines_using(holder: Operation, uses: set[Operation]) -> list[str]:
    return [engine_of(op) for op in holder.walk() if op in uses and engine_of(op)]


def _runs(block: Block) -> dict[Operation, int]:
    """Numbers the runs of ops on the same engines, which signal together, as they will stand once pipelined."""
    ops = sorted(block.ops, key=lambda op: marks.ORDER.of(op))
    working = [(op, engines) for op in ops if (engines := engines_under(op))]
    return {op: number for number, (_, run) in enumerate(groupby(working, lambda item: item[1])) for op, _ in run}

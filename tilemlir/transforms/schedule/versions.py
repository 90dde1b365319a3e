"""How many versions each streamed tile gets: as many as help, less what memory and tokens cannot hold."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise

from xdsl.dialects import scf
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Block, Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, users, written_memrefs
from tilemlir.analysis.memory import Sharing, Tenant, arrange, extent, least_extent, pack, positions, sharings, tenants
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import block_of, enclosing_loops, engine_of, engines_under, in_order, owner_of
from tilemlir.diagnostics import remark
from tilemlir.dialects.tile import STAGES_HINT, AllocOp, LaunchOp, marks
from tilemlir.dialects.tile.plain import int_attribute, set_attribute
from tilemlir.targets.description import GLOBAL, Finish, Target
from tilemlir.transforms.schedule.skew import can_prefetch, needs_prefetch
from tilemlir.transforms.views import allocs

_MOST_VERSIONS = 16


@dataclass
class _Ring:
    """Tiles of one block and one memory that are streamed together, and so keep the same number of versions."""

    scope: str
    depth: int
    versions: int
    hinted: scf.ForOp | None
    tiles: list[AllocOp] = field(default_factory=list)
    handovers: set[tuple[str, object]] = field(default_factory=set)
    """Each token pool that it draws on, with a key that is equal for tiles that can share tokens."""
    limit: str = f"the compiler keeps from 1 to {_MOST_VERSIONS}"
    """Why it has no more versions."""


def fits_at_all(launch: LaunchOp, target: Target) -> bool:
    capacities = {scope: memory.capacity for scope, memory in target.memories.items()}
    return all(
        (capacity := capacities[scope]) is None or extent(pack(tiles, {}, thrifty=True)) <= capacity
        for scope, tiles in tenants(launch, target).items()
    )


def choose_versions(launch: LaunchOp, target: Target, persistent: bool) -> None:
    rings = _rings(launch, target, persistent)
    _fit_memories(rings, launch, target, persistent)
    _fit_tokens(rings, target)
    for tile, versions in _versions(rings).items():
        set_attribute(tile, marks.VERSIONS, versions if versions > 1 else None)
    _report_unmet_hints(rings, launch)


def _shrink(candidates: list[_Ring], reason: str) -> _Ring | None:
    """Hints give way last, and of equal rings the one that turns least often."""
    ring = max(candidates, key=lambda ring: (ring.hinted is None, ring.versions, -ring.depth), default=None)
    if ring is not None:
        ring.versions, ring.limit = ring.versions - 1, reason
    return ring


def _fit_memories(rings: list[_Ring], launch: LaunchOp, target: Target, persistent: bool) -> None:
    spans = positions(launch)
    prefetched = {
        tile: spans[owner_of(block_of(tile))]
        for tile, versions in _versions(rings).items()
        if versions > 1 and any(needs_prefetch(op, target) for op in users(tile.result))
    }

    def as_skewed(tile: Tenant, versions: dict[AllocOp, int]) -> Tenant:
        """A tile that is loaded trips ahead lives as long as its loop."""
        loop = prefetched.get(tile.alloc)
        return replace(tile, first=loop[0], last=loop[-1]) if loop and versions[tile.alloc] > 1 else tile

    def bytes_needed(tiles: list[Tenant], sharing: Sharing, capacity: int) -> int:
        """Or a lower bound, if that is too much already and no remark will quote it."""
        versions = _versions(rings)
        skewed = [as_skewed(tile, versions) for tile in tiles]
        if sharing is not Sharing.ALWAYS and (least := least_extent(skewed, versions, sharing)) > capacity:
            return least
        return extent(arrange(skewed, versions, sharing))

    for scope, tiles in tenants(launch, target).items():
        if (capacity := target.memories[scope].capacity) is None:
            continue
        here = [ring for ring in rings if ring.scope == scope]
        deepest = max((ring.depth for ring in here), default=0)
        # Only a hint or the main loop's overlap is worth sharing bytes, and only a hint is worth a stall in each trip.
        for sharing in sharings(persistent):
            while (needed := bytes_needed(tiles, sharing, capacity)) > capacity:
                floors = [2 if sharing is Sharing.NEVER and ring.depth == deepest else 1 for ring in here]
                free = [ring for ring, floor in zip(here, floors, strict=True) if ring.versions > floor]
                free = [ring for ring in free if sharing is Sharing.ALWAYS or ring.hinted is None]
                if not _shrink(free, f"one more needs {needed} bytes of {scope}, which has {capacity}"):
                    break


def _fit_tokens(rings: list[_Ring], target: Target) -> None:
    sharers: dict[tuple[str, object], list[_Ring]] = {}
    for ring in rings:
        for handover in ring.handovers:
            sharers.setdefault(handover, []).append(ring)

    def tokens(pool: str, handovers: Iterable[tuple[str, object]]) -> dict[object, int]:
        return {key: max(ring.versions for ring in sharers[pool, key]) for name, key in handovers if name == pool}

    for pool, size in target.tokens.items():
        drawing = [ring for ring in rings if any(pool == name for name, _ in ring.handovers)]
        taken = tokens(pool, sharers)
        while (needed := sum(taken.values())) > size:
            # Of equal rings, the one with the fewest tiles loses the least overlap.
            free = sorted((ring for ring in drawing if ring.versions > 1), key=lambda ring: len(ring.tiles))
            if not (shrunk := _shrink(free, f"one more needs {needed} flags of {pool}, which has {size}")):
                break
            taken.update(tokens(pool, shrunk.handovers))


def _report_unmet_hints(rings: list[_Ring], launch: LaunchOp) -> None:
    ranges = Ranges(launch)
    for loop in launch.walk():
        if not isinstance(loop, scf.ForOp) or not isinstance(loop.attributes.get(STAGES_HINT), IntegerAttr):
            continue
        wanted = int_attribute(loop, STAGES_HINT)
        given = [(ring.versions, ring.limit) for ring in rings if ring.hinted is loop]
        if not given and min(wanted, ranges.most_trips(loop)) > 1:
            given = [(1, "none of its copies can run a trip ahead")]
        for versions, limit in given:
            if versions != wanted:
                remark(loop, f"this loop has {versions} stage{'s' * (versions > 1)}, not {wanted}: {limit}")


def _versions(rings: list[_Ring]) -> dict[AllocOp, int]:
    return {tile: ring.versions for ring in rings for tile in ring.tiles}


def _rings(launch: LaunchOp, target: Target, persistent: bool) -> list[_Ring]:
    ranges, written = Ranges(launch), written_memrefs(launch)
    rings: dict[tuple[Block, str, int, bool], _Ring] = {}
    runs: dict[Block, dict[Operation, int]] = {}
    carrying = {engine.stream for engine in target.engines.values() if engine.finish is Finish.TOKEN}
    for alloc in allocs(launch):
        scope, home, uses = alloc.result.type.scope, block_of(alloc), users(alloc.result)
        engines = dict.fromkeys(name for op in in_order(home, uses) for name in _engines_using(op, uses))
        if target.memories[scope].private or len(engines) < 2 or marks.EXPOSED in alloc.attributes:
            continue
        loops = [loop for loop in enclosing_loops(alloc) if ranges.most_trips(loop) > 1]
        overlaps = bool(loops or persistent) and any(target.engines[name].asynchronous for name in engines)
        wish = _wish(alloc, loops, overlaps, written, target)
        ring = rings.setdefault((home, scope, wish.versions, wish.hinted is not None), wish)
        ring.tiles.append(alloc)
        if home not in runs:
            runs[home] = _runs(home)
        holders = in_order(home, uses)
        for pair in pairwise(target.engines[name].stream for name in engines):
            for link in filter(None, (target.link(*pair), target.link(*pair[::-1]))):
                # A copy that sets its own token shares it only with neighbours that are needed at the same step.
                key = alloc if link.source in carrying else (home, link, *(runs[home][holders[at]] for at in (0, -1)))
                ring.handovers.add((link.pool, key))
    return list(rings.values())


def _wish(alloc: AllocOp, loops: list[scf.ForOp], overlaps: bool, written: set[SSAValue], target: Target) -> _Ring:
    """An empty ring of the size that would suit a tile. `loops` are those that repeat it, innermost first."""
    scope, uses = alloc.result.type.scope, users(alloc.result)
    rolled = [loop for loop in loops if marks.UNROLL not in loop.attributes]
    in_main_loop = bool(rolled) and rolled[0] is loops[0]
    hinted = next((loop for loop in rolled if isinstance(loop.attributes.get(STAGES_HINT), IntegerAttr)), None)
    hint = None if hinted is None else min(max(int_attribute(hinted, STAGES_HINT), 1), _MOST_VERSIONS)
    streamed = [
        access
        for op in uses
        for access in accesses(op)
        if memory_of(access.view) == GLOBAL and target.engines[engine_of(op) or target.elementwise_engine].asynchronous
    ]
    if not overlaps:
        versions = 1
    elif any(needs_prefetch(op, target) for op in uses) and not can_prefetch(alloc, written, target):
        versions = 1
        if in_main_loop and hint != 1:
            remark(alloc, "this tile is not prefetched, since its load is not a plain step of a simple loop")
    elif in_main_loop and streamed and hint is not None:
        versions = hint
    elif in_main_loop and any(not access.writes for access in streamed):
        versions = target.memories[scope].versions
    else:
        versions = min(hint or 2, 2)
    return _Ring(scope, len(rolled), versions, hinted if in_main_loop and streamed and hint == versions else None)


def _engines_using(holder: Operation, uses: list[Operation]) -> list[str]:
    return [engine_of(op) for op in holder.walk() if op in uses and engine_of(op)]


def _runs(block: Block) -> dict[Operation, int]:
    """Numbers the runs of ops on the same engines, which signal together."""
    working = [(op, engines) for op in block.ops if (engines := engines_under(op))]
    return {op: number for number, (_, run) in enumerate(groupby(working, lambda item: item[1])) for op, _ in run}

"""How many versions each streamed tile gets: as many as help, less what memory and tokens cannot hold."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from xdsl.dialects import scf
from xdsl.ir import Block, Operation

from tilemlir.analysis.accesses import accesses, memory_of, users
from tilemlir.analysis.memory import extent, pack, tenants
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import block_of, enclosing_loops, engine_of, engines_under, in_order
from tilemlir.diagnostics import remark
from tilemlir.dialects.tile import STAGES_HINT, AllocOp, LaunchOp, marks
from tilemlir.dialects.tile.plain import int_attribute, set_attribute
from tilemlir.targets.description import GLOBAL, Target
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


def fits_at_all(launch: LaunchOp, target: Target) -> bool:
    capacities = {scope: memory.capacity for scope, memory in target.memories.items()}
    return all(
        (capacity := capacities[scope]) is None or extent(pack(tiles, {}, thrifty=True)) <= capacity
        for scope, tiles in tenants(launch, target).items()
    )


def choose_versions(launch: LaunchOp, target: Target, persistent: bool) -> None:
    rings = _rings(launch, target, persistent)
    reasons: dict[int, str] = {}

    def shrink(candidates: list[_Ring], reason: str) -> bool:
        """Hints give way last, and of equal rings the one that turns least often."""
        ring = max(candidates, key=lambda ring: (ring.hinted is None, ring.versions, -ring.depth), default=None)
        if ring is not None:
            ring.versions -= 1
            reasons[id(ring)] = reason
        return ring is not None

    for scope, tiles in tenants(launch, target).items():
        if (capacity := target.memories[scope].capacity) is None:
            continue
        here = [ring for ring in rings if ring.scope == scope]
        deepest = max((ring.depth for ring in here), default=0)
        # Sharing bytes stalls the next block's loads, so only a hint or the main loop's overlap is worth that.
        for thrifty in (False, True) if persistent else (True,):
            while (needed := extent(pack(tiles, _versions(here), thrifty=thrifty))) > capacity:
                floors = [1 if thrifty or ring.depth < deepest else 2 for ring in here]
                free = [ring for ring, floor in zip(here, floors, strict=True) if ring.versions > floor]
                free = [ring for ring in free if thrifty or ring.hinted is None]
                if not shrink(free, f"one more needs {needed} bytes of {scope}, which has {capacity}"):
                    break
    for pool, size in target.tokens.items():
        while (needed := _tokens(rings)[pool]) > size:
            users_of_pool = [
                ring for ring in rings if ring.versions > 1 and any(pool == name for name, _ in ring.handovers)
            ]
            if not shrink(users_of_pool, f"one more needs {needed} flags of {pool}, which has {size}"):
                break
    for ring in rings:
        for tile in ring.tiles:
            set_attribute(tile, marks.VERSIONS, ring.versions if ring.versions > 1 else None)
        if ring.hinted is not None and (wanted := int_attribute(ring.hinted, STAGES_HINT)) != ring.versions:
            reason = reasons.get(id(ring), f"the compiler keeps from 1 to {_MOST_VERSIONS}")
            remark(ring.hinted, f"this loop has {ring.versions} stages, not {wanted}: {reason}")


def _versions(rings: list[_Ring]) -> dict[AllocOp, int]:
    return {tile: ring.versions for ring in rings for tile in ring.tiles}


def _tokens(rings: list[_Ring]) -> Counter[str]:
    most: dict[tuple[str, object], int] = {}
    for ring in rings:
        for handover in ring.handovers:
            most[handover] = max(most.get(handover, 0), ring.versions)
    total: Counter[str] = Counter()
    for (pool, _), versions in most.items():
        total[pool] += versions
    return total


def _rings(launch: LaunchOp, target: Target, persistent: bool) -> list[_Ring]:
    ranges = Ranges(launch)
    rings: dict[tuple[Block, str, int, bool], _Ring] = {}
    runs: dict[Block, dict[Operation, int]] = {}
    for alloc in allocs(launch):
        scope, home, uses = alloc.result.type.scope, block_of(alloc), users(alloc.result)
        engines = dict.fromkeys(name for op in in_order(home, uses) for name in _engines_using(op, uses))
        if target.memories[scope].private or len(engines) < 2:
            continue
        loops = [loop for loop in enclosing_loops(alloc) if ranges.most_trips(loop) > 1]
        written = [loop for loop in loops if marks.UNROLL not in loop.attributes]
        hinted = next((loop for loop in written if STAGES_HINT in loop.attributes), None)
        hint = None if hinted is None else min(max(int_attribute(hinted, STAGES_HINT, 2), 1), _MOST_VERSIONS)
        traffic = [access for op in uses for access in accesses(op) if memory_of(access.view) == GLOBAL]
        streamed = [
            access
            for access in traffic
            if target.engines[engine_of(access.op) or target.elementwise_engine].asynchronous
        ]
        in_main_loop = bool(written) and written[0] is loops[0]
        if not (loops or persistent) or not any(target.engines[name].asynchronous for name in engines):
            versions = 1
        elif any(needs_prefetch(op, target) for op in uses) and not can_prefetch(alloc, launch, target):
            versions = 1
            if in_main_loop and hint != 1:
                remark(alloc, "this tile is not prefetched, since its load is not a plain step of a simple loop")
        elif in_main_loop and streamed and hint is not None:
            versions = hint
        elif in_main_loop and any(not access.writes for access in streamed):
            versions = target.memories[scope].versions
        else:
            versions = min(hint or 2, 2)
        follows_hint = in_main_loop and bool(streamed) and hint == versions
        ring = rings.setdefault(
            (home, scope, versions, follows_hint),
            _Ring(scope, len(written), versions, hinted if follows_hint else None),
        )
        ring.tiles.append(alloc)
        if home not in runs:
            runs[home] = _runs(home)
        holders = in_order(home, uses)
        for pair in pairwise(target.engines[name].stream for name in engines):
            for link in filter(None, (target.link(*pair), target.link(*pair[::-1]))):
                ring.handovers.add((link.pool, (home, link, runs[home][holders[0]], runs[home][holders[-1]])))
    return list(rings.values())


def _engines_using(holder: Operation, uses: list[Operation]) -> list[str]:
    return [engine_of(op) for op in holder.walk() if op in uses and engine_of(op)]


def _runs(block: Block) -> dict[Operation, int]:
    """Numbers the runs of ops on the same engines, which signal together."""
    working = [(op, engines) for op in block.ops if (engines := engines_under(op))]
    return {op: number for number, (_, run) in enumerate(groupby(working, lambda item: item[1])) for op, _ in run}

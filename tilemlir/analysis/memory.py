"""Packs tiles into a memory. The scheduler asks whether they would fit, and the planner where."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import accumulate

from xdsl.ir import Operation

from tilemlir.analysis.accesses import users
from tilemlir.analysis.structure import ancestor_in, block_of, enclosing_loops, engine_of, owner_of
from tilemlir.dialects.tile import AllocOp, LaunchOp, marks
from tilemlir.dialects.tile.layout import layout_of
from tilemlir.targets.description import Target, round_up


def alignment_of(alloc: AllocOp, target: Target) -> int:
    """A swizzle repeats every 8 rows, and must start with a row."""
    least = target.memories[alloc.result.type.scope].alignment
    return max(least, marks.ALIGNMENT.of(alloc), 8 * layout_of(alloc.result).swizzle)


def slot_bytes(alloc: AllocOp, target: Target) -> int:
    """The distance from one buffer of a tile to the next."""
    return round_up(layout_of(alloc.result).span * alloc.result.type.element_bytes, alignment_of(alloc, target))


def buffer_count(alloc: AllocOp) -> int:
    return marks.VERSIONS.of(alloc, 1)


def byte_range(alloc: AllocOp, target: Target) -> range:
    start = marks.ADDRESS.of(alloc)
    return range(start, start + buffer_count(alloc) * slot_bytes(alloc, target))


@dataclass(frozen=True)
class LiveAllocation:
    alloc: AllocOp
    first: int
    last: int
    """Its lifetime, as positions in the launch."""
    slot_bytes: int
    alignment: int
    busy: bool
    """Giving its bytes to another tile would cost a wait, such as for an asynchronous engine that uses it."""
    loop: range | None = None
    """The outermost of the user's loops that allocates it anew on every trip; the launch, if it is kept apart."""
    offset: int = 0
    period: int = 1
    """It starts a multiple of `period` past `offset`."""

    def start_from(self, address: int) -> int:
        return round_up(max(address - self.offset, 0), max(self.alignment, self.period)) + self.offset


class Sharing(IntEnum):
    """How freely busy tiles share bytes. Each level costs more overlap than the one before."""

    NEVER = 0
    BETWEEN_LOOPS = 1  # stalls the start of a loop, such as the next block's loads
    ALWAYS = 2  # stalls every trip


def positions(launch: LaunchOp) -> dict[Operation, range]:
    """Numbers the ops in the order that they will run in. Each gets the range of itself and all that it holds."""
    spans: dict[Operation, range] = {}

    def visit(op: Operation, start: int) -> int:
        end = start + 1
        for region in op.regions:
            for block in region.blocks:
                for inner in sorted(block.ops, key=lambda inner: marks.ORDER.of(inner, -1)):
                    end = visit(inner, end)
        spans[op] = range(start, end)
        return end

    visit(launch, 0)
    return spans


def lifetime(alloc: AllocOp, spans: Mapping[Operation, range]) -> range:
    """From a tile's first use in its alloc's block to its last."""
    home = block_of(alloc)
    holders = [ancestor_in(home, op) for op in users(alloc.result)] or [alloc]
    if len({marks.STAGE.of(op) for op in holders}) > 1:  # it will outlive a trip
        return spans[owner_of(home)]
    return range(min(spans[op].start for op in holders), max(spans[op].stop for op in holders))


def live_allocations(launch: LaunchOp, target: Target) -> dict[str, list[LiveAllocation]]:
    """For each memory with addresses, its tiles."""
    spans = positions(launch)
    found: dict[str, list[LiveAllocation]] = {}
    for alloc in spans:
        if not isinstance(alloc, AllocOp) or target.memories[alloc.result.type.scope].private:
            continue
        busy = any(target.engines[name].asynchronous for op in users(alloc.result) if (name := engine_of(op)))
        life = lifetime(alloc, spans)
        loops = [
            spans[loop] for loop in enclosing_loops(alloc) if not (marks.BLOCKS.is_on(loop) or marks.UNROLL.is_on(loop))
        ]
        if not target.memories[alloc.result.type.scope].reused or marks.EXPOSED.is_on(alloc):
            life, loops = spans[launch], []
        elif marks.APART.is_on(alloc):
            busy, loops = True, [spans[launch]]
        sizes = slot_bytes(alloc, target), alignment_of(alloc, target)
        allocation = LiveAllocation(alloc, life[0], life[-1], *sizes, busy, loops[-1] if loops else None)
        found.setdefault(alloc.result.type.scope, []).append(allocation)
    return found


def pack(tiles: Sequence[LiveAllocation], buffers: Mapping[AllocOp, int], *, thrifty: bool) -> dict[AllocOp, range]:
    """First fit. Tiles share bytes if their lifetimes allow it and, unless `thrifty`, neither is busy."""

    def size(tile: LiveAllocation) -> int:
        return tile.slot_bytes * buffers.get(tile.alloc, 1)

    placed: list[tuple[LiveAllocation, range]] = []
    for tile in sorted(tiles, key=lambda tile: (-tile.alignment, not thrifty and not tile.busy, -size(tile))):
        start, length = tile.start_from(0), size(tile)
        taken = [
            where
            for other, where in placed
            if (other.first <= tile.last and tile.first <= other.last) or (not thrifty and (tile.busy or other.busy))
        ]
        for where in sorted(taken, key=lambda where: where.start):
            if start + length <= where.start:
                break
            start = max(start, tile.start_from(where.stop))
        placed.append((tile, range(start, start + length)))
    return {tile.alloc: where for tile, where in placed}


def fits_apart(launch: LaunchOp, target: Target) -> bool:
    """Whether every buffer of every busy tile can have bytes of its own."""
    for scope, tiles in live_allocations(launch, target).items():
        needed = extent(pack(tiles, {tile.alloc: buffer_count(tile.alloc) for tile in tiles}, thrifty=False))
        if needed > (target.memories[scope].capacity or needed):
            return False
    return True


def _held(tile: LiveAllocation, sharing: Sharing) -> tuple[int, int]:
    """The first and last positions at which a tile keeps its bytes to itself."""
    if sharing is Sharing.BETWEEN_LOOPS and tile.busy and tile.loop:
        return tile.loop[0], tile.loop[-1]
    return tile.first, tile.last


def arrange(tiles: Sequence[LiveAllocation], buffers: Mapping[AllocOp, int], sharing: Sharing) -> dict[AllocOp, range]:
    held = [replace(tile, first=first, last=last) for tile in tiles for first, last in [_held(tile, sharing)]]
    return pack(held, buffers, thrifty=sharing is not Sharing.NEVER)


def least_extent(tiles: Sequence[LiveAllocation], buffers: Mapping[AllocOp, int], sharing: Sharing) -> int:
    """What `arrange` needs at least: the most bytes that are held at once. It is far quicker to find."""
    always = 0
    changes: list[tuple[int, int]] = []
    for tile in tiles:
        size, (first, last) = tile.slot_bytes * buffers.get(tile.alloc, 1), _held(tile, sharing)
        if tile.busy and sharing is Sharing.NEVER:
            always += size
        else:
            changes += (first, size), (last + 1, -size)
    return max(accumulate((change for _, change in sorted(changes)), initial=always))


def sharings(persistent: bool) -> list[Sharing]:
    """The levels to try. A block that runs once has no next block to stall, and leaves room for others instead."""
    return list(Sharing)[not persistent :]


def extent(plan: Mapping[AllocOp, range]) -> int:
    return max((where.stop for where in plan.values()), default=0)

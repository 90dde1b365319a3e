"""Gives each tile its bytes. It runs before sync insertion, which then finds hazards on addresses.

%x = tile.alloc : <64x64xf32, shared>      %x = tile.alloc {tile.address = 0}
%y = tile.alloc  // live beside %x     ->  %y = tile.alloc {tile.address = 16384}
%z = tile.alloc  // live after both        %z = tile.alloc {tile.address = 0}
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from tilemlir.analysis.memory import LiveAllocation, Sharing, arrange, buffer_count, extent, live_allocations, sharings
from tilemlir.diagnostics import CompileError, Place, name_of
from tilemlir.dialects.tile import LaunchOp, marks
from tilemlir.dialects.tile.types import spell_shape
from tilemlir.targets.description import Memory, Target, round_up
from tilemlir.transforms.base import LaunchPass


class PlanMemory(LaunchPass):
    name = "tile-plan-memory"
    AFTER = "tile-pipeline"

    def run(self, launch: LaunchOp, target: Target) -> None:
        for scope, tiles in live_allocations(launch, target).items():
            capacity = target.memories[scope].capacity
            buffers = {tile.alloc: buffer_count(tile.alloc) for tile in tiles}
            choices = [*_in_banks(tiles, target.memories[scope]), tiles]
            trials = list(product(sharings(marks.RESIDENT.is_on(launch)), choices))
            if scope != target.operand_scope and any(scope in unit.scopes[:2] for unit in target.matrix_units):
                trials.insert(-len(choices), (Sharing.ALWAYS, _staggered(tiles)))
            for sharing, placed in trials:
                if extent(plan := arrange(placed, buffers, sharing)) <= (capacity or math.inf):
                    break
            else:
                raise _does_not_fit(launch, target, scope, tiles, extent(plan))
            for alloc, where in plan.items():
                marks.ADDRESS.set(alloc, where.start)
            if scope == "workspace":
                marks.WORKSPACE_BYTES.set(launch, extent(plan))


def _staggered(tiles: list[LiveAllocation]) -> list[LiveAllocation]:
    """With each tile held until the next has begun, so that the next can be filled while this one is in use."""
    starts = sorted(tile.first for tile in tiles)
    return [replace(tile, last=next((at for at in starts if at > tile.last), tile.last)) for tile in tiles]


def _in_banks(tiles: list[LiveAllocation], memory: Memory) -> Iterator[list[LiveAllocation]]:
    """With the shifted tiles in the last banks, then in ever earlier ones: a bank cannot read and write at once."""

    def placed(tile: LiveAllocation, start: int) -> LiveAllocation:
        if not marks.BANK_OFFSET.is_on(tile.alloc) or memory.bank_row % tile.alignment:
            return tile
        shift = round_up(marks.BANK_OFFSET.of(tile.alloc), tile.alignment) % memory.bank_row
        return replace(tile, offset=shift and start + shift, period=memory.bank_row)

    if memory.bank_row and memory.capacity:
        for start in reversed(range(0, memory.capacity, memory.bank_span)):
            yield [placed(tile, start) for tile in tiles]


def _does_not_fit(
    launch: LaunchOp, target: Target, scope: str, tiles: list[LiveAllocation], needed: int
) -> CompileError:
    def size(tile: LiveAllocation) -> int:
        return tile.slot_bytes * buffer_count(tile.alloc)

    crowds = ([other for other in tiles if other.first <= tile.first <= other.last] for tile in tiles)
    notes: list[tuple[str, Place]] = []
    for tile in sorted(max(crowds, key=lambda crowd: sum(map(size, crowd))), key=size, reverse=True):
        name, type = name_of(tile.alloc.result), tile.alloc.result.type
        notes.append((f"{name}, {spell_shape(type.shape)}x{type.element_type}, takes {size(tile)} bytes", tile.alloc))
    return CompileError(
        f"the tiles need {needed} bytes of {scope}, but {target.name} has {target.memories[scope].capacity}; "
        "make them smaller",
        launch,
        notes,
    )

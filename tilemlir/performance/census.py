"""Counts the work of a whole launch, and finds the core that gets most of it."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tilemlir.performance.steps import Step, Stream
from tilemlir.performance.walk import Walk, spread

_STEP_BUDGET, _FEWEST_BLOCKS, _MOST_BLOCKS = 150_000, 8, 4096


@dataclass
class Census:
    matrix_flops: float = 0.0
    other_flops: float = 0.0
    matrix_cycles: float = 0.0
    """Of one core at its peak rate."""
    traffic: dict[tuple[int | None, bool], float] = field(default_factory=lambda: defaultdict(float))
    """Bytes, by the argument and whether they are written."""
    load: float = 0.0
    """The sum of the steps' weights."""
    busiest_load: float = 0.0
    busiest_blocks: Sequence[int] = ()
    """The blocks of the busiest core, or typical ones."""


def take_census(
    walk: Walk, streams: Sequence[Stream], weigh: Callable[[Step], float], blocks: int, cores: int, resident: int
) -> Census:
    def count(block: int, into: dict[Step, float]) -> tuple[float, int]:
        load, steps = 0.0, 0
        for stream in streams:
            for step, times, _ in walk(stream, block):
                into[step] = into.get(step, 0.0) + times
                load, steps = load + weigh(step) * times, steps + 1
        return load, steps

    steps_each = max(count(block, {})[1] for block in {0, blocks - 1}) + 1
    affordable = max(_STEP_BUDGET // steps_each, _FEWEST_BLOCKS)
    # An exact count is worth some more time.
    chosen = spread(blocks, min(blocks if blocks <= 3 * affordable else affordable, _MOST_BLOCKS))
    runs: dict[Step, float] = {}
    loads = {block: count(block, runs)[0] for block in chosen}
    scale = blocks / len(chosen)
    census = Census(load=sum(loads.values()) * scale)
    for step, times in runs.items():
        census.matrix_flops += step.matrix_flops * times * scale
        census.matrix_cycles += step.matrix_cycles * times * scale
        census.other_flops += step.flops * times * scale
        if step.transfer:
            census.traffic[step.transfer.argument, step.transfer.writes] += step.transfer.bytes * times * scale
    if len(loads) == blocks:
        census.busiest_load, census.busiest_blocks = _deal(list(loads.values()), cores, resident)
    elif blocks <= cores:
        census.busiest_load, census.busiest_blocks = max((load, [block]) for block, load in loads.items())
    else:
        each = -(-blocks // cores)
        census.busiest_load = max(census.load / blocks * each, *loads.values())
        census.busiest_blocks = spread(blocks, min(each, _MOST_BLOCKS))
    return census


def _deal(loads: Sequence[float], cores: int, resident: int) -> tuple[float, list[int]]:
    """The first blocks go round the cores. Each later one goes to the core that has had least to do."""
    hands = [list(range(core, min(len(loads), cores * resident), cores)) for core in range(min(cores, len(loads)))]
    heap = sorted((sum(loads[block] for block in hand), core) for core, hand in enumerate(hands))
    for block in range(cores * resident, len(loads)):
        load, core = heap[0]
        hands[core].append(block)
        heapq.heapreplace(heap, (load + loads[block], core))
    load, core = max(heap)
    return load, hands[core]

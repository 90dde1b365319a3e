"""Tiles that are alive together never share a byte."""

import itertools
import random

import pytest

from tilemlir.analysis.memory import LiveAllocation, extent, pack


def random_allocation(rng, name):
    first, alignment = rng.randrange(20), rng.choice((16, 128, 1024))
    return LiveAllocation(
        name, first, first + rng.randrange(8), alignment * rng.randint(1, 9), alignment, rng.random() < 0.3
    )


@pytest.mark.parametrize("thrifty", [False, True])
def test_random_tiles(thrifty):
    rng, shared = random.Random(0), 0
    for _ in range(300):
        tiles = [random_allocation(rng, name) for name in range(rng.randint(1, 12))]
        buffers = {tile.alloc: rng.randint(1, 3) for tile in tiles}
        plan = pack(tiles, buffers, thrifty=thrifty)
        for tile in tiles:
            assert len(plan[tile.alloc]) == tile.slot_bytes * buffers[tile.alloc]
            assert plan[tile.alloc].start % tile.alignment == 0
        for one, other in itertools.combinations(tiles, 2):
            if plan[one.alloc].start < plan[other.alloc].stop and plan[other.alloc].start < plan[one.alloc].stop:
                shared += 1
                assert one.last < other.first or other.last < one.first
                assert thrifty or not (one.busy or other.busy)
        # So a memory that holds one of each tile is always enough.
        assert extent(plan) <= sum(map(len, plan.values()))
    assert shared > 100

"""Whatever the order, each block of the grid runs once. The flattened launch is evaluated with no simulator."""

import itertools
from functools import cache

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tilemlir.analysis.structure import launches
from tilemlir.dialects.tile import marks
from tilemlir.driver.loading import select_function
from tilemlir.ir.parsing import parse_module
from tilemlir.sim.interpreter.evaluator import Evaluator
from tilemlir.transforms.grid import flatten_grid

GRIDS = st.tuples(st.integers(1, 17), st.integers(1, 19), st.integers(1, 2))
QUICK = settings(max_examples=15, derandomize=True, deadline=None, database=None)


@cache
def flattened(order):
    module = parse_module(f"""
func.func @f(%Y: memref<?x?x?xf32>, %nx: index, %ny: index, %nz: index, %v: f32) {{
  tile.launch (%x, %y, %z) in (%nx, %ny, %nz) {{
    tile.store %v, %Y[%x, %y, %z] : memref<?x?x?xf32>
  }} {{{order}}}
  return
}}""")
    marks.TARGET.set(module, "sm_90a")
    flatten_grid(*launches(module))
    return select_function(module)


def dealt(order, grid, cores):
    """For each worker, its blocks in order, with whether each has a partner."""
    workers, paired = [], [False]

    def launch(op, count):
        for number in range(count):
            workers.append([])
            evaluator.run(op.body.block, [np.int64(number)])

    evaluator = Evaluator(
        {
            "tile.launch": launch,
            "tile.core_count": lambda op: np.int64(cores),
            "tile.pairing": lambda op, flag: paired.append(bool(flag)),
            "tile.store": lambda op, value, array, *at: workers[-1].append((tuple(map(int, at)), paired[-1])),
        }
    )
    evaluator.run(flattened(order).body.block, [None, *map(np.int64, grid), None])
    assert sorted(at for blocks in workers for at, _ in blocks) == list(itertools.product(*map(range, grid)))
    return workers


@QUICK
@given(GRIDS, st.integers(1, 9), st.integers(0, 2))
def test_partners_differ_only_along_their_dimension_and_come_before_lone_blocks(grid, cores, dim):
    workers = dealt(f"tile.resident = 1, tile.sweep = 8, tile.paired = {dim}", grid, cores)
    for one, other in zip(workers[::2], workers[1::2], strict=True):
        together = [[at for at, _ in itertools.takewhile(lambda block: block[1], blocks)] for blocks in (one, other)]
        assert all(list(np.subtract(b, a)) == [at == dim for at in range(3)] for a, b in zip(*together, strict=True))
        assert not any(paired for blocks in (one, other) for _, paired in blocks[len(together[0]) :])
    alone = sum(not paired for blocks in workers for _, paired in blocks)
    assert alone == np.prod(grid) // grid[dim] * (grid[dim] % 2)


@QUICK
@given(GRIDS, st.integers(1, 9), st.integers(0, 2), st.sampled_from(["", "tile.resident = 1, "]))
def test_the_first_block_is_a_longest_one(grid, cores, dim, resident):
    assert dealt(f"{resident}tile.reversed = {dim}", grid, cores)[0][0][0][dim] == grid[dim] - 1
    assert dealt(f"{resident}tile.tapered = {dim}", grid, cores)[0][0][0][dim] == 0


def test_causal_blocks_are_dealt_evenly():
    work = [
        sum(at[0] + 1 for at, _ in blocks) for blocks in dealt("tile.resident = 1, tile.reversed = 0", (8, 6, 1), 12)
    ]
    assert work == [18] * 12


def test_a_cluster_is_neighbours_in_the_order_of_their_ranks():
    blocks = [at for ((at, _),) in dealt("tile.sweep = 8, cluster_dims = array<i64: 2, 3, 1>", (4, 9, 2), 1)]
    for first in range(0, len(blocks), 6):
        assert [tuple(np.subtract(at, blocks[first])) for at in blocks[first : first + 6]] == [
            (x, y, 0) for y in range(3) for x in range(2)
        ]

"""Runs a grid whose blocks may wait for each other. Each cluster runs until it is stuck, and then the next does."""

import math
from collections import deque

import numpy as np

from tilemlir.sim.checker import COPY_SHIFT
from tilemlir.sim.ptx.cluster import Cluster
from tilemlir.sim.ptx.flags import Board, Flags
from tilemlir.sim.ptx.registers import Row
from tilemlir.sim.ptx.waves import Grid

FRUITLESS_TURNS = 500
"""Beyond two for each cluster. A loop that reads one flag a fixed number of times is no deadlock."""
_MOST_CLUSTERS = (1 << 31 - COPY_SHIFT) - 2


def run_side_by_side(grid: Grid, resident: int | None) -> None:
    """At most `resident` blocks have started and not ended."""
    checker, board, total = grid.launch.checker, Board(), math.prod(grid.clusters)
    if total > _MOST_CLUSTERS:
        checker.fail(f"the emulator follows flags in global memory for at most {_MOST_CLUSTERS} blocks, not {total}")
    files = [program.registers for program in grid.programs]
    room, unstarted = total if resident is None else max(resident // len(files), 1), iter(range(total))
    # The first copy of the agents is whichever cluster runs, as its shared memory knows it. The others are for good.
    names = [grid.place(np.array([number]))[0] for number in range(total)]
    paused: deque[tuple[int, Cluster, list[list[Row]]]] = deque()
    fruitless = 0

    def enter(number: int) -> None:
        checker.rename(grid.place(np.array([number]))[0], names)

    def take_turn(number: int, cluster: Cluster) -> bool:
        """Whether anything came of it."""
        before = board.news + sum(block.addresses_visited for block in cluster.blocks)
        board.contended = bool(paused)
        try:
            ended = cluster.run(may_pause=True)
        finally:
            grid.stats.add(cluster.stats)
            cluster.stats.clear()
        if ended:
            grid.progress.current += len(files)
        else:
            paused.append((number, cluster, [file.save() for file in files]))
        return ended or before != board.news + sum(block.addresses_visited for block in cluster.blocks)

    while True:
        if len(paused) < room and (number := next(unstarted, -1)) >= 0:
            enter(number)
            cluster = Cluster(grid.launch, grid.programs, names[number], 1)
            for block in cluster.blocks:
                block.flags = Flags(block, board, 1 + number)
            take_turn(number, cluster)
        elif not paused:
            return
        else:
            number, cluster, saved = paused.popleft()
            enter(number)
            if fruitless > FRUITLESS_TURNS + 2 * len(paused):
                crowded = f"only {resident} of the grid's {total * len(files)} blocks can be resident at once"
                cluster.report_deadlock(*[crowded] * (next(unstarted, None) is not None))
            for file, registers, block in zip(files, saved, cluster.blocks, strict=True):
                file.restore(registers)
                block.wake()
            fruitless = 0 if take_turn(number, cluster) else fruitless + 1

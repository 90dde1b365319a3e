"""Runs a grid in *waves*: many clusters in lockstep, with one NumPy operation for an instruction of them all.

Blocks mostly differ only in their data and their global addresses. As long as they run the same barriers and touch the
same shared addresses, one set of clocks and one check of shared memory hold for all. When they part ways, or one breaks
a rule, the wave is undone and runs again in parts, down to single clusters. So waves change no verdict.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilemlir.sim.errors import SimulationError
from tilemlir.sim.progress import Progress
from tilemlir.sim.ptx.cluster import Cluster, Launch
from tilemlir.sim.ptx.groups import DivergenceError, Ids
from tilemlir.sim.ptx.poison import Poison, UnwrittenReadError, follow
from tilemlir.sim.ptx.program import Program
from tilemlir.sim.ptx.spaces import Bytes
from tilemlir.sim.ptx.stats import Stats
from tilemlir.sim.workers import Footprint, overlap, run_steps

SMALLEST_WAVE = 3
_MOST_SPLITS = 3
"""Blocks that keep parting ways run alone, which bounds the work that is undone."""


def coordinates(index: Any, shape: Sequence[int]) -> tuple[Any, Any, Any]:
    return index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])


@dataclass
class Grid:
    launch: Launch
    programs: Sequence[Program]
    """One for each rank."""
    clusters: Sequence[int]
    shape: Sequence[int]
    """Of a cluster."""
    stats: Stats
    progress: Progress
    _detached_at: int = 0

    def run(self) -> None:
        run_steps(self, self._waves)

    @property
    def _waves(self) -> int:
        return -(-math.prod(self.clusters) // self.programs[0].wave_size)

    def run_step(self, step: int) -> None:
        first, end = (math.prod(self.clusters) * at // self._waves for at in (step, step + 1))
        self._run_in_parts(np.arange(first, end), 0)

    def arrays(self) -> list[Bytes] | None:
        arrays = [buffer.own for buffer in self.launch.spaces.buffers]
        return None if overlap(arrays) or max(map(len, arrays)) >> 31 else arrays

    def detach(self, first_step: int) -> None:
        self._detached_at, self.stats = self.launch.checker.now, Stats()
        for buffer in self.launch.spaces.buffers:
            buffer.is_shared = True

    def outcome(self) -> tuple[list[Footprint], Stats]:
        return [buffer.footprint(self._detached_at) for buffer in self.launch.spaces.buffers], self.stats

    def absorb(self, extra: Stats) -> None:
        self.stats.add(extra)

    def _run_in_parts(self, wave: Ids, splits: int) -> None:
        if len(wave) > 1 and (len(wave) < SMALLEST_WAVE or splits > _MOST_SPLITS):
            parts = list(wave[:, None])
        else:
            parts = self._try(wave)
            self.progress.current += len(wave) * len(self.programs) * (not parts)
        for part in parts:
            self._run_in_parts(part, splits + 1)

    def _try(self, wave: Ids) -> list[Ids]:
        """Run the wave, or else undo it and give its parts."""
        checker, cluster = self.launch.checker, self.start(wave)

        def run_again(poison: Poison) -> None:
            nonlocal cluster
            cluster.journal.undo()
            cluster = self.start(wave, poison)
            cluster.run()

        try:
            try:
                cluster.run()
            except UnwrittenReadError:
                follow(run_again, checker, finds_source=len(wave) == 1)
        except DivergenceError as divergence:
            keys = [key.tobytes() for key in divergence.keys]
        except SimulationError as error:
            if len(wave) == 1:
                self.stats.add(cluster.stats)
                checker.catch_up()
                raise error from None
            keys = wave.tolist()
        else:
            checker.catch_up()
            self.stats.add(cluster.stats)
            return []
        cluster.journal.undo()
        parts: dict[object, list[int]] = {}
        for key, number in zip(keys, wave.tolist(), strict=True):
            parts.setdefault(key, []).append(number)
        return [np.array(part) for part in parts.values()]

    def start(self, wave: Ids, poison: Poison | None = None) -> Cluster:
        names = self.place(wave)
        self.launch.checker.isolate(*names[0], copies=names[1:])
        self.launch.checker.put_off_global_checks()
        programs = [program.instrumented(len(wave)) for program in self.programs] if poison else self.programs
        return Cluster(self.launch, programs, names[0], len(wave), poison)

    def place(self, wave: Ids) -> list[tuple[str, ...]]:
        """Tell the blocks where they stand, and give their names by cluster."""
        place, names = coordinates(wave, self.clusters), []
        is_line = math.prod(self.clusters[1:]) * math.prod(self.shape[1:]) == 1
        for rank, program in enumerate(self.programs):
            within = coordinates(rank, self.shape)
            block = [at * size + offset for at, size, offset in zip(place, self.shape, within, strict=True)]
            program.registers.set_axes("%clusterid", place)
            program.registers.set_axes("%ctaid", block)
            places = zip(*(axis.tolist() for axis in block), strict=True)
            names.append([f"block {at[0] if is_line else at}" for at in places])
        return list(zip(*names, strict=True))

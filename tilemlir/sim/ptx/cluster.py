"""Runs the blocks of one cluster, each until it is stuck. A launch without clusters has clusters of one block."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from numpy.typing import NDArray

from tilemlir.sim.checker import Checker, Site
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.ptx.cluster_barrier import ClusterBarrier
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.poison import Poison, UnwrittenReadError
from tilemlir.sim.ptx.program import Program
from tilemlir.sim.ptx.shared import AccessPatterns
from tilemlir.sim.ptx.spaces import Journal, Spaces
from tilemlir.sim.ptx.stats import Stats
from tilemlir.sim.ptx.tensor_fences import PassedOn

_FRUITLESS_POLLS = 4


@dataclass(frozen=True)
class Launch:
    """What all the blocks of a launch have in common."""

    checker: Checker
    spaces: Spaces
    patterns: AccessPatterns
    shared: int
    wait_before_use: bool
    require_fences: bool


class Cluster:
    """It stands for the `copies` clusters of a wave, and has the names of the first."""

    def __init__(
        self,
        launch: Launch,
        programs: Sequence[Program],
        names: Sequence[str],
        copies: int,
        poison: Poison | None = None,
    ) -> None:
        self.launch, self.size, self.copies = launch, len(programs), copies
        self.stats, self.journal = Stats(), Journal()
        self.gives_way = False
        self.poison = poison
        self.tensor_fences: PassedOn = {}
        self.blocks = [Machine(self, program, name) for program, name in zip(programs, names, strict=True)]
        self.barrier = ClusterBarrier(self.blocks)

    def read_unwritten(self, memory: NDArray[Any], index: Any, site: Site, report: list[str]) -> None:
        if self.poison:
            return self.poison.read_unwritten(memory, index, site, report)
        if self.blocks[0].flags:  # Other blocks may have seen its stores, so it cannot run again.
            self.launch.checker.fail(*report)
        raise UnwrittenReadError

    def run(self, may_pause: bool = False) -> bool:
        """Whether the cluster has ended. If it is stuck and `may_pause`, it can be woken and run again."""
        self.gives_way = False
        try:
            self._run_until_stuck()
            if any(block.live_lanes.any() for block in self.blocks):
                if may_pause:
                    return False
                self.report_deadlock()
            for block in self.blocks:
                block.check_exit()
        except SimulationError:
            self._check_initialisation()
            raise
        self._check_initialisation()
        return True

    def _run_until_stuck(self) -> None:
        checker, polls, polled_at = self.launch.checker, 0, -1
        while True:
            while ranks := [block.rank for block in self.blocks if block.can_run]:
                self.blocks[min(ranks)].run_until_stuck()
                if self.gives_way:
                    return
            # A try_wait only fails when nothing else can run, as the code after it may be what ends the phase.
            polls = polls + 1 if checker.now == polled_at else 0
            polled_at = checker.now
            if polls == _FRUITLESS_POLLS:
                return
            for block in self.blocks:
                block.time_out()
            if not any(block.can_run for block in self.blocks):
                return

    def _check_initialisation(self) -> None:
        for block in self.blocks:
            block.mbarriers.check_initialisation()

    def report_deadlock(self, *notes: str) -> NoReturn:
        checker = self.launch.checker
        tiles = next(block for block in self.blocks if block.live_lanes.any()).shared.tiles_used([])
        place = f"the cluster of {checker.era}" if self.size > 1 else checker.era
        waits = [line for block in self.blocks for line in block.describe_waits()]
        checker.fail(f"deadlock in {place}" + f", which uses {tiles}" * bool(tiles), *waits, *notes)

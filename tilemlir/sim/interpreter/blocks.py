"""The blocks of a launch, as a job that can be spread over cores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tilemlir.ir.numerics import Numbers
from tilemlir.sim.interpreter.buffers import Memref
from tilemlir.sim.progress import Progress
from tilemlir.sim.workers import Footprint


@dataclass
class Blocks:
    run_block: Callable[[int], None]
    written: Sequence[Memref]
    others: Sequence[Memref]
    progress: Progress
    _first: int = 0

    def run_step(self, step: int) -> None:
        self.progress.current = step
        self.run_block(step)

    def arrays(self) -> list[Numbers] | None:
        memrefs = (*self.written, *self.others)
        aliased = (
            np.may_share_memory(one.data, other.data) for one in self.written for other in memrefs if other is not one
        )
        return None if any(aliased) else [memref.data for memref in self.written]

    def detach(self, first_step: int) -> None:
        self._first = first_step
        for memref in self.written:
            memref.data = memref.data.copy()

    def outcome(self) -> tuple[list[Footprint], None]:
        return [Footprint.of(memref.data, *memref.blocks.touched(self._first)) for memref in self.written], None

    def absorb(self, extra: None) -> None:
        """Blocks leave nothing but their writes."""

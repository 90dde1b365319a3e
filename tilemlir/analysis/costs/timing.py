"""What the scheduler asks of a chip's cost model."""

from dataclasses import dataclass
from typing import Protocol

from xdsl.ir import Operation


@dataclass(frozen=True)
class Timing:
    cycles: float
    """For which it holds its engine."""
    latency: float = 0.0
    """After those, until its result is there."""
    shared_cycles: float = 0.0
    """For which it holds the core's share of L2, together with the same statement on other cores of its role."""


class Timings(Protocol):
    queue_depth: int
    """How many instructions an engine's queue holds."""
    signal_cycles: float
    """From a signal to the end of the wait for it, within one core."""
    crossing_cycles: float
    """The same between two cores."""

    def of(self, op: Operation) -> Timing: ...

"""How long an op takes. The scheduler asks with the chip's own figures, and the report with those that it is given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tilemlir.analysis.costs.ascend.statements import Timings
    from tilemlir.targets.description import Target


@dataclass(frozen=True)
class Timing:
    cycles: float
    """For which it holds its engine."""
    latency: float = 0.0
    """After those, until its result is there."""
    shared_cycles: float = 0.0
    """For which it holds the core's share of L2, together with the same statement on other cores of its role."""


def timings_of(target: Target) -> Timings | None:
    """None for a chip whose instructions are chosen only after scheduling."""
    if target.family != "ascend":
        return None
    from tilemlir.analysis.costs.ascend.statements import Timings  # other targets need not load the ascend dialect

    return Timings(target)

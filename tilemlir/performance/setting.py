"""One launch of one call: what the rules of both back ends need to know about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import SSAValue

from tilemlir.dialects.tile import LaunchOp
from tilemlir.performance.call import Call
from tilemlir.performance.steps import Assumptions
from tilemlir.targets.description import Target
from tilemlir.targets.figures import Figures


@dataclass(frozen=True)
class Setting:
    launch: LaunchOp
    target: Target
    figures: Figures
    call: Call
    host: Mapping[SSAValue, Any]
    """The kernel's parameters: numbers, and the plan's arrays and tensor maps."""
    assumptions: Assumptions = field(default_factory=Assumptions)

    def argument_of(self, value: SSAValue) -> int | None:
        """The position of the function's argument behind a memref or a tensor map."""
        return getattr(self.host.get(value), "argument", None)

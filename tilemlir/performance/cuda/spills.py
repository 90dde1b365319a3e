"""What spilled registers cost.

ptxas says how many bytes a kernel's instructions spill and reload, but not where. So each run of arithmetic gets a
share, by its length, and pays that share every time that it runs.
"""

from __future__ import annotations

from functools import cache

from xdsl.ir import Operation

from tilemlir.analysis.costs.units import Cost, add_costs
from tilemlir.dialects.tile import marks
from tilemlir.performance.cuda.rules import GROUP, ISSUE, SHARED, CudaRules
from tilemlir.performance.report import Occupancy
from tilemlir.performance.setting import Setting
from tilemlir.performance.steps import Site

_L1_BEYOND_SHARED = 28 * 1024
"""L1 and shared memory are one array, which is this much larger than the most that can be shared memory."""


class SpillingRules(CudaRules):
    def __init__(self, setting: Setting, room: Occupancy) -> None:
        super().__init__(setting)
        self._instructions = 0.0
        shared = marks.SHARED_BYTES.of(setting.launch) * room.blocks_per_core
        l1 = _L1_BEYOND_SHARED + max((setting.target.memories["shared"].capacity or 0) - shared, 0)
        hits = min(l1 / ((room.stack_bytes or 1) * room.threads * room.blocks_per_core), 1)  # the rest goes to L2
        cycles = hits / setting.figures["shared_bytes_per_cycle"] + (1 - hits) / setting.figures["port_bytes_per_cycle"]
        moved = (room.spilled_bytes or 0) + (room.reloaded_bytes or 0)
        self._spills = {ISSUE: moved / 4, SHARED: moved * GROUP * cycles}

    def fold(self, cost: Cost, op: Operation) -> Site:
        self._instructions += (instructions := cost.get(ISSUE, 0.0))

        @cache
        def site() -> Site:
            """Made when it first runs, since the kernel's length is known only then."""
            spills = self._spills, instructions / (self._instructions or 1)
            return CudaRules.fold(self, add_costs([(cost, 1), spills]), op)

        return Site(lambda lanes: site().make(lanes))

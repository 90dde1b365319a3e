"""The registers that `setmaxnreg` moves between the warps of a block.

Each quarter of a multiprocessor has 512 registers a lane and runs one warp of every warpgroup.
"""

import math
from collections import defaultdict
from typing import TYPE_CHECKING

from tilemlir.sim.checker import Site
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.operands import Immediate

if TYPE_CHECKING:
    from tilemlir.sim.ptx.machine import Machine


class RegisterPool:
    def __init__(self, machine: "Machine") -> None:
        self.machine = machine
        self._entry, self._spare = 0, [0] * 4
        self._counts: defaultdict[int, list[int]] = defaultdict(list)
        self._last: dict[int, tuple[Group, Site]] = {}

    def request(self, warp: Group, wanted: int, raises: bool, site: Site) -> bool:
        """Give the warp `wanted` registers a thread, or park it."""
        machine, index = self.machine, warp.first // 32
        counts, quarter = self._counts[index], index % 4
        self._entry = self._entry or self._at_entry(warp, site)
        held = counts[-1] if counts else self._entry
        if wanted < held if raises else wanted > held:
            verb = "inc cannot lower" if raises else "dec cannot raise"
            machine.fail(f"setmaxnreg.{verb} the register count from {held} to {wanted}", warp, site)
        if wanted - held > self._spare[quarter]:
            machine.park(warp, lambda _: f"{wanted} registers each; the pool has {self._spare[quarter]} to spare")
            return False
        self._spare[quarter] -= wanted - held
        counts.append(wanted)
        self._last[index // 4] = (warp, site)
        if not raises:
            machine.wake()
        return True

    def check_exit(self) -> None:
        for warpgroup, (warp, site) in self._last.items():
            counts = [self._counts[4 * warpgroup + index] for index in range(4)]
            if counts != counts[:1] * 4:
                rule = f"all four warps of warpgroup {warpgroup} must run the same setmaxnreg"
                self.machine.fail(f"{rule}, and they set {counts}", warp, site)

    def _at_entry(self, warp: Group, site: Site) -> int:
        """As ptxas 13.0 chooses: the most that the launch bounds allow, or that any `setmaxnreg` asks for."""
        limits = self.machine.kernel.function.limits
        if "maxnreg" in limits:
            return limits["maxnreg"][0]
        threads = limits.get("maxntid") or limits.get("reqntid")
        if threads is None or "minnctapersm" not in limits:
            self.machine.fail("the assembler drops setmaxnreg unless both launch bounds are given", warp, site)
        warps = math.ceil(math.prod(threads) / 32) * limits["minnctapersm"][0]
        counts = [one.operands[0] for one in self.machine.kernel.code if one.opcode.startswith("setmaxnreg")]
        largest = max(int(count.value) for count in counts if isinstance(count, Immediate))
        return min(512 // math.ceil(warps / 4) // 8 * 8, largest)

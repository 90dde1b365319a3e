"""Decides whether a read of unwritten on-chip memory matters. Masked rows make such reads, and drop what they read.

The wave runs several times, with different junk in the unwritten bytes. The read is a fault if the junk changes a value
that is stored in global memory or printed, the address of an access, whether an access is made, or a report. Unlike
shadow bits this needs no rule for each instruction, sees through masks and packing, and costs other kernels nothing.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tilemlir.sim.checker import Memory, Region, Site
from tilemlir.sim.checker.clocks import Indices
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.ptx.registers import Row
from tilemlir.sim.ptx.spaces import STATICS, Bytes

_ZEROS = np.zeros(1, np.uint8)
# In every float type a NaN, a large number and a large negative one; and no two neighbours alike.
_PATTERNS = [*np.array([[0xFF], [0x7B], [0xF3]], np.uint8), np.random.RandomState(0).randint(0, 256, 4099, np.uint8)]
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class UnwrittenReadError(Exception):
    """A wave that runs with no junk has read unwritten memory."""


@dataclass
class Trial:
    """One run of a wave. With a `suspect`, only that site reads the `pattern`, and all others read zeros."""

    pattern: Bytes
    suspect: Site | None = None
    reads: dict[Site, list[str]] = field(default_factory=dict)
    """How a report would begin, for each site that has read junk."""
    accesses: Counter[Site] = field(default_factory=Counter)
    """A sum of hashes, which does not depend on how the threads were grouped."""
    stored: list[tuple[Row, Row, bytes, Site]] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)
    error: SimulationError | None = None

    def junk(self, offsets: Indices, site: Site, report: list[str]) -> Bytes:
        self.reads.setdefault(site, report)
        return (self.pattern if self.suspect in (None, site) else _ZEROS).take(offsets, mode="wrap")

    def observe(self, memory: Memory, region: Region, agent: int | Indices, site: Site) -> None:
        if memory.title == STATICS:  # The maths library looks numbers up there.
            return
        keys = region.starts + (np.asarray(agent, np.int64) << 32) + hash(memory.title) // 4
        mixed = keys.view(np.uint64) * _MIXER
        self.accesses[site] = (self.accesses[site] + int(((mixed ^ mixed >> 29) * _MIXER + 1).sum())) % 2**64

    def difference(self, other: "Trial", where: Callable[[Site], str]) -> str:
        """What `other`, whose stores are still in memory, has done differently."""
        if str(self.error) != str(other.error):
            return "whether this happens: " + str(other.error or self.error).replace("\n", "\n  ")
        for site in {**self.accesses, **other.accesses}:
            if self.accesses[site] != other.accesses[site]:
                return f"the address of this access, or whether it is made: {where(site)}"
        for cells, slots, values, site in reversed(self.stored):
            if cells[slots].tobytes() != values:
                return f"what this stores: {where(site)}"
        return "what the kernel prints" * (self.printed != other.printed)


def run_with_junk(run: Callable[[Trial], Trial], where: Callable[[Site], str]) -> list[str]:
    """The lines of a report, if the junk matters. Otherwise the last run stands."""
    first = run(Trial(_ZEROS))
    for pattern in _PATTERNS:
        other = run(Trial(pattern))
        if use := first.difference(other, where):
            reads = first.reads | other.reads
            for site, report in reads.items() if len(reads) > 1 else ():
                if own_use := first.difference(run(Trial(pattern, site)), where):
                    return [*report, f"its value decides {own_use}"]
            return [*next(iter(reads.values())), f"its value decides {use}"]
        if other.error:
            # A missing wait often shows first as such a read.
            earlier = "\n  ".join(next(iter(other.reads.values()), []))
            raise SimulationError(f"{other.error}\n  earlier there was a {earlier}") if earlier else other.error
    return []

"""Decides whether a read of unwritten on-chip memory matters. Masked rows make such reads, and drop what they read.

The first such read ends the wave's run, so other kernels pay nothing. The wave then runs again with a *twin* for each
register and each on-chip memory, as under MemorySanitizer. A twin's bit is set where the real bit is *poisoned*: it may
depend on unwritten memory. It is a fault if poison reaches global memory, a `printf`, an address, or the choice whether
to do anything but compute. `instrumenting.py` adds these checks to a kernel's steps.
"""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Checker, Site
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.ptx.registers import Row

STORED, PRINTED = "what this stores", "what the kernel prints"
ACCESSED, DONE = "the address of this access, or whether it is made", "what this does, or whether it runs"


class UnwrittenReadError(Exception):
    """A wave that runs without twins has read unwritten memory."""


class _UseError(Exception):
    """Poison has reached something that matters."""


class Join(NamedTuple):
    """What is poisoned in some `threads` of a block where the two ways of a poisoned branch meet."""

    threads: Row
    twins: list[Row]
    local_memory: bool


class Poison:
    """The state of one run. With a `suspect`, only what that site reads is poisoned."""

    def __init__(self, checker: Checker, suspect: Site | None = None) -> None:
        self._checker, self._suspect = checker, suspect
        self.reads: dict[Site, list[str]] = {}
        """How a report would begin, for each site that has read unwritten memory. Until one has, all is clean."""
        self.places: deque[Any] = deque()
        """Where the running instruction has loaded and stored. While `replaying`, its twin goes to the same places."""
        self.replaying = False
        self.joins: dict[tuple[int, int], list[Join]] = {}
        """By rank and basic block."""
        self._twins: dict[int, NDArray[np.uint8]] = {}

    def twin(self, memory: NDArray[Any]) -> NDArray[Any]:
        """Of the whole of a memory, in any shape and type."""
        address = memory.ctypes.data
        if address not in self._twins:
            self._twins[address] = np.zeros(memory.nbytes, np.uint8)
        return self._twins[address].view(memory.dtype).reshape(memory.shape)

    def read_unwritten(self, memory: NDArray[Any], index: Any, site: Site, report: list[str]) -> None:
        self.reads.setdefault(site, report)
        self.twin(memory)[index] = np.iinfo(memory.dtype).max * (self._suspect in (None, site))

    def require_clean(self, marks: NDArray[Any], decided: str, site: Site) -> None:
        if marks.any():
            raise _UseError(f"its value decides {decided}: {self._checker.where(site)}")


def whole(marks: Row, dtype: Any) -> Row:
    """All bits of each element for which `marks` has any."""
    poisoned: Row = (marks != 0) * ~np.zeros((), dtype)
    return poisoned


def in_product(a: Row, b: Row, a_marks: Row, b_marks: Row, integer: bool) -> Row:
    """The twin words of `a @ b`. Zero times poison is zero only for integers, as a float may be a NaN."""
    if not integer:
        return whole(a_marks.max(-1, keepdims=True) + b_marks.max(-2, keepdims=True), np.uint32)
    return whole(a_marks @ (abs(b) + b_marks) + abs(a) @ b_marks, np.uint32)


def follow(run: Callable[[Poison], None], checker: Checker, finds_source: bool) -> None:
    """Report poison that matters. If it `finds_source`, further runs show which read it came from."""
    poison = Poison(checker)
    try:
        run(poison)
    except SimulationError as error:
        # A missing wait often shows first as such a read.
        earlier = "\n  ".join(next(iter(poison.reads.values()), []))
        raise SimulationError(f"{error}\n  earlier there was a {earlier}" if earlier else str(error)) from None
    except _UseError as use:
        *others, last = poison.reads
        for site in others if finds_source else ():
            try:
                run(Poison(checker, site))
            except _UseError as own_use:
                checker.fail(*poison.reads[site], str(own_use))
            except SimulationError:
                pass  # A later fault, so this read did not cause the use.
        checker.fail(*poison.reads[last], str(use))

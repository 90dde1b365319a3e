"""Who makes an access, what they know when they make it, and where it stands in the source."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Clock = NDArray[np.int32]
Indices = NDArray[np.integer[Any]]
COPY_SHIFT = 16
"""Copies of the agents can run side by side with one clock. An agent has its copy's number from this bit up."""
WITHIN_COPY = (1 << COPY_SHIFT) - 1


def join(first: Clock, second: Clock) -> Clock:
    """The clock that knows all that either knows."""
    return np.maximum(first, second)


class Site(NamedTuple):
    """An operation, such as `DataCopy`, on a line of the emitted source (1-based; 0 if unknown)."""

    line: int
    what: str


@dataclass(slots=True)
class Actor:
    """The agent behind an access, or one agent for each piece of a `scattered` region."""

    agent: int | Indices
    clock: Clock
    in_order: bool = False
    """Whether an agent's own earlier accesses are complete without any signal."""
    rows: Indices | None = None
    """For agents whose clocks differ: `clock` is then a matrix, and agent `a` has the row `rows[a]`."""
    private: tuple[Indices, Clock] | None = None
    """Each agent's owner, and a clock whose entries count only between agents with one owner.

    Threads that share `clock` use it for what each alone knows of its own copies.
    """
    visible: Clock | None = None
    """A stricter clock for earlier writes, where they need a fence as well as order to be seen."""
    fence: str = "fence"
    """What to call that fence in a report."""
    began: int | None = None
    """`checker.now` when this operation began. Its own accesses since then do not race: it may work in place."""
    explain: Callable[[int, int], str] | None = None
    """Gives a report one more line, or none, from the earlier access's agent and time."""
    copied: bool = False
    """Whether agents carry the number of their copy. Nothing orders two copies."""

    def knows(self, own: int | Indices, agents: int | Indices, times: int | Indices) -> NDArray[np.bool_]:
        """Whether each access (`agents`, `times`) is complete before the matching access of the agent `own`."""
        if not self.copied:
            return self._knows(own, agents, times)
        return self._knows(own & WITHIN_COPY, agents & WITHIN_COPY, times) & _together(own, agents, times)

    def sees(self, own: int | Indices, agents: Indices, times: Indices) -> NDArray[np.bool_]:
        """The same for writes, which may need a fence too."""
        if self.visible is None:
            return self.knows(own, agents, times)
        if not self.copied:
            return np.asarray(self.visible[agents] >= times)
        fenced: NDArray[np.bool_] = self.visible[agents & WITHIN_COPY] >= times
        return fenced & _together(own, agents, times)

    def _knows(self, own: int | Indices, agents: int | Indices, times: int | Indices) -> NDArray[np.bool_]:
        known = self.clock[agents] if self.rows is None else self.clock[self.rows[own], agents]
        ordered: NDArray[np.bool_] = known >= times
        if self.in_order:
            ordered = ordered | (agents == own)
        if self.began is not None and not ordered.all():
            ordered = ordered | ((agents == own) & (times > self.began))
        if self.private is not None and not ordered.all():
            owners, clock = self.private
            ordered = ordered | ((owners[agents] == owners[own]) & (clock[agents] >= times))
        return ordered


def _together(own: int | Indices, agents: int | Indices, times: int | Indices) -> NDArray[np.bool_]:
    return np.asarray(((own ^ agents) <= WITHIN_COPY) | (times == 0))

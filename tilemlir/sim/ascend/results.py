"""What a run tells its caller."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Pointer:
    """A kernel's argument that points `offset` bytes into the array `name`."""

    name: str
    offset: int = 0


@dataclass(frozen=True)
class Launch:
    """One launch. `counts` holds the calls that all its cores made, by name and line of the source."""

    kernel: str
    blocks: int
    stream: int
    arguments: tuple[Pointer | np.generic | None, ...]
    counts: Counter[tuple[str, int]] = field(default_factory=Counter)

    def count(self, name: str) -> int:
        """How often `name`, such as "Mmad", was called on any line."""
        return sum(count for (called, _), count in self.counts.items() if called == name)


@dataclass(frozen=True)
class Result:
    """What the host function returned (None for void), and the launches that it made."""

    value: np.generic | None
    launches: tuple[Launch, ...]

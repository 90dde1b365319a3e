"""What a simulator may know about the source beyond the code itself: names, for its reports only."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class TileLabel:
    """The bytes `start` to `end` (exclusive) of one on-chip memory hold the tile `name` in `kernel`.

    `memory` is one of shared, tmem, ub, l1, l0a, l0b, l0c and bt. Tiles that reuse bytes overlap.
    `fragment` labels a register tile, which has no address: `lines` are the emitted lines that use it.
    """

    kernel: str
    name: str
    memory: str
    start: int = 0
    end: int = 0
    lines: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Labels:
    tiles: Sequence[TileLabel] = ()
    origins: Mapping[int, str] = field(default_factory=dict)
    """From a line of the emitted source (1-based) to the user's `file:line` that it came from."""

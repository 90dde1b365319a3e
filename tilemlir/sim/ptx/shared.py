"""Shared memory: the bytes of each block of a wave, and the checks and bank conflicts that they have in common."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Actor, Checker, Region, Site, scattered
from tilemlir.sim.labels import TileLabel
from tilemlir.sim.ptx.groups import Group, Ids
from tilemlir.sim.ptx.spaces import UNITS, padded


def bank_conflicts(ids: Ids, offsets: NDArray[np.int64], width: int) -> int:
    """Each pass serves 32 four-byte banks: a warp for words, half a warp for 8 bytes, a quarter for 16."""
    unit = max(width, 4)
    lanes = 128 // unit
    distinct = np.unique(ids // lanes << 20 | offsets // unit)
    passes = int(distinct[-1] >> 20) + 1
    depth = np.bincount((distinct >> 20) * lanes + distinct % lanes, minlength=passes * lanes).reshape(-1, lanes).max(1)
    return int(depth.sum() - np.count_nonzero(depth))


class SharedMemory:
    """Offsets count from the first byte that the kernel may use."""

    def __init__(self, checker: Checker, size: int, blocks: int, title: str) -> None:
        self.checker = checker
        self.memory = checker.on_chip("shared", size, title)
        self.data = np.zeros((blocks, padded(size)), np.uint8)
        self.chunks = self.data.view(UNITS[16])
        self._mbarriers: NDArray[np.int64] = np.zeros(0, np.int64)
        self._mbarrier_range = (0, 0)
        self._used: set[tuple[Group, int, int]] = set()
        self._used_elsewhere: dict[tuple[Group, TileLabel], None] = {}

    def reserve(self, mbarriers: Iterable[int]) -> None:
        """Say where the live mbarriers are, which nothing else may touch."""
        self._mbarriers = np.array(sorted(mbarriers), np.int64)
        self._mbarrier_range = (self._mbarriers[0], self._mbarriers[-1] + 8) if self._mbarriers.size else (0, 0)

    def check(
        self, kind: str, region: Region, group: Group, actor: Actor, site: Site, values: NDArray[Any] | None = None
    ) -> None:
        self._used.add((group, region.low, region.high))
        if region.low < self._mbarrier_range[1] and region.high > self._mbarrier_range[0]:
            starts = region.starts[:, None]
            hit = ((starts < self._mbarriers + 8) & (starts + region.width > self._mbarriers)).any(0)
            if hit.any():
                self.checker.fail(
                    f"{kind} of a live mbarrier at {self.memory.describe(int(self._mbarriers[hit][0]))}",
                    f"{kind} by {group}, {self.checker.where(site)}",
                )
        if kind == "read":
            self.memory.read(region, actor, site)
        elif kind == "write":
            self.memory.write(region, actor, site, values)
        else:
            self.memory.atomic(region, actor, site)

    def note_tiles(self, group: Group, tiles: Iterable[TileLabel]) -> None:
        """Let reports about the signals of `group` name these tiles of another memory too."""
        self._used_elsewhere.update({(group, tile): None for tile in tiles})

    def name_tiles(self, ranges: Iterable[tuple[int, int]], others: Iterable[TileLabel] = ()) -> str:
        tiles = [tile for low, high in sorted(set(ranges)) for tile in self.checker.tiles("shared", low, high)]
        return self.checker.name_tiles([*tiles, *others])

    def tiles_used(self, groups: Iterable[Group]) -> str:
        """The tiles that these threads have touched, or failing that, any thread; before any access, all tiles."""
        threads = {thread for group in groups for thread in group.ids.tolist()}
        users = {use[0] for use in self._used} | {use[0] for use in self._used_elsewhere}
        users = {group for group in users if not threads.isdisjoint(group.ids.tolist())} or users
        touched = [(low, high) for group, low, high in self._used if group in users]
        others = [tile for group, tile in self._used_elsewhere if group in users]
        return self.name_tiles(touched, others) or self.name_tiles([(0, self.data.shape[1])])


class AccessPatterns:
    """Shared addresses repeat from trip to trip and block to block, so each pattern is analysed once."""

    def __init__(self) -> None:
        self._known: dict[tuple[Group, bytes, int], tuple[Region, int]] = {}

    def analyse(self, group: Group, offsets: NDArray[np.int64], width: int) -> tuple[Region, int]:
        key = (group, offsets.tobytes(), width)
        if key not in self._known:
            if len(self._known) > 8192:
                self._known.clear()
            self._known[key] = scattered(offsets, width), bank_conflicts(group.ids, offsets & 0xFFFFF, width)
        return self._known[key]

"""The checker's memories, and the wording of its reports."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker.clocks import COPY_SHIFT, WITHIN_COPY, Actor, Clock, Indices, Site
from tilemlir.sim.checker.regions import Extent, Region
from tilemlir.sim.checker.shadow import ATOMIC, POLL, READ, WRITE, Conflict, Shadow
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.labels import Labels, TileLabel

_NO_LABELS = Labels()


class Checker:
    """The time, the agents' names and the source of one launch. `kernel` picks that kernel's tile labels."""

    def __init__(
        self, agents: Sequence[str], *, source: str | None = None, labels: Labels = _NO_LABELS, kernel: str = ""
    ) -> None:
        self.agents, self.kernel = agents, kernel
        self.now = self._floor = 0
        self._lines = source.split("\n") if source else []
        self._origins = labels.origins
        self._tiles = [tile for tile in labels.tiles if not kernel or tile.kernel == kernel]
        self._sites = [Site(0, "")]
        self._era_starts = [0]
        self._era_names: list[tuple[Sequence[str], Sequence[Sequence[str]]]] = [(("",), ())]
        self._put_off: list[Callable[[], None]] | None = None

    def clock(self) -> Clock:
        """A clock that knows nothing."""
        return np.zeros(len(self.agents), np.int32)

    def signal(self, clock: Clock, agent: int | Indices, upto: int | Indices | None = None) -> Clock:
        """`clock`, and that all which `agent` began up to the time `upto` (by default, so far) is complete."""
        later = clock.copy()
        later[agent] = self.now if upto is None else np.maximum(clock[agent], upto)
        return later

    def tick(self, site: Site) -> int:
        """A new time, for an event at `site`."""
        self.now += 1
        self._sites.append(site)
        return self.now

    def isolate(self, *names: str, copies: Sequence[Sequence[str]] = ()) -> None:
        """Reuse the agents for a name, such as the next block: nothing from here on is ordered with the past.

        Several names, such as the blocks of a cluster, each take an equal run of the agents. `copies` are the
        names of further copies of the agents, which run beside the first.
        """
        self._floor = self.now
        self.rename(names, copies)

    def rename(self, names: Sequence[str], copies: Sequence[Sequence[str]]) -> None:
        """Give the agents and their copies other names from here on, and leave the order as it is."""
        self._era_starts.append(self.now)
        self._era_names.append((names, copies))

    def put_off_global_checks(self) -> None:
        """Only list accesses to global memory, until `catch_up`. A second call takes back those listed so far."""
        self._put_off = []

    def catch_up(self) -> None:
        checks, self._put_off = self._put_off or [], None
        for check in checks:
            check()

    @property
    def era(self) -> str:
        """The names last given to `isolate`."""
        return ", ".join(self._era_names[-1][0])

    def on_chip(self, kind: str, size: int, title: str = "", *, must_be_written: bool = True) -> "Memory":
        """A fresh, unwritten memory. `kind` is what tile labels call it, and `title` what reports do."""
        return Memory(self, kind, title or kind, Extent(size, size), Shadow(size, 32, must_be_written))

    def arrays(self, arrays: Sequence[NDArray[Any]], names: Sequence[str]) -> list["Memory"]:
        """A global memory for each array. Offsets count from the array's lowest byte."""
        extents = [Extent.of(array) for array in arrays]
        lows = [array.ctypes.data - extent.first for array, extent in zip(arrays, extents, strict=True)]
        groups: list[list[int]] = []
        ends: list[int] = []
        for index in sorted(range(len(arrays)), key=lows.__getitem__):
            if not groups or lows[index] >= ends[-1]:
                groups.append([])
                ends.append(0)
            groups[-1].append(index)
            ends[-1] = max(ends[-1], lows[index] + extents[index].size)
        memories = {}
        for group, end in zip(groups, ends, strict=True):
            low, itemsize = lows[group[0]], arrays[group[0]].itemsize
            # Cells are split on demand, which would take too long among the gaps of a huge pitch.
            shadow = Shadow(end - low, 128 if end - low < 1 << 30 else itemsize & -itemsize, False)
            for index in group:
                memories[index] = Memory(self, "global", names[index], extents[index], shadow, lows[index] - low)
        return [memories[index] for index in range(len(arrays))]

    def tiles(self, kind: str, start: int, end: int) -> list[TileLabel]:
        """The tiles with a byte between `start` and `end` of the memory `kind`."""
        return [tile for tile in self._tiles if tile.memory == kind and tile.start < end and start < tile.end]

    def fragments(self, lines: Iterable[int]) -> list[TileLabel]:
        """The register tiles that all of `lines` use, or failing that, any of them."""
        wanted = set(lines)
        used = [tile for tile in self._tiles if tile.memory == "fragment" and tile.lines & wanted]
        return [tile for tile in used if tile.lines >= wanted] or used

    @staticmethod
    def name_tiles(tiles: Iterable[TileLabel]) -> str:
        """Such as "tile a" or "tiles a, b"; empty for none."""
        names = list(dict.fromkeys(tile.name for tile in tiles))
        return f"tile{'s' * (len(names) > 1)} {', '.join(names)}" if names else ""

    def where(self, site: Site) -> str:
        """Such as "Add at line 15 (from add.mlir:7): Add(z, x, y, 128);"."""
        if not site.line:
            return site.what
        origin = f" (from {self._origins[site.line]})" if site.line in self._origins else ""
        text = f": {self._lines[site.line - 1].strip()}" if site.line <= len(self._lines) else ""
        return f"{site.what} at line {site.line}{origin}{text}"

    def who(self, agent: int, time: int | None = None) -> str:
        """The agent's name, with its block at `time` (by default, now)."""
        first, copies = self._era_names[-1 if time is None else bisect_left(self._era_starts, time) - 1]
        names, agent = copies[(agent >> COPY_SHIFT) - 1] if agent >> COPY_SHIFT else first, agent & WITHIN_COPY
        era = names[agent * len(names) // len(self.agents)]
        return f"{self.agents[agent]} of {era}" if era else self.agents[agent]

    def event(self, agent: int, time: int) -> str:
        """Who did what and where at `time`."""
        return f"{self.who(agent, time)}, {self.where(self._sites[time])}"

    def fail(self, headline: str, *details: str) -> NoReturn:
        """Raise a report: one line that says what is wrong, and indented lines that say where."""
        prefix = f"{self.kernel}: " if self.kernel else ""
        raise SimulationError("\n  ".join([prefix + headline, *details]))


class Memory:
    """Checks the accesses to one memory. It holds no data."""

    def __init__(
        self, checker: Checker, kind: str, title: str, extent: Extent, shadow: Shadow, origin: int = 0
    ) -> None:
        self.checker, self.kind, self.title, self.extent = checker, kind, title, extent
        self._shadow, self._origin = shadow, origin
        self._created = checker.now
        self.on_unwritten: Callable[[Indices, Site, list[str]], None] | None = None
        """If set, it is given the unwritten bytes of a read and the lines of the report, and the read goes ahead."""

    def read(self, region: Region, actor: Actor, site: Site) -> None:
        self._access(READ, region, actor, site)

    def write(self, region: Region, actor: Actor, site: Site, values: NDArray[Any] | None = None) -> None:
        """With `values` (the pieces' bytes), several agents of this one operation may store the same thing."""
        self._access(WRITE, region, actor, site, values)

    def atomic(self, region: Region, actor: Actor, site: Site) -> None:
        """An update that may meet other atomics, but no read or write."""
        self._access(ATOMIC, region, actor, site)

    def poll(self, region: Region, actor: Actor, site: Site) -> None:
        """A read that may meet atomics."""
        self._access(POLL, region, actor, site)

    def forget(self, region: Region) -> None:
        """Count these on-chip bytes as unwritten again, as after a write of junk."""
        if region.alignment:
            self._shadow.forget(region, self._origin)

    def touched(self, since: int) -> list[NDArray[np.bool_]]:
        """For each byte of a memory that has been written: whether it was read, and changed, after that time."""
        return [mask[self._origin :][: self.extent.size] for mask in self._shadow.touched(since)]

    def describe(self, offset: int, size: int = 1) -> str:
        """Such as "tile a (shared, byte 1024)"."""
        if self.kind == "global":
            return f"{self.title} (global, byte {offset - self.extent.first})"
        tiles = self.checker.name_tiles(self.checker.tiles(self.kind, offset, offset + size))
        return f"{tiles} ({self.title}, byte {offset})" if tiles else f"{self.title}, byte {offset}"

    def check_range(self, kind: str, region: Region, agent: int | Indices, site: Site) -> None:
        """Report a region that leaves the memory. Every access does this first."""
        piece = self.extent.first_outside(region)
        if piece is None:
            return
        start, extent = int(region.starts[piece]), self.extent
        owns = f"{self.title} has {extent.size} bytes"
        if extent.repeats:
            owns += f", in rows of {extent.run} that start {extent.repeats[-1][1]} apart"
        who = self.checker.who(int(agent[piece]) if isinstance(agent, np.ndarray) else agent)
        self.checker.fail(
            f"out-of-range {kind} of {region.width} bytes at {self.describe(start, region.width)}: {owns}",
            f"{kind} by {who}, {self.checker.where(site)}",
        )

    def _access(self, kind: str, region: Region, actor: Actor, site: Site, values: NDArray[Any] | None = None) -> None:
        if not region.alignment:
            return
        self.check_range(kind, region, actor.agent, site)
        checker = self.checker
        floor = checker._floor
        check = partial(self._check, kind, region, actor, checker.tick(site), floor * (floor > self._created), values)
        if checker._put_off is not None and self.kind == "global":
            checker._put_off.append(check)
        else:
            check()

    def _check(
        self, kind: str, region: Region, actor: Actor, time: int, floor: int, values: NDArray[Any] | None
    ) -> None:
        access = partial(self._shadow.access, kind, region, self._origin, actor, time, floor, values)
        conflict = access()
        if conflict and not conflict.earlier_time:
            place, checker = self.describe(conflict.offset - self._origin), self.checker
            report = [
                f"read of unwritten memory in {place}: no write is ordered before it",
                f"{kind} by {checker.event(conflict.agent, time)}",
            ]
            if not self.on_unwritten:
                checker.fail(*report)
            self.on_unwritten(self._shadow.unwritten(region, self._origin), checker._sites[time], report)
            conflict = access(may_be_unwritten=True)
        if conflict:
            self._report(kind, conflict, time, actor)

    def _report(self, kind: str, conflict: Conflict, time: int, actor: Actor) -> NoReturn:
        checker, place = self.checker, self.describe(conflict.offset - self._origin)
        later = f"{kind} by {checker.event(conflict.agent, time)}"
        earlier = f"{conflict.earlier_kind} by {checker.event(conflict.earlier_agent, conflict.earlier_time)}"
        details = [earlier, later]
        if actor.explain and (cause := actor.explain(conflict.earlier_agent & WITHIN_COPY, conflict.earlier_time)):
            details.append(cause)
        if conflict.unfenced:
            checker.fail(f"missing {actor.fence} on {place}: none lies between these accesses", *details)
        hazard = f"{'R' if kind in (READ, POLL) else 'W'}A{'R' if conflict.earlier_kind in (READ, POLL) else 'W'}"
        checker.fail(f"{hazard} race on {place}: nothing orders these accesses", *details)

"""Sets of threads that run an instruction together."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.intp]


class Group:
    """Threads of one block, in rising order. `row[group.index]` are their elements of a row."""

    def __init__(self, ids: Ids, known: dict[bytes, "Group"]) -> None:
        self.ids, self.size, self._known = ids, len(ids), known
        self.first, last = int(ids[0]), int(ids[-1])
        self.index: slice | Ids = slice(self.first, last + 1) if last - self.first + 1 == self.size else ids

    def of(self, ids: Ids) -> "Group":
        """The one group of these threads, so that what is cached on it is found again."""
        key = ids.tobytes()
        group = self._known.get(key)
        if group is None:
            if len(self._known) > 20_000:
                self._known.clear()
            group = self._known[key] = Group(ids, self._known)
        return group

    def where(self, mask: NDArray[np.bool_]) -> "Group | None":
        count = np.count_nonzero(mask)
        return self if count == self.size else self.of(self.ids[mask]) if count else None

    def union(self, other: "Group | None") -> "Group":
        return self if other is None else self.of(np.sort(np.concatenate([self.ids, other.ids])))

    def by_value(self, values: NDArray[np.generic]) -> list[tuple[int, "Group"]]:
        """The threads that hold each distinct integer of `values`."""
        if self.size == 1 or not np.count_nonzero(values != values[0]):
            return [(values.item(0), self)]
        return [(value, self.of(self.ids[values == value])) for value in np.unique(values).tolist()]

    @cached_property
    def warps(self) -> list[tuple[int, "Group"]]:
        return self.by_value(self.ids >> 5)

    @cached_property
    def warpgroups(self) -> list[tuple[int, "Group"]]:
        return self.by_value(self.ids >> 7)

    @cached_property
    def lanes(self) -> NDArray[np.int64]:
        """For each warp that a block can have, the mask of its lanes in this group."""
        return np.bincount(self.ids >> 5, 1 << (self.ids & 31), 32).astype(np.int64)

    def __str__(self) -> str:
        runs = np.split(self.ids, np.flatnonzero(np.diff(self.ids) != 1) + 1)
        texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
        return f"thread{'s' * (self.size > 1)} {', '.join(texts[:6])}{', ...' * (len(texts) > 6)}"

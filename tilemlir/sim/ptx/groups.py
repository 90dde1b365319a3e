"""Sets of threads that run an instruction together, in each block of a wave."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.ptx.registers import Row

Ids = NDArray[np.intp]
Mask = NDArray[np.bool_]


class DivergenceError(Exception):
    """The blocks of a wave cannot go on together. Those with equal rows of `keys` could."""

    def __init__(self, keys: Row) -> None:
        self.keys = keys


def is_uniform(values: Row) -> bool:
    """Whether all blocks have the same row."""
    return len(values) == 1 or not values.strides[0] or not np.count_nonzero(values != values[0])


class Group:
    """The same threads of each block, in rising order. `row[group.index]` are their elements, by block and thread."""

    mask: Mask | None = None
    """Which of those elements take part, if not all do."""

    def __init__(self, ids: Ids, blocks: int, known: dict[bytes, "Group"]) -> None:
        self.ids, self.size, self.blocks, self._known = ids, len(ids), blocks, known
        self.first, gaps = int(ids[0]), set(np.diff(ids).tolist()) or {1}
        self.is_view = len(gaps) == 1
        """Whether one may write through `row[group.index]`."""
        self.threads: slice | Ids = slice(self.first, int(ids[-1]) + 1, *gaps) if self.is_view else ids
        self.index = (slice(blocks), self.threads)

    def of(self, ids: Ids) -> "Group":
        """The one group of these threads, so that what is cached on it is found again."""
        key = ids.tobytes()
        group = self._known.get(key)
        if group is None:
            if len(self._known) > 20_000:
                self._known.clear()
            group = self._known[key] = Group(ids, self.blocks, self._known)
        return group

    def put(self, row: Row, values: Any) -> None:
        row[self.index] = values

    def pick(self, values: Row) -> Row:
        """The values of those who take part, with one axis for block and thread."""
        return values.reshape(-1, *values.shape[2:]) if self.mask is None else values[self.mask]

    def same(self, values: Row) -> Row:
        """A value for each thread, which the blocks must agree on."""
        if values.ndim == 1:
            return values
        if not is_uniform(values):
            raise DivergenceError(values)
        first: Row = values[0]
        return first

    def value(self, row: Row) -> int:
        """The first thread's element, which the blocks must agree on."""
        return int(self.same(row[: self.blocks, self.first, None])[0])

    def where(self, mask: Mask) -> "Group | None":
        """The threads of `mask`, which the blocks must agree on."""
        count = np.count_nonzero(mask)
        return self if count == mask.size else self.of(self.ids[self.same(mask)]) if count else None

    def only(self, mask: Mask) -> "Group | None":
        """A group with the same `index`, of which only `mask` takes part."""
        count = np.count_nonzero(mask)
        return self if count == mask.size else MaskedGroup(self, mask) if count else None

    def select(self, mask: Mask) -> "Group | None":
        """`where` if the blocks agree, and else `only`."""
        try:
            return self.where(mask)
        except DivergenceError:
            return MaskedGroup(self, mask.copy())

    def unmasked(self) -> "Group":
        """The threads that take part, which the blocks must agree on."""
        return self

    def union(self, other: "Group | None") -> "Group":
        return self if other is None else self.of(np.sort(np.concatenate([self.ids, other.ids])))

    def by_value(self, values: Row) -> list[tuple[int, "Group"]]:
        """The threads that hold each distinct integer of `values`, which the blocks must agree on."""
        if values.size == 1 or not np.count_nonzero(values != values.flat[0]):
            return [(values.item(0), self)]
        values = self.same(values)
        return [(value, self.of(self.ids[values == value])) for value in np.unique(values).tolist()]

    def split(self, values: Row) -> list[tuple[int, "Group"]]:
        """As `by_value`, but with masked groups, on which the blocks need not agree."""
        chosen = self.pick(values)
        if not np.count_nonzero(chosen != chosen[0]):
            return [(chosen.item(0), self)]
        return [(value, part) for value in np.unique(chosen).tolist() if (part := self.only(values == value))]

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
        ids = self.ids if self.mask is None else self.ids[self.mask.any(0)]
        runs = np.split(ids, np.flatnonzero(np.diff(ids) != 1) + 1)
        texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
        return f"thread{'s' * (len(ids) > 1)} {', '.join(texts[:6])}{', ...' * (len(texts) > 6)}"


class MaskedGroup(Group):
    """Different threads in different blocks. They can use their registers, and local and global memory."""

    mask: Mask

    def __init__(self, whole: Group, mask: Mask) -> None:
        self.__dict__.update(whole.__dict__, mask=mask, is_view=False)
        self._whole = whole

    def put(self, row: Row, values: Any) -> None:
        elements = row[self.index]
        np.copyto(elements, values, "unsafe", self.mask if row.ndim == 2 else self.mask[..., None])
        if not self._whole.is_view:
            row[self.index] = elements

    def only(self, mask: Mask) -> Group | None:
        return self._whole.only(self.mask & mask)

    select = only

    def unmasked(self) -> Group:
        return self.of(self.ids[self.same(self.mask)])

    @property
    def warps(self) -> list[tuple[int, Group]]:
        """Those of the whole group. A check that fails for them is repeated block by block."""
        return self._whole.warps

    @property
    def warpgroups(self) -> list[tuple[int, Group]]:
        return self._whole.warpgroups

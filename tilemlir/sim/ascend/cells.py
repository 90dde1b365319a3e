"""Bytes that know whether they are junk.

A cell is 32 bits: the byte, then a mask of its bits that are junk, then a number that says where the junk came from.
So 0x0000002A is the byte 42 and 0x0003FF00 is junk from origin 3. A copy moves cells and need not care. Arithmetic
decodes them into values and one junk word for each element, and gives each result the worst word of its inputs.
"""

from functools import reduce
from typing import Any

import numpy as np

from tilemlir.sim.ascend.calls import Array
from tilemlir.sim.checker import Region

JUNK_BITS = 0xFF00
UNWRITTEN = 1 << 16 | JUNK_BITS

Junk = Array | None
"""A word for each element, 0 where it is good; None if all are."""


class Origins:
    """Says where junk came from."""

    def __init__(self) -> None:
        self._numbers = {"": 0, "memory that was never written": UNWRITTEN >> 16}

    def cell(self, story: str) -> int:
        return self._numbers.setdefault(story, len(self._numbers)) << 16 | JUNK_BITS

    def story(self, cell: int) -> str:
        return list(self._numbers)[cell >> 16]


def has_junk(cells: Array) -> bool:
    return bool(cells.max() > 0xFF)


def decode(cells: Array, dtype: np.dtype[Any]) -> tuple[Array, Junk]:
    """The elements along the last axis of `cells`."""
    values = cells.astype(np.uint8, order="C").view(dtype)
    if not has_junk(cells):
        return values, None
    words = reduce(np.maximum, (cells[..., byte :: dtype.itemsize] for byte in range(dtype.itemsize)))
    return values, np.where(words > 0xFF, words & 0xFFFF0000 | JUNK_BITS, 0).astype(np.uint32)


def encode(values: Array, junk: Junk = None) -> Array:
    cells = np.ascontiguousarray(values).view(np.uint8).astype(np.uint32)
    if junk is not None:
        cells |= np.repeat(np.broadcast_to(junk, values.shape), values.itemsize, axis=-1)
    return cells


def split_nibbles(cells: Array) -> Array:
    """A cell for each half of each byte, the low one first."""
    halves = np.stack([cells & 0xFFFFFF0F, cells & 0xFFFFFF00 | cells >> 4 & 15], axis=-1)
    return halves.reshape(*cells.shape[:-1], -1)


def join_nibbles(cells: Array) -> Array:
    low, high = cells[..., ::2], cells[..., 1::2]
    joined: Array = np.maximum(low, high) & 0xFFFFFF00 | low & 15 | (high & 15) << 4
    return joined


def worst(*junk: Junk) -> Junk:
    present = [words for words in junk if words is not None]
    return reduce(np.maximum, present) if present else None


def _windows(memory: Array, width: int) -> Array:
    return np.ndarray((memory.size - width + 1, width), memory.dtype, memory, 0, memory.strides * 2)


def gather(memory: Array, region: Region) -> Array:
    """A copy of the region, with a row for each piece."""
    pieces: Array = _windows(memory, region.width)[region.starts]
    return pieces


def scatter(memory: Array, region: Region, pieces: Array | int) -> None:
    rows = pieces if isinstance(pieces, int) else pieces.reshape(-1, region.width)
    _windows(memory, region.width)[region.starts] = rows

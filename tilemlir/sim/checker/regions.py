"""Sets of bytes: what an access touches, and what an array owns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker.clocks import Indices


class Region:
    """Pieces of `width` bytes, one at each of `starts`. Keep one that is used often: it remembers its cells."""

    __slots__ = ("_cells", "_key", "alignment", "high", "low", "starts", "width")

    def __init__(self, starts: Indices, width: int) -> None:
        self.starts, self.width = starts, width
        if starts.size and width:
            self.low, self.high = int(starts.min()), int(starts.max()) + width
            bits = int(np.bitwise_or.reduce(starts)) | width
        else:
            self.low = self.high = bits = 0
        self.alignment = bits & -bits
        self._key = (-1, 0)
        self._cells = starts

    def cells(self, shift: int, origin: int = 0) -> Indices:
        """The cells of `1 << shift` bytes that the region covers, a row for each piece."""
        if self._key != (shift, origin):
            first = ((self.starts + origin if origin else self.starts) >> shift)[:, None]
            count = self.width >> shift
            self._key, self._cells = (shift, origin), first if count == 1 else first + np.arange(count)
        return self._cells


def span(start: int, size: int) -> Region:
    """`size` bytes from `start`."""
    return Region(np.array([start], np.int64), int(size))


def strided(start: int, size: int, *repeats: tuple[int, int]) -> Region:
    """Blocks of `size` bytes; each of `repeats` is a count and a start-to-start stride in bytes."""
    starts = np.array([start], np.int64)
    for count, stride in repeats:
        starts = (np.arange(count, dtype=np.int64)[:, None] * stride + starts).ravel()
    return Region(starts, int(size))


def scattered(starts: Indices, size: int) -> Region:
    """`size` bytes at each of `starts`."""
    return Region(np.asarray(starts, np.int64).ravel(), int(size))


@dataclass(frozen=True)
class Extent:
    """The bytes that an array owns, counted from its lowest: runs of `run` bytes, repeated (count, stride) times."""

    size: int
    run: int
    repeats: tuple[tuple[int, int], ...] = ()
    first: int = 0
    """Where the element with index zero lies. Only negative strides make it more than 0."""

    @staticmethod
    def of(array: NDArray[Any]) -> "Extent":
        if array.size == 0:
            return Extent(0, 0)
        axes = [(count, stride) for count, stride in zip(array.shape, array.strides, strict=True) if count > 1]
        first = sum((count - 1) * -stride for count, stride in axes if stride < 0)
        size = run = array.itemsize
        repeats: list[tuple[int, int]] = []
        for stride, count in sorted((abs(stride), count) for count, stride in axes if stride):
            if stride < size or (stride == size and not repeats):
                # Rows that touch or interleave leave no gap that division could find.
                run, repeats = size + (count - 1) * stride, []
            else:
                repeats.append((count, stride))
            size += (count - 1) * stride
        return Extent(size, run, tuple(reversed(repeats)), first)

    def first_outside(self, region: Region) -> int | None:
        """The index of a piece of `region` that the array does not wholly own."""
        if region.low < 0 or region.high > self.size:
            return int(np.argmax((region.starts < 0) | (region.starts + region.width > self.size)))
        if not self.repeats:
            return None
        rest, outside = region.starts, np.zeros(region.starts.shape, np.bool_)
        for count, stride in self.repeats:
            index, rest = np.divmod(rest, stride)
            outside |= index >= count
        outside |= rest + region.width > self.run
        return int(np.argmax(outside)) if outside.any() else None

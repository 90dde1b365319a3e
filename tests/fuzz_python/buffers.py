"""The oracle's tensors and tiles: NumPy arrays of typed numbers, which notice accesses that a program may not make."""

import operator
from dataclasses import dataclass

import numpy as np

from tests.fuzz_python.scalars import Invalid, Scalar, convert


class Workers:
    """The blocks of a launch, or the points of a `T.Parallel`. None may touch an element that another writes."""

    def __init__(self):
        self.current, self._users, self._written = None, {}, set()

    def touch(self, element, is_write):
        users = self._users.setdefault(element, set())
        users.add(self.current)
        if is_write:
            self._written.add(element)
        if len(users) > 1 and element in self._written:
            raise Invalid("blocks or points conflict")


class Element(Scalar):
    """What `X[i, j]` gives: a value, which `T.copy` takes as a corner."""

    def __init__(self, value, buffer, index):
        super().__init__(value.dtype, value.value, value.may_fuse)
        self.buffer, self.index = buffer, index


class Buffer:
    """`nest` is the list of the `Workers` that are running, which all buffers share."""

    def __init__(self, shape, dtype, nest, is_tile):
        self.cells, self.shape = np.full(shape, None, object), tuple(shape)
        self.dtype, self.nest, self.is_tile = dtype, nest, is_tile

    def _reaches(self, index, is_write):
        if not all(0 <= at < size for at, size in zip(index, self.shape, strict=True)):
            if self.is_tile:
                raise Invalid("an index is outside a tile")
            return False
        for workers in self.nest:
            workers.touch((self, index), is_write)
        return True

    def read(self, index, outside=0):
        if not self._reaches(index, is_write=False):
            return convert(outside, self.dtype) if outside is not None else None
        if self.cells[index] is None:
            raise Invalid("an unwritten element is read")
        return self.cells[index]

    def write(self, index, value):
        if self._reaches(index, is_write=True):
            self.cells[index] = convert(value, self.dtype)

    def _resolve(self, key):
        """An int or a range for each dimension."""
        parts = []
        for part, size in zip(key if isinstance(key, tuple) else (key,), self.shape, strict=True):
            if isinstance(part, slice):
                start = 0 if part.start is None else operator.index(part.start)
                stop = size if part.stop is None else operator.index(part.stop)
                # The generator computes a negative stop only from a negative start, so this one is a literal.
                parts.append(range(start, stop + size if stop < 0 <= start else stop))
            else:
                at = operator.index(part)
                parts.append(at + size if at < 0 and self.is_tile else at)
        return tuple(parts)

    def __getitem__(self, key):
        parts = self._resolve(key)
        if any(isinstance(part, range) for part in parts):
            return Window(self, parts)
        return Element(self.read(parts), self, parts)

    def __setitem__(self, key, value):
        self.write(self._resolve(key), value)


@dataclass
class Window:
    buffer: Buffer
    parts: tuple

    @classmethod
    def of(cls, side):
        return cls(side, tuple(map(range, side.shape))) if isinstance(side, Buffer) else side

    @classmethod
    def at(cls, corner, parts):
        """A corner takes the other side's `parts` along its last dimensions. An index counts as one, if it has room."""
        if len(parts) > len(corner.index):
            parts = [part for part in parts if isinstance(part, range)]
        fixed, starts = corner.index[: -len(parts)], corner.index[-len(parts) :]
        pairs = zip(starts, parts, strict=True)
        return cls(
            corner.buffer, fixed + tuple(range(at, at + len(p)) if isinstance(p, range) else at for at, p in pairs)
        )

    @property
    def shape(self):
        return tuple(len(part) for part in self.parts if isinstance(part, range))

    def locate(self, point):
        steps = iter(point)
        return tuple(part[next(steps)] if isinstance(part, range) else part for part in self.parts)

    def read(self):
        values = np.empty(self.shape, object)
        for point in np.ndindex(self.shape):
            values[point] = self.buffer.read(self.locate(point))
        return values

    def write(self, values):
        for point, value in zip(np.ndindex(self.shape), values.flat, strict=True):
            self.buffer.write(self.locate(point), value)

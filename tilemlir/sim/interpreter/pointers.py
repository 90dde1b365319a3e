"""The meaning of accesses through pointers: each must stay inside the live array that its address points into."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from tilemlir.dialects.tile.foreign import LoadAtOp, PointerOp, StoreAtOp
from tilemlir.ir.numerics import DType, Numbers, dtype_of
from tilemlir.sim.allocations import Allocations
from tilemlir.sim.interpreter.buffers import Memref
from tilemlir.sim.interpreter.conflicts import Access
from tilemlir.sim.interpreter.evaluator import Hook, simulation_error


class Passed(NamedTuple):
    name: str
    array: Numbers
    is_written: bool


class Pointed:
    """What the pointers of one call reach, as memrefs of rank 1."""

    def __init__(self, arguments: Sequence[Passed], on_copies: bool) -> None:
        self._arguments, self._on_copies, self._allocations = arguments, on_copies, Allocations()
        self._found: dict[int, tuple[int, Numbers]] = {}
        self._bytes: dict[int, Numbers] = {}
        self._memrefs: dict[tuple[int, int], Memref] = {}

    def reach(self, op: PointerOp, address: int, offsets: Numbers, size: int) -> tuple[Memref, Numbers]:
        """The elements of `size` bytes at these offsets, as a memref and their indices in it."""
        if (found := self._found.get(address) or self._allocations.find(address)) is None:
            raise simulation_error(op, f"the address {address:#x} lies in no live NumPy array or CPU tensor")
        start, real = self._found[address] = found
        if address % size or start % size:
            raise simulation_error(op, f"the address {address:#x} is no multiple of {size}, the size of an element")
        indices, count = offsets + (address - start) // size, len(real) // size
        if (outside := (indices < 0) | (indices >= count)).any():
            reached = f"element {offsets[outside][0]} from the address {address:#x}"
            left = count - (address - start) // size
            raise simulation_error(op, f"{reached} is outside its array, which has {left} from there on")
        if op.writes and not real.flags.writeable:
            raise simulation_error(op, f"the array at {address:#x} is read-only")
        self._check_apart(op, real[indices.min() * size : (indices.max() + 1) * size])
        if (start, size) not in self._memrefs:
            if start not in self._bytes:
                self._bytes[start] = real.copy() if self._on_copies else real
            elements = self._bytes[start][: count * size].view(f"u{size}")
            self._memrefs[start, size] = Memref(f"(the array at {start:#x})", elements)
        return self._memrefs[start, size], indices

    def _check_apart(self, op: PointerOp, reached: Numbers) -> None:
        for name, array, is_written in self._arguments:
            if (is_written or op.writes) and np.may_share_memory(array, reached):
                problem = f"this pointer reaches the argument {name}, and one of the two is written"
                raise simulation_error(op, f"{problem}; use only the pointer or only the argument")


pointed: ContextVar[Pointed] = ContextVar("pointed")


class Pointers:
    def __init__(self, active: Callable[[], Numbers], note: Callable[..., None]) -> None:
        """`note` takes an op, its access, a memref and the indices, to look for blocks that meet."""
        self._active, self._note = active, note

    def hooks(self) -> dict[str, Hook]:
        return {LoadAtOp.name: self._load, StoreAtOp.name: self._store}

    def _places(self, op: PointerOp, dtype: DType, *operands: Numbers) -> Iterator[tuple[Numbers, Numbers, Numbers]]:
        """For each distinct address: its points, the elements of its array, and the points' indices there."""
        active, addresses, offsets, inside = np.broadcast_arrays(self._active(), *operands)
        for address in np.unique(addresses[active & inside]):
            points = active & inside & (addresses == address)
            memref, indices = pointed.get().reach(op, int(address), offsets[points], dtype.itemsize)
            self._note(op, Access.WRITE if op.writes else Access.READ, memref, indices)
            yield points, memref.data.view(dtype), indices

    def _load(self, op: LoadAtOp, memory: Memref, *operands: Numbers) -> Any:
        values = np.zeros(self._active().shape, dtype_of(op.result.type))
        for points, elements, indices in self._places(op, values.dtype, *operands):
            values[points] = elements[indices]
        return values[()]

    def _store(self, op: StoreAtOp, value: Numbers, memory: Memref, *place: Numbers) -> None:
        for points, elements, indices in self._places(op, value.dtype, *place):
            elements[indices] = np.broadcast_to(value, points.shape)[points]

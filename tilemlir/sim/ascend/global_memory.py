"""Global memory: the caller's arrays and what the host allocates, at addresses that mean nothing to the C++ process."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilemlir.sim.ascend.calls import Array, Fault
from tilemlir.sim.ascend.cells import UNWRITTEN, gather, scatter
from tilemlir.sim.checker import Extent, Region

_FIRST_ADDRESS = 1 << 54
_WINDOW = 1 << 44
"""Arrays that overlap share a window of addresses. Others lie so far apart that no stray index reaches the next."""
_DEVICE_ALIGNMENT = 512


@dataclass(eq=False)
class Buffer:
    name: str
    array: Array
    address: int
    """Of its lowest byte."""
    unwritten: Array | None = None

    def __post_init__(self) -> None:
        self.extent = Extent.of(self.array)
        span = (ctypes.c_uint8 * self.extent.size).from_address(self.array.ctypes.data - self.extent.first)
        self.bytes: Array = np.frombuffer(memoryview(span), np.uint8)

    def local(self, region: Region) -> Region:
        return Region(region.starts - self.address, region.width)

    def owns(self, addresses: Array) -> Array:
        """Whether each byte is part of an element."""
        rest = addresses - self.address
        inside: Array = (rest >= 0) & (rest < self.extent.size)
        for count, stride in self.extent.repeats:
            index, rest = np.divmod(rest, stride)
            inside &= index < count
        inside &= rest < self.extent.run
        return inside

    def load(self, local: Region) -> Array:
        cells = gather(self.bytes, local).astype(np.uint32)
        if self.unwritten is not None:
            cells[gather(self.unwritten, local)] = UNWRITTEN
        return cells

    def store(self, local: Region, data: Array) -> None:
        self.require_writable()
        scatter(self.bytes, local, data)
        if self.unwritten is not None:
            scatter(self.unwritten, local, 0)

    def require_writable(self) -> None:
        if not self.array.flags.writeable:
            raise Fault(f"write to {self.name}, which is read-only")


def _offset_in_allocation(array: Array) -> int:
    """Allocations count as aligned as the device's are, so that a run does not depend on where NumPy put them."""
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return (array.ctypes.data - Extent.of(array).first - owner.ctypes.data) % _DEVICE_ALIGNMENT


class GlobalMemory:
    def __init__(self) -> None:
        self._windows: list[list[Buffer]] = []

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer for window in self._windows for buffer in window]

    def _new_window(self) -> int:
        self._windows.append([])
        return _FIRST_ADDRESS + (len(self._windows) - 1) * _WINDOW + _WINDOW // 2

    def add_arrays(self, arrays: Sequence[Array], names: Sequence[str]) -> list[int]:
        """The address of each array's first element."""
        buffers = [Buffer(name, array, 0) for array, name in zip(arrays, names, strict=True)]
        lows = {buffer: buffer.array.ctypes.data - buffer.extent.first for buffer in buffers}
        shift = end = 0
        for buffer in sorted(buffers, key=lows.__getitem__):
            if lows[buffer] >= end:
                shift = self._new_window() + _offset_in_allocation(buffer.array) - lows[buffer]
            buffer.address, end = lows[buffer] + shift, max(end, lows[buffer] + buffer.extent.size)
            self._windows[-1].append(buffer)
        return [buffer.address + buffer.extent.first for buffer in buffers]

    def allocate(self, size: int, name: str) -> int:
        try:
            buffer = Buffer(name, np.zeros(size, np.uint8), self._new_window(), np.ones(size, np.bool_))
        except (MemoryError, ValueError):
            raise Fault(f"cannot allocate {size % 2**64} bytes") from None
        self._windows[-1].append(buffer)
        return buffer.address

    def free(self, address: int) -> None:
        window = self.near(address)
        if not window or window[0].unwritten is None or window[0].address != address:
            raise Fault("this pointer did not come from aclrtMalloc, or was freed before")
        window.clear()

    def near(self, address: int) -> list[Buffer]:
        index = (address - _FIRST_ADDRESS) // _WINDOW
        return self._windows[index] if 0 <= index < len(self._windows) else []

    def find(self, pointer: int, region: Region | None = None, writing: bool = False) -> Buffer:
        """The buffer that `pointer` was derived from. Of overlapping views, one that allows the access comes first."""
        window = self.near(pointer)
        if not window:
            kind = "a null pointer" if abs(pointer) < _WINDOW else "a pointer that is to no array, or to a freed one"
            raise Fault(f"access through {kind}")
        if len(window) == 1:
            return window[0]

        def rank(buffer: Buffer) -> tuple[bool, bool, int]:
            outside = region is not None and buffer.extent.first_outside(buffer.local(region)) is not None
            return outside, writing and not buffer.array.flags.writeable, (pointer - buffer.address) % _WINDOW

        return min(window, key=rank)

    def peek(self, address: int, size: int) -> bytes:
        """Unchecked, with zeros where there is no array."""
        data = np.zeros(size, np.uint8)
        for buffer in self.near(address):
            start = buffer.address - address
            low, high = max(start, 0), min(start + buffer.extent.size, size)
            if low < high:
                data[low:high] = buffer.bytes[low - start : high - start]
        return data.tobytes()

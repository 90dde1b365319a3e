"""The state spaces that outlive a block (global, constant and parameter memory), and generic addresses.

The top bits of a generic address pick a *segment*: one for each array, and one for each other space.
"""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Checker, Memory
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.ptx.linker import HOST_END, STATIC_START, Kernel
from tilemlir.sim.ptx.operands import literal
from tilemlir.sim.ptx.syntax import Variable, type_bits
from tilemlir.sim.ptx.tensormap import TensorMap
from tilemlir.sim.workers import Footprint

Bytes = NDArray[np.uint8]
Parameter = NDArray[Any] | TensorMap | np.generic | bytes

SEGMENT_BITS = 40
WINDOWS = {space: 0x7000 + index << SEGMENT_BITS for index, space in enumerate(("shared", "local", "param", "const"))}
WINDOWS["global"] = 0
UNITS = {width: np.dtype(name) for width, name in {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "c16", 32: "V32"}.items()}
"""For each width, the type that NumPy moves fastest."""
LISTED_READS = 1 << 21
"""How many reads of an array are kept for the checker before it is taken to be an input that nothing writes."""
_MOST_COPIED_BYTES = 1 << 30
_MAP_MARK = b"tensrmap"


def padded(size: int) -> int:
    """A size that every vector width divides."""
    return (size + 255) // 256 * 256


class WrittenInputError(Exception):
    """An array was written after its reads had ceased to be checked."""


class Journal:
    """What a wave has overwritten in global memory."""

    def __init__(self) -> None:
        self._entries: list[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]] = []

    def keep(self, cells: NDArray[Any], slots: NDArray[Any]) -> None:
        self._entries.append((cells, slots, cells[slots]))

    def undo(self) -> None:
        for cells, slots, old in reversed(self._entries):
            cells[slots] = old


@dataclass(eq=False)
class Buffer:
    """An array. `data` starts at the 256-byte boundary below its lowest byte, and at the simulated address `base`."""

    memory: Memory
    data: Bytes
    base: int
    lead: int
    array: NDArray[Any]
    reads_to_list: float = math.inf
    original: NDArray[Any] | None = None
    """Set once it is written: to what it held before, if the launch may start again."""
    is_shared: bool = False
    """Whether `data` must be copied before it is written."""

    @property
    def own(self) -> Bytes:
        return self.data[self.lead :][: self.memory.extent.size]

    def footprint(self, since: int) -> Footprint:
        if self.original is None:
            return Footprint.of_input(self.reads_to_list != LISTED_READS)
        return Footprint.of(self.own, *self.memory.touched(since))

    @property
    def pointer(self) -> int:
        return self.base + self.lead + self.memory.extent.first


def _initialise(data: Bytes, start: int, variable: Variable) -> None:
    size = type_bits(variable.type) // 8
    for index, text in enumerate(variable.initial):
        number = literal(text)
        if number is None or (number.pattern is None and isinstance(number.value, float)):
            raise SimulationError(f"the emulator does not know the initialiser `{text}` of {variable.name}")
        pattern = int(number.value) if number.pattern is None else number.pattern
        data[start + index * size :][:size] = list((pattern % (1 << 8 * size)).to_bytes(size, "little"))


class Spaces:
    def __init__(
        self,
        checker: Checker,
        kernel: Kernel,
        params: Sequence[Parameter],
        names: Sequence[str],
        reachable: Sequence[tuple[str, NDArray[Any]]],
    ) -> None:
        self.checker = checker
        self.constants = {space: np.zeros(padded(kernel.ends[space]), np.uint8) for space in ("param", "const")}
        self.maps: list[tuple[TensorMap, Buffer]] = []
        self._written: list[Buffer] = []
        self._may_restart = False
        size = kernel.ends["global"] - STATIC_START
        statics = np.zeros(size + 256, np.uint8)
        statics = statics[-statics.ctypes.data % 256 :][:size]
        for variable, symbol in kernel.symbols.items():
            if symbol.space == "const":
                _initialise(self.constants["const"], symbol.address, variable)
            elif symbol.space == "global":
                _initialise(statics, symbol.address - STATIC_START, variable)
        self._arrays: list[NDArray[Any]] = [statics]
        titles, segments = ["the module's variables"], {}
        named = [(names[at] if at < len(names) else f"parameter {at}", param) for at, param in enumerate(params)]
        for index, (name, param) in enumerate([*named, *reachable]):
            array = param.array if isinstance(param, TensorMap) else param
            if isinstance(array, np.ndarray):
                key = array.__array_interface__
                same = (at for at, other in enumerate(self._arrays) if at and other.__array_interface__ == key)
                segments[index] = next(same, len(self._arrays))
                if segments[index] == len(self._arrays):
                    self._arrays.append(array)
                    titles.append(name)
        memories = checker.arrays(self._arrays, titles)
        self.buffers = [self._buffer(segment, memory) for segment, memory in enumerate(memories)]
        by_size = sorted(self.buffers[1:] if reachable else [], key=lambda buffer: buffer.memory.extent.size)
        self._hosts = [(buffer.own.ctypes.data, len(buffer.own), buffer.base + buffer.lead) for buffer in by_size]
        self._pass(kernel, [self._encode(param, segments.get(index, 0)) for index, param in enumerate(params)])

    def _buffer(self, segment: int, memory: Memory) -> Buffer:
        array = self._arrays[segment]
        low = array.ctypes.data - memory.extent.first
        lead = low % 256
        # Every access is checked against the array's extent first, so the padding is never changed.
        raw = (ctypes.c_uint8 * padded(lead + memory.extent.size + 1)).from_address(low - lead)
        base = (segment << SEGMENT_BITS) + STATIC_START
        return Buffer(memory, np.frombuffer(memoryview(raw), np.uint8), base, lead, array)

    def simulated(self, addresses: NDArray[np.int64]) -> NDArray[np.int64]:
        """With each host address of a byte in an array changed to that array's. The largest array wins."""
        if not self._hosts or (lowest := addresses.min()) >= HOST_END:
            return addresses
        result, highest = addresses.copy(), addresses.max()
        for low, size, start in self._hosts:
            if low <= highest and lowest < low + size:
                np.add(addresses, start - low, out=result, where=(addresses >= low) & (addresses < low + size))
        return result

    def presume_inputs(self) -> None:
        """Check only so many reads of an array that has not been written, so that memory does not grow with them.

        Starting again needs a copy of each written array, so a launch with a huge one checks every read.
        """
        self._may_restart = all(buffer.array.nbytes <= _MOST_COPIED_BYTES for buffer in self.buffers)
        for buffer in self.buffers if self._may_restart else ():
            buffer.reads_to_list = LISTED_READS

    def prepare_write(self, buffer: Buffer) -> None:
        if buffer.is_shared:
            buffer.data, buffer.is_shared = buffer.data.copy(), False
        if buffer.original is None:
            for other in self.buffers:
                if other is buffer or np.may_share_memory(other.array, buffer.array):
                    if other.reads_to_list < 0:
                        raise WrittenInputError
                    other.reads_to_list = math.inf
            buffer.original = buffer.array.copy() if self._may_restart else buffer.array
            self._written.append(buffer)

    def restore(self) -> None:
        for buffer in reversed(self._written):
            buffer.array[...] = buffer.original

    def _encode(self, param: Parameter, segment: int) -> bytes:
        if isinstance(param, TensorMap):
            self.maps.append((param, self.buffers[segment]))
            return (_MAP_MARK + bytes([0] * 8) + (len(self.maps) - 1).to_bytes(4, "little")).ljust(128, b"\0")
        if isinstance(param, np.ndarray):
            return self.buffers[segment].pointer.to_bytes(8, "little")
        if isinstance(param, np.generic):
            return np.asarray(param).tobytes()
        if not isinstance(param, bytes):
            self.checker.fail(f"a parameter is an array, a TensorMap, a NumPy scalar or bytes, not {param!r}")
        return param

    def _pass(self, kernel: Kernel, values: list[bytes]) -> None:
        """Fill the parameters. A structure takes as many values as fill it."""
        formals, given = kernel.function.parameters, len(values)
        for index, formal in enumerate(formals):
            if not values:
                self.checker.fail(f"the kernel has {len(formals)} parameters, and the launch fills only {index}")
            value = values.pop(0)
            while formal.type == "b8" and len(value) < formal.size and values:
                value += values.pop(0)
            if len(value) != formal.size:
                self.checker.fail(f"parameter {index} has {formal.size} bytes, and the launch gives {len(value)}")
            start = kernel.symbols[formal].address
            self.constants["param"][start : start + formal.size] = np.frombuffer(value, np.uint8)
        if values:
            self.checker.fail(f"the kernel has {len(formals)} parameters, and the launch gives {given} values")

    def tensor_map(self, address: int) -> tuple[TensorMap, Buffer] | None:
        """The tensor map at a generic address, if one is there."""
        start = address - WINDOWS["param"]
        record = self.constants["param"][start : start + 20].tobytes() if start >= 0 else b""
        return self.maps[int.from_bytes(record[16:], "little")] if record.startswith(_MAP_MARK) else None

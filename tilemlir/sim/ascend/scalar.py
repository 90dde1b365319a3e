"""The scalar unit's loads and stores, which arrive in batches, and its cache of global memory.

The cache writes back whole lines and is coherent with nothing. So a read sees only what was complete when its line was
loaded, and a write reaches memory, along with the rest of its line, only when the line is cleaned.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from tilemlir.sim.ascend.calls import Array, Call, Fault, Tensor, dtype_named, to_bits
from tilemlir.sim.ascend.cells import UNWRITTEN
from tilemlir.sim.ascend.core import Core
from tilemlir.sim.ascend.global_memory import Buffer
from tilemlir.sim.ascend.rounding import ROUND_MODES, convert
from tilemlir.sim.ascend.state import DirtyLine
from tilemlir.sim.ascend.step import dirty_line_report
from tilemlir.sim.checker import Actor, Clock, Site, scattered, span

_NAMES = ("GetValue", "SetValue", "ReadGmByPassDCache", "WriteGmByPassDCache")
_CLEAN = "DataCacheCleanAndInvalid"
_SCALAR_CASTS = {"float16": ("ODD",), "int32": ("RINT", "FLOOR", "CEIL", "ROUND")}


def cast_scalar(call: Call) -> int:
    value, result, mode = call.scalar("value"), call.text("type"), ROUND_MODES[call["roundMode"]]
    if value.dtype != np.float32 or mode not in _SCALAR_CASTS.get(result, ()):
        raise Fault(f"the scalar unit has no cast from {value.dtype} to {result} with CAST_{mode}")
    return to_bits(convert(value, dtype_named(result), mode))


class ScalarUnit:
    def __init__(self, core: Core) -> None:
        self.core, self._shared = core, core.shared
        self._loaded: dict[int, Clock] = {}
        """For each cached line, what the core knew when it loaded it."""
        self._stale: set[int] = set()
        """Cached lines that a write has since gone around."""

    def peek(self, address: int, size: int) -> bytes:
        """Unchecked bytes for the C++ side to read from. Each read that it makes is checked later."""
        if self._shared.memory.near(address) or "ub" not in self.core.spec.memories:
            return self._shared.memory.peek(address, size)
        cells = self.core.memory("ub")[0][max(address, 0) : max(address + size, 0)]
        return cells.astype(np.uint8).tobytes().ljust(size, b"\0")

    def access(self, accesses: Sequence[Sequence[int]], counts: Counter[tuple[str, int]]) -> None:
        """No flag lies within a batch, so races are checked once for each line and tensor, and values in order."""
        groups: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for access in accesses:
            groups[tuple(access[:6])].append(access[6])
        buffers = {}
        site = Site(0, "")
        try:
            for key, offsets in groups.items():
                line, kind, size, position, base, declared = key
                site = Site(line, _NAMES[kind])
                counts[site.what, line] += len(offsets)
                tensor = Tensor.of(self.core.arch, "the tensor", "uint8", position, base, declared, offsets[0])
                buffers[key] = self._check(tensor, np.array(offsets) + base, size, kind, site)
            ub = self.core.memory("ub")[0].data if None in buffers.values() else memoryview(b"")
            for access in accesses:
                line, kind, size, _, base, _, offset, bits = access
                site, address, buffer = Site(line, _NAMES[kind]), base + offset, buffers[tuple(access[:6])]
                if buffer:
                    self._access_global(buffer, address, size, kind, bits, site)
                elif kind:
                    for byte in range(size):
                        ub[address + byte] = bits >> 8 * byte & 0xFF
                elif (cell := max(ub[address : address + size])) > 0xFF:
                    self._report_junk(address, cell)
        except Fault as fault:
            self.core.checker.fail(str(fault), f"{self.core.place.name}, {self.core.checker.where(site)}")

    def _report_junk(self, address: int, cell: int) -> None:
        place = self.core.memory("ub")[1].describe(address)
        if cell == UNWRITTEN:
            raise Fault(f"read of unwritten memory in {place}")
        raise Fault(f"junk reaches the scalar unit from {place}\n  it comes from {self._shared.origins.story(cell)}")

    def _actor(self, loaded: Clock | None = None) -> Actor:
        scalar = self.core.scalar
        if loaded is not None:  # The cache always shows this core's own scalar writes.
            loaded = self.core.checker.signal(loaded, scalar.agent)
        return Actor(scalar.agent, scalar.clock, in_order=True, visible=loaded, fence=_CLEAN)

    def _check(self, tensor: Tensor, addresses: Array, size: int, kind: int, site: Site) -> Buffer | None:
        if tensor.memory not in ("ub", "global"):
            raise Fault(f"the scalar unit reaches only UB and GM, not {self.core.arch.memories[tensor.memory].title}")
        if tensor.memory == "ub":
            self.core.require_memory("ub")
        region, writing = scattered(addresses, size), kind % 2 == 1
        self.core.check_bounds(tensor, region.low, region.high)
        if region.alignment < size:
            raise Fault(f"misaligned access of {size} bytes: {self.core.describe(tensor)} is not aligned to its type")
        if tensor.memory == "ub":
            shadow = self.core.memory("ub")[1]
            (shadow.write if writing else shadow.read)(region, self._actor(), site)
            return None
        buffer = self._shared.memory.find(tensor.base, region, writing)
        shadow = self._shared.shadows[buffer]
        if writing:
            shadow.write(buffer.local(region), self._actor(), site)
            buffer.require_writable()
        elif site.what == "GetValue":
            for loaded, some in self._by_load_time(addresses):
                shadow.read(buffer.local(scattered(some, size)), self._actor(loaded), site)
        else:
            shadow.read(buffer.local(region), self._actor(), site)
        return buffer

    def _by_load_time(self, addresses: Array) -> list[tuple[Clock, Array]]:
        groups: dict[int, tuple[Clock, list[int]]] = {}
        for address in addresses.tolist():
            loaded = self._loaded.get(address // self.core.arch.cache_line, self.core.scalar.clock)
            groups.setdefault(id(loaded), (loaded, []))[1].append(address)
        return [(loaded, np.array(some)) for loaded, some in groups.values()]

    def _access_global(self, buffer: Buffer, address: int, size: int, kind: int, bits: int, site: Site) -> None:
        shared, agent, line = self._shared, self.core.scalar.agent, address // self.core.arch.cache_line
        writing, cached, start = kind % 2 == 1, kind < 2, address - buffer.address
        dirty = shared.dirty_lines.get(line)
        if dirty and not (cached and dirty.agent == agent) and (writing or address in dirty.addresses):
            raise Fault(dirty_line_report(shared, line))
        if cached:
            if line in self._stale:
                raise Fault(f"missing {_CLEAN} on {buffer.name}: WriteGmByPassDCache went around this cached line")
            self._loaded.setdefault(line, self.core.scalar.clock)
        if not writing:
            if buffer.unwritten is not None and buffer.unwritten[start : start + size].any():
                raise Fault(f"read of unwritten memory in {shared.shadows[buffer].describe(start)}")
            return
        buffer.bytes.data[start : start + size] = (bits % 2**64).to_bytes(8, "little")[:size]
        if buffer.unwritten is not None:
            buffer.unwritten[start : start + size] = False
        if cached:
            dirty = dirty or shared.dirty_lines.setdefault(line, DirtyLine(agent, site))
            dirty.addresses.update(range(address, address + size))
        elif line in self._loaded:
            self._stale.add(line)

    def clean(self, call: Call) -> None:
        for line in list(self._loaded) if call["entire"] else [call["address"] // self.core.arch.cache_line]:
            loaded, dirty = self._loaded.pop(line, None), self._shared.dirty_lines.get(line)
            self._stale.discard(line)
            if dirty and dirty.agent == self.core.scalar.agent:
                self._write_back(line, self._shared.dirty_lines.pop(line), loaded, call)

    def _write_back(self, line: int, dirty: DirtyLine, loaded: Clock | None, call: Call) -> None:
        size = self.core.arch.cache_line
        whole, changed = np.arange(line * size, (line + 1) * size), np.array(sorted(dirty.addresses))
        site = Site(call.site.line, f"the write-back of a whole {size}-byte cache line in {call.name}")
        for buffer in self._shared.memory.near(line * size):
            # The clean bytes go back as they were loaded. That harms a write to them, as a read would, but no read.
            shadow = self._shared.shadows[buffer]
            for access, addresses in (shadow.read, whole), (shadow.write, changed):
                owned = addresses[buffer.owns(addresses)] - buffer.address
                solid = owned.size and owned[-1] - owned[0] < owned.size
                access(span(int(owned[0]), owned.size) if solid else scattered(owned, 1), self._actor(loaded), site)

    def finish(self) -> None:
        for line in self._loaded.keys() & self._shared.dirty_lines.keys():
            if self._shared.dirty_lines[line].agent == self.core.scalar.agent:
                self.core.checker.fail(dirty_line_report(self._shared, line), "at the end of the kernel")

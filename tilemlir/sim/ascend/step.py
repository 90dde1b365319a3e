"""One instruction as its pipe runs it: checked access to its operands."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilemlir.sim.ascend.calls import Array, Call, Fault, Tensor
from tilemlir.sim.ascend.cells import UNWRITTEN, Junk, decode, gather, has_junk, scatter
from tilemlir.sim.ascend.core import Core, Pipe
from tilemlir.sim.ascend.global_memory import Buffer
from tilemlir.sim.ascend.state import Modes, Shared
from tilemlir.sim.checker import Actor, Clock, Memory, Region, Site

_ATOMICS = {"SetAtomicAdd": np.add, "SetAtomicMax": np.maximum, "SetAtomicMin": np.minimum}


def check_dirty_lines(shared: Shared, region: Region, writing: bool) -> None:
    """A read must miss the bytes that wait in a scalar cache, and a write their whole lines."""
    size = shared.arch.cache_line
    for line, dirty in shared.dirty_lines.items():
        if line * size >= region.high or (line + 1) * size <= region.low:
            continue
        addresses = np.arange(line * size, (line + 1) * size) if writing else np.array(list(dirty.addresses))
        distances = addresses[:, None] - region.starts
        if ((distances >= 0) & (distances < region.width)).any():
            raise Fault(dirty_line_report(shared, line))


def dirty_line_report(shared: Shared, line: int) -> str:
    dirty = shared.dirty_lines[line]
    buffer = shared.memory.find(min(dirty.addresses))
    place = shared.shadows[buffer].describe(min(dirty.addresses) - buffer.address)
    return (
        f"missing DataCacheCleanAndInvalid on {place}: "
        f"its {shared.arch.cache_line}-byte line is still dirty in a scalar cache\n"
        f"  write by {shared.checker.who(dirty.agent)}, {shared.checker.where(dirty.site)}"
    )


@dataclass(slots=True)
class Step:
    core: Core
    call: Call
    pipe: Pipe
    modes: Modes
    began: int = 0

    def run(self, model: Callable[["Step"], None]) -> None:
        self.began = self.core.checker.now
        model(self)

    def tensor(self, role: str, types: str = "", alignment: int = 0) -> Tensor:
        """An operand. It has one of the chip's `types` for that key, and by default its memory's alignment."""
        arch = self.core.arch
        tensor = self.call.tensor(arch, role)
        if types:
            tensor.require_type(arch.types[types])
        alignment = alignment or (1 if tensor.memory == "global" else arch.memories[tensor.memory].alignment)
        if tensor.address % alignment:
            raise Fault(f"misaligned operand: {self.core.describe(tensor)} must start at a multiple of {alignment}")
        return tensor

    def junk(self, what: str) -> int:
        """A cell of junk that this instruction makes."""
        return self.core.shared.origins.cell(f"{what} {self.core.checker.where(self.call.site)}")

    def read(self, tensor: Tensor, region: Region, clock: Clock | None = None) -> Array:
        """The region's cells, a row for each piece. `clock` replaces the pipe's where the hardware knows more."""
        self.core.check_bounds(tensor, region.low, region.high)
        actor = self._actor(clock)
        if tensor.memory == "global":
            buffer, shadow, region = self._reach(tensor, region, False)
            shadow.read(region, actor, self._site_with_tiles())
            cells = buffer.load(region)
        else:
            memory, shadow = self.core.memory(tensor.memory, tensor.sub_block)
            shadow.read(region, actor, self.call.site)
            cells = gather(memory, region)
        if has_junk(cells) and (unwritten := cells == UNWRITTEN).any():
            piece, byte = divmod(int(unwritten.argmax()), region.width)
            place = shadow.describe(int(region.starts[piece]) + byte)
            cells[unwritten] = self.junk(f"a read of unwritten memory in {place} by")
        return cells

    def write(self, tensor: Tensor, region: Region, cells: Array, clock: Clock | None = None) -> None:
        self.core.check_bounds(tensor, region.low, region.high)
        actor = self._actor(clock)
        if tensor.memory == "global":
            self._write_global(tensor, region, cells.reshape(-1, region.width), actor)
            return
        memory, shadow = self.core.memory(tensor.memory, tensor.sub_block)
        shadow.write(region, actor, self.call.site)
        scatter(memory, region, cells)

    def require_disjoint(self, region: Region) -> None:
        if region.starts.size > 1 and np.diff(np.sort(region.starts)).min() < region.width:
            raise Fault(f"the strides make the destination's pieces of {region.width} bytes overlap each other")

    def require_apart(self, dst: Tensor, written: Region, src: Tensor, read: Region) -> None:
        self.core.check_bounds(dst, written.low, written.high)
        self.core.check_bounds(src, read.low, read.high)
        if written.low < read.high and read.low < written.high and np.isin(written.cells(0), read.cells(0)).any():
            raise Fault(f"{self.core.describe(dst)} overlaps {src.role}, but {self.call.name} does not work in place")

    def require_good(self, junk: Junk, use: str) -> None:
        if junk is not None and junk.any():
            raise Fault(f"junk {use}\n  it comes from {self.core.shared.origins.story(int(junk.max()))}")

    def _actor(self, clock: Clock | None) -> Actor:
        in_order = self.pipe.name in self.core.arch.ordered_pipes
        return Actor(self.pipe.agent, self.pipe.clock if clock is None else clock, in_order, began=self.began)

    def _site_with_tiles(self) -> Site:
        """Global memory has no tiles, so a report on it names those at the other end of the copy."""
        tiles = self.core.shared.tiles_of(self.call)
        return Site(self.call.site.line, f"{self.call.name} of {tiles}") if tiles else self.call.site

    def _reach(self, tensor: Tensor, region: Region, writing: bool) -> tuple[Buffer, Memory, Region]:
        shared = self.core.shared
        buffer = shared.memory.find(tensor.base, region, writing)
        check_dirty_lines(shared, region, writing)
        return buffer, shared.shadows[buffer], buffer.local(region)

    def _write_global(self, tensor: Tensor, region: Region, cells: Array, actor: Actor) -> None:
        buffer, shadow, region = self._reach(tensor, region, True)
        atomic, site = self.modes.atomic, self._site_with_tiles()
        (shadow.atomic if atomic else shadow.write)(region, actor, site)
        if has_junk(cells):
            piece, byte = divmod(int((cells > 0xFF).argmax()), region.width)
            story = self.core.shared.origins.story(int(cells[piece, byte]))
            place = shadow.describe(int(region.starts[piece]) + byte)
            raise Fault(f"junk reaches {place} in {site.what}\n  it comes from {story}")
        if atomic:
            if atomic.text("type") != tensor.type:
                raise Fault(f"{atomic.name} of line {atomic.site.line} is for {atomic.text('type')}, not {tensor.type}")
            old, junk = decode(buffer.load(region), tensor.dtype)
            if junk is not None:
                raise Fault(f"atomic update of unwritten memory in {buffer.name}")
            buffer.store(region, _ATOMICS[atomic.name](old, decode(cells, tensor.dtype)[0]).view(np.uint8))
        else:
            buffer.store(region, cells.astype(np.uint8))

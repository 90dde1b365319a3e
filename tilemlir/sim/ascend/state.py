"""What the cores of a launch share, and the mode registers that each has for itself."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from tilemlir.sim.ascend.arch import Arch
from tilemlir.sim.ascend.calls import Array, Call, Tensor
from tilemlir.sim.ascend.cells import Origins
from tilemlir.sim.ascend.global_memory import GlobalMemory
from tilemlir.sim.checker import Checker, Memory, Site
from tilemlir.sim.labels import Labels

ALL_LANES = 2**128 - 1


@dataclass(frozen=True)
class Chip:
    """What outlasts a launch."""

    arch: Arch
    cores: int
    source: str
    labels: Labels
    memory: GlobalMemory


class Modes(NamedTuple):
    """An instruction keeps the modes that held when it was issued."""

    atomic: Call | None = None
    counter: Call | None = None
    """The call that made `mask` a number of elements in place of a bit for each lane."""
    mask: int = ALL_LANES
    hf32: Call | None = None
    hf32_ties_to_even: bool = True
    pad_value: Array | None = None
    deq_scale: Array | None = None
    overflows: bool | None = None
    """Bit 48 of CTRL, once the kernel has given it: whether narrow floats overflow to infinity, and do not saturate."""
    saturation_by_trait: bool = False
    """Bit 60 of CTRL is clear, so each Cast of a SIMD function says for itself whether it saturates."""


@dataclass
class DirtyLine:
    """Bytes that a scalar unit has written to its cache, and not yet to global memory."""

    agent: int
    site: Site
    addresses: set[int] = field(default_factory=set)


class Shared:
    """One launch's checker, and its view of global memory."""

    def __init__(self, chip: Chip, kernel: str, agents: list[str], mixed: bool, has_both_kinds: bool) -> None:
        self.arch, self.memory, self.mixed = chip.arch, chip.memory, mixed
        self.checker = Checker(agents, source=chip.source, labels=chip.labels, kernel=kernel)
        buffers = chip.memory.buffers
        shadows = self.checker.arrays([buffer.array for buffer in buffers], [buffer.name for buffer in buffers])
        self.shadows = dict(zip(buffers, shadows, strict=True))
        self.origins = Origins()
        self.dirty_lines: dict[int, DirtyLine] = {}
        self.on_chip: dict[int, dict[tuple[str, int], tuple[Array, Memory]]] = {}
        """For each block, the cells and the shadow of each memory, by its kind and its vector core."""
        self.ub_ends: Counter[int] = Counter()
        """For each block, the end of the highest access to UB."""
        self.has_both_kinds = has_both_kinds
        self._tile_names: dict[tuple[str, int], str] = {}

    def tile_of(self, tensor: Tensor) -> str:
        """Such as "tile a"; empty if no label covers the tensor's first byte."""
        key = tensor.memory, tensor.address
        if key not in self._tile_names:
            tiles = self.checker.tiles(tensor.memory, tensor.address, tensor.address + 1)
            self._tile_names[key] = self.checker.name_tiles(tiles)
        return self._tile_names[key]

    def tiles_of(self, call: Call) -> str:
        return " and ".join(dict.fromkeys(filter(None, map(self.tile_of, call.tensors(self.arch)))))

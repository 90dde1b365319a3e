"""What a report holds. Each field has the same name in its JSON form."""

from __future__ import annotations

import html
import json
from collections.abc import Mapping
from dataclasses import InitVar, asdict, dataclass
from typing import Any

from tilemlir.performance.text import as_text
from tilemlir.targets.figures import Figure


@dataclass(frozen=True)
class Tile:
    name: str
    type: str
    versions: int
    address: int | None
    """None in registers."""
    bytes: int
    """Of all its buffers; in registers, for each thread."""


@dataclass(frozen=True)
class MemoryUse:
    name: str
    bytes: int | None
    """None for registers, whose use only the vendor's compiler knows."""
    capacity: int | None
    tiles: tuple[Tile, ...]


@dataclass(frozen=True)
class Occupancy:
    threads: int
    registers: int | None
    """For each thread at launch. None without NVRTC, as are the next four."""
    worker_registers: int | None
    """For each computing thread, once the producer has given up its own."""
    spilled_bytes: int | None
    """That the kernel's instructions store for a thread, with each counted once; and those that they load again."""
    reloaded_bytes: int | None
    stack_bytes: int | None
    blocks_per_core: int
    share: float
    """Of the threads that an SM can hold."""
    limited_by: tuple[str, ...]


@dataclass(frozen=True)
class Work:
    matrix_flops: int
    other_flops: int
    requested_bytes: int
    """Between the cores and L2."""
    dram_bytes: int
    least_bytes: int
    """What would reach DRAM with an endless L2."""
    intensity: float
    """FLOPs for each of those."""
    roofline_seconds: float
    roofline_limit: str


@dataclass(frozen=True)
class Stall:
    lane: str
    waits_for: str
    location: str
    share: float


@dataclass(frozen=True)
class Estimate:
    blocks: int
    work: Work
    seconds: float
    core_seconds: float
    """The mean over the cores that have a block, without the time to launch."""
    cores_used: int
    cores: int
    busy: Mapping[str, float]
    """Each engine's share of the busiest core's time."""
    stalls: tuple[Stall, ...]
    bottleneck: str
    """The busiest engine, or "waits" if even that is mostly idle."""
    assumptions: tuple[str, ...]


@dataclass(frozen=True)
class KernelReport:
    name: str
    memories: tuple[MemoryUse, ...]
    occupancy: Occupancy | None
    """None on Ascend, where a core runs one block at a time."""
    estimate: Estimate | None


@dataclass(frozen=True, repr=False)
class Report:
    """`print` it, or read its fields. All times are estimates."""

    function: str
    target: str
    device: str
    arguments: str | None
    seconds: float | None
    """None if the sizes are not known."""
    kernels: tuple[KernelReport, ...]
    """Those that the call launches, in order; or all, if the sizes are not known."""
    figures: Mapping[str, Figure]
    drawing: InitVar[Any] = None

    def __post_init__(self, drawing: Any) -> None:
        object.__setattr__(self, "_drawing", drawing)

    def timeline(self) -> Any:
        """What each engine of the busiest core does and waits for. It draws itself in a notebook, and has `save`."""
        if self.seconds is None:
            raise ValueError(f"a timeline needs the sizes of a call; give {self.function}'s arguments to report(...)")
        return vars(self)["_drawing"]

    def _repr_html_(self) -> str:
        picture = "" if self.seconds is None else self.timeline()._repr_html_()
        return f"<pre>{html.escape(as_text(self))}</pre>{picture}"

    def __repr__(self) -> str:
        return as_text(self)

    def json(self) -> str:
        return json.dumps(asdict(self), indent=2, allow_nan=False) + "\n"

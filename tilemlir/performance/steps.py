"""What a kernel does, as far as time goes: steps, and the rules by which a back end's ops become them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Protocol

from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.costs.units import Cost
from tilemlir.performance.values import Lanes


class Kind(Enum):
    WORK = auto()
    SIGNAL = auto()
    WAIT = auto()
    COMMIT = auto()  # closes a group of asynchronous work
    DRAIN = auto()  # waits for an engine's own earlier work
    MEET = auto()  # waits for other streams to get here too
    INIT = auto()


@dataclass(frozen=True, slots=True)
class Transfer:
    """Traffic with the memref at the position `argument`, or with the workspace if that is None."""

    argument: int | None
    bytes: float
    writes: bool


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    kind: Kind
    op: Operation
    label: str
    engine: str = ""
    """Empty for a step that holds up the stream that issues it."""
    cycles: float = 0.0
    latency: float = 0.0
    """From the engine's being free again to the result's being there."""
    units: tuple[tuple[str, float], ...] = ()
    """Cycles on units that the core's streams share."""
    flops: float = 0.0
    matrix_flops: float = 0.0
    matrix_cycles: float = 0.0
    """What those would take at the peak rate for their type."""
    transfer: Transfer | None = None
    key: Hashable = None
    """The signal that it sets or waits for."""
    count: int = 0
    """Arrivals, a parity or pending groups."""
    bytes: float = 0.0
    """What it announces or brings to its signal."""


@dataclass(frozen=True)
class Site:
    """An op that makes a step each time that it runs."""

    make: Callable[..., Step | None]
    """From the active lanes and the values of `operands`."""
    operands: Sequence[SSAValue] = ()
    address: Sequence[SSAValue] = ()
    """If it touches global memory: values that are equal where two runs touch the same bytes."""
    works: bool = True
    """False for signals and waits."""
    early: bool = False
    """The vendor's compiler would start it before the arithmetic in front of it."""


@dataclass(frozen=True)
class Source:
    """How to find the result of a back end's op: from the stream and the values of `operands`."""

    compute: Callable[..., Any]
    operands: Sequence[SSAValue] = ()


@dataclass(frozen=True)
class Stream:
    """One sequence of instructions in a block: some warps, or a core."""

    name: str
    lanes: Lanes
    role: str = ""
    number: int = 0
    """Its first thread, or which vector core it is."""


Steps = Iterator[tuple[Step, float, Any]]
"""Each step, the runs that it stands for, and its address if that was asked for."""


class Rules(Protocol):
    """What one back end's ops cost, for one launch."""

    streams: list[Stream]

    def cost(self, op: Operation) -> Cost:
        """What the issuing stream pays each time."""

    def site(self, op: Operation) -> Site | None: ...

    def source(self, op: Operation) -> Source | None: ...

    def fold(self, cost: Cost, op: Operation) -> Site:
        """One site for a run of ops that only have a cost."""


@dataclass
class Assumptions:
    """What the model had to guess, each with the first op that it guessed it for."""

    found: dict[str, Operation] = field(default_factory=dict)

    def add(self, op: Operation, text: str) -> None:
        self.found.setdefault(text, op)

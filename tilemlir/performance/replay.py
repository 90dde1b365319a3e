"""Replays steps on one core against the clock. Each back end says how its streams, engines and signals behave."""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from xdsl.ir import Operation

from tilemlir.performance.steps import Assumptions, Step, Transfer

L2, DRAM = "L2", "DRAM"
_STEP_BUDGET, _MOST_SPANS = 150_000, 30_000

Waiters = list["Process"]
Process = Generator["float | Waiters", "bool | None", None]
"""It yields a time before it touches what others share, or a list to wait in. It is sent True if it is stuck."""


class Span(NamedTuple):
    lane: str
    start: float
    end: float
    label: str
    op: Operation
    stalled: bool


@dataclass
class Unit:
    """Serves one request at a time, in order."""

    free_at: float = 0.0
    busy: float = 0.0

    def serve(self, now: float, cycles: float) -> float:
        self.free_at = max(now, self.free_at) + cycles
        self.busy += cycles
        return self.free_at


@dataclass
class Memory:
    """A core's share of L2 and DRAM. Rates are in bytes a cycle."""

    l2_rate: float
    dram_rate: float
    l2_latency: float
    dram_latency: float
    misses: Mapping[tuple[int | None, bool], float]
    """The share of each kind of traffic that reaches DRAM."""
    dirty_bytes: float
    """How many written bytes may wait in L2 for DRAM to fall idle."""
    l2: Unit = field(default_factory=Unit)
    dram: Unit = field(default_factory=Unit)
    _backlog: float = 0.0

    def move(self, now: float, transfer: Transfer) -> tuple[float, float]:
        """When its last byte is on the way, and how much later that arrives."""
        missed = self.misses.get((transfer.argument, transfer.writes), 0.0)
        end, cycles, dram = self.l2.serve(now, transfer.bytes / self.l2_rate), transfer.bytes * missed, self.dram
        cycles /= self.dram_rate
        if now > dram.free_at:
            self._backlog, dram.free_at = max(self._backlog - (now - dram.free_at), 0.0), now
        dram.busy += cycles
        if transfer.writes:
            self._backlog += cycles
            cycles = max(self._backlog - self.dirty_bytes / self.dram_rate, 0.0)
            self._backlog -= cycles
            missed = 0.0
        dram.free_at += cycles
        latency = self.l2_latency + missed * (self.dram_latency - self.l2_latency)
        return max(end, dram.free_at) if cycles else end, latency

    @property
    def drained_at(self) -> float:
        return self.dram.free_at + self._backlog


class Replay:
    """Times are in cycles. It stops early if there are too many steps; `load` then says how far it got."""

    def __init__(self, memory: Memory, weigh: Callable[[Step], float], assumptions: Assumptions) -> None:
        self.memory, self._weigh, self._assumptions = memory, weigh, assumptions
        self.units: dict[str, Unit] = defaultdict(Unit)
        self.lanes: dict[str, None] = {}
        """Those worth showing, in order."""
        self.spans: list[Span] = []
        self.spans_until = float("inf")
        """From this time on, some spans are missing."""
        self.stalls: dict[tuple[str, str, Operation], float] = defaultdict(float)
        self.end = self.load = 0.0
        self.stopped_early = False
        self._steps, self._clock = 0, 0.0
        self._ready: deque[Process] = deque()
        self._awaited: dict[int, Waiters] = {}
        """The lists in which some process waits for a signal."""

    def start(self, process: Process) -> None:
        self._ready.append(process)

    def wake(self, waiters: Waiters) -> None:
        self._awaited.pop(id(waiters), None)
        self._ready += waiters
        waiters.clear()

    def run(self) -> None:
        sleeping: list[tuple[float, int, Process]] = []
        order = count()
        while self._steps < _STEP_BUDGET or not self._clock:
            stuck = None
            if self._ready:
                process = self._ready.popleft()
            elif sleeping:
                self._clock, _, process = heapq.heappop(sleeping)
            elif waiters := next(filter(None, self._awaited.values()), None):
                process, stuck = waiters.pop(), True
            else:
                break
            try:
                request = process.send(stuck)
            except StopIteration:
                continue
            if isinstance(request, list):
                request.append(process)
            else:
                heapq.heappush(sleeping, (request, next(order), process))
        else:
            self.end, self.stopped_early = self._clock, True
        self.end = max(self.end, self.memory.drained_at)

    def wait(
        self, waiters: Waiters, is_over: Callable[[], object], step: Step
    ) -> Generator[Waiters, bool | None, None]:
        while not is_over():
            self._awaited[id(waiters)] = waiters
            if (yield waiters):
                self._assumptions.add(step.op, "the model found no signal for a wait, and let it pass")
                return

    def did(self, step: Step, end: float) -> None:
        self._steps += 1
        self.load += self._weigh(step)
        self.end = max(self.end, end)

    def show(self, lane: str, start: float, end: float, step: Step, awaited: str = "") -> None:
        if end <= start or lane not in self.lanes:
            return
        if len(self.spans) < _MOST_SPANS:
            self.spans.append(Span(lane, start, end, awaited or step.label, step.op, bool(awaited)))
        elif start < self.spans_until:
            self.spans_until = start

    def stall(self, lane: str, start: float, end: float, step: Step, awaited: str = "") -> float:
        """Returns when the lane goes on."""
        if end <= start:
            return start
        self.stalls[lane, awaited or step.label, step.op] += end - start
        self.show(lane, start, end, step, awaited or step.label)
        return end

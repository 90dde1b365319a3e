"""An SM: blocks whose warps share its units, and wait on mbarriers, named barriers and groups."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from tilemlir.performance.cuda.rules import CP_ASYNC, LOAD, SHARED, SPARE, STORE, TENSOR, TMA_LOAD, TMA_STORE
from tilemlir.performance.replay import Process, Replay, Unit, Waiters
from tilemlir.performance.steps import Kind, Step, Steps, Stream
from tilemlir.performance.walk import Walk
from tilemlir.targets.figures import Figures

_SLIPS_IN_CYCLES = 48
"""Schedulers interleave warps, so work that is this short does not queue behind another warp's long run."""
_LANES = {TMA_LOAD: "TMA loads", TMA_STORE: "TMA stores", CP_ASYNC: "cp.async", LOAD: "loads", STORE: "stores"}


@dataclass
class _Barrier:
    """An mbarrier, or a named barrier. Those who arrive say when they will, so a phase may end in the future."""

    arrivals: int = 1
    arrived: int = 0
    bytes: float = 0.0
    latest: float = 0.0
    phase: int = 0
    ended_at: float = 0.0
    waiters: Waiters = field(default_factory=list)


@dataclass
class _Block:
    running: int
    ended_at: float
    barriers: dict[Hashable, _Barrier] = field(default_factory=lambda: defaultdict(_Barrier))
    waiters: Waiters = field(default_factory=list)


def start_core(
    replay: Replay, figures: Figures, walk: Walk, streams: Sequence[Stream], blocks: Sequence[int], resident: int
) -> None:
    core, waiting, places = _Core(replay, figures), iter(blocks), min(resident, len(blocks))
    for place in range(places):
        prefix = f"block {place}: " if places > 1 else ""
        replay.lanes.update(dict.fromkeys(prefix + s.name for s in streams if not s.name.startswith(SPARE)))
        replay.start(core.place(prefix, walk, streams, waiting))
    replay.lanes.update(dict.fromkeys((*map(_LANES.__getitem__, (TMA_LOAD, CP_ASYNC, LOAD)), TENSOR)))
    replay.lanes.update(dict.fromkeys((_LANES[TMA_STORE], _LANES[STORE])))


class _Core:
    def __init__(self, replay: Replay, figures: Figures) -> None:
        self._replay, self._figures = replay, figures
        self._signal_cycles, self._port_rate = figures["signal_cycles"], figures["port_bytes_per_cycle"]
        self._ports = {writes: Unit() for writes in (False, True)}

    def place(self, prefix: str, walk: Walk, streams: Sequence[Stream], blocks: Iterator[int]) -> Process:
        """The room for one block, which the next takes when it ends."""
        now = 0.0
        for number in blocks:
            block = _Block(len(streams), now)
            for stream in streams:
                self._replay.start(self._stream(prefix + stream.name, stream, walk(stream, number), block))
            yield block.waiters
            now = block.ended_at + self._figures["block_start_cycles"]
            yield now

    def _stream(self, lane: str, stream: Stream, steps: Steps, block: _Block) -> Process:
        replay, now = self._replay, block.ended_at
        finished: dict[str, float] = defaultdict(float)
        """When the latest work that it gave each engine is over."""
        groups: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=64))
        load: Step | None = None
        for step, _, _ in steps:
            if load and step.engine != LOAD:  # the model takes whatever follows loads to need them
                now, load = replay.stall(lane, now, finished[LOAD], load), None
            if step.kind is Kind.WORK:
                yield now
                if not step.engine:
                    now = self._compute(lane, now, step)
                else:
                    finished[step.engine] = max(finished[step.engine], self._start(now, step, block))
                    load = step if step.engine == LOAD else load
            elif step.kind is Kind.COMMIT:
                groups[step.engine].append(finished[step.engine])
            elif step.kind is Kind.DRAIN:
                if len(groups[step.engine]) > step.count:
                    now = replay.stall(lane, now, groups[step.engine][-1 - step.count], step)
            else:
                until = yield from self._synchronise(max(now, finished[step.engine]), step, stream, block)
                now = replay.stall(lane, now, until, step)
            replay.did(step, now)
        block.running -= 1
        block.ended_at = max(block.ended_at, now)
        replay.end = max(replay.end, now, *finished.values())
        if not block.running:
            replay.wake(block.waiters)

    def _compute(self, lane: str, now: float, step: Step) -> float:
        end = now + step.cycles
        for name, cycles in step.units:
            served = self._replay.units[name].serve(now, cycles)
            end = end if cycles < _SLIPS_IN_CYCLES else max(end, served)
            if name == TENSOR:
                self._replay.show(TENSOR, served - cycles, served, step)
        self._replay.show(lane, now, end, step)
        return end

    def _start(self, now: float, step: Step, block: _Block) -> float:
        """Hands work to an engine, and returns when its result is there."""
        replay = self._replay
        if step.transfer is None:
            end = replay.units[step.engine].serve(now, step.cycles)
            replay.units[SHARED].busy += dict(step.units).get(SHARED, 0.0)
            replay.show(step.engine, end - step.cycles, end, step)
            return end + step.latency
        port, cycles = self._ports[step.transfer.writes], max(step.bytes, step.transfer.bytes) / self._port_rate
        start = max(now, port.free_at)
        end, latency = replay.memory.move(now, step.transfer)
        port.free_at = end = max(start + cycles, end)
        lane = _LANES[step.engine]
        replay.units[lane].busy += end - start
        replay.show(lane, start, end, step)
        end += step.latency + (0 if step.engine == TMA_STORE else latency)
        if step.key is not None:
            replay.units[SHARED].busy += step.bytes / self._figures["shared_bytes_per_cycle"]
            self._arrive(block.barriers[step.key], end, 0, -step.bytes)
        return end

    def _arrive(self, barrier: _Barrier, when: float, arrivals: int, announced: float) -> None:
        barrier.arrived += arrivals
        barrier.bytes += announced
        barrier.latest = max(barrier.latest, when)
        if barrier.arrived >= barrier.arrivals and barrier.bytes <= 0:
            barrier.phase, barrier.ended_at = barrier.phase + 1, barrier.latest + self._signal_cycles
            barrier.arrived, barrier.bytes = 0, 0.0
            self._replay.wake(barrier.waiters)

    def _synchronise(
        self, now: float, step: Step, stream: Stream, block: _Block
    ) -> Generator[Waiters, bool | None, float]:
        """Returns the time until which the stream has to wait."""
        barrier = block.barriers[step.key]
        parity = step.count if step.kind is Kind.WAIT else barrier.phase & 1
        if step.kind in (Kind.INIT, Kind.MEET):
            barrier.arrivals = step.count
        if step.kind in (Kind.SIGNAL, Kind.MEET):
            self._arrive(barrier, now, stream.lanes.count if step.kind is Kind.MEET else step.count, step.bytes)
        if step.kind not in (Kind.WAIT, Kind.MEET):
            return 0.0
        yield from self._replay.wait(barrier.waiters, lambda: barrier.phase & 1 != parity, step)
        return barrier.ended_at

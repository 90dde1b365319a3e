"""An AI core: scalar units that fill the queues of their pipes, and the flags between those."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Generator, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from tilemlir.performance.ascend.rules import ACROSS, ALL, LOCK, SCALAR, UNIT
from tilemlir.performance.replay import Process, Replay, Waiters
from tilemlir.performance.steps import Kind, Step, Steps, Stream
from tilemlir.performance.walk import Walk
from tilemlir.targets.figures import Figures

_PIPES = {"cube": ("MTE2", "MTE1", "M", "FIX"), "vector": ("MTE2", "V", "MTE3")}


@dataclass
class _Flag:
    set_at: deque[float] = field(default_factory=deque)
    waiters: Waiters = field(default_factory=list)


@dataclass
class _Pipe:
    lane: str
    no_room: str
    """What a scalar unit waits for when this pipe's queue is full."""
    now: float = 0.0
    done: float = 0.0
    """When all that it has started is over."""
    latest: Step | None = None
    queue: deque[tuple[Step, float]] = field(default_factory=deque)
    left_queue_at: list[float] = field(default_factory=list)
    more: Waiters = field(default_factory=list)
    room: Waiters = field(default_factory=list)


def start_core(
    replay: Replay, figures: Figures, walk: Walk, streams: Sequence[Stream], blocks: Sequence[int], resident: int
) -> None:
    group = _Group(replay, figures, streams)
    for stream in streams:
        pipes = {name: _Pipe(f"{stream.name} {name}", f"{name}'s queue") for name in (SCALAR, *_PIPES[stream.role])}
        replay.lanes.update(dict.fromkeys(pipe.lane for pipe in pipes.values()))
        for name in _PIPES[stream.role]:
            replay.start(group.pipe(pipes[name], stream))
        steps = chain.from_iterable([walk(stream, block) for block in blocks])
        replay.start(group.scalar_unit(stream, steps, pipes))


class _Group:
    """One core, or a cube core with its two vector cores."""

    def __init__(self, replay: Replay, figures: Figures, streams: Sequence[Stream]) -> None:
        self._replay, self._depth = replay, int(figures["queue_depth"])
        self._signal_cycles, self._crossing_cycles = figures["signal_cycles"], figures["cross_core_cycles"]
        self._others = {stream.name: [o.name for o in streams if o.role != stream.role] for stream in streams}
        self._flags: dict[Hashable, _Flag] = defaultdict(_Flag)
        self._fractals_held: dict[Hashable, bool] = {}
        """For an accumulator with unit flags and a pipe, whether it is that pipe's turn."""

    def scalar_unit(self, stream: Stream, steps: Steps, pipes: dict[str, _Pipe]) -> Process:
        replay, own = self._replay, pipes[SCALAR]
        unlocks: Counter[Hashable] = Counter()
        for step, _, _ in steps:
            if isinstance(step.key, tuple) and step.key[0] == LOCK:  # it waits for the unlock before it in the program
                unlocks[step.key] += step.kind is Kind.SIGNAL
                if not unlocks[step.key]:
                    continue
                step = replace(step, key=(*step.key, unlocks[step.key]))
            if step.engine == SCALAR:
                yield from self._execute(own, step, stream)
            elif step.engine == ALL:
                for pipe in pipes.values():
                    while pipe.queue:
                        yield pipe.room
                until = max(pipe.done for pipe in pipes.values()) + step.latency
                own.now = replay.stall(own.lane, own.now, until, step)
            else:
                pipe = pipes[step.engine]
                while len(pipe.queue) >= self._depth:
                    yield pipe.room
                if (ahead := len(pipe.left_queue_at) + len(pipe.queue) - self._depth) >= 0:
                    own.now = replay.stall(own.lane, own.now, pipe.left_queue_at[ahead], step, pipe.no_room)
                pipe.queue.append((step, own.now))
                if pipe.more:
                    replay.wake(pipe.more)

    def pipe(self, pipe: _Pipe, stream: Stream) -> Process:
        while True:
            while not pipe.queue:
                yield pipe.more
            step, issued = pipe.queue[0]
            pipe.now = max(pipe.now, issued)
            yield from self._execute(pipe, step, stream)
            pipe.queue.popleft()
            pipe.left_queue_at.append(pipe.now)
            if pipe.room:
                self._replay.wake(pipe.room)

    def _take_fractals(self, pipe: _Pipe, step: Step) -> Generator[Waiters, bool | None, float]:
        """It follows the other pipe's op through the accumulator, so it neither starts nor ends before that one."""
        flag = self._flags[step.key, step.engine]
        if self._fractals_held.setdefault((step.key, step.engine), step.engine == "M"):
            return 0.0
        yield from self._replay.wait(flag.waiters, flag.set_at.__len__, step)
        self._fractals_held[step.key, step.engine] = True
        start, end = (flag.set_at.popleft() if flag.set_at else 0.0 for _ in range(2))
        pipe.now = self._replay.stall(pipe.lane, pipe.now, start, step, UNIT)
        return end

    def _hand_over_fractals(self, step: Step, start: float, end: float) -> None:
        self._fractals_held[step.key, step.engine] = False
        flag = self._flags[step.key, "FIX" if step.engine == "M" else "M"]
        flag.set_at += (start + self._signal_cycles, end + self._signal_cycles)
        self._replay.wake(flag.waiters)

    def _execute(self, pipe: _Pipe, step: Step, stream: Stream) -> Generator[float | Waiters, bool | None, None]:
        replay = self._replay
        if step.kind is Kind.WORK:
            soonest_end = (yield from self._take_fractals(pipe, step)) if step.key else 0.0
            start, latency = pipe.now, step.latency
            yield start
            pipe.now, pipe.latest = start + step.cycles, step
            if step.transfer:
                end, latency = replay.memory.move(start, step.transfer)
                pipe.now = max(pipe.now, end)
            pipe.done = max(pipe.done, pipe.now + latency)
            replay.units[pipe.lane].busy += pipe.now - start
            replay.show(pipe.lane, start, pipe.now, step)
            if step.key:
                pipe.now = replay.stall(pipe.lane, pipe.now, soonest_end, step, UNIT)
                pipe.done = max(pipe.done, pipe.now + latency)
            if step.key and step.count:
                self._hand_over_fractals(step, start, pipe.now)
        elif step.kind is Kind.DRAIN:
            # The pipe is still at its last op, so this counts as busy, as it does in the vendor's profiler.
            replay.units[pipe.lane].busy += max(pipe.done - pipe.now, 0.0)
            replay.show(pipe.lane, pipe.now, pipe.done, pipe.latest or step)
            pipe.now = max(pipe.now, pipe.done)
        else:
            crosses = isinstance(step.key, tuple) and step.key[0] == ACROSS
            for other in self._others[stream.name] if crosses else [stream.name]:
                if step.kind is Kind.SIGNAL:
                    flag = self._flags[stream.name, other, step.key]
                    delay = self._crossing_cycles if crosses else self._signal_cycles
                    flag.set_at.append(max(pipe.now, pipe.done) + delay)
                    replay.wake(flag.waiters)
                else:
                    flag = self._flags[other, stream.name, step.key]
                    if not flag.set_at:
                        yield from replay.wait(flag.waiters, flag.set_at.__len__, step)
                    pipe.now = replay.stall(pipe.lane, pipe.now, flag.set_at.popleft() if flag.set_at else 0, step)
        replay.did(step, max(pipe.now, pipe.done))

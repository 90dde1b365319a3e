"""One core: its pipes, the flags between them, and its on-chip memories.

The scalar unit issues each instruction to the queue of a pipe. A pipe runs its queue as soon as it can, so values
are those of one legal order; clocks say what every order guarantees. A pipe learns that work is complete only from a
flag, from a barrier, or from what the scalar unit had already waited for when it issued the instruction.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import numpy as np

from tilemlir.sim.ascend.arch import BLOCK, RESULT_FRACTAL
from tilemlir.sim.ascend.calls import Array, Call, Fault, Tensor
from tilemlir.sim.ascend.cells import UNWRITTEN
from tilemlir.sim.ascend.state import Modes, Shared
from tilemlir.sim.checker import Clock, Memory, Site, join


class Blocked(Exception):
    """The instruction at the head of a queue cannot start yet. The message says what it waits for."""


class Queued(NamedTuple):
    call: Call
    issued: Clock
    run: Callable[[], None]


@dataclass
class Pipe:
    name: str
    agent: int
    clock: Clock
    queue: deque[Queued] = field(default_factory=deque)
    waits_for: str = ""
    last_work: Call | None = None


@dataclass
class Flag:
    raised: Clock | None = None
    unmatched: int = 0
    """Sets less waits, in the order of issue."""
    last_set: Call | None = None
    announces: Call | None = None
    """The work that came before the last set on its pipe."""
    cleared: int = 0
    """The time of the last wait, if the next set must be known to follow it."""


class UnitFlag(NamedTuple):
    """The flag of one fractal of L0C, and what passing it proves about that fractal."""

    readable: bool
    clock: Clock
    call: Call


class Place(NamedTuple):
    """What the kernel can ask about its core, in the order that runtime.cpp reads."""

    cube: bool
    block: int
    blocks: int
    sub_block: int
    sub_blocks: int

    @property
    def kind(self) -> str:
        return "cube" if self.cube else "vector"

    @property
    def group(self) -> int:
        """The block of the launch, which a cube core shares with its vector cores."""
        return self.block // self.sub_blocks

    @property
    def name(self) -> str:
        return f"{self.kind} core {self.block}"


class Core:
    def __init__(self, shared: Shared, place: Place, first_agent: int) -> None:
        self.shared, self.arch, self.checker, self.place = shared, shared.arch, shared.checker, place
        self.spec = self.arch.cores[place.kind]
        nothing = self.checker.clock()
        self.pipes = {name: Pipe(name, first_agent + 2 + i, nothing) for i, name in enumerate(self.spec.pipes)}
        self.scalar = Pipe("S", first_agent + 1, nothing)
        self._queues = (*self.pipes.values(), self.scalar)
        """The scalar unit's holds at most the wait that it is stopped at."""
        self.issuer = first_agent
        """An agent for the order of issue, since knowing that must not mean that scalar stores are complete."""
        self.modes = Modes()
        self.initialised = False
        self.unit_flags: dict[int, UnitFlag] = {}
        self.unit_flags_cleared: tuple[Call, int] | None = None
        """The last call that cleared them all, and its time."""
        self.last_mmads: dict[int, Call] = {}
        self.self_ordered: dict[int, int] = {}
        """For a fractal of L0C, the time of its last Mmad if the next one need not wait for that."""
        self.counts: dict[str, int] = {}
        """What the last vector call of each name left in a register for the scalar unit."""
        self._flags: defaultdict[tuple[str, int], Flag] = defaultdict(Flag)
        self._memories = shared.on_chip.setdefault(place.group, {})
        self._undrained: Call | None = None
        self._fresh_flags: set[str] = set()
        """Flags set since the last piece of work was issued."""
        self._early_set: tuple[str, Call] | None = None

    @staticmethod
    def agent_names(place: Place, pipes: tuple[str, ...]) -> list[str]:
        return [place.name, *(f"pipe {pipe} of {place.name}" for pipe in ("S", *pipes))]

    def fail(self, problem: str, call: Call, *details: str) -> NoReturn:
        self.checker.fail(problem, f"{self.place.name}, {self.checker.where(call.site)}", *details)

    def require_memory(self, kind: str) -> None:
        if kind not in self.spec.memories:
            raise Fault(f"a {self.place.kind} core has no {self.arch.memories[kind].title}")

    def memory(self, kind: str, sub_block: int = 0) -> tuple[Array, Memory]:
        """The cells of an on-chip memory of this block, and its shadow. A vector core's UB is always its own."""
        key = kind, self.place.sub_block if kind == "ub" and not self.place.cube else sub_block
        if key not in self._memories:
            spec = self.arch.memories[kind]
            shadow = self.checker.on_chip(kind, spec.capacity, spec.title, must_be_written=False)
            self._memories[key] = np.full(spec.capacity, UNWRITTEN, np.uint32), shadow
        return self._memories[key]

    def describe(self, tensor: Tensor) -> str:
        if tensor.memory == "global":
            return f"{tensor.role}, in {self.shared.memory.find(tensor.base).name},"
        return f"{tensor.role}, at {self.memory(tensor.memory)[1].describe(tensor.address)},"

    def usable_bytes(self, kind: str) -> int:
        spec = self.arch.memories[kind]
        return spec.capacity - spec.kept_when_mixed * self.shared.mixed

    def check_bounds(self, tensor: Tensor, low: int, high: int) -> None:
        """Check the tensor's declaration, and that it holds the addresses from `low` up to `high`."""
        if tensor.memory != "global":
            spec = self.arch.memories[tensor.memory]
            if tensor.base % BLOCK or tensor.size % BLOCK or tensor.size <= 0:
                raise Fault(
                    f"{self.describe(tensor)} was declared as {tensor.size} bytes at {tensor.base}, "
                    f"but a LocalTensor is one or more whole blocks of {BLOCK} bytes"
                )
            usable = self.usable_bytes(tensor.memory)
            if tensor.base < 0 or tensor.base + tensor.size > usable:
                raise Fault(
                    f"{self.describe(tensor)} was declared as {tensor.size} bytes at {tensor.base}, "
                    f"beyond the {usable} usable bytes of {spec.title}"
                )
            if tensor.memory == "ub" and high > self.shared.ub_ends[self.place.group]:
                self.shared.ub_ends[self.place.group] = high
        if tensor.size >= 0 and (low < tensor.base or high > tensor.base + tensor.size):
            raise Fault(
                f"out-of-range access: {self.describe(tensor)} is a tensor of {tensor.size} bytes, "
                f"but the call touches its bytes {low - tensor.base} to {high - tensor.base - 1}"
            )

    def pipe(self, name: str) -> Pipe:
        if name not in self.pipes:
            raise Fault(f"PIPE_{name} is not allowed here: a {self.place.kind} core takes {', '.join(self.pipes)}")
        return self.pipes[name]

    def any_pipe(self, name: str) -> Pipe:
        return self.scalar if name == "S" else self.pipe(name)

    def issue_work(self, pipe: Pipe, call: Call, run: Callable[[], None]) -> None:
        if not self.initialised:
            raise Fault("InitSocState() must come first: until then the mode registers hold what the last kernel left")
        self._undrained = pipe.last_work = call
        self._fresh_flags.clear()
        self.issue(pipe, call, run)

    def issue(self, pipe: Pipe, call: Call, run: Callable[[], None]) -> None:
        pipe.queue.append(Queued(call, self.scalar.clock, run))
        self.settle()
        if len(pipe.queue) > self.arch.queue_depths.get(pipe.name, len(pipe.queue)):
            self._deadlock(call, f"room in the queue of pipe {pipe.name}")

    def settle(self) -> bool:
        """Run all that can run, and say whether anything did."""
        moved = False
        while any(self._advance(pipe) for pipe in self._queues if pipe.queue):
            moved = True
        return moved

    def is_idle(self) -> bool:
        return not any(pipe.queue for pipe in self._queues)

    def _advance(self, pipe: Pipe) -> bool:
        before = len(pipe.queue)
        while pipe.queue:
            call, issued, run = pipe.queue[0]
            pipe.clock = join(pipe.clock, issued)
            try:
                run()
            except Blocked as blocked:
                pipe.waits_for = str(blocked)
                break
            except Fault as fault:
                self.fail(str(fault), call)
            pipe.queue.popleft()
        return len(pipe.queue) < before

    def completed(self, pipe: Pipe) -> Clock:
        """What is known once all that `pipe` has begun is complete."""
        return self.checker.signal(pipe.clock, pipe.agent)

    def _flag(self, call: Call) -> tuple[str, Flag, Pipe, Pipe]:
        event = call.text("event")
        if event not in self.spec.events:
            raise Fault(f"a {self.place.kind} core has no event {event}; it has {', '.join(sorted(self.spec.events))}")
        source, target = (self.pipes.get(name, self.scalar) for name in event.split("_"))
        return f"{event} {call['eventID']}", self._flags[event, call["eventID"]], source, target

    def set_flag(self, call: Call) -> None:
        name, flag, source, target = self._flag(call)
        if flag.unmatched > 0 and flag.last_set:
            first = f"first set by {self.checker.where(flag.last_set.site)}"
            self.fail(f"flag {name} is set twice with no wait between{self.after(source.last_work)}", call, first)
        flag.unmatched, flag.last_set, flag.announces = flag.unmatched + 1, call, source.last_work
        self._fresh_flags.add(name)

        def run() -> None:
            if flag.raised is not None:
                raise Blocked(f"flag {name} to be cleared")
            if source.clock[target.agent] < flag.cleared:
                # Reported at the end: the same missing edge usually causes a race, whose report says more.
                self._early_set = self._early_set or (name, call)
            flag.raised = self.completed(source)

        self._issue_anywhere(source, call, run)

    def wait_flag(self, call: Call) -> None:
        name, flag, _, target = self._flag(call)
        flag.unmatched -= 1
        # The vendor's kernels reuse an id freely when each set is followed at once by its wait.
        guarded = name not in self._fresh_flags and target is not self.scalar

        def run() -> None:
            if flag.raised is None:
                raise Blocked(f"flag {name}")
            target.clock, flag.raised = join(target.clock, flag.raised), None
            flag.cleared = self.checker.tick(call.site) if guarded else 0

        self._issue_anywhere(target, call, run)

    def _issue_anywhere(self, pipe: Pipe, call: Call, run: Callable[[], None]) -> None:
        """Where pipes wait for other cores, a scalar unit that cannot go on is not yet in a deadlock."""
        if pipe is not self.scalar or self.arch.waits_on_pipes:
            self.issue(pipe, call, run)
            return
        try:
            run()
        except Blocked as blocked:
            self._deadlock(call, str(blocked))
        self.settle()

    def barrier(self, call: Call) -> None:
        if call.text("pipe") != "ALL":
            pipe = self.pipe(call.text("pipe"))
            self.issue(pipe, call, lambda: setattr(pipe, "clock", self.completed(pipe)))
            return

        def drain() -> None:
            if any(pipe.queue for pipe in self.pipes.values()):
                raise Blocked("all pipes to finish")
            self.scalar.clock = np.maximum.reduce([self.completed(pipe) for pipe in self._queues])
            self._undrained = None

        self._issue_anywhere(self.scalar, call, drain)

    def await_counts(self, call: Call) -> None:
        """The manual promises no order to memory from reading such a register, so the scalar unit learns nothing."""
        vector = self.pipe("V")

        def run() -> None:
            if vector.queue:
                raise Blocked("a count from pipe V")

        self._issue_anywhere(self.scalar, call, run)

    def after(self, work: Call | None = None) -> str:
        """A flag belongs to no tile, so a report on one names those of the work before it: by default, the last."""
        tiles = self.shared.tiles_of(call) if (call := work or self._undrained) else ""
        return f", after work on {tiles}" if tiles else ""

    def stuck_pipes(self) -> Iterator[str]:
        for pipe in self._queues:
            if pipe.queue:
                yield f"{self.checker.who(pipe.agent)} waits for {pipe.waits_for}{self._held_up(pipe)}"

    def _held_up(self, pipe: Pipe) -> str:
        tiles = next(filter(None, (self.shared.tiles_of(queued.call) for queued in pipe.queue)), "")
        return f"{f', to use {tiles}' if tiles else ''}: {self.checker.where(pipe.queue[0].call.site)}"

    def _deadlock(self, call: Call, awaited: str) -> NoReturn:
        scalar = f"{self.place.name} waits for {awaited}{self.after()}: {self.checker.where(call.site)}"
        self.checker.fail("deadlock", *self.stuck_pipes(), scalar)

    def finish(self) -> None:
        """Check that the kernel leaves the core as the next one expects to find it."""
        if stuck := list(self.stuck_pipes()):
            self.checker.fail("deadlock", *stuck)
        if self._early_set:
            name, early = self._early_set
            self.fail(f"flag {name} can be set twice: nothing orders this set after the wait for the last one", early)
        for (event, number), flag in self._flags.items():
            if flag.raised is not None and flag.last_set:
                problem = f"flag {event} {number} is left set at the end of the kernel{self.after(flag.announces)}"
                self.fail(problem, flag.last_set)
        for fractal, unit in self.unit_flags.items():
            if unit.readable:
                place = self.memory("l0c")[1].describe(fractal * RESULT_FRACTAL)
                self.fail(f"the unit flag of {place} is left set: no Fixpipe with unitFlag 3 reads it", unit.call)
        modes = self.modes
        for mode, call in ("atomic", modes.atomic), ("counter mask", modes.counter), ("HF32", modes.hf32):
            if call:
                self.fail(f"the {mode} mode is left on at the end of the kernel", call)
        if self._undrained:
            tiles = self.shared.tiles_of(self._undrained)
            work = f"work on {tiles}" if tiles else "work"
            self.fail(f"the kernel ends with {work} in flight: PipeBarrier<PIPE_ALL>() must come last", self._undrained)

    def mark_issue(self, site: Site) -> int:
        """A time that exactly the instructions issued from now on know of."""
        time = self.checker.tick(site)
        self.scalar.clock = self.checker.signal(self.scalar.clock, self.issuer)
        return time

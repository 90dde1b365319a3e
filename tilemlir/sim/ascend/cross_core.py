"""Flags between cores. Each core has a counter for each id, which goes up once every sender has set that id."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilemlir.sim.ascend.calls import Call, Fault
from tilemlir.sim.ascend.core import Blocked, Core, Pipe, Place
from tilemlir.sim.ascend.state import Shared
from tilemlir.sim.checker import Clock, join

_ONE_TO_ONE = 4
"""The mode that joins a cube core with one vector core. It has counters of its own."""
_SECOND_CORE = 16
"""What a cube core adds to an id in that mode to mean its second vector core."""


class Signal(NamedTuple):
    clock: Clock
    call: Call
    sender: Place


@dataclass
class Counter:
    """One id of one core."""

    mode: int = 0
    arrived: defaultdict[Place, deque[Signal]] = field(default_factory=lambda: defaultdict(deque))
    waits: list[tuple[int, int]] = field(default_factory=list)
    """The agent and the time of each wait that has passed."""

    def pending(self) -> list[Signal]:
        return [signals[0] for signals in self.arrived.values() if signals]


class CrossCoreFlags:
    def __init__(self, shared: Shared, places: Sequence[Place], resident: bool) -> None:
        self._shared, self._resident = shared, resident
        self._kinds = {cube: [place for place in places if place.cube == cube] for cube in (True, False)}
        self._groups: defaultdict[int, list[Place]] = defaultdict(list)
        for place in places:
            self._groups[place.group].append(place)
        self._counters: defaultdict[tuple[Place, int, bool], Counter] = defaultdict(Counter)

    def _partners(self, place: Place, mode: int, number: int) -> list[Place]:
        """Those that `place` signals in `mode`, who are also those that it hears from."""
        if mode == 0:
            return self._kinds[place.cube]
        group = self._groups[place.group]
        if mode == _ONE_TO_ONE and place.cube:
            return [other for other in group if not other.cube and other.sub_block == number // _SECOND_CORE]
        return [other for other in group if (other.cube == place.cube) == (mode == 1)]

    def _counter(self, place: Place, call: Call) -> Counter:
        return self._counters[place, call["flagId"], call["modeId"] == _ONE_TO_ONE]

    def _check(self, place: Place, call: Call) -> None:
        if not self._shared.mixed:
            raise Fault("flags between cores need a __mix__ kernel")
        number, mode = call["flagId"], call["modeId"]
        if mode == 3:
            raise Fault("modeId is 3, but must be 0, 1, 2 or 4")
        if mode != _ONE_TO_ONE and number > 15:
            raise Fault(f"flagId is {number}, outside its range of 0 to 15")
        if mode == _ONE_TO_ONE and (number % _SECOND_CORE if place.cube else number) > 10:
            ranges = "0 to 10 and 16 to 26" if place.cube else "0 to 10"
            raise Fault(f"flagId is {number}, but in mode 4 a {place.kind} core has {ranges}")

    def set(self, core: Core, call: Call) -> None:
        self._check(core.place, call)
        mode = call["modeId"]
        pipe = core.any_pipe(call.text("pipe")) if mode == _ONE_TO_ONE else core.pipe(call.text("pipe"))
        partners = self._partners(core.place, mode, call["flagId"])
        if not partners or (mode == 1 and core.place.cube):
            raise Fault(f"{core.place.name} has no partner in mode {mode}")
        if mode == 0 and not self._resident:
            raise Fault("mode 0 waits for every block, so it deadlocks when there are more blocks than cores")

        def run() -> None:
            signal = Signal(core.completed(pipe), call, core.place)
            for partner in partners:
                self._deliver(signal, partner)

        core.issue(pipe, call, run)

    def _deliver(self, signal: Signal, receiver: Place) -> None:
        number, mode, most = signal.call["flagId"], signal.call["modeId"], self._shared.arch.cross_core_count
        if mode == _ONE_TO_ONE:
            number = number % _SECOND_CORE + signal.sender.sub_block * _SECOND_CORE
        counter = self._counters[receiver, number, mode == _ONE_TO_ONE]
        if counter.mode != mode and counter.pending():
            raise Fault(f"cross-core flag {number} is set in mode {mode} while a set in mode {counter.mode} is pending")
        counter.mode = mode
        arrived = counter.arrived[signal.sender]
        # The counter is safe only if the sender knows of enough waits, whatever order the cores ran in here.
        unseen = sum(time > signal.clock[agent] for agent, time in counter.waits[-most:])
        if len(arrived) + unseen >= most:
            raise Fault(
                f"cross-core flag {number} of {receiver.name} can overflow: nothing stops this core from "
                f"getting more than {most} sets ahead of the waits"
            )
        arrived.append(signal)

    def wait(self, core: Core, call: Call) -> None:
        """Queue the wait on its pipe. On a chip whose waits hold the whole core, the scheduler does the waiting."""
        self._check(core.place, call)
        if not core.arch.waits_on_pipes:
            return
        pipe = core.any_pipe(call.text("pipe"))

        def run() -> None:
            if not self.is_ready(core, call):
                raise Blocked(self.missing(core, call))
            self.take(core, pipe, call)

        core.issue(pipe, call, run)

    def is_ready(self, core: Core, call: Call) -> bool:
        counter = self._counter(core.place, call)
        pending = counter.pending()
        return bool(pending) and len(pending) == len(self._partners(core.place, counter.mode, call["flagId"]))

    def take(self, core: Core, pipe: Pipe, call: Call) -> None:
        """Only `pipe` learns; if that is the scalar unit, so does everything that it issues later."""
        counter, agent = self._counter(core.place, call), core.issuer if pipe is core.scalar else pipe.agent
        for other, time in counter.waits[-1:]:
            if other != agent and pipe.clock[other] < time:
                raise Fault(
                    f"two pipes wait for cross-core flag {call['flagId']} and nothing orders the waits, so either "
                    f"may take this set\n  the other is {core.checker.event(other, time)}"
                )
        for signal in counter.pending():
            pipe.clock = join(pipe.clock, counter.arrived[signal.sender].popleft().clock)
        time = core.mark_issue(call.site) if pipe is core.scalar else core.checker.tick(call.site)
        counter.waits.append((agent, time))

    def missing(self, core: Core, call: Call) -> str:
        counter, number = self._counter(core.place, call), call["flagId"]
        mode = counter.mode if counter.pending() else call["modeId"] or 2
        late = [place.name for place in self._partners(core.place, mode, number) if not counter.arrived[place]]
        flag = f"cross-core flag {number}{' of mode 4' * (mode == _ONE_TO_ONE)}"
        return flag + (f" from {', '.join(late[:4])}" if late else "")

    def finish(self) -> None:
        checker = self._shared.checker
        for (receiver, number, _), counter in self._counters.items():
            for signal in counter.pending():
                checker.fail(
                    f"cross-core flag {number} is left set at the end of the kernel: {receiver.name} never waits",
                    f"{signal.sender.name}, {checker.where(signal.call.site)}",
                )

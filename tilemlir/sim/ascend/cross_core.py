"""Flags between cores. Each core has a counter for each id, which goes up once every sender has set that id."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilemlir.sim.ascend.calls import Call, Fault
from tilemlir.sim.ascend.core import Core, Place
from tilemlir.sim.ascend.state import Shared
from tilemlir.sim.checker import Clock, join


class Signal(NamedTuple):
    clock: Clock
    call: Call
    sender: Place


@dataclass
class Counter:
    """One id of one core."""

    mode: int = 0
    arrived: defaultdict[Place, deque[Signal]] = field(default_factory=lambda: defaultdict(deque))
    waits: list[int] = field(default_factory=list)
    """The time of each wait that has passed."""
    issuer: int = 0

    def pending(self) -> list[Signal]:
        return [signals[0] for signals in self.arrived.values() if signals]


class CrossCoreFlags:
    def __init__(self, shared: Shared, places: Sequence[Place], resident: bool) -> None:
        self._shared, self._resident = shared, resident
        self._kinds = {cube: [place for place in places if place.cube == cube] for cube in (True, False)}
        self._groups: defaultdict[int, list[Place]] = defaultdict(list)
        for place in places:
            self._groups[place.block // place.sub_blocks].append(place)
        self._counters: defaultdict[tuple[Place, int], Counter] = defaultdict(Counter)

    def _partners(self, place: Place, mode: int) -> list[Place]:
        """Those that `place` signals in `mode`, who are also those that it hears from."""
        if mode == 0:
            return self._kinds[place.cube]
        group = self._groups[place.block // place.sub_blocks]
        return [other for other in group if (other.cube == place.cube) == (mode == 1)]

    def require_mixed(self) -> None:
        if not self._shared.mixed:
            raise Fault("flags between cores need a __mix__ kernel")

    def set(self, core: Core, call: Call) -> None:
        self.require_mixed()
        mode, pipe = call["modeId"], core.pipe(call.text("pipe"))
        partners = self._partners(core.place, mode)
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
        counter = self._counters[receiver, number]
        if counter.mode != mode and counter.pending():
            raise Fault(f"cross-core flag {number} is set in mode {mode} while a set in mode {counter.mode} is pending")
        counter.mode = mode
        arrived = counter.arrived[signal.sender]
        # The counter is safe only if the sender knows of enough waits, whatever order the cores ran in here.
        known = int(signal.clock[counter.issuer])
        unseen = sum(time > known for time in counter.waits[-most:])
        if len(arrived) + unseen >= most:
            raise Fault(
                f"cross-core flag {number} of {receiver.name} can overflow: nothing stops this core from "
                f"getting more than {most} sets ahead of the waits"
            )
        arrived.append(signal)

    def is_ready(self, core: Core, call: Call) -> bool:
        counter = self._counters[core.place, call["flagId"]]
        pending = counter.pending()
        return bool(pending) and len(pending) == len(self._partners(core.place, counter.mode))

    def take(self, core: Core, call: Call) -> None:
        """The wait holds back everything that the core issues later, so it is the scalar unit that learns."""
        counter = self._counters[core.place, call["flagId"]]
        for signal in counter.pending():
            core.scalar.clock = join(core.scalar.clock, counter.arrived[signal.sender].popleft().clock)
        counter.issuer = core.issuer
        counter.waits.append(core.mark_issue(call.site))

    def missing(self, core: Core, call: Call) -> str:
        counter = self._counters[core.place, call["flagId"]]
        mode = counter.mode if counter.pending() else call["modeId"] or 2
        late = [place.name for place in self._partners(core.place, mode) if not counter.arrived[place]]
        return f"cross-core flag {call['flagId']}" + (f" from {', '.join(late[:4])}" if late else "")

    def finish(self) -> None:
        checker = self._shared.checker
        for (receiver, number), counter in self._counters.items():
            for signal in counter.pending():
                checker.fail(
                    f"cross-core flag {number} is left set at the end of the kernel: {receiver.name} never waits",
                    f"{signal.sender.name}, {checker.where(signal.call.site)}",
                )

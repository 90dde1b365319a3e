"""Hand-over between blocks through flags in global memory, such as a barrier over the grid or a lock.

A *strong* access is an atomic, or a load or store that is `.volatile`, `.relaxed`, `.acquire` or `.release` for the
whole GPU. Strong accesses may meet. One that writes an integer leaves a *message* at its address: what its thread
released, by `.release` or an earlier fence. One that reads picks the message up, and `.acquire` or a later fence makes
it known. That is an event of the warp, so barriers pass it on to the rest of the block.

The fence may be another thread's, with a barrier between the two. That is more than the ISA promises, and what CUDA
programs assume.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tilemlir.sim.checker import COPY_SHIFT, WITHIN_COPY, Actor, Clock, Site
from tilemlir.sim.checker.clocks import Indices
from tilemlir.sim.ptx.groups import Group, Mask
from tilemlir.sim.ptx.operands import Instruction
from tilemlir.sim.ptx.ordering import CLOCK, FENCED_GLOBAL, PROXY_FENCE, View
from tilemlir.sim.ptx.registers import Row

if TYPE_CHECKING:
    from tilemlir.sim.ptx.machine import Machine

Message = dict[int, View]
"""What is known of each cluster, by the number of its copy of the agents. It is never changed."""


class Semantics(NamedTuple):
    acquires: bool
    releases: bool
    strong: bool

    @staticmethod
    def of(name: str, modifiers: Sequence[str]) -> "Semantics":
        words = set(modifiers)
        if words & {"cta", "cluster"}:
            return Semantics(False, False, False)
        acquires, releases = bool(words & {"acquire", "acq_rel"}), bool(words & {"release", "acq_rel"})
        strong = acquires or releases or name in ("atom", "red") or bool(words & {"relaxed", "volatile"})
        return Semantics(acquires, releases, strong)


def hands_over(code: Sequence[Instruction]) -> bool:
    """Whether a thread could acquire anything from global memory."""
    opcodes = [one.opcode.split(".") for one in code]
    reads = [Semantics.of(name, rest) for name, *rest in opcodes if name in ("ld", "atom") and "shared" not in rest]
    fences = any(name in ("fence", "membar") and {"gpu", "sys", "gl"} & {*rest} for name, *rest in opcodes)
    return any(read.acquires or (read.strong and fences) for read in reads)


def _joined(messages: Iterable[Message]) -> Message:
    result: Message = {}
    for message in messages:
        for copy, view in message.items():
            other = result.get(copy, view)
            result[copy] = view if other is view else np.maximum(view, other)
    return result


@dataclass
class Board:
    """What the blocks of a launch have left for each other."""

    messages: dict[int, Message] = field(default_factory=dict)
    news: int = 0
    """How often a poll has seen something new."""
    contended: bool = False
    """Whether other clusters are waiting for their turn."""


@dataclass(slots=True)
class _Informed(Actor):
    """An actor that also knows what its block has acquired."""

    flags: "Flags | None" = None

    def knows(self, own: int | Indices, agents: int | Indices, times: int | Indices) -> Mask:
        return self._also(Actor.knows(self, own, agents, times), self.clock, CLOCK, own, agents, times)

    def sees(self, own: int | Indices, agents: Indices, times: Indices) -> Mask:
        seen = Actor.sees(self, own, agents, times)
        if self.visible is None or self.fence != PROXY_FENCE:
            return seen
        assert self.flags
        # The proxy fence may be the writer's, or come after the acquisition.
        seen = self._also(seen, self.clock, FENCED_GLOBAL, own, agents, times)
        return self._also(seen, self.visible, CLOCK, own, agents, times)

    def _also(
        self, known: Mask, clock: Clock, row: int, own: int | Indices, agents: int | Indices, times: int | Indices
    ) -> Mask:
        if known.all():
            return known
        assert self.flags
        copies, known = np.asarray(agents) >> COPY_SHIFT, known.copy()
        for number, one in enumerate(np.atleast_2d(clock)):
            message = self.flags.acquired(one)
            holds = True if self.rows is None else self.rows[own & WITHIN_COPY] == number
            for copy in message.keys() & np.unique(copies).tolist():
                known |= holds & (copies == copy) & (message[copy][row, agents & WITHIN_COPY] >= times)
        return known


class Flags:
    """One block's part in the hand-over."""

    def __init__(self, machine: "Machine", board: Board, copy: int) -> None:
        self.machine, self._board, self._copy = machine, board, copy
        self._acquisitions: dict[int, list[tuple[int, Message]]] = defaultdict(list)
        """For each warp's agent: the times of its acquisitions, each with all that it has acquired by then."""
        self._fences: dict[Group, tuple[int, View]] = {}
        self._picked_up: dict[int, tuple[int, Message]] = {}
        """For each thread, when it last read a flag, and the messages that it has not acquired."""
        self._polls: dict[tuple[Site, Group], bytes] = {}

    def inform(self, actor: Actor) -> Actor:
        given = {name: getattr(actor, name) for name in Actor.__slots__}
        return replace(_Informed(**given), agent=actor.agent + (self._copy << COPY_SHIFT), copied=True, flags=self)

    def acquired(self, clock: Clock) -> Message:
        """What a thread with this clock knows of other clusters."""
        return _joined(
            history[count - 1][1]
            for block in self.machine.cluster.blocks
            if block.flags
            for agent, history in block.flags._acquisitions.items()
            if (count := bisect_right(history, clock[agent], key=lambda entry: entry[0]))
        )

    def fence(self, group: Group, acquires: bool, releases: bool, site: Site) -> None:
        """It acts for the threads that have synchronised with `group` too, as programs expect of `__threadfence`."""
        order = self.machine.order
        for view, part in order.views(group) if acquires else ():
            for _, warp in part.warps:
                messages = [
                    message
                    for thread, (time, message) in self._picked_up.items()
                    if view[CLOCK, order.agent(thread)] >= time or thread in warp.ids
                ]
                self._acquire(warp, messages, site)
        for _, part in order.views(group) if releases else ():
            self._fences[part] = (self.machine.checker.tick(site), order.known(part))

    def read(self, group: Group, addresses: Row, values: Row, acquires: bool, site: Site) -> None:
        """After a strong read. Threads that see what they saw last time may be spinning, and let others run."""
        machine, seen = self.machine, addresses.tobytes() + values.tobytes()
        if self._polls.get((site, group)) == seen:
            machine.spinning.add(machine.position)
        else:
            self._polls[site, group] = seen
            self._board.news += 1
            self._give_way(addresses)
        for address, part in group.by_value(addresses):
            if not (message := self._board.messages.get(address)):
                continue
            for _, warp in part.warps if acquires else ():
                self._acquire(warp, [message], site)
            for thread in () if acquires else part.ids.tolist():
                earlier = self._picked_up.get(thread, (0, {}))[1]
                self._picked_up[thread] = (machine.checker.now, _joined([earlier, message]))

    def write(self, group: Group, addresses: Row, releases: bool, updates: bool) -> None:
        """After a strong write. An update adds to the message that is there, and a store replaces it."""
        order, messages = self.machine.order, self._board.messages
        for address, part in group.by_value(addresses):
            view = order.release(part) if releases else self._fenced(part)
            own = [] if view is None else [self.acquired(view[CLOCK]), {self._copy: view}]
            if message := _joined([messages.get(address, {}) if updates else {}, *own]):
                messages[address] = message
            else:
                messages.pop(address, None)
        if not self.machine.spinning:
            self._give_way(addresses)

    def _give_way(self, addresses: Row) -> None:
        """Let all see a message before any goes on. A later one could order accesses that only luck has ordered."""
        if self._board.contended and not self._board.messages.keys().isdisjoint(addresses.flat):
            self.machine.cluster.gives_way = True

    def _fenced(self, group: Group) -> View | None:
        """What the fences that `group` knows of have released."""
        order, released = self.machine.order, None
        clock = order.release(group)[CLOCK] if self._fences else order.nothing[CLOCK]
        for threads, (time, view) in self._fences.items():
            agents = order.agents(threads)
            if (known := agents[clock[agents] >= time]).size:
                released = view.copy() if released is None else np.maximum(released, view)
                released[CLOCK, known] = np.maximum(released[CLOCK, known], time)
        return released

    def _acquire(self, warp: Group, messages: list[Message], site: Site) -> None:
        if not messages:
            return
        order, time = self.machine.order, self.machine.checker.tick(site)
        agent = order.first_acquirer + warp.first // 32
        history = self._acquisitions[agent]
        history.append((time, _joined([*(message for _, message in history[-1:]), *messages])))
        for message in messages:
            if self._copy in message:
                order.acquire(warp, message[self._copy])
        order.learn(warp, agent, time)

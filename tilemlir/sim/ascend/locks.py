"""Mutex::Lock and Unlock. The pipes of a core take each lock in the order of the program."""

from dataclasses import dataclass

from tilemlir.sim.ascend.calls import Call, Fault
from tilemlir.sim.ascend.core import Blocked, Core, Pipe
from tilemlir.sim.checker import Clock, join


@dataclass
class Turn:
    """One Lock and its Unlock."""

    pipe: Pipe
    lock: Call
    unlock_issued: bool = False
    released: Clock | None = None


class Locks:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._last: dict[int, Turn] = {}

    def lock(self, call: Call) -> None:
        number, pipe = call["id"], self._core.any_pipe(call.text("pipe"))
        last = self._last.get(number)
        if last and not last.unlock_issued:
            first = self._core.checker.where(last.lock.site)
            raise Fault(f"lock {number} is taken twice with no Unlock between\n  first by {first}")
        self._last[number] = Turn(pipe, call)

        def run() -> None:
            if last and last.pipe is not pipe:  # A pipe does not wait for its own Unlock.
                if last.released is None:
                    raise Blocked(f"pipe {last.pipe.name} to release lock {number}")
                pipe.clock = join(pipe.clock, last.released)

        self._core.issue(pipe, call, run)

    def unlock(self, call: Call) -> None:
        number, pipe = call["id"], self._core.any_pipe(call.text("pipe"))
        turn = self._last.get(number)
        if turn is None or turn.unlock_issued:
            raise Fault(f"lock {number} is released with no Lock before it")
        if turn.pipe is not pipe:
            raise Fault(f"lock {number} is released on pipe {pipe.name}, but pipe {turn.pipe.name} took it")
        turn.unlock_issued = True
        self._core.issue(pipe, call, lambda: setattr(turn, "released", self._core.completed(pipe)))

    def finish(self) -> None:
        for number, turn in self._last.items():
            if not turn.unlock_issued:
                self._core.fail(f"lock {number} is still held at the end of the kernel", turn.lock)

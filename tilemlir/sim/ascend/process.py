"""The running C++ program, as a stream of calls."""

import json
import signal
import socket
import struct
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Self

from tilemlir.sim.ascend.calls import Call, Fault

PATIENCE = 10
"""Seconds of CPU time that the program may use without the model hearing from it."""

_RUN_DEFERRED = -2
_SIGNALS = {
    signal.SIGVTALRM: "the program does not end: it ran on and on without a call",
    signal.SIGFPE: "the program crashed on an integer division by zero, or one that overflows",
    signal.SIGSEGV: "the program crashed on a bad address; note that only tensors, not pointers, reach global memory",
}


class Process:
    def __init__(self, program: Path, entry: int) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            command = [str(program), str(theirs.fileno()), str(PATIENCE), str(entry)]
            self._child = subprocess.Popen(command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL)
        self._input = self._socket.makefile("rb")
        self.is_free = False
        """The program runs ahead while a core does, and takes a request only once that core has stopped."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._child.wait()
        self._input.close()
        self._socket.close()

    def next_call(self) -> Call:
        try:
            call = Call(json.loads(self._input.readline()))
        except (ValueError, ConnectionError):
            raise Fault("the program stopped before the host function returned") from None
        if call.form == "signal":
            number = signal.Signals(call["number"])
            raise Fault(_SIGNALS.get(number, f"the program crashed with {number.name}"))
        return call

    def answer(self, *numbers: int) -> None:
        self.send(struct.pack(f"={len(numbers)}Q", *(number % 2**64 for number in numbers)))

    def run_deferred(self, closure: int, *settings: int) -> None:
        self.answer(_RUN_DEFERRED, closure, *settings)

    def send(self, data: bytes) -> None:
        # If the program has died, its last words are still to be read.
        with suppress(ConnectionError):
            self._socket.sendall(data)

    def receive(self, size: int) -> bytes:
        data = self._input.read(size)
        if len(data) < size:
            raise Fault("the program crashed while it copied from the host's memory")
        return data

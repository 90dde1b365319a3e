"""The calls that the driver serves: `printf` and a failed `assert`."""

import re
from dataclasses import dataclass

import numpy as np

from tilemlir.sim.checker import Site
from tilemlir.sim.ptx.access import find_buffer
from tilemlir.sim.ptx.decoder import Decoder, Step, UnsupportedError, compiles
from tilemlir.sim.ptx.groups import DivergenceError, Group
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.operands import Symbol
from tilemlir.sim.ptx.poison import PRINTED
from tilemlir.sim.ptx.spaces import SEGMENT_BITS, WINDOWS, Bytes

_CONVERSION = re.compile(r"%([-+ #0]*)(\d*)((?:\.\d*)?)(hh|h|ll|l|z|j|t|)([%cdiouxXpeEfFgGaAs])")
_INTEGER_BYTES = {"hh": 1, "h": 2, "": 4}


@dataclass
class _Caller:
    """One thread's view of memory, by generic address."""

    machine: Machine
    thread: Group
    site: Site

    def rest(self, address: int) -> Bytes:
        """The bytes from `address` to the end of their array or space."""
        machine, (segment, offset) = self.machine, divmod(address, 1 << SEGMENT_BITS)
        if segment == WINDOWS["local"] >> SEGMENT_BITS:
            return machine.local[0, self.thread.first, offset:]
        if segment == WINDOWS["const"] >> SEGMENT_BITS:
            return machine.spaces.constants["const"][offset:]
        buffer = find_buffer(machine, address, self.thread, self.site)
        return buffer.data[address - buffer.base : buffer.lead + buffer.memory.extent.size]

    def integer(self, address: int, size: int = 8, signed: bool = False) -> int:
        poison, (segment, offset) = self.machine.poison, divmod(address, 1 << SEGMENT_BITS)
        if poison and segment == WINDOWS["local"] >> SEGMENT_BITS:
            marks = poison.twin(self.machine.local)[0, self.thread.first, offset : offset + size]
            poison.require_clean(marks, PRINTED, self.site)
        return int.from_bytes(self.rest(address)[:size].tobytes(), "little", signed=signed)

    def text(self, address: int) -> str:
        return (
            self.rest(address)[: 1 << 16].tobytes().partition(b"\0")[0].decode(errors="replace")
            if address
            else "(null)"
        )

    def formatted(self, template: str, at: int) -> tuple[str, int]:
        """With the count of its arguments. These lie from `at` on, each aligned to its size."""
        count = 0

        def convert(match: re.Match[str]) -> str:
            nonlocal at, count
            flags, width, precision, length, letter = match.groups()
            if letter == "%":
                return "%"
            size = 8 if letter in "peEfFgGaAs" else _INTEGER_BYTES.get(length, 8)
            start = at + -at % max(size, 4)
            at, count = start + max(size, 4), count + 1
            number, style = self.integer(start, size, letter in "di"), f"%{flags}{width}"
            if letter in "cps":
                text = self.text(number) if letter == "s" else chr(number % 256) if letter == "c" else hex(number)
                return f"{style}{precision}s" % text
            if letter in "diouxX":
                return f"{style}{precision}{letter}" % number
            real = float(np.uint64(number).view(np.float64))
            if letter in "aA":
                return f"{style}s" % re.sub(r"\.?0*p", "p", real.hex())
            return f"{style}{precision}{letter}" % real

        return _CONVERSION.sub(convert, template), count


def _arguments(decoder: Decoder, count: int) -> list[int]:
    """The generic addresses of the result, if there is one, and the arguments."""
    addresses = [WINDOWS["local"] + one.address for one in decoder.operands if isinstance(one, Symbol)]
    if len(addresses) != count:
        raise UnsupportedError(f"it needs {count} parameter variables")
    return addresses


def _callers(machine: Machine, group: Group, site: Site) -> list[_Caller]:
    if group.blocks > 1:
        raise DivergenceError(np.arange(group.blocks))
    return [_Caller(machine, thread, site) for _, thread in group.by_value(group.ids)]


@compiles("call.vprintf")
def _print(decoder: Decoder) -> Step:
    result, template, values = _arguments(decoder, 3)

    def step(machine: Machine, group: Group) -> None:
        for caller in _callers(machine, group, decoder.site):
            text, count = caller.formatted(caller.text(caller.integer(template)), caller.integer(values))
            machine.stats.printed.append(text)
            caller.rest(result)[:4].view(np.int32)[0] = count

    return step


@compiles("call.__assertfail")
def _fail(decoder: Decoder) -> Step:
    message, file, line, _, _ = _arguments(decoder, 5)

    def step(machine: Machine, group: Group) -> None:
        caller = _callers(machine, group, decoder.site)[0]
        place = f"{caller.text(caller.integer(file))}:{caller.integer(line, 4)}"
        machine.fail(f"{place}: assertion failed: {caller.text(caller.integer(message))}", group, decoder.site)

    return step


@compiles("call")
def _external_call(decoder: Decoder) -> Step:
    raise UnsupportedError("it calls through a pointer, or a function that has no PTX")

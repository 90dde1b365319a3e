"""The host function: its arguments, its calls to the runtime, and its launches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilemlir.sim.ascend.arch import Arch
from tilemlir.sim.ascend.calls import Array, Call, Fault, dtype_named, from_bits, to_bits
from tilemlir.sim.ascend.global_memory import Buffer, GlobalMemory
from tilemlir.sim.ascend.process import Process
from tilemlir.sim.ascend.results import Launch, Pointer, Result
from tilemlir.sim.ascend.scheduler import Scheduler
from tilemlir.sim.ascend.state import Chip
from tilemlir.sim.checker import Checker, Region, span
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.labels import Labels

Argument = Array | np.generic | None


def _fits(given: np.dtype[Any], declared: str) -> bool:
    """Whether C could take a scalar of the type `given` for the type `declared`, bit for bit."""
    if declared in ("pointer", "struct"):
        return declared == "pointer" and given.kind in "iu" and given.itemsize == 8
    wanted = dtype_named(declared)
    same_class = given.kind in "iub" and (wanted.kind in "iub" or (wanted.itemsize == 2 and given == np.uint16))
    return given == wanted or (same_class and given.itemsize == wanted.itemsize)


class Host:
    def __init__(
        self, process: Process, arch: Arch, cores: int, source: str, labels: Labels, kinds: Mapping[str, str]
    ) -> None:
        self._process, self._kinds = process, kinds
        self._chip = Chip(arch, cores, source, labels, GlobalMemory())
        self._reports = Checker([], source=source, labels=labels)
        self._launches: list[Launch] = []

    def run(self, function: str, args: Sequence[Argument], names: Sequence[str], returns: np.dtype[Any]) -> Result:
        place = f"in {function}"
        try:
            self._pass_arguments(function, args, [*names, *(f"argument {i}" for i in range(len(names), len(args)))])
            while (call := self._process.next_call()).form != "leave":
                place = self._reports.where(call.site)
                call.check_limits(self._chip.arch)
                self._serve(call)
                place = f"in {function}, after {place}"
        except Fault as fault:
            raise SimulationError(f"{fault}\n  {place}") from None
        if "value" not in call:
            return Result(None, tuple(self._launches))
        declared, bits = call.fields["value"]
        if not _fits(returns, declared):
            raise SimulationError(f"{function} returns {declared}, not {returns}")
        return Result(from_bits(returns.name, bits)[0], tuple(self._launches))

    def _pass_arguments(self, function: str, args: Sequence[Argument], names: Sequence[str]) -> None:
        types = [declared for declared, _ in self._process.next_call().fields["parameters"]]
        if len(types) != len(args):
            raise SimulationError(f"{function} takes {len(types)} arguments, but was given {len(args)}")
        arrays = {index: arg for index, arg in enumerate(args) if isinstance(arg, np.ndarray)}
        addresses = iter(self._chip.memory.add_arrays(list(arrays.values()), [names[index] for index in arrays]))
        words = []
        for arg, declared, name in zip(args, types, names, strict=False):
            if isinstance(arg, np.generic) and _fits(arg.dtype, declared):
                words.append(to_bits(arg))
            elif declared == "pointer" and (arg is None or isinstance(arg, np.ndarray)):
                words.append(0 if arg is None else next(addresses))
            else:
                raise SimulationError(f"{function} takes {declared} for {name}, but was given {type(arg).__name__}")
        self._process.answer(*words)

    def _serve(self, call: Call) -> None:
        chip, process = self._chip, self._process
        match call.form:
            case "launch":
                self._launch(call)
            case "core_count":
                process.answer(chip.cores * (chip.arch.vectors_per_cube if call["vector"] else 1))
            case "allocate":
                process.answer(chip.memory.allocate(call["size"], f"the allocation of line {call.site.line}"))
            case "free":
                chip.memory.free(call["address"])
            case "memset" if call["count"]:
                buffer, region = self._reach(call["address"], call["count"])
                buffer.store(region, np.full(region.width, call["value"] & 0xFF, np.uint8))
            case "memcpy" if call["count"]:
                self._copy(call)
            case "memset" | "memcpy":
                pass
            case _:
                raise Fault(f"{call.name or 'a tensor'} belongs in a kernel, but none has been launched")

    def _reach(self, address: int, count: int) -> tuple[Buffer, Region]:
        buffer = self._chip.memory.find(address)
        region = span(address - buffer.address, count)
        if count < 0 or buffer.extent.first_outside(region) is not None:
            raise Fault(f"{count % 2**64} bytes from byte {address - buffer.address} do not lie within {buffer.name}")
        return buffer, region

    def _copy(self, call: Call) -> None:
        if call["fromHost"]:
            data = np.frombuffer(self._process.receive(call["count"]), np.uint8)
        else:
            buffer, region = self._reach(call["src"], call["count"])
            data = buffer.load(region).astype(np.uint8)
        if call["toHost"]:
            self._process.send(data.tobytes())
        else:
            buffer, region = self._reach(call["dst"], call["count"])
            buffer.store(region, data)

    def _launch(self, call: Call) -> None:
        dynamic, most = call["dynamicBytes"], self._chip.arch.most_dynamic_ub
        if most and not 0 <= dynamic <= most:
            raise Fault(f"the second value in <<<...>>> asks for {dynamic} bytes of UB, but there are {most}")
        if dynamic and not most:
            raise Fault("the second value in <<<...>>> must be 0 or nullptr: static tensors use no dynamic UB")
        if call.name not in self._kinds:
            raise Fault(f"{call.name} is launched, but is not declared __global__")
        arguments = tuple(self._describe(*argument) for argument in call.fields["arguments"])
        launch = Launch(call.name, call["blocks"], call["stream"] % 2**64, arguments)
        self._launches.append(launch)
        Scheduler(self._process, self._chip, launch, self._kinds[call.name], dynamic).run()

    def _describe(self, declared: str, bits: int) -> Pointer | np.generic | None:
        if declared == "struct":
            return np.void(0)
        if declared != "pointer":
            scalar: np.generic = from_bits(declared, bits)[0]
            return scalar
        if not self._chip.memory.near(bits):
            return np.uint64(bits % 2**64) if bits else None
        buffer = self._chip.memory.find(bits)
        return Pointer(buffer.name, bits - buffer.address - buffer.extent.first)

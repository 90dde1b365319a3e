"""What an instruction's compiler is given, and the table of those compilers.

A compiler turns one instruction into a *step*, a closure over rows that runs it for a group of threads. It must take
every modifier: one that is left over is unknown, and so an error.
"""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from tilemlir.sim.checker import Site
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.linker import RANK_SHIFT
from tilemlir.sim.ptx.operands import Address, Immediate, Instruction, Name, Negated, Operand, Register, Symbol, twin_of
from tilemlir.sim.ptx.registers import DTYPES, RegisterFile, Row, is_float, reinterpret, type_bytes

if TYPE_CHECKING:
    from tilemlir.sim.ptx.machine import Machine

Step = Callable[["Machine", Group], Group | None]
"""An instruction that may wait returns the threads that go on. The result of any other is ignored."""


class UnsupportedError(Exception):
    """The instruction being compiled is outside what the emulator runs."""


class Decoder:
    def __init__(self, instruction: Instruction, name: str, registers: RegisterFile, site: Site) -> None:
        self.name, self.operands, self.registers, self.site = name, instruction.operands, registers, site
        words = instruction.opcode[len(name) :].split(".")[1:]
        self.types = [word for word in words if word in DTYPES]
        self.modifiers = [word for word in words if word not in DTYPES]

    def twin(self) -> "Decoder | None":
        """A decoder of the operands' twins, if the registers have any."""
        if not self.registers.has_twins:
            return None
        twin = copy(self)
        twin.operands = tuple(map(twin_of, self.operands))
        return twin

    def flag(self, word: str) -> bool:
        return bool(self.option(word))

    def option(self, *words: str) -> str:
        """Take the first modifier that is one of `words`; empty if none is."""
        for word in self.modifiers:
            if word in words:
                self.modifiers.remove(word)
                return word
        return ""

    def choice(self, *words: str) -> str:
        if word := self.option(*words):
            return word
        raise UnsupportedError(f"it needs one of .{', .'.join(words)}")

    def ignore(self, *words: str) -> None:
        self.modifiers = [word for word in self.modifiers if word not in words]

    @property
    def type(self) -> str:
        if not self.types:
            raise UnsupportedError("it has no known type")
        return self.types[-1]

    def operand(self, which: int | Operand) -> Operand:
        if not isinstance(which, int):
            return which
        if which >= len(self.operands):
            raise UnsupportedError(f"it needs at least {which + 1} operands")
        return self.operands[which]

    def source(self, which: int | Operand, type_name: str = "") -> Row:
        operand, type_name = self.operand(which), type_name or self.type
        size = type_bytes(type_name)
        if isinstance(operand, Register) and operand.bits in self.registers.banks:
            row: Row = self.registers.banks[operand.bits][self.registers.rows[operand]]
            if row.itemsize < size or (operand.bits == 1) != (type_name == "pred"):
                raise UnsupportedError(f"a {operand.bits}-bit register cannot hold .{type_name}")
        elif isinstance(operand, Immediate):
            row = self.registers.constant(_pattern(operand, type_name), size)
        elif isinstance(operand, Symbol):
            window = self.registers.rank << RANK_SHIFT if operand.space == "shared" else 0
            row = self.registers.constant(window + operand.address, size)
        elif isinstance(operand, Name) and operand.text in self.registers.special and size <= 4:
            row = self.registers.special[operand.text]
        else:
            raise UnsupportedError(f"the operand {operand.text if isinstance(operand, Name) else operand} is unknown")
        return reinterpret(row, type_name)

    def sources(self, count: int, type_name: str = "") -> list[Row]:
        """The operands after the result, which must number `count`."""
        if len(self.operands) != count + 1:
            raise UnsupportedError(f"only the form with {count + 1} operands is known")
        return [self.source(index + 1, type_name) for index in range(count)]

    def result(self, which: int | Operand = 0, type_name: str = "") -> Row:
        """A row to assign to. An integer that is narrower than its register extends as its own dtype says."""
        operand, type_name = self.operand(which), type_name or self.type
        if operand == Name("_"):
            return reinterpret(np.zeros(self.registers.shape, np.uint64), type_name)
        if not isinstance(operand, Register):
            raise UnsupportedError("its result is not a register")
        if operand.bits > 8 * type_bytes(type_name) and not is_float(type_name) and type_name != "pred":
            type_name = f"b{operand.bits}"
        return self.source(operand, type_name)

    def predicate(self, which: int | Operand) -> tuple[Row, bool]:
        """A predicate's row, and whether it is negated."""
        operand = self.operand(which)
        negated = isinstance(operand, Negated)
        return self.source(operand.predicate if isinstance(operand, Negated) else operand, "pred"), negated

    def integer(self, which: int) -> int:
        operand = self.operand(which)
        if not isinstance(operand, Immediate):
            raise UnsupportedError(f"operand {which + 1} must be a constant")
        return int(operand.value)

    def address(self, which: int) -> Callable[[Group], Row]:
        """A function that gives the address of each thread of each block, as int64."""
        operand = self.operand(which)
        base, offset = (operand.base, operand.offset) if isinstance(operand, Address) else (operand, 0)
        if isinstance(base, Register) and base.bits == 32:
            short, wrapped = self.source(base, "u32"), np.uint32(offset % 2**32)
            return lambda group: (short[group.index] + wrapped).astype(np.int64)
        row = self.source(base, "s64")
        return lambda group: row[group.index] + offset


def _pattern(immediate: Immediate, type_name: str) -> int:
    if type_name == "pred":
        return int(immediate.value != 0)
    if immediate.pattern is not None and (not is_float(type_name) or immediate.value != immediate.value):
        return immediate.pattern
    if type_name in ("f16", "bf16", "f32", "f64"):
        dtype = DTYPES[type_name]
        return int(np.array(immediate.value, dtype).view(f"u{dtype.itemsize}"))
    return int(immediate.value)


def elementwise(function: Callable[..., Any], result: Row, *sources: Row) -> Step:
    """The step `result = function(*sources)`."""
    in_place = isinstance(function, np.ufunc)
    if len(sources) == 2:
        left, right = sources

        def binary(machine: "Machine", group: Group) -> None:
            index = group.index
            if in_place and group.is_view:
                function(left[index], right[index], out=result[index], casting="unsafe")
            else:
                group.put(result, function(left[index], right[index]))

        return binary

    def general(machine: "Machine", group: Group) -> None:
        index = group.index
        group.put(result, function(*[source[index] for source in sources]))

    return general


def nothing(machine: "Machine", group: Group) -> None:
    """The step of a hint."""


Compiler = Callable[[Decoder], Step]
_COMPILERS: dict[tuple[str, bool], Compiler] = {}


def compiles(*names: str, floats: bool = False) -> Callable[[Compiler], Compiler]:
    """Register a compiler for opcodes that begin with one of `names`; with `floats`, for their float forms only."""

    def register(compiler: Compiler) -> Compiler:
        _COMPILERS.update({(name, floats): compiler for name in names})
        return compiler

    return register


def compile_step(instruction: Instruction, registers: RegisterFile, site: Site) -> Step:
    words = instruction.opcode.split(".")
    floats = any(word in DTYPES and is_float(word) for word in words)
    for length in range(len(words), 0, -1):
        name = ".".join(words[:length])
        if compiler := _COMPILERS.get((name, floats)) or _COMPILERS.get((name, False)):
            decoder = Decoder(instruction, name, registers, site)
            step = compiler(decoder)
            if decoder.modifiers:
                raise UnsupportedError(f"the modifier .{decoder.modifiers[0]} is unknown")
            return step
    raise UnsupportedError("the instruction is unknown")

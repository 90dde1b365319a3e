"""Makes one flat kernel of an entry: calls are inlined, registers numbered and variables given addresses."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from tilemlir.sim.errors import SimulationError
from tilemlir.sim.ptx.operands import (
    Address,
    Immediate,
    Instruction,
    Name,
    Negated,
    Operand,
    Register,
    Symbol,
    Vector,
    literal,
    split_operands,
)
from tilemlir.sim.ptx.syntax import Function, Module, Scope, Statement, Variable

SHARED_START = 1024
"""The driver keeps the first kilobyte of a block's shared memory."""
RANK_SHIFT = 24
"""A shared address has its block's rank in the cluster from this bit up, the block's own addresses too."""
HOST_END = 1 << 52
"""Addresses below this are the host's own, which a kernel may find in memory."""
STATIC_START = HOST_END + (1 << 39)
"""Where the module's `.global` variables lie."""
_GRID_WORKSPACE = Variable("the grid's workspace", "global", "b8", 32, 8)
"""The zeros whose address a cooperative launch passes in `%envreg1` and `%envreg2`."""
_SYSTEM_CALLS = ("vprintf", "__assertfail")


@dataclass
class Kernel:
    function: Function
    code: list[Instruction] = field(default_factory=list)
    registers: Counter[int] = field(default_factory=Counter)
    """How many registers there are of each width."""
    symbols: dict[Variable, Symbol] = field(default_factory=dict)
    ends: dict[str, int] = field(default_factory=dict)
    """The first free address of each state space."""
    dynamic_start: int = SHARED_START


def _outwards(scope: Scope | None) -> Iterator[Scope]:
    while scope is not None:
        yield scope
        scope = scope.parent


def _actuals(parts: list[str]) -> list[str]:
    """The results and then the arguments of a call."""
    return [name for part in parts if part.startswith("(") for name in split_operands(part[1:-1].strip())]


class _Linker:
    def __init__(self, module: Module, entry: Function) -> None:
        self.module = module
        ends = {"param": 0, "const": 0, "local": 0, "shared": SHARED_START, "global": STATIC_START}
        self.kernel = Kernel(entry, ends=ends)
        self.registers: dict[tuple[Scope, str], Register] = {}
        self.arguments: dict[Variable, Operand] = {}
        self.calls: list[Function] = []
        self.dynamic: list[Variable] = []

    def link(self) -> Kernel:
        kernel = self.kernel
        for parameter in kernel.function.parameters:
            self.place(parameter, "param")
        # Dynamic shared memory follows the static variables, which are only known after one pass.
        self.inline(kernel.function, 0)
        alignment = max([16, *(variable.alignment for variable in self.dynamic)])
        kernel.dynamic_start = -(-kernel.ends["shared"] // alignment) * alignment
        if self.dynamic and kernel.dynamic_start != SHARED_START:
            kernel.code.clear()
            self.inline(kernel.function, 0)
        return kernel

    def place(self, variable: Variable, space: str) -> Symbol:
        kernel = self.kernel
        if variable not in kernel.symbols:
            address = -(-kernel.ends[space] // variable.alignment) * variable.alignment
            kernel.symbols[variable], kernel.ends[space] = Symbol(space, address), address + variable.size
        return kernel.symbols[variable]

    def inline(self, function: Function, call_line: int) -> None:
        if function in self.calls:
            raise SimulationError(f"the emulator does not run recursive functions, and {function.name} is one")
        self.calls.append(function)
        code = self.kernel.code
        starts: list[int] = []
        jumps: list[tuple[Instruction, list[int]]] = []
        for index, statement in enumerate(function.body):
            starts.append(len(code))
            line, base = call_line or statement.source_line, statement.opcode.split(".")[0]
            guard = self.operand(statement.guard, statement.scope) if statement.guard else None
            parts = split_operands(statement.operands)
            instruction = Instruction(statement.opcode, (), guard, statement.ptx_line, line)
            if base in ("bra", "brx"):
                instruction.operands = tuple(self.operand(part, statement.scope) for part in parts[:-1])
                jumps.append((instruction, self.targets(parts[-1], statement)))
            elif base == "ret":
                instruction.opcode = "bra"
                jumps.append((instruction, [len(function.body)]))
            elif base == "call" and (callee := self.bind_arguments(parts, statement)):
                if guard is not None:
                    instruction.opcode = "bra"
                    instruction.guard = guard.predicate if isinstance(guard, Negated) else Negated(guard)
                    jumps.append((instruction, [index + 1]))
                    code.append(instruction)
                self.inline(callee, line)
                continue
            elif base == "call" and (name := next((part for part in parts if part in _SYSTEM_CALLS), None)):
                instruction.opcode = f"call.{name}"
                instruction.operands = tuple(self.operand(actual, statement.scope) for actual in _actuals(parts))
            else:
                instruction.operands = tuple(self.operand(part, statement.scope) for part in parts)
            code.append(instruction)
        starts.append(len(code))
        for instruction, targets in jumps:
            instruction.targets = tuple(starts[target] for target in targets)
        self.calls.pop()
        if not self.calls:
            last = code[-1] if code else Instruction("", (), None, 0, 0)
            code.append(Instruction("exit", (), None, last.ptx_line, last.source_line))

    def targets(self, label: str, statement: Statement) -> list[int]:
        for scope in _outwards(statement.scope):
            if label in scope.jump_tables:
                return [self.targets(entry, statement)[0] for entry in scope.jump_tables[label]]
            if label in scope.labels:
                return [scope.labels[label]]
        raise SimulationError(f"PTX line {statement.ptx_line}: there is no label {label}")

    def bind_arguments(self, parts: list[str], statement: Statement) -> Function | None:
        """Let the callee's parameters name the caller's variables."""
        callee = self.module.functions.get(next((part for part in parts if not part.startswith("(")), ""))
        if callee is not None:
            for formal, actual in zip(callee.results + callee.parameters, _actuals(parts), strict=False):
                self.arguments[formal] = self.operand(actual, statement.scope)
        return callee

    def operand(self, text: str, scope: Scope) -> Operand:
        if register := self.registers.get((scope, text)):
            return register
        if text.startswith("{"):
            return Vector(tuple(self.operand(part.strip(), scope) for part in text[1:-1].split(",")))
        if text.startswith("["):
            place, *coordinates = split_operands(text[1:-1])
            base, offset = self.displaced(place, scope)
            vector = self.operand(coordinates[0], scope) if coordinates else None
            return Address(base, offset, vector.items if isinstance(vector, Vector) else ())
        if "|" in text:
            return Vector(tuple(self.operand(part.strip(), scope) for part in text.split("|")))
        if text.startswith("!"):
            return Negated(self.operand(text[1:].strip(), scope))
        base, offset = self.displaced(text, scope)
        if isinstance(base, Symbol):
            return Symbol(base.space, base.address + offset)
        return Name(text) if offset else base

    def displaced(self, text: str, scope: Scope) -> tuple[Operand, int]:
        if number := literal(text):
            return number, 0
        name, plus, rest = text.partition("+")
        offset = literal(rest.strip()) if plus else Immediate(0)
        if offset is None:
            return Name(text), 0
        return literal(name.strip()) or self.lookup(name.strip(), scope), int(offset.value)

    def lookup(self, name: str, innermost: Scope) -> Operand:
        family = re.sub(r"\d+$", "<", name)
        for scope in _outwards(innermost):
            if bits := scope.registers.get(name) or scope.registers.get(family):
                if (scope, name) not in self.registers:
                    self.registers[scope, name] = Register(bits, self.kernel.registers[bits])
                    self.kernel.registers[bits] += 1
                return self.registers[scope, name]
            if variable := scope.variables.get(name):
                if variable.dynamic and variable.space == "shared":
                    self.dynamic.append(variable)
                    return Symbol("shared", self.kernel.dynamic_start)
                # The arguments of calls live in each thread's local memory.
                space = "local" if variable.space == "param" else variable.space
                return self.arguments.get(variable) or self.place(variable, space)
        if name in ("%envreg1", "%envreg2"):
            return Immediate(divmod(self.place(_GRID_WORKSPACE, "global").address, 2**32)[name == "%envreg2"])
        return Name(name)


def link(module: Module, entry: str) -> Kernel:
    function = module.functions.get(entry)
    if function is None or not function.is_entry:
        entries = ", ".join(name for name, other in module.functions.items() if other.is_entry)
        raise SimulationError(f"the PTX has no kernel named {entry}; it has: {entries or 'none'}")
    return _Linker(module, function).link()

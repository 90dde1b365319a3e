"""Finds the loops of a SASS listing, how often each runs, and how many instructions a warp executes in one trip.

A loop's trips are found by running the integer instructions whose operands are constants. A counter that starts at 0,
grows by 4 and is compared with 32 gives 8 trips; a bound that comes from an argument or from memory gives None.
"""

import operator
import re
from dataclasses import dataclass, field
from functools import cached_property

_INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(?:@(!?U?P\d)\s+)?([A-Z]\S*)\s*([^;]*?)\s*;", re.MULTILINE)
_WORD = 2**32
_MOST_TRIPS = 4096
_LONGEST_SPIN = 8


@dataclass(frozen=True)
class Instruction:
    guard: str
    opcode: str
    operands: tuple[str, ...]

    def matches(self, pattern: str) -> bool:
        return re.match(pattern, self.opcode) is not None

    @property
    def target(self) -> int | None:
        """The position that it branches to. Every instruction takes 16 bytes."""
        return int(self.operands[-1], 16) // 16 if self.matches(r"BRA\b") else None

    @property
    def is_conditional(self) -> bool:
        return bool(self.guard) or (self.target is not None and len(self.operands) > 1)

    @cached_property
    def written(self) -> list[str]:
        if self.matches("BRA|ST|RED|BAR|EXIT") or not self.operands:
            return []
        width = 4 if self.matches(r".*\.128|LDSM|[HIQ]MMA") else 2 if self.matches(r".*(\.64|WIDE)|CS2R") else 1
        first_is_predicate = re.fullmatch(r"U?P[\dT]", self.operands[0]) and not self.matches(r".*SETP|U?PLOP3")
        names = [name for name in self.operands[:3] if re.fullmatch(r"U?P\d", name)][: 1 + self.matches("U?IADD3")]
        if register := re.fullmatch(r"(U?R)(\d+)", self.operands[bool(first_is_predicate) and len(self.operands) > 1]):
            carries = [name for name in names if name in self.operands[:2]]
            return [f"{register[1]}{int(register[2]) + n}" for n in range(width)] + carries
        return [name for name in names if name == self.operands[0]]


@dataclass
class Loop:
    first: int
    last: int
    trips: int | None = 1
    inner: list["Loop"] = field(default_factory=list)

    def walk(self) -> list["Loop"]:
        return [self, *(loop for child in self.inner for loop in child.walk())]


def parse(listing: str) -> list[Instruction]:
    """The listing holds one kernel."""
    return [
        Instruction(guard, opcode, tuple(filter(None, re.split(r",\s*", operands.replace(".reuse", "")))))
        for _, guard, opcode, operands in _INSTRUCTION.findall(listing)
    ]


def loop_tree(code: list[Instruction]) -> Loop:
    """The root is the kernel, which runs once. Polling a barrier is no loop here, so a wait counts as one try."""
    ends: dict[int, int] = {}
    after_spin = -1
    for at, instruction in enumerate(code):
        head = instruction.target
        if head is None or head > at or instruction.matches(r"BRA\.U\.ANY"):  # that one goes through the active lanes
            continue
        body = code[head : at + 1]
        if len(body) <= _LONGEST_SPIN and (head == at or any(i.matches("SYNCS|NANOSLEEP") for i in body)):
            after_spin = at + 1
        elif not any(i.matches("EXIT|RET") and not i.guard for i in body) and (at != after_spin or instruction.guard):
            ends[head] = at  # the others return from code that ptxas has moved out of line
    enclosing = [Loop(0, len(code) - 1)]
    for first, last in sorted(ends.items()):
        while enclosing[-1].last < last:
            enclosing.pop()
        loop = Loop(first, last, _trips(code, first, last))
        enclosing[-1].inner.append(loop)
        enclosing.append(loop)
    return enclosing[0]


def executed(code: list[Instruction], loop: Loop, pattern: str = "", choose=max) -> int:
    """Instructions that match, on the longest way through one trip. An inner loop of unknown length counts once."""
    inner = {child.first: child for child in loop.inner}
    ahead: dict[int, int] = {}  # from each position to the end of the trip, or to an exit
    for at in reversed(range(loop.first, loop.last + 1)):
        if child := inner.get(at):
            ahead[at] = executed(code, child, pattern, choose) * (child.trips or 1) + ahead.get(child.last + 1, 0)
            continue
        instruction, ways = code[at], []
        if instruction.target is not None and at < instruction.target <= loop.last:
            entered = next((c for c in loop.inner if at < c.first < instruction.target <= c.last), None)
            ways.append(ahead[entered.first if entered else instruction.target])
        if instruction.is_conditional or not (ways or instruction.matches("EXIT")):
            ways.append(ahead.get(at + 1, 0))
        ahead[at] = instruction.matches(pattern) + choose(ways, default=0)
    return ahead[loop.first]


def _trips(code: list[Instruction], first: int, last: int) -> int | None:
    body = code[first : last + 1]
    leaves = [i for i in body[:-1] if i.target is not None and i.target == last + 1 and i.guard]
    test = body[-1] if body[-1].is_conditional or not leaves else leaves[-1]
    conditions = [name for name in (test.guard, *test.operands[:-1]) if name]
    needed = {name.lstrip("!") for name in conditions}
    while more := {n.lstrip("!-~") for i in body if needed & {*i.written} for n in (i.guard, *i.operands)} - needed:
        needed |= more
    values: dict[str, int | None] = {}
    for instruction in code[:first]:
        _step(instruction, values)
    body = [i for i in body if i is test or needed & {*i.written}]
    for trip in range(1, _MOST_TRIPS):
        for instruction in body:
            _step(instruction, values)
            if instruction is test:
                held = [_value(name, values) for name in conditions]
                if None in held:
                    return None
                if all(held) != (test.target == first):
                    return trip
    return None


def _value(operand: str, values: dict[str, int | None]) -> int | None:
    if re.fullmatch(r"-?0x[0-9a-f]+", operand):
        return int(operand, 16) % _WORD
    if operand[0] in "!-~":
        value = _value(operand[1:], values)
        return None if value is None else {"!": not value, "-": -value, "~": ~value}[operand[0]] % _WORD
    return {"RZ": 0, "URZ": 0, "SRZ": 0, "PT": 1, "UPT": 1}.get(operand, values.get(operand))


def _step(instruction: Instruction, values: dict[str, int | None]) -> None:
    runs = _value(instruction.guard or "PT", values)
    if instruction.written and runs != 0:
        results = _results(instruction, [_value(operand, values) for operand in instruction.operands[1:]])
        values.update(dict.fromkeys(instruction.written))
        values.update(zip(instruction.written, (result % _WORD for result in results if runs), strict=False))


def _results(instruction: Instruction, operands: list[int | None]) -> list[int]:
    """Of its first destinations. What is not understood gives nothing."""
    name, *modes = instruction.opcode.removeprefix("U").split(".")
    if name in ("IADD3", "LEA") and "X" not in modes:
        spelt = zip(instruction.operands[1:], operands, strict=True)
        operands = [value for text, value in spelt if not re.fullmatch(r"!?U?P[\dT]", text)]
    if name == "PLOP3" and "PT" in instruction.operands[2]:
        operands = operands[:5]
    if name == "HFMA2" and instruction.operands[1:3] == ("-RZ", "RZ") and instruction.operands[3:] == ("0", "0"):
        return [0]
    if None in operands or {"HI", "X", "WIDE", "64"} & {*modes}:
        return []
    match name, operands:
        case "MOV" | "R2UR" | "CS2R", [a, *_]:
            return [a] * (1 + (name == "CS2R"))
        case "IADD3" | "VIADD" | "IADD", _:
            return [sum(operands)]
        case "IMAD", [a, b, c]:
            return [a * b + c]
        case "LEA", [a, b, shift]:
            return [(a << shift) + b]
        case "SHF", [a, shift, _] if "L" in modes:
            return [a << min(shift, 32)]
        case "SEL", [a, b, condition]:
            return [a if condition else b]
        case "PLOP3", [_, a, b, c, table]:
            return [table >> (4 * a + 2 * b + c) & 1]
        case "ISETP", [_, a, b, other, *low]:
            if "U32" not in modes:
                a, b = ((x + _WORD // 2) % _WORD for x in (a, b))
            holds = low[0] if low and a == b else getattr(operator, modes[0].lower())(a, b)
            return [holds | other if "OR" in modes else holds & other]
    return []

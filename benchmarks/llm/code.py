"""What one trip of a workload's main loop costs, read from any compiler's cubin."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks.machine_code import dump, registers_and_stack
from benchmarks.sass_loops import Instruction, Loop, executed, loop_tree, parse

UNITS = {"UTC[A-Z]+MMA": "tcgen05", "[HIQ]GMMA": "wgmma", "[HIQO]MMA": "mma.sync"}
_MMA, _BULK, _ASYNC = "|".join(UNITS), "UTMALDG|UBLKCP", "UTMALDG|UBLKCP|LDGSTS"
_WORK = rf"{_MMA}|LDTM|MUFU\.EX2"
_LOAD, _STORE = r"LDG\b|LDGSTS|LD\b", r"STG|ST\b|REDG?\b|ATOMG?\b"


@dataclass(frozen=True)
class Trip:
    instructions: int
    """Executed by one warp, on the longest way."""
    shortest: int
    is_complete: bool
    """False if the trip holds a loop of unknown length, which was counted once."""
    other_loops: tuple[int, ...]
    """One trip of each loop beside it, such as a producer's or a second pass."""
    units: tuple[str, ...]
    registers: int
    stack_bytes: int
    loads: str
    narrowest: str

    def count(self) -> str:
        return f"{self.instructions}{'' if self.is_complete else ' and a loop'}"

    def __str__(self) -> str:
        return ", ".join([self.count(), *self.units, *[f"{self.stack_bytes} bytes of stack"] * bool(self.stack_bytes)])


def read_trip(cubin: Path, trips: int | None) -> Trip:
    """`trips` is that of the source's main loop: None if it is known only in a call, and 0 if there is no loop."""
    code = parse(dump("-sass", cubin))
    kernel = loop_tree(code)
    loops = _open_loops(code, kernel) if trips is None else _fixed_loops(kernel) if trips else []

    def share(loop: Loop) -> float:
        """Of the source's trips in one of this loop's, which may have been unrolled."""
        return max(1, round(trips / loop.trips)) if trips and loop.trips else 1

    # With tcgen05 the warp that issues does little else, so the loop with the exponentials is the longer one.
    working = [loop for loop in loops if executed(code, loop, _WORK)] or loops
    main = max(working, key=lambda loop: executed(code, loop) * (loop.trips or 1), default=kernel)
    if main.trips and 8 * executed(code, main) * main.trips < executed(code, kernel) and not _units(code):
        main = kernel  # the main loop is unrolled altogether
    others = [loop for loop in loops if loop is not main and main is not kernel]
    others = [loop for loop in others if executed(code, loop, _WORK) or _is_producer(code, loop, main)]
    return Trip(
        round(executed(code, main) / share(main)),
        round(executed(code, main, choose=min) / share(main)),
        main is kernel or all(loop.trips for loop in main.walk()[1:]),
        tuple(round(executed(code, loop) / share(loop)) for loop in others),
        _units(code),
        *registers_and_stack(cubin),
        _loads(code, main, others, share(main)),
        f"{_narrowest(code, _LOAD, _BULK)}, {_narrowest(code, _STORE, 'UTMASTG|UTMAREDG|UBLKRED|UBLKCP')}",
    )


def _fixed_loops(outer: Loop) -> list[Loop]:
    """The outermost loops of fixed length, which leaves out a persistent block's."""
    return [loop for child in outer.inner for loop in ([child] if child.trips else _fixed_loops(child))]


def _open_loops(code: list[Instruction], outer: Loop) -> list[Loop]:
    """The innermost loops of unknown length. One that only copies yields to a loop that computes around it."""
    inner = [loop for child in outer.inner for loop in _open_loops(code, child)]
    computes = [bool(executed(code, loop, _WORK)) for loop in (outer, *inner)]
    return inner if outer.trips or (inner and computes[0] <= any(computes[1:])) else [outer]


def _is_producer(code: list[Instruction], loop: Loop, main: Loop) -> bool:
    """Whether it loads, in warps that never reach the main loop."""
    between = code[min(loop.last, main.last) : max(loop.first, main.first)]
    leaves = any(i.matches("EXIT|BRA") and not i.is_conditional for i in between)
    return leaves and bool(executed(code, loop, f"{_ASYNC}|{_LOAD}"))


def _units(code: list[Instruction]) -> tuple[str, ...]:
    return tuple(name for pattern, name in UNITS.items() if any(i.matches(pattern) for i in code))


def _loads(code: list[Instruction], main: Loop, others: list[Loop], share: float) -> str:
    kinds = []
    if any(_is_producer(code, loop, main) for loop in others):
        kinds.append("producer")
    if executed(code, main, _ASYNC):
        kinds.append("ahead" if _runs_ahead(code[main.first : main.last + 1]) else "waited for")
    if plain := executed(code, main, r"LDG\b|LD\b"):
        kinds.append(f"{plain / share:.3g} plain")
    return ", ".join(kinds) or "none"


def _runs_ahead(body: list[Instruction]) -> bool:
    """Whether arithmetic stands between the trip's last asynchronous copy and the next wait for every copy."""
    last = max(at for at, instruction in enumerate(body) if instruction.matches(_ASYNC))
    for instruction in body[last:] + body[:last]:
        if instruction.matches(_MMA if _units(body) else "FFMA|HFMA2|MUFU"):
            return True
        drains = instruction.matches("DEPBAR") and instruction.operands[1:2] == ("0x0",)
        if drains or (instruction.matches(r"SYNCS\.PHASECHK") and body[last].matches(_BULK)):
            return False
    return True


def _narrowest(code: list[Instruction], pattern: str, bulk: str) -> str:
    """As "2 B x64": the bytes that a thread moves, and how many such instructions the kernel has."""
    widths = Counter(_bytes(i.opcode) for i in code if i.matches(pattern) and not i.matches("LDGDEPBAR"))
    if not widths:
        return "TMA" if any(i.matches(bulk) for i in code) else "none"
    return f"{min(widths)} B x{widths[min(widths)]}"


def _bytes(opcode: str) -> int:
    if packed := re.search(r"F(16|32)x(\d)", opcode):
        return int(packed[1]) * int(packed[2]) // 8
    bits = re.search(r"\.[USF]?(8|16|64|128|256)\b", opcode)
    return int(bits[1]) // 8 if bits else 4

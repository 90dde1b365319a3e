"""Instructions and their operands, once every name is resolved."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple


class Register(NamedTuple):
    bits: int
    number: int


@dataclass(frozen=True, slots=True)
class Immediate:
    value: int | float
    pattern: int | None = None
    """The exact bits of a float that was written in hexadecimal."""


@dataclass(frozen=True, slots=True)
class Symbol:
    """The address of a variable within its state space."""

    space: str
    address: int


@dataclass(frozen=True, slots=True)
class Name:
    """A special register, the sink `_`, or something that the emulator does not know."""

    text: str


@dataclass(frozen=True, slots=True)
class Negated:
    predicate: "Operand"


@dataclass(frozen=True, slots=True)
class Vector:
    """`{a, b}`, or the pair of results `a|b`."""

    items: tuple["Operand", ...]


@dataclass(frozen=True, slots=True)
class Address:
    base: "Operand"
    offset: int = 0
    coordinates: tuple["Operand", ...] = ()


Operand = Register | Immediate | Symbol | Name | Negated | Vector | Address


@dataclass(slots=True)
class Instruction:
    opcode: str
    operands: tuple[Operand, ...]
    guard: Operand | None
    ptx_line: int
    source_line: int
    targets: tuple[int, ...] = ()


def items(operand: Operand) -> tuple[Operand, ...]:
    return operand.items if isinstance(operand, Vector) else (operand,)


def twin_of(operand: Operand) -> Operand:
    """The operand that says which bits of this one are poisoned, in a register file that has twins."""
    if isinstance(operand, Register):
        return Register(operand.bits, ~operand.number)
    if isinstance(operand, Negated):
        return twin_of(operand.predicate)
    if isinstance(operand, Vector):
        return Vector(tuple(map(twin_of, operand.items)))
    return operand if operand == Name("_") else Immediate(0)


def registers_in(*operands: Operand) -> Iterator[Register]:
    for operand in operands:
        if isinstance(operand, Register):
            yield operand
        elif isinstance(operand, Negated):
            yield from registers_in(operand.predicate)
        elif isinstance(operand, Vector):
            yield from registers_in(*operand.items)
        elif isinstance(operand, Address):
            yield from registers_in(operand.base, *operand.coordinates)


def split_operands(text: str) -> list[str]:
    return [part.strip() for part in re.findall(r"(?:\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,])+", text)]


def literal(text: str) -> Immediate | None:
    """The number that `text` spells, if it is one."""
    if text.startswith("%"):
        return None
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", text):
        (value,) = struct.unpack(">f" if len(text) == 10 else ">d", bytes.fromhex(text[2:]))
        return Immediate(value, int(text[2:], 16))
    if re.fullmatch(r"-?0[0-7]+U?", text):
        return Immediate(int(text.rstrip("U"), 8))
    if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|0[bB][01]+|0|[1-9]\d*)U?", text):
        return Immediate(int(text.rstrip("U"), 0))
    if re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", text):
        return Immediate(float(text))
    return Immediate(32) if text == "WARP_SZ" else None

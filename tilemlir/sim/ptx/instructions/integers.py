"""Integer arithmetic."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilemlir.sim.ptx.decoder import Decoder, Step, UnsupportedError, compiles, elementwise
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.registers import Row, parts, type_bytes


def _unsigned(values: Row) -> Row:
    return values.view(f"u{values.itemsize}")


def _wide_product(a: Row, b: Row) -> Any:
    return np.multiply(a, b, dtype=f"{a.dtype.kind}{2 * a.itemsize}")


def _high_product(a: Row, b: Row) -> Any:
    if a.itemsize < 8:
        return (_wide_product(a, b) >> 8 * a.itemsize).astype(a.dtype)
    x, y, low = _unsigned(a), _unsigned(b), 0xFFFFFFFF
    middle = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & low) * (y >> 32) + (middle & low) >> 32)
    return (high - y * (a < 0) - x * (b < 0)).view(a.dtype)


def _product(decoder: Decoder) -> tuple[Callable[[Row, Row], Any], str]:
    """The multiplication that the modifiers ask for, and its type."""
    part, type_name = decoder.choice("lo", "hi", "wide"), decoder.type
    if decoder.name.endswith("24"):
        shift = 16 if part == "hi" else 0
        return lambda a, b: (_wide_product(a << 8 >> 8, b << 8 >> 8) >> shift).astype(a.dtype), type_name
    if part == "wide":
        return _wide_product, f"{type_name[0]}{16 * type_bytes(type_name)}"
    return (np.multiply if part == "lo" else _high_product), type_name


def _with_carry(decoder: Decoder, first: Callable[[Group], Row], second: Row, subtract: bool) -> Step:
    result, carry = decoder.result(), decoder.registers.carry
    reads, writes = decoder.name.endswith("c"), decoder.flag("cc")

    def step(machine: Machine, group: Group) -> None:
        a, b = _unsigned(first(group)), _unsigned(second[group.index])
        incoming = carry[group.index] & reads
        partial = a - b if subtract else a + b
        total = partial - incoming if subtract else partial + incoming
        if writes:
            group.put(carry, (a < b) | (partial < incoming) if subtract else (partial < a) | (total < partial))
        group.put(result, total)

    return step


@compiles("add", "sub", "addc", "subc")
def _add(decoder: Decoder) -> Step:
    a, b = decoder.sources(2)
    subtract = decoder.name.startswith("sub")
    if decoder.name.endswith("c") or "cc" in decoder.modifiers:
        return _with_carry(decoder, lambda group: a[group.index], b, subtract)
    function = np.subtract if subtract else np.add
    if decoder.flag("sat"):
        return elementwise(lambda a, b: function(a, b, dtype="i8").clip(-(2**31), 2**31 - 1), decoder.result(), a, b)
    return elementwise(function, decoder.result(), a, b)


@compiles("mul", "mul24")
def _multiply(decoder: Decoder) -> Step:
    product, type_name = _product(decoder)
    return elementwise(product, decoder.result(0, type_name), *decoder.sources(2))


@compiles("mad", "madc", "mad24")
def _multiply_add(decoder: Decoder) -> Step:
    product, type_name = _product(decoder)
    a, b, c = decoder.source(1), decoder.source(2), decoder.source(3, type_name)
    if decoder.name == "madc" or "cc" in decoder.modifiers:
        return _with_carry(decoder, lambda group: product(a[group.index], b[group.index]), c, False)
    return elementwise(lambda a, b, c: product(a, b) + c, decoder.result(0, type_name), a, b, c)


# Division by zero gives an unspecified value and no fault, so compilers may hoist a division above its guard.
def _divide(a: Row, b: Row) -> Any:
    return np.where(b == 0, ~b, (a - np.fmod(a, b)) // b)


def _remainder(a: Row, b: Row) -> Any:
    return np.where(b == 0, ~b, np.fmod(a, b))


_SIMPLE: dict[str, tuple[int, Callable[..., Any]]] = {
    "div": (2, _divide),
    "rem": (2, _remainder),
    "abs": (1, np.abs),
    "neg": (1, np.negative),
    "min": (2, np.minimum),
    "max": (2, np.maximum),
    "sad": (3, lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c),
}


@compiles(*_SIMPLE)
def _simple(decoder: Decoder) -> Step:
    count, function = _SIMPLE[decoder.name]
    if decoder.name in ("min", "max") and decoder.flag("relu"):
        return elementwise(lambda a, b: np.maximum(function(a, b), 0), decoder.result(), *decoder.sources(2))
    return elementwise(function, decoder.result(), *decoder.sources(count))


@compiles("dp4a", "dp2a")
def _dot_product(decoder: Decoder) -> Step:
    if len(decoder.types) != 2:
        raise UnsupportedError("it needs two types")
    left, right = ("i" if name[0] == "s" else "u" for name in decoder.types)
    count = int(decoder.name[2])
    skip = 2 if count == 2 and decoder.choice("lo", "hi") == "hi" else 0

    def dot(a: Row, b: Row, c: Row) -> Any:
        x = parts(a, f"{left}{4 // count}").astype(np.int64)
        return (x * parts(b, f"{right}1")[..., skip : skip + count]).sum(-1) + c

    return elementwise(dot, decoder.result(), *decoder.sources(3))

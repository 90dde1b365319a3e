"""Logic, shifts and bit fields."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilemlir.sim.ptx.decoder import Decoder, Step, compiles, elementwise
from tilemlir.sim.ptx.operands import Immediate
from tilemlir.sim.ptx.registers import Row, parts

_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def _unpack(values: Row) -> Row:
    """A row of bits for each value, the lowest first."""
    return np.unpackbits(parts(values, np.uint8), -1, bitorder="little")


def _bit_length(values: Row) -> Any:
    return (_unpack(values) * np.arange(1, 8 * values.itemsize + 1)).max(-1)


def _low_mask(count: Row) -> Any:
    # NumPy defines shifts by the width or more: they give zero, or the sign.
    return (np.uint64(1) << count.astype(np.uint64)) - np.uint64(1)


def _concatenate(low: Row, high: Row) -> Any:
    return high.astype(np.uint64) << 32 | low


@compiles(*_LOGIC)
def _logic(decoder: Decoder) -> Step:
    return elementwise(_LOGIC[decoder.name], decoder.result(), *decoder.sources(2))


_UNARY: dict[str, Callable[[Row], Any]] = {
    "not": np.invert,
    "cnot": np.logical_not,
    "popc": lambda a: _unpack(a).sum(-1),
    "clz": lambda a: 8 * a.itemsize - _bit_length(a),
    "brev": lambda a: np.ascontiguousarray(np.packbits(_unpack(a)[..., ::-1], -1, "little")).view(a.dtype)[..., 0],
}


@compiles(*_UNARY)
def _unary(decoder: Decoder) -> Step:
    result = decoder.result(0, "u32" if decoder.name in ("popc", "clz") else "")
    return elementwise(_UNARY[decoder.name], result, *decoder.sources(1))


@compiles("lop3")
def _three_way_logic(decoder: Decoder) -> Step:
    table = decoder.integer(4)

    def apply(a: Row, b: Row, c: Row) -> Row:
        result = np.zeros_like(a)
        for case in range(8):
            if table >> case & 1:
                result |= (a if case & 4 else ~a) & (b if case & 2 else ~b) & (c if case & 1 else ~c)
        return result

    return elementwise(apply, decoder.result(), *decoder.sources(4)[:3])


@compiles("shl", "shr")
def _shift(decoder: Decoder) -> Step:
    shift = np.left_shift if decoder.name == "shl" else np.right_shift
    value, amount = decoder.source(1), decoder.source(2, "u32")
    if isinstance(decoder.operand(2), Immediate):
        amount = decoder.source(Immediate(min(decoder.integer(2) % 2**32, 64)))
    if value.dtype == amount.dtype:
        return elementwise(shift, decoder.result(), value, amount)
    return elementwise(lambda a, n: shift(a, np.minimum(n, 64).astype(a.dtype)), decoder.result(), value, amount)


@compiles("shf")
def _funnel_shift(decoder: Decoder) -> Step:
    left, clamp = decoder.choice("l", "r") == "l", decoder.choice("clamp", "wrap") == "clamp"

    def shift(low: Row, high: Row, amount: Row) -> Any:
        amount = np.minimum(amount, 32) if clamp else amount & 31
        return _concatenate(low, high) >> (32 - amount if left else amount)

    return elementwise(shift, decoder.result(), *decoder.sources(3))


@compiles("bfind")
def _find_top_bit(decoder: Decoder) -> Step:
    as_shift = decoder.flag("shiftamt")

    def find(a: Row) -> Any:
        length = _bit_length(np.where(a < 0, ~a, a))
        return np.where(length == 0, -1, 8 * a.itemsize - length if as_shift else length - 1)

    return elementwise(find, decoder.result(0, "u32"), *decoder.sources(1))


@compiles("bfe")
def _extract_field(decoder: Decoder) -> Step:
    def extract(a: Row, start: Row, length: Row) -> Any:
        start, length = start & 255, np.minimum(length & 255, 8 * a.itemsize)
        spare = (8 * a.itemsize - length).astype(a.dtype)
        return a >> start.astype(a.dtype) << spare >> spare

    return elementwise(extract, decoder.result(), decoder.source(1), decoder.source(2, "u32"), decoder.source(3, "u32"))


@compiles("bfi")
def _insert_field(decoder: Decoder) -> Step:
    def insert(field: Row, base: Row, start: Row, length: Row) -> Any:
        mask = _low_mask(length & 255) << (start & 255)
        return base & ~mask | field << (start & 255) & mask

    counts = decoder.source(3, "u32"), decoder.source(4, "u32")
    return elementwise(insert, decoder.result(), decoder.source(1), decoder.source(2), *counts)


@compiles("szext", "bmsk")
def _masks(decoder: Decoder) -> Step:
    clamp = decoder.choice("clamp", "wrap") == "clamp"

    def limit(count: Row) -> Any:
        return np.minimum(count, 32) if clamp else count & 31

    def extend(a: Row, count: Row) -> Any:
        spare = (32 - limit(count)).astype(a.dtype)
        return a << spare >> spare

    function = extend if decoder.name == "szext" else lambda start, count: _low_mask(limit(count)) << limit(start)
    return elementwise(function, decoder.result(), decoder.source(1), decoder.source(2, "u32"))


_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@compiles("prmt")
def _permute(decoder: Decoder) -> Step:
    mode = decoder.option(*_PERMUTE_MODES)

    def permute(low: Row, high: Row, selector: Row) -> Any:
        if mode:
            selector = np.array(_PERMUTE_MODES[mode], np.uint32)[selector & 3]
        both, result = _concatenate(low, high), np.empty((*low.shape, 4), np.int8)
        for place in range(4):
            nibble = selector >> 4 * place
            chosen = (both >> (nibble & 7) * 8).astype(np.int8)
            result[..., place] = np.where(nibble & 8, chosen >> 7, chosen)
        return result.view(np.uint32)[..., 0]

    def permute_by_constant(low: Row, high: Row) -> Any:
        result = np.empty((*low.shape, 4), np.int8)
        for place in range(4):
            nibble = constant >> 4 * place
            chosen = parts(high if nibble & 4 else low, np.int8)[..., nibble & 3]
            result[..., place] = chosen >> 7 if nibble & 8 else chosen
        return result.view(np.uint32)[..., 0]

    if not mode and isinstance(decoder.operand(3), Immediate):
        constant = decoder.integer(3)
        return elementwise(permute_by_constant, decoder.result(), *decoder.sources(3)[:2])
    return elementwise(permute, decoder.result(), *decoder.sources(3))

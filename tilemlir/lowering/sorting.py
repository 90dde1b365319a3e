"""For `tile.sort`: the order of elements, and the steps of a bitonic network.

In each step, position `i` meets position `i ^ mask`, and the lower of the two takes the element that comes first.
The masks for up to 8 elements are

    1;   3, 1;   7, 2, 1

The first step of a round mirrors two sorted runs onto each other, so that every pair sorts the same way. Elements
past the end would therefore never move, and a line of any length needs no padding: their pairs are left out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, bf16, f16, f32, f64, i32
from xdsl.ir import Attribute, SSAValue

from tilemlir.dialects.tile import SortOp, bytes_of
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.ir.builder import Builder, Int, is_float

# The bits of the largest float that is no NaN.
_LARGEST: dict[Attribute, int] = {
    f8E4M3FN: 0x7E,
    f8E5M2: 0x7C,
    f16: 0x7C00,
    bf16: 0x7F80,
    f32: 0x7F80 << 16,
    f64: 0x7FF0 << 48,
}


def key_of(b: Builder, op: SortOp, element: SSAValue) -> Int:
    """An i32 or an i64 that is less for an element that comes earlier. The zeros tie, and so do all NaNs."""
    type, bits = element.type, 8 * bytes_of(element.type)
    if is_float(type):
        element = b.pure(arith.BitcastOp(element, IntegerType(bits)))
    key = b.wrap(element).to(i32) if bits < 32 else b.wrap(element)
    if is_float(type):
        magnitude, nan = key & 2 ** (bits - 1) - 1, _LARGEST[type] + 1
        signed = b.select(key < 0, (0 - magnitude).value, magnitude.value)
        key = b.wrap(b.select(magnitude < nan, signed, b.constant(nan, key.type)))
    elif op.unsigned:
        key ^= -(2 ** (bits - 1))
    return key ^ -1 if op.descending else key


def precedes(one: Sequence[Int], other: Sequence[Int]) -> Int:
    """Compares word by word. The last word is the position in the source, which makes the sort stable."""
    less = one[0] < other[0]
    return less if len(one) == 1 else less | one[0].eq(other[0]) & precedes(one[1:], other[1:])


@contextmanager
def each_step(b: Builder, length: int) -> Iterator[tuple[Int, Int]]:
    """Opens the loops over the network's steps. It gives the mask, and the mask's highest bit."""
    with b.loop((length - 1).bit_length(), "round") as round, b.loop(round + 1, "step") as step:
        bit = b.wrap(b.pure(arith.ShLIOp(b.constant(1, i32), (round - step).value))).named("bit")
        yield b.wrap(b.select(step.eq(0), (bit * 2 - 1).value, bit.value)).named("mask"), bit

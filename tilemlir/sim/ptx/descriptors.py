"""Matrix descriptors: where the operand of a wgmma or a `tcgen05.mma` lies in shared memory."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Region, scattered
from tilemlir.sim.ptx.linker import SHARED_START
from tilemlir.sim.ptx.tensormap import swizzled


class DescriptorError(Exception):
    """A descriptor breaks a rule of the ISA, or asks for something that is not modelled."""


@lru_cache(maxsize=1024)
def operand_chunks(
    descriptor: int, width: int, rows: int, element: int, k_major: bool, wide_atoms: bool = False
) -> tuple[NDArray[np.int64], Region]:
    """Where an operand's 16-byte chunks lie: by row and half of K, or if MN-major, by k and run of rows.

    `width` is the swizzle's. With `wide_atoms` it moves 32 bytes at a time, and repeats after four rows.
    """
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    if k_major:
        row, half = np.ogrid[:rows, :2]
        offsets = row // 8 * stride + row % 8 * (width or 16) + half * (16 if width else leading)
    else:
        k, byte, period = np.arange(32 // element)[:, None], np.arange(0, element * rows, 16), 4 if wide_atoms else 8
        if width:
            offsets = byte // width * leading + byte % width + k % period * width + k // period * stride
        else:
            offsets = byte // 16 * stride + k % 8 * 16 + k // 8 * leading
    addresses = start + offsets
    offsets = (addresses ^ (addresses >> 2 & 0x60) if wide_atoms else swizzled(addresses, width)) - SHARED_START
    return offsets >> 4, scattered(offsets, 16)


_TCGEN05_SWIZZLES = {0: 0, 1: 128, 2: 128, 4: 64, 6: 32}


def tcgen05_swizzle(descriptor: int, element: int, k_major: bool) -> tuple[int, bool]:
    """The swizzle's width, and whether its atoms have 32 bytes."""
    code = descriptor >> 61
    if descriptor >> 46 & 7 != 1:
        raise DescriptorError(f"bits 46 to 48 must be 1, not {descriptor >> 46 & 7}")
    if code not in _TCGEN05_SWIZZLES:
        raise DescriptorError(f"the swizzle mode in bits 61 to 63 must be 0, 1, 2, 4 or 6, not {code}")
    if descriptor & 0x1FF00000C000C000:
        raise DescriptorError("bits 14, 15, 30, 31 and 52 to 60 must be 0")
    if code and descriptor >> 49 & 7:
        raise DescriptorError("a base offset is not modelled")
    if (code == 1) != (element == 4 and not k_major):
        raise DescriptorError("an MN-major tf32 operand, and no other, takes the swizzle with 32-byte atoms (mode 1)")
    return _TCGEN05_SWIZZLES[code], code == 1


_OPERAND_TYPES = {
    "f16": {0: "f16", 1: "bf16"},
    "tf32": {2: "tf32"},
    "f8f6f4": {0: "e4m3", 1: "e5m2"},
    "i8": {0: "u8", 1: "s8"},
}
KINDS = tuple(_OPERAND_TYPES)


@dataclass(frozen=True)
class Multiplication:
    """What the instruction descriptor of a `tcgen05.mma` says. The pairs are for A and B."""

    m: int
    n: int
    types: tuple[str, str]
    k_major: tuple[bool, bool]
    negates: bool
    saturates: bool


@lru_cache(maxsize=256)
def multiplication(descriptor: int, kind: str) -> Multiplication:
    def field(first: int, bits: int = 1) -> int:
        return descriptor >> first & (1 << bits) - 1

    integer, known = kind == "i8", _OPERAND_TYPES[kind]
    m, n, k_major = 16 * field(24, 5), 8 * field(17, 6), (not field(15), not field(16))
    if field(2):
        raise DescriptorError("a sparse A is not modelled")
    if unused := descriptor & (0xE0800040 | (0x6000 if integer else 0x8)):
        raise DescriptorError(f"bit {unused.bit_length() - 1} must be 0 for .kind::{kind}")
    if field(4, 2) != 1 + integer:
        wanted = "2 (s32)" if integer else "1 (f32); f16 accumulators are not modelled"
        raise DescriptorError(f"D has the type {field(4, 2)}, and needs {wanted}")
    for name, code in (("A", field(7, 3)), ("B", field(10, 3))):
        if code not in known:
            choices = " or ".join(f"{number} ({type_name})" for number, type_name in known.items())
            raise DescriptorError(f"{name} has the type {code}, and .kind::{kind} is known for {choices}")
    types = known[field(7, 3)], known[field(10, 3)]
    if kind == "f16" and types[0] != types[1]:
        raise DescriptorError(f"A is {types[0]} and B is {types[1]}, and they must agree")
    if m not in (64, 128):
        raise DescriptorError(f"M must be 64 or 128, not {m}")
    step = 16 if (integer and n > 32) or (kind in ("i8", "f8f6f4") and not k_major[1]) else 8
    if not step <= n <= 256 or n % step:
        raise DescriptorError(f"N must be a multiple of {step} from {step} to 256, not {n}")
    return Multiplication(m, n, types, k_major, field(13) != field(14), bool(field(3)))

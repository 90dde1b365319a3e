"""Matrix descriptors: where the operand of a wgmma or a `tcgen05.mma` lies in shared memory."""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.checker import Region, scattered
from tilemlir.sim.ptx.linker import SHARED_START
from tilemlir.sim.ptx.registers import DTYPES
from tilemlir.sim.ptx.tensormap import swizzled


class DescriptorError(Exception):
    """A descriptor breaks a rule of the ISA, or asks for something that is not modelled."""


@lru_cache(maxsize=1024)
def operand_chunks(
    descriptor: int, width: int, rows: int, element: int, k_major: bool, wide_atoms: bool = False, size: int = 32
) -> tuple[NDArray[np.int64], Region]:
    """Where an operand's 16-byte chunks lie: by row and half of K, or if MN-major, by k and run of rows.

    `width` is the swizzle's. With `wide_atoms` it moves 32 bytes at a time, and repeats after four rows.
    `size` is how many of a K-major row's 32 bytes are read.
    """
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    if k_major:
        row, half = np.ogrid[:rows, : size // 16]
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


_MIXED_TYPES = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
_OPERAND_TYPES = {
    "f16": {0: "f16", 1: "bf16"},
    "tf32": {2: "tf32"},
    "f8f6f4": _MIXED_TYPES,
    "mxf8f6f4": _MIXED_TYPES,
    "mxf4": {1: "e2m1"},
    "mxf4nvf4": {1: "e2m1"},
    "i8": {0: "u8", 1: "s8"},
}
KINDS = tuple(_OPERAND_TYPES)
NARROW_BITS = {"e2m3": 6, "e3m2": 6, "e2m1": 4}


@dataclass(frozen=True)
class Scaling:
    """A row of A or B has `count` scale factors, which lie in a word of tensor memory from the byte of its id on."""

    count: int
    type: str
    ids: tuple[int, int]


@dataclass(frozen=True)
class Multiplication:
    """What the instruction descriptor of a `tcgen05.mma` says. The pairs are for A and B."""

    m: int
    n: int
    types: tuple[str, str]
    k_major: tuple[bool, bool]
    negates: bool
    saturates: bool
    scaling: Scaling | None


def _field(descriptor: int, first: int, bits: int = 1) -> int:
    return descriptor >> first & (1 << bits) - 1


def _scaling(descriptor: int, kind: str, count: int) -> Scaling:
    ids, exponents = (_field(descriptor, 29, 2), _field(descriptor, 4, 2)), _field(descriptor, 23)
    if not exponents and count != 4:
        raise DescriptorError(
            f"bit 23 asks for ue4m3 scale factors, and .kind::{kind} with {count} of them takes ue8m0"
        )
    for name, number in zip("AB", ids, strict=True):
        if number % count:
            raise DescriptorError(f"the id of {name}'s scale factors must be a multiple of {count}, not {number}")
    return Scaling(count, "ue8m0" if exponents else "ue4m3", ids)


@lru_cache(maxsize=256)
def multiplication(descriptor: int, kind: str, blocks: int, scales: int) -> Multiplication:
    """For an instruction that works in so many `blocks`, with so many `scales` for each row, or none."""
    field, integer, known = partial(_field, descriptor), kind == "i8", _OPERAND_TYPES[kind]
    m, n, k_major = 16 * field(24, 5), 8 * field(17, 6), (not field(15), not field(16))
    if field(2):
        raise DescriptorError("a sparse A is not modelled")
    if unused := descriptor & (0x8700004B if scales else 0xE0806040 if integer else 0xE0800048):
        raise DescriptorError(f"bit {unused.bit_length() - 1} must be 0 for .kind::{kind}")
    if not scales and field(4, 2) != 1 + integer:
        wanted = "2 (s32)" if integer else "1 (f32); f16 accumulators are not modelled"
        raise DescriptorError(f"D has the type {field(4, 2)}, and needs {wanted}")
    for name, code, plain in (("A", field(7, 3), k_major[0]), ("B", field(10, 3), k_major[1])):
        if code not in known:
            choices = " or ".join(f"{number} ({type_name})" for number, type_name in known.items())
            raise DescriptorError(f"{name} has the type {code}, and .kind::{kind} is known for {choices}")
        if known[code] in NARROW_BITS and not plain:
            raise DescriptorError(f"{name} is {known[code]}, which must be K-major")
    types = known[field(7, 3)], known[field(10, 3)]
    if kind == "f16" and types[0] != types[1]:
        raise DescriptorError(f"A is {types[0]} and B is {types[1]}, and they must agree")
    if scales and blocks == 2 and m == 128:
        raise DescriptorError("block scaling with M = 128 in a pair is not modelled")
    if m not in (heights := [128 * blocks] if scales else [64 * blocks, 128 * blocks]):
        raise DescriptorError(f"M must be {' or '.join(map(str, heights))}, not {m}")
    coarse = (integer and (n > 32 or blocks == 2)) or (DTYPES[types[1]].itemsize == 1 and not k_major[1])
    step = blocks * (16 if coarse else 8)
    if not step <= n <= 256 or n % step:
        raise DescriptorError(f"N must be a multiple of {step} from {step} to 256, not {n}")
    scaling = _scaling(descriptor, kind, scales) if scales else None
    return Multiplication(m, n, types, k_major, field(13) != field(14), bool(field(3)), scaling)

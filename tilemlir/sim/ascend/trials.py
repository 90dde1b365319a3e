"""Follows junk through a SIMT function, whose scalar code the model cannot see into, by trying other values for it.

What changes from one run to another depends on the junk. `valid ? x : 0` gives the same in every run, and `x > 0` does
not. `x == 1234` would pass too, so with GCC one run also finds the numbers that junk is compared with, to try next.
A dependence that shows only for a value which is never tried is missed.
"""

from collections.abc import Iterator

import numpy as np

from tilemlir.sim.ascend.calls import Array

PROBE = 0x5A5A5A5A5A5A5A5A
"""Junk that simt_runtime.cpp knows again when it is compared."""
_MOST_COMPARED = 16


def _every_byte(byte: int) -> int:
    return byte * 0x0101010101010101


def usual_values(sizes: Array) -> Iterator[Array]:
    """For each run, the bits of each junk element. They cover the ends and the middle of integers and of floats."""
    signs = np.uint64(1) << (8 * sizes - 1).astype(np.uint64)
    plain = (0, 1, *map(_every_byte, (0xFF, 0x3C, 0x7B, 0xFB)))
    alike = np.array([*(np.full_like(signs, bits) for bits in plain), signs, signs - np.uint64(1)])
    yield from alike
    # Two junk values may cancel if they are the same.
    random = np.random.default_rng(0)
    for _ in range(2):
        yield random.integers(0, 2**64, sizes.size, np.uint64)
        yield alike[random.integers(0, len(alike), sizes.size), np.arange(sizes.size)]


def values_near(compared: Array) -> Array:
    """Each number that junk was compared with, or an even sample of many, and its neighbours."""
    some = np.sort(compared)[:: compared.size // _MOST_COMPARED + 1]
    return np.unique([some - np.uint64(1), some, some + np.uint64(1)])


def replace_junk(page: bytes, start: int, addresses: Array, masks: Array, data: Array) -> bytes:
    """The page at `start`, with the bits `masks` of its bytes at the sorted `addresses` taken from `data`."""
    inside = slice(*np.searchsorted(addresses, [start, start + len(page)]))
    held, offsets = np.frombuffer(page, np.uint8).copy(), addresses[inside] - start
    held[offsets] ^= (held[offsets] ^ data[inside]) & masks[inside]
    return held.tobytes()

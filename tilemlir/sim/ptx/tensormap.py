"""Tensor maps, and the swizzle that TMA and wgmma share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.errors import SimulationError
from tilemlir.sim.ptx.registers import DTYPES

_ELEMENTS = {name: DTYPES[name] for name in ("u8", "u16", "u32", "u64", "s32", "s64", "f16", "bf16", "f32", "f64")}
# The driver has no narrow signed types; a copy does not care.
_ELEMENTS |= {"s8": DTYPES["u8"], "s16": DTYPES["u16"]}
_ELEMENTS |= {f"i{bits}": _ELEMENTS[f"s{bits}"] for bits in (8, 16, 32, 64)}
_NARROW_BITS = {"16u4_align8b": 4, "16u4_align16b": 4, "16u6_align16b": 6}
_ELEMENTS |= dict.fromkeys(_NARROW_BITS, DTYPES["u8"])


def swizzled(addresses: NDArray[np.int64], width: int) -> NDArray[np.int64]:
    """Bits 7 and up of a shared address flip bits 4 and up, within rows of `width` bytes (0: no swizzle)."""
    return addresses ^ (addresses >> 3 & width - 16) if width else addresses


@dataclass(frozen=True, eq=False)
class TensorMap:
    """The arguments of `cuTensorMapEncodeTiled`, for a tensor that starts at the first element of `array`.

    `sizes` and `box` count elements, innermost first. `strides` are the bytes between neighbours on each axis but
    the innermost. `swizzle` is 0, 32, 64 or 128 bytes. Elements outside the tensor load as zero. The types whose
    names end in `align16b` are packed in global memory, and each 16 of them are padded to 16 bytes in shared memory.
    """

    array: NDArray[Any]
    dtype: str
    sizes: Sequence[int]
    strides: Sequence[int]
    box: Sequence[int]
    swizzle: int = 0

    def __post_init__(self) -> None:
        for name in ("sizes", "strides", "box"):
            object.__setattr__(self, name, tuple(map(int, getattr(self, name))))
        rank = len(self.sizes)
        if self.dtype not in _ELEMENTS:
            self._refuse(f"the element type is {self.dtype}, not one of {', '.join(_ELEMENTS)}")
        if not 1 <= rank <= 5:
            self._refuse(f"the rank is {rank}, not 1 to 5")
        if len(self.box) != rank or len(self.strides) != rank - 1:
            self._refuse(f"rank {rank} needs {rank} box sizes and {rank - 1} strides")
        if not all(1 <= size <= 2**32 for size in self.sizes):
            self._refuse(f"each size must be 1 to 2^32, and they are {self.sizes}")
        if not all(0 <= stride < 2**40 and stride % 16 == 0 for stride in self.strides):
            self._refuse(f"each stride must be a multiple of 16 below 2^40, and they are {self.strides}")
        if self.array.ctypes.data % 16:
            self._refuse(f"the base address must be a multiple of 16, and is {self.array.ctypes.data % 16} past one")
        if not all(1 <= size <= 256 for size in self.box):
            self._refuse(f"each box size must be 1 to 256, and they are {self.box}")
        if self.swizzle not in (0, 32, 64, 128):
            self._refuse(f"the swizzle is {self.swizzle}, not 0, 32, 64 or 128")
        if self.row_bytes % 16:
            self._refuse(f"a row of the box must be a multiple of 16 bytes, and is {self.row_bytes}")
        if self.swizzle and self.row_bytes > self.swizzle:
            self._refuse(f"a row of the box has {self.row_bytes} bytes, more than the swizzle's {self.swizzle}")
        if self.sizes[0] % (step := 128 if self.padded else 2 if self.bits == 4 else 1):
            self._refuse(f"the innermost size of {self.dtype} must be a multiple of {step}, and is {self.sizes[0]}")
        if self.padded and (self.box[0] != 128 or self.swizzle not in (0, 128)):
            found = f"{self.box[0]} and {self.swizzle}"
            self._refuse(f"{self.dtype} needs 128 elements in a row of the box and a swizzle of 0 or 128, not {found}")
        if self.padded and any(number % 32 for number in (self.array.ctypes.data, *self.strides)):
            self._refuse(f"{self.dtype} needs a base address and strides that are multiples of 32")

    @property
    def bits(self) -> int:
        return _NARROW_BITS.get(self.dtype, 8 * self.element.itemsize)

    @property
    def padded(self) -> bool:
        return self.dtype.endswith("align16b")

    def in_units(self, counts: Any) -> NDArray[np.int64]:
        """Sizes or coordinates, with the innermost counted in `element`s, which are bytes for the narrow types."""
        units = np.array(counts, np.int64)
        if self.bits < 8:
            units[..., 0] = units[..., 0] * self.bits // 8
        return units

    @property
    def element(self) -> np.dtype[Any]:
        return _ELEMENTS[self.dtype]

    @property
    def row_bytes(self) -> int:
        """In shared memory."""
        return self.box[0] if self.padded else -(-self.box[0] * self.bits // 8)

    @staticmethod
    def _refuse(rule: str) -> NoReturn:
        raise SimulationError(f"cuTensorMapEncodeTiled would refuse this tensor map: {rule}")

"""The registers of a wave of blocks. Every operand, constants included, is a *row*: an array by block and thread."""

from collections import Counter
from collections.abc import Mapping
from copy import copy
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.ptx.operands import Register

Row = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "pred": np.dtype(np.bool_),
    **{f"{kind}{bits}": np.dtype(f"uint{bits}") for kind in "bu" for bits in (8, 16, 32, 64)},
    **{f"s{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "tf32": np.dtype(np.float32),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "e2m3": np.dtype(ml_dtypes.float6_e2m3fn),
    "e3m2": np.dtype(ml_dtypes.float6_e3m2fn),
    "e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
    "ue8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
SMALL_FLOATS = ("e4m3", "e5m2", "e2m3", "e3m2", "e2m1", "ue8m0")
DTYPES |= {f"{name}x2": DTYPES[name] for name in ("f16", "bf16", "f32", "s16", "u16", *SMALL_FLOATS)}
"""The element type of each PTX type. The row of a packed type has a third axis."""
_PLACES = ("%ctaid", "%nctaid", "%clusterid", "%nclusterid", "%cluster_ctaid", "%cluster_nctaid")
_OF_THE_LAUNCH = ("%dynamic_smem_size", "%cluster_nctarank", "%is_explicit_cluster")


def is_float(type_name: str) -> bool:
    return type_name.startswith(("f", "bf", "tf", "e", "ue"))


def type_bytes(type_name: str) -> int:
    return DTYPES[type_name].itemsize * (2 if type_name.endswith("x2") else 1)


class RegisterFile:
    """It has room for `blocks` blocks, of which a wave uses the first."""

    def __init__(
        self, rows: Mapping[Register, int], counts: Counter[int], block: tuple[int, int, int], blocks: int, rank: int
    ) -> None:
        self.rows, self.rank = rows, rank
        self.threads = threads = block[0] * block[1] * block[2]
        self.shape = shape = (blocks, threads)
        self.banks = {
            bits: np.zeros((counts[bits], *shape), DTYPES["pred" if bits == 1 else f"b{bits}"])
            for bits in (1, 8, 16, 32, 64)
        }
        self.has_twins = False
        self.carry = np.zeros(shape, np.bool_)
        self._constants: dict[tuple[int, int], Row] = {}
        thread = np.arange(threads, dtype=np.int64)
        bit = 1 << thread % 32
        values: dict[str, Any] = {"%laneid": thread % 32, "%warpid": thread // 32, "%cluster_ctarank": rank}
        masks = {"eq": bit, "lt": bit - 1, "le": 2 * bit - 1, "gt": -2 * bit, "ge": -bit}
        values |= {f"%lanemask_{name}": mask for name, mask in masks.items()}
        for axis, size, index in zip("xyz", block, np.unravel_index(thread, block, order="F"), strict=True):
            values |= {f"%tid.{axis}": index, f"%ntid.{axis}": size}
        names = [*_OF_THE_LAUNCH, *(f"{name}.{axis}" for name in _PLACES for axis in "xyz")]
        self._by_block = {name: np.zeros((blocks, 1), np.uint32) for name in names}
        values = {name: np.asarray(value).astype(np.uint32) for name, value in values.items()} | self._by_block
        self.special = {name: np.broadcast_to(value, shape) for name, value in values.items()}

    def with_twins(self) -> "RegisterFile":
        """Other registers, each with a twin in the upper half of its bank, and the same special ones."""
        other = copy(self)
        twins = {Register(one.bits, ~one.number): row + len(self.banks[one.bits]) for one, row in self.rows.items()}
        other.rows, other.has_twins = {**self.rows, **twins}, True
        other.banks = {bits: np.zeros((2 * len(bank), *self.shape), bank.dtype) for bits, bank in self.banks.items()}
        return other

    def set_special(self, name: str, value: int | Row) -> None:
        """To one value, or to one for each block of a wave."""
        self._by_block[name][: len(value) if isinstance(value, np.ndarray) else None, 0] = value

    def set_axes(self, name: str, values: Any) -> None:
        for axis, value in zip("xyz", values, strict=True):
            self.set_special(f"{name}.{axis}", value)

    def scramble(self, blocks: int) -> None:
        """Make a register that is read before it is written a NaN, and not a lucky zero."""
        for bank in self.banks.values():
            bank[:, :blocks] = np.invert(bank.dtype.type(0))
            if self.has_twins:
                bank[len(bank) // 2 :, :blocks] = 0

    def save(self) -> list[Row]:
        """The first block's registers."""
        return [bank[..., 0, :].copy() for bank in (*self.banks.values(), self.carry)]

    def restore(self, saved: list[Row]) -> None:
        for bank, values in zip((*self.banks.values(), self.carry), saved, strict=True):
            bank[..., 0, :] = values

    def constant(self, pattern: int, size: int) -> Row:
        key = (pattern % (1 << 8 * size), size)
        if key not in self._constants:
            self._constants[key] = np.ndarray(self.shape, f"u{size}", np.array(key[0], f"u{size}"), strides=(0, 0))
        return self._constants[key]


def parts(row: Row, dtype: Any) -> Row:
    """The pieces of each element along a further axis, the lowest first, sharing its memory."""
    pieces: Row = row[..., None].view(dtype)
    return pieces


def reinterpret(row: Row, type_name: str) -> Row:
    """The low bits of each element of `row` as `type_name`, sharing its memory."""
    pieces = parts(row, DTYPES[type_name])
    return pieces[..., :2] if type_name.endswith("x2") else pieces[..., 0]

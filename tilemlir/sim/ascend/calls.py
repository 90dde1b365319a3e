"""One call of the vendor's API, as the C++ side reports it."""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.ascend.arch import Arch
from tilemlir.sim.checker import Site

Array = NDArray[Any]

PACKED = ("int4", "float4_e2m1", "float4_e1m2")
"""Types of 4 bits. The model takes a byte, with the first of its two values in the low half, as their element."""


class Fault(Exception):
    """A call breaks a rule. Whoever catches this adds the core and the line."""


@cache
def dtype_named(name: str) -> np.dtype[Any]:
    if name in ("struct", "pointer"):
        raise Fault("only numbers can be the elements of a tensor")
    if name in PACKED:
        return np.dtype(np.uint8)
    return np.dtype(getattr(ml_dtypes, name) if name.startswith(("bfloat", "float8")) else name)


def from_bits(name: str, bits: int) -> Array:
    """One element of the type `name`."""
    value: Array = np.array([bits % 2**64], np.uint64).view(dtype_named(name))[:1]
    return value


def to_bits(value: Array | np.generic) -> int:
    return int.from_bytes(value.tobytes(), "little")


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


class Tensor(NamedTuple):
    """An operand that was declared as `size` bytes at `base` (-1: no size given) and indexed to `address`."""

    role: str
    type: str
    memory: str
    base: int
    size: int
    address: int
    sub_block: int = 0
    """Which of its two vector cores a cube core means by UB."""

    @staticmethod
    def of(arch: Arch, role: str, type: str, position: int, base: int, size: int, offset: int) -> "Tensor":
        if position < 0:
            raise Fault(f"{role} is a tensor that was never given an address")
        memory = arch.positions[position]
        if memory is None:
            raise Fault(f"{role} has a TPosition that is no on-chip memory of {arch.name}")
        if abs(base + offset) >= 2**62:
            raise Fault(f"out-of-range access: {role} is indexed to byte {offset}")
        return Tensor(role, type, memory, base, size, base + offset)

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_named(self.type)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def require_type(self, allowed: Collection[str]) -> None:
        if self.type not in allowed:
            raise Fault(f"{self.role} has the type {self.type}, but must be one of {', '.join(sorted(allowed))}")


class Call:
    """`form` picks the model, `name` is what the source calls it, and fields go by the vendor's names."""

    __slots__ = ("fields", "form", "name", "site")

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.form: str = fields["form"]
        self.name: str = fields["name"]
        self.site = Site(fields["line"], self.name)

    def __contains__(self, field: str) -> bool:
        return field in self.fields

    def __getitem__(self, field: str) -> int:
        number: int = self.fields[field]
        return number

    def get(self, field: str, default: int) -> int:
        number: int = self.fields.get(field, default)
        return number

    def text(self, field: str) -> str:
        return str(self.fields[field])

    def scalar(self, field: str) -> Array:
        return from_bits(*self.fields[field])

    def tensor(self, arch: Arch, role: str) -> Tensor:
        return Tensor.of(arch, role, *self.fields[role])

    def tensors(self, arch: Arch) -> Iterator[Tensor]:
        for role, value in self.fields.items():
            if isinstance(value, list) and len(value) == 5:
                yield self.tensor(arch, role)

    def check_limits(self, arch: Arch) -> None:
        for field, (least, greatest) in arch.limits.get(self.form, {}).items():
            value = self.fields.get(field, least)
            if not least <= value <= greatest:
                raise Fault(f"{field} is {value}, outside its range of {least} to {greatest}")

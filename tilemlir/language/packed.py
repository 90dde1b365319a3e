"""Short vectors such as `T.bfloat16x2`. Each is just its lanes, and a buffer of them has more elements in a row."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, cast

from tilemlir.language import maths
from tilemlir.language.buffers import Buffer
from tilemlir.language.dtypes import dtype
from tilemlir.language.dtypes import dtype as DType
from tilemlir.language.expressions import Expr, convert, expression, is_scalar, plain
from tilemlir.language.places import refusal

_NAME = re.compile(r"((?:b?float|u?int)(?:8|16|32|64)|float8_e4m3fn|float8_e5m2|float4_e2m1fn)x(2|4|8|16|32)")


def _lanewise(function: Callable[..., Any]) -> Callable[..., Packed]:
    def apply(*values: Any) -> Packed:
        """The scalar function of that name, on each lane of short vectors such as `T.float16x2(a, b)`."""
        vectors = [value for value in values if not is_scalar(value)]
        if not vectors or not all(isinstance(each, Packed) and each.dtype == vectors[0].dtype for each in vectors):
            raise refusal("this takes vectors of one type, such as T.float16x2(a, b)")
        columns = ([value] * len(vectors[0]) if is_scalar(value) else value for value in values)
        return Packed(convert(function(*lane), vectors[0][0].dtype) for lane in zip(*columns, strict=True))

    return apply


add2, sub2, mul2 = map(_lanewise, (operator.add, operator.sub, operator.mul))
fma2, abs2 = _lanewise(maths.fma), _lanewise(maths.abs)
max2, min2 = map(_lanewise, (maths.max, maths.min))


class Packed(tuple[Expr, ...]):
    """As a tuple, it can be carried by loops and chosen by branches."""

    description = "a vector; index it to get a lane"
    __add__ = __radd__ = add2
    __mul__ = __rmul__ = mul2
    __sub__, __truediv__, __neg__ = sub2, _lanewise(operator.truediv), _lanewise(operator.neg)

    @classmethod
    def _make(cls, lanes: Iterable[Any]) -> Self:
        return cls(map(expression, lanes))

    @property
    def dtype(self) -> PackedType:
        return PackedType(f"{self[0].dtype}x{len(self)}")


class PackedType(str):
    @classmethod
    def named(cls, name: Any) -> PackedType | None:
        return cls(name) if isinstance(name, str) and _NAME.fullmatch(name) else None

    @property
    def lane(self) -> dtype:
        return dtype(self.rpartition("x")[0])

    @property
    def lanes(self) -> int:
        return int(self.rpartition("x")[2])

    def as_torch(self) -> Any:
        """PyTorch's one type of vectors is the pair of fp4."""
        if self.lane.bits * self.lanes != 8:
            raise refusal(f"PyTorch has no type for {self}; use T.{self.lane}, with {self.lanes} times the elements")
        return self.lane.as_torch()

    def __call__(self, *values: Any) -> Packed:
        """Takes each lane, one value for all of them, or another vector."""
        if len(values) == 1:
            values = values[0] if isinstance(values[0], Packed) else values * self.lanes
        if len(values) != self.lanes:
            raise refusal(f"T.{self} has {self.lanes} lanes, not {len(values)}")
        return Packed(convert(value, self.lane) for value in values)


class PackedBuffer(Buffer):
    """Vectors that are runs of `base`'s elements."""

    def __init__(
        self, make: Callable[[Sequence[Any], dtype], Buffer], shape: tuple[Any, ...], kind: PackedType
    ) -> None:
        super().__init__(shape, cast(dtype, kind))
        self.base, self._vector = make((*shape[:-1], shape[-1] * kind.lanes), kind.lane), kind
        self.root, self.scope = self.base.root, self.base.scope

    def _lanes(self, indices: Sequence[Expr]) -> list[list[Expr]]:
        self.root.name = self.root.name or self.name
        return [[*indices[:-1], indices[-1] * self._vector.lanes + lane] for lane in range(self._vector.lanes)]

    def __getitem__(self, key: Any) -> Any:
        region = self._select(key)
        return self.load(region.starts) if all(extent is None for extent in region.extents) else region

    def load(self, indices: Sequence[Expr]) -> Any:
        return Packed(map(self.base.load, self._lanes(indices)))

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        for at, lane in zip(self._lanes(indices), self._vector(value), strict=True):
            self.base.store(at, lane, add)


def Broadcast(value: Any, lanes: int) -> Packed:
    """A vector with that value in each lane."""
    return Packed([expression(value)] * lanes)


def extract_lane(vector: Any, lane: Any) -> Expr:
    """`vector[lane]`."""
    if not isinstance(vector, Packed) or not isinstance(at := plain(lane), int) or not 0 <= at < len(vector):
        raise refusal("T.extract_lane takes a vector and one of its lanes, as a Python integer from 0")
    return vector[at]


def regrouped(values: Sequence[Any], kind: dtype) -> list[Expr]:
    """The same bits as elements of another size, lowest first."""
    old, new = (dtype(f"uint{each.bits}") for each in (expression(values[0]).dtype, kind))
    bits: list[Any] = [maths.reinterpret(value, old) for value in values]
    if old.bits < new.bits:
        groups = zip(*[iter(bits)] * (new.bits // old.bits), strict=True)
        bits = [functools.reduce(operator.or_, (new(x) << at * old.bits for at, x in enumerate(g))) for g in groups]
    else:
        bits = [word >> shift for word in bits for shift in range(0, old.bits, new.bits)]
    return [maths.reinterpret(new(word), kind) for word in bits]


def reinterpret(value: Any, dtype: Any) -> Any:
    """The same bits, as another type. The arguments may come in either order, and either may be a vector."""
    if isinstance(value, str):
        value, dtype = dtype, value
    if isinstance(dtype, str) and dtype == "handle":  # only as the unused value of a T.attr
        return None
    if (packed := PackedType.named(dtype)) is None and not isinstance(value, Packed):
        return maths.reinterpret(value, dtype)
    lanes = value if isinstance(value, Packed) else [expression(value)]
    kind, count = (packed.lane, packed.lanes) if packed else (DType(dtype), 1)
    if lanes[0].dtype.bits * len(lanes) != kind.bits * count:
        raise refusal(f"T.reinterpret needs two types of one width, not {value.dtype} and {dtype}")
    return Packed(regrouped(lanes, kind)) if packed else regrouped(lanes, kind)[0]

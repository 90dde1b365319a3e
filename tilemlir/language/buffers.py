"""Tensors, tiles and variables, and what indexing them gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tilemlir.language import statements
from tilemlir.language.dtypes import dtype, stored_type
from tilemlir.language.expressions import (
    Apply,
    Constant,
    Expr,
    Named,
    Scope,
    Symbol,
    both,
    choose,
    convert,
    integer,
    plain,
)
from tilemlir.language.places import here, refusal
from tilemlir.language.polynomials import difference
from tilemlir.language.tracing import check_alive, current, in_kernel


class Variable(Symbol):
    """A scalar that can be assigned to, from `T.alloc_var`."""

    def __init__(self, kind: dtype, scope: Scope | None) -> None:
        super().__init__(None, kind, scope)
        self.reads = True

    def assign(self, value: Any, declares: bool = False) -> None:
        current().add(statements.Assign(self, convert(value, self.dtype), declares))

    def __getitem__(self, key: Any) -> Variable:
        if not isinstance(key, int) or key != 0:
            raise refusal(f"{self!r} is one scalar, so its only index is 0")
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].assign(value)


class Load(Expr):
    can_fail = True

    def __init__(self, buffer: Memory, indices: Sequence[Expr]) -> None:
        super().__init__(buffer.dtype, *indices)
        self.buffer, self.reads = buffer, True

    def __repr__(self) -> str:
        return f"{self.buffer.name}{list(self.operands)}"


class Element(Apply):
    """`A[i, j]`: a value, but also the corner of a copy, or the destination of an atomic add."""

    def __init__(self, buffer: Buffer, indices: tuple[Expr, ...]) -> None:
        super().__init__("element", buffer.dtype, buffer.load(indices))
        self.buffer, self.indices = buffer, indices

    def __repr__(self) -> str:
        return f"{self.buffer.name}{list(self.indices)}"


@dataclass(frozen=True, eq=False)
class Region:
    """A box in a buffer. An extent is a Python integer where it is known, and None where one index was given."""

    buffer: Buffer
    starts: tuple[Expr, ...]
    extents: tuple[Any, ...]
    description = "a slice"

    @property
    def dtype(self) -> dtype:
        return self.buffer.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(1 if extent is None else extent for extent in self.extents)

    @property
    def long_dims(self) -> list[int]:
        return [dim for dim, size in enumerate(self.shape) if not is_one(size)]

    def indices(self, point: Sequence[Any]) -> tuple[Expr, ...]:
        """Of the element at `point`, which has a coordinate for each of `long_dims`."""
        steps = dict(zip(self.long_dims, point, strict=True))
        return tuple(integer(start + steps.get(dim, 0), "an index") for dim, start in enumerate(self.starts))


def is_one(size: Any) -> bool:
    return isinstance(size, int) and size == 1


def spell(shape: Sequence[Any]) -> str:
    return f"({', '.join(map(repr, shape))})"


class Buffer:
    description = "a whole buffer; give it indices"
    home: Scope | None = None

    def __init__(self, shape: tuple[Any, ...], kind: dtype) -> None:
        self.shape, self.dtype = shape, kind
        self.name: str | None = None

    def __repr__(self) -> str:
        return f"{self.name or 'a buffer'} of shape {spell(self.shape)}"

    @property
    def data(self) -> Buffer:
        """For `T.Tensor(shape, dtype, A.data)`, which is a `T.reshape`."""
        return self

    @property
    def is_tile(self) -> bool:
        return True

    def holds(self, indices: Sequence[Expr]) -> Any:
        inside: Any = True
        for index, size in zip(indices, self.shape, strict=True):
            inside = both(inside, both(index >= 0, index < size))
        return inside

    def load(self, indices: Sequence[Expr]) -> Expr:
        raise NotImplementedError

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Any:
        region = self._select(key)
        return Element(self, region.starts) if all(extent is None for extent in region.extents) else region

    def __setitem__(self, key: Any, value: Any) -> None:
        from tilemlir.language.copies import copy, fill

        region = self._select(key)
        if all(extent is None for extent in region.extents):
            self.store(region.starts, value)
        elif isinstance(value, Region | Buffer):
            copy(value, region)
        else:
            fill(region, value)

    def __iter__(self) -> NoReturn:
        raise refusal(f"{self!r} cannot be iterated over; loop over its indices with T.Parallel or T.serial")

    def __bool__(self) -> NoReturn:
        raise refusal(f"{self!r} is no condition; give it indices")

    def _arithmetic(self, *other: Any) -> NoReturn:
        raise refusal(f"there is no arithmetic on all of {self!r}; compute each element in a loop over T.Parallel")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _arithmetic
    __neg__ = __matmul__ = _arithmetic

    def _select(self, key: Any) -> Region:
        keys = tuple(key) if isinstance(key, tuple | list) else (key,)
        if len(keys) != len(self.shape):
            raise refusal(f"{self!r} takes {len(self.shape)} indices, not {len(keys)}")
        starts: list[Expr] = []
        extents: list[Any] = []
        for part, size in zip(keys, self.shape, strict=True):
            if not isinstance(part, slice):
                starts.append(_position(part, size))
                extents.append(None)
                continue
            if part.step is not None and not is_one(part.step):
                raise refusal("a slice cannot have a step; copy such elements in a loop over T.Parallel")
            starts.append(_position(0 if part.start is None else part.start, size))
            extents.append(difference(size if part.stop is None else _position(part.stop, size), starts[-1]))
            if isinstance(extents[-1], int) and extents[-1] < 0:
                raise refusal(f"this slice of {self!r} ends {-extents[-1]} before it starts")
        return Region(self, tuple(starts), tuple(extents))


def _position(index: Any, size: Any) -> Expr:
    return integer(size + index if isinstance(index, int) and index < 0 else index, "an index")


class Memory(Buffer):
    """A tile, or with the space "global" a tensor. `stored` is the type that the IR keeps its elements in."""

    def __init__(self, shape: tuple[Any, ...], kind: dtype, space: str, strides: tuple[Any, ...] | None = None) -> None:
        super().__init__(shape, kind)
        self.space, self.given_strides, self.at = space, strides, here()
        self.stored = stored_type(kind, self.is_tile)
        self.halved: int | None = None
        """The dimension along which each of two vector cores has a tile of this shape, after `T.dual_copy`."""
        self.pad: float | None = None
        self.reduction: str | None = None
        """The operation of a `T.alloc_reducer`."""
        self.words = max(kind.bits // self.stored.bits, 1)
        """How many stored elements, side by side along the last dimension, make up one. The lowest comes first."""

    @property
    def is_tile(self) -> bool:
        return self.space != "global"

    @property
    def strides(self) -> tuple[Any, ...]:
        return self.given_strides or tuple(math.prod(self.shape[dim + 1 :]) for dim in range(len(self.shape)))

    def load(self, indices: Sequence[Expr]) -> Expr:
        if self.pad is None:
            return Load(self, indices)
        return convert(choose(self.holds(indices), Load(self, indices), convert(self.pad, self.dtype)), self.dtype)

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        trace = in_kernel(f"a store to {self.name}")
        check_alive(self)
        if add and not self.is_tile and (self.words > 1 or self.dtype == "bool"):
            raise refusal(f"there is no atomic add of {self.dtype}; use int32 or float32")
        trace.add(statements.Store(self, tuple(indices), convert(value, self.dtype), add))


class Reshaped(Buffer):
    """The elements of another buffer, in row-major order, under another shape."""

    def __init__(self, base: Buffer, shape: tuple[Any, ...]) -> None:
        super().__init__(shape, base.dtype)
        self.base, self.home = base, base.home

    @property
    def is_tile(self) -> bool:
        return self.base.is_tile

    def _in_base(self, indices: Sequence[Expr]) -> list[Expr]:
        """What is outside a tensor in this shape goes before the start of the other, where it is outside too."""
        first, *rest = coordinates(flat_index(indices, self.shape), self.base.shape)
        return [integer(index, "an index") for index in (choose(self.is_tile or self.holds(indices), first, -1), *rest)]

    def load(self, indices: Sequence[Expr]) -> Expr:
        return self.base.load(self._in_base(indices))

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        self.base.store(self._in_base(indices), value, add)


class Scalars(Buffer):
    """A small `T.alloc_local`: a variable for each element."""

    def __init__(self, shape: tuple[int, ...], variables: list[Variable]) -> None:
        super().__init__(shape, variables[0].dtype)
        self.home, self.name, self.variables = variables[0].scope, variables[0].name, variables

    def _position(self, indices: Sequence[Expr]) -> Any:
        at = flat_index(indices, self.shape)
        if isinstance(at, int) and not 0 <= at < len(self.variables):
            raise refusal(f"the index {list(indices)} is outside {self!r}")
        for variable in self.variables:
            variable.name = self.name
        return 0 if len(self.variables) == 1 else at

    def load(self, indices: Sequence[Expr]) -> Expr:
        at = self._position(indices)
        if isinstance(at, int):
            return self.variables[at]
        value: Expr = self.variables[0]
        for position, variable in enumerate(self.variables[1:], 1):
            value = Apply("select", self.dtype, at == position, variable, value)
        return value

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        at, value = self._position(indices), self.load(indices) + value if add else value
        if isinstance(at, int):
            self.variables[at].assign(value)
            return
        at, value = current().name(at), current().name(convert(value, self.dtype))
        for position, variable in enumerate(self.variables):
            variable.assign(Apply("select", self.dtype, at == position, value, variable))


def flat_index(indices: Sequence[Any], shape: Sequence[Any]) -> Any:
    flat: Any = 0
    for index, size in zip(indices, shape, strict=True):
        flat = flat * size + index
    return plain(flat) if isinstance(flat, Expr) else flat


def coordinates(index: Any, shape: Sequence[Any]) -> list[Any]:
    """Of the element at a row-major `index`."""
    found = []
    for size in reversed(shape[1:]):
        found.append(index % size)
        index = index // size
    return [index, *reversed(found)]


def region_of(value: Any, what: str) -> Region:
    while isinstance(value, Named):
        value = value.value
    if isinstance(value, Variable):
        value = Scalars((1,), [value])
    if isinstance(value, Buffer):
        value = Region(value, tuple(integer(0, "") for _ in value.shape), value.shape)
    elif isinstance(value, Element):
        value = Region(value.buffer, value.indices, (None,) * len(value.indices))
    if not isinstance(value, Region):
        found = "a scalar" if isinstance(value, Expr) else type(value).__name__
        raise refusal(f"{what} takes a tile, a tensor, a slice of one or an element of one, not {found}")
    check_alive(value.buffer)
    return value


def view_of(region: Region, rank: int | None = None) -> statements.View | None:
    """`region` as the tile dialect can name it, if it can, with no more leading ones than make up `rank`."""
    tile, shape = region.buffer, region.shape
    if not isinstance(tile, Memory) or not tile.is_tile or not all(isinstance(size, int) for size in shape):
        return None
    if tile.words > 1:
        return None
    at_origin = all(isinstance(start, Constant) and start.value == 0 for start in region.starts)
    if at_origin and shape == tile.shape and rank in (None, len(shape)):
        return statements.View(tile, shape)
    if rank is None:
        rank = len(shape) - min(region.long_dims, default=len(shape) - 1)
    if rank > len(shape) or not all(map(is_one, shape[:-rank])) or 0 in shape:
        return None
    return statements.View(tile, shape[-rank:], region.starts)

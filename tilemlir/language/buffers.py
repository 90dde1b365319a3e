"""Tensors, tiles and variables, and what indexing them gives."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

from tilemlir.dialects.tile.effects import AtomicOp
from tilemlir.language.dtypes import boolean, dtype
from tilemlir.language.expressions import Apply, Constant, Expr, binary, convert, plain, select
from tilemlir.language.habits import NoArray, advice_for
from tilemlir.language.places import here, refusal
from tilemlir.language.polynomials import difference, integer, position
from tilemlir.language.slots import Poison, Slot, resolved
from tilemlir.language.statements import Check, Load, Store, View, record_effect
from tilemlir.language.tracing import Scope, check_alive, current, in_kernel


class _Place(Expr):
    def __init__(self, buffer: Buffer, indices: tuple[Expr, ...]) -> None:
        super().__init__(buffer.dtype)
        self.buffer, self.indices = buffer, indices

    def __repr__(self) -> str:
        return f"{self.buffer.name}{'' if self.buffer.is_variable else list(self.indices)}"

    def _variable(self, key: Any) -> Buffer:
        if not self.buffer.is_variable or not is_one(plain(key + 1)):
            raise refusal(f"{self!r} is one scalar, so it takes no index but a variable's 0")
        return self.buffer

    def __getitem__(self, key: Any) -> Any:
        return self._variable(key)[0]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._variable(key)[0] = value

    def __iter__(self) -> NoReturn:
        raise refusal("a scalar cannot be iterated over; count up to it with T.serial")


class Element(_Place):
    """`A[i, j]`: the value that was there, but also the corner of a copy, or the destination of an atomic add."""

    def __init__(self, buffer: Buffer, indices: tuple[Expr, ...]) -> None:
        super().__init__(buffer, indices)
        self._value = buffer.load(indices)
        self.scope = self._value.scope
        self.bound_as: str | None = None
        """A "name" or a "parameter" has only the value, except where nothing but a corner can be meant."""

    def bound(self, how: str) -> Element:
        made = copy.copy(self)
        made.bound_as = "name" if self.bound_as == "name" else how
        return made

    def now(self) -> Expr:
        return self._value


class Ref(_Place):
    """A variable. As the annotation of a macro's parameter: assigning to it assigns to the caller's."""

    def __init__(self, buffer: Buffer, indices: tuple[Expr, ...], is_new: bool = False) -> None:
        super().__init__(buffer, indices)
        self.scope, self.is_new = buffer.scope, is_new
        """`is_new` lasts until it is first used. Binding a name to it then makes that name the variable."""

    def now(self) -> Element:
        self.is_new = False
        return Element(self.buffer, self.indices)

    def assign(self, value: Any) -> None:
        self.is_new = False
        self.buffer.store(self.indices, value)


def _no_arithmetic(whole: Any, *other: Any) -> NoReturn:
    what = f"all of {whole!r}" if isinstance(whole, Buffer) else "a slice"
    raise refusal(f"there is no arithmetic on {what}; compute each element in a loop over T.Parallel")


@dataclass(frozen=True, eq=False)
class Region(NoArray):
    """A box in a buffer. An extent is a Python integer where it is known, and None where one index was given."""

    buffer: Buffer
    starts: tuple[Expr, ...]
    extents: tuple[Any, ...]
    axes: tuple[int, ...] | None = None
    """The dimensions that a point's coordinates run along, if not those that are longer than 1, in order."""
    is_computed: bool = False
    """Whether the kernel computes a slice's end, even if its length is known."""
    description = "a slice"
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _no_arithmetic

    @property
    def dtype(self) -> dtype:
        return self.buffer.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(1 if extent is None else extent for extent in self.extents)

    @property
    def long_dims(self) -> list[int]:
        if self.axes is not None:
            return list(self.axes)
        return [dim for dim, size in enumerate(self.shape) if not is_one(size)]

    @property
    def lengths(self) -> list[Any]:
        return [self.shape[dim] for dim in self.long_dims]

    def indices(self, point: Sequence[Any]) -> tuple[Expr, ...]:
        """Of the element at `point`, which has a coordinate for each of `long_dims`."""
        steps = dict(zip(self.long_dims, point, strict=True))
        return tuple(start + steps.get(dim, 0) for dim, start in enumerate(self.starts))

    def load(self, point: Sequence[Any]) -> Expr:
        return self.buffer.load(self.indices(point))

    def store(self, point: Sequence[Any], value: Any, add: bool = False) -> None:
        self.buffer.store(self.indices(point), value, add)


def is_one(size: Any) -> bool:
    return isinstance(size, int) and size == 1


def spell(shape: Sequence[Any]) -> str:
    return f"({', '.join(map(repr, shape))})"


class Buffer(NoArray):
    description = "a whole buffer; give it indices, in a loop over T.Parallel"
    is_tile, is_variable = True, False
    levels: Sequence[Any] = ()
    scope: Scope | None = None
    pad: Expr | None = None
    assign_slice: ClassVar[Callable[[Region, Any], None]]

    def __init__(self, shape: tuple[Any, ...], kind: dtype) -> None:
        self.shape, self.dtype = shape, kind
        self.name: str | None = None
        self.root = self
        """The buffer that has the elements."""

    def __repr__(self) -> str:
        return f"{self.name or 'a buffer'} of shape {spell(self.shape)}"

    @property
    def data(self) -> Buffer:
        """For `T.Tensor(shape, dtype, A.data)`, which is a `T.reshape`."""
        return self

    def __deepcopy__(self, memo: Any) -> Buffer:
        return self

    def holds(self, indices: Sequence[Expr]) -> Any:
        inside: Any = True
        for index, size in zip(indices, self.shape, strict=True):
            inside = (index >= 0) & (index < size) & inside
        return inside

    def check_inside(self, indices: Sequence[Expr]) -> None:
        if plain(self.holds(indices)) is False:
            raise refusal(f"the index {list(indices)} is outside {self!r}")

    def load(self, indices: Sequence[Expr]) -> Expr:
        raise NotImplementedError

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        raise NotImplementedError

    def update(self, kind: str, indices: Sequence[Expr], value: Expr | None) -> Any:
        """An atomic of that kind, which gives the value from before. Here, only for what no other thread can see."""
        if not getattr(self.root, "is_local", True):
            raise refusal(f"T.atomic_{kind} needs elements of 16 bits or more, in the type that {self.root.name} has")
        old = self.load(indices)
        if value is not None:
            self.store(indices, value if kind in ("exchange", "store") else binary(kind, old, value))
        return old

    def __getitem__(self, key: Any) -> Any:
        region = self._select(key)
        return Element(self, region.starts) if all(extent is None for extent in region.extents) else region

    def __setitem__(self, key: Any, value: Any) -> None:
        region = self._select(key)
        if all(extent is None for extent in region.extents):
            self.store(region.starts, value)
        else:
            Buffer.assign_slice(region, value)

    def __iter__(self) -> NoReturn:
        raise refusal(f"{self!r} cannot be iterated over; loop over its indices with T.Parallel or T.serial")

    def __bool__(self) -> NoReturn:
        raise refusal(f"{self!r} is no condition; give it indices")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _no_arithmetic
    __neg__ = __pow__ = __lt__ = __le__ = __gt__ = __ge__ = _no_arithmetic

    def __matmul__(self, other: Any) -> NoReturn:
        raise refusal(f"there is no @ between tiles: {advice_for('matmul')}")

    def _select(self, key: Any) -> Region:
        keys = tuple(key) if isinstance(key, tuple | list) else (key,)
        if any(part is None for part in keys):
            raise refusal("None adds no dimension here; to broadcast, write x[i, j] - s[i] in a loop over T.Parallel")
        if len(keys) != len(self.shape):
            raise refusal(f"{self!r} takes {len(self.shape)} indices, not {len(keys)}")
        starts: list[Expr] = []
        extents: list[Any] = []
        for dim, (part, size) in enumerate(zip(keys, self.shape, strict=True)):
            if not isinstance(part, slice):
                starts.append(self._start(part, dim))
                extents.append(None)
                continue
            if part.step is not None and not is_one(plain(part.step)):
                raise refusal("a slice cannot have a step; copy such elements in a loop over T.Parallel")
            starts.append(self._start(0 if part.start is None else part.start, dim))
            stop = size if part.stop is None else size + part.stop if _is_negative(part.stop) else part.stop
            length = difference(stop, starts[-1])
            if isinstance(length, int) and length < 0 and not any(isinstance(end, Expr) for end in (part.start, stop)):
                raise refusal(f"this slice of {self!r} ends {-length} before it starts")
            extents.append(max(length, 0) if isinstance(length, int) else length)
        is_computed = any(
            isinstance(part.stop, Expr) or isinstance(part.start, Expr) for part in keys if isinstance(part, slice)
        )
        return Region(self, tuple(starts), tuple(extents), is_computed=is_computed)

    def _start(self, index: Any, dim: int) -> Expr:
        if not _is_negative(index):
            return position(index)
        if not self.is_tile:
            raise refusal(
                f"the index {index} of {self!r} could count from its end, as in Python, or lie before its start",
                f"write {self.name}.shape[{dim}] - {-index} for the first, or T.int32({index}) for the second",
            )
        return integer(self.shape[dim] + index, "an index")


def _is_negative(index: Any) -> bool:
    """Of Python's own integers. One that the kernel computes never counts from the end, even if it is known."""
    return isinstance(index, numbers.Integral) and int(index) < 0


class Memory(Buffer):
    """A tile, or with the space "global" a tensor."""

    def __init__(self, shape: tuple[Any, ...], kind: dtype, space: str, strides: tuple[Any, ...] | None = None) -> None:
        super().__init__(shape, kind)
        self.space, self.given_strides, self.at, self.is_tile = space, strides, here(), space != "global"
        self.stored = kind
        """The type that the IR keeps its elements in, which is wider for a gemm's 16-bit sum."""
        self.declared: Buffer = self
        """What the kernel sees, if these are only its bytes."""
        self.halved: int | None = None
        """The dimension along which each of two vector cores has a tile of this shape, after `T.dual_copy`."""
        self.is_local = False
        """Whether each thread has its own."""
        self.layout: Any = None
        """A `T.Fragment`, if the kernel gives one."""
        self.reduction: str | None = None
        """The operation of a `T.alloc_reducer`."""

    @property
    def strides(self) -> tuple[Any, ...]:
        return self.given_strides or tuple(math.prod(self.shape[dim + 1 :]) for dim in range(len(self.shape)))

    def elements_per_entry(self, dim: int) -> int:
        return 2 if self.declared.dtype.bits == 4 and dim == len(self.shape) - 1 else 1

    def load(self, indices: Sequence[Expr]) -> Expr:
        check_alive(self)
        value = Load(self, self.dtype, indices, current(f"a read of {self.name}").statements)
        return value if self.pad is None else select(self.holds(indices), value, self.pad)

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        trace, value = in_kernel(f"a store to {self.name}"), convert(value, self.dtype)
        check_alive(self)
        if add and self.dtype == boolean:
            raise refusal("there is no atomic add of bool; use int32")
        if add and self.is_tile and self._has_atomics and self.reduction is None:
            self.update("add", indices, value)
            return
        total = convert(self.load(indices) + value, self.dtype) if add and self.is_tile else value
        trace.add(Store(self, tuple(indices), total, add))

    @property
    def _has_atomics(self) -> bool:
        return not self.is_local and self.dtype.bits >= 16

    def update(self, kind: str, indices: Sequence[Expr], value: Expr | None) -> Any:
        check_alive(self)
        if not self._has_atomics:
            return super().update(kind, indices, value)
        values = [*indices, *([] if value is None else [value])]
        return record_effect(AtomicOp, values, self, None if kind == "store" else self.dtype, kind=kind)


class Reshaped(Buffer):
    """The elements of another buffer, in row-major order, under another shape."""

    def __init__(self, base: Buffer, shape: tuple[Any, ...]) -> None:
        super().__init__(shape, base.dtype)
        self.base, self.root, self.scope, self.is_tile = base, base.root, base.scope, base.is_tile

    def _in_base(self, indices: Sequence[Expr]) -> list[Expr]:
        """What is outside this shape goes before the start of the other, where it is outside too."""
        first, *rest = coordinates(flat_index(indices, self.shape), self.base.shape)
        return [select(self.holds(indices), first, -1), *rest]

    def load(self, indices: Sequence[Expr]) -> Expr:
        return self.base.load(self._in_base(indices))

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        self.base.store(self._in_base(indices), value, add)

    def update(self, kind: str, indices: Sequence[Expr], value: Expr | None) -> Any:
        return self.base.update(kind, self._in_base(indices), value)


class Spaced(Reshaped):
    """A tensor whose last stride is not 1. A memref's always is, so the base has one more dimension, of size 1."""

    def _in_base(self, indices: Sequence[Expr]) -> list[Expr]:
        return [*indices, integer(0, "")]


class Scalars(Buffer):
    """Variables, from `T.alloc_var` or `T.alloc_local`. Each is a slot, so it takes no memory."""

    def __init__(self, shape: tuple[int, ...], kind: dtype, start: Any, is_variable: bool = False) -> None:
        super().__init__(shape, kind)
        trace = current("a variable")
        self.scope, self.is_variable, self.levels = trace.scope, is_variable, list(trace.levels)
        self._slots = [Slot(trace, "<variable>", self._kept(start)) for _ in range(math.prod(shape))]

    def _kept(self, value: Any) -> Expr:
        """A variable is never a constant, so a `while` on one is a loop of the kernel."""
        check_alive(found := convert(value, self.dtype))
        return Apply("copy", self.dtype, found) if isinstance(found, Constant) else found

    def _slots_at(self, indices: Sequence[Expr]) -> list[tuple[Any, Slot]]:
        """Those that the indices may mean, each with the condition that they do."""
        check_alive(self)
        self.check_inside(indices)
        at = flat_index([self._within(*pair) for pair in zip(indices, self.shape, strict=True)], self.shape)
        low, high = int(max(at.low, 0)), int(min(at.high, len(self._slots) - 1))
        for slot in self._slots[low : high + 1]:
            slot.name = self.name or slot.name
        return [(plain(at == own), self._slots[own]) for own in range(low, high + 1)]

    def _within(self, index: Expr, size: int) -> Expr:
        if index.low >= 0 and index.high < size:
            return index
        checked = Apply(f"within {self.name or 'a local array'}", index.dtype, index, pinned=True)
        checked.low, checked.high = 0, size - 1
        return current().add(Check(checked)).value

    def _read(self, slot: Slot) -> Expr:
        value = resolved(slot.read())
        if isinstance(poison := getattr(value, "absent", value), Poison):
            raise poison.error(f"'{self.name or 'a variable'}'")
        return convert(value, self.dtype)

    def load(self, indices: Sequence[Expr]) -> Expr:
        value = convert(0, self.dtype)
        for is_meant, slot in self._slots_at(indices):
            value = select(is_meant, self._read(slot), value)
        return value

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        assert self.scope is not None
        if current().scope.launch is not self.scope.launch:
            raise refusal(f"'{self.name}' is assigned inside T.Kernel, so it must be allocated there")
        if (trace := current()).scope.in_parallel and not all(isinstance(at, Constant) for at in indices):
            trace.with_scratch |= set() if self.is_variable else {trace.scope.launch.at}
        value = self._kept(self.load(indices) + convert(value, self.dtype) if add else value)
        for is_meant, slot in self._slots_at(indices):
            slot.write(value if is_meant is True else select(is_meant, value, self._read(slot)))


def variable(kind: dtype, start: Any) -> Ref:
    return Ref(Scalars((1,), kind, start, is_variable=True), (integer(0, ""),), is_new=True)


def flat_index(indices: Sequence[Expr], shape: Sequence[Any]) -> Any:
    flat: Any = 0
    for index, size in zip(indices, shape, strict=True):
        flat = flat * size + index
    return flat


def coordinates(index: Any, shape: Sequence[Any]) -> list[Any]:
    """The coordinates of the element at a row-major `index`."""
    found = []
    for size in reversed(shape[1:]):
        found.append(index % size)
        index = index // size
    return [index, *reversed(found)]


def region_of(value: Any, what: str) -> Region:
    if isinstance(value, Buffer):
        value = Region(value, tuple(integer(0, "") for _ in value.shape), value.shape)
    elif isinstance(value, _Place):
        value = Region(value.buffer, value.indices, (None,) * len(value.indices))
    if not isinstance(value, Region):
        found = "a scalar" if isinstance(value, Expr) else type(value).__name__
        raise refusal(f"{what} takes a tile, a tensor, a slice of one or an element of one, not {found}")
    check_alive(value.buffer)
    return value


def view_of(region: Region, rank: int | None = None) -> View | None:
    """`region` as the tile dialect can name it, if it can, with no more leading ones than make up `rank`."""
    tile, shape = region.buffer, region.shape
    if not isinstance(tile, Memory) or not tile.is_tile or not all(isinstance(size, int) for size in shape):
        return None
    at_origin = all(isinstance(start, Constant) and start.value == 0 for start in region.starts)
    if at_origin and shape == tile.shape and rank in (None, len(shape)):
        return View(tile, shape)
    if rank is None:
        rank = len(shape) - min(region.long_dims, default=len(shape) - 1)
    if rank > len(shape) or not all(map(is_one, shape[:-rank])) or 0 in shape:
        return None
    return View(tile, shape[-rank:], region.starts)

"""How a call from Python maps to a function's arguments: which of them it allocates, and which it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from tilemlir.diagnostics import Remark, name_of
from tilemlir.ir.shapes import Shapes, with_products

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.dialects.func import FuncOp

_REMEMBERED_CALLS = 1024


@dataclass(frozen=True)
class Argument:
    """`type` is NumPy's name. A scalar has no `rank`."""

    name: str
    type: str
    rank: int | None
    is_bytes: bool = False
    """Whether the function takes its elements as uint8."""
    is_address: bool = False
    """Whether a call may give a tensor for this scalar, and means its address."""
    is_spaced: bool = False
    """Whether its last stride is not 1. The function then takes it with one more dimension, of size 1."""


@dataclass(frozen=True)
class Interface:
    name: str
    arguments: tuple[Argument, ...]
    shapes: Shapes
    returned: tuple[int, ...] = ()
    scratch: tuple[int, ...] = ()
    constants: tuple[tuple[int, str], ...] = ()
    """The position of each argument whose contents the program gives, and its bytes in hexadecimal."""

    @staticmethod
    def of(function: FuncOp) -> Interface:
        from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType

        from tilemlir.dialects.tile.elements import ELEMENT_TYPES, SCALAR_TYPES, ElementType
        from tilemlir.dialects.tile.signatures import contents_of, given_type, scratch_sizes

        arguments, shapes = [], []
        for value in function.args:
            array = value.type if isinstance(value.type, MemRefType) else None
            held = given_type(value)
            # Any other type is refused later, at its line.
            type = ElementType.of(held).numpy_name if held in (*ELEMENT_TYPES, *SCALAR_TYPES) else str(held)
            arguments.append(Argument(name_of(value), type, None if array is None else len(array.shape)))
            shapes.append(None if array is None or DYNAMIC_INDEX in array.get_shape() else array.get_shape())
        constants = tuple(
            (value.index, data.hex()) for value in function.args if (data := contents_of(value)) is not None
        )
        scratch = {value.index: sizes for value in function.args if (sizes := scratch_sizes(value))}
        return Interface(
            function.sym_name.data, tuple(arguments), with_products(shapes, scratch), (), tuple(scratch), constants
        )

    def as_data(self) -> list[Any]:
        """For JSON."""
        return [self.name, list(map(astuple, self.arguments)), self.shapes, self.returned, self.scratch, self.constants]

    @staticmethod
    def from_data(data: Sequence[Any]) -> Interface:
        name, arguments, shapes, returned, scratch, constants = data
        described = tuple(Argument(*fields) for fields in arguments)
        return Interface(
            name, described, Shapes(*shapes), tuple(returned), tuple(scratch), tuple(map(tuple, constants))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Interface.from_data, (self.as_data(),)

    @cached_property
    def passed(self) -> tuple[int, ...]:
        supplied = {*self.returned, *self.scratch, *dict(self.constants)}
        return tuple(at for at in range(len(self.arguments)) if at not in supplied)

    @cached_property
    def placed_constants(self) -> dict[object, dict[int, Any]]:
        """For each device that a call has run on, the arrays of `constants` there."""
        return {}

    @cached_property
    def is_plain(self) -> bool:
        """Whether a call's arguments are the function's."""
        return not (self.returned or self.scratch or self.constants or self.spaced)

    @cached_property
    def as_bytes(self) -> tuple[int, ...]:
        return tuple(at for at, each in enumerate(self.arguments) if each.is_bytes)

    @cached_property
    def addresses(self) -> tuple[int, ...]:
        return tuple(at for at, each in enumerate(self.arguments) if each.is_address)

    @cached_property
    def spaced(self) -> tuple[int, ...]:
        return tuple(at for at, each in enumerate(self.arguments) if each.is_spaced)

    def returning(self, out_idx: int | Sequence[int] | None) -> Interface:
        indices = () if out_idx is None else out_idx if isinstance(out_idx, tuple | list) else (out_idx,)
        if not indices:
            return self
        if self.returned:
            raise ValueError(f"out_idx: {self.name} returns its T.empty tensors, so it takes no out_idx")
        count = len(self.passed)
        for index in indices:
            if isinstance(index, bool) or not isinstance(index, int):
                raise TypeError(f"out_idx: expected an integer or a list of them, got {type(index).__name__}")
            if not -count <= index < count:
                raise ValueError(f"out_idx: {self.name} has {count} arguments, so there is none at {index}")
            if self.arguments[self.passed[index]].rank is None:
                raise ValueError(f"out_idx: the argument {self.arguments[self.passed[index]].name} is a scalar")
        positions = tuple(self.passed[index] for index in indices)
        if len(set(positions)) < len(positions):
            raise ValueError(f"out_idx: {list(indices)} names an argument twice")
        return replace(self, returned=positions)

    def check_count(self, args: Sequence[object]) -> None:
        if len(args) != len(self.passed):
            names = ", ".join(self.arguments[at].name for at in self.passed)
            results = ", ".join(self.arguments[at].name for at in self.returned)
            note = f"; it allocates and returns {results}" if results else ""
            raise TypeError(f"@{self.name}({names}) takes {len(self.passed)} arguments, got {len(args)}{note}")

    def allocate(self, args: Sequence[Any], empty: Callable[[tuple[Any, ...], str], Any]) -> dict[int, Any]:
        """Every argument but the constants, by its position."""
        self.check_count(args)
        every = dict(zip(self.passed, args, strict=True))
        for position in [at for at, value in every.items() if value is None and self.arguments[at].rank is not None]:
            every[position] = empty(self._shape_for_none(position, every), self.arguments[position].type)
        facts = [
            value if self.arguments[at].rank is None else getattr(value, "shape", None) for at, value in every.items()
        ]
        try:
            shapes = self._remembered_shapes(*facts)
        except TypeError:  # PyTorch's symbolic sizes have no hash, and an error wants the argument itself
            for position, value in every.items():
                if self.arguments[position].rank is not None and not hasattr(value, "shape"):
                    name = self.arguments[position].name
                    raise TypeError(f"argument {name}: expected a tensor, got {type(value).__name__}") from None
            shapes = self._shapes(*facts)
        for position, shape in shapes:
            every[position] = empty(shape, self.arguments[position].type)
        return every

    def _shape_for_none(self, position: int, every: Mapping[int, Any]) -> tuple[Any, ...]:
        given = {
            at: value if self.arguments[at].rank is None else value.shape
            for at, value in every.items()
            if self.arguments[at].rank in (None, getattr(value, "ndim", None))
        }
        if (shape := self.shapes.for_none(position, given)) is None:
            name = self.arguments[position].name
            raise TypeError(f"argument {name}: expected a tensor, got None, but the kernel uses it or its size")
        return shape

    @cached_property
    def _remembered_shapes(self) -> Callable[..., list[tuple[int, tuple[Any, ...]]]]:
        return lru_cache(_REMEMBERED_CALLS, typed=True)(self._shapes)

    def _shapes(self, *facts: Any) -> list[tuple[int, tuple[Any, ...]]]:
        """Of the arguments to allocate, from the shape or the value of each that is passed."""
        given, shapes = dict(zip(self.passed, facts, strict=True)), []
        for position, fact in given.items():
            name, rank = self.arguments[position].name, self.arguments[position].rank
            if rank is not None and len(fact) != rank:
                raise ValueError(f"argument {name}: expected rank {rank}, got the shape {(*fact,)}")
        for position in (*self.returned, *self.scratch):
            name, shape = self.arguments[position].name, self.shapes.of(position, given)
            if shape is None:
                raise ValueError(f"{name} cannot be allocated, since the other arguments do not give its shape")
            if any(isinstance(size, int) and size < 0 for size in shape):
                raise ValueError(f"{name} cannot be allocated with the shape {shape}")
            shapes.append((position, shape))
        return shapes

    def all_shapes(self, args: Sequence[Any]) -> Sequence[Any]:
        """The function's own arguments for a call, with shapes for all tensors but NumPy's. `args` may have shapes."""
        if self.is_plain and not self.as_bytes:
            return args
        given = [SimpleNamespace(shape=value) if isinstance(value, tuple | list) else value for value in args]
        every = self.allocate(given, lambda shape, type: SimpleNamespace(shape=shape))
        every |= {at: SimpleNamespace(shape=self.shapes.of(at, {})) for at, _ in self.constants}
        every |= {at: SimpleNamespace(shape=(*every[at].shape, 1)) for at in self.spaced}
        every |= {at: every[at].view("u1") for at in self.as_bytes if _is_numpy(every[at]) and every[at].itemsize == 1}
        kept = [each.rank is None or _is_numpy(every[at]) for at, each in enumerate(self.arguments)]
        return [every[at] if is_kept else tuple(every[at].shape) for at, is_kept in enumerate(kept)]

    def results(self, every: Mapping[int, Any]) -> Any:
        """None, one tensor, or a tuple of several."""
        found = tuple(every[position] for position in self.returned)
        return found[0] if len(found) == 1 else found or None


def _is_numpy(value: object) -> bool:
    return hasattr(value, "__array_interface__")


class Traced:
    """A program that was written in Python."""

    module: ModuleOp
    interface: Interface
    remarks: tuple[Remark, ...]
    showing: Traced | Exception | None = None
    """If it has a `breakpoint`, or prints a value of the running kernel: the program in which those show values."""

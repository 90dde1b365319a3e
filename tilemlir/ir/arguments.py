"""The signature of a function, and the checks that every way of calling it makes before anything is written."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from tilemlir.diagnostics import name_of
from tilemlir.ir.numerics import DType, Numbers, dtype_of, is_integer, round_to_float

if TYPE_CHECKING:  # a kernel from a library is called without xDSL
    from xdsl.dialects.func import FuncOp
    from xdsl.ir import BlockArgument, SSAValue

# Whether strided arrays overlap is NP-hard. Past this much work we assume that they do.
_OVERLAP_EFFORT = 10**7


@dataclass(frozen=True)
class ArrayInfo:
    """An array on the host or on a device. Strides are in bytes."""

    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    writable: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def element_strides(self) -> tuple[int, ...]:
        """Strides in elements. One that is never stepped along, and so may be anything, gets its packed value."""
        strides: list[int] = []
        packed = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            strides.append(stride // self.dtype.itemsize if size > 1 and self.size else packed)
            packed = strides[-1] * max(size, 1)
        return tuple(reversed(strides))


def describe_numpy(value: object) -> ArrayInfo:
    if not isinstance(value, np.ndarray):
        raise TypeError(f"expected a NumPy array, got {type(value).__name__}")
    return ArrayInfo(value.ctypes.data, value.dtype, value.shape, value.strides, value.flags.writeable)


@dataclass(frozen=True)
class ScalarParameter:
    name: str
    dtype: DType
    is_unsigned: bool = False

    def check(self, value: object) -> Numbers:
        """`value` in this parameter's type."""
        label = f"argument {self.name}"
        is_bool = isinstance(value, bool | np.bool_)
        if is_integer(self.dtype):
            takes_bool = self.dtype == np.bool_
            if not (takes_bool if is_bool else isinstance(value, numbers.Integral)):
                raise TypeError(f"{label}: expected {'a bool' if takes_bool else 'an integer'}, got {_kind(value)}")
            seen = np.dtype(f"u{self.dtype.itemsize}") if self.is_unsigned and not takes_bool else self.dtype
            low, high = (0, 1) if takes_bool else (np.iinfo(seen).min, np.iinfo(seen).max)
            whole: int = int(value)  # type: ignore[call-overload]
            if not low <= whole <= high:
                shown = whole if whole.bit_length() < 256 else "the value"
                raise ValueError(f"{label}: {shown} is outside the range {low} to {high}")
            return seen.type(whole).view(self.dtype)
        # NumPy does not count the floats of ml_dtypes as real numbers.
        is_real = isinstance(value, numbers.Real) or (isinstance(value, np.generic) and "float" in value.dtype.name)
        if is_bool or not is_real:
            raise TypeError(f"{label}: expected a real number, got {_kind(value)}")
        try:
            real = float(value)  # type: ignore[arg-type]
        except OverflowError:
            raise ValueError(f"{label}: the value is too large for {self.dtype}") from None
        with np.errstate(all="ignore"):
            result = round_to_float(np.float64(real), self.dtype)
        if math.isfinite(real) and not np.isfinite(result):
            raise ValueError(f"{label}: {real} is too large for {self.dtype}")
        return result


def _kind(value: object) -> str:
    return type(value).__name__


@dataclass(frozen=True)
class MemrefParameter:
    """`None` stands for `?` in `shape` and `strides`. `strides`, in elements, is itself `None` for row-major."""

    name: str
    dtype: DType
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...] | None
    written: bool

    def check(self, array: ArrayInfo) -> None:
        label = f"argument {self.name}"
        if array.dtype != self.dtype:
            raise TypeError(f"{label}: expected elements of {self.dtype}, got {array.dtype}")
        if len(array.shape) != len(self.shape):
            raise ValueError(f"{label}: expected rank {len(self.shape)}, got the shape {array.shape}")
        if any(size not in (None, actual) for size, actual in zip(self.shape, array.shape, strict=True)):
            raise ValueError(f"{label}: expected the shape {_spell(self.shape)}, got {_spell(array.shape)}")
        if self.written and not array.writable:
            raise ValueError(f"{label}: the kernel writes it, but the array is read-only")
        if array.size:
            self._check_layout(array, label)

    def _check_layout(self, array: ArrayInfo, label: str) -> None:
        width = self.dtype.itemsize
        stepped = [dimension for dimension, size in enumerate(array.shape) if size > 1]
        if array.address % width or any(array.strides[dimension] % width for dimension in stepped):
            raise ValueError(f"{label}: its elements are not aligned to their size of {width} bytes")
        packed = tuple(math.prod(array.shape[dimension + 1 :]) for dimension in range(len(array.shape)))
        wanted, actual = packed if self.strides is None else self.strides, array.element_strides
        if any(wanted[dimension] not in (None, actual[dimension]) for dimension in stepped):
            kind = "a contiguous row-major array, with " if self.strides is None else ""
            raise ValueError(f"{label}: expected {kind}strides of {_spell(wanted)} elements, got {_spell(actual)}")
        if any(stride < 0 for stride in actual):
            raise ValueError(f"{label}: strides cannot be negative, got {_spell(actual)}")
        if self.written and _overlaps_itself(array):
            raise ValueError(f"{label}: the kernel writes it, but its strides {_spell(actual)} make elements overlap")


def _spell(sizes: Sequence[int | None]) -> str:
    return f"({', '.join('?' if size is None else str(size) for size in sizes)})"


def _overlaps_itself(array: ArrayInfo) -> bool:
    steps = sorted(step for step in zip(array.element_strides, array.shape, strict=True) if step[1] > 1)
    reach, interleaved = 0, False
    for stride, size in steps:
        interleaved |= stride <= reach
        reach += stride * (size - 1)
    if not interleaved or array.size > _OVERLAP_EFFORT:
        return interleaved
    offsets = sum(np.ix_(*(np.arange(size) * stride for stride, size in steps)))
    return bool(np.unique(offsets).size < array.size)


def _share_an_element(first: ArrayInfo, second: ArrayInfo) -> bool:
    def stand_in(array: ArrayInfo) -> Any:
        """An array at the same address. NumPy only does arithmetic on it, so device memory is safe."""
        interface = {
            "version": 3,
            "data": (array.address, True),
            "typestr": f"|V{array.dtype.itemsize}",
            "shape": array.shape,
            "strides": array.strides,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    if not (first.size and second.size):
        return False
    try:
        return bool(np.shares_memory(stand_in(first), stand_in(second), _OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _may_be_written(memref: SSAValue) -> bool:
    from xdsl.traits import MemoryEffectKind, get_effects

    for use in memref.uses:
        if use.operation.name == "nvgpu_ext.tensor_map":  # it is written through its map, if at all
            if any(user.operation.name == "nvgpu_ext.tma_store" for user in use.operation.results[0].uses):
                return True
            continue
        if use.operation.name == "tile.inspect":  # its write effect only keeps it in its place
            continue
        effects = get_effects(use.operation)
        if effects is None or any(e.kind == MemoryEffectKind.WRITE and e.value in (memref, None) for e in effects):
            return True
    return False


def _parameter(argument: BlockArgument) -> MemrefParameter | ScalarParameter:
    from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, StridedLayoutAttr

    from tilemlir.dialects.tile.signatures import UNSIGNED, attributes_of, given_type

    name, memref = name_of(argument), argument.type
    if not isinstance(memref, MemRefType):
        return ScalarParameter(name, dtype_of(argument.type), UNSIGNED in attributes_of(argument))
    shape = tuple(None if size == DYNAMIC_INDEX else size for size in memref.get_shape())
    strides = tuple(memref.layout.get_strides()) if isinstance(memref.layout, StridedLayoutAttr) else None
    return MemrefParameter(name, dtype_of(given_type(argument)), shape, strides, _may_be_written(argument))


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[MemrefParameter | ScalarParameter, ...]

    @staticmethod
    def of(function: FuncOp) -> Signature:
        return Signature(function.sym_name.data, tuple(map(_parameter, function.args)))

    @cached_property
    def written(self) -> frozenset[int]:
        """The positions of the arrays that the function writes."""
        parameters = enumerate(self.parameters)
        return frozenset(at for at, each in parameters if isinstance(each, MemrefParameter) and each.written)

    @cached_property
    def read_strides(self) -> dict[int, tuple[int | None, ...] | None]:
        """By their positions, the strides of the arrays that it only reads."""
        arrays = ((at, each) for at, each in enumerate(self.parameters) if isinstance(each, MemrefParameter))
        return {at: each.strides for at, each in arrays if not each.written}

    def check(
        self, args: Sequence[object], describe: Callable[[object], ArrayInfo] = describe_numpy
    ) -> list[ArrayInfo | np.generic]:
        """Checks a call, and returns each array's description and each scalar in its parameter's type.

        A `TypeError` or `ValueError` from `describe` is passed on with the argument's name in front.
        """
        if len(args) != len(self.parameters):
            names = ", ".join(parameter.name for parameter in self.parameters)
            raise TypeError(f"@{self.name}({names}) takes {len(self.parameters)} arguments, got {len(args)}")
        checked: list[ArrayInfo | np.generic] = []
        arrays: list[tuple[MemrefParameter, ArrayInfo]] = []
        for parameter, value in zip(self.parameters, args, strict=True):
            if isinstance(parameter, ScalarParameter):
                checked.append(parameter.check(value))
                continue
            try:
                array = describe(value)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"argument {parameter.name}: {error}") from None
            parameter.check(array)
            for earlier, earlier_array in arrays:
                if (parameter.written or earlier.written) and _share_an_element(array, earlier_array):
                    written, other = (parameter, earlier) if parameter.written else (earlier, parameter)
                    raise ValueError(f"argument {written.name} is written, so it must not overlap {other.name}")
            arrays.append((parameter, array))
            checked.append(array)
        return checked

"""The call that is estimated. It needs each memref's shape, and its contents only where they steer the kernel."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilemlir.ir.arguments import ArrayInfo, MemrefParameter, Signature, describe_numpy
from tilemlir.performance.values import UNKNOWN, plain

_MOST_BYTES = 2**48


@dataclass(frozen=True)
class Call:
    signature: Signature
    checked: Sequence[ArrayInfo | np.generic]
    contents: dict[int, np.ndarray[Any, Any]]
    """Of the arrays that were given and are only read: their memory, as one row."""

    @staticmethod
    def of(signature: Signature, args: Sequence[object]) -> Call:
        described = list(args)
        for at, (parameter, value) in enumerate(zip(signature.parameters, args, strict=False)):
            if isinstance(parameter, MemrefParameter):
                described[at] = _describe(parameter, value, (at + 1) * 2 * _MOST_BYTES)
        checked = signature.check(described, lambda info: info)  # type: ignore[arg-type,return-value]
        contents = {
            at: _flat(value)
            for at, (parameter, value) in enumerate(zip(signature.parameters, args, strict=True))
            if isinstance(parameter, MemrefParameter) and not parameter.written
            if isinstance(value, np.ndarray) and value.size
        }
        return Call(signature, checked, contents)

    def read(self, argument: int | None, offset: Any) -> Any:
        if argument not in self.contents or offset is UNKNOWN:
            return UNKNOWN
        return plain(self.contents[argument].take(offset, mode="clip"))

    def size_in_bytes(self, argument: int) -> int:
        info = self.checked[argument]
        return info.size * info.dtype.itemsize

    def __str__(self) -> str:
        spelt = ("x".join(map(str, v.shape)) if isinstance(v, ArrayInfo) else str(v) for v in self.checked)
        return ", ".join(spelt)


def fixed_arguments(signature: Signature) -> list[object] | None:
    """Arguments for a function whose time depends on none: all its shapes are static, and its scalars are floats."""
    args: list[object] = []
    for parameter in signature.parameters:
        if None in parameter.shape if isinstance(parameter, MemrefParameter) else parameter.dtype.kind in "biu":
            return None
        args.append(parameter.shape if isinstance(parameter, MemrefParameter) else 1.0)
    return args


def element_strides(parameter: MemrefParameter, shape: Sequence[int]) -> tuple[list[int], int]:
    """The strides that the type fixes, packed elsewhere, and the elements that they span."""
    fixed = parameter.strides if parameter.strides and len(parameter.strides) == len(shape) else [None] * len(shape)
    strides: list[int] = []
    reach = 1
    for size, stride in zip(reversed(shape), reversed(fixed), strict=True):
        strides.insert(0, reach if stride is None else stride)
        reach = max(reach, strides[0] * size, reach + strides[0] * (size - 1))
    return strides, reach


def _describe(parameter: MemrefParameter, value: object, address: int) -> ArrayInfo:
    if isinstance(value, np.ndarray):
        return describe_numpy(value)
    shape = getattr(value, "shape", value)
    if not isinstance(shape, tuple | list) or not all(
        isinstance(size, numbers.Integral) and not isinstance(size, bool) for size in shape
    ):
        raise TypeError(f"argument {parameter.name}: expected a shape such as (200, 72) or an array, got {value!r:.60}")
    sizes = tuple(map(int, shape))
    strides, reach = element_strides(parameter, sizes)
    if min(sizes, default=0) < 0 or reach * parameter.dtype.itemsize > _MOST_BYTES:
        raise ValueError(f"argument {parameter.name}: a shape has no negative size and at most 2^48 bytes, not {sizes}")
    return ArrayInfo(address, parameter.dtype, sizes, tuple(stride * parameter.dtype.itemsize for stride in strides))


def _flat(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    last = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)) // array.itemsize
    bits = array.view(f"u{array.itemsize}")
    return np.asarray(np.lib.stride_tricks.as_strided(bits, (last + 1,), (array.itemsize,)).view(array.dtype))

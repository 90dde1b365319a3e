"""Decides whether a kernel's result is the interpreter's, up to the rounding that the program itself does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from xdsl.dialects.func import FuncOp

from tilemlir.dialects.tile import CopyOp, GemmOp, element_type_of
from tilemlir.dialects.tile.traits import is_arithmetic
from tilemlir.ir.numerics import DType, Numbers, dtype_of, is_integer

# Sums in another order, fused multiplies and the hardware's exp lose far more than one unit of f32 or f64.
_WIDE_TOLERANCES = {4: 1e-4, 8: 1e-10}
_NARROW_UNITS = 2


@dataclass(frozen=True)
class Comparison:
    wrong: int
    """How many elements differ by more than the tolerance."""
    error: float
    tolerance: float
    worst: tuple[int, ...]


def _rounded_types(function: FuncOp) -> Iterator[DType]:
    """The types to which the program rounds floats. Two correct runs may round a near tie differently."""
    for op in function.walk():
        if isinstance(op, GemmOp) and op.tf32:
            yield np.dtype(np.float16)  # as many bits
        elif isinstance(op, CopyOp):
            source, dest = (dtype_of(element_type_of(side)) for side in (op.source, op.dest))
            if source != dest and not is_integer(source):
                yield dest
        elif is_arithmetic(op) and op.operands:
            source, result = dtype_of(op.operands[0].type), dtype_of(op.results[0].type)
            if not is_integer(source) and result != np.bool_ and op.name not in ("arith.bitcast", "arith.extf"):
                yield result


def _float_tolerance(dtype: DType) -> float:
    unit = float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]
    return _WIDE_TOLERANCES.get(dtype.itemsize, _NARROW_UNITS * unit)


def compare(function: FuncOp, got: Numbers, expected: Numbers) -> Comparison:
    """The error of a float is |got - expected| / (|expected| + rms of expected), and that of an integer is absolute.

    NaN and the infinities must be in the same places.
    """
    rounded = set(_rounded_types(function))
    if is_integer(expected.dtype):
        tolerance = float(any(map(is_integer, rounded)))
        errors = np.maximum(np.abs(got.astype(np.float64) - expected), got != expected)
    else:
        tolerance = max(_float_tolerance(dtype) for dtype in (expected.dtype, *rounded) if not is_integer(dtype))
        errors = _relative_errors(got.astype(np.float64), expected.astype(np.float64))
    if not errors.size:
        return Comparison(0, 0.0, tolerance, ())
    worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    return Comparison(int((errors > tolerance).sum()), float(errors[worst]), tolerance, worst)


def _relative_errors(got: Numbers, expected: Numbers) -> Numbers:
    with np.errstate(all="ignore"):
        finite = expected[np.isfinite(expected)]
        largest = np.abs(finite).max(initial=0.0)
        rms = largest * np.sqrt(np.mean((finite / largest) ** 2)) if largest else 0.0
        errors = np.abs(got - expected) / (np.abs(expected) + rms)
    same = (got == expected) | (np.isnan(got) & np.isnan(expected))
    return np.where(same, 0.0, np.where(np.isnan(errors), np.inf, errors))

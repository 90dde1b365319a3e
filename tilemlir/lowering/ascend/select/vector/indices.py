"""64-bit integers on a unit whose lanes have 32.

`%row0 + %i` is kept as a sum: a 64-bit scalar, a constant, a multiple of each axis, and maybe 32-bit lanes. As an
address, the multiples become strides. In a comparison, the scalar moves to the other side and is clamped to what the
lanes can hold, so the result is exact however large it is.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Attribute, SSAValue

from tilemlir.analysis.ranges import Range, Ranges
from tilemlir.dialects.tile import constant_int
from tilemlir.ir.builder import Int, index
from tilemlir.lowering.ascend.select.vector.arithmetic import RELATIONS, to_float
from tilemlir.lowering.ascend.select.vector.arrays import Axis, Shape, union
from tilemlir.lowering.ascend.select.vector.unit import Num, VectorUnit

_LIMIT = 2**31
_EXACT_IN_F32 = 2**24
_EXACT_QUOTIENTS = 2**21


def fits_i32(bounds: Range) -> bool:
    return bounds.low >= -_LIMIT and bounds.high < _LIMIT


def _low_bits(number: int) -> int:
    return (number + _LIMIT) % (2 * _LIMIT) - _LIMIT


@dataclass(frozen=True, eq=False)
class Index:
    unit: VectorUnit
    scalar: SSAValue | None = None
    constant: int = 0
    multiples: Mapping[Axis, int] = field(default_factory=dict)
    rest: Num | None = None
    rest_bounds: Range = field(default_factory=lambda: Range(0, 0))
    """If they do not fit in an i32, `rest` holds only the low bits: enough for an address in a tile."""

    @staticmethod
    def of(unit: VectorUnit, value: SSAValue) -> Index:
        known = constant_int(value)
        return Index(unit, unit.b.index(value).value) if known is None else Index(unit, constant=known)

    @property
    def shape(self) -> Shape:
        return union(tuple(self.multiples), () if self.rest is None else self.rest.shape)

    @property
    def known(self) -> int | None:
        return self.constant if self.scalar is None and not self.multiples and self.rest is None else None

    @property
    def uniform(self) -> Int:
        """The part that is the same for all points."""
        return self.unit.b.wrap(0 if self.scalar is None else self.scalar) + self.constant

    @property
    def varying_bounds(self) -> Range:
        reaches = [(axis.extent - 1) * multiple for axis, multiple in self.multiples.items()]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return Range(self.rest_bounds.low + low, self.rest_bounds.high + high)

    def uniform_bounds(self, ranges: Ranges) -> Range:
        scalar = Range(0, 0, 0) if self.scalar is None else ranges[self.scalar]
        return Range(scalar.low + self.constant, scalar.high + self.constant, math.gcd(scalar.divisor, self.constant))

    def bounds(self, ranges: Ranges) -> Range:
        uniform, varying = self.uniform_bounds(ranges), self.varying_bounds
        return Range(uniform.low + varying.low, uniform.high + varying.high)

    def __add__(self, other: Index) -> Index:
        scalars = [side.scalar for side in (self, other) if side.scalar is not None]
        rests = [side.rest for side in (self, other) if side.rest is not None]
        axes = union(tuple(self.multiples), tuple(other.multiples))
        multiples = {axis: self.multiples.get(axis, 0) + other.multiples.get(axis, 0) for axis in axes}
        return Index(
            self.unit,
            (self.unit.b.wrap(scalars[0]) + scalars[1]).value if len(scalars) == 2 else next(iter(scalars), None),
            self.constant + other.constant,
            {axis: multiple for axis, multiple in multiples.items() if multiple},
            rests[0] + rests[1] if len(rests) == 2 else next(iter(rests), None),
            Range(self.rest_bounds.low + other.rest_bounds.low, self.rest_bounds.high + other.rest_bounds.high),
        )

    def __mul__(self, factor: int) -> Index:
        if factor == 0:
            return Index(self.unit)
        return Index(
            self.unit,
            None if self.scalar is None else (self.unit.b.wrap(self.scalar) * factor).value,
            self.constant * factor,
            {axis: multiple * factor for axis, multiple in self.multiples.items()},
            None if self.rest is None else self.rest * _low_bits(factor),
            Range(*sorted((self.rest_bounds.low * factor, self.rest_bounds.high * factor))),  # type: ignore[arg-type]
        )

    def __sub__(self, other: Index) -> Index:
        return self + other * -1

    def varying(self, type: Attribute = i32) -> Num:
        """The part that differs between points. As f32 it must be small enough to be exact."""
        total = None
        with self.unit.before_loops():
            for axis, multiple in sorted(self.multiples.items()):
                ramp = self.unit.ramp(axis, type)
                term = ramp if multiple == 1 else ramp * _low_bits(multiple)
                total = term if total is None else total + term
        if self.rest is not None:
            rest = self.rest if type == i32 else to_float(self.rest, type)
            total = rest if total is None else total + rest
        return self.unit.constant(0, type) if total is None else total

    def low_bits(self) -> Num:
        uniform = self.uniform
        if uniform.known is not None:
            return self.varying() + _low_bits(uniform.known)
        return self.varying() + Num(self.unit, uniform.to(i32).value, i32)

    def compare_with_zero(self, relation: str) -> Num | None:
        bounds, uniform = self.varying_bounds, self.uniform
        if not (bounds.low > -_LIMIT and bounds.high < _LIMIT - 1):
            return None
        threshold = (0 - uniform).max(int(bounds.low) - 1).min(int(bounds.high) + 1).to(i32)
        if self.rest is not None or max(-bounds.low, bounds.high) >= _EXACT_IN_F32:
            return RELATIONS[relation](self.varying(), Num(self.unit, threshold.value, i32))
        if threshold.known is not None:
            return RELATIONS[relation](self.varying(f32), self.unit.constant(threshold.known, f32))
        return RELATIONS[relation](self.varying(f32), self.unit.scalar(arith.SIToFPOp(threshold.value, f32)))

    def below_zero(self) -> Index | None:
        """min(self, 0). The lanes take only as much of the scalar as can still change their sign."""
        bounds, uniform = self.varying_bounds, self.uniform
        if max(-bounds.low, bounds.high) >= _LIMIT // 2:
            return None
        near = uniform.max(-int(bounds.high)).min(-int(bounds.low))
        lanes = (replace(self, scalar=None, constant=0) + Index.of(self.unit, near.value)).low_bits().min(0)
        far = Index.of(self.unit, (uniform - near).min(0).value)
        return far + Index(self.unit, rest=lanes, rest_bounds=Range(bounds.low - bounds.high, 0))

    def divided(self, divisor: int, ranges: Ranges) -> tuple[Index, Index] | None:
        """The quotient and the remainder, where f32 gives them exactly: for small lanes and nothing negative."""
        bounds, unit = self.varying_bounds, self.unit
        if min(bounds.low, self.uniform_bounds(ranges).low) < 0 or not 0 < divisor <= _EXACT_QUOTIENTS:
            return None
        if bounds.high > _EXACT_QUOTIENTS:
            return None
        small = (replace(self, scalar=None, constant=0) + Index.of(unit, (self.uniform % divisor).value)).low_bits()
        # Half a unit keeps the product clear of whole numbers by more than it can be rounded.
        quotient = unit.cast((to_float(small, f32) + 0.5) * (1 / divisor), i32, "FLOOR")
        whole = Index.of(unit, (self.uniform // divisor).to(index).value)
        may_carry = self.uniform_bounds(ranges).divisor % divisor != 0
        return (
            whole + Index(unit, rest=quotient, rest_bounds=Range(0, bounds.high // divisor + may_carry)),
            Index(unit, rest=small - quotient * divisor, rest_bounds=Range(0, divisor - 1)),
        )

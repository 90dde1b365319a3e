"""Takes what cannot matter out of a point's quotients, remainders and comparisons.

A thread's column is a sum such as `2 * lane + 8 * atom + e`, where `e` is 0 or 1, and `atom` and `e` are constants once
the loop is unrolled. Then `column // 2` is `lane + 4 * atom`, `column % 2` is `e`, and `column < 96` is the same for
both values of `e`. NVIDIA's compiler sees none of this, and works each out again for every element.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import i32
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from tilemlir.analysis.affine import Terms, linear_terms
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.runs import RUN_SIDE
from tilemlir.dialects.tile import constant_int
from tilemlir.dialects.tile.traits import predicate_of
from tilemlir.ir.builder import Builder, Int, index
from tilemlir.transforms.rewriting import set_operand

_LARGEST_UNIT = 1 << 10


class Division(NamedTuple):
    """By a constant. It means this only where the dividend is not negative."""

    divisor: int
    is_remainder: bool


def as_division(op: object) -> Division | None:
    if not isinstance(op, Operation) or len(op.operands) != 2 or (constant := constant_int(op.operands[1]) or 0) < 1:
        return None
    if isinstance(op, arith.ShRSIOp | arith.ShRUIOp):
        return Division(1 << constant, False) if constant < 31 else None
    if isinstance(op, arith.AndIOp):
        return Division(constant + 1, True) if constant & constant + 1 == 0 else None
    is_remainder = isinstance(op, arith.RemSIOp | arith.RemUIOp)
    divides = is_remainder or isinstance(op, arith.DivSIOp | arith.DivUIOp | arith.FloorDivSIOp)
    return Division(constant, is_remainder) if divides else None


def split_terms(terms: Terms, unit: int, ranges: Ranges) -> tuple[Terms, Terms]:
    """The terms that are multiples of `unit`, and the others."""
    whole: Terms = {}
    rest: Terms = {}
    for term, factor in terms.items():
        if term is None:
            whole[None], rest[None] = factor - factor % unit, factor % unit
        else:
            (rest if factor * ranges[term].divisor % unit else whole)[term] = factor
    return whole, {term: factor for term, factor in rest.items() if factor}


def _ends(terms: Terms, ranges: Ranges) -> list[list[float]]:
    """The least and the greatest value of each term."""
    return [
        [factor, factor] if term is None else sorted((factor * ranges[term].low, factor * ranges[term].high))
        for term, factor in terms.items()
    ]


def sum_of(b: Builder, terms: Terms, ranges: Ranges, unit: int = 1) -> Int:
    """Divided by `unit`, a power of two that divides each term. It has 32 bits if every partial sum fits."""
    type = i32 if sum(max(-low, high) for low, high in _ends(terms, ranges)) < 2**31 else index
    total = b.wrap(0, type)
    for term, factor in terms.items():
        if term is not None:
            common, value = math.gcd(factor, unit), b.wrap(term)
            total += (value if value.type == type else b.index(value).to(type)) // (unit // common) * (factor // common)
    return total + terms.get(None, 0) // unit


def _split(value: SSAValue, divisor: int, ranges: Ranges) -> tuple[int, Terms, Terms] | None:
    """The largest power of two that divides `divisor` and splits a sum into multiples and a rest below it."""
    terms, unit = linear_terms(value, ranges=ranges), math.gcd(divisor, _LARGEST_UNIT)
    while unit > 1 and len(terms) > 1:
        whole, rest = split_terms(terms, unit, ranges)
        ends = _ends(rest, ranges)
        if rest and sum(low for low, _ in ends) >= 0 and sum(high for _, high in ends) < unit:
            return unit, whole, rest
        unit //= 2
    return None


def simplify_quotients(ops: Iterable[Operation], ranges: Ranges, rewriter: PatternRewriter) -> None:
    for op in ops:
        if not op.operands or op.operands[0].type not in (index, i32):
            continue
        b, type = Builder.before(op, rewriter), op.operands[0].type
        if isinstance(op, arith.CmpiOp) and (side := RUN_SIDE.get(predicate_of(op))) is not None:
            # The least integer is a multiple too, so an unsigned comparison is no different.
            if found := _split(op.operands[side], ranges[op.operands[1 - side]].divisor, ranges):
                set_operand(rewriter, op, side, sum_of(b, found[1], ranges).to(type).value)
        elif (division := as_division(op)) and (parts := _divide(b, op.operands[0], division, ranges)):
            rewriter.replace(op, [], [sum((part.to(type) for part in parts), b.wrap(0, type)).value])


def _divide(b: Builder, value: SSAValue, division: Division, ranges: Ranges) -> list[Int]:
    """The result as a sum, if the dividend splits."""
    divisor = division.divisor
    if ranges[value].low < 0:
        return []
    if found := _split(value, divisor, ranges):
        unit, whole, rest = found
        units, count = sum_of(b, whole, ranges, unit), divisor // unit
        return [units % count * unit, sum_of(b, rest, ranges)] if division.is_remainder else [units // count]
    whole, rest = split_terms(linear_terms(value, ranges=ranges), divisor, ranges)
    if divisor.bit_count() > 1 or not rest or not any(whole.values()):
        return []
    left = sum_of(b, rest, ranges)  # masks and shifts round a negative one down, as is needed
    return [left % divisor] if division.is_remainder else [sum_of(b, whole, ranges, divisor), left // divisor]

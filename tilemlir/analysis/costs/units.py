"""Cycles on the units of a core, and how they add up."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from xdsl.dialects.builtin import AnyFloat
from xdsl.ir import Operation

from tilemlir.dialects.tile.traits import is_arithmetic

FLOPS, MATRIX_FLOPS, LATENCY = "flops", "matrix flops", "latency"
Cost = Mapping[str, float]
"""Cycles on each of a core's units, and under those three keys the arithmetic done and the cycles spent waiting."""


def add_costs(parts: Iterable[tuple[Cost, float]]) -> dict[str, float]:
    total: dict[str, float] = {}
    for cost, times in parts:
        for unit, cycles in cost.items():
            total[unit] = total.get(unit, 0.0) + cycles * times
    return {unit: cycles for unit, cycles in total.items() if cycles}


def is_float_arithmetic(op: Operation) -> bool:
    """Conversions and choices are not."""
    if not is_arithmetic(op) or not op.operands:
        return False
    return isinstance(op.results[0].type, AnyFloat) and op.results[0].type == op.operands[0].type


def longest(cost: Cost) -> float:
    return max((cycles for unit, cycles in cost.items() if unit not in (FLOPS, MATRIX_FLOPS)), default=0.0)

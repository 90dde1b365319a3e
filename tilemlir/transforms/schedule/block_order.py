"""Finds how the work differs between the blocks of a grid, and so in which order they should run."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import defining_ops, dependencies, dependents
from tilemlir.dialects.tile import LaunchOp, LoadOp, marks

# Blocks that run together then cover a near-square patch of the output, whose operands stay in L2.
_BAND_ROWS = 8
_RISING_WITH_ALL = (arith.AddiOp, arith.MinSIOp, arith.MaxSIOp, arith.IndexCastOp, arith.ExtSIOp, arith.TruncIOp)
_RISING_WITH_LEFT = (
    arith.DivSIOp, arith.DivUIOp, arith.FloorDivSIOp, arith.CeilDivSIOp, arith.CeilDivUIOp,
    arith.ShLIOp, arith.ShRSIOp, arith.ShRUIOp,
)  # fmt: skip
_UP, _DOWN, _EITHER = frozenset([1]), frozenset([-1]), frozenset([1, -1])

Trend = frozenset[int]
"""The directions in which a value can move when a coordinate rises."""


def order_blocks(launch: LaunchOp, loops: Sequence[scf.ForOp], has_gemm: bool) -> None:
    """Under a causal mask, the forward pass has its long blocks last, and the backward pass has them first."""
    ranges, moving = Ranges(launch), cache(lambda coordinate: dependents([coordinate], launch))
    for loop in () if launch.cluster_shape else loops:
        for coordinate, blocks in zip(launch.block_ids, launch.grid, strict=True):
            if (trend := _trend_of_trips(loop, coordinate, blocks, moving(coordinate), ranges)) in (_UP, _DOWN):
                (marks.REVERSED if trend == _UP else marks.TAPERED).set(launch, coordinate.index)
                return
    if has_gemm and len(launch.grid) > 1:
        marks.SWEEP.set(launch, _BAND_ROWS)


def uneven_dim(launch: LaunchOp) -> int | None:
    """That along which `order_blocks` has found the blocks to grow or shrink."""
    return next((mark.of(launch) for mark in (marks.REVERSED, marks.TAPERED) if mark.is_on(launch)), None)


def is_ragged(launch: LaunchOp, loops: Sequence[scf.ForOp]) -> bool:
    """Whether each block loads the length of a loop, as in decoding. No order fixed in advance then deals them evenly.

    A loop under a branch does not count, since such grids have many empty blocks, which a persistent one skips sooner.
    """
    own = dependents(launch.block_ids, launch)
    bounds = [value for loop in loops if loop.parent is launch.body.block for value in (loop.lb, loop.ub)]
    return any(isinstance(value.owner, LoadOp) and value in own for value in dependencies(bounds))


def _trend_of_trips(
    loop: scf.ForOp, coordinate: SSAValue, blocks: SSAValue, moving: set[SSAValue], ranges: Ranges
) -> Trend:
    """`coordinate` counts up to `blocks`, and `moving` is all that depends on it."""
    trends = {coordinate: _UP}

    def of(value: SSAValue) -> Trend:
        return trends.get(value, _EITHER if value in moving else Trend())

    def of_result(op: Operation) -> Trend:
        inputs = list(map(of, op.operands))
        if isinstance(op, arith.MinSIOp) and set(inputs) == {_DOWN, Trend()}:  # equal parts, and a shorter last one
            return Trend()
        if isinstance(op, _RISING_WITH_ALL):
            return Trend().union(*inputs)
        if isinstance(op, arith.SubiOp):
            return inputs[0] | _negated(inputs[1])
        if isinstance(op, arith.MuliOp) and not all(inputs):
            factor, trend = ranges[op.operands[bool(inputs[0])]], inputs[0] | inputs[1]
            return trend if factor.low >= 0 else _negated(trend) if factor.high <= 0 else _EITHER
        return inputs[0] if isinstance(op, _RISING_WITH_LEFT) and not inputs[1] else _EITHER

    for op in defining_ops([loop.lb, loop.ub], lambda value: value not in moving):
        trends.update(dict.fromkeys(op.results, of_result(op)))
    # A loop that starts within its first stride, as a persistent kernel's does, differs by at most one trip.
    strides = ranges[loop.lb].high <= ranges[loop.step].low or blocks in dependencies([loop.step])
    return of(loop.ub) if strides else of(loop.ub) | _negated(of(loop.lb))


def _negated(trend: Trend) -> Trend:
    return Trend(-sign for sign in trend)

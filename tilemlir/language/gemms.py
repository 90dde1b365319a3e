"""`T.gemm`."""

from __future__ import annotations

import enum
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tilemlir.diagnostics import remark
from tilemlir.language import dtypes
from tilemlir.language.branches import choose
from tilemlir.language.buffers import Region, region_of, spell, view_of
from tilemlir.language.copies import fill, move, temporary, whole
from tilemlir.language.dtypes import boolean, dtype, float32, float64, int32, is_float
from tilemlir.language.expressions import Constant, Expr, convert
from tilemlir.language.loops import count, points
from tilemlir.language.maths import fma
from tilemlir.language.places import here, ignore_hints, refusal
from tilemlir.language.statements import Gemm, View
from tilemlir.language.tracing import in_block


class GemmWarpPolicy(enum.IntEnum):
    """A hint. The compiler deals the accumulator out to suit its other uses."""

    Square = 0
    FullRow = 1
    FullCol = 2


def matrix_of(region: Region) -> Region:
    """With exactly two axes."""
    long, rank = region.long_dims, len(region.shape)
    if len(long) > 2 or rank < 2:
        raise refusal(f"T.gemm takes matrices, but {region.buffer.name} has the shape {spell(region.shape)} here")
    return replace(region, axes=tuple(long) if len(long) == 2 else (rank - 2, rank - 1))


def _multiplied_as(own: dtype, other: dtype) -> dtype:
    """A type that holds each value of a coded one, and suits the other operand."""
    if own.bits != 4:
        return float32 if own.is_coded else own
    return other if is_float(other) and not other.is_coded else dtypes.float16 if is_float(own) else dtypes.int8


def _operands(a: Region, b: Region) -> tuple[View, View]:
    """Of one type, except that the two fp8 types may be mixed."""
    left, right = _multiplied_as(a.dtype, b.dtype), _multiplied_as(b.dtype, a.dtype)
    for region, kind in ((a, left), (b, right)):
        if kind != dtypes.int8 and not is_float(kind):
            raise refusal(f"T.gemm multiplies floats or int8, but {region.buffer.name} holds {region.dtype}")
    if left.bits == right.bits == 8 and is_float(left) == is_float(right):
        return operand_of(a, left), operand_of(b, right)
    kind = dtypes.common_type(left, right)
    return operand_of(a, kind), operand_of(b, kind)


def operand_of(region: Region, kind: dtype) -> View:
    shape, view = matrix_of(region).lengths, view_of(region, 2)
    if view is not None and view.tile.stored.record == kind.record:
        return view
    staged = temporary(shape, kind, region, "operand", "shared")
    move(region, staged, "T.gemm")
    return whole(staged)


def _suggest_transposing(a: Region, b: Region, result: list[Any], *given: bool) -> None:
    """The IR's verifier has the message for shapes that fit in no way."""
    left, right = matrix_of(a).lengths, matrix_of(b).lengths

    def fits(flags: tuple[bool, ...]) -> bool:
        (m, k), (depth, n) = left[:: -1 if flags[0] else 1], right[:: -1 if flags[1] else 1]
        return [k, m, n] == [depth, *result]

    if all(isinstance(size, int) for size in (*left, *right, *result)) and not fits(given):
        for flip in ((False, True), (True, False), (True, True)):
            if fits(flags := tuple(map(operator.ne, given, flip))):
                changes = [f"transpose_{n}={flag}" for n, flag, new in zip("AB", flags, flip, strict=True) if new]
                raise refusal(
                    f"T.gemm cannot multiply {a.buffer.name} of {spell(left)} by {b.buffer.name} of {spell(right)} "
                    f"into {spell(result)} as written; the shapes fit with {' and '.join(changes)}"
                )


def _in_float64(a: Region, b: Region, c: Region, transposes: tuple[bool, bool], clear: Any) -> None:
    """No matrix unit of ours takes it, so each step along K adds an outer product."""
    left, right = (
        replace(side, axes=tuple(side.long_dims[:: -1 if is_transposed else 1]))
        for side, is_transposed in zip(map(matrix_of, (a, b)), transposes, strict=True)
    )
    (m, k), (depth, n), dest = left.lengths, right.lengths, matrix_of(c)
    if not all(isinstance(size, int) for size in (m, n, k, depth, *dest.lengths)) or [k, m, n] != [
        depth,
        *dest.lengths,
    ]:
        raise refusal(f"T.gemm cannot multiply {spell((m, k))} by {spell((depth, n))} into {spell(dest.lengths)}")
    remark(here(), "T.gemm of float64 uses no matrix unit, only fused multiply-adds", is_costly=True)
    is_direct = c.dtype == float64 and c.buffer.is_tile and c.buffer.root not in (a.buffer.root, b.buffer.root)
    total = dest if is_direct else matrix_of(temporary((m, n), float64, c, "sum"))
    choose(clear, lambda: fill(total, 0), lambda: None if is_direct else move(dest, total, "T.gemm"))

    def add_outer_product(step: Any) -> None:
        def add(point: list[Any]) -> None:
            x, y = convert(left.load([point[0], step]), float64), convert(right.load([step, point[1]]), float64)
            total.store(point, fma(x, y, total.load(point)))

        points((m, n), add)

    count(0, k, 1, add_outer_product)
    if not is_direct:
        move(total, dest, "T.gemm")


def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: Any = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    k_pack: int = 1,
    wg_wait: int = 0,
    mbar: Any = None,
    unit_flag_ctrl: Any = None,
    annotations: Any = None,
) -> None:
    """`C += A @ B`, or with `clear_accum` `C = A @ B`. `policy` and what follows `clear_accum` are hints."""
    trace, (a, b, c) = in_block("T.gemm"), (region_of(each, "T.gemm") for each in (A, B, C))
    ignore_hints(policy=policy != GemmWarpPolicy.Square, k_pack=k_pack != 1)
    transposes = bool(transpose_A), bool(transpose_B)
    _suggest_transposing(a, b, matrix_of(c).lengths, *transposes)
    if float64 in (a.dtype, b.dtype):
        _in_float64(a, b, c, transposes, convert(clear_accum, boolean))
        return
    operands = _operands(a, b)
    with summing_in(c, clear_accum) as (total, clear):
        trace.add(Gemm(*operands, total, *transposes, clear))


@contextmanager
def summing_in(c: Region, clear_accum: Any) -> Iterator[tuple[View, Expr | None]]:
    """Gives a gemm its accumulator and its flag. What is no tile is staged in one."""
    flag = convert(clear_accum, boolean)
    clear = None if isinstance(flag, Constant) and not flag.value else flag
    if (total := view_of(c, 2)) is not None:
        if c.dtype in (dtypes.float16, dtypes.bfloat16):
            total.tile.stored = float32  # no matrix unit of ours accumulates in less
        yield total, clear
        return
    staged = temporary(matrix_of(c).lengths, float32 if is_float(c.dtype) else int32, c, "sum")
    if not isinstance(clear, Constant):
        move(c, staged, "T.gemm")
    yield whole(staged), clear
    move(staged, c, "T.gemm")

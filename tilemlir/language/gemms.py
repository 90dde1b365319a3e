"""`T.gemm`."""

from __future__ import annotations

import enum
import operator
from dataclasses import replace
from typing import Any

from tilemlir.language import dtypes
from tilemlir.language.buffers import Region, region_of, spell, view_of
from tilemlir.language.copies import move, temporary, whole
from tilemlir.language.dtypes import boolean, dtype, float32, int32, is_float
from tilemlir.language.expressions import Constant, convert
from tilemlir.language.places import ignore_hints, refusal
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
        if kind != dtypes.int8 and not (is_float(kind) and kind.bits <= 32):
            raise refusal(
                f"T.gemm multiplies floats of up to 32 bits or int8, but {region.buffer.name} holds {region.dtype}"
            )
    if left.bits == right.bits == 8 and is_float(left) == is_float(right):
        return _operand(a, left), _operand(b, right)
    kind = dtypes.common_type(left, right)
    return _operand(a, kind), _operand(b, kind)


def _operand(region: Region, kind: dtype) -> View:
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
    flag = convert(clear_accum, boolean)
    clear = None if isinstance(flag, Constant) and not flag.value else flag
    operands, shape, total = _operands(a, b), matrix_of(c).lengths, view_of(c, 2)
    _suggest_transposing(a, b, shape, bool(transpose_A), bool(transpose_B))
    if total is not None:
        if c.dtype in (dtypes.float16, dtypes.bfloat16):
            total.tile.stored = float32  # no matrix unit of ours accumulates in less
        trace.add(Gemm(*operands, total, bool(transpose_A), bool(transpose_B), clear))
        return
    staged = temporary(shape, float32 if is_float(c.dtype) else int32, c, "sum")
    if not isinstance(clear, Constant):
        move(c, staged, "T.gemm")
    trace.add(Gemm(*operands, whole(staged), bool(transpose_A), bool(transpose_B), clear))
    move(staged, c, "T.gemm")

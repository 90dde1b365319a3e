"""`T.gemm_blockscaled`, as a `T.gemm` of operands that have been multiplied by their scales."""

from __future__ import annotations

import operator
from typing import Any

from tilemlir.language import dtypes
from tilemlir.language.buffers import Region, coordinates, region_of, spell
from tilemlir.language.copies import temporary
from tilemlir.language.dtypes import bfloat16, dtype, float32, is_float
from tilemlir.language.expressions import convert
from tilemlir.language.gemms import GemmWarpPolicy, gemm, matrix_of
from tilemlir.language.loops import count, points
from tilemlir.language.maths import reinterpret
from tilemlir.language.places import refusal
from tilemlir.language.polynomials import integer
from tilemlir.language.tracing import in_block

_WHAT = "T.gemm_blockscaled"
_LAYOUTS = (None, "rowmajor", "blockscaled_chunk_kmajor")
_NVFP4_BLOCK, _CHUNK_ROWS = 16, 32
_SLAB = 64
"""How much of K is scaled at a time, since those tiles take up to eight times the room of the operands."""


def _digits(kind: dtype) -> int:
    """How many bits a product needs for a factor of this type. A power of two needs none."""
    if not is_float(kind):
        return kind.bits
    return 0 if kind == dtypes.float8_e8m0fnu else int(dtypes.float_info(kind).nmant) + 1


class _Scaled:
    """An operand and its scales. Those in integers are a byte each, the first in the lowest."""

    def __init__(self, operand: Any, scales: Any, depth_axis: int, block: Any, layout: str | None) -> None:
        self.matrix, self._scales = matrix_of(region_of(operand, _WHAT)), region_of(scales, _WHAT)
        self._depth_axis, self._block, self._is_chunked = depth_axis, operator.index(block), layout == _LAYOUTS[2]
        self.depth, rows = self.matrix.lengths[depth_axis], self.matrix.lengths[1 - depth_axis]
        shape, held = self._scales.shape, self._scales.dtype
        found = [*self._scales.lengths, 1, 1] if rows != 1 else [1, *self._scales.lengths, 1]
        if not all(isinstance(size, int) for size in shape) or found[0] != rows or found[2:3] not in ([], [1]):
            raise refusal(
                f"{self.matrix.buffer.name} needs a row of scales for each of its {rows} lines along K, "
                f"but {self._scales.buffer.name} has the shape {spell(shape)}"
            )
        if self._block <= 0:
            raise refusal(f"a scale covers at least one element, not {self._block}")
        if self._is_chunked and rows % _CHUNK_ROWS:
            raise refusal(f"scales in chunks need a multiple of {_CHUNK_ROWS} rows, not {rows}")
        if not is_float(held) and (held.bits < 8 or held == dtypes.boolean):
            raise refusal(f"scales are floats, or bytes packed in integers, not {held}")
        self._shape, self._per_word = found[:2], 1 if is_float(held) else held.bytes
        packed = dtypes.float8_e4m3fn if self._block == _NVFP4_BLOCK else dtypes.float8_e8m0fnu
        self._kind = held if is_float(held) else packed
        self.digits = _digits(self.matrix.dtype) + _digits(self._kind)

    def _scale(self, row: Any, depth: Any) -> Any:
        rows, words = self._shape
        number = depth // self._block % (words * self._per_word)
        point = [row, number // self._per_word]
        if self._is_chunked:
            place = row % _CHUNK_ROWS * (rows // _CHUNK_ROWS) + row // _CHUNK_ROWS
            point = coordinates(point[1] * rows + place, self._shape)
        word = self._scales.load([at for at, size in zip(point, self._shape, strict=True) if size != 1])
        if is_float(word.dtype):
            return word
        return reinterpret(convert(word >> number % self._per_word * 8, dtypes.uint8), self._kind)

    def multiplied(self, origin: Any, start: Any, depth: int, kind: dtype) -> Region:
        """A slab of the operand, whose own first element is at `origin` along K."""
        shape = [depth if axis == self._depth_axis else size for axis, size in enumerate(self.matrix.lengths)]
        made = temporary(shape, kind, self.matrix, "scaled", "shared")

        def multiply(point: list[Any]) -> None:
            own = [at + start if axis == self._depth_axis else at for axis, at in enumerate(point)]
            scale = self._scale(own[1 - self._depth_axis], origin + own[self._depth_axis])
            made.buffer.store(point, convert(self.matrix.load(own), float32) * convert(scale, float32))

        points(shape, multiply)
        return made


def gemm_blockscaled(
    A: Any,
    B: Any,
    C: Any,
    SFA: Any,
    SFB: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: Any = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    *,
    k_start: Any = 0,
    sf_a_granularity_k: int = 32,
    sf_b_granularity_k: int = 32,
    sf_layout: str | None = None,
    mbar: Any = None,
    unit_flag_ctrl: Any = None,
    annotations: Any = None,
) -> None:
    """`C += (A * SFA) @ (B * SFB)`, with a row of scales for each row of `C` in `SFA`, and for each column in `SFB`.

    Element k takes the scale `(k_start + k) // granularity`, counted round and round its row.
    """
    in_block(_WHAT)
    if sf_layout not in _LAYOUTS:
        raise refusal(f"sf_layout is {_LAYOUTS[1]!r} or {_LAYOUTS[2]!r}, not {sf_layout!r}")
    a = _Scaled(A, SFA, 0 if transpose_A else 1, sf_a_granularity_k, sf_layout)
    b = _Scaled(B, SFB, 1 if transpose_B else 0, sf_b_granularity_k, sf_layout)
    kind = bfloat16 if max(a.digits, b.digits) <= _digits(bfloat16) else float32
    if not (isinstance(a.depth, int) and isinstance(b.depth, int) and a.depth == b.depth):
        raise refusal(f"{_WHAT} needs operands with one K, known when compiling, not {a.depth!r} and {b.depth!r}")
    origin, clears = integer(k_start, "k_start"), convert(clear_accum, dtypes.boolean)
    depth = a.depth if a.depth % _SLAB else _SLAB

    def slab(start: Any) -> None:
        left, right = (side.multiplied(origin, start, depth, kind) for side in (a, b))
        gemm(left, right, C, transpose_A, transpose_B, policy, clears & (start == 0))

    slab(0) if depth == a.depth else count(0, a.depth, depth, slab)

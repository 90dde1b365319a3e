"""`T.gemm_blockscaled`, whose scales may be packed, shuffled or shared between calls. The IR takes them in order."""

from __future__ import annotations

import math
import operator
from typing import Any

from tilemlir.language import dtypes
from tilemlir.language.buffers import Region, coordinates, region_of, spell, view_of
from tilemlir.language.copies import temporary, whole
from tilemlir.language.dtypes import float32, is_float
from tilemlir.language.expressions import convert, plain
from tilemlir.language.gemms import GemmWarpPolicy, matrix_of, operand_of, summing_in
from tilemlir.language.loops import points
from tilemlir.language.maths import reinterpret
from tilemlir.language.packing import Coded, Packed
from tilemlir.language.places import ignore_hints, refusal
from tilemlir.language.polynomials import halved, integer, is_even
from tilemlir.language.statements import Gemm, View
from tilemlir.language.tracing import in_block

_WHAT = "T.gemm_blockscaled"
_LAYOUTS = (None, "rowmajor", "blockscaled_chunk_kmajor")
_NVFP4_BLOCK, _CHUNK_ROWS = 16, 32
_OPERAND_TYPES = (dtypes.float16, dtypes.bfloat16, float32, dtypes.int8, dtypes.float8_e4m3fn, dtypes.float8_e5m2)


def _bytes_of(region: Region) -> View | None:
    """Of a coded tile, if the region is made of whole ones."""
    inner = region.buffer.bytes_in(region) if isinstance(region.buffer, Coded) else None
    return None if inner is None else view_of(inner, 2)


def _divisor(value: Any, most: int) -> int:
    """A divisor of `most` that is sure to divide `value`."""
    if isinstance(known := plain(value), int):
        return math.gcd(known, most)
    return 2 * _divisor(halved(value)[0], most // 2) if most % 2 == 0 and is_even(value) else 1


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
        self.kind = held if is_float(held) else packed
        is_packed = self.matrix.dtype == dtypes.float4_e2m1fn and isinstance(self.matrix.buffer, Packed)
        self.packed = _bytes_of(self.matrix) if is_packed else None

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
        return reinterpret(convert(word >> number % self._per_word * 8, dtypes.uint8), self.kind)

    def operand(self) -> View:
        """Any value of four bits is one of fp8 too."""
        kind = self.matrix.dtype
        wider = dtypes.float8_e4m3fn if kind.bits == 4 else float32
        return self.packed or operand_of(self.matrix, kind if kind in _OPERAND_TYPES else wider)

    def scales(self, origin: Any, drops_sign: bool) -> View:
        """As the IR takes them, in blocks that start where the operand does, which is at `origin` along K."""
        kind = self.kind if 8 <= self.kind.bits <= 32 else float32
        rows, block = self._shape[0], _divisor(origin, math.gcd(self._block, self.depth))
        shape = (rows, self.depth // block)
        as_given = self._scales.dtype == kind and block == self._block and _divisor(origin, self.depth) == self.depth
        view = (_bytes_of(self._scales) or view_of(self._scales, 2)) if as_given else None
        if view is not None and view.shape == shape and not (self._is_chunked or drops_sign):
            return view
        made = temporary(shape, kind, self._scales, "in_order", "shared")

        def pick(point: list[Any]) -> None:
            scale = self._scale(point[0], origin + point[1] * block)
            made.buffer.store(point, abs(scale) if drops_sign else scale)

        points(shape, pick)
        return _bytes_of(made) or whole(made)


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
    trace = in_block(_WHAT)
    ignore_hints(policy=policy != GemmWarpPolicy.Square)
    if sf_layout not in _LAYOUTS:
        raise refusal(f"sf_layout is {_LAYOUTS[1]!r} or {_LAYOUTS[2]!r}, not {sf_layout!r}")
    a = _Scaled(A, SFA, 0 if transpose_A else 1, sf_a_granularity_k, sf_layout)
    b = _Scaled(B, SFB, 1 if transpose_B else 0, sf_b_granularity_k, sf_layout)
    if not (isinstance(a.depth, int) and isinstance(b.depth, int) and a.depth == b.depth):
        raise refusal(f"{_WHAT} needs operands with one K, known when compiling, not {a.depth!r} and {b.depth!r}")
    origin, is_fp4 = integer(k_start, "k_start"), (a.packed is not None, b.packed is not None)
    # The IR drops the signs of NVFP4's scales by itself, if it sees that the operands are fp4.
    is_unseen = a.matrix.dtype == b.matrix.dtype == dtypes.float4_e2m1fn and not all(is_fp4)
    scales = tuple(side.scales(origin, is_unseen and side.kind == dtypes.float8_e4m3fn) for side in (a, b))
    operands, transposes = (a.operand(), b.operand()), (bool(transpose_A), bool(transpose_B))
    with summing_in(region_of(C, _WHAT), clear_accum) as (total, clear):
        trace.add(Gemm(*operands, total, *transposes, clear, scales=scales, is_fp4=is_fp4))

"""Small programs that use every kind of argument, and arguments for them."""

from functools import cache

import numpy as np

import tilemlir
from tests.support.end_to_end import guarded

# T = X * scale + shift, and then Y = T + count or T - count. The assertion stands between the two launches.
TWO_STEPS = """\
!wide = memref<?x?xf32, strided<[?, 1]>>
!mat = memref<?x64xf32>
!t = !tile.buf<8x64xf32, shared>
func.func @two_steps(%X: !wide, %T: !mat, %Y: !mat, %scale: f32, %shift: f16, %count: i32, %up: i1, %most: index) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %rows = memref.dim %Y, %c0 : !mat
  %blocks = arith.ceildivsi %rows, %c8 : index
  tile.launch (%b) in (%blocks) {
    %t = tile.alloc : !t
    %row = arith.muli %b, %c8 : index
    %offset = arith.extf %shift : f16 to f32
    tile.copy %X[%row, %c0] to %t : !wide, !t
    tile.parallel (%i, %j) in (8, 64) {
      %x = tile.load %t[%i, %j] : !t
      %scaled = arith.mulf %x, %scale : f32
      %y = arith.addf %scaled, %offset : f32
      tile.store %y, %t[%i, %j] : !t
    }
    tile.copy %t to %T[%row, %c0] : !t, !mat
  }
  %fits = arith.cmpi sle, %rows, %most : index
  cf.assert %fits, "too many rows"
  tile.launch (%b) in (%blocks) {
    %t = tile.alloc : !t
    %row = arith.muli %b, %c8 : index
    %plus = arith.sitofp %count : i32 to f32
    %minus = arith.negf %plus : f32
    %step = arith.select %up, %plus, %minus : f32
    tile.copy %T[%row, %c0] to %t : !mat, !t
    tile.parallel (%i, %j) in (8, 64) {
      %x = tile.load %t[%i, %j] : !t
      %y = arith.addf %x, %step : f32
      tile.store %y, %t[%i, %j] : !t
    }
    tile.copy %t to %Y[%row, %c0] : !t, !mat
  }
  return
}
"""


@cache
def two_steps(target):
    return tilemlir.compile(TWO_STEPS, target=target)


def two_steps_arguments(rows=20, pitch=72, up=False, most=100):
    x = guarded(np.arange(rows * pitch, dtype=np.float32).reshape(rows, pitch))[:, :64]
    t, y = (guarded(np.full((rows, 64), -77, np.float32)) for _ in range(2))
    return [x, t, y, 2.0, 0.5, 7, up, most]


def two_steps_answer(x, t, y, scale, shift, count, up, most):
    return x * scale + shift + (count if up else -count)


def gemm_arguments(m, n, k, offset=0):
    """Small integers, so that the answer is exact. A starts `offset` bytes past an aligned address."""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((m, k), (k, n)))
    return [guarded(a, offset), guarded(b), guarded(np.full((m, n), np.nan, np.float16))]


def gemm_answer(a, b, c):
    return np.maximum(a.astype(np.float64) @ b.astype(np.float64), 0)

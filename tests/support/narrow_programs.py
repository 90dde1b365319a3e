"""Programs on the types below 8 bits, and what NumPy and ml_dtypes make of their inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

import tilemlir.language as T

ROWS, COLUMNS = 4, 64


def packed(values):
    codes = values.view(np.uint8)
    return codes if T.dtype(values.dtype).bits == 8 else codes[..., ::2] & 15 | codes[..., 1::2] << 4


def unpacked(pairs, kind):
    pairs = pairs.view(np.uint8)
    return np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], -1).view(kind)


def every_float(kind, step=1):
    """Each 16-bit pattern, or in a wider type each bfloat16 and its two neighbours."""
    patterns = np.arange(0, 2**16, step, dtype=np.uint16)
    if np.dtype(kind).itemsize == 2:
        return patterns.view(kind)
    with np.errstate(all="ignore"):
        x = patterns.view("bfloat16").astype(kind)
        return np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])


@np.errstate(all="ignore")
def rounded(x, kind):
    x = x.astype(np.float64)
    if kind == "float8_e8m0fnu":
        code = np.searchsorted(2.0 ** np.arange(-127, 127), abs(x))
        return np.where(np.isnan(x), 255, code).astype(np.uint8).view(kind)
    if kind == "float4_e2m1fn":
        x = np.where(np.isnan(x), 6, x.clip(-6, 6))
        on_grid = np.round(x * 16)  # ml_dtypes would round a float64 twice, so leave only its side of each tie
        return np.copysign((on_grid + np.sign(x * 16 - on_grid) / 4) / 16, x).astype(np.float32).astype(kind)
    return np.nan_to_num(x).clip(*((-8, 7) if kind == "int4" else (0, 15))).astype(np.int8).astype(kind)


def conversion(source, dest, count, count_at_a_time=2048, **options):
    @T.prim_func
    def main(X: T.Tensor((count,), source), Y: T.Tensor((count,), dest)):
        with T.Kernel(T.ceildiv(count, count_at_a_time)) as block:
            for i in T.Parallel(count_at_a_time):
                at = block * count_at_a_time + i
                Y[at] = T.cast(X[at], dest, **options)

    return main


@dataclass(frozen=True)
class Store:
    """`body` writes some of Y from X in each of two blocks, and `expected` does the same on arrays."""

    body: Callable
    expected: Callable
    is_paired: bool

    @cache  # noqa: B019
    def program(self):
        @T.prim_func
        def main(X: T.Tensor((ROWS, COLUMNS), T.float32), Y: T.Tensor((ROWS, COLUMNS), T.float4_e2m1fn)):
            with T.Kernel(2, threads=32) as block:
                self.body(X, Y, block)

        return main

    def check(self, run):
        random = np.random.default_rng(0)
        x, y = (unpacked(random.integers(0, 256, (ROWS, COLUMNS // 2), np.uint8), "float4_e2m1fn") for _ in "xy")
        run(x.astype(np.float32), found := packed(y))
        self.expected(x, y)
        np.testing.assert_array_equal(found, packed(y))


STORES = {}


def store(expected=lambda x, y: np.copyto(y, x), is_paired=True):
    def register(body):
        STORES[body.__name__] = Store(T.macro(body), expected, is_paired)

    return register


@store()
def windows(X, Y, block):
    for i, j in T.Parallel(ROWS, 32):
        Y[i, block * 32 + j] = X[i, block * 32 + j]


@store()
def columns_first(X, Y, block):
    for j, i in T.Parallel(COLUMNS, 2):
        Y[block * 2 + i, j] = X[block * 2 + i, j]


@store()
def in_turn(X, Y, block):
    for start in T.serial(block * 32, block * 32 + 32, 8):
        for i in T.Parallel(ROWS):
            for j in T.serial(8):
                Y[i, start + j] = X[i, start + j]


@store()
def through_a_fragment(X, Y, block):
    held = T.alloc_fragment((2, COLUMNS), T.float4_e2m1fn)
    T.copy(X[block * 2, 0], held)
    T.copy(held, Y[block * 2, 0])


@store(lambda x, y: np.copyto(y, x[:, ::-1]))
def through_a_tile_backwards(X, Y, block):
    held = T.alloc_shared((2, COLUMNS), T.float4_e2m1fn)
    for i, j in T.Parallel(2, COLUMNS):
        held[i, COLUMNS - 1 - j] = X[block * 2 + i, j]
    T.copy(held, Y[block * 2, 0])


@store()
def through_a_scattered_tile(X, Y, block):
    held = T.alloc_shared((2, COLUMNS), T.float4_e2m1fn)
    for i, j in T.Parallel(2, COLUMNS):
        held[i, j * 5 % COLUMNS] = X[block * 2 + i, j * 5 % COLUMNS]
    T.copy(held, Y[block * 2, 0])


@store()
def reshaped(X, Y, block):
    flat = T.reshape(Y, (256,))
    for i in T.Parallel(128):
        flat[block * 128 + i] = T.reshape(X, (256,))[block * 128 + i]


@store()
def two_rows_at_once(X, Y, block):
    for i in T.Parallel(COLUMNS):
        for row in T.unroll(2):
            Y[block * 2 + row, i] = X[block * 2 + row, i]


@store()
def flat(X, Y, block):
    for i in T.Parallel(2 * COLUMNS):
        Y[block * 2 + i // COLUMNS, i % COLUMNS] = X[block * 2 + i // COLUMNS, i % COLUMNS]


@store()
def gathered_rows(X, Y, block):
    rows = T.alloc_shared((2,), T.int32)
    for i in T.Parallel(2):
        rows[i] = block * 2 + i
    for i, j in T.Parallel(2, COLUMNS):
        if rows[i] >= 0:
            Y[rows[i], j] = X[rows[i], j]


@store()
def by_each_thread(X, Y, block):
    row, column = divmod(block * 128 + T.get_thread_binding() * 4, COLUMNS)
    held = T.alloc_local((4,), T.float4_e2m1fn)
    for j in T.vectorized(4):
        held[j] = X[row, column + j]
    T.copy(held, Y[row, column])


@store(lambda x, y: np.negative(y, y))
def in_place(X, Y, block):
    for i, j in T.Parallel(2, COLUMNS):
        Y[block * 2 + i, j] = -Y[block * 2 + i, j]


@store(lambda x, y: np.copyto(y[:, :40], x[:, :40]))
def guarded(X, Y, block):
    for i, j in T.Parallel(ROWS, 32):
        if block * 32 + j < 40:
            Y[i, block * 32 + j] = X[i, block * 32 + j]


@store(lambda x, y: np.copyto(y[:, :41], x[:, :41]), is_paired=False)
def guarded_at_an_odd_place(X, Y, block):
    for i, j in T.Parallel(ROWS, 32):
        if block * 32 + j <= 40:
            Y[i, block * 32 + j] = X[i, block * 32 + j]


@store(is_paired=False)
def a_block_for_each_half(X, Y, block):
    for i, j in T.Parallel(ROWS, 32):
        Y[i, j * 2 + block] = X[i, j * 2 + block]


@store(lambda x, y: np.copyto(y[:, 1:31], x[:, 1:31]), is_paired=False)
def odd_windows(X, Y, block):
    held = T.alloc_shared((ROWS, 15), T.float4_e2m1fn)
    T.copy(X[0, 1 + block * 15], held)
    T.copy(held, Y[0, 1 + block * 15])


@store(lambda x, y: np.copyto(y, x, where=x.astype(np.float32) > y.astype(np.float32)), is_paired=False)
def where_larger(X, Y, block):
    for i, j in T.Parallel(2, COLUMNS):
        if X[block * 2 + i, j] > Y[block * 2 + i, j]:
            Y[block * 2 + i, j] = X[block * 2 + i, j]


@store(lambda x, y: np.copyto(y[:2], np.repeat(x[:2, ::2], 2, 1)), is_paired=False)
def read_back(X, Y, block):
    for j in T.Parallel(32):
        Y[block, j * 2] = X[block, j * 2]
        Y[block, j * 2 + 1] = Y[block, j * 2]

"""A small kernel for each row of "Unconfirmed on Ascend" in docs/verification.md. The interpreter gives the answer."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import tilemlir
import tilemlir.language as T
from tests.support.end_to_end import assert_guards_intact, guarded

M, N, K = T.dynamic("M, N, K")
BOTH, ONLY_950 = ("dav-2201", "dav-3510"), ("dav-3510",)
f16, f32 = T.float16, T.float32


@dataclass(frozen=True)
class Probe:
    assumption: str
    program: Callable
    arguments: Callable
    """Takes a number of blocks that is enough for each core to get several."""
    evidence: str
    """What the source must hold for the kernel to try the assumption at all."""
    targets: tuple[str, ...] = BOTH

    def check(self, target, run, blocks):
        """Raises if it fails."""
        program = self.program()
        kernel = tilemlir.compile(program, target)
        assert re.search(self.evidence, kernel.source, re.DOTALL), f"the source has no {self.evidence}"
        expected = self.arguments(blocks)
        args = [guarded(value) for value in expected]
        with np.errstate(all="ignore"):
            tilemlir.interpret(program, *expected)
        run(kernel, args)
        for position, (got, wanted) in enumerate(zip(args, expected, strict=True)):
            got, wanted = got.astype(np.float64), wanted.astype(np.float64)
            if len(wrong := np.argwhere((got != wanted) & ~(np.isnan(got) & np.isnan(wanted)))):
                at = tuple(map(int, wrong[0]))
                raise AssertionError(f"{len(wrong)} wrong in argument {position}: {got[at]} for {wanted[at]} at {at}")
        assert_guards_intact(args)


def small(dtype, *shape):
    """Whole numbers, so that every sum is exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def product(m, n, k, out=f32, relu=False, stages=2):
    """One tile of each operand's width. C is 64 wide, so that what a narrower store overruns shows."""

    @T.prim_func
    def probe(A: T.Tensor((M, K), f16), B: T.Tensor((K, n), f16), C: T.Tensor((M, 64), out)):
        with T.Kernel(T.ceildiv(M, m)) as block:
            a, b, c = T.alloc_shared((m, k), f16), T.alloc_shared((k, n), f16), T.alloc_fragment((m, n), f32)
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(K, k), num_stages=stages):
                T.copy(A[block * m, step * k], a)
                T.copy(B[step * k, 0], b)
                T.gemm(a, b, c)
            if relu:
                for i, j in T.Parallel(m, n):
                    c[i, j] = max(c[i, j], 0)
            T.copy(c, C[block * m, 0])

    return probe


def operands(m, n, k, out="f4", first_row=None):
    a = small("f2", m, k)
    a[0] = a[0] if first_row is None else first_row
    return [a, small("f2", k, n), np.full((m, 64), -77, out)]


def pointwise(function, dtype=f32, out=f32, width=64, unit=T.SimdVF):
    @T.prim_func
    def probe(X: T.Tensor((M, width), dtype), Y: T.Tensor((M, width), out)):
        with T.Kernel(T.ceildiv(M, 16)) as block:
            x, y = T.alloc_fragment((16, width), dtype), T.alloc_fragment((16, width), out)
            T.copy(X[block * 16, 0], x)
            with unit():
                for i, j in T.Parallel(16, width):
                    y[i, j] = function(x, i, j)
            T.copy(y, Y[block * 16, 0])

    return probe


def rows(blocks, dtype="f4", out="f4", width=64, times=1):
    return [small(dtype, 16 * blocks, width) * np.dtype(dtype).type(times), np.zeros((16 * blocks, width), out)]


def ranked():
    @T.prim_func
    def probe(X: T.Tensor((M, 160), f32), At: T.Tensor((M, 160), T.int32)):
        with T.Kernel(M) as block:
            x, y, at = T.alloc_fragment((160,), f32), T.alloc_fragment((160,), f32), T.alloc_fragment((160,), T.int32)
            T.copy(X[block, 0], x)
            T.sort(x, y, at)
            T.copy(at, At[block, 0])

    return probe


def extremes(blocks):
    values = np.array([-np.inf, -1, -1e-44, 0, 1e-45, 1e-44, 3e38], "f4")
    return [values[small("i4", blocks, 160) + 3], np.zeros((blocks, 160), "i4")]


def after_nan():
    """The first launch leaves NaN in L1, L0A and L0B of every core."""

    @T.prim_func
    def probe(
        Junk: T.Tensor((128, 128), f16),
        Lost: T.Tensor((M, 128), f32),
        A: T.Tensor((M, 24), f16),
        C: T.Tensor((M, 20), f32),
    ):
        with T.Kernel(T.ceildiv(M, 20)) as block:
            junk, lost = T.alloc_shared((128, 128), f16), T.alloc_fragment((128, 128), f32)
            T.copy(Junk, junk)
            T.gemm(junk, junk, lost, clear_accum=True)
            T.copy(lost[:20, :], Lost[block * 20, 0])
        with T.Kernel(T.ceildiv(M, 20)) as block:
            a, c = T.alloc_shared((20, 24), f16), T.alloc_fragment((20, 20), f32)
            T.copy(A[block * 20, 0], a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            T.copy(c, C[block * 20, 0])

    return probe


def after_nan_arguments(blocks):
    m = 20 * blocks
    return [np.full((128, 128), np.nan, "f2"), np.zeros((m, 128), "f4"), small("f2", m, 24), np.zeros((m, 20), "f4")]


def modes():
    """Only the second gemm needs every bit of f32, and only the first store adds."""
    Matrix = T.Tensor((M, 32), f32)

    @T.prim_func
    def probe(A: Matrix, Fine: Matrix, Sum: Matrix, Exact: Matrix):
        with T.Kernel(T.ceildiv(M, 32)) as block:
            cut = T.alloc_shared((32, 32), T.tfloat32)
            a, fine = T.alloc_shared((32, 32), f32), T.alloc_shared((32, 32), f32)
            first, second = T.alloc_fragment((32, 32), f32), T.alloc_fragment((32, 32), f32)
            T.copy(A[block * 32, 0], cut)
            T.copy(A[block * 32, 0], a)
            T.copy(Fine[block * 32, 0], fine)
            T.gemm(cut, cut, first, clear_accum=True)
            T.gemm(a, fine, second, clear_accum=True)
            T.atomic_add(Sum[block * 32, 0], first)
            T.copy(second, Exact[block * 32, 0])

    return probe


def modes_arguments(blocks):
    a = small("f4", 32 * blocks, 32)
    return [a, a + np.float32(2**-14), a + 1, a + 2]


def rewritten(read):
    """Three launches: two `read` the same elements, and the one between them changes those."""
    Matrix = T.Tensor((M, 64), f32)

    @T.prim_func
    def probe(X: Matrix, Before: Matrix, After: Matrix):
        for source, dest in ((X, Before), (Before, X), (X, After)):
            with T.Kernel(T.ceildiv(M, 16)) as block:
                x = T.alloc_fragment((16, 64), f32)
                read(source, block * 16, x)
                for i, j in T.Parallel(16, 64):
                    x[i, j] += 1
                T.copy(x, dest[block * 16, 0], eviction_policy="evict_first" if read is past_l2 and dest is X else None)

    return probe


@T.macro
def by_scalar(X, row, x):
    T.fill(x, X[row, 0])


@T.macro
def past_l2(X, row, x):
    T.copy(X[row, 0], x, eviction_policy="evict_first")


@T.macro
def by_threads(X, row, x):
    with T.SimtVF():
        for i, j in T.Parallel(16, 64):
            x[i, j] = X[row + i, j * 5 % 64]


def thrice(blocks):
    return [*rows(blocks), np.zeros((16 * blocks, 64), "f4")]


def exchange(m=32, n=32):
    """An accumulator goes to the vector cores, and from there to L1 as the next gemm's operand."""

    @T.prim_func
    def probe(A: T.Tensor((M, 32), f16), B: T.Tensor((32, n), f16), C: T.Tensor((M, 32), f32)):
        with T.Kernel(T.ceildiv(M, m)) as block:
            a, b, p = T.alloc_shared((m, 32), f16), T.alloc_shared((32, n), f16), T.alloc_shared((m, n), f16)
            s, c = T.alloc_fragment((m, n), f32), T.alloc_fragment((m, 32), f32)
            T.copy(A[block * m, 0], a)
            T.copy(B, b)
            T.gemm(a, b, s, clear_accum=True)
            for i, j in T.Parallel(m, n):
                p[i, j] = T.abs(s[i, j]) + 1
            T.gemm(p, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C[block * m, 0])

    return probe


def exchanged(blocks, m=32, n=32):
    return [small("f2", m * blocks, 32), small("f2", 32, n), np.zeros((m * blocks, 32), "f4")]


def steered():
    """The cube core needs a row that the vector cores compute."""

    @T.prim_func
    def probe(A: T.Tensor((M, 32), f16), B: T.Tensor((32, 32), f16), C: T.Tensor((M, 32), f32)):
        with T.Kernel(T.ceildiv(M, 32)) as block:
            a, b, c = T.alloc_shared((32, 32), f16), T.alloc_shared((32, 32), f16), T.alloc_fragment((32, 32), f32)
            x, largest = T.alloc_fragment((4,), f32), T.alloc_fragment((1,), f32)
            T.copy(A[block, :4], x)
            T.reduce_absmax(x, largest, dim=0)
            T.copy(A[T.cast(largest[0], T.int32), 0], a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C[block * 32, 0])

    return probe


def many_loads():
    """More signals from MTE2 to V than there are flags."""

    @T.prim_func
    def probe(X: T.Tensor((M, 64), f32), Y: T.Tensor((M, 64), f32)):
        with T.Kernel(T.ceildiv(M, 16)) as block:
            tiles = [T.alloc_fragment((64,), f32) for _ in range(9)]
            for row, tile in enumerate(tiles):
                T.copy(X[block * 16 + row, 0], tile)
            for row, tile in enumerate(tiles):
                for j in T.Parallel(64):
                    tile[j] += 1
                T.copy(tile, Y[block * 16 + row, 0])

    return probe


def scalars():
    @T.prim_func
    def probe(H: T.Tensor((4,), f16), B: T.Tensor((4,), T.bfloat16), U: T.Tensor((4,), T.uint64)):
        with T.Kernel(1):
            H[0] = H[1] * H[2] + T.cast(U[1], f16)
            B[0] = B[1] * B[2] + T.cast(U[2], T.bfloat16)
            U[0] = T.cast(T.sqrt(T.cast(U[3], f32)), T.uint64)

    return probe


def affine(x, i, j):
    return x[i, j] * 2 + 1


def wide_integers(x, i, j):
    return T.cast(x[i, j], T.int64) * (2**40 + 1) // 3


PROBES = [
    Probe("Each pair of pipes has its own flag ids", lambda: pointwise(affine), rows, "<[\\w:]+V_MTE2>.*V_MTE3>"),
    Probe("Fixpipe takes a ragged nSize", lambda: product(32, 20, 32), lambda _: operands(32, 20, 32), "l0c_to_gm"),
    Probe("Fixpipe takes a large srcStride", lambda: product(64, 32, 32), lambda _: operands(9, 32, 32), "l0c_to_gm"),
    Probe(
        "Vector results overflow to infinity",
        lambda: pointwise(lambda x, i, j: x[i, j] + x[i, j], f16, f16),
        lambda _: rows(1, "f2", "f2", times=16384),
        "SetCtrlSpr<48",
    ),
    Probe(
        "Fixpipe overflows to infinity",
        lambda: product(32, 32, 32, f16),
        lambda _: operands(32, 32, 32, "f2", first_row=32768),
        "F322F16",
    ),
    Probe(
        "Fixpipe's ReLU keeps NaN",
        lambda: product(32, 32, 32, relu=True),
        lambda _: operands(32, 32, 32, first_row=np.nan),
        "relu=\\*/true",
    ),
    Probe("Mmad ignores NaN beyond m, n and k", after_nan, after_nan_arguments, "mmad_params\\(20, 20, 24"),
    Probe(
        "Fill and DataCopy need no barrier",
        lambda: product(32, 32, 64),
        lambda blocks: operands(32 * blocks - 5, 32, 200),
        "tl::zero_outside",
    ),
    Probe("Modes apply in the order of issue", modes, modes_arguments, "SetHF32Mode.*SetAtomicAdd"),
    Probe("A cross-core id may be set again", exchange, exchanged, "CrossCoreSetFlag"),
    Probe("The scalar cache starts empty", lambda: rewritten(by_scalar), thrice, "GetValue"),
    Probe(
        "bisheng accepts the scalar helpers",
        scalars,
        lambda _: [small("f2", 4), small("bfloat16", 4), np.array([0, 5, 7, 2**62], "u8")],
        "tl::from_unsigned",
    ),
    Probe("Copies past L2 are coherent", lambda: rewritten(past_l2), thrice, "tl::uncached"),
    Probe("Sorts are stable, and order subnormals and infinities", ranked, extremes, "MrgSort"),
    Probe("The cube's scalar unit may wait", steered, exchanged, r"CrossCoreWaitFlag\(", ONLY_950),
    Probe("A lock orders as a flag does", many_loads, rows, r"Lock(<\w+>[^;]*;)\s*[\w:]+Unlock\1", ONLY_950),
    Probe("Flags pass on a cross-core wait", exchange, exchanged, "CrossCoreWaitFlag<2, PIPE_", ONLY_950),
    Probe(
        "Fixpipe splits any even number of rows",
        lambda: exchange(6, 48),
        lambda blocks: exchanged(blocks, 6, 48),
        "tl::split_to_ub",
        ONLY_950,
    ),
    Probe("Both vector cores may write L1 directly", exchange, exchanged, "VIA_SSBUF.*tl::ub_to_l1", ONLY_950),
    Probe(
        "SIMT functions run in order, in the declared UB, with our helpers",
        lambda: pointwise(wide_integers, out=T.int64, unit=T.SimtVF),
        lambda blocks: rows(blocks, out="i8"),
        "__simt_callee__",
        ONLY_950,
    ),
    Probe("The threads' cache starts empty", lambda: rewritten(by_threads), thrice, "__simt_vf__[^{]*__gm__", ONLY_950),
    Probe(
        "Pipes get locks in program order",
        lambda: product(32, 32, 256, stages=8),
        lambda blocks: operands(32 * blocks, 32, 2560),
        "Lock<PIPE_MTE2>.*Lock<PIPE_M>",
        ONLY_950,
    ),
    Probe(
        "Junk in idle lanes is harmless",
        lambda: pointwise(lambda x, i, j: x[i, j] * 2 + x[i, 0], width=20),
        lambda blocks: rows(blocks, width=20),
        "__simd_vf__",
        ONLY_950,
    ),
    Probe(
        "16-bit calls work under a 32-bit mask",
        lambda: pointwise(lambda x, i, j: T.cast(x[i, 63 - j] + x[i, j], f32) * 2, f16),
        lambda blocks: rows(blocks, "f2"),
        "Gather",
        ONLY_950,
    ),
]

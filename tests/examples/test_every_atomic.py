"""Each atomic on each type, in a tensor and in a tile, and effects beside the tensor cores."""

import linecache
import re

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.effect_programs import IN_A_BLOCK, inputs
from tests.support.nvcc import nvcc

RULES = {"add": np.add, "max": np.fmax, "min": np.fmin, "and": np.bitwise_and, "or": np.bitwise_or}
RULES |= {"xor": np.bitwise_xor}
TYPES = ("int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "bfloat16", "float32", "float64")


def every_atomic(dtype, kinds, in_tensor):
    @T.prim_func
    def main(X: T.Tensor((8, 4), dtype), Y: T.Tensor((8, 4), dtype), Z: T.Tensor((3, 4), dtype)):
        with T.Kernel(1):
            y = Y if in_tensor else T.alloc_shared((8, 4), dtype)
            if not in_tensor:
                T.copy(Y, y)
            for i, j in T.Parallel(8, 4):
                for row, kind in enumerate(kinds):
                    getattr(T, f"atomic_{kind}")(y[row, j], X[i, j])
            for j in T.Parallel(4):
                Z[0, j] = T.atomic_exchange(y[6, j], X[0, j])
                Z[1, j] = T.atomic_max(y[6, j], X[1, j], return_prev=True)
                T.atomic_store(y[7, j], X[2, j], "relaxed")
                Z[2, j] = T.atomic_load(y[7, j], "relaxed")
            if not in_tensor:
                T.copy(y, Y)

    return main


CASES = [("sm_80", dtype, in_tensor) for dtype in TYPES for in_tensor in (True, False)]


@pytest.mark.parametrize(("target", "dtype", "in_tensor"), [*CASES, ("dav-3510", "uint32", False)])
def test_every_atomic(target, dtype, in_tensor):
    kinds = list(RULES)[: 3 if "float" in dtype else 6]
    x, start = np.random.default_rng(0).integers(-9, 9, (2, 8, 4)).astype(dtype)
    expected = start.copy()
    for row, kind in enumerate(kinds):
        for line in x:
            expected[row] = RULES[kind](expected[row], line)
    expected[6:] = np.fmax(x[0], x[1]), x[2]
    program = every_atomic(dtype, kinds, in_tensor)
    for run in (lambda *args: tilemlir.interpret(program, *args), tilemlir.compile(program, target=target).simulate):
        run(x, y := start.copy(), z := np.zeros((3, 4), dtype))
        assert y.tolist() == expected.tolist()
        assert z.tolist() == [start[6].tolist(), x[0].tolist(), x[2].tolist()]


@pytest.mark.parametrize("target", ["sm_100a", "dav-3510"])
@pytest.mark.parametrize("name", IN_A_BLOCK)
def test_atomics_in_a_block(name, target):
    make, is_right = IN_A_BLOCK[name]
    tilemlir.compile(make(), target=target).simulate(x := inputs(), y := np.zeros(256, np.int32))
    assert is_right(x, y)


@pytest.mark.parametrize("target", ["dav-2201", "dav-3510"])
def test_each_assertion_of_the_vector_unit_traps_at_its_line(target):
    @T.prim_func
    def main(X: T.Tensor((3, 40), T.float32)):
        with T.Kernel(1):
            for i, j in T.Parallel(3, 40):
                T.device_assert(X[i, j] >= 0)
                if i > 0:
                    T.device_assert(abs(X[i, j]) < 5)

    kernel, x = tilemlir.compile(main, target=target), np.ones((3, 40), np.float32)
    kernel, x[0, 7], lines = kernel.with_source(kernel.source + "\n"), 9, []
    kernel.simulate(x)
    for x[2, 39] in (-9, 9):
        with pytest.raises(tilemlir.SimulationError, match="Trap") as failure:
            kernel.simulate(x)
        lines.append(int(re.search(r"atomic.py:(\d+)", str(failure.value))[1]))
    assert [linecache.getline(__file__, line).strip()[16:19] for line in lines] == ["X[i", "abs"]


def checked_gemm(prints):
    Matrix = T.Tensor((128, 128), T.float16)

    @T.prim_func
    def main(A: Matrix, B: Matrix, Largest: T.Tensor((2,), T.float32)):
        with T.Kernel(2) as block:
            a, b = T.alloc_shared((64, 32), T.float16), T.alloc_shared((32, 128), T.float16)
            c = T.alloc_fragment((64, 128), T.float32)
            T.clear(c)
            for k in T.Pipelined(4, num_stages=2):
                T.device_assert(A[block, k] < 100, "too large")
                T.copy(A[block * 64, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, c)
                if prints:
                    T.print(k, msg="k")
            for i, j in T.Parallel(64, 128):
                T.device_assert(T.isfinite(c[i, j]))
                T.atomic_max(Largest[block], c[i, j])

    return main


@pytest.mark.parametrize(
    ("target", "prints"), [("sm_80", True), ("sm_90a", False), ("sm_90a", True), ("sm_100a", True)]
)
def test_effects_beside_a_gemm(target, prints, capsys):
    a, b = np.random.default_rng(0).integers(-3, 3, (2, 128, 128)).astype(np.float16)
    kernel, largest = tilemlir.compile(checked_gemm(prints), target=target), np.zeros(2, np.float32)
    assert kernel.cubin
    assert prints or "wgmma" in kernel.source
    kernel.simulate(a, b, largest)
    assert largest.tolist() == (a.astype(np.float32) @ b).reshape(2, -1).max(1).tolist()
    expected = [f"block {block}: k = {k}" for block in range(2) for k in range(4)]
    assert sorted(capsys.readouterr().out.splitlines()) == expected * prints
    a[1, 3] = 100
    with pytest.raises(tilemlir.SimulationError, match=r"too large|trapped"):
        kernel.with_source(kernel.source + "\n").simulate(a, b, largest)


@T.prim_func
def split_gemm(
    A: T.Tensor((64, 256), T.float16),
    B: T.Tensor((256, 64), T.float16),
    Parts: T.Tensor((4, 64, 64), T.float32),
    Counts: T.Tensor((2,), T.int32),
    C: T.Tensor((64, 64), T.float32),
):
    """Blocks take parts of K for as long as there are any. The one that ends the last part sums them all."""
    with T.Kernel(2):
        a, b = T.alloc_shared((64, 32), T.float16), T.alloc_shared((32, 64), T.float16)
        c, staged = T.alloc_fragment((64, 64), T.float32), T.alloc_shared((64, 64), T.float32)
        while (part := T.atomic_add(Counts[0], 1, return_prev=True)) < 4:
            T.clear(c)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[0, part * 64 + k * 32], a)
                T.copy(B[part * 64 + k * 32, 0], b)
                T.gemm(a, b, c)
            T.copy(c, staged)
            T.copy(staged, Parts[part, 0, 0])
            if T.atomic_add(Counts[1], 1, "acq_rel", return_prev=True) == 3:
                for each in range(4):
                    T.copy(Parts[each, 0, 0], staged)
                    T.atomic_add(C, staged)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
def test_blocks_hand_tiles_over(target):
    a = np.random.default_rng(0).integers(-3, 3, (64, 256)).astype(np.float16)
    parts, c = np.zeros((4, 64, 64), np.float32), np.zeros((64, 64), np.float32)
    tilemlir.compile(split_gemm, target=target).simulate(a, a.T.copy(), parts, np.zeros(2, np.int32), c)
    assert (c == a.astype(np.float32) @ a.T).all()


def test_nvcc_takes_them(tmp_path):
    (file := tmp_path / "effects.cu").write_text(tilemlir.compile(checked_gemm(True), target="sm_80").source)
    nvcc("-arch=sm_80", "-std=c++17", "-c", file, "-o", tmp_path / "effects.o", "-Werror=all-warnings")

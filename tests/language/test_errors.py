"""Every message points at the user's Python."""

import inspect
import re

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.language.support import line_marked, refused
from tilemlir.cli import opt

Matrix = T.Tensor((64, 64), T.float16)
n = T.dynamic("n")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda A, t: T.launch_thread("x", 4), "T.launch_thread is not supported: .*T.Kernel"),
        (lambda A, t: T.named_barrier_arrive(1, 256), "T.named_barrier_arrive is not supported: remove it"),
        (lambda A, t: T.tma_gather4(A, t), "T.tma_gather4 is not supported: use T.copy"),
        (lambda A, t: T.atomic_mul(A[0, 0], 1), "T.atomic_mul is not supported: the atomics are add, max"),
        (lambda A, t: T.alloc_fragmnet(4, "int8"), r"there is no T.alloc_fragmnet; did you mean T.alloc_fragment\?"),
        (lambda A, t: T.alloc_shared((n, 4), "int8"), r"known when compiling, but these are \(n, 4\)"),
        (lambda A, t: T.alloc_shared((4.0, 4), "int8"), "a size must be an integer, not float"),
        (lambda A, t: T.alloc_shared((2**20, 2**20), "int8"), "16777216"),
        (lambda A, t: A[0], r"A of shape \(64, 64\) takes 2 indices, not 1"),
        (lambda A, t: A[0, 0.5], "an index must be an integer, not float32"),
        (lambda A, t: A[0, -1], r"(?s)the index -1 of A .*A.shape\[1\] - 1 for the first, or T.int32\(-1\)"),
        (lambda A, t: A[-4:, 0], "the index -4 of A"),
        (lambda A, t: T.copy(t, t[:4, :]), "the destination is too small"),
        (lambda A, t: T.uint64(1) // -2, "-2 is no uint64"),
        (lambda A, t: T.reduce_argmax(t, T.alloc_fragment(16, "float32")), "up to 31, which float32 cannot hold"),
        (lambda A, t: A[0, ::2], "a slice cannot have a step"),
        (lambda A, t: t * 2, "there is no arithmetic on all of tile"),
        (lambda A, t: T.exp(t), "expected a scalar, got a whole buffer"),
        (lambda A, t: n / 2, "'/' between integers is ambiguous"),
        (lambda A, t: [1, 2][n], "Python needs this value as a number now"),
        (lambda A, t: T.copy(T.reshape(A, (4, 4, 256)), t), r"cannot pair \(4, 4, 256\) .* \(16, 32\) of tile"),
        (lambda A, t: T.copy(t, 3), "T.copy takes a tile, a tensor, .* not int"),
        (lambda A, t: T.fill(t[10:20, :], 0), "reaches index 19 in dimension 0 of tile"),
        (lambda A, t: T.fill(t, n), "'n' is not the size of any tensor's dimension"),
        (lambda A, t: T.gemm(t, t, T.alloc_fragment((16, 32), "float32"), clear_accum=True), "16x32"),
        (lambda A, t: T.reduce_max(t, T.alloc_fragment(32, "float16")), r"gives \(16\), but .* has the shape \(32\)"),
        (lambda A, t: T.copy(T.alloc_shared((8, 8), "float16"), A[0, 0]), "before anything has written it"),
        (lambda A, t: T.const("M"), "T.const belongs in a function under @tilemlir.jit"),
    ],
)
def test_a_mistake_is_reported_at_its_line(mistake, message):
    with pytest.raises(tilemlir.CompileError, match=message) as caught:

        @T.prim_func
        def main(A: Matrix):
            with T.Kernel(1):
                tile = T.alloc_shared((16, 32), T.float16)
                T.clear(tile)
                mistake(A, tile)

    assert str(caught.value).startswith(f"{__file__}:{mistake.__code__.co_firstlineno}:")
    assert "(lambda A, t: " in str(caught.value)


def test_things_out_of_place():
    with refused("T.copy belongs in a function under @T.prim_func"):
        T.copy(1, 2)  # here
    assert not hasattr(T, "tcgen05_mma")


def test_a_parameter_needs_its_annotation():
    with refused("the parameter 'B' needs an annotation"):

        @T.prim_func
        def main(A: Matrix, B):  # here
            pass


def test_no_tile_operation_in_parallel():
    with refused("T.gemm works on whole tiles, so it cannot stand inside T.Parallel"):

        @T.prim_func
        def main(A: Matrix):
            with T.Kernel(1):
                for _ in T.Parallel(4):
                    T.gemm(A, A, A)  # here


def test_an_error_of_the_compiler():
    @T.prim_func
    def main(A: Matrix):
        with T.Kernel(1):
            tile = T.alloc_l1((64, 64), T.float16)  # here
            T.copy(A, tile)
            T.copy(tile, A)

    with refused("l1"):
        tilemlir.compile(main, "sm_80")


def test_remarks_races_and_the_ir(tmp_path, capsys):
    @T.prim_func
    def größe(A: Matrix, Ünï: Matrix):
        with T.Kernel(1):
            tile = T.alloc_shared((16, 64), T.float16)
            for k in T.Pipelined(4, num_stages=1000):  # loop
                T.copy(A[k * 16, 0], tile)  # load
                for i, j in T.Parallel(16, 64):
                    Ünï[k * 16 + i, j] = tile[15 - i, 63 - j]  # use

    kernel, frame = tilemlir.compile(größe, "sm_80"), inspect.currentframe()
    assert [(each.file, each.line) for each in kernel.remarks if "1000" in each.message] == [
        (__file__, line_marked("loop", frame))
    ]
    a = np.arange(64 * 64).astype(np.float16).reshape(64, 64)
    racing = kernel.with_source(
        re.sub(r"(?m)^ +(__syncthreads|tl::\w*(sync|barrier)\w*)(<.*>)?\(.*\);", "", kernel.source)
    )
    with pytest.raises(tilemlir.SimulationError, match=rf"(?s)tile.*test_errors.py:{line_marked('use', frame)}"):
        racing.simulate(a, np.empty_like(a))
    (tmp_path / "kernel.mlir").write_text(kernel.ir)
    assert opt.main([str(tmp_path / "kernel.mlir"), "--target=sm_80", "--emit=source"]) == 0
    assert capsys.readouterr().out == kernel.source

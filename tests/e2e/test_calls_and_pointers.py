"""Calls of C and tensors at addresses: what the simulator runs, and what it reports."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T

Floats = T.Tensor((64,), T.float32)
SOURCE = """
__device__ float scaled(float x, unsigned by) { return x * by; }
__device__ float scaled(float x, int by) { return -x * by; }
"""


@T.prim_func
def calls(X: Floats, Y: T.Tensor((2, 64), T.float32)):
    with T.Kernel(1, threads=64, prelude=SOURCE):
        T.import_source("template <int N> __device__ void put(float* p, int x) { *p = x + N; }")
        for i in T.Parallel(64):
            scaled = T.call_extern("float32", "scaled", X[i], T.uint32(2))
            Y[0, i] = scaled + T.call_extern("float32", "scaled", scaled, 5)
        t = T.get_thread_binding()
        T.call_extern("void", "put<3>", T.address_of(Y[1, 63 - t]), T.call_extern("int32", "__popc", t))


def test_the_simulator_runs_c_and_the_interpreter_says_that_it_cannot():
    x, y = np.arange(64, dtype=np.float32), np.zeros((2, 64), np.float32)
    with pytest.raises(tilemlir.SimulationError, match=r"pointers.py:\d+:\d+: .*cannot run the C function scaled"):
        tilemlir.interpret(calls, x, y)
    with pytest.warns(UserWarning, match="only the emitted code is checked"):
        tilemlir.compile(calls, target="sm_90a").simulate(x, y)
    assert y.tolist() == [(-8 * x).tolist(), [t.bit_count() + 3 for t in range(64)][::-1]]


@pytest.mark.parametrize(("name", "dtype"), [("half", "float16"), ("bfloat16", "bfloat16")])
def test_directed_conversions(name, dtype):
    @T.prim_func
    def main(X: Floats, Y: T.Tensor((3, 64), dtype)):
        with T.Kernel(1):
            for i in T.Parallel(64):
                for row, mode in enumerate(("rd", "ru", "rz")):
                    Y[row, i] = T.call_extern(dtype, f"__float2{name}_{mode}", X[i])

    x = np.random.default_rng(0).normal(size=64).astype(np.float32)
    x[:8] = 0, 1, 1e-43, -1e-43, 3.4e38, -3.4e38, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        every = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
    every = np.sort(every[~np.isnan(every)])
    below, above = every[np.searchsorted(every, x, "right") - 1], every[np.searchsorted(every, x)]
    found = tilemlir.interpret(main, x, out_idx=1).astype(np.float32)
    assert found.tolist() == [below.tolist(), above.tolist(), np.where(x < 0, above, below).tolist()]


@T.prim_func
def through_table(Sources: T.Tensor((2,), T.ptr), out: T.ptr, Total: Floats, n: T.int32):
    Out = T.make_tensor(out, (2, n), T.float32)
    with T.Kernel(1):
        part = T.alloc_shared((64,), T.float32)
        for row in range(2):
            T.copy(T.make_tensor(Sources[row], (n,), T.float16)[0], part)
            T.copy(part, Out[row, 0])
        for i in T.Parallel(64):
            Total[i] = Out[0, n - 1 - i] + Out[1, n - 1 - i]


def table(*arrays):
    return np.array([array.ctypes.data for array in arrays])


def interpreted(*args):
    tilemlir.interpret(through_table, *args)


def emulated(*args):
    kernel = tilemlir.compile(through_table, target="sm_80")
    kernel.with_source(kernel.source + "\n").simulate(*args)


def simulated(*args):
    tilemlir.compile(through_table, target="sm_80").simulate(*args)


@pytest.mark.parametrize("run", [interpreted, simulated])
def test_tensors_from_a_table_of_pointers(run):
    held = {"a": (np.arange(50, dtype=np.float16),), "b": np.ones(60, np.float16)[10:]}
    out, total = np.zeros((2, 50), np.float32), np.zeros(64, np.float32)
    run(table(held["a"][0], held["b"]), out, total, 50)
    assert out.tolist() == [list(range(50)), [1] * 50]
    assert total.tolist() == [*range(50, 0, -1), *[0] * 14]


def test_a_pointer_reaches_only_its_own_live_array():
    a, out, total = np.ones(50, np.float16), np.zeros((2, 64), np.float32), np.zeros(64, np.float32)
    for runs, arguments, message in (
        ([interpreted], (table(a, a), out, total, 51), "element 50 from the address .* which has 50 from there on"),
        ([emulated], (table(a, a), out, total, 51), "out-of-range access"),
        ([interpreted, emulated], (table(a, a) * 0 + 4096, out, total, 8), "in no (live NumPy )?array"),
        ([interpreted], (table(a, a) + 1, out, total, 8), "no multiple of 2"),
        ([interpreted], (table(a, a), total, total, 8), "reaches the argument Total, and one of the two is written"),
    ):
        for run in runs:
            with pytest.raises(tilemlir.SimulationError, match=message):
                run(*arguments)


def test_threads_keep_inside_the_shape():
    @T.prim_func
    def main(out: T.ptr):
        with T.Kernel(1, threads=32):
            Out, t = T.make_tensor(out, (3,), T.int32, strides=(2,)), T.get_thread_binding()
            Out[t - 1] += t + Out[t + 3]

    tilemlir.compile(main, target="sm_80").simulate((out := np.ones(12, np.int32))[2:])
    assert out.tolist() == [1, 1, 2, 1, 3, 1, 4, 1, 1, 1, 1, 1]


def test_blocks_that_meet_through_a_pointer_are_reported():
    @T.prim_func
    def main(out: T.ptr):
        with T.Kernel(2) as block:
            T.make_tensor(out, (4,), T.int32)[1] = block

    with pytest.raises(tilemlir.SimulationError, match=r"block \(1\) writes \(the array at .*\)\[1\], which block"):
        tilemlir.interpret(main, np.zeros(4, np.int32))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda X: T.call_extern("void", "f"), "a kernel for dav-2201 cannot call C"),
        (lambda X: T.call_extern("void", "f(); g"), r"'f\(\); g' is no name of a C\+\+ function"),
        (lambda X: T.address_of(T.alloc_shared((4,), T.int8)[0]), "only a tensor argument's elements have addresses"),
        (lambda X: T.fill(T.make_tensor(T.int64(X[0]), (4,)), 1), "a kernel for dav-2201 cannot follow a pointer"),
        (lambda X: T.make_tensor(X[0], (4,)), "takes a T.ptr or a 64-bit address in global memory, not float32"),
        (
            lambda X: T.atomic_add(T.make_tensor(T.int64(X[0]), (4,))[0], 1),
            "comes from a pointer, so it has no atomics",
        ),
    ],
)
def test_refusals(body, message):
    def main(X: Floats):
        with T.Kernel(1):
            body(X)

    with pytest.raises(tilemlir.CompileError, match=f"pointers.py:{body.__code__.co_firstlineno}:.*{message}"):
        tilemlir.compile(T.prim_func(main), target="dav-2201")

"""Assertions, printing and atomics do the same in the interpreter and in the emitted code."""

import inspect
import re

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.effect_programs import IN_A_BLOCK, PROGRAMS, Ints, chain_of_blocks, inputs, last_block_sums


def emitted_only(program, target):
    """`simulate` would stop in the interpreter, which does not run for an edited source."""
    kernel = tilemlir.compile(program, target=target)
    return kernel.with_source(kernel.source + "\n")


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if text in line)


@pytest.mark.parametrize("name", PROGRAMS)
def test_atomics(name):
    make, is_right = PROGRAMS[name]
    program, x = make(), inputs()
    for run in (lambda y: tilemlir.interpret(program, x, y), lambda y: emitted_only(program, "sm_90a").simulate(x, y)):
        run(y := np.zeros_like(x))
        assert is_right(x, y)


def test_a_run_of_adds_gives_what_was_there():
    @T.prim_func
    def main(Y: T.Tensor((6,), T.float16)):
        with T.Kernel(1):
            Y[4:6] = T.atomic_addx2(Y[0], Y[2], return_prev=True)

    tilemlir.interpret(main, y := np.arange(6, dtype=np.float16))
    assert y.tolist() == [2, 4, 2, 3, 0, 1]


def test_a_plain_read_may_meet_only_an_atomic_that_reads():
    def run(atomic):
        @T.prim_func
        def main(X: Ints, Y: Ints):
            with T.Kernel(2) as block:
                Y[block] = X[0] + atomic(X[0])

        return tilemlir.interpret(main, np.ones(256, np.int32), out_idx=1)

    assert run(lambda element: T.atomic_load(element, "relaxed"))[:2].tolist() == [2, 2]
    with pytest.raises(tilemlir.SimulationError, match=r"reads X\[0\], which block \(0\) atomically updates"):
        run(lambda element: T.atomic_max(element, 3, return_prev=True))


def test_a_hand_over_without_a_memory_order_is_a_race():
    program, x = last_block_sums("relaxed"), inputs()
    with pytest.raises(tilemlir.SimulationError, match=r"block \(2\) reads Y\[95\], which block \(0\) writes"):
        tilemlir.interpret(program, x, np.zeros_like(x))


def test_only_a_simulator_waits_for_a_later_block():
    program, x, y = chain_of_blocks(-1), inputs(), np.zeros(256, np.int32)
    with pytest.warns(UserWarning, match="seems to wait for another block"):
        tilemlir.compile(program, target="sm_80").simulate(x, y)
    assert (y[:128] == 7 * x[127::-1]).all()


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("resets", [False, True])
def test_no_load_runs_ahead_of_a_flag_that_another_kernel_sets(target, resets):
    @T.prim_func
    def main(X: T.Tensor((4, 256), T.float32), Ready: T.Tensor((4,), T.int32), Y: T.Tensor((4, 256), T.float32)):
        with T.Kernel(1, threads=64):
            row = T.alloc_shared((256,), T.float32)
            for k in T.Pipelined(4, num_stages=2):
                while T.atomic_load(Ready[k], "acquire") == 0:
                    pass
                T.copy(X[k, :], row)
                for i in T.Parallel(256):
                    Y[k, i] = row[255 - i]
                if resets:
                    T.atomic_store(Ready[k], 0, "release")

    kernel, x = tilemlir.compile(main, target=target), np.arange(1024, dtype=np.float32).reshape(4, 256)
    kernel.simulate(x, np.ones(4, np.int32), y := np.zeros_like(x))
    np.testing.assert_array_equal(y, x[:, ::-1])
    fast = kernel.source.split('extern "C" __global__')[1]
    before_the_flag = fast[: fast.index("atomic_poll")]
    assert not re.search(r"tma_load|cp_async|load_global|__restrict__", before_the_flag)


@pytest.mark.parametrize("target", ["sm_80", "dav-2201"])
def test_an_assertion_fails_at_its_line(target):
    make, is_right = IN_A_BLOCK["histogram_by_points"]
    program, x, y = make(), inputs(), np.zeros(256, np.int32)
    kernel, place = emitted_only(program, target), f"effect_programs.py:{line_of(make, 'device_assert')}"
    kernel.simulate(x, y)
    assert is_right(x, y)
    x[131] = 8
    with pytest.raises(
        tilemlir.SimulationError, match=rf"{place}:\d+: error: assertion failed in point 3: no such bin"
    ):
        tilemlir.interpret(program, x, y)
    with pytest.raises(tilemlir.SimulationError, match=place) as failure:
        kernel.simulate(x, y)
    assert ("no such bin" if target == "sm_80" else "Trap") in str(failure.value)


AWKWARD = 'a "%s %n" {b} \\ ??/ // tile %x: fragment\n__global__ tl::x é'


def test_printed_lines(capsys):
    @T.prim_func
    def main(X: T.Tensor((2,), T.uint8), H: T.Tensor((2, 2), T.bfloat16)):
        with T.Kernel(1):
            h = T.alloc_fragment((2, 2), T.bfloat16)
            T.copy(H, h)
            T.print(h[1, :])
            T.print(X[1], msg=AWKWARD)
            T.print(T.float64(0.1) * X[0], msg="wide")
        with T.Kernel(2, threads=32) as block:
            if T.get_thread_binding() == 5 + block:
                T.print(msg="here")
            T.device_assert(X[0] == 1, AWKWARD)

    expected = ["block 0: h[1, 0] = -2.5", "block 0: h[1, 1] = inf", *f"block 0: {AWKWARD} = 200".split("\n")]
    expected += ["block 0: wide = 0.10000000000000001", "block 0, thread 5: here", "block 1, thread 6: here"]
    x, h = np.uint8([1, 200]), np.array([[0, 1], [-2.5, np.inf]], "bfloat16")
    for run in (lambda: tilemlir.interpret(main, x, h), lambda: tilemlir.compile(main, target="sm_80").simulate(x, h)):
        run()
        assert sorted(capsys.readouterr().out.splitlines()) == sorted(expected)
    x[0] = 2
    for kernel in (tilemlir.compile(main, target="sm_80"), emitted_only(main, "sm_80")):
        with pytest.raises(tilemlir.SimulationError, match=re.escape(AWKWARD.split("\n")[0])):
            kernel.simulate(x, h)
        assert capsys.readouterr().out.count("wide = 0.2") == 1


def test_each_point_prints_where_points_are_paired(capsys):
    @T.prim_func
    def main(H: T.Tensor((128,), T.float16), n: T.int32):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(128):
                H[i] += H[i]
                if n > 0:
                    T.print(n)

    kernel = tilemlir.compile(main, target="sm_80")
    kernel.simulate(np.ones(128, np.float16), 1)
    assert "paired_add" in kernel.source
    assert capsys.readouterr().out == "block 0: n = 1\n" * 128


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda X: T.print(X[0]), "a kernel for dav-3510 cannot print; use tilemlir.interpret"),
        (lambda X: T.atomic_max(X[0], 1), "the only atomic on a memref such as X is an add with no result"),
        (lambda X: T.atomic_add(X[0], 1, "release"), "has no fences"),
        (lambda X: T.atomic_load(X[0], "release"), "'release'; it takes relaxed, consume, acquire, seq_cst"),
        (lambda X: T.atomic_max(X[0:2], 1, return_prev=True), "returns the value of one element"),
        (lambda X: T.atomic_or(T.alloc_shared((1,), T.float32)[0], 1), "works on integers"),
        (lambda X: T.atomic_max(T.alloc_shared((1,), T.int8)[0], 1), "needs elements of 16 bits or more"),
        (lambda X: T.device_assert(X[0] > 0, 3), "the message of T.device_assert is a string, not int"),
    ],
)
def test_refusals(body, message):
    def main(X: Ints):
        with T.Kernel(1):
            body(X)

    with pytest.raises(tilemlir.CompileError, match=f"test_effects.py:{body.__code__.co_firstlineno}:.*{message}"):
        tilemlir.compile(T.prim_func(main), target="dav-3510")

"""Code for each thread means what it does in CUDA, and its mistakes are reported at their line."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.thread_programs import PROGRAMS, Ints, inputs


def run(kernel):
    y = np.zeros_like(x := inputs())
    tilemlir.interpret(kernel, x, y)
    return y


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_interpreter_agrees_with_numpy(name):
    make, expected = PROGRAMS[name]
    assert run(make()).tolist() == expected(inputs()).tolist()


def in_threads(body, threads=64):
    @T.prim_func
    def main(X: Ints, Y: Ints):
        with T.Kernel(1, threads=threads):
            body(X, Y, T.get_thread_binding())

    return main


def missing_barrier(X, Y, t):
    Y[t] = X[t]
    Y[64 + t] = Y[63 - t]  # here


def barrier_of_one_warp(X, Y, t):
    Y[t] = X[t]
    T.sync_warp()
    Y[64 + t] = Y[t ^ 1]
    Y[128 + t] = Y[t ^ 32]  # here


def barrier_of_other_lanes(X, Y, t):
    Y[t] = X[t]
    T.sync_warp(0xFFFF << (t & 16))
    Y[64 + t] = Y[t ^ 8]
    Y[128 + t] = Y[t ^ 16]  # here


def write_after_read(X, Y, t):
    first = Y[0]
    if t > 0:
        Y[t] = Y[t // 2 * 2] + first  # here


def different_values(X, Y, t):
    Y[t // 2] = t  # here


def divergent_barrier(X, Y, t):
    if X[t] > 0:
        T.sync_threads()  # here


def divergent_shuffle(X, Y, t):
    if t % 32 < 16:
        Y[t] = T.shfl_xor(X[t], 1)  # here


def mask_without_own_lane(X, Y, t):
    T.sync_warp(1)  # here


def outside_a_local_array(X, Y, t):
    own = T.alloc_local((4,), "int32")
    own[t % 5] = 1  # here
    Y[t] = own[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (missing_barrier, r"thread 0 reads Y\[63\], which thread 63 writes; no barrier stands between"),
        (barrier_of_one_warp, r"thread 0 reads Y\[32\], which thread 32 writes"),
        (barrier_of_other_lanes, r"thread 0 reads Y\[16\], which thread 16 writes"),
        (write_after_read, r"thread 2 writes Y\[2\], which thread 3 reads"),
        (different_values, r"threads 0 and 1 write different values to Y\[0\]"),
        (divergent_barrier, "thread 0 waits at this barrier, but thread 2 does not reach it"),
        (divergent_shuffle, "in thread 0, the mask 0xffffffff names lane 16, which does not reach it"),
        (mask_without_own_lane, "in thread 1, the mask 0x1 lacks its own lane, 1"),
        (outside_a_local_array, r"reaches own\[4, 4\], outside its shape 64x4"),
    ],
)
def test_a_mistake_is_reported_at_its_line(body, message):
    with pytest.raises(tilemlir.SimulationError, match=message + "(.|\n)*# here"):
        run(in_threads(body))


def reduction_in_a_varying_loop(X, Y, t):
    part, total = T.alloc_fragment((8,), "int32"), T.alloc_fragment((1,), "int32")
    T.fill(part, 1)
    for _ in T.serial(t):
        T.reduce_sum(part, total, dim=0)  # here
    Y[0] = total[0]


def barrier_between_roles(X, Y, t):
    if t < 32:
        T.sync_threads(1, 64)  # here


def odd_width(X, Y, t):
    Y[t] = T.shfl_down(X[t], 1, width=12)  # here


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (reduction_in_a_varying_loop, "cannot stand in a loop whose trips differ between threads"),
        (barrier_between_roles, "this barrier waits for 64 threads, but 32 reach it"),
        (odd_width, "a shuffle's width is a power of two up to 32, not 12"),
    ],
)
def test_what_has_no_meaning_is_refused_at_its_line(body, message):
    with pytest.raises(tilemlir.CompileError, match=message + "(.|\n)*# here"):
        in_threads(body)


def test_each_thread_makes_an_atomic_add():
    assert run(in_threads(lambda X, Y, t: T.atomic_add(Y[0], 2), threads=48))[0] == 96
    assert (run(in_threads(lambda X, Y, t: T.atomic_addx2(Y[0], X[4]), threads=48))[:2] == inputs()[4:6] * 48).all()


def test_threads_that_keep_to_their_own_elements_get_no_barrier():
    def body(X, Y, t):
        rows = T.alloc_shared((64, 4), "int32")
        for k in T.serial(4):
            rows[t, k] = X[t * 4 + k]
        for k in T.serial(3):
            rows[t, k + 1] += rows[t, k]
        Y[t] = rows[t, 3]

    assert repr(in_threads(body)).count("tile.threads") == 1


def test_a_kernel_can_ask_for_no_barriers_but_its_own():
    def body(X, Y, t):
        ring = T.alloc_shared((64,), "int32")
        ring[t] = X[t]
        Y[t] = ring[63 - t]

    def made(**configs):
        return tilemlir.jit(lambda: in_threads(body), pass_configs=configs).get_tir()

    assert run(made())[0] == inputs()[63]
    with pytest.raises(tilemlir.SimulationError, match=r"thread 0 reads ring\[63\], which thread 63 writes"):
        run(made(**{"tl.disable_thread_storage_sync": True}))


def test_each_thread_has_its_own_fragment_of_one_element():
    def body(X, Y, t):
        total = T.alloc_fragment((1,), "int32")
        T.clear(total)
        for k in T.serial(2):
            total[0] += X[t + k]
        Y[t] = total[0]

    assert run(in_threads(body))[:64].tolist() == (inputs()[:64] + inputs()[1:65]).tolist()


@pytest.mark.parametrize(("shape", "dim"), [((8, 4), 0), ((8, 4), 1), ((64, 2), 0), ((6, 5), 0), ((6, 5), 1)])
def test_a_reduction_along_a_dimension_of_the_threads(shape, dim):
    def body(X, Y, x):
        at, total = T.get_thread_binding(1) * shape[0] + x, T.alloc_local((1,), "int32")
        with T.attr(T.comm_reducer(lambda a, b: a + b, [0]), "reduce_scope", 0):
            T.tvm_thread_allreduce(1, X[at], True, total[0], T.get_thread_binding(dim))
        Y[at] = total[0]

    x = inputs()[: shape[0] * shape[1]].reshape(shape[::-1])
    assert (run(in_threads(body, shape))[: x.size].reshape(x.shape) == x.sum(1 - dim, keepdims=True)).all()


def test_bits_and_bytes():
    def body(X, Y, t):
        own, total = T.alloc_local((4,), "int8"), T.alloc_local((1,), "int32")
        T.copy(X[t * 4], own)
        T.dp4a(own[0], own[0], total[0])
        Y[t], Y[64 + t] = total[0], T.__ffs(T.int32(t))

    y = run(in_threads(body))
    assert y[:64].tolist() == (inputs().reshape(64, 4) ** 2).sum(1).tolist()
    assert y[64:128].tolist() == [(t & -t).bit_length() for t in range(64)]

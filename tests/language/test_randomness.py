"""Random numbers are Philox's, differ wherever they should, and have their distributions."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T

Words = T.Tensor((2, 3, 2, 64), T.uint32)


def one_draw(seed, stream, offset):
    @T.prim_func
    def main(Y: T.Tensor((1,), T.uint32)):
        with T.Kernel(1):
            T.rng_init(seed, stream, offset)
            Y[0] = T.rng_rand()

    return tilemlir.interpret(main, out_idx=0)[0]


def test_the_known_answers_of_philox():
    assert one_draw(0, 0, 0) == 0x6627E8D5
    assert one_draw(-1, -1, -1) == 0x408F276D
    assert one_draw(0x299F31D0A4093822, 0x0370734413198A2E, 0x85A308D3243F6A88 - 2**64) == 0xD16CFE09


@T.prim_func
def by_threads(Y: Words, seed: T.int64):
    with T.Kernel(2, threads=64) as block:
        T.rng_init(seed)
        for trip in range(3):
            for call in T.unroll(2):
                Y[block, trip, call, T.get_thread_binding()] = T.rng_rand()


@T.prim_func
def by_points(Y: Words, seed: T.int64):
    with T.Kernel(2) as block:
        T.rng_init(seed)
        for trip in range(3):
            for i in T.Parallel(64):
                Y[block, trip, 0, i] = T.rng_rand()
                Y[block, trip, 1, i] = T.rng_rand()


@pytest.mark.parametrize("program", [by_threads, by_points])
def test_no_two_draws_are_alike(program):
    draws = [tilemlir.interpret(program, seed, out_idx=0) for seed in (1, 2**32 + 1)]
    assert np.unique(draws).size == np.size(draws)


def test_a_thread_counts_its_draws():
    assert tilemlir.interpret(by_threads, 7, out_idx=0)[1, 2, 1, 5] == one_draw(7, 64 + 5, 5)


@pytest.mark.parametrize("bit", [32, 64])
def test_distributions(bit):
    @T.prim_func
    def main(Y: T.Tensor((2, 2**14), f"float{bit}")):
        with T.Kernel(1):
            T.rng_init(3)
            for i in T.Parallel(2**14):
                Y[0, i], Y[1, i] = T.rng_rand_float(bit), T.rng_rand_float(bit, "normal")

    uniform, normal = tilemlir.interpret(main, out_idx=0)
    assert uniform.min() > 0 and uniform.max() <= 1
    np.testing.assert_allclose(np.quantile(uniform, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.015)
    np.testing.assert_allclose(np.quantile(normal, [0.0228, 0.1587, 0.5, 0.8413, 0.9772]), range(-2, 3), atol=0.07)
    assert abs(np.corrcoef(uniform, normal)[0, 1]) < 0.03


def test_points_in_a_while_loop_are_refused():
    def main(Y: Words):
        with T.Kernel(1):
            T.rng_init(0)
            while Y[0, 0, 0, 0] > 9:
                for i in T.Parallel(64):
                    Y[0, 0, 0, i] = T.rng_rand()

    with pytest.raises(tilemlir.CompileError, match="a 'while' has none"):
        T.prim_func(main)

"""What a kernel that is scheduled by hand may not do. tests/examples/test_by_hand.py runs those that are right."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.by_hand_programs import square
from tilemlir.diagnostics import CompileError
from tilemlir.sim.errors import SimulationError


def kernel_of(body, threads=384):
    @T.prim_func
    def kernel(A: T.Tensor((64, 64), T.float16), Odd: T.Tensor((64, 63), T.float16)):
        with T.Kernel(1, threads=threads):
            T.fence_proxy_async()
            body(A, Odd, T.alloc_shared((64, 64), T.float16), T.alloc_barrier([1, 1]))

    return kernel


def roles_of_two_sizes(A, Odd, t, bars):
    with T.ws(0):
        T.copy(A, t)
    with T.ws(1, 2):
        T.copy(t, A)


def a_role_with_a_gap(A, Odd, t, bars):
    with T.ws(0, 2):
        T.copy(A, t)


def part_of_a_warp(A, Odd, t, bars):
    if T.get_thread_binding() < 40:
        T.copy(A, t)


def registers_of_one_warp(A, Odd, t, bars):
    if T.get_warp_idx() == 0:
        T.dec_max_nreg(40)


def an_unknown_leader(A, Odd, t, bars):
    if T.get_thread_binding() == T.int32(A[0, 0]):
        T.tma_copy(A, t, barrier=bars)


def a_narrow_wgmma(A, Odd, t, bars):
    c = T.alloc_fragment((16, 16), T.float32)
    with T.ws(0):
        T.wgmma_gemm(t[:16, :], t[:16, :], c, transpose_B=True, clear_accum=True)
        T.copy(c, A[0, 0])


def too_many_registers(A, Odd, t, bars):
    with T.ws(0):
        T.inc_max_nreg(240)


def a_late_barrier(A, Odd, t, bars):
    with T.ws(0):
        T.alloc_barrier(1)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (roles_of_two_sizes, "must be of one size and apart, but threads 128 to 383 run this"),
        (a_role_with_a_gap, "are neighbours, but threads 0 to 127, 256 to 383"),
        (part_of_a_warp, "only threads 0 to 39 can"),
        (registers_of_one_warp, "whole warpgroups of 128 run this, but only threads 0 to 31"),
        (an_unknown_leader, "must be known when compiling"),
        (a_narrow_wgmma, "wgmma cannot do this gemm of 16x16x64 with 128 threads; use T.gemm"),
        (too_many_registers, r"ask for 240 \+ 168 \+ 168 registers"),
        (a_late_barrier, "outside every loop, branch and role"),
        (lambda A, Odd, t, bars: T.ws(3).__enter__(), "from 0 to 2, known when compiling, not 3"),
        (lambda A, Odd, t, bars: T.barrier_wait(bars[2], 0), "from 0 to 1"),
        (lambda A, Odd, t, bars: T.barrier_arrive(t), "takes an mbarrier from T.alloc_barrier"),
        (lambda A, Odd, t, bars: T.tma_copy(A, t), "'barrier' of a T.tma_copy that loads takes an mbarrier"),
        (lambda A, Odd, t, bars: T.tma_copy(Odd[0, 0], t, barrier=bars), "TMA needs Odd .* use T.copy"),
        (lambda A, Odd, t, bars: T.tma_copy(A[0, 0], t[:, :32], barrier=bars), "not whole panels of 64 columns"),
        (lambda A, Odd, t, bars: T.copy(A[T.get_lane_idx(), 0], t), "may only choose who runs a statement"),
        (lambda A, Odd, t, bars: T.inc_max_nreg(100), "from 24 to 256 in steps of 8"),
    ],
)
def test_a_mistake_is_refused_at_its_line(body, message):
    with pytest.raises(CompileError, match=rf"test_by_hand.py:\d+:\d+: error: .*{message}"):
        assert not tilemlir.compile(kernel_of(body), target="sm_90a").source


def in_tensor_memory(use, threads=128):
    def body(A, Odd, t, bars):
        c = T.alloc_tmem((64, 64), T.float32)
        T.tcgen05_gemm(t, t, c, clear_accum=True, mbar=bars)
        use(A, t, c)

    return kernel_of(body, threads)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda A, t, c: T.clear(c), "only a gemm writes it and only a copy reads it"),
        (lambda A, t, c: T.copy(t, c), "only a gemm writes it and only a copy reads it"),
        (lambda A, t, c: T.copy(c[:32, :], t[:32, :]), "with all its rows"),
        (lambda A, t, c: T.copy(c[:, 8:24], t[:, :16]), "columns in aligned runs of 16"),
        (lambda A, t, c: T.gemm(t, t, c), "a gemm into tensor memory is T.tcgen05_gemm"),
        (lambda A, t, c: T.wgmma_gemm(t, t, c), "for tensor memory use T.tcgen05_gemm"),
        (lambda A, t, c: T.tcgen05_gemm(t, t, c, use_2cta=True), "the compiler pairs them"),
        (lambda A, t, c: T.tcgen05_gemm(t[:, 8:24], t[:16, :], c), "not known to lie on a grid of 8 rows by 16"),
        (lambda A, t, c: T.tcgen05_gemm(t[:, :8], t[:8, :], c), "64x64x8 is no multiple of 64x8x16"),
        (lambda A, t, c: T.tcgen05_gemm(t, t, T.alloc_fragment((64, 64), T.float32)), "from T.alloc_tmem"),
    ],
)
def test_a_misuse_of_tensor_memory_is_refused_at_its_line(use, message):
    with pytest.raises(CompileError, match=rf"test_by_hand.py:\d+:\d+: error: .*{message}"):
        assert not tilemlir.compile(in_tensor_memory(use), target="sm_100a").source


@pytest.mark.parametrize(
    ("target", "threads", "message"),
    [
        ("sm_100a", 384, "whole warpgroups of 128 read tensor memory, not threads 0 to 383"),
        ("sm_90a", 128, "has no ten"),
    ],
)
def test_tensor_memory_needs_its_chip_and_warpgroups(target, threads, message):
    with pytest.raises(CompileError, match=message):
        assert not tilemlir.compile(in_tensor_memory(lambda A, t, c: T.copy(c, A), threads), target=target).source


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("sm_80", r"(?s)sm_80 cannot run .*with T.ws\(1\).*T.Pipelined"),
        ("dav-2201", r"(?s)dav-2201 cannot run .*with T.ws\(1\).*T.Pipelined"),
        ("sm_100a", r"(?s)sm_100a has no wgmma; use T.gemm.*T.wgmma_gemm\("),
    ],
)
def test_another_chip_says_what_to_write(target, message):
    with pytest.raises(CompileError, match=message):
        tilemlir.compile(square, target=target)


def test_the_interpreter_points_to_the_simulator():
    with pytest.raises(SimulationError, match="cannot be interpreted; use simulate"):
        tilemlir.interpret(square, np.zeros((64, 64), np.float16), out_idx=1)

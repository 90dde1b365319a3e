"""Blocks that hand data over through flags in global memory."""

import numpy as np
import pytest

from tests.sim.ptx.support import kernel, run, without
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.ptx import residents

BLOCKS = 4
ACQUIRE = """__device__ int acquire(int* at) {
    int seen; asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(at) : "memory"); return seen; }"""
ROTATION = """for (int round = 1; round <= 3; ++round) {
    x[256 * (round & 1) + i] = v;
    __syncthreads();  // before
    if (t == 0) {
        %s
    }
    __syncthreads();  // after
    v = x[256 * (round & 1) + (i + 65) %% 256];
}
y[i] = v;"""
BY_SEMANTICS = (
    ROTATION
    % """asm volatile("red.release.gpu.add.u32 [%0], 1;" :: "l"(flag) : "memory");  // arrive
    while (acquire(flag) < round * gridDim.x);"""
)
BY_FENCES = (
    ROTATION
    % """__threadfence();  // release
    atomicAdd(flag, 1);
    while (*(volatile int*)flag < round * gridDim.x);
    __threadfence();  // acquire
    """
)
LOCKED = """if (t % 32 < 2) { while (atomicCAS(flag, 0, 1));
    __threadfence();  // acquire
    y[0] += i;
    __threadfence();  // release
    atomicExch(flag, 0); }"""
LAST_BLOCK = """__shared__ int ticket; x[i] = v;
    __threadfence();  // release
    __syncthreads();  // before
    if (t == 0) ticket = atomicAdd(flag, 1);
    __syncthreads();
    __threadfence();  // acquire
    if (ticket == gridDim.x - 1) y[t] = x[t] + x[t + 64] + x[t + 128] + x[t + 192];"""


def result(body, **options):
    x, y, flag = np.zeros(512, np.int32), np.zeros(256, np.int32), np.zeros(1, np.int32)
    source = kernel("int* x, int* y, int* flag", "const int i = 64 * blockIdx.x + t; int v = i;\n" + body, ACQUIRE)
    run(source, x, y, flag, threads=64, blocks=BLOCKS, names=("x", "y", "flag"), **options)
    return y


@pytest.mark.parametrize("body", [BY_SEMANTICS, BY_FENCES], ids=["semantics", "fences"])
def test_a_barrier_over_the_grid(body, interleaving):
    np.testing.assert_array_equal(result(body, resident=BLOCKS), (np.arange(256) + 3 * 65) % 256)


def test_a_lock_and_a_last_block_need_no_other_block_to_be_resident():
    assert result(LOCKED, resident=1)[0] == sum(i for i in range(256) if i % 32 < 2)
    np.testing.assert_array_equal(result(LAST_BLOCK, resident=1)[:64], 4 * np.arange(64) + 384)


@pytest.mark.parametrize(
    "body",
    [
        *(without(BY_FENCES, mark) for mark in ("before", "after", "release", "acquire")),
        *(without(body, mark) for body in (LOCKED, LAST_BLOCK) for mark in ("release", "acquire")),
        without(LAST_BLOCK, "before"),
        BY_SEMANTICS.replace("red.release.gpu", "red.relaxed.gpu"),
        BY_SEMANTICS.replace("red.release.gpu", "red.release.cta"),
        BY_SEMANTICS.replace("(round & 1)", "0"),
    ],
    ids=range(12),
)
def test_each_part_of_a_hand_over_is_needed(body):
    with pytest.raises(SimulationError, match=r"race on [xy] "):
        result(body)


def test_blocks_that_wait_in_vain(monkeypatch):
    monkeypatch.setattr(residents, "FRUITLESS_TURNS", 5)
    with pytest.raises(SimulationError, match=r"(?s)deadlock in block.*waiting for a flag in global memory"):
        result(without(BY_SEMANTICS, "arrive"))
    with pytest.raises(SimulationError, match=r"(?s)deadlock.*only 3 of the grid's 4 blocks can be resident"):
        result(BY_SEMANTICS, resident=3)

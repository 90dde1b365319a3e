"""Blocks that run in lockstep give the values, the counts and the verdicts of blocks that run one by one."""

import numpy as np
import pytest

from tests.sim.ptx import test_clusters, test_hopper
from tests.sim.ptx.support import kernel, run
from tests.sim.ptx.test_memory import SHARED
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.ptx import spaces, waves

BLOCKS = 8
HEAD = SHARED + "const int b = blockIdx.x, i = 64 * b + t;\n"


def outcome(body):
    x, y = np.random.default_rng(0).integers(0, 64, (2, 64 * BLOCKS), np.int32)
    stats = run(kernel("int* x, int* y", HEAD + body), x, y, threads=64, blocks=BLOCKS, shared_bytes=512, names="xy")
    return x.tolist(), y.tolist(), stats


@pytest.fixture
def tried(monkeypatch):
    """The size of each wave that is started."""
    sizes, start = [], waves.Grid.start
    monkeypatch.setattr(
        waves.Grid, "start", lambda grid, wave, *rest: sizes.append(len(wave)) or start(grid, wave, *rest)
    )
    return sizes


@pytest.mark.parametrize(
    ("body", "sizes"),
    [
        ("s[2 * t] = x[i]; __syncthreads(); x[i] = s[126 - 2 * t];", [8]),
        ("if (i < 300) y[i] += x[i]; __syncthreads(); x[i] += y[i ^ 33];", [8]),
        ("int own[8] = {}; for (int n = x[i]; n > 1; n = n % 2 ? n + 1 : n / 2) ++own[n % 8]; y[i] = own[t % 8];", [8]),
        ("y[i] = __shfl_sync(~0u, x[i], y[i]) + __ballot_sync(~0u, x[i] & 1) + __reduce_max_sync(~0u, x[i]);", [8]),
        ("y[i] = __match_any_sync(~0u, x[i]) + __syncthreads_count(x[i] > 9);", [8]),
        ("x[i] = atomicAdd(y, x[i]) + atomicMax(y + 1 + x[i], i);", [8]),
        ("if (t < 9) s[t] = b; __syncthreads(); float v = ((volatile float*)s)[t]; x[i] += t < 9 ? v : 1;", [8] * 2),
        ("(x[i] & 1 ? x : y)[i] = b;", [8]),
        (
            "x[i] += 1; atomicAdd(y, 1); if (b == 7 && t > 9) return; s[t] = x[i]; __syncthreads(); x[i] = s[9];",
            [8, 7, 1],
        ),
        ("s[t] = y[i]++; __syncthreads(); y[i] += s[x[i]];", [8] + [1] * 8),
    ],
)
def test_waves_change_no_result(body, sizes, tried, monkeypatch):
    together = outcome(body)
    assert tried == sizes
    monkeypatch.setattr(waves, "SMALLEST_WAVE", BLOCKS + 1)
    assert together == outcome(body)


@pytest.mark.parametrize(
    ("body", "report"),
    [
        ("y[b == 5 ? i - 64 : i] = 1;", "WAW race on y.*of block [45].*of block [45]"),
        ("y[i] = 1; __syncthreads(); x[i] = y[b == 5 ? i - 64 : i ^ 1];", "RAW race on y.*of block 4.*of block 5"),
        ("int v = y[b == 5 ? i - 64 : i]; __syncthreads(); y[i] = v + 1;", "WAR race on y.*of block 5.*of block 4"),
        ("y[i] = 1; x[i] = ((volatile int*)y)[i ^ (b == 6)];", "RAW race on y.*of block 6.*of block 6"),
        ("y[i] = x[i + (b == 7)];", "out-of-range read.*thread 63 of block 7"),
        ("s[t] = t; if (b != 3) __syncthreads(); y[i] = s[t ^ 1];", "RAW race on shared.*of block 3"),
        ("s[0] = b == 2 ? t : 1;", "WAW race on shared.*of block 2"),
    ],
)
def test_a_fault_of_one_block_is_found(body, report):
    with pytest.raises(SimulationError, match=f"(?s){report}"):
        outcome(body)


def test_an_array_that_is_written_after_many_reads_is_still_checked(monkeypatch):
    body = "y[i] += x[i]; __syncthreads(); if (b == 7) x[{}] = 0;"
    expected = outcome(body.format("i"))
    monkeypatch.setattr(spaces, "LISTED_READS", 0)
    assert outcome(body.format("i")) == expected
    with pytest.raises(SimulationError, match="WAR race on x"):
        outcome(body.format("t"))


def test_ragged_bulk_copies_and_wgmmas_run_as_one_wave(tried):
    assert test_hopper.gemm(test_hopper.SOURCE, 130, 264, 72, blocks=4).bytes_written == 130 * 264 * 2
    assert tried == [4]


def test_clusters_run_as_one_wave(tried):
    alone = test_clusters.clustered(test_clusters.RING)[0]
    np.testing.assert_array_equal(test_clusters.clustered(test_clusters.RING, clusters=3)[0], [*alone] * 3)
    assert tried == [1, 3]

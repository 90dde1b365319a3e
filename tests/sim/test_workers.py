"""A launch that is spread over processes gives the values and the reports of one process."""

import sys

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.sim.ptx.support import kernel, run
from tilemlir.sim import workers
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.ptx import program

FORKS = sys.platform == "linux"


@pytest.fixture
def merged(monkeypatch):
    """For each launch that workers tried, whether their work was kept."""
    verdicts, spread = [], workers._spread
    monkeypatch.setenv("TILEMLIR_SIMULATION_JOBS", "3")
    monkeypatch.setattr(workers, "SHARE_SECONDS", 1e-9)
    monkeypatch.setattr(program, "WAVE_THREADS", 64)
    monkeypatch.setattr(workers, "_spread", lambda *given: verdicts.append(spread(*given)) or verdicts[-1])
    return verdicts


@pytest.fixture
def y(tmp_path):
    """Mapped from a file, so that a worker's writes would reach it directly."""
    return np.memmap(tmp_path / "y", np.int32, "w+", shape=128)


def emulate(y, last, mode):
    body = """const int i = 32 * blockIdx.x + t, at = blockIdx.x == 3 ? last + t : i;
        if (mode == 0) y[at] += x[i]; else if (mode == 1) atomicAdd(y + at, x[i]); else y[i] = y[at] + x[i];"""
    source = kernel("int* x, int* y, int last, int mode", body)
    stats = run(source, np.arange(128, dtype=np.int32), y, np.int32(last), np.int32(mode), blocks=4)
    assert stats.bytes_written == 512


@T.prim_func
def accumulate(X: T.Tensor(128, T.int32), Y: T.Tensor(128, T.int32), last: T.int32, mode: T.int32):
    with T.Kernel(4) as block:
        for t in T.Parallel(32):
            i, at = 32 * block + t, T.if_then_else(block == 3, last, 32 * block) + t
            if mode == 0:
                Y[at] = Y[at] + X[i]
            elif mode == 1:
                T.atomic_add(Y[at], X[i])
            else:
                Y[i] = Y[at] + X[i]


def interpret(y, last, mode):
    tilemlir.interpret(accumulate, np.arange(128, dtype=np.int32), y, last, mode)


@pytest.mark.parametrize("simulate", [emulate, interpret])
@pytest.mark.parametrize(("last", "mode"), [(96, 0), (96, 1), (32, 1)])
def test_values(simulate, last, mode, y, merged):
    simulate(y, last, mode)
    assert merged == [last == 96] * FORKS
    np.testing.assert_array_equal(y, np.bincount([*range(96), *range(last, last + 32)], np.arange(128), 128))


@pytest.mark.parametrize("simulate", [emulate, interpret])
@pytest.mark.parametrize(("last", "mode"), [(0, 0), (32, 0), (32, 2)])
def test_conflicts(simulate, last, mode, y, merged):
    with pytest.raises(SimulationError, match=rf"(?s)(?=.*block \(?3)(?=.*block \(?{last // 32})"):
        simulate(y, last, mode)
    assert merged == [False] * FORKS


def test_a_bad_count_of_jobs(y, monkeypatch):
    monkeypatch.setenv("TILEMLIR_SIMULATION_JOBS", "all")
    with pytest.raises(SimulationError, match="must be a positive integer, not 'all'"):
        interpret(y, 96, 0)

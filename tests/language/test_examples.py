"""The Python examples. tests/examples runs them on every case and every target."""

from itertools import islice

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from examples.kernels.cases import KERNELS
from examples.python import PROGRAMS
from tests.language.support import example
from tests.support.pages import code_blocks, follow
from tests.support.sass import count, disassemble


@pytest.mark.parametrize("name", KERNELS)
def test_an_example_means_what_its_cases_say(name):
    *_, case = islice(KERNELS[name](), 2)  # the second is ragged
    tilemlir.interpret(PROGRAMS[name], *case.args)
    assert case.error() <= case.tolerance


def test_the_readmes_example_runs_for_both_vendors(tmp_path):
    _, printed = follow([block for block in code_blocks("README.md") if block[0] == "python"], tmp_path)
    assert printed == "72.0\n72.0\n"


def waits(loop):
    """The position of each wait for wgmma, and how many groups it leaves in flight."""
    return [(at, int(text[-1])) for at, text in enumerate(loop) if text.startswith("WARPGROUP.DEPBAR")]


def test_a_k_step_on_hopper():
    sass = disassemble(example("gemm_relu", "sm_90a").source, "sm_90a")
    step = sass.loop_with("HGMMA")
    assert (count(step, "HGMMA"), count(step, "BAR"), sass.spilled_bytes) == (4, 0, 0)
    assert [pending for _, pending in waits(step)] == [1]
    assert len(step) <= 56


def test_the_softmax_runs_beside_a_gemm_on_hopper():
    sass = disassemble(example("attention", "sm_90a").source, "sm_90a")
    trip = sass.loop_with("HGMMA")
    assert (count(trip, "HGMMA"), sass.spilled_bytes) == (16, 0)
    assert len(trip) <= 500
    (start, in_flight), (end, drained) = waits(trip)
    assert (in_flight, drained) == (1, 0)
    assert count(trip[start:end], "MUFU") >= 64


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_every_thread_sees_an_element_that_the_block_has_updated(target):
    @T.prim_func
    def main(X: T.Tensor(1, T.int32), Y: T.Tensor(8, T.int32)):
        with T.Kernel(1):
            X[0] *= 3
            for i in T.Parallel(8):
                Y[i] = X[0]

    assert tilemlir.compile(main, target, out_idx=1).simulate(np.array([5], np.int32)).tolist() == [15] * 8

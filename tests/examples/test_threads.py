"""Kernels with code for each thread give NumPy's answer in the simulators, with no race."""

from itertools import islice

import numpy as np
import pytest

import tilemlir
from examples.python import routing
from tests.fuzz_threads.generator import programs
from tests.fuzz_threads.trial import find_failure
from tests.support.thread_programs import PROGRAMS, inputs

# The Ascend model builds each kernel with a C++ compiler, so it gets those that take its different routes.
ON_ASCEND = [
    ("vectors_and_local_arrays", "dav-3510"),
    ("loops_that_differ_by_warp", "dav-3510"),
    ("votes_and_matches", "dav-2201"),
    ("threads_that_return", "dav-2201"),
]


@pytest.mark.parametrize(("name", "target"), [*((name, "sm_90a") for name in PROGRAMS), *ON_ASCEND])
def test_simulated(name, target):
    make, expected = PROGRAMS[name]
    y = np.zeros_like(x := inputs())
    tilemlir.compile(make(), target=target).simulate(x, y)
    assert y.tolist() == expected(x).tolist()


@pytest.mark.parametrize(("target", "count"), [("sm_90a", 6), ("dav-3510", 2)])
def test_generated_kernels(target, count):
    for _, program in islice(programs(100, most_lines=26), count):
        assert not find_failure(program, target), program.source()


def test_the_router():
    logits = np.random.default_rng(0).integers(-9, 9, (6, routing.EXPERTS)).astype(np.float32) / 4
    kernel = tilemlir.compile(routing.route, target="sm_80", out_idx=[1, 2])
    experts, weights = kernel.simulate(logits)
    assert experts.tolist() == np.argsort(-logits, kind="stable")[:, : routing.CHOSEN].tolist()
    powers = np.exp(np.take_along_axis(logits, experts, 1))
    np.testing.assert_allclose(weights, powers / powers.sum(1, keepdims=True), rtol=1e-5)
    assert "load_invariant_16" in kernel.source
    assert "tl::barrier" not in kernel.source


def test_a_scatter_is_made_by_simt_threads():
    source = tilemlir.compile(PROGRAMS["vectors_and_local_arrays"][0](), target="dav-3510").source
    assert "__gm__ int32_t* Y" in source.partition("__simt_vf__")[2].partition("{")[0]

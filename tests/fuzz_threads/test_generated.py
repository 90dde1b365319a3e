"""A seeded quick run of the generator, and a check that its barriers matter."""

from dataclasses import replace

import pytest

from tests.fuzz_threads.generator import program_from
from tests.fuzz_threads.trial import find_failure


@pytest.mark.parametrize(("target", "count"), [("interpret", 12), ("sm_90a", 2)])
def test_generated_kernels(target, count):
    for seed in range(count):
        assert not find_failure(program := program_from(seed), target), program.source()


def test_a_missing_barrier_in_a_warp_is_found():
    program = program_from(0)
    body = program.body + "if a + t // 32 >= 0:\n    W[t] = a\n    ?<[T.sync_warp()]>\n    Y[block, t, 0] = W[t ^ 1]\n"
    assert "no barrier stands between" in find_failure(replace(program, body=body), "interpret")

"""examples/tuned_gemm.py: what it picks from shapes alone, and that a split sum is right."""

import numpy as np
import pytest

import tilemlir
from examples.tuned_gemm import choices, gemm
from tests.language.support import integers

PICKS = {(4096, 4096, 4096): (128, 256, 1), (1024, 1024, 1024): (64, 128, 1), (512, 512, 16384): (64, 128, 4)}


@pytest.mark.parametrize(("m", "n", "k"), PICKS)
def test_smaller_outputs_get_smaller_tiles_and_then_a_split(m, n, k):
    def some(*tensors):
        return [each for each in choices(*tensors) if tuple(each.values()) in PICKS.values()]

    best = tilemlir.autotune(some, on_device=False)(gemm).compile((m, k), (k, n), (m, n))
    assert tuple(best.config.values()) == PICKS[m, n, k]


@pytest.mark.parametrize("splits", [1, 4])
def test_the_product(splits):
    a, b = integers(np.float16, 72, 328), integers(np.float16, 328, 136)
    gemm.simulate(a, b, c := np.empty((72, 136), np.float16), rows=64, columns=128, splits=splits)
    np.testing.assert_array_equal(c, (a.astype(np.float32) @ b.astype(np.float32)).astype(np.float16))

"""Triton's kernels for clusters give NumPy's answer with no report, and are reported without their barriers."""

import numpy as np
import pytest
from triton.experimental.gluon.language import NVMMASharedLayout

from tests.peers import triton_cluster_kernels as kernels
from tests.peers.test_triton import removing, tma_gemm
from tests.peers.triton_support import Descriptor, run
from tilemlir.sim.errors import SimulationError

X = np.arange(4096, dtype=np.int32).reshape(64, 64)


def less_the_sum(blocks=2, **options):
    x, y = X.reshape(2, -1), np.zeros((2, 2048), np.int32)
    _, text = run(kernels.less_the_sum, (2, 1, 1), [x, y], {"SIZE": 2048}, num_ctas=blocks, **options)
    np.testing.assert_array_equal(y, x - x.sum(1, keepdims=True))
    return text


def redistribute(**options):
    y = np.zeros_like(X)
    _, text = run(kernels.redistribute, (1, 1, 1), [X, y], {}, num_ctas=2, **options)
    np.testing.assert_array_equal(y, X)
    return text


def multicast_gemm(**options):
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((256, 320), (320, 64), (256, 64)))
    split, whole = (NVMMASharedLayout(128, 16, cga_layout=[[rows, 0]]) for rows in (1, 0))
    descriptors = Descriptor(a, (256, 64), split), Descriptor(b, (64, 64), whole), Descriptor(c, (256, 64), split)
    stats, text = run(kernels.multicast_gemm, (1, 1, 1), [*descriptors, 5], {}, 100, num_ctas=2, **options)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    assert stats.bulk_bytes_read == a.nbytes + b.nbytes
    return text


@pytest.mark.parametrize("blocks", [2, 8])
def test_a_sum_over_the_cluster(blocks):
    assert "ld.shared::cluster" in less_the_sum(blocks)


def test_a_layout_that_moves_between_blocks():
    assert "ld.shared::cluster.v4" in redistribute()


@pytest.mark.parametrize("arch", [90, 100])
def test_a_tile_that_is_split_over_the_cluster(arch):
    assert ".reqnctapercluster 4" in tma_gemm((256, 128, 64), num_ctas=4, arch=arch)[1]


def test_multicast_loads_and_commits():
    multicasts = [line for line in multicast_gemm().split("\n") if ".multicast::cluster" in line]
    assert all(any(opcode in line for line in multicasts) for opcode in ("cp.async.bulk.tensor", "tcgen05.commit"))


@pytest.mark.parametrize("kernel", [less_the_sum, redistribute, multicast_gemm])
def test_the_checks_are_awake(kernel):
    with pytest.raises(SimulationError, match=r"known to have started|race on shared memory of block"):
        kernel(edit=removing("barrier.cluster"))

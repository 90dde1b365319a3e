"""Clusters, from TileLang's CUDA dialect."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.language.support import integers

Rows = T.Tensor((8, 64), T.float32)
X = integers(np.float32, 8, 64)


def rotation(waits):
    @T.prim_func
    def main(X: Rows, Y: Rows):
        with T.ClusterKernel(4, 2, cluster_dims=(4, 1, 1), threads=128) as (bx, by):
            mine, theirs = T.alloc_shared(64, T.float32), T.alloc_shared(64, T.float32)
            T.copy(X[by * 4 + bx, :], mine)
            T.copy_cluster(mine, theirs, dst_block=(T.block_rank_in_cluster() + 1) % T.get_cluster_size())
            T.cluster_arrive()
            if waits:
                T.cluster_wait()
            T.copy(theirs, Y[T.get_cluster_id(1) * 4 + bx, :])

    return main


def test_a_copy_to_the_next_block():
    y = tilemlir.compile(rotation(waits=True), "sm_90a", out_idx=1).simulate(X)
    np.testing.assert_array_equal(y, np.roll(X.reshape(2, 4, 64), 1, axis=1).reshape(8, 64))


def test_a_missing_wait_is_reported_in_python():
    with pytest.raises(tilemlir.SimulationError, match=r"(?s)test_clusters.py:\d+.*theirs"):
        tilemlir.interpret(rotation(waits=False), X, out_idx=1)


def test_the_blocks_of_a_mask_get_the_load_of_the_first():
    @T.prim_func
    def main(X: Rows, Y: Rows):
        with T.Kernel(8, cluster_dims=4) as block:
            row, tile = 7 - block, T.alloc_shared(64, T.float32)
            T.copy_cluster(X[row, 0], tile, cluster_mask=0b1010)
            T.copy(tile, Y[block, 0])

    np.testing.assert_array_equal(tilemlir.interpret(main, X, out_idx=1), X[[7, 6, 5, 6, 3, 2, 1, 2]])

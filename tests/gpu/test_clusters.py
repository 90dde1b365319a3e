"""Multicast and copies between blocks on a real card."""

import pytest

from tests.support.cluster_programs import CLUSTER_CALLS, CLUSTER_TARGETS, SPLIT_K, check_exactly, product
from tests.support.end_to_end import kernel_path, on_gpu


@pytest.mark.parametrize(("program", "arguments", "target"), CLUSTER_CALLS)
def test_call(program, arguments, target):
    check_exactly(program, arguments, target, on_gpu)


@pytest.mark.parametrize("target", CLUSTER_TARGETS)
@pytest.mark.parametrize("program", [kernel_path("gemm_relu"), SPLIT_K], ids=lambda path: path.stem)
@pytest.mark.parametrize("shape", [(128 * 37, 256 * 11, 200), (128, 256 * 141, 328), (128 * 3, 256 * 99, 64)])
def test_more_clusters_than_the_card_holds(program, shape, target):
    check_exactly(program, lambda: product(*shape), target, on_gpu)

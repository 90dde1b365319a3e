"""The cases of tests/e2e on a real card, and sizes that only a card gets through."""

import numpy as np
import pytest

from examples.kernels.cases import Case, blank, normal, wide
from tests.support.end_to_end import check_call, check_case, kernel_cases, on_gpu, program_calls
from tests.support.targets import KERNEL_TARGETS


@pytest.mark.parametrize(("name", "target", "case"), kernel_cases("sm_"))
def test_kernel(name, target, case):
    check_case(name, target, case, on_gpu)


@pytest.mark.parametrize(("call", "target"), program_calls("sm_"))
def test_program(call, target):
    check_call(call, target, on_gpu)


@pytest.mark.parametrize("target", [target for target in KERNEL_TARGETS["gemm_relu"] if target.startswith("sm_")])
@pytest.mark.parametrize(("columns", "k"), [(2048, 1096), (2047, 333)], ids=["aligned", "odd"])
def test_every_block_takes_several_tiles(card, target, columns, k):
    """Three times, since a race need not show on the first."""
    rows = 128 * (card.cores // 2) - 5
    a, b = normal(np.float16, rows, k), normal(np.float16, k, columns)
    case = Case("large", [a, b, blank(np.float16, rows, columns)], 2, np.maximum(wide(a) @ wide(b), 0), 2e-3)
    for _ in range(3):
        check_case("gemm_relu", target, case, on_gpu)

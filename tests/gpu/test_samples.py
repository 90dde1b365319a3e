"""The cases of tests/e2e on a real card, and sizes that only a card gets through."""

import numpy as np
import pytest

import tilemlir
from examples.kernels.cases import Case, blank, normal, wide
from tests.runtime.programs import TWO_STEPS, two_steps_answer, two_steps_arguments
from tests.support.end_to_end import check_call, check_case, kernel_cases, on_gpu, program_calls
from tests.support.targets import KERNEL_TARGETS


@pytest.mark.parametrize(("name", "target", "case"), kernel_cases("sm_"))
def test_kernel(name, target, case):
    check_case(name, target, case, on_gpu)


@pytest.mark.parametrize(("call", "target"), program_calls("sm_"))
def test_program(call, target):
    check_call(call, target, on_gpu)


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a", "sm_103a", "sm_120a"])
def test_a_dependent_launch_sees_what_the_last_one_wrote(card, target):
    text = TWO_STEPS.replace("!t, !mat\n  }", "!t, !mat\n  } {pdl_sync, pdl_trigger}")
    kernel, args = tilemlir.compile(text, target), two_steps_arguments(rows=64 * card.cores, most=2**20)
    on_gpu(kernel, args)
    np.testing.assert_array_equal(args[2], two_steps_answer(*args))
    assert kernel.source.count("tl::launch<true>") == 4


@pytest.mark.parametrize("target", [target for target in KERNEL_TARGETS["gemm_relu"] if target.startswith("sm_")])
@pytest.mark.parametrize(("columns", "k"), [(2048, 1096), (2047, 333)], ids=["aligned", "odd"])
def test_every_block_takes_several_tiles(card, target, columns, k):
    """Three times, since a race need not show on the first."""
    rows = 128 * (card.cores // 2) - 5
    a, b = normal(np.float16, rows, k), normal(np.float16, k, columns)
    case = Case("large", [a, b, blank(np.float16, rows, columns)], 2, np.maximum(wide(a) @ wide(b), 0), 2e-3)
    for _ in range(3):
        check_case("gemm_relu", target, case, on_gpu)

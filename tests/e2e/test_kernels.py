"""Every case of examples/kernels/cases.py, simulated with two cores. tests/examples has sm_86 and sm_89."""

import pytest

from tests.support.end_to_end import check_case, kernel_cases
from tests.support.pinned_modes import simulate_in_pinned_modes
from tests.support.targets import PROGRAM_TARGETS


@pytest.mark.parametrize(("name", "target", "case"), kernel_cases(PROGRAM_TARGETS))
def test_kernel(name, target, case):
    check_case(name, target, case, simulate_in_pinned_modes)

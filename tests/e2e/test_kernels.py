"""Every case of examples/kernels/cases.py, compiled and simulated with two cores, on the targets in KERNEL_TARGETS."""

import pytest

from tests.support.end_to_end import check_case, kernel_cases
from tests.support.pinned_modes import simulate_in_pinned_modes


@pytest.mark.parametrize(("name", "target", "case"), kernel_cases())
def test_kernel(name, target, case):
    check_case(name, target, case, simulate_in_pinned_modes)

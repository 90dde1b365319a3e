"""The checks of the kernels in examples/kernels that `make test` has no time for."""

import pytest

from tests.analysis import test_resuming as resuming
from tests.support.end_to_end import check_case, kernel_cases
from tests.support.pinned_modes import simulate_in_pinned_modes
from tests.support.targets import PROGRAM_TARGETS

OTHER_CASES = [case for case in kernel_cases() if case.values[1] not in PROGRAM_TARGETS]


@pytest.mark.parametrize(("name", "target", "case"), OTHER_CASES)
def test_kernel(name, target, case):
    check_case(name, target, case, simulate_in_pinned_modes)


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_the_attention_resumes_after_every_pass(target):
    resuming.test_printing_between_passes_changes_nothing("attention", target)

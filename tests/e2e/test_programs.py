"""Every ARGS line of examples/programs, simulated with two cores against the interpreter, on PROGRAM_TARGETS."""

import pytest

from tests.support.end_to_end import check_call, program_calls, simulate


@pytest.mark.parametrize(("call", "target"), program_calls())
def test_program(call, target):
    check_call(call, target, simulate)

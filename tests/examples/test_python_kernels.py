"""The Python examples, on every case and every target."""

import pytest

from tests.language.support import check_example
from tests.support.end_to_end import kernel_cases


@pytest.mark.parametrize(("name", "target", "case"), kernel_cases())
def test_example(name, target, case):
    check_example(name, target, case)

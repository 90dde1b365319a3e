"""The code on the pages about Python, which has its own assertions."""

import pytest

from tests.language.support import run_code_blocks


@pytest.mark.filterwarnings("ignore:there is no device", "ignore:the arrays are on the CPU")
@pytest.mark.parametrize("page", ["docs/front-end.md", "docs/python.md"])
def test_a_pages_code_runs(page, tmp_path):
    run_code_blocks(page, tmp_path)

import runpy

from tests.language.support import ROOT


def test_the_reference_of_the_language_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "language-reference.py"))
    is_current = tool["PAGE"].read_text() == tool["render"]()
    assert is_current, "docs/reference.md is out of date: run `make reference-docs`"

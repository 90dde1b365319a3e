"""A seeded quick run of the generator, and a check that it finds and shrinks a miscompilation."""

import runpy
from pathlib import Path

import pytest

from tests.fuzz_python.generator import program_from
from tests.fuzz_python.shrink import shrink
from tests.fuzz_python.trial import find_failure, script


@pytest.mark.parametrize(("target", "count"), [("interpret", 60), ("sm_80", 2), ("sm_90a", 2), ("dav-2201", 1)])
def test_generated_kernels(target, count):
    for number in range(count):
        program = program_from(f"{target}-{number}", target)
        failure = find_failure(program, target)
        assert failure is None, script(program, target, failure)


def test_a_miscompilation_is_found_shrunk_and_saved(monkeypatch, tmp_path):
    run_path = runpy.run_path

    def run_without_continues(path):
        Path(path).write_text(Path(path).read_text().replace("continue", "pass"))
        return run_path(path)

    monkeypatch.setattr(runpy, "run_path", run_without_continues)
    programs = (program_from(f"0-{number}", "interpret") for number in range(200))
    program = next(p for p in programs if "continue" in p.body and find_failure(p, "interpret"))
    small, failure = shrink(program, find_failure(program, "interpret"), "interpret", attempts=40)
    assert failure.verdict == "wrong"
    assert "continue" in small.source()
    assert len(small.source()) < len(program.source()) / 2

    (saved := tmp_path / "saved.py").write_text(script(small, "interpret", failure))
    run_path(str(saved))
    with pytest.raises(AssertionError, match="not equal"):
        run_without_continues(str(saved))

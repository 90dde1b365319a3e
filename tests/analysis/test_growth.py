"""What keeps compiling quick, counted rather than timed. benchmarks/scaling.py has the seconds."""

import inspect
import subprocess
import sys

import pytest

from benchmarks.scaling import program
from tests.support.large_programs import chain, nest
from tests.support.samples import EXAMPLES
from tilemlir import CompileError
from tilemlir.analysis.hazards import Hazards
from tilemlir.dialects import make_context
from tilemlir.driver.loading import load_module
from tilemlir.driver.passes import run_passes
from tilemlir.driver.pipelines import standard_pipeline
from tilemlir.ir.parsing import MAX_NESTING, parse_module
from tilemlir.ir.printing import print_module


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_hazards_do_not_grow_with_the_square_of_the_loops(target, monkeypatch):
    found, within = [], Hazards.within

    def recorded(*arguments):
        found.extend(hazards := within(*arguments))
        return hazards

    def count(operations):
        found.clear()
        passes = standard_pipeline(target)
        last = [instance.name for instance in passes].index("tile-insert-sync")
        run_passes(make_context(), load_module(program("gemms", operations)), passes[: last + 1])
        return len(found)

    monkeypatch.setattr(Hazards, "within", recorded)
    assert count(300) < 2.5 * count(150)


@pytest.mark.parametrize("place", ["points", "indices", "hash"])
def test_no_pass_recurses_along_a_chain(place):
    module, limit = load_module(chain(place, 300)), sys.getrecursionlimit()
    passes = standard_pipeline("dav-2201")
    sys.setrecursionlimit(len(inspect.stack(0)) + 250)
    try:
        run_passes(make_context(), module, passes)
    finally:
        sys.setrecursionlimit(limit)
    assert "tile.kernel" in print_module(module)


def test_nesting_has_a_stated_limit():
    parse_module(nest("block", MAX_NESTING))
    with pytest.raises(CompileError, match=f"regions nest at most {MAX_NESTING} deep"):
        parse_module(nest("block", MAX_NESTING + 1))


def test_compiling_does_not_import_numpy():
    script = f"""if True:
        import pathlib, sys, tilemlir
        for target in ("sm_90a", "dav-2201"):
            tilemlir.compile(pathlib.Path({str(EXAMPLES / "kernels" / "gemm_relu.mlir")!r}), target=target)
        print("numpy" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"

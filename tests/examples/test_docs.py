"""The docs' code blocks, but for those that need a GPU, MLIR's bindings or a kernel written by hand."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tilemlir
from tests.language.support import ROOT, run_code_blocks
from tests.support.end_to_end import compiled, kernel_path
from tilemlir.driver.loading import load_module


@pytest.mark.filterwarnings("ignore:there is no device", "ignore:the arrays are on the CPU")
@pytest.mark.parametrize("page", ["docs/front-end.md", "docs/python.md", "docs/narrow-types.md", "docs/effects.md"])
def test_a_pages_code_runs(page, tmp_path):
    run_code_blocks(page, tmp_path)


def first_block(page, language="python"):
    return re.search(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text())[1]


def test_the_first_kernel_of_the_tile_language():
    names = {"text": first_block("language.md", "mlir")}
    exec(first_block("language.md"), names)
    assert names["total"].tolist() == [400] * 3


def test_the_report(capsys):
    exec(first_block("estimates.md"), {"kernel": compiled(kernel_path("gemm_relu"), "sm_90a")})
    assert "Bottleneck" in capsys.readouterr().out


def test_the_missing_signal_on_ascend(monkeypatch):
    monkeypatch.chdir(ROOT)
    with pytest.raises(tilemlir.SimulationError, match="WAW race on tile %buffer"):
        exec(first_block("ascend.md"), {"tilemlir": tilemlir, "np": np, "Path": Path})


def test_a_pass_of_ones_own():
    names = runpy.run_path(str(ROOT / "examples" / "embedding" / "own_pass.py"))
    names |= {"MyPass": names["StreamStores"], "module": load_module(kernel_path("gemm_relu")), "kernel": None}
    exec(first_block("embedding.md"), names)
    assert "evict_first" in names["kernel"].source

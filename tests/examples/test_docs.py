"""Runs the code of every page under docs/, and checks the output that it shows."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import tilemlir
from tests.support.end_to_end import compiled, kernel_path
from tests.support.pages import ROOT, assert_shows, code_blocks, follow
from tilemlir.driver.loading import load_module

PAGES = sorted(str(page.relative_to(ROOT)) for page in (ROOT / "docs").rglob("*.md"))
MLIR_OPT = shutil.which("mlir-opt-22")
LEFT_OUT = {
    "sh": re.compile(r"^(make|pip|bisheng|python -m tilemlir\.as_tilelang) |--device|target=\w+ tests/"),
    "python": re.compile(r'\A(?!# \w+\.py).*(device="cuda"|to_mlir\()', re.DOTALL),
}
"""Commands that install, run a suite, or need Huawei's compiler or the reader's own repository. The Python that needs a
GPU has a test below, and that for MLIR's bindings has one in tests/peers/bindings."""


def runnable(page):
    found = []
    for kind, text in code_blocks(page):
        if kind == "sh":
            if "mlir-opt" in text and not MLIR_OPT:
                continue
            text = re.sub(r"mlir-opt(-22)?(?= )", str(MLIR_OPT), text)
            text = "".join(line for line in text.splitlines(keepends=True) if not LEFT_OUT[kind].search(line))
        if text and not (kind == "python" and LEFT_OUT[kind].search(text)):
            found.append((kind, text))
    return found


def own_pass():
    names = runpy.run_path(str(ROOT / "examples" / "embedding" / "own_pass.py"))
    return names | {"MyPass": names["StreamStores"], "module": load_module(kernel_path("gemm_relu")), "kernel": None}


def ascend_launcher():
    source = """
    #include "kernel_operator.h"
    __global__ __vector__ void idle() {}
    extern "C" int run(int* a, int* b, int* c, int m) { idle<<<1, 0, nullptr>>>(); return m; }
    """
    return {"source": source, "np": np, "m": 5} | {name: np.ones(8, np.int32) for name in "abc"}


GIVEN = {
    "docs/ascend-model.md": ascend_launcher,
    "docs/ascend.md": lambda: {"tilemlir": tilemlir, "np": np, "Path": Path},
    "docs/embedding.md": own_pass,
    "docs/estimates.md": lambda: {"kernel": compiled(kernel_path("gemm_relu"), "sm_90a")},
    "docs/language.md": lambda: {"text": code_blocks("docs/language.md")[0][1]},
}
"""The names that a page's prose introduces."""


@pytest.mark.parametrize("page", [page for page in PAGES if {"python", "sh"} & dict(runnable(page)).keys()])
def test_a_pages_code_runs(page, tmp_path):
    blocks, given = runnable(page), GIVEN.get(page, dict)()
    if any("import torch" in text for _, text in blocks):
        pytest.importorskip("torch")
    if page == "docs/ascend.md":
        with pytest.raises(tilemlir.SimulationError, match="WAW race on tile %buffer"):
            follow(blocks, tmp_path, given)
        return
    names, _ = follow(blocks, tmp_path, given)
    if page == "docs/embedding.md":
        assert "evict_first" in names["kernel"].source


def test_the_code_for_a_gpu_runs_on_a_pretended_one(tmp_path):
    pytest.importorskip("torch")
    (text,) = (text for page in PAGES if "tutorial" not in page for _, text in code_blocks(page) if '"cuda"' in text)
    check = "torch.testing.assert_close(c, (a.float() @ b.float()).relu().half(), atol=0.05, rtol=0.01)"
    command = "CUDA_VISIBLE_DEVICES= python -m tilemlir.as_tilelang --target sm_90a call.py"
    follow([("python", f"# call.py\n{text}{check}"), ("sh", command)], tmp_path)


def test_nothing_in_the_tutorial_is_left_out():
    pages = [page for page in PAGES if "tutorial" in page]
    assert pages and all(runnable(page) == code_blocks(page) for page in pages)


@pytest.mark.parametrize("shown", ["b 1\na 1", "a", "a 1 ... x", "c..."])
def test_output_that_a_page_misquotes_is_noticed(shown):
    assert_shows("a 7\n...\nb ...", "a 1\nb 2.5\n")
    with pytest.raises(AssertionError, match="is not next"):
        assert_shows(shown, "a 1\nb 2.5\n")


@pytest.mark.parametrize("page", ["README.md", *PAGES])
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", (ROOT / page).read_text())
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = (ROOT / page).parent / file if file else ROOT / page
        assert path.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], f"{file}#{anchor}"

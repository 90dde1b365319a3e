"""Timelines from Python, and kernels in Python on the command line."""

import base64
import json
import re

import pytest

import tilemlir
from tests.runtime.programs import TWO_STEPS, two_steps_arguments
from tilemlir.cli import opt, run

KERNELS = """
import tilemlir
import tilemlir.language as T

print("imported")


@tilemlir.jit(pass_configs={"tl.enable_fast_math": True})
def ratio(X, by=2.0):
    N = T.const("N")
    X: T.Tensor((N,), T.float32)
    Y = T.empty((N,), T.float32)
    with T.Kernel(1):
        for i in T.Parallel(N):
            Y[i] = T.exp(X[i] * by)
    return Y


if __name__ == "__main__":
    raise SystemExit("only when it is run as a script")
"""


def test_a_report_has_a_timeline_and_both_draw_themselves(tmp_path):
    kernel = tilemlir.compile(TWO_STEPS, "dav-2201")
    report = kernel.report(*two_steps_arguments())
    timeline = report.timeline()
    assert len(timeline.launches) == len(report.kernels) and "drawing" not in report.json()
    for name in ("t.svg", "t.json"):
        timeline.save(tmp_path / name)
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    shown = re.fullmatch(r'(?s)<pre>.*two_steps.*</pre><img .*base64,(.*)">', report._repr_html_())
    assert base64.b64decode(shown[1]) == (tmp_path / "t.svg").read_bytes()
    with pytest.raises(ValueError, match=r"as \.svg or \.json"):
        timeline.save(tmp_path / "t.png")
    with pytest.raises(ValueError, match="needs the sizes of a call"):
        kernel.report().timeline()


def test_the_tools_take_a_kernel_in_python(tmp_path, capfd):
    (file := tmp_path / "kernels.py").write_text(KERNELS)
    assert opt.main([f"{file}:ratio(N=48, by=0.25)"]) == 0
    printed = capfd.readouterr().out
    assert "memref<48xf32>" in printed and "afn" in printed and "imported" not in printed
    assert run.main([f"{file}:ratio(N=48)", "--target=sm_80", "--arg=48", "--arg=48"]) == 0
    assert "matches the interpreter" in capfd.readouterr().out
    for word, message in {
        "": "name a kernel, as in .*; it has ratio",
        ":other": "has no other; it has ratio",
        ":ratio": "needs the constant N",
        ":ratio(N=n)": "must be literals",
        ":T": "is no T.prim_func",
    }.items():
        assert opt.main([f"{file}{word}"]) == 1
        assert re.search(message, capfd.readouterr().err)

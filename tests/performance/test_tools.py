"""The report and the timeline, through the two commands."""

import json
from itertools import pairwise
from xml.etree import ElementTree

import pytest

from tests.support.samples import EXAMPLES
from tilemlir.cli import opt, run

GEMM, ADD = (str(EXAMPLES / "kernels" / f"{name}.mlir") for name in ("gemm_relu", "add"))
SIZES = ["--arg", "128x512", "--arg", "512x256", "--arg", "128x256"]


def test_the_text_and_the_json_agree(capsys):
    assert opt.main([GEMM, "--target=dav-2201", "--emit=report-json", *SIZES, "--figure", "cores=20"]) == 0
    report = json.loads(capsys.readouterr().out)
    (kernel,) = report["kernels"]
    assert kernel["estimate"]["cores"] == 20 and kernel["estimate"]["work"]["matrix_flops"] == 2 * 128 * 256 * 512
    assert opt.main([GEMM, "--target=dav-2201", "--emit=report", *SIZES, "--figure", "cores=20"]) == 0
    text = capsys.readouterr().out
    assert f"Estimated time: {report['seconds'] * 1e6:.1f} us" in text
    assert f"Bottleneck: {kernel['estimate']['bottleneck']}" in text and "l0c: 131,072 of 131,072 bytes" in text


def test_static_shapes_need_no_arguments(capsys):
    assert opt.main([ADD, "--target=dav-3510", "--emit=report"]) == 0
    assert "12.6 MB at least" in capsys.readouterr().out


def test_the_timeline_shows_each_engine_and_what_it_waits_for(tmp_path, capsys):
    program = tmp_path / "a<b>&.mlir"
    program.write_text((EXAMPLES / "kernels" / "gemm_relu.mlir").read_text())
    assert run.main([str(program), "--target=sm_90a", *SIZES, "--timeline", str(tmp_path / "out.json")]) == 0
    assert "matches the interpreter" in capsys.readouterr().out
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    lanes = {event["args"]["name"]: event["tid"] for event in events if event["name"] == "thread_name"}
    slices = {lane: [e for e in events if e["ph"] == "X" and e["tid"] == number] for lane, number in lanes.items()}
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for row in slices.values() for a, b in pairwise(row))
    assert len(slices["tensor cores"]) == 2 * 512 // 16
    assert slices["tensor cores"][0]["ts"] > slices["TMA loads"][0]["ts"] + slices["TMA loads"][0]["dur"]
    assert any(
        e["name"] == "wait for %a_ready[0]" and "a<b>&.mlir:" in e["args"]["source"] for e in slices["warpgroup 0"]
    )
    words = {element.text for element in ElementTree.parse(tmp_path / "out.svg").iter()}
    assert {*lanes, "%a_ready[0]"} <= words


@pytest.mark.parametrize(
    ("tool", "flags", "message"),
    [
        (opt, ["--arg", "8x8"], "--arg is for a report"),
        (opt, ["--emit=report", "--arg", "8x8"], "needs 3 --arg, got 1"),
        (opt, ["--emit=report", "--entry=other"], "no function 'other'"),
        (opt, ["--emit=report", "--figure", "cores"], "--figure takes NAME=NUMBER"),
        (opt, ["--emit=report", "--figure", "=3"], "--figure takes NAME=NUMBER"),
        (opt, ["--emit=report", "--figure", "cores=0"], "from 1 to 1024, not 0\n"),
        (opt, ["--emit=report", "--timeline"], "--timeline needs an --arg"),
        (opt, ["--emit=report-json", *SIZES, "--timeline=out", "-o", "out.json"], "would overwrite 'out.json'"),
        (run, [*SIZES, "--timeline=missing/out"], "cannot write 'missing/out.json'"),
        (run, [*SIZES, "--timeline=out/"], "--timeline takes a name"),
        (run, [*SIZES, "--figure", "cores=2"], "it needs --timeline"),
    ],
)
def test_a_wrong_command_is_refused_and_writes_nothing(tool, flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert tool.main([GEMM, "--target=dav-2201", *flags]) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_a_report_needs_a_target(capsys):
    assert opt.main([GEMM, "--emit=report"]) == 1
    assert "such as --target=sm_90a" in capsys.readouterr().err


def test_the_input_is_not_taken_for_the_timelines_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert opt.main(["--timeline", ADD, "--target=dav-2201", "--emit=report"]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["timeline.json", "timeline.svg"]


def test_a_folder_in_the_pictures_place_leaves_no_trace(tmp_path, capsys):
    (tmp_path / "out.svg").mkdir()
    assert opt.main([ADD, "--target=dav-2201", "--emit=report", f"--timeline={tmp_path}/out.SVG"]) == 1
    assert "is a folder" in capsys.readouterr().err and not (tmp_path / "out.json").exists()

"""What tile-opt does with files, exit statuses, pipelines and passes that go wrong."""

import subprocess
import sys
from dataclasses import dataclass

import pytest
from xdsl.passes import ModulePass

from tests.support.samples import EXAMPLES
from tilemlir import CompileError
from tilemlir.cli.opt import main
from tilemlir.diagnostics import remark
from tilemlir.driver.passes import parse_pipeline, print_pipeline
from tilemlir.driver.pipelines import PASSES, standard_pipeline

ADD = str(EXAMPLES / "kernels" / "add.mlir")


@dataclass(frozen=True)
class Probe(ModulePass):
    """Does what its options say to the first launch."""

    name = "test-probe"

    action: str
    row_count: int = 1
    loud: bool = False

    def apply(self, ctx, module):
        op = next(op for op in module.walk() if op.name == "tile.launch")
        if self.action == "crash":
            raise KeyError("lost")
        if self.action == "corrupt":
            op.operands = []
        remark(op, "took the slow route")


@pytest.fixture(autouse=True)
def register_probe(monkeypatch):
    monkeypatch.setitem(PASSES, Probe.name, lambda: Probe)
    monkeypatch.delenv("TILEMLIR_DEBUG", raising=False)


def test_the_script_reads_standard_input_from_any_folder(tmp_path):
    script = [sys.executable, EXAMPLES.parent / "tools" / "tile-opt.py", "-"]
    run = subprocess.run(script, input="\n  oops", capture_output=True, text=True, cwd=tmp_path)
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr == "<stdin>:2:3: error: unknown operation 'oops'\n  oops\n  ^\n"


def test_only_a_successful_run_replaces_the_output_file(tmp_path):
    output, link = tmp_path / "out.mlir", tmp_path / "link.mlir"
    output.write_text("earlier")
    output.chmod(0o640)
    link.symlink_to(output)
    assert main([ADD, "-p", "test-probe{action=crash}", "-o", str(link)]) == 1
    assert output.read_text() == "earlier"
    assert main([ADD, "-o", str(link)]) == 0
    assert "func.func @add" in output.read_text()
    assert output.stat().st_mode & 0o777 == 0o640
    assert link.is_symlink() and sorted(tmp_path.iterdir()) == [link, output]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.mlir"], "error: cannot read 'missing.mlir': No such file"),
        ([ADD, "-o", "missing/out.mlir"], "error: cannot write 'missing/out.mlir'"),
        ([ADD, "--targ=sm_90a"], "error: unrecognized arguments"),
        ([ADD, "--target=sm_10"], "sm_10"),
        ([ADD, "--emit=report"], "a report is for one chip, so it needs a target"),
        ([ADD, "--emit=ptx", "--target=dav-2201"], "--emit=ptx needs an NVIDIA target"),
        ([ADD, "--emit=cubin", "--target=sm_90a", "--split-input-file"], "writes one binary"),
        (["--print-pipeline"], "needs --target or --pass-pipeline"),
        ([ADD, "-p", "test-probe{action=crash}"], "add.mlir:10:3: error: internal error in pass test-probe: KeyError"),
        ([ADD, "-p", "test-probe{action=corrupt}"], "note: found in the output of pass test-probe"),
        ([ADD, "-p", "test-probe{action=x}", "--verify-diagnostics"], "10:3: error: unexpected remark: took the slow"),
    ],
)
def test_errors(arguments, message, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 1
    printed = capsys.readouterr().err
    assert message in printed and "Traceback" not in printed


def test_debugging_lets_the_exception_through(monkeypatch):
    monkeypatch.setenv("TILEMLIR_DEBUG", "1")
    with pytest.raises(KeyError):
        main([ADD, "-p", "test-probe{action=crash}"])


def test_remarks_are_printed_on_request(capsys):
    assert main([ADD, "-p", "test-probe{action=none}"]) == 0
    assert capsys.readouterr().err == ""
    assert main([ADD, "-p", "test-probe{action=none}", "--remarks"]) == 0
    assert (
        capsys.readouterr().err
        == f"{ADD}:10:3: remark: took the slow route\n  tile.launch (%block) in (%c16) {{\n  ^\n"
    )


def test_help_and_the_list_of_passes(capsys):
    assert main(["--help"]) == 0
    assert "--split-input-file" in capsys.readouterr().out
    assert main(["--list-passes"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["canonicalize", "cse", "dce", *PASSES]


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_the_printed_pipeline_parses_to_the_standard_one(target, capsys):
    assert main([f"--target={target}", "--print-pipeline"]) == 0
    assert parse_pipeline(capsys.readouterr().out) == standard_pipeline(target)


def test_pass_options():
    passes = parse_pipeline(
        ' builtin.module( test-probe{action="a, b" row-count=-3 loud} , test-probe{action=dav-1} ) '
    )
    assert passes == (Probe("a, b", -3, True), Probe("dav-1"))
    assert parse_pipeline(print_pipeline(passes)) == passes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("csee", "unknown pass 'csee'; did you mean 'cse'"),
        ("cse dce", "expected ',' at column 5"),
        ("cse,", "expected a pass name at column 5"),
        ("cse)", "expected ','"),
        ("builtin.module(cse", "expected '\\)'"),
        ("scf.for(cse)", "not under 'scf.for'"),
        ("builtin.module(func.func(test-probe{action=x}))", "runs on a whole module"),
        ("cse{fast}", "cse has no option 'fast'; it takes none"),
        ("test-probe", "needs the option 'action'"),
        ("test-probe{action}", "needs a value"),
        ("test-probe{=x}", "are written 'key=value"),
        ("test-probe{action=x row-count=many}", "is an integer, not 'many'"),
        ("test-probe{action=x loud=maybe}", "is true or false, not 'maybe'"),
    ],
)
def test_bad_pipelines(text, message):
    with pytest.raises(CompileError, match=message):
        parse_pipeline(text)

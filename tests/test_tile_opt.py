"""What tile-opt does with files, exit statuses, pipelines and passes that go wrong."""

import re
import subprocess
import sys
from dataclasses import dataclass

import pytest
from xdsl.passes import ModulePass

from tests.support.samples import EXAMPLES
from tilemlir import CompileError, __version__
from tilemlir.cli.opt import main
from tilemlir.diagnostics import remark
from tilemlir.driver.passes import flatten
from tilemlir.driver.pipeline_text import parse_pipeline, print_pipeline
from tilemlir.driver.pipelines import standard_pipeline
from tilemlir.driver.registry import PASSES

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
        ([ADD, "--tile-plcae"], "unknown pass 'tile-plcae'; did you mean 'tile-place'?"),
        ([ADD, "--cse=fast"], "cse has no option 'fast'"),
        ([ADD, "--mlir-print-ir-after=csee"], "unknown pass 'csee'"),
        ([ADD, "--dce", "--mlir-print-ir-before=cse"], "at cse, which is not in the pipeline"),
        ([ADD, "--load-pass-plugin"], "expected one argument"),
        ([ADD, "--load-pass-plugin=missing.py"], "'missing.py': it is neither a .py file nor the name of a module"),
        ([ADD, "--load-pass-plugin=./passes.so"], "neither a .py file nor"),
        ([ADD, "--load-pass-plugin=no_such_module"], "ModuleNotFoundError: No module named 'no_such_module'"),
        (["--print-pipeline"], "needs --target or --pass-pipeline"),
        ([ADD, "-p", "test-probe{action=crash}"], "add.mlir:10:3: error: pass test-probe failed: KeyError"),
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
    purposes = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert list(purposes) == list(PASSES)
    assert len(set(purposes.values())) == len(purposes)
    assert {name: text for name, text in purposes.items() if not re.fullmatch(r"[A-Z][a-z]+ \S+ .*\.", text)} == {}


def test_each_pass_is_registered_under_its_own_name():
    assert [load().name for load in PASSES.values()] == list(PASSES)


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"tile-opt (tilemlir) {__version__}\n"


def test_a_bug_in_a_pass_of_ours_is_called_one(capsys, monkeypatch):
    monkeypatch.setattr(PASSES["tile-peel"](), "apply", lambda *_: {}["lost"])
    assert main([ADD, "--tile-peel"]) == 1
    assert "internal error in pass tile-peel: KeyError" in capsys.readouterr().err


PLUGIN = '''
from __future__ import annotations
from dataclasses import dataclass
from xdsl.dialects.builtin import StringAttr
from xdsl.passes import ModulePass

@dataclass(frozen=True)
class Label(ModulePass):
    """Labels the module. That is all."""
    name = "label"
    text: str = "none"
    def apply(self, ctx, op):
        op.attributes["user.label"] = StringAttr(self.text)
'''


@pytest.mark.parametrize("plugin", ["own.passes/labelling.py", "labelling"])
def test_a_plugin_adds_passes_for_one_run(plugin, tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "own.passes").mkdir()
    (folder / "labelling.py").write_text(PLUGIN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(folder)
    assert main(["--label=text=mine", ADD, "--load-pass-plugin", plugin]) == 0
    assert 'user.label = "mine"' in capsys.readouterr().out
    assert main([f"--load-pass-plugin={plugin}", "--list-passes"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split(maxsplit=1) == ["label", "Labels the module."]
    assert main([ADD, "-p", "label"]) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "holds no pass"),
        ("def (", "SyntaxError: invalid syntax (own.py, line 1)"),
        ("\n1 / 0", "own.py:2"),
        ("raise SystemExit(0)", "SystemExit"),
        (PLUGIN.replace('"label"', '"cse"'), "called 'cse', but that name is taken"),
        (PLUGIN.replace("def apply", "def run"), "has no method apply"),
        (PLUGIN.replace("text: str", "text: Missing"), "cannot be read: NameError"),
    ],
)
def test_bad_plugins(text, message, tmp_path, capsys):
    (tmp_path / "own.py").write_text(text)
    assert main([ADD, f"--load-pass-plugin={tmp_path / 'own.py'}", "--label"]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_the_printed_pipeline_parses_to_the_standard_one(target, capsys):
    assert main([f"--target={target}", "--print-pipeline"]) == 0
    assert parse_pipeline(capsys.readouterr().out) == tuple(flatten(standard_pipeline(target)))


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
        ("cse dce", "expected a comma or pass arguments at column 4"),
        ("cse,,dce", "expected pass name at column 5"),
        ("cse)", "unmatched parenthesis"),
        ("builtin.module(cse", "unmatched parenthesis"),
        ("scf.for(cse)", "not under 'scf.for'"),
        ("builtin.module(func.func(test-probe{action=x}))", "runs on a whole module"),
        ("cse{fast}", "cse has no option 'fast'; it takes none"),
        ("test-probe{action=a/b}", "unknown token at column 20"),
        ('test-probe{action="open}', "unknown token at column 19"),
        pytest.param("test-probe{action=x row-count=" + "9" * 5000 + "}", "cannot be read", id="huge"),
        ("test-probe", "needs the option 'action'"),
        ("test-probe{action}", "has type str, but has no value"),
        ("test-probe{=x}", "expected argument name at column 12"),
        ("test-probe{action=x row-count=many}", "has type int, not 'many'"),
        ("test-probe{action=x loud=maybe}", "has type bool, not 'maybe'"),
    ],
)
def test_bad_pipelines(text, message):
    with pytest.raises(CompileError, match=message):
        parse_pipeline(text)

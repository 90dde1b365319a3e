"""tile-run finishes the compilation of IR from any stage."""

import re

import pytest

from tilemlir.cli.run import main
from tilemlir.dialects import make_context
from tilemlir.driver.passes import run_passes
from tilemlir.driver.pipelines import standard_pipeline
from tilemlir.ir.parsing import parse_module
from tilemlir.ir.printing import print_module

# A pipelined loop, over elements whose type the first passes change.
PROGRAM = """
!x = memref<8x64xui8>
!y = memref<8x64xf32>
!bytes = !tile.buf<4x64xui8, shared>
!floats = !tile.buf<4x64xf32, shared>
func.func @widen(%X: !x, %Y: !y) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  tile.launch (%block) in (%c1) {
    %x = tile.alloc : !bytes
    %y = tile.alloc : !floats
    scf.for %row = %c0 to %c8 step %c4 {
      tile.copy %X[%row, %c0] to %x : !x, !bytes
      tile.copy %x to %y : !bytes, !floats
      tile.copy %y to %Y[%row, %c0] : !floats, !y
    } {tile.stages = 2}
  }
  return
}
"""
ARGUMENTS = ["--arg=8x64", "--arg=8x64"]


@pytest.fixture(autouse=True)
def source_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "source.mlir").write_text(PROGRAM)


def stages(target):
    texts = {}
    passes = standard_pipeline(target)
    run_passes(
        make_context(), parse_module(PROGRAM), passes, after=lambda p, m: texts.update({p.name: print_module(m)})
    )
    return texts


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_after_every_pass(target, tmp_path, capsys):
    for name, text in stages(target).items():
        (tmp_path / "stage.mlir").write_text(text)
        status = main(["stage.mlir", "--reference=source.mlir", *ARGUMENTS])
        printed = capsys.readouterr()
        assert (name, status, printed.err) == (name, 0, "")
        assert printed.out.endswith(
            f"for {target}, simulated with no report from the checker, matches the interpreter\n"
        )


def test_what_is_compared_and_what_is_refused(tmp_path, capsys):
    text = stages("sm_80")["tile-partition"]
    (tmp_path / "stage.mlir").write_text(text)
    (tmp_path / "edited.mlir").write_text(re.sub(r"to %Y\[%\w+", "to %Y[%c0", text))
    (tmp_path / "mistyped.mlir").write_text(text.replace("tile.element = ui8", 'tile.element = "u"'))
    assert main(["stage.mlir", *ARGUMENTS]) == 0
    assert "not compared" in capsys.readouterr().out
    for words, message in [
        (["edited.mlir", "--reference=source.mlir"], "%Y differs from the interpreter"),
        (["stage.mlir", "--reference=stage.mlir"], "'stage.mlir' is lowered"),
        (["stage.mlir", "--target=dav-2201"], "already being compiled for sm_80"),
        (["mistyped.mlir"], "tile.element of %X"),
    ]:
        assert main([*words, *ARGUMENTS]) == 1
        assert message in capsys.readouterr().err

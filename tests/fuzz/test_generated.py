"""A seeded quick run of the generator, the faults that it has found, and checks that it would find another."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

import tilemlir
from tests.fuzz.generator import program_from, programs
from tests.fuzz.oracle import Inexact, expected_results, find_failure
from tests.fuzz.program import Program
from tests.fuzz.shrink import shrink
from tilemlir.targets import all_targets

FOUND = sorted((Path(__file__).parent / "found").glob("*.mlir"))
TARGETS = [name for name in all_targets() if name != "sm_103a"]  # which is sm_100a but for integer gemms


def assert_passes(program, target, assemble=False):
    failure = find_failure(program, target, assemble)
    assert failure is None, failure.message


@pytest.mark.parametrize("target", TARGETS)
def test_generated_programs(target):
    @seed(target)
    @settings(
        max_examples=3, phases=[Phase.generate], deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(programs(target))
    def check(program):
        assert_passes(program, target)

    check()


@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.stem)
def test_fault_stays_fixed(path):
    """The first line reads `// TARGET: what went wrong`."""
    text = path.read_text()
    target = text.removeprefix("// ").partition(":")[0]
    assert_passes(Program.parse(text), target, assemble="ptxas" in text)


def test_a_seed_gives_one_program_which_survives_saving():
    program = program_from("0-0", "sm_80")
    assert program == program_from("0-0", "sm_80") == Program.parse(str(program)) != program_from("0-1", "sm_80")


SQUARE = """// ARG: f32 16 seed=0 low={0} high={0} gap=0 skew=1
func.func @square(%X: memref<?xf32>) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%b) in (%c1) {{
    %t = tile.alloc : !tile.buf<16xf32, fragment>
    %spare = tile.alloc : !tile.buf<16xf32, shared>
    tile.copy %X[%c0] to %t : memref<?xf32>, !tile.buf<16xf32, fragment>
    tile.copy %X[%c0] to %spare : memref<?xf32>, !tile.buf<16xf32, shared>
    scf.for %k = %c0 to %c1 step %c1 {{
      tile.parallel (%i) in (16) {{
        %x = tile.load %t[%i] : !tile.buf<16xf32, fragment>
        %y = arith.mulf %x, %x : f32
        tile.store %y, %t[%i] : !tile.buf<16xf32, fragment>
      }}
    }}
    tile.copy %t to %X[%c0] : !tile.buf<16xf32, fragment>, memref<?xf32>
  }}
  return
}}
"""


def test_a_program_that_rounds_a_product_is_left_out():
    with pytest.raises(Inexact):
        expected_results(Program.parse(SQUARE.format(4097)))


def test_a_miscompilation_is_found_and_shrunk(monkeypatch):
    compile_correctly = tilemlir.compile
    monkeypatch.setattr(tilemlir, "compile", lambda text, chip: compile_correctly(text.replace("mulf", "addf"), chip))
    program = Program.parse(SQUARE.format(3))
    failure = find_failure(program, "sm_80")
    assert "16 of 16 elements of argument 0 differ; the one at (0,) is 6.0, not 9.0" in failure.message
    small, _ = shrink(program, failure, "sm_80")
    assert "mulf" in small.text
    assert "spare" not in small.text
    assert "scf.for" not in small.text

"""A value keeps its name through every pass, and no name breaks the source that is emitted."""

import re
from itertools import pairwise

import numpy as np
import pytest

import tilemlir
from tilemlir.diagnostics import read_name
from tilemlir.dialects.value_names import named, spell_name
from tilemlir.ir.parsing import parse_module
from tilemlir.ir.printing import print_module

AWKWARD = ["_1", "_1_2", "x_1", "x", "x_2", "块1", "λ1", "β1", "naïve", "_", "__", "int", "NULL"]


def program(names):
    """Each name is a scalar that is live to the end, beside the calls that most kernels make."""
    values = ["%first", *(f"%{spell_name(name)}" for name in names)]
    sums = [f"{new} = arith.addf {old}, %first : f32" for old, new in pairwise(values)]
    return """!t = !tile.buf<64xf32, shared>
    func.func @f(%X.: memref<?xf32>, %Y.: memref<?xf32>) {{
      %c0. = arith.constant 0 : index
      %c1. = arith.constant 1 : index
      tile.launch (%b.) in (%c1.) {{
        %first = tile.load %X.[%c1.] : memref<?xf32>
        {}
        %t. = tile.alloc : !t
        tile.copy %X.[%c0.] to %t. : memref<?xf32>, !t
        %floor. = math.floor {} : f32
        %root. = math.sqrt %first : f32
        tile.parallel (%i.) in (64) {{
          %x. = tile.load %t.[%i.] : !t
          %size. = math.absf %x. : f32
          %most. = arith.maxnumf %size., %root. : f32
          %y. = math.fma %most., %first, %floor. : f32
          tile.store %y., %t.[%i.] : !t
        }}
        tile.copy %t. to %Y.[%c0.] : !t, memref<?xf32>
      }}
      return
    }}""".format("\n".join(sums), values[-1])


def test_any_text_is_a_name_that_prints_and_parses_again():
    module = parse_module(program(f"v{number}" for number in range(len(AWKWARD))))
    sums = [op for op in module.walk() if op.name == "arith.addf"]
    for op, name in zip(sums, AWKWARD, strict=True):
        named(op.result, name)
    again = parse_module(print_module(module.clone().clone()))
    assert [read_name(op.result.name_hint) for op in again.walk() if op.name == "arith.addf"] == AWKWARD
    assert spell_name("1 a[0]") == "_1_a_0_"
    assert read_name("$41$$ffffff$$2028$") == "$41$$ffffff$$2028$"


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_a_value_may_be_named_after_any_word_of_the_emitted_source(target):
    words = set(re.findall(r"\b[A-Za-z_]\w*", tilemlir.compile(program([]), target).source)) - {"first"}
    names = list(dict.fromkeys([*AWKWARD, *sorted(words)]))
    kernel = tilemlir.compile(program(names), target)
    x, y = np.arange(64, dtype=np.float32), np.zeros(64, np.float32)
    kernel.simulate(x, y)
    np.testing.assert_array_equal(y, np.maximum(x, 1) + len(names) + 1)
    assert all(f"%{spell_name(name)} = arith.addf" in kernel.ir for name in ("_1", "_1_2", "块1", "x_1", "x_2"))

"""The oracle on cases worked out from the rules, and the generator on its own."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.fuzz_python.generator import program_from
from tests.fuzz_python.oracle import StandIn, expected_results
from tests.fuzz_python.program import Parameter, Program, suite
from tests.fuzz_python.scalars import Invalid

SCALARS = [
    ("T.uint8(255) + 1", "int32", 256),
    ("T.uint8(255) + T.uint8(1)", "uint8", 0),
    ("T.int32(-1) // T.uint32(2)", "uint32", 2**31 - 1),
    ("T.uint32(1) + -3", "int64", -2),
    ("T.int32(-1) < T.uint32(1)", "bool", 1),
    ("abs(T.int8(-128))", "int8", -128),
    ("T.int32(-8) >> 64", "int32", -1),
    ("T.bool(1) + T.bool(1)", "int32", 2),
    ("T.float16(2048) + 1", "float16", 2048),
    ("T.float16(2) * 100000", "float32", 200000),
    ("T.float16(1) * T.bfloat16(3)", "float32", 3),
    ("T.float32(-1) % 3", "float32", 2),
    ("T.bfloat16(2**40 + 2**32 + 1)", "bfloat16", 2**40 + 2**33),
    ("T.float8_e4m3fn(1e10)", "float8_e4m3fn", 448),
    ("T.int8(-1e30)", "int8", -128),
    ("T.max(T.float32(math.nan), -1.5)", "float32", -1.5),
]


def test_scalars():
    for text, dtype, value in SCALARS:
        result = eval(text, {"T": StandIn({}), "math": math})
        assert (text, result.dtype, result.value) == (text, dtype, value)


def results(body, blocks=1):
    y = Parameter("Y_1", "int32", np.array([1, 2, 3, 4], np.int32))
    program = Program("", suite(f"with T.Kernel({blocks})", f"t = T.alloc_shared((4,), 'int32')\n{body}\n"), (y,))
    return expected_results(program.source(), program.parameters)["Y_1"].tolist()


def test_copies_and_scans():
    assert results("T.copy(Y_1[0:3], Y_1[1:4])") == [1, 1, 2, 3]
    assert results("T.copy(Y_1[1:3], t, pad_value=9)\nT.copy(t, Y_1)") == [2, 3, 9, 9]
    assert results("T.fill(t, 7)\nT.copy(t, Y_1[:-2])") == [7, 7, 3, 4]
    assert results("T.copy(Y_1, t)\nT.cumsum(t, reverse=True)\nT.copy(t, Y_1[1])") == [1, 10, 9, 7]


@pytest.mark.parametrize(
    ("body", "blocks", "reason"),
    [
        ("Y_1[0] = t[0]", 1, "unwritten"),
        ("t[4] = Y_1[0]", 1, "outside a tile"),
        ("Y_1[0] = 1", 2, "conflict"),
        ("for i in T.Parallel(3): Y_1[i] = Y_1[i + 1]", 1, "conflict"),
        ("Y_1[0] = T.float32(0.1) * 3 - 0.3", 1, "fma"),
    ],
)
def test_a_program_without_one_right_answer_is_left_out(body, blocks, reason):
    with pytest.raises(Invalid, match=reason):
        results(body, blocks)


def test_a_name_gives_one_program_in_every_process_and_needs_nothing_of_tilemlir():
    code = """import sys
from tests.fuzz_python.generator import program_from
print(*(program_from(f"0-{n}", "sm_80").source() for n in range(10)), "tilemlir" in sys.modules, sep="", end="")"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True)
    sources = [program_from(f"0-{number}", "sm_80").source() for number in range(10)]
    assert printed == "".join(sources) + "False"
    assert len(set(sources)) == 10

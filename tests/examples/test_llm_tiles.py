"""Some of benchmarks/llm at half or twice a tile size, where registers or shared memory are tight."""

import pytest

import tilemlir
import tilemlir.language as T
from benchmarks.llm import CASES, FAST_MATH
from tests.support.sass import count, disassemble


@pytest.mark.parametrize(
    ("name", "sizes", "target"),
    [
        ("fp8_block", {"bm": 256}, "sm_90a"),
        ("fp8_block", {"bn": 256}, "sm_90a"),
        ("attn_bwd", {"keys": 256}, "sm_100a"),
        ("mla", {"step": 32}, "sm_100a"),
        ("mla", {"step": 128}, "sm_100a"),
        ("mla", {"rows": 32}, "sm_100a"),
    ],
    ids=str,
)
def test_other_tiles_keep_to_registers_and_wide_stores(name, sizes, target):
    case = CASES[name].resized(sizes)
    kernel = tilemlir.compile(case.program(T, small=True), target=target, pass_configs=FAST_MATH)
    sass = disassemble(kernel._executable.build.source, target)
    assert not sass.spilled_bytes and not count([text for _, text in sass.code], r"STG\.E\.U16")
    case.check(kernel.simulate)

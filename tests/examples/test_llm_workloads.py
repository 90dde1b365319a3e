"""The kernels of benchmarks/llm, at their real tile sizes and small tensors, against NumPy."""

from functools import cache
from itertools import cycle

import pytest

import tilemlir
import tilemlir.language as T
from benchmarks.llm import CASES, FAST_MATH
from tests.support.ascend_programs import element_loops
from tilemlir.targets import find_target, nvidia

MAIN = ("sm_80", "sm_90a", "sm_100a")
# The other chips each differ little from one of those, and take the workloads in turn.
OTHERS = cycle(target.name for target in nvidia.TARGETS if target.name not in MAIN)
RUNS = [(name, target) for name in CASES for target in (*MAIN, next(OTHERS)) if CASES[name].runs_on(target)]
ASCEND = ("dav-2201", "dav-3510")
# The model is slower than the emulator, so it takes one workload of each kind that needs more than plain copies.
RUNS += [(name, "dav-2201") for name in ("varlen_bounded", "fp8_block", "quant_group")]
RUNS += [(name, "dav-3510") for name in ("moe_gather", "w4a16_m128")]
MLA_BYTES = 2 * 64 * 576 * 2
"""Of its queries and one page, which is more than some chips have."""


@cache
def program(name):
    return CASES[name].program(T, small=True)


@pytest.mark.parametrize(("name", "target"), RUNS)
def test_workload(name, target):
    if name == "mla" and find_target(target).memories["shared"].capacity < MLA_BYTES:
        with pytest.raises(tilemlir.CompileError, match="bytes of shared"):
            tilemlir.compile(program(name), target=target)
    else:
        CASES[name].check(tilemlir.compile(program(name), target=target, pass_configs=FAST_MATH).simulate)


@pytest.mark.parametrize("target", ASCEND)
@pytest.mark.parametrize("name", CASES)
def test_ascend_takes_no_element_by_itself(name, target):
    assert not element_loops(program(name), target)

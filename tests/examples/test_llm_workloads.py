"""The kernels of benchmarks/llm, at their real tile sizes and small tensors, against NumPy."""

from functools import cache

import pytest

import tilemlir
import tilemlir.language as T
from benchmarks.llm import CASES, FAST_MATH
from tilemlir.targets import find_target, nvidia

RUNS = [(name, target.name) for name in CASES for target in nvidia.TARGETS if CASES[name].runs_on(target.name)]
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

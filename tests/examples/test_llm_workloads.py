"""The kernels of benchmarks/llm, at their real tile sizes and small tensors, against NumPy."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from benchmarks.llm import CASES

WITH_FP8 = ("fp8_block", "quant_token", "quant_group")
RUNS = [
    (name, target)
    for name in CASES
    for target in ("sm_80", "sm_90a", "sm_100a")
    if not (target == "sm_80" and name in WITH_FP8)
]


@pytest.mark.parametrize(("name", "target"), RUNS)
def test_workload(name, target):
    case = CASES[name]
    kernel = tilemlir.compile(case.program(T, small=True), target=target, pass_configs={"tl.enable_fast_math": True})
    arguments, expected = case.inputs()
    kernel.simulate(*arguments)
    for position, wanted in expected.items():
        bound = case.tolerance * np.abs(wanted).max()
        np.testing.assert_allclose(arguments[position].astype(np.float64), wanted, rtol=0, atol=bound)

"""Kernels that are scheduled by hand are right as written, and are reported without any one of their waits."""

import inspect
import re
import runpy
from collections import Counter

import numpy as np
import pytest

import tilemlir
from examples.python import gemm_by_hand as example
from tests.support import by_hand_programs as programs
from tilemlir.sim.errors import SimulationError


def numbers(*shape, dtype=np.float16):
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


A, B = numbers(100, 328), numbers(328, 72)
X, BIAS = numbers(5, 32, 64, dtype=np.float32), numbers(64, dtype=np.float32)
LEFT, RIGHT, SQUARE = numbers(64, 96), numbers(96, 128), numbers(64, 64)
TALL = numbers(768, 96)
CASES = {
    "gemm_by_hand": (example, (A, B), A.astype(np.float32) @ B),
    "centre": (programs, (X.reshape(-1, 64), BIAS), (X - X.mean(1, keepdims=True) + BIAS).reshape(-1, 64)),
    "two_products": (programs, (LEFT, RIGHT), LEFT.astype(np.float32) @ RIGHT),
    "square": (programs, (SQUARE,), 4 * SQUARE.astype(np.float32) @ SQUARE),
    "in_lock_step": (programs, (LEFT, RIGHT), LEFT.astype(np.float32) @ RIGHT),
    "two_sums": (programs, (TALL, LEFT), TALL.astype(np.float32) @ LEFT.T),
}
TARGETS = dict.fromkeys(CASES, "sm_90a") | {"in_lock_step": "sm_100a", "two_sums": "sm_100a"}
WAITS = [
    (name, line.strip().partition("  #")[0])
    for name, (module, _, _) in CASES.items()
    for line in inspect.getsource(module).partition(f"def {name}(")[2].partition("\n\n\n")[0].splitlines()
    if re.match(r" *T\.\w*(wait|fence|sync)", line)
]


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *TARGETS.items(),
        ("centre", "sm_100a"),
        ("two_products", "sm_100a"),
        ("two_products", "sm_120a"),
    ],
)
def test_it_is_right_as_written(name, target):
    module, inputs, expected = CASES[name]
    kernel = tilemlir.compile(getattr(module, name), target=target, out_idx=len(inputs))
    np.testing.assert_array_equal(kernel.simulate(*inputs), expected)


def test_ptxas_takes_the_example_as_written():
    kernel = tilemlir.compile(example.gemm_by_hand, target="sm_90a")
    assert kernel.cubin and not kernel.remarks
    assert "tl::registers_dec<40>();" in kernel.source and "tl::wgmma_wait<1>();" in kernel.source


def test_ptxas_takes_tcgen05_as_written():
    kernel = tilemlir.compile(programs.two_sums, target="sm_100a")
    assert kernel.cubin and "tl::tcgen05_commit(" in kernel.source


def test_a_gemm_with_an_mbarrier_that_nothing_else_uses_is_scheduled_by_the_compiler(tmp_path):
    source = inspect.getsource(programs).replace("T.tcgen05_gemm(a, b,", "T.gemm(a, b,")
    (path := tmp_path / "plain.py").write_text(source.replace("T.mbarrier_wait_parity(done, k % 2)", "pass"))
    kernel = tilemlir.compile(runpy.run_path(str(path))["in_lock_step"], target="sm_100a", out_idx=2)
    assert "tl::tma_load" in kernel.source and "tl::tcgen05_m64n128" in kernel.source
    np.testing.assert_array_equal(kernel.simulate(LEFT, RIGHT), CASES["in_lock_step"][2])


def test_every_wait_is_tried():
    counts = {"gemm_by_hand": 5, "centre": 2, "square": 3, "in_lock_step": 1, "two_sums": 4}
    assert Counter(name for name, _ in WAITS) == counts


@pytest.mark.parametrize(("name", "wait"), WAITS)
def test_it_is_reported_without_a_wait(name, wait, tmp_path):
    module, inputs, _ = CASES[name]
    head, start, rest = inspect.getsource(module).partition(f"def {name}(")
    (path := tmp_path / "mutant.py").write_text(head + start + rest.replace(wait, "pass", 1))
    kernel = tilemlir.compile(runpy.run_path(str(path))[name], target=TARGETS[name], out_idx=len(inputs))
    with pytest.raises(
        SimulationError, match=r"(?s)(race|overrun|fence|is missing|no write is ordered).*from mutant.py:\d+"
    ):
        kernel.simulate(*inputs)


def test_a_tensor_that_tma_cannot_take_is_refused_at_the_call():
    kernel = tilemlir.compile(example.gemm_by_hand, target="sm_90a", out_idx=2)
    with pytest.raises(ValueError, match=r"TMA needs %?A .* multiples of 16 bytes"):
        kernel.simulate(numbers(64, 63), numbers(63, 64))

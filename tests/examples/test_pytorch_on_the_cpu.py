"""PyTorch's CPU tensors, which go to the simulator. tests/gpu makes the same checks on a GPU."""

import numpy as np
import pytest

import tilemlir
from tests.language import with_pytorch
from tests.runtime.programs import TWO_STEPS, two_steps_arguments

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:the arrays are on the CPU")


def test_results_are_allocated_and_returned():
    with_pytorch.check_results(torch, "cpu")


@pytest.mark.parametrize("check", [with_pytorch.check_compiled_op, with_pytorch.check_mutating_op])
def test_a_custom_op_under_torch_compile(check):
    check(torch, "cpu", "aot_eager")


def test_autograd_notices_a_write_on_each_path():
    kernel = with_pytorch.tally.compile()
    for call in (with_pytorch.tally, kernel.simulate, kernel.as_torch_op("tilemlir_tests::tally_versions")):
        with_pytorch.check_versions(torch, "cpu", call)
    args = [torch.from_numpy(value) if isinstance(value, np.ndarray) else value for value in two_steps_arguments()]
    tilemlir.interpret(TWO_STEPS, *args)
    assert [tensor._version for tensor in args[:3]] == [0, 1, 1]


def test_the_profiler_tells_a_wrong_reference():
    profiler = with_pytorch.matmul.compile(N=80, K=40).get_profiler()
    inputs = with_pytorch.factors(torch, "cpu")
    profiler.assert_allclose(with_pytorch.product, inputs)
    with pytest.raises(AssertionError, match="elements of result 0 differ"):
        profiler.assert_allclose(lambda a, b: with_pytorch.product(a, b) + 1, inputs)

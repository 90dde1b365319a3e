"""PyTorch's CPU tensors, which go to the simulator. tests/gpu makes the same checks on a GPU."""

import subprocess
import sys

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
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


def test_autotune_takes_meta_tensors_and_makes_inputs_like_them(monkeypatch):
    def bench(self, kernel, inputs):
        assert [(tensor.shape, tensor.device.type) for tensor in inputs] == [(each.shape, "cpu") for each in meta]
        return next(times)

    meta, times = [tensor.to("meta") for tensor in with_pytorch.factors(torch, "cpu")], iter([2.0, 1.0])
    tuning = tilemlir.autotune([{"block_M": 64}, {"block_M": 128}])
    with pytest.warns(UserWarning, match="best estimate"):
        assert len(tuning(with_pytorch.matmul).compile(*meta).ranking) == 2
    monkeypatch.setattr("tilemlir.api.profiler.present_device", lambda kinds: "cpu")
    monkeypatch.setattr("tilemlir.api.autotuning.TunedFunction._bench", bench)
    assert tuning(with_pytorch.matmul).compile(*meta).ranking == [({"block_M": 128}, 1.0), ({"block_M": 64}, 2.0)]


def test_the_gpu_benchmark_on_the_stand_in():
    """In a process of its own, since the stand-in takes the driver's place for good."""
    command = [sys.executable, "-m", "tests.support.rehearse_benchmarks", "quant_group"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "% |" in printed and "The geometric mean is" in printed and "unavailable" not in printed


def test_the_profiler_tells_a_wrong_reference():
    profiler = with_pytorch.matmul.compile(N=80, K=40).get_profiler()
    inputs = with_pytorch.factors(torch, "cpu")
    profiler.assert_allclose(with_pytorch.product, inputs)
    with pytest.raises(AssertionError, match="elements of result 0 differ"):
        profiler.assert_allclose(lambda a, b: with_pytorch.product(a, b) + 1, inputs)
    seen = []
    profiler.manual_assert_close(lambda a, b: "expected", inputs, lambda *lists: seen.extend(lists))
    assert [seen[0][0].shape[1], seen[1]] == [80, ["expected"]]


def test_the_profiler_makes_its_own_inputs():
    @T.prim_func
    def count_calls(Calls: T.Tensor((1,), "int32"), Seen: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            Seen[0] = T.atomic_add(Calls[0], 1, return_prev=True)

    profiler = tilemlir.compile(count_calls, "sm_80", out_idx=1).get_profiler(tilemlir.TensorSupplyType.One)
    assert profiler.run_once().tolist() == [1]
    with pytest.raises(AssertionError, match="1 of the 1 elements"):
        profiler.assert_consistent(repeat=1)

"""The Python call on an Ascend NPU, against stand-ins for bisheng, the ACL runtime and PyTorch."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tilemlir
from examples.python import PROGRAMS
from tests.runtime.programs import TWO_STEPS, two_steps_arguments
from tests.support.stub_npu import Tensor, stub_npu


@pytest.fixture
def npu(tmp_path):
    with stub_npu(tmp_path, ["Ascend310P3", "Ascend910B2", "Ascend910B", "Ascend950PR_9599", "Ascend990"]) as state:
        yield state


def on_npu(args, index=1):
    return [Tensor(value, index) if isinstance(value, np.ndarray) else value for value in args]


def test_the_launches_are_the_plans_and_the_library_is_built_once(npu, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEMLIR_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TILEMLIR_DISABLE_CACHE")
    args = two_steps_arguments(up=True)
    for _ in range(2):
        kernel = tilemlir.compile(TWO_STEPS, "dav-2201")
        kernel(*on_npu(args))
    command, *launches = npu.log()
    assert command == "-shared -fPIC -O2 --cce-auto-sync=off --npu-arch=dav-2201 kernel.asc -o libkernel.so"
    assert f"//   bisheng {command}\n" in kernel.source

    def number(value):
        if isinstance(value, np.generic):
            return float(value.view("u2") if value.dtype == np.float16 else value)
        return args[value.argument].ctypes.data

    planned = kernel._plan.launches(kernel._plan.signature.check(args), cores=1)
    expected = [[each.blocks, 0, 0x7000_0000_0011, *map(number, each.parameters)] for each in planned]
    assert [list(map(float, line.split())) for line in launches] == expected * 2
    npu.set(status=507033)
    with pytest.raises(RuntimeError, match="two_steps returned 507033, for an error of the runtime"):
        kernel(*on_npu(args))


def test_the_tensors_that_a_call_writes_get_new_versions(npu):
    args = on_npu(two_steps_arguments())
    kernel = tilemlir.compile(TWO_STEPS, "dav-2201")
    with pytest.raises(ValueError, match="too many rows"):
        kernel(*args[:-1], 0)
    kernel(*args)
    assert [tensor.version for tensor in args[:3]] == [0, 1, 1]


def test_the_chip_picks_the_target_and_gets_the_result_and_a_workspace(npu):
    silu = tilemlir.jit(PROGRAMS["linear_silu"], out_idx=-1)
    x, bias = np.zeros((8, 16), "bfloat16"), np.zeros(8, np.float32)
    y = silu(Tensor(x), Tensor(x), Tensor(bias))
    result, workspace = npu.allocated
    assert (silu.target, y, y.shape, y.device, workspace.device) == ("dav-2201", result, (8, 8), *[("npu", 1)] * 2)
    passed = list(map(float, npu.log()[1].split()))
    assert y.data_ptr() in passed and passed[-1] == workspace.data_ptr() and workspace.shape[0] >= 128 * 128 * 4
    with pytest.raises(RuntimeError, match="npu:0 is an Ascend310P3, and the targets are for"):
        silu(Tensor(x, 0), Tensor(x, 0), Tensor(bias, 0))


def test_what_is_wrong_or_missing_is_named_and_nothing_is_launched(npu, tmp_path, monkeypatch):
    kernel, args = tilemlir.compile(TWO_STEPS, "dav-2201"), two_steps_arguments()
    x, t, *rest = on_npu(args)
    with pytest.raises(TypeError, match="argument %T: expected a PyTorch tensor on an Ascend NPU, but it is on cpu"):
        kernel(x, args[1], *rest)
    with pytest.raises(ValueError, match="must be on one NPU, but %X is on npu:1, %T is on npu:0"):
        kernel(x, Tensor(args[1], 0), *rest)
    with pytest.raises(ValueError, match="too many rows"):
        kernel(x, t, *rest[:-1], 19)
    with pytest.raises(tilemlir.CompileError, match=r"(?s)bisheng could not compile.*error: nonsense"):
        kernel.with_source("nonsense")(x, t, *rest)
    os.environ["PATH"] = ""  # the fixture restores the environment
    (tmp_path / "bin" / "bisheng").unlink()
    for name in ("BISHENG_HOME", "ASCEND_TOOLKIT_HOME"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(RuntimeError, match=r"needs CANN's compiler, bisheng, which is not on PATH.*set_env.sh"):
        kernel(x, t, *rest)
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(get_npu_format=lambda tensor: 29))
    with pytest.raises(ValueError, match="argument %X: it is in a private format"):
        kernel(x, t, *rest)
    assert len(npu.log()) == 1


def test_a_failed_launch_is_an_error_and_an_earlier_calls_is_not(npu):
    kernel, args = tilemlir.compile(TWO_STEPS, "dav-2201"), on_npu(two_steps_arguments())
    npu.set(limits="refused")
    kernel(*args)
    launched = len(npu.log())
    npu.set(launch_status=107000)
    with pytest.raises(RuntimeError, match="two_steps returned 107000"):
        kernel(*args)
    assert len(npu.log()) == launched + 1  # the second launch is not made


@pytest.mark.parametrize(
    ("name", "blocks"), [("gemm_relu", [24, 5, 24, 24]), ("linear_silu", [24, 5, 3, 1]), ("softmax", [48, 48, 7, 1])]
)
def test_a_launch_keeps_to_its_streams_cores(npu, name, blocks):
    tall, bias = np.zeros((8192, 16), "bfloat16" if name == "linear_silu" else "float16"), np.zeros(16, np.float32)
    args = [tall, *[tall[:16].copy()] * (name != "softmax"), *[bias] * (name == "linear_silu"), tall.copy()]
    kernel = tilemlir.compile(PROGRAMS[name], "dav-2201")
    for limits, expected in zip(["refused", "5 48", "24 7", "24 1"], blocks, strict=True):
        npu.set(cores=24, limits=limits)
        kernel(*on_npu(args))
        assert int(npu.log()[-1].split()[0]) == expected


def test_a_named_target_must_be_the_chips(npu):
    kernel, args = tilemlir.compile(TWO_STEPS, "dav-2201"), two_steps_arguments()
    with pytest.raises(RuntimeError, match="npu:2 is an Ascend910B, and the targets are for the Ascend A2"):
        kernel(*on_npu(args, 2))
    with pytest.raises(RuntimeError, match="for dav-2201, but npu:3 is an Ascend950PR_9599, which needs dav-3510"):
        kernel(*on_npu(args, 3))
    with pytest.raises(RuntimeError, match="no target is known for the Ascend990"):
        tilemlir.compile(TWO_STEPS)(*on_npu(args, 4))
    assert not npu.log()
    kernel(*on_npu(args, 4))
    assert len(npu.log()) == 3


def test_the_users_flags_are_passed_and_a_long_kernel_gets_far_jumps(npu):
    flags = ["-O3 -DNAME='a b'", "--use_fast_math", "-Xptxas", "-v"]
    kernel = tilemlir.compile(TWO_STEPS, "dav-2201", compile_flags=flags)
    kernel.with_source(kernel.source + "// very long")(*on_npu(two_steps_arguments()))
    first, second, *_ = npu.log()
    assert first.endswith("--npu-arch=dav-2201 -O3 -DNAME=a b kernel.asc -o libkernel.so")
    assert second == f"-mllvm -cce-aicore-jump-expand=true {first}"
    with pytest.raises(TypeError, match="compile_flags: expected a string or a list of strings, got 3"):
        tilemlir.jit(compile_flags=3)
    with pytest.raises(ValueError, match="cannot be split into words"):
        tilemlir.jit(compile_flags="-D'")

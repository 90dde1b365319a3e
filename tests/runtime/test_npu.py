"""The Python call on an Ascend NPU, against stand-ins for bisheng, the ACL runtime and PyTorch.

The stand-in compiler keeps the emitted launcher, and turns each launch into a line in a log.
"""

import os
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import tilemlir
from examples.python import PROGRAMS
from tests.runtime.programs import TWO_STEPS, two_steps_arguments
from tilemlir.api.targeting import target_of_device
from tilemlir.runtime.tensors import framework_of

BISHENG = r'''#!{python} -S
import os, re, subprocess, sys
if sys.argv[1:] == ["--version"]:
    sys.exit(print("stand-in 1"))
print(*sys.argv[1:], file=open(os.environ["STUB_LOG"], "a"))
source = open(sys.argv[4]).read()
if "nonsense" in source:
    sys.exit("kernel.asc:1:1: error: nonsense")
host = re.sub(r"\w+<<<(.*?)>>>\(", r"launch(\1, ", source[source.index("namespace tl::host"):])
runtime = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
using aclError = int;
enum aclrtDevAttr {{ ACL_DEV_ATTR_AICORE_CORE_NUM, ACL_DEV_ATTR_CUBE_CORE_NUM, ACL_DEV_ATTR_VECTOR_CORE_NUM }};
int aclrtGetDevice(int32_t* device) {{ *device = 0; return atoi(getenv("STUB_STATUS")); }}
int aclrtGetDeviceInfo(uint32_t, aclrtDevAttr kind, int64_t* count) {{ *count = kind == 2 ? 2 : 1; return 0; }}
double number(float value) {{ return value; }}
template <class T> double number(T value) {{ return int64_t(value); }}
template <class... T> void launch(T... values) {{
  FILE* log = fopen(getenv("STUB_LOG"), "a");
  (fprintf(log, "%.17g ", number(values)), ...);
  fputs("\\n", log);
  fclose(log);
}}
"""
command = ["c++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", sys.argv[6]]
sys.exit(subprocess.run(command, input=runtime + host, text=True).returncode)
'''


class Device(NamedTuple):
    type: str
    index: int

    def __str__(self):
        return f"{self.type}:{self.index}"


class Tensor:
    def __init__(self, array, index=1):
        self.array, self.device, self.dtype, self.shape = array, Device("npu", index), array.dtype, array.shape

    version = 0

    def is_inference(self):
        return False

    def data_ptr(self):
        return self.array.ctypes.data

    def stride(self):
        return [stride // self.array.itemsize for stride in self.array.strides]


@pytest.fixture
def npu(tmp_path, monkeypatch):
    state = SimpleNamespace(current=0, allocated=[], log=lambda: (tmp_path / "log").read_text().splitlines())

    @contextmanager
    def make_current(device):
        state.current = device.index
        yield
        state.current = 0

    def empty(shape, dtype, device):
        state.allocated.append(Tensor(np.empty(shape, dtype), device.index))
        return state.allocated[-1]

    def increment_version(tensor):
        tensor.version += 1

    backend = SimpleNamespace(
        device=make_current,
        current_device=lambda: state.current,
        current_stream=lambda device: SimpleNamespace(npu_stream=0x7000_0000_0000 + 16 * device.index + state.current),
        get_device_name=lambda index: ["Ascend310P3", "Ascend910B2"][index],
        is_available=lambda: False,
    )
    torch = SimpleNamespace(Tensor=Tensor, npu=backend, device=Device, empty=empty, uint8="uint8", bfloat16="bfloat16")
    torch.autograd = SimpleNamespace(graph=SimpleNamespace(increment_version=increment_version))
    monkeypatch.setitem(sys.modules, "torch", torch)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "bisheng").write_text(BISHENG.format(python=sys.executable))
    (tmp_path / "bin" / "bisheng").chmod(0o755)
    (tmp_path / "log").touch()
    for name, value in {"ASCEND_HOME_PATH": tmp_path, "STUB_LOG": tmp_path / "log", "STUB_STATUS": 0}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    yield state
    target_of_device.cache_clear()
    framework_of.cache_clear()


def on_npu(args):
    return [Tensor(value) if isinstance(value, np.ndarray) else value for value in args]


def test_the_launches_are_the_plans_and_the_library_is_built_once(npu, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEMLIR_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TILEMLIR_DISABLE_CACHE")
    args = two_steps_arguments(up=True)
    for _ in range(2):
        kernel = tilemlir.compile(TWO_STEPS, "dav-2201")
        kernel(*on_npu(args))
    command, *launches = npu.log()
    assert command == "-shared -fPIC --npu-arch=dav-2201 kernel.asc -o libkernel.so"

    def number(value):
        if isinstance(value, np.generic):
            return float(value.view("u2") if value.dtype == np.float16 else value)
        return args[value.argument].ctypes.data

    planned = kernel._plan.launches(kernel._plan.signature.check(args), cores=1)
    expected = [[each.blocks, 0, 0x7000_0000_0011, *map(number, each.parameters)] for each in planned]
    assert [list(map(float, line.split())) for line in launches] == expected * 2
    monkeypatch.setenv("STUB_STATUS", "507033")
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
    with pytest.raises(RuntimeError, match="no target is known for the Ascend310P3"):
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
    monkeypatch.setenv("PATH", "")
    (tmp_path / "bin" / "bisheng").unlink()
    for name in ("BISHENG_HOME", "ASCEND_TOOLKIT_HOME"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(RuntimeError, match=r"needs CANN's compiler, bisheng, which is not on PATH.*set_env.sh"):
        kernel(x, t, *rest)
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(get_npu_format=lambda tensor: 29))
    with pytest.raises(ValueError, match="argument %X: it is in a private format"):
        kernel(x, t, *rest)
    assert len(npu.log()) == 1

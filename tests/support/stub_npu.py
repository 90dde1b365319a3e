"""Stand-ins for bisheng, the ACL runtime and PyTorch, on which the Python call can be made with no NPU.

The stand-in compiler keeps the emitted launcher, and turns each launch into a line in a log.
"""

import os
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np

from tilemlir.api.targeting import check_npu, target_of_device
from tilemlir.runtime.tensors import framework_of

BISHENG = r'''#!PYTHON -S
import os, re, subprocess, sys
if sys.argv[1:] == ["--version"]:
    sys.exit(print("stand-in 1"))
print(*sys.argv[1:], file=open(os.environ["STUB_LOG"], "a"))
source = open(sys.argv[-3]).read()
if "nonsense" in source:
    sys.exit("kernel.asc:1:1: error: nonsense")
if "very long" in source and "-cce-aicore-jump-expand=true" not in sys.argv:
    sys.exit("error: out of jump/jumpc imm range")
start = re.search(r'namespace tl::host|extern "C"', source).start()
host = re.sub(r"\w+<<<(.*?)>>>\(", r"launch(\1, ", source[start:])
runtime = r"""
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
using aclError = int;
enum { ACL_SUCCESS, ACL_RT_THREAD_LEVEL };
enum aclrtDevAttr { ACL_DEV_ATTR_AICORE_CORE_NUM = 1, ACL_DEV_ATTR_VECTOR_CORE_NUM };
enum aclrtDevResLimitType { ACL_RT_DEV_RES_CUBE_CORE, ACL_RT_DEV_RES_VECTOR_CORE };
static int last_error;
int setting(const char* name) { return atoi(getenv(name)); }
int aclrtGetDevice(int32_t* device) { *device = 0; return setting("STUB_STATUS"); }
int aclrtGetDeviceInfo(uint32_t, aclrtDevAttr kind, int64_t* count) { *count = kind * setting("STUB_CORES"); return 0; }
int aclrtGetLastError(int) { const int error = last_error; last_error = 0; return error; }
int aclrtGetStreamResLimit(void*, aclrtDevResLimitType kind, uint32_t* limit) {
  uint32_t limits[2];
  if (sscanf(getenv("STUB_LIMITS"), "%u %u", limits, limits + 1) < 2) return last_error = 207000;
  *limit = limits[kind];
  return 0;
}
double number(float value) { return value; }
template <class T> double number(T value) { return int64_t(value); }
template <class... T> void launch(T... values) {
  FILE* log = fopen(getenv("STUB_LOG"), "a");
  (fprintf(log, "%.17g ", number(values)), ...);
  fputs("\n", log);
  fclose(log);
  if (const int status = setting("STUB_LAUNCH_STATUS")) last_error = status;
}
"""
command = ["c++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", sys.argv[-1]]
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

    def to(self, _device):
        return Tensor(self.array.copy(), 0)

    def __getitem__(self, part):
        return Tensor(self.array[part], self.device.index)

    def view(self, form):
        array = self.array.reshape(form) if isinstance(form, tuple) else self.array.view(form)
        return Tensor(array, self.device.index)

    def cpu(self):
        return SimpleNamespace(numpy=self.array.copy)


class Torch(SimpleNamespace):
    def __getattr__(self, name):
        if not name.startswith(("bool", "int", "uint", "float", "bfloat")):
            raise AttributeError(name)
        return name


@contextmanager
def stub_npu(folder, chips):
    """A machine with NPUs of these names. `set` changes how its runtime answers."""
    state = SimpleNamespace(current=0, allocated=[], log=lambda: (folder / "log").read_text().splitlines())
    state.set = lambda **answers: os.environ.update({f"STUB_{name.upper()}": str(x) for name, x in answers.items()})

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
        get_device_name=chips.__getitem__,
        is_available=lambda: False,
        synchronize=lambda: None,
    )
    torch = Torch(Tensor=Tensor, npu=backend, device=Device, empty=empty, from_numpy=Tensor, __version__="stand-in")
    torch.autograd = SimpleNamespace(graph=SimpleNamespace(increment_version=increment_version))
    (folder / "bin").mkdir()
    (folder / "bin" / "bisheng").write_text(BISHENG.replace("PYTHON", sys.executable, 1))
    (folder / "bin" / "bisheng").chmod(0o755)
    (folder / "log").touch()
    environment = {
        "ASCEND_HOME_PATH": str(folder),
        "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
    }
    real = {name: sys.modules.pop(name) for name in ("torch", "torch.autograd") if name in sys.modules}
    sys.modules["torch"] = torch
    try:
        with mock.patch.dict(os.environ, environment):
            state.set(log=folder / "log", status=0, launch_status=0, cores=1, limits="99 99")
            yield state
    finally:
        del sys.modules["torch"]
        sys.modules.update(real)
        for cached in (target_of_device, check_npu, framework_of):
            cached.cache_clear()

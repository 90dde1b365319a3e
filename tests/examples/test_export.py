"""`kernel.export` and `tilemlir.load`, against the stand-ins for a card and for an NPU."""

import subprocess
import sys

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.nvcc import shared_library
from tests.support.stub_card import stub_card
from tests.support.stub_npu import Tensor as NpuTensor
from tests.support.stub_npu import stub_npu
from tilemlir.driver.bisheng import find_bisheng
from tilemlir.lowering.ascend.emit.command import build_command
from tilemlir.runtime.tensors import Tensor

CALLER = """
#include "small.h"
#include "large.h"
int both(void* x, void* y) { return small(x, 1, y, 1, 2.0f, 0, 0, 0) + large(x, 1, y, 1, 2.0f, 0, 0, 0); }
"""
DEPLOYED = """
import ctypes, sys, numpy, tilemlir
ctypes.CDLL(sys.argv[2])
from tilemlir.runtime.tensors import Tensor
tilemlir.load(sys.argv[1], "small")(*[Tensor(0, numpy.dtype("f4"), (0, 8), (32, 4), True, 0)] * 2, 2.0)
print([name for name in sys.modules if name.startswith(("xdsl", "cuda")) or "nvrtc" in name])
"""


def scaling(width):
    rows = T.dynamic("rows")

    @T.prim_func
    def scale(X: T.Tensor((rows, width), "float32"), Y: T.Tensor((rows, width), "float32"), factor: T.float32):
        with T.Kernel(rows) as row:
            for i in T.Parallel(width):
                Y[row, i] = X[row, i] * factor

    return scale


def run(*command):
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_two_sizes_link_into_one_library_that_runs_without_the_compiler(tmp_path):
    folder, stub = tmp_path / "my-kernels", stub_card()
    for name, width in (("small", 8), ("large", 64)):
        tilemlir.compile(scaling(width), "sm_90a").export(folder, name=name)
    (tmp_path / "caller.c").write_text(CALLER)
    run("cc", "-Wall", "-Werror", "-c", "-I", folder, tmp_path / "caller.c", "-o", tmp_path / "caller.o")
    assert "add_library(my_kernels SHARED large.cu small.cu)" in (folder / "CMakeLists.txt").read_text()
    library, linking = tmp_path / "lib.so", ["--cudart=none", f"-Xlinker={stub.library},--no-undefined"]
    options = ["-gencode=arch=compute_90a,code=sm_90a", "-lineinfo", "--no-compress", *linking]
    shared_library(folder / "small.cu", library, folder / "large.cu", *options)
    assert run(sys.executable, "-c", DEPLOYED, library, stub.library) == "[]\n"
    stub.reset()
    stub.executes = False
    x, y = (Tensor(address, np.dtype("f4"), (3, 64), (256, 4), True, 0) for address in (4096, 8192))
    tilemlir.load(library, "large")(x, y, 2.0)
    assert [launch.kernel for launch in stub.launches] == ["large_kernel"]
    with pytest.raises(ValueError, match=r"argument X: expected the shape \(\?, 8\)"):
        tilemlir.load(library, "small")(x, y, 2.0)
    with pytest.raises(TypeError, match="built for sm_90a, but the call is on cpu"):
        tilemlir.load(library, "small")(np.ones(1), np.ones(1), 2.0)
    with pytest.raises(ValueError, match="no kernel that was exported as 'scale'"):
        tilemlir.load(library, "scale")


def test_a_loaded_kernel_allocates_its_results_on_an_npu(tmp_path):
    tilemlir.compile(scaling(8), "dav-2201", out_idx=1).export(tmp_path / "out", name="kernel")
    with stub_npu(tmp_path, ["Ascend910B2"]) as npu:
        subprocess.run([find_bisheng(), *build_command("dav-2201")[1:]], cwd=tmp_path / "out", check=True)
        y = tilemlir.load(tmp_path / "out/libkernel.so", "kernel")(NpuTensor(np.ones((3, 8), "f4"), 0), 2.0)
        assert y.shape == (3, 8) and str(y.data_ptr()) in npu.log()[-1].split()


def test_what_export_refuses(tmp_path):
    kernel = tilemlir.compile(scaling(8), "sm_80")
    for name in ("two words", "../up", "int", "sin"):
        with pytest.raises(ValueError, match="cannot be a function's name in C"):
            kernel.export(tmp_path, name=name)
    (tmp_path / "CMakeLists.txt").write_text("project(mine)\n")
    with pytest.raises(ValueError, match=r"CMakeLists\.txt was not written by export"):
        kernel.export(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["CMakeLists.txt"]
    kernel.export(tmp_path / "out")
    with pytest.raises(ValueError, match=r"scale\.cu is for another chip than sm_86"):
        tilemlir.compile(scaling(8), "sm_86").export(tmp_path / "out", name="other")

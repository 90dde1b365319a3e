"""Launches, tensor maps and instructions that must be refused."""

import numpy as np
import pytest

from tests.sim.ptx.support import compile_cuda, kernel, run
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.labels import Labels, TileLabel
from tilemlir.sim.ptx import TensorMap, launch

PTX = compile_cuda(kernel("int* x, int n", "x[t] = x[t] + n;").replace("void k", "void __launch_bounds__(64) k"))
X = np.zeros(64, np.int32)


@pytest.mark.parametrize(
    ("change", "report"),
    [
        ({"entry": "other"}, "no kernel named other; it has: k"),
        ({"grid": (0, 1, 1)}, r"the grid is \(0, 1, 1\)"),
        ({"block": (128, 1, 1)}, "built for at most 64 threads, not 128"),
        ({"shared_bytes": 232449}, "at most 232448 bytes"),
        ({"params": [X]}, "has 2 parameters, and the launch fills only 1"),
        ({"params": [X, np.int32(1), X]}, "has 2 parameters, and the launch gives 3"),
        ({"params": [X, np.int64(1)]}, "parameter 1 has 4 bytes, and the launch gives 8"),
        ({"params": [X, 1]}, "a NumPy scalar or bytes, not 1"),
        ({"ptx": PTX.replace("add.s32", "frob.s32")}, "cannot run frob.s32.*instruction is unknown"),
        ({"ptx": PTX.replace("add.s32", "add.odd.s32")}, "the modifier .odd is unknown"),
        ({"ptx": PTX.replace("%tid.x", "%smid")}, "the operand %smid is unknown"),
        ({"ptx": PTX.replace("ret;", "???")}, r"PTX line \d+: cannot read `\?\?\?`"),
    ],
)
def test_refusals(change, report):
    good = {"ptx": PTX, "entry": "k", "grid": (1, 1, 1), "block": (64, 1, 1), "shared_bytes": 0}
    with pytest.raises(SimulationError, match=report):
        launch(**good | {"params": [X, np.int32(1)]} | change)


def test_three_dimensional_launches_and_structures():
    out = np.zeros((2, 3, 2, 4, 3, 5), np.int32)
    body = """int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        int at = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + t;
        given.out[at] = at + given.start;"""
    text = compile_cuda(kernel("Pair given", body, "struct Pair { int start; int* out; };"))
    launch(text, "k", grid=(2, 3, 2), block=(5, 3, 4), shared_bytes=0, params=[np.int32(7), bytes(4), out])
    np.testing.assert_array_equal(out.ravel(), np.arange(out.size) + 7)


def test_reports_name_the_kernels_own_line_and_count_tiles_from_dynamic_memory():
    helpers = """__device__ __forceinline__ int inner(volatile int* p) { return *p; }
        __device__ __noinline__ int middle(int* p) { return inner(p); }
        __device__ __forceinline__ int outer(int* p) { return middle(p) + 1; }"""
    body = "__shared__ volatile int fixed[100]; extern __shared__ int s[]; fixed[t] = 1;\nx[t] = outer(s + t);"
    labels = Labels([TileLabel("k", "first", "shared", 0, 4)], {7: "user.py:3"})
    with pytest.raises(SimulationError, match=r"(?s)tile first.*line 7 \(from user.py:3\): x\[t\] = outer"):
        run(kernel("int* x", body, helpers), X, shared_bytes=128, labels=labels)


MATRIX = np.zeros((64, 128), np.float16)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"dtype": "f8"}, "element type"),
        ({"sizes": (0, 64)}, "each size"),
        ({"sizes": (128,)}, "rank 1 needs"),
        ({"strides": (200,)}, "each stride"),
        ({"array": MATRIX[:, 1:]}, "base address"),
        ({"box": (64, 257)}, "each box size"),
        ({"box": (4, 8)}, "multiple of 16 bytes"),
        ({"swizzle": 64}, "more than the swizzle's 64"),
        ({"swizzle": 16}, "not 0, 32, 64 or 128"),
    ],
)
def test_tensor_maps_follow_the_drivers_rules(change, rule):
    good = {"array": MATRIX, "dtype": "f16", "sizes": (128, 64), "strides": (256,), "box": (64, 8), "swizzle": 128}
    with pytest.raises(SimulationError, match=rule):
        TensorMap(**good | change)


def test_printing_and_assertions(capsys):
    body = r"""if (t == 1) printf("%d%% %-4s|%5.2f %lld %c %#x %hhu\n",
        -(int)blockIdx.x, "ab", x[0], 1ll << 40, 'q', 255, 257);
        assert(x[0] < 2 || blockIdx.x + t < 33);"""
    source = kernel("float* x", body)
    lines = [f"{-block}% ab  | 1.50 1099511627776 q 0xff 1\n" for block in range(4)]
    run(source, np.array([1.5], np.float32), blocks=4)
    assert capsys.readouterr().out == "".join(lines)
    with pytest.raises(SimulationError, match=r"(?s)kernel.cu:6: assertion failed: x\[0\] < 2.*thread 31 of block 2"):
        run(source, np.array([2.5], np.float32), blocks=4)
    assert capsys.readouterr().out == "".join(lines[:3]).replace("1.50", "2.50")

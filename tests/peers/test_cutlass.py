"""CUTLASS's persistent, warp-specialised GEMM must give NumPy's answer in the emulator with no report."""

import re
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest

from tilemlir.sim import ptx

SWIZZLES = (0, 32, 64, 128)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cutlass")
    headers = distribution("nvidia-cutlass").locate_file("cutlass_library/source/include")
    source = Path(__file__).with_name("cutlass_gemm.cu")
    flags = ["-std=c++17", "--expt-relaxed-constexpr", "-DNDEBUG", "-gencode=arch=compute_90a,code=compute_90a"]
    subprocess.run(["nvcc", *flags, "--keep", f"-I{headers}", source, "-o", "gemm"], cwd=folder, check=True)
    return folder


def with_tensor_maps(structure, arrays):
    """The kernel's one parameter, with a TensorMap wherever the program's stand-in for the driver left its marker."""
    pieces = re.split(rb"(MAP!.{124})", structure, flags=re.S)
    for index in range(1, len(pieces), 2):
        words = np.frombuffer(pieces[index], np.uint32).tolist()
        operand, rank, swizzle = words[4:7]
        sizes, strides, box = (words[start : start + rank] for start in (8, 16, 24))
        pieces[index] = ptx.TensorMap(arrays[operand - 1], "f16", sizes, strides[1:], box, SWIZZLES[swizzle])
    return pieces


@pytest.mark.parametrize(("m", "n", "k"), [(128, 128, 64), (300, 264, 328)])
def test_gemm(build, m, n, k):
    random = np.random.default_rng(0)
    a, b, c, d = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((m, k), (k, n), (m, n), (m, n)))
    *sizes, structure = subprocess.check_output([build / "gemm", *map(str, (m, n, k))], text=True).split()
    *grid, threads, shared_bytes = map(int, sizes)
    text = (build / "cutlass_gemm.ptx").read_text()
    stats = ptx.launch(
        text,
        re.search(r"\.entry (\w*device_kernel\w*)", text)[1],
        grid=tuple(grid),
        block=(threads, 1, 1),
        shared_bytes=shared_bytes,
        params=with_tensor_maps(bytes.fromhex(structure), (a, b, c, d)),
    )
    np.testing.assert_array_equal(d, a.astype(np.float32) @ b.astype(np.float32) + 2 * c)
    assert "setmaxnreg" in text
    assert {"wgmma A K-major swizzle 128", "wgmma B MN-major swizzle 128", "ldmatrix", "stmatrix"} <= stats.modes

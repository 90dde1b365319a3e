"""CUDA's own headers pin instructions."""

import subprocess

import numpy as np
import pytest

from tilemlir.sim import ptx
from tilemlir.sim.errors import SimulationError

HEADERS = ("cuda_fp4.h", "cuda_fp6.h", "cuda_fp8.h")
FORMATS = {"E4M3": "fp8", "E5M2": "fp8", "E2M3": "fp6", "E3M2": "fp6", "E2M1": "fp4"}
CONVERSIONS = [
    *(
        f"__nv_cvt_float2_to_{size}x2(pair, {'__NV_SATFINITE' if size == 'fp8' else f'__NV_{name}'}, "
        f"{f'__NV_{name}' if size == 'fp8' else 'cudaRoundNearest'})"
        for name, size in FORMATS.items()
    ),
    *(f"word(__nv_cvt_{size}x2_to_halfraw2(i, __NV_{name}))" for name, size in FORMATS.items()),
    *(
        f"__nv_cvt_{origin}_to_e8m0x2({value}, {saturation}, {rounding})"
        for origin, value in (("float2", "pair"), ("bfloat162raw", "halves"))
        for saturation in ("__NV_SATFINITE", "__NV_NOSAT")
        for rounding in ("cudaRoundZero", "cudaRoundPosInf")
    ),
    "word(__nv_cvt_e8m0x2_to_bf162raw(i))",
]


def compiled(folder, source, arch):
    (folder / "k.cu").write_text(source)
    subprocess.run(["nvcc", "--ptx", f"-arch=compute_{arch}", "k.cu"], cwd=folder, check=True)
    return (folder / "k.ptx").read_text()


def converted(folder, arch):
    """Each conversion of every bf16, and of its neighbour in f32."""
    source = "".join(f"#include <{header}>\n" for header in HEADERS)
    source += """template <class Pair> __device__ unsigned word(Pair pair) { return pair.y << 16 | pair.x; }
        extern "C" __global__ void k(unsigned* out) {
        const unsigned i = blockIdx.x * 1024 + threadIdx.x;
        const float2 pair = {__uint_as_float(i << 16), __uint_as_float((i << 16 ^ 1u << 31) + 1)};
        __nv_bfloat162_raw halves; halves.x = i, halves.y = ~i;"""
    source += "".join(f"out[{at << 16} + i] = {call};" for at, call in enumerate(CONVERSIONS)) + "}"
    text, out = compiled(folder, source, arch), np.zeros((len(CONVERSIONS), 1 << 16), np.uint32)
    ptx.launch(text, "k", grid=(64, 1, 1), block=(1024, 1, 1), shared_bytes=0, params=[out])
    return text, out


@pytest.mark.parametrize("arch", ["100a", "103a", "120a"])
def test_conversions_of_small_floats(tmp_path, arch):
    """The headers convert in software for an older chip, and by instruction for a newer."""
    (in_software, expected), (text, out) = converted(tmp_path, "80"), converted(tmp_path, arch)
    for name in ("e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "e2m1x2", "ue8m0x2"):
        assert f"{name}.f32" in text and f"16x2.{name}" in text and name not in in_software
    assert [call for call, got, wanted in zip(CONVERSIONS, out, expected, strict=True) if (got != wanted).any()] == []


def test_cooperative_groups_synchronise_a_grid(tmp_path):
    source = """#include <cooperative_groups.h>
        extern "C" __global__ void k(int* x) {
        auto grid = cooperative_groups::this_grid();
        for (int round = 0; round < 2; ++round) {
            const int next = x[(grid.thread_rank() + 70) % grid.size()];
            grid.sync();
            x[grid.thread_rank()] = next;
            grid.sync();
        } }"""
    text, x = compiled(tmp_path, source, "90"), np.arange(512, dtype=np.int32)
    shape = {"grid": (4, 2, 1), "block": (64, 1, 1), "shared_bytes": 0, "params": [x]}
    ptx.launch(text, "k", **shape)
    np.testing.assert_array_equal(x, np.roll(np.arange(512), -140))
    with pytest.raises(SimulationError, match="WAR race"):
        ptx.launch(text.replace(".release.", ".relaxed."), "k", **shape)


def test_a_pipeline_of_copies_that_arrive_on_an_mbarrier(tmp_path):
    source = """#include <cuda_awbarrier_primitives.h>
        #include <cuda_pipeline_primitives.h>
        extern "C" __global__ void k(int* x, int* y) {
        __shared__ int staged[64]; __shared__ __mbarrier_t full;
        if (threadIdx.x == 0) __mbarrier_init(&full, 64);
        __syncthreads();
        __pipeline_memcpy_async(staged + threadIdx.x, x + threadIdx.x, 4);
        __pipeline_arrive_on(&full);
        const __mbarrier_token_t token = __mbarrier_arrive(&full);
        while (!__mbarrier_test_wait(&full, token));
        y[threadIdx.x] = staged[63 - threadIdx.x]; }"""
    text, x, y = compiled(tmp_path, source, "90"), np.arange(64, dtype=np.int32), np.zeros(64, np.int32)
    shape = {"grid": (1, 1, 1), "block": (64, 1, 1), "shared_bytes": 0, "params": [x, y]}
    ptx.launch(text, "k", **shape)
    np.testing.assert_array_equal(y, x[::-1])
    with pytest.raises(SimulationError, match="RAW race"):
        ptx.launch(text.replace("cp.async.mbarrier.arrive", "//"), "k", **shape)

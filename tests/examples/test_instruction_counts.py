"""The counts of `python -m benchmarks.llm`, on kernels whose loops are known."""

import pytest

from benchmarks.llm.code import read_trip
from benchmarks.machine_code import dump
from benchmarks.sass_loops import executed, loop_tree, parse
from tilemlir.driver.nvrtc import compile_source

SOURCE = """
extern "C" __global__ void f(const unsigned short* x, float* y, int n) {{
  float sum = 0;
  #pragma unroll {outer}
  for (int trip = 0; trip < 64; ++trip) {{
    #pragma unroll {inner}
    for (int i = 0; i < {length}; ++i) sum = sum * sum + x[(trip * 100 + i) * 128 + threadIdx.x];
  }}
  y[threadIdx.x] = sum;
}}"""


def built(folder, target="sm_90a", **loops):
    (cubin := folder / "f.cubin").write_bytes(compile_source(SOURCE.format(**loops), target).cubin)
    return cubin


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
@pytest.mark.parametrize(("outer", "inner"), [(1, 1), (1, 4), (1, 24), (2, 24)])
def test_unrolling_changes_no_count_of_loads(outer, inner, target, tmp_path):
    cubin = built(tmp_path, target, outer=outer, inner=inner, length=24)
    trip, code = read_trip(cubin, 64), parse(dump("-sass", cubin))
    assert (trip.loads, trip.is_complete) == ("24 plain", True) and trip.narrowest.startswith("2 B")
    assert trip.instructions > 3 * 24 and executed(code, loop_tree(code), "LDG") == 64 * 24


def test_a_loop_of_unknown_length_is_told(tmp_path):
    assert read_trip(built(tmp_path, outer=1, inner=1, length="n"), 64).count().endswith("and a loop")

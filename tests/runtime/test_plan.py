"""Host code, written by hand as the lowering leaves it."""

import numpy as np
import pytest

from tilemlir.driver.loading import load_module, select_function
from tilemlir.ir.arguments import ArrayInfo, Signature
from tilemlir.runtime.plan import Plan, TensorMap

HOST = """\
!m = memref<?x?xf16, strided<[?, 1]>>
func.func @f(%A: !m, %x: f32, %n: index) {
  %regular = tile.is_regular(%A) {alignment = 16} : i1
  %pitch = tile.stride(%A) {dim = 0} : index
  %cores = tile.core_count() {kind = "vector"} : index
  scf.if %regular {
    %map = nvgpu_ext.tensor_map(%A) {box = array<i64: 8, 64>, swizzle = 128} : !nvgpu_ext.map
    tile.launch (%b) in (%cores) {
      %same = scf.if %regular -> (!nvgpu_ext.map) {
        scf.yield %map : !nvgpu_ext.map
      } else {
        scf.yield %map : !nvgpu_ext.map
      }
    } {tile.kernel = "fast", tile.block_size = 384, tile.shared_bytes = 1024}
  } else {
    %blocks = arith.divsi %n, %pitch : index
    tile.launch (%b) in (%blocks) {
      %y = arith.truncf %x : f32 to f16
      tile.store %y, %A[%pitch, %b] : !m
    } {tile.kernel = "general", tile.block_size = 128}
  }
  return
}
"""


@pytest.fixture(scope="module")
def plan():
    function = select_function(load_module(HOST))
    return Plan(function, Signature.of(function))


def launches(plan, address=4096, shape=(5, 16), pitch=24, x=1.0, n=240, cores=2):
    array = ArrayInfo(address, np.dtype(np.float16), shape, (2 * pitch, 2))
    return plan.launches([array, np.float32(x), np.int64(n)], cores)


def test_the_fast_launch(plan):
    (launch,) = launches(plan, cores=3)
    assert (launch.kernel, launch.position) == ("fast", 0)
    assert (launch.blocks, launch.threads, launch.shared_bytes) == (6, 384, 1024)
    assert launch.parameters == (True, TensorMap(0, np.dtype(np.float16), (16, 5), (48,), (64, 8), 128))
    assert launch.names == ("%regular", "%A")


@pytest.mark.parametrize(
    "odd",
    [{"address": 4098}, {"pitch": 20}, {"shape": (5, 12)}, {"shape": (0, 16)}, {"shape": (2**30 + 1, 16)}],
    ids=str,
)
def test_what_tma_cannot_describe_takes_the_general_launch(plan, odd):
    assert [(launch.kernel, launch.position) for launch in launches(plan, **odd)] == [("general", 1)]


def test_parameters_come_in_the_order_of_their_definitions(plan):
    (launch,) = launches(plan, pitch=20, x=0.5)
    array, x, pitch = launch.parameters
    assert (launch.blocks, array.argument, x.dtype, x, pitch.dtype, pitch) == (12, 0, np.float32, 0.5, np.int64, 20)


def test_a_plan_is_reused_only_where_host_code_cannot_tell_the_calls_apart(plan):
    assert launches(plan, address=4096) is launches(plan, address=8208)
    zeros = [launches(plan, pitch=20, x=x)[0].parameters[1] for x in (0.0, -0.0)]
    assert np.signbit(zeros).tolist() == [False, True]


@pytest.mark.parametrize("n", [0, -40])
def test_an_empty_grid_is_skipped(plan, n):
    assert launches(plan, pitch=20, n=n) == ()


def test_a_grid_beyond_the_limit(plan):
    with pytest.raises(ValueError, match="general would have 2147483648 blocks"):
        launches(plan, pitch=20, n=20 * 2**31)


def test_a_division_by_zero_is_the_arguments_fault(plan):
    with pytest.raises(ValueError, match=r"(?s):16:.*which is zero.*in the call @f\(%A: 5x16, %x = 1.0, %n = 240\)"):
        launches(plan, pitch=0)

"""Every ARGS line of examples/programs, simulated with two cores against the interpreter, on PROGRAM_TARGETS."""

import numpy as np
import pytest

import tilemlir
from tests.support.end_to_end import check_call, program_calls
from tests.support.pinned_modes import simulate_in_pinned_modes


@pytest.mark.parametrize(("call", "target"), program_calls())
def test_program(call, target):
    check_call(call, target, simulate_in_pinned_modes)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "dav-2201"])
def test_a_size_may_be_read_inside_a_launch(target):
    text = """
func.func @sizes(%X: memref<?x3xf32>, %Y: memref<2xi32>) {
  %c2 = arith.constant 2 : index
  tile.launch (%block) in (%c2) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %rows = memref.dim %X, %c0 : memref<?x3xf32>
    %columns = memref.dim %X, %c1 : memref<?x3xf32>
    %first = arith.cmpi eq, %block, %c0 : index
    %size = arith.select %first, %rows, %columns : index
    %narrow = arith.index_cast %size : index to i32
    tile.store %narrow, %Y[%block] : memref<2xi32>
  }
  return
}"""
    sizes = np.zeros(2, np.int32)
    tilemlir.compile(text, target).simulate(np.zeros((5, 3), np.float32), sizes)
    assert sizes.tolist() == [5, 3]

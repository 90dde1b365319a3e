"""`simulate` reports the program's own mistakes on every target, also those that the emitted code would hide."""

import numpy as np
import pytest

import tilemlir
from tests.support.targets import PROGRAM_TARGETS
from tilemlir.runtime import mistakes

# Each scalar can spoil one line.
PROGRAM = """\
!mat = memref<8x8xi32>
!t = !tile.buf<8x8xi32, shared>
func.func @k(%X: !mat, %Y: !mat, %shift: index, %fold: index, %divisor: i32, %step: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  tile.launch (%b) in (%c1) {
    %t = tile.alloc : !t
    %u = tile.alloc : !t
    tile.copy %X[%c0, %c0] to %t : !mat, !t
    tile.copy %Y[%c0, %c0] to %u : !mat, !t
    scf.for %trip = %c0 to %c3 step %step {
      tile.parallel (%i, %j) in (7, 8) {
        %from = arith.addi %j, %shift : index
        %to = arith.remui %j, %fold : index
        %x = tile.load %t[%i, %from] : !t
        %q = arith.divsi %x, %divisor : i32
        %y = tile.load %u[%i, %to] : !t
        %sum = arith.addi %q, %y : i32
        tile.store %sum, %u[%i, %to] : !t
      }
    }
    tile.copy %u to %Y[%c0, %c0] : !t, !mat
  }
  return
}
"""
X = np.arange(64, dtype=np.int32).reshape(8, 8)
MISTAKES = [
    ((1, 8, 2, 1), r":16:\d+: error: tile.load reaches %t\[0, 8\], outside its shape 8x8"),
    ((0, 4, 2, 1), r":20:\d+: error: point \(0, \d\) writes %u\[0, 0\], which another point reads"),
    ((0, 8, 0, 1), r":17:\d+: error: arith.divsi divides by %divisor, which is zero"),
    ((0, 8, 2, 0), r":12:\d+: error: the step of scf.for must be positive, but it is 0"),
    ((0, 8, 2, -1), r":12:\d+: error: the step of scf.for must be positive, but it is -1"),
]


@pytest.mark.parametrize("target", PROGRAM_TARGETS)
def test_each_mistake_is_reported_at_its_line_before_anything_is_written(target):
    kernel, y = tilemlir.compile(PROGRAM, target), np.ones_like(X)
    for scalars, report in MISTAKES:
        with pytest.raises(tilemlir.SimulationError, match=report):
            kernel.simulate(X, y, *scalars)
    with pytest.warns(match="the arrays are on the CPU"), pytest.raises(tilemlir.SimulationError, match="is zero"):
        kernel(X, y, 0, 8, 0, 1)
    assert (y == 1).all()


def test_a_valid_call_updates_its_arrays_once_even_if_it_is_too_long_to_check(monkeypatch):
    kernel, y = tilemlir.compile(PROGRAM, "sm_80"), np.zeros_like(X)
    kernel.simulate(X, y, 0, 8, 2, 1)
    monkeypatch.setattr(mistakes, "MOST_REPEATS", 2)
    with pytest.warns(match=r":12:\d+: .*only the emitted code is checked"):
        kernel.simulate(X, y, 0, 8, 2, 1)
    np.testing.assert_array_equal(y[:7], X[:7] // 2 * 6)


def test_edited_source_is_not_held_to_the_program():
    kernel, y = tilemlir.compile(PROGRAM, "sm_80"), np.zeros_like(X)
    kernel.with_source(kernel.source).simulate(X, y, 1, 8, 1, 3)
    assert y[0, 0] == X[0, 1]

"""`scf.while` against Python's own loops."""

import numpy as np

from tests.interpreter.test_tiles import PRELUDE, fails, floats, kernel
from tilemlir import SimulationError, interpret


def test_each_point_leaves_with_the_values_of_its_own_last_test():
    body = """%i0 = arith.constant 0 : i32
    %i1 = arith.constant 1 : i32
    %i100 = arith.constant 100 : i32
    tile.parallel (%p) in (6) {
      %x = tile.load %X[%p] : !ints
      %r:2 = scf.while (%sum = %i0, %left = %x) : (i32, i32) -> (i32, i32) {
        %next = arith.subi %left, %i1 : i32
        %more = arith.cmpi sgt, %left, %i0 : i32
        scf.condition(%more) %next, %sum : i32, i32
      } do {
      ^bb0(%less: i32, %so_far: i32):
        %divisor = arith.addi %less, %i1 : i32
        %part = arith.divsi %i100, %divisor : i32
        %total = arith.addi %so_far, %part : i32
        scf.yield %total, %less : i32, i32
      }
      tile.store %r#0, %X[%p] : !ints
      tile.store %r#1, %Y[%p] : !ints
    }"""
    starts = [3, 0, -4, 1, 7, 2]
    x, y = np.array(starts, np.int32), np.zeros(6, np.int32)
    interpret(kernel("%X: !ints, %Y: !ints", body), x, y)
    assert x.tolist() == [min(start, 0) - 1 for start in starts]
    assert y.tolist() == [sum(100 // n for n in range(1, start + 1)) for start in starts]


def test_a_loop_that_carries_nothing_and_tests_a_tile():
    body = """%t = tile.alloc : !one
    %limit = arith.constant 20.0 : f32
    scf.while : () -> () {
      tile.copy %X[%c0] to %t : !vec, !one
      %v = tile.load %t[%c0] : !one
      %small = arith.cmpf olt, %v, %limit : f32
      scf.condition(%small)
    } do {
      tile.copy %t to %X[%c0] {add} : !one, !vec
      scf.yield
    } attributes {tile.stages = 2}"""
    for start, end in [(3, 24), (21, 21)]:
        interpret(kernel("%X: !vec", body), x := floats(start))
        assert x[0] == end


def test_a_host_loop_launches_once_for_each_trip():
    text = f"""{PRELUDE}func.func @f(%X: !vec, %n: index) {{
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %one = arith.constant 1.0 : f32
      %last = scf.while (%size = %n) : (index) -> index {{
        %more = arith.cmpi sgt, %size, %c0 : index
        scf.condition(%more) %size : index
      }} do {{
      ^bb0(%blocks: index):
        tile.launch (%b) in (%blocks) {{
          tile.store %one, %X[%b] {{add}} : !vec
        }}
        %half = arith.divsi %blocks, %c2 : index
        scf.yield %half : index
      }}
      return
    }}"""
    interpret(text, x := floats(0, 0, 0, 0, 0, 0), 5)
    assert x.tolist() == [3, 2, 1, 1, 1, 0]


def test_a_loop_that_is_stuck_is_reported():
    body = """%end = scf.while (%k = %c0) : (index) -> index { // here
      %more = arith.cmpi slt, %k, %c4 : index
      scf.condition(%more) %k : index
    } do {
    ^bb0(%j: index):
      %up = arith.addi %j, %c1 : index
      %next = arith.minsi %up, %c3 : index
      scf.yield %next : index
    }"""
    fails(SimulationError, "this scf.while never ends", kernel("%X: !vec", body), floats(0))

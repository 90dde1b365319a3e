"""A loop that is pipelined for cp.async has an interior, in which some tests of its counter are settled beforehand."""

from itertools import product

import numpy as np

import tilemlir
import tilemlir.language as T

TESTS = list(product(("eq", "ne", "slt", "sle", "sgt", "sge", "ult"), (-17, -16), (False, True)))


def program():
    """Row n of the counts is the number of trips that pass the n-th test."""
    tests = "".join(
        f"""
        %distance{n} = arith.constant {distance} : index
        %mark{n} = arith.addi %end, %distance{n} : index
        %holds{n} = arith.cmpi {predicate}, {f"%mark{n}, %k" if swapped else f"%k, %mark{n}"} : index
        %count{n} = arith.extui %holds{n} : i1 to i32
        %row{n} = arith.constant {n} : index
        tile.store %count{n}, %N[%row{n}] {{add}} : !N"""
        for n, (predicate, distance, swapped) in enumerate(TESTS)
    )
    return f"""
    !X = memref<256x16xf16>
    !Y = memref<16x16xf32>
    !N = memref<{len(TESTS)}xi32>
    !a = !tile.buf<16x16xf16, shared>
    !c = !tile.buf<16x16xf32, fragment>
    func.func @count(%X: !X, %Y: !Y, %N: !N, %end: index) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c16 = arith.constant 16 : index
      %zero = arith.constant 0.0 : f32
      tile.launch (%block) in (%c1) {{
        %a = tile.alloc : !a
        %c = tile.alloc : !c
        tile.fill %zero, %c : !c
        scf.for %k = %c0 to %end step %c16 {{
          tile.copy %X[%k, %c0] to %a : !X, !a
          tile.gemm %a, %a, %c : !a, !a, !c
          {tests}
        }} {{tile.stages = 2}}
        tile.copy %c to %Y[%c0, %c0] : !c, !Y
      }}
      return
    }}"""


def test_each_trip_sees_its_own_counter():
    text = program()
    kernel, x = tilemlir.compile(text, "sm_80"), np.ones((256, 16), np.float16)
    assert "interior_end" in kernel.source
    for end in (16, 96, 97, 111):
        got, expected = np.zeros((2, len(TESTS)), np.int32)
        kernel.simulate(x, np.zeros((16, 16), np.float32), got, end)
        tilemlir.interpret(text, x, np.zeros((16, 16), np.float32), expected, end)
        np.testing.assert_array_equal(got, expected)


def test_an_offset_that_is_a_multiple_of_the_counter_plus_a_start_has_an_interior():
    n = T.dynamic("n")

    @T.prim_func
    def squares(X: T.Tensor((n, 16), "float16"), Y: T.Tensor((16, 16), "float32"), start: T.int32):
        with T.Kernel(1):
            a, b = T.alloc_shared((16, 16), "float16"), T.alloc_shared((16, 16), "float16")
            c = T.alloc_fragment((16, 16), "float32")
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(n, 16), num_stages=2):
                T.copy(X[start + k * 48, 0], a)
                T.copy(X[k * 16, 0], b)
                T.gemm(a, b, c)
            T.copy(c, Y)

    kernel, rng = tilemlir.compile(squares, "sm_80"), np.random.default_rng(0)
    assert "interior_end" in kernel.source
    for start, rows in ((0, 160), (1, 160), (40, 201), (-20, 97), (300, 48)):
        x, got = rng.integers(-2, 3, (rows, 16)).astype(np.float16), np.ones((16, 16), np.float32)
        kernel.simulate(x, got, start)
        padded = np.pad(x.astype(np.float32), ((100, 600), (0, 0)))
        terms = [padded[100 + start + 3 * at :][:16] @ padded[100 + at :][:16] for at in range(0, rows, 16)]
        np.testing.assert_array_equal(got, sum(terms))

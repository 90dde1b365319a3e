"""Booleans, unsigned and 64-bit types in compiled kernels. tests/examples has every type on every target."""

import numpy as np
import pytest

import tilemlir
from tests.support.typed_programs import Program, arithmetic, atomics, copies, folds, values

both_vendors = pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])


@both_vendors
def test_64_bit_arithmetic_wraps(target):
    arithmetic("ui64", True, ["i64", "i1"], count=32).check(target)


@both_vendors
def test_copies_convert_by_signedness(target):
    copies("ui16", ["i1", "i64", "bf16"], shape=(2, 16)).check(target)


@both_vendors
def test_reductions_of_unsigned_integers(target):
    folds("ui32", ["ui64"], shape=(2, 80)).check(target)


def test_atomic_adds_of_the_wide_and_the_narrow():
    atomics(["ui16", "i64", "f64"], shape=(1, 16)).check("sm_80")


def test_tma_moves_unsigned_and_64_bit_elements():
    program = Program()
    for element in ("i1", "ui32", "f64"):
        x = values(element, (8, 32))
        program.copy(program.loaded(element, x), program.output(element, element, x))
    assert tilemlir.compile(program.text, target="sm_90a").source.count("tl::tma_load_2d(") == 3
    program.check("sm_90a")


@pytest.mark.parametrize("target", ["dav-2201", "dav-3510"])
def test_an_i64_that_follows_the_points_wraps(target):
    """Unlike an `index`, it cannot be compared by subtracting."""
    program, start = Program(), 2**63 - 20
    given, out = program.loaded("i64", np.array([start])), program.tile("f32", (64,))
    program.lines.append(f"""
        %start = tile.load {given}[%c0] : {program.types[given]}
        tile.parallel (%i) in (64) {{
          %step = arith.index_cast %i : index to i64
          %sum = arith.addi %start, %step : i64
          %wrapped = arith.cmpi slt, %sum, %start : i64
          %flag = arith.uitofp %wrapped : i1 to f32
          tile.store %flag, {out}[%i] : {program.types[out]}
        }}""")
    program.copy(out, program.output("wrapped", "f32", np.arange(64) >= 20))
    program.check(target)


def test_ascend_moves_f64_and_refuses_to_compute_in_it():
    text = """func.func @f(%X: memref<5xf64>, %Y: memref<8xf64>, %s: f64) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      tile.launch (%b) in (%c1) {
        %t = tile.alloc : !tile.buf<8xf64, shared>
        tile.copy %X[%c0] to %t {pad = 0.1 : f64} : memref<5xf64>, !tile.buf<8xf64, shared>
        tile.store %s, %t[%c1] : !tile.buf<8xf64, shared>
        tile.copy %t to %Y[%c0] : !tile.buf<8xf64, shared>, memref<8xf64>
      }
      return
    }"""
    y = np.zeros(8)
    tilemlir.compile(text, target="dav-2201").simulate(np.full(5, 1e300), y, -1e-300)
    assert y.tolist() == [1e300, -1e-300, 1e300, 1e300, 1e300, 0.1, 0.1, 0.1]
    squaring = text.replace("tile.store %s", "%square = arith.mulf %s, %s : f64\n tile.store %square")
    with pytest.raises(tilemlir.CompileError, match=r":7:\d+: error: an Ascend core can move f64 but cannot compute"):
        tilemlir.compile(squaring, target="dav-2201").source  # noqa: B018


def test_ascend_refuses_a_64_bit_atomic_add():
    with pytest.raises(tilemlir.CompileError, match="no atomic add of 64-bit integers; sum in 32 bits instead"):
        atomics(["ui64"]).check("dav-2201")

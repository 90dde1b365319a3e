"""Corners of the tile ops that the samples do not reach, and every error that the interpreter reports."""

import re

import ml_dtypes
import numpy as np
import pytest

from tilemlir import CompileError, SimulationError, interpret

PRELUDE = """!vec = memref<?xf32>
!mat = memref<?x?xf32>
!ints = memref<?xi32>
!t = !tile.buf<4xf32, shared>
!pair = !tile.buf<2xf32, shared>
!one = !tile.buf<1xf32, shared>
!square = !tile.buf<2x2xf32, shared>
"""
CONSTANTS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(5)) + "%one = arith.constant 1.0 : f32\n"


def kernel(parameters, body, blocks="%c1"):
    return (
        f"{PRELUDE}func.func @f({parameters}) {{\n{CONSTANTS}tile.launch (%b) in ({blocks}) {{\n{body}\n}}\nreturn\n}}"
    )


def floats(*values):
    return np.array(values, np.float32)


def fails(kind, message, text, *args):
    """Checks the message, and that it points at the line marked `// here`."""
    line = next(number for number, content in enumerate(text.split("\n"), 1) if content.endswith("// here"))
    with pytest.raises(kind, match=rf"^<string>:{line}:\d+: error: .*{re.escape(message)}"):
        interpret(text, *args)


def test_transposing_copy_with_limit_pad_and_negative_offset():
    body = """%t = tile.alloc : !tile.buf<3x2xf32, shared>
    tile.copy %X[%c1, %at] to %t limit [%rows, %c4] {dims = array<i64: 1, 0>, pad = 9.0 : f32} : !mat, !tile.buf<3x2xf32, shared>
    tile.copy %t to %Y[%c0, %c0] : !tile.buf<3x2xf32, shared>, !mat"""  # noqa: E501
    text = kernel("%X: !mat, %Y: !mat, %at: index, %rows: index", body)
    x, y = np.arange(12, dtype=np.float32).reshape(3, 4), np.zeros((3, 2), np.float32)
    for at, rows, expected in [
        (-1, 3, [[9, 9], [4, 8], [5, 9]]),
        (2, 1, [[6, 10], [9, 9], [9, 9]]),
        (0, -1, [[9, 9]] * 3),
        (2**63 - 1, 3, [[9, 9]] * 3),
    ]:
        interpret(text, x, y, at, rows)
        assert y.tolist() == expected


def test_copy_between_overlapping_slices_reads_first():
    body = """%t = tile.alloc : !t
    %low = tile.slice %t[%c0] : !t to !tile.buf<3xf32, shared>
    %high = tile.slice %t[%c1] : !t to !tile.buf<3xf32, shared>
    tile.copy %X[%c0] to %t : !vec, !t
    tile.copy %low to %high : !tile.buf<3xf32, shared>, !tile.buf<3xf32, shared>
    tile.copy %t to %X[%c0] : !t, !vec"""
    interpret(kernel("%X: !vec", body), x := floats(1, 2, 3, 4))
    assert x.tolist() == [1, 1, 2, 3]


def test_slice_of_lower_rank_and_strided_memref():
    body = """%t = tile.alloc : !square
    tile.copy %X[%c0, %c0] to %t : memref<?x2xf32, strided<[?, 1]>>, !square
    %row = tile.slice %t[%c1, %c0] : !square to !pair
    tile.copy %row to %X[%c0, %c0] {add} : !pair, memref<?x2xf32, strided<[?, 1]>>"""
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    interpret(kernel("%X: memref<?x2xf32, strided<[?, 1]>>", body), x[:, 1:3])
    assert x.tolist() == [[0, 6, 8, 3], [4, 5, 6, 7]]


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [("max", [np.nan, -1, -2, np.nan], -1), ("min", [3, np.nan, 2, 5], 2), ("max", [np.nan] * 4, np.nan)],
)
def test_reduce_skips_nan(kind, values, expected):
    body = f"""%t = tile.alloc : !t
    %r = tile.alloc : !one
    tile.copy %X[%c0] to %t : !vec, !t
    tile.reduce {kind} %t, %r {{axis = 0}} : !t, !one
    tile.copy %r to %X[%c0] : !one, !vec"""
    interpret(kernel("%X: !vec", body), x := floats(*values))
    np.testing.assert_equal(x[0], expected)


def test_narrow_integers_accumulate_in_i32():
    a, c, r = "!tile.buf<2x2xi8, shared>", "!tile.buf<2x2xi32, shared>", "!tile.buf<2xi32, shared>"
    body = f"""%a = tile.alloc : {a}
    %c = tile.alloc : {c}
    %r = tile.alloc : {r}
    %low = arith.constant -128 : i8
    %high = arith.constant 2147483647 : i32
    tile.fill %low, %a : {a}
    tile.fill %high, %c : {c}
    tile.gemm %a, %a, %c : {a}, {a}, {c}
    tile.reduce add %a, %r {{axis = 0}} : {a}, {r}
    tile.copy %r to %X[%c0] : {r}, !ints
    tile.reduce max %c, %r {{axis = 0}} : {c}, {r}
    tile.copy %r to %X[%c2] : {r}, !ints"""
    interpret(kernel("%X: !ints", body), x := np.zeros(4, np.int32))
    assert x.tolist() == [-256, -256, *[-(2**31) + 32767] * 2]


@pytest.mark.parametrize(("kind", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16), ("i8", np.int8)])
def test_adding_stores_meet_and_those_outside_are_dropped(kind, dtype):
    body = f"""%v = tile.load %V[] : memref<{kind}>
    tile.parallel (%i) in (7) {{
      %bin = arith.divsi %i, %c3 : index
      tile.store %v, %H[%bin] {{add}} : memref<2x{kind}>
      tile.store %v, %All[] {{add}} : memref<{kind}>
    }}"""
    text = kernel(f"%V: memref<{kind}>, %H: memref<2x{kind}>, %All: memref<{kind}>", body, blocks="%c2")
    interpret(text, np.array(2, dtype), bins := np.ones(2, dtype), total := np.zeros((), dtype))
    assert (bins.tolist(), total) == ([13, 13], 28)


def test_points_branch_and_loop_on_their_own():
    body = """tile.parallel (%i) in (5) {
      %nonzero = arith.cmpi ne, %i, %c0 : index
      %n = scf.if %nonzero -> (index) {
        %share = arith.divsi %c4, %i : index
        %sum = scf.for %k = %c0 to %c4 step %i iter_args(%old = %share) -> (index) {
          %new = arith.addi %old, %k : index
          scf.yield %new : index
        }
        scf.yield %sum : index
      } else {
        scf.yield %c3 : index
      }
      %narrow = arith.index_cast %n : index to i32
      tile.store %narrow, %X[%i] : !ints
    }"""
    interpret(kernel("%X: !ints", body), x := np.zeros(5, np.int32))
    assert x.tolist() == [3, *(4 // i + sum(range(0, 4, i)) for i in range(1, 5))]


def test_launches_run_in_order_and_an_empty_grid_does_nothing():
    launch = """tile.launch (%b) in (GRID) {
      %other = arith.subi %c1, %b : index
      %v = tile.load SOURCE[%other] : !vec
      tile.store %v, DEST[%b] {add} : !vec
    }\n"""
    steps = [("%c2", "%X", "%Y"), ("%c2", "%Y", "%X"), ("%n", "%X", "%Y")]
    body = "".join(launch.replace("GRID", g).replace("SOURCE", s).replace("DEST", d) for g, s, d in steps)
    text = f"{PRELUDE}func.func @f(%X: !vec, %Y: !vec, %n: index) {{\n{CONSTANTS}{body}return\n}}"
    interpret(text, x := floats(1, 2), y := floats(10, 20), -3)
    assert (x.tolist(), y.tolist()) == ([22, 14], [12, 21])


def test_a_late_assertion_fails_before_anything_is_written():
    text = kernel("%X: !vec, %ok: i1", "tile.store %one, %X[%c0] : !vec")
    x = floats(0)
    with pytest.raises(ValueError, match=r"<string>:\d+:1: assertion on %ok failed: too late"):
        interpret(text.replace("return", 'cf.assert %ok, "too late"\nreturn'), x, False)
    assert x[0] == 0


HALF_WRITTEN = """%t = tile.alloc : !t
%half = tile.slice %t[%c0] : !t to !pair
tile.fill %one, %half : !pair
"""


def test_only_the_part_of_a_tile_that_lands_in_the_memref_is_read():
    interpret(kernel("%X: !vec", HALF_WRITTEN + "tile.copy %t to %X[%c0] : !t, !vec"), x := floats(0, 0))
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            HALF_WRITTEN + "tile.copy %t to %X[%c0] : !t, !vec // here",
            "tile.copy reads %t[2], which nothing has written",
        ),
        (
            HALF_WRITTEN + "%v = tile.load %t[%c3] : !t // here\ntile.store %v, %X[%b] : !vec",
            "tile.load reads %t[3], which nothing has written",
        ),
        (HALF_WRITTEN + "%v = tile.load %half[%n] : !pair // here", "tile.load reaches %half[3], outside its shape 2"),
        (HALF_WRITTEN + "%v = tile.slice %t[%n] : !t to !pair // here", "a slice of 2 at [3] is outside %t"),
        (
            HALF_WRITTEN + "tile.parallel (%i) in (4) {\n%j = arith.subi %i, %c1 : index\n"
            "tile.store %one, %t[%j] : !t // here\n}",
            "tile.store reaches %t[-1], outside its shape 4",
        ),
        (
            "scf.for %k = %c0 to %c2 step %c1 {\n%t = tile.alloc : !t\ntile.store %one, %t[%k] : !t\n"
            "%v = tile.load %t[%c0] : !t // here\ntile.store %v, %X[%b] : !vec\n}",
            "tile.load reads %t[0], which nothing has written",
        ),
        (
            "%a = tile.alloc : !square\n%c = tile.alloc : !square\ntile.fill %one, %a : !square\n"
            "%no = arith.cmpi eq, %n, %c0 : index\ntile.gemm %a, %a, %c clear %no : !square, !square, !square // here\n"
            "%v = tile.load %c[%b, %b] : !square\ntile.store %v, %X[%b] : !vec",
            "tile.gemm reads %c[0, 0], which nothing has written",
        ),
        ("tile.parallel (%i) in (4) {\n%q = arith.remui %n, %i : index // here\n}", "divides by %i, which is zero"),
        ("scf.for %k = %c0 to %n step %b {} // here", "the step of scf.for must be positive, but it is 0"),
    ],
)
def test_broken_rules(body, message):
    fails(SimulationError, message, kernel("%X: !vec, %n: index", body), floats(0, 0, 0, 0), 3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("tile.store %one, %t[%c1] : !t // here", "point (0) writes %t[1], which point (1) writes"),
        (
            "%v = tile.load %t[%other] : !t\ntile.store %v, %half[%i] : !pair // here",
            "point (0) writes %t[0], which point (1) reads",
        ),
        (
            "tile.store %one, %t[%i] : !t\n%v = tile.load %half[%other] : !pair // here",
            "point (0) reads %t[1], which point (1) writes",
        ),
        (
            "%v = tile.load %t[%c0] : !t\ntile.store %v, %t[%i] : !t // here",
            "point (0) writes %t[0], which another point reads",
        ),
        (
            "tile.store %one, %X[%i] {add} : !vec\ntile.store %one, %X[%other] : !vec // here",
            "point (0) writes %X[1], which point (1) adds to",
        ),
    ],
)
def test_points_that_conflict(body, message):
    parallel = f"tile.parallel (%i) in (2) {{\n%other = arith.subi %c1, %i : index\n{body}\n}}"
    fails(SimulationError, message, kernel("%X: !vec", HALF_WRITTEN + parallel), floats(0, 0))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("tile.copy %half to %X[%b] : !pair, !vec // here", "block (1) writes %X[1], which block (0) writes"),
        (
            "tile.copy %X[%b] to %half : !vec, !pair\ntile.store %one, %X[%b] : !vec // here",
            "block (1) writes %X[1], which another block reads",
        ),
        (
            "%v = tile.load %X[%b] : !vec // here\ntile.copy %half to %X[%b] {add} : !pair, !vec",
            "block (1) reads %X[1], which block (0) adds to",
        ),
    ],
)
def test_blocks_that_conflict(body, message):
    fails(SimulationError, message, kernel("%X: !vec", HALF_WRITTEN + body, blocks="%c2"), floats(0, 0, 0))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%t = tile.alloc : !t\ntile.copy %t to %X[%c0] : !t, !vec // here", "reads %t before anything has written it"),
        (
            "%c = tile.alloc : !square\n%a = tile.alloc : !square\ntile.fill %one, %a : !square\n"
            "tile.gemm %a, %a, %c : !square, !square, !square // here\n"
            "%v = tile.load %c[%b, %b] : !square\ntile.store %v, %X[%b] : !vec",
            "tile.gemm reads %c before anything has written it",
        ),
        ("%v = memref.load %X[%c0] : !vec // here", "memref.load is not part of the tile language"),
        ("%n = memref.dim %X, %c1 : !vec // here", "a constant dimension below the rank, 1, but it is 1"),
        ("%n = memref.dim %X, %b : !vec // here", "but it is not a constant"),
        ('%no = arith.constant false\ncf.assert %no, "no" // here', "it must be outside tile.launch"),
        ("%v = arith.constant 1 : i7 // here", "arith.constant works on scalars, but %v is i7"),
        (
            "%t = tile.alloc : !t\n%no = arith.constant false\n%u = arith.select %no, %t, %t : !t // here",
            "arith.select works on scalars, but %t is !tile.buf<4xf32, shared>",
        ),
    ],
)
def test_programs_outside_the_language(body, message):
    fails(CompileError, message, kernel("%X: !vec", body), floats(0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("func.func @f(%n: index) -> index { // here\nreturn %n : index\n}", "@f cannot return values"),
        ("func.func @f(%T: tensor<4xf32>) { // here\nreturn\n}", "an argument is a memref or a scalar, but %T is"),
        ("func.func @f(%X: memref<4xi4>) { // here\nreturn\n}", "the memref %X holds one of"),
        ("func.func @f() { // here\ncf.br ^next\n^next:\nreturn\n}", "@f must have a body of one block"),
    ],
)
def test_functions_outside_the_language(text, message):
    fails(CompileError, message, text)


def test_a_read_may_come_before_the_write_of_an_earlier_trip():
    body = """%t = tile.alloc : !one
    scf.for %k = %c0 to %c2 step %c1 {
      %later = arith.cmpi ne, %k, %c0 : index
      scf.if %later {
        tile.copy %t to %X[%c0] : !one, !vec
      }
      tile.fill %one, %t : !one
    }"""
    interpret(kernel("%X: !vec", body), x := floats(0))
    assert x[0] == 1

"""Shapes, indices, control flow and both vector cores on dav-2201: small programs against the interpreter.

Inputs are small integers, so every result is exact.
"""

import re

import numpy as np
import pytest

import tilemlir
from examples.kernels.cases import KERNELS
from tests.support.end_to_end import compiled, kernel_path
from tilemlir.dialects import make_context
from tilemlir.dialects.ascend.vector import VectorOp
from tilemlir.dialects.tile import LoadOp, ParallelOp, StoreOp
from tilemlir.driver.loading import load_module
from tilemlir.driver.passes import run_passes
from tilemlir.driver.pipelines import standard_pipeline
from tilemlir.ir.numerics import dtype_of

SCALARS = {"n": 3, "zero": 0, "huge": 2**40}


def program(tiles, body, memrefs=None):
    """Each of `tiles` is loaded from the memref of its name in capitals, and stored there after `body` if that
    name starts with y or z. `!name` is its type, and the constants `%c0`, `%f0`, ... are defined."""
    arrays = {name.upper(): shape for name, shape in tiles.items()} | (memrefs or {})
    lines = [f"!{name} = !tile.buf<{shape}, shared>" for name, shape in tiles.items()]
    lines += [f"!{name} = memref<{shape}>" for name, shape in arrays.items()]
    parameters = [f"%{name}: !{name}" for name in arrays] + [f"%{name}: index" for name in SCALARS]
    lines.append(f"func.func @f({', '.join(parameters)}) {{")
    lines += [f"%c{n} = arith.constant {n} : index" for n in {"0", "1", *re.findall(r"%c(\d+)", body)}]
    lines += [f"%f{n} = arith.constant {n}.0 : f32" for n in set(re.findall(r"%f(\d+)", body))]
    lines.append("tile.launch (%block) in (%c1) {")
    stores = []
    for name, shape in tiles.items():
        window, types = f"%{name.upper()}[{', '.join(['%c0'] * shape.count('x'))}]", f"!{name.upper()}"
        lines += [f"%{name} = tile.alloc : !{name}", f"tile.copy {window} to %{name} : {types}, !{name}"]
        stores += [f"tile.copy %{name} to {window} : !{name}, {types}"] * (name[0] in "yz")
    return "\n".join([*lines, body, *stores, "}", "return", "}"])


def check(tiles, body, memrefs=None, remarks=(), prepare=None):
    """Simulates the program. `remarks` are pieces of all that it may say about the vector and scalar units."""
    text, rng = program(tiles, body, memrefs), np.random.default_rng(0)
    types = [argument.type for argument in load_module(text).body.block.first_op.args[: -len(SCALARS)]]
    arrays = [rng.integers(-4, 5, type.get_shape()).astype(dtype_of(type.element_type)) for type in types]
    if prepare:
        prepare(*arrays)
    before, expected = [array.copy() for array in arrays], [array.copy() for array in arrays]
    tilemlir.interpret(text, *expected, *SCALARS.values())
    assert any(old.tobytes() != new.tobytes() for old, new in zip(before, expected, strict=True))
    kernel = tilemlir.compile(text, target="dav-2201")
    kernel.simulate(*arrays, *SCALARS.values())
    for got, wanted in zip(arrays, expected, strict=True):
        np.testing.assert_array_equal(got.astype(np.float64), wanted.astype(np.float64))
    said = [
        remark.message for remark in kernel.remarks if re.search("scalar unit|Gather|core|at a time", remark.message)
    ]
    assert all(any(piece in message for message in said) for piece in remarks), said
    assert all(any(piece in message for piece in remarks) for message in said), said
    return kernel


@pytest.mark.parametrize("name", KERNELS)
def test_only_gather_loops_over_elements_or_rows(name):
    pipeline = standard_pipeline("dav-2201")
    module = load_module(kernel_path(name))
    run_passes(make_context(), module, pipeline[: [step.name for step in pipeline].index("tile-vectorize") + 1])
    scalar = [op for op in module.walk() if isinstance(op, ParallelOp | LoadOp | StoreOp)]
    assert bool(scalar) == (name == "gather")
    assert bool(
        re.search(r"[GS]etValue", compiled(kernel_path(name), "dav-2201").source.split("__global__", 1)[1])
    ) == (name == "gather")
    for op in module.walk():
        if isinstance(op, VectorOp):  # a row of 128 f32 takes two repeats, and so two calls
            assert np.prod(op.trips) <= 2, op.function


def test_broadcasts_along_every_axis():
    tiles = {"p": "3xf32", "q": "20xf16", "r": "70xf32", "pr": "3x70xf32", "pq": "3x20xf32", "y": "3x20x70xf32"}
    check(
        tiles,
        """tile.parallel (%i, %j, %k) in (3, 20, 70) {
          %a = tile.load %p[%i] : !p
          %half = tile.load %q[%j] : !q
          %b = arith.extf %half : f16 to f32
          %c = tile.load %r[%k] : !r
          %d = tile.load %pr[%i, %k] : !pr
          %e = tile.load %pq[%i, %j] : !pq
          %ab = arith.mulf %a, %b : f32
          %abc = arith.subf %ab, %c : f32
          %less = arith.cmpf olt, %a, %e : f32
          %v = arith.select %less, %abc, %d : f32
          tile.store %v, %y[%i, %j, %k] : !y
        }""",
    )


@pytest.mark.parametrize(("rows", "columns"), [(300, 24), (3, 2100), (1, 17000)])
def test_more_repeats_and_longer_strides_than_one_call_takes(rows, columns):
    check(
        {"m": f"{rows}xf32", "y": f"{rows}x{columns}xf32"},
        f"""tile.parallel (%i, %j) in ({rows}, {columns}) {{
          %a = tile.load %y[%i, %j] : !y
          %b = tile.load %m[%i] : !m
          %v = arith.subf %b, %a : f32
          tile.store %v, %y[%i, %j] : !y
        }}""",
    )


SQUARE_PLUS_ROW = """tile.parallel (%i, %j) in ({rows}, {columns}) {{
  %a = tile.load %y[%i, %j] : !y
  %square = arith.mulf %a, %a : f32
  %row = arith.index_cast %i : index to i32
  %number = arith.sitofp %row : i32 to f32
  %sum = arith.addf %square, %number : f32
  %v = arith.mulf %sum, %a : f32
  tile.store %v, %y[%i, %j] : !y
}}"""


@pytest.mark.parametrize(("rows", "columns"), [(181, 248), (1, 45000)])
def test_a_tile_that_nearly_fills_ub_goes_in_strips(rows, columns):
    kernel = check({"y": f"{rows}x{columns}xf32"}, SQUARE_PLUS_ROW.format(rows=rows, columns=columns))
    assert "strip" in kernel.source


def test_a_tile_that_fills_ub_needs_no_scratch():
    check({"y": "147x320xf32"}, SQUARE_PLUS_ROW.format(rows=147, columns=320), remarks=["UB has 0 bytes free"])


@pytest.mark.parametrize(
    ("shape", "source", "result"),
    [((5, 3, 229), "f32", "f32"), ((33, 7, 1), "bf16", "f16"), ((6, 150), "i32", "i32"), ((40, 70), "i8", "i8")],
)
def test_reductions_along_every_axis(shape, source, result):
    tiles, body = {"x": "x".join(map(str, [*shape, source]))}, ""
    for axis in range(len(shape)):
        for kind in ("add", "max", "min"):
            name = f"y_{kind}{axis}"
            tiles[name] = "x".join(map(str, [*shape[:axis], *shape[axis + 1 :], result]))
            body += f"tile.reduce {kind} %x, %{name} {{axis = {axis}}} : !x, !{name}\n"
    check(tiles, body, remarks=["Gather"] * (shape[-1] == 1))


def test_reductions_by_blocks():
    tiles, body = {}, ""
    for at, shape in enumerate([(3, 1536), (13, 64), (2, 11, 8), (2, 9, 128), (1, 4096)]):
        tiles[f"x{at}"] = "x".join(map(str, [*shape, "f32"]))
        for kind in ("add", "max"):
            name = f"y_{kind}{at}"
            tiles[name] = "x".join(map(str, [*shape[:-1], "f32"]))
            body += f"tile.reduce {kind} %x{at}, %{name} {{axis = {len(shape) - 1}}} : !x{at}, !{name}\n"
    assert check(tiles, body).source.count("ReduceDataBlock") >= 10


def test_a_long_reduction_goes_in_chunks():
    check({"x": "80001xf16", "y": "1xf32"}, "tile.reduce add %x, %y {axis = 0} : !x, !y")


def test_max_and_min_skip_nan():
    def with_nan(x, *results):
        x[::2, 1::3] = np.nan

    body = "tile.reduce max %x, %y {axis = 1} : !x, !y\ntile.reduce min %x, %z {axis = 0} : !x, !z"
    check({"x": "9x70xf32", "y": "9xf32", "z": "70xf32"}, body, prepare=with_nan)


def test_slices_that_start_anywhere():
    check(
        {"y": "8x96xf32", "z": "8x96xi8"},
        """%aligned = tile.slice %y[%c1, %c32] : !y to !tile.buf<5x21xf32, shared>
        %askew = tile.slice %y[%c2, %n] : !y to !tile.buf<5x21xf32, shared>
        %bytes = tile.slice %z[%n, %c64] : !z to !tile.buf<5x21xi8, shared>
        tile.copy %askew to %bytes : !tile.buf<5x21xf32, shared>, !tile.buf<5x21xi8, shared>
        tile.copy %aligned to %askew : !tile.buf<5x21xf32, shared>, !tile.buf<5x21xf32, shared>
        tile.fill %f7, %aligned : !tile.buf<5x21xf32, shared>""",
        remarks=["Gather", "rows that start on 32 bytes, which these"],
    )


def test_transposed_reversed_and_column_accesses():
    check(
        {"x": "20x40xf16", "y": "20x40xf16", "z": "40x20xf16", "z_column": "40x1xf16"},
        """tile.parallel (%i, %j) in (20, 40) {
          %back = arith.subi %c39, %j : index
          %v = tile.load %x[%i, %back] : !x
          tile.store %v, %y[%i, %j] : !y
          tile.store %v, %z[%j, %i] : !z
        }
        tile.parallel (%j) in (40) {
          %v = tile.load %x[%n, %j] : !x
          tile.store %v, %z_column[%j, %c0] : !z_column
        }""",
        remarks=["Gather"],
    )


def test_a_branch_keeps_idle_points_from_reading_outside_a_tile():
    check(
        {"where": "10x30xi32", "table": "3xf32", "y": "10x30xf32"},
        """tile.parallel (%i, %j) in (10, 30) {
          %raw = tile.load %where[%i, %j] : !where
          %small = arith.index_cast %raw : i32 to index
          %inside = arith.cmpi ult, %small, %c3 : index
          scf.if %inside {
            %lower = arith.cmpi slt, %j, %i : index
            %v = scf.if %lower -> (f32) {
              %found = tile.load %table[%small] : !table
              scf.yield %found : f32
            } else {
              scf.yield %f9 : f32
            }
            tile.store %v, %y[%i, %j] : !y
          }
        }""",
        remarks=["Gather"],
    )


def test_indices_beyond_32_bits_are_exact():
    check(
        {"y": "6x50xf32"},
        """%first = arith.subi %huge, %c20 : index
        tile.parallel (%i, %j) in (6, 50) {
          %column = arith.addi %first, %j : index
          %end = arith.addi %huge, %i : index
          %before = arith.cmpi slt, %column, %end : index
          %never = arith.cmpi sle, %huge, %j : index
          %either = arith.ori %before, %never : i1
          %clamped = arith.minsi %column, %end : index
          %floor = arith.maxsi %clamped, %j : index
          %low = arith.index_cast %floor : index to i32
          %number = arith.sitofp %low : i32 to f32
          %v = arith.select %either, %f1, %number : f32
          tile.store %v, %y[%i, %j] : !y
        }""",
    )


def test_a_loop_that_finds_the_largest_element_of_each_column():
    check(
        {"x": "12x70xf32", "y": "70xi32"},
        """tile.parallel (%j) in (70) {
          %top = tile.load %x[%c0, %j] : !x
          %best:2 = scf.for %i = %c1 to %c12 step %c1 iter_args(%most = %top, %at = %c0) -> (f32, index) {
            %v = tile.load %x[%i, %j] : !x
            %more = arith.cmpf ogt, %v, %most : f32
            %new_most = arith.select %more, %v, %most : f32
            %new_at = arith.select %more, %i, %at : index
            scf.yield %new_most, %new_at : f32, index
          }
          %row = arith.index_cast %best#1 : index to i32
          tile.store %row, %y[%j] : !y
        }""",
    )


def test_only_the_part_that_needs_it_is_scalar():
    kernel = check(
        {"y": "16x40xf32"},
        """tile.parallel (%i, %j) in (16, 40) {
          %triangle = scf.for %k = %c0 to %i step %c1 iter_args(%total = %f0) -> (f32) {
            %more = arith.addf %total, %f2 : f32
            scf.yield %more : f32
          }
          %far = arith.addi %huge, %j : index
          %at = arith.remsi %far, %n : index
          %weight = tile.load %W[%at] : !W
          %old = tile.load %y[%i, %j] : !y
          %scaled = arith.mulf %old, %weight : f32
          %v = arith.addf %scaled, %triangle : f32
          tile.store %v, %y[%i, %j] : !y
        }""",
        {"W": "9000xf32"},
        remarks=["bounds of this loop differ", "gather from the memref %W"],
    )
    assert "AscendC::Mul(" in kernel.source


def test_windows_of_memrefs_become_copies():
    kernel = check(
        {},
        """tile.parallel (%i, %j) in (9, 50) {
          %row = arith.subi %i, %n : index
          %a = tile.load %X[%row, %j] : !X
          %b = tile.load %B[%j] : !B
          %v = arith.mulf %a, %b : f32
          tile.store %v, %X[%row, %j] : !X
          tile.store %v, %S[%c1, %i, %j] {add} : !S
        }""",
        {"X": "8x45xf32", "B": "47xf32", "S": "2x9x50xf32"},
    )
    assert "GetValue" not in kernel.source


def test_scattered_stores_to_a_memref():
    check(
        {"where": "40xi32", "x": "40xf32"},
        """tile.parallel (%i) in (40) {
          %raw = tile.load %where[%i] : !where
          %at = arith.index_cast %raw : i32 to index
          %a = tile.load %x[%i] : !x
          %v = arith.mulf %a, %a : f32
          tile.store %v, %H[%at] {add} : !H
          %positive = arith.cmpf ogt, %a, %f0 : f32
          scf.if %positive {
            tile.store %a, %P[%i] : !P
          }
        }""",
        {"H": "4xf32", "P": "40xf32"},
        remarks=["%H one at a time", "%P one at a time"],
    )


def product(rows, tiles, body, memrefs=None, **options):
    """`body` runs after %acc = %a @ %b, which has `rows` rows of 32."""
    start = f"""%acc = tile.alloc : !tile.buf<{rows}x32xf32, fragment>
    %true = arith.constant true
    tile.gemm %a, %b, %acc clear %true : !a, !b, !acc\n"""
    body = (start + body).replace("!acc", f"!tile.buf<{rows}x32xf32, fragment>")
    return check({"a": f"{rows}x16xf16", "b": "16x32xf16", **tiles}, body, memrefs, **options)


@pytest.mark.parametrize("rows", [1, 2, 33, 64])
def test_rows_are_shared_between_the_vector_cores(rows):
    product(
        rows,
        {"bias": "32xf32", "w": "32x16xf32", "z": f"{rows}x16xf32"},
        f"""%sums = tile.alloc : !tile.buf<{rows}xf32, fragment>
        tile.parallel (%i, %j) in ({rows}, 32) {{
          %dot = tile.load %acc[%i, %j] : !acc
          %extra = tile.load %bias[%j] : !bias
          %lower = arith.cmpi sle, %j, %i : index
          %v = arith.select %lower, %dot, %extra : f32
          tile.store %v, %acc[%i, %j] : !acc
        }}
        tile.reduce add %acc, %sums {{axis = 1}} : !acc, !tile.buf<{rows}xf32, fragment>
        tile.copy %sums to %S[%c1] {{add}} : !tile.buf<{rows}xf32, fragment>, !S
        tile.copy %acc to %C[%c0, %c0] limit [%c20, %c30] : !acc, !C
        tile.gemm %acc, %w, %z : !acc, !w, !z""",
        {"S": "70xf32", "C": "64x32xf32"},
        remarks=["both use %Z"] * (rows % 2),  # both load the middle row, which one of them stores
    )


def test_a_sum_over_rows_is_stored_once():
    product(
        48,
        {},
        """%sums = tile.alloc : !tile.buf<32xf32, fragment>
        tile.reduce add %acc, %sums {axis = 0} : !acc, !tile.buf<32xf32, fragment>
        tile.copy %sums to %S[%c0] {add} : !tile.buf<32xf32, fragment>, !S
        %corner = tile.load %sums[%c1] : !tile.buf<32xf32, fragment>
        tile.store %corner, %T[%c0] {add} : !T""",
        {"S": "32xf32", "T": "1xf32"},
        remarks=["each vector core computes all of %acc"],
    )


def test_the_vector_cores_take_turns_at_overlapping_windows():
    product(
        16,
        {},
        """%old = tile.alloc : !acc
        scf.for %row = %c0 to %c20 step %c5 {
          tile.copy %C[%row, %c0] to %old : !C, !acc
          tile.parallel (%i, %j) in (16, 32) {
            %dot = tile.load %acc[%i, %j] : !acc
            %was = tile.load %old[%i, %j] : !acc
            %v = arith.subf %dot, %was : f32
            tile.store %v, %old[%i, %j] : !acc
          }
          tile.copy %old to %C[%row, %c0] : !acc, !C
        }""",
        {"C": "31x32xf32"},
        remarks=["wait for each other here, since both use %C"],
    )


def test_scalars_from_the_vector_cores_steer_the_cube():
    def with_pages(a, b, pages, *others):
        pages[:] = [2, 0, 3, 1, 1, 3]

    product(
        16,
        {"pages": "6xi32"},
        """%page = tile.alloc : !b
        %raw_count = tile.load %pages[%c2] : !pages
        %count = arith.index_cast %raw_count : i32 to index
        %end = arith.addi %count, %n : index
        scf.for %k = %c0 to %end step %c1 {
          %raw = tile.load %pages[%k] : !pages
          %at = arith.index_cast %raw : i32 to index
          tile.copy %K[%at, %c0, %c0] to %page : !K, !b
          tile.gemm %a, %page, %acc : !a, !b, !acc
        }
        tile.copy %acc to %C[%c0, %c0] : !acc, !C""",
        {"K": "4x16x32xf16", "C": "16x32xf32"},
        remarks=["the cube core waits here"],
        prepare=with_pages,
    )

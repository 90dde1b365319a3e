"""Copies between global memory and UB, and the scalar unit's accesses, against the interpreter."""

import itertools

import numpy as np
import pytest

import tilemlir
from tests.support.ascend_programs import Part, check, numbers, program


def _tile(element, shape):
    return f"<{'x'.join(map(str, shape))}x{element}>"


def moved(element, shape, sizes, at, *, load="", store=""):
    """Loads a window of X into all of Whole, and stores a tile of Source to the same window of Y."""
    tile, origin = _tile(element, shape), ", ".join(["#0"] * len(shape))
    window = ", ".join(f"%at{dim}" for dim in range(len(sizes)))
    body = f"""
        %t = tile.alloc : {tile}
        %u = tile.alloc : {tile}
        tile.copy %X[{window}] to %t {load} : !X, {tile}
        tile.copy %t to %Whole[{origin}] : {tile}, !Whole
        tile.copy %Source[{origin}] to %u : !Source, {tile}
        tile.copy %u to %Y[{window}] {store} : {tile}, !Y"""
    shapes = {"X": sizes, "Whole": shape, "Source": shape, "Y": sizes}
    arrays = {name: numbers(element, *size, seed=seed) for seed, (name, size) in enumerate(shapes.items())}
    return Part(body, arrays | {f"at{dim}": offset for dim, offset in enumerate(at)})


def check_at(windows, make_parts):
    kernel = None
    for at in windows:
        kernel = check(make_parts(at), kernel)
    return kernel


def pad(element):
    return f"pad = {'7' if element[0] == 'i' else '7.0'} : {element}"


def test_any_offset_pitch_limit_and_pad():
    def parts(at):
        return [
            moved(element, (6, 70), (9, 83), at, load=f"limit [#5, #67] {{{pad(element)}}}", store=store)
            for element, store in (("f32", "{add}"), ("f16", "limit [#4, #69]"), ("bf16", ""), ("i8", ""), ("i32", ""))
        ]

    check_at(
        [(0, 0), (5, 40), (-2, -3), (1, -33), (-6, 0), (0, -70), (0, -69), (9, 0), (0, 83), (2**40, -(2**40))], parts
    )


def test_ranks_and_dims():
    def parts(at):
        both = lambda dims: {"load": f"{{dims = array<i64: {dims}>}}", "store": f"{{dims = array<i64: {dims}>}}"}  # noqa: E731
        limited = {side: f"limit [#2, #9] {text}" for side, text in both("2, 0").items()}
        return [
            moved("f32", (20,), (4, 5, 13), at),
            moved("f16", (3, 4, 20), (4, 5, 13), at, load=f"{{{pad('f16')}}}"),
            moved("f32", (3, 20), (4, 5, 13), at, **both("0, 2")),
            moved("i32", (4, 3, 8), (4, 5, 13), at, **both("1, 0, 2")),
            moved("f16", (16, 3), (4, 5, 13), at, **both("2, 1")),
            moved("f32", (3, 10), (4, 5, 13), at, **limited),
            moved("i8", (6,), (4, 5, 13), at, **both("1")),
            moved("f32", (3, 6), (4, 5, 13), at, **both("0, 1")),
        ]

    kernel = check_at([(0, 0, 0), (2, 3, 7), (-1, -2, -3), (4, 0, 0), (0, -1, 12)], parts)
    assert any("are not rows of the memref" in remark.message for remark in kernel.remarks)


def test_a_transposed_tile_that_leaves_no_room_for_a_second():
    tile, dims = _tile("f32", (200, 136)), "{dims = array<i64: 1, 0>}"
    body = f"""
        %t = tile.alloc : {tile}
        tile.copy %X[#1, #0] to %t {dims} : !X, {tile}
        tile.copy %t to %Y[#0, #0] : {tile}, !Y"""
    check([Part(body, {"X": numbers("f32", 130, 199), "Y": numbers("f32", 200, 136)})])


def test_slices_off_the_grid_leave_their_neighbours_alone():
    def part(element, first, width):
        whole, view = _tile(element, (4, 96)), _tile(element, (2, width))
        body = f"""
            %t = tile.alloc : {whole}
            tile.copy %X[#0, #0] to %t : !X, {whole}
            %v = tile.slice %t[#1, #{first}] : {whole} to {view}
            tile.copy %v to %Z[#0, #1] : {view}, !Z
            tile.copy %X[#3, #90] to %v : !X, {view}
            tile.copy %t to %Y[#0, #0] : {whole}, !Y"""
        return Part(body, {name: numbers(element, 4, 96, seed=seed) for seed, name in enumerate("XYZ")})

    kernel = check([part(*case) for case in itertools.product(["f32", "f16", "i8"], [3, 32], [13, 64])])
    messages = " ".join(remark.message for remark in kernel.remarks)
    assert "not known to start on" in messages and "not known to end on" in messages


def test_more_rows_than_one_call_takes_and_a_pitch_of_zero():
    tall = moved("f32", (4200, 3), (4300, 3), (0, 0))
    tall.body = tall.body.partition("tile.copy %Source")[0].replace("%at1", "#0")
    repeated = moved("f32", (5, 16), (5, 16), (0, 0))
    repeated.arguments["X"] = np.ndarray((5, 16), np.float32, numbers("f32", 16), 0, (0, 4))
    check([tall, repeated])


@pytest.mark.parametrize("element", ["f32", "bf16", "i8"])
def test_scalar_stores_of_many_cores_meet_in_one_cache_line(element):
    body = """
        %before = arith.subi %block, #1 : index
        %x = tile.load %X[%before] : !X
        tile.store %x, %Y[%before] : !Y
        %again = tile.load %Y[%before] : !Y
        tile.store %again, %Z[%block, #1] : !Z
        tile.store %x, %Sum[] {add} : !Sum"""
    arrays = {"X": numbers(element, 7), "Y": numbers(element, 6, seed=1), "Z": numbers(element, 9, 2)}
    check([Part(body, arrays | {"Sum": numbers(element, 1).reshape(())}, blocks=9)])


def test_scalar_math_without_a_library():
    names = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt cbrt sin cos tan atan asin acos sinh cosh tanh asinh acosh"
    names = f"{names} atanh erf floor ceil round roundeven trunc absf".split()
    values = np.array([0, 1e-3, 0.3, -0.7, 1, 1.5, 2.5, -2.5, 7.25, 60, -1e6, 3e30, np.inf], np.float32)
    calls = [f"math.{name} %x" for name in names] + [f"math.{name} %x, %x" for name in ("atan2", "copysign")]
    calls.append("math.powf %half, %x")
    lines = [f"%y{at} = {text} : f32 tile.store %y{at}, %Y[#{at}, %block] : !Y" for at, text in enumerate(calls)]
    body = "%x = tile.load %X[%block] : !X %half = arith.constant -0.5 : f32\n" + "\n".join(lines)
    check([Part(body, {"X": values, "Y": np.zeros((len(calls), len(values)), np.float32)}, len(values))], rtol=2e-6)


def test_f64_is_refused_at_its_line():
    body = "%x = tile.load %X[#0] : !X\n%wide = arith.extf %x : f32 to f64\n%y = arith.mulf %wide, %wide : f64\n"
    body += "%z = arith.truncf %y : f64 to f32 tile.store %z, %X[#0] : !X"
    with pytest.raises(tilemlir.CompileError, match=r":6:9: error: an Ascend core can move f64 but cannot compute"):
        tilemlir.compile(program([Part(body, {"X": numbers("f32", 1)})]), "dav-2201")

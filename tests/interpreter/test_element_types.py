"""Tiles and memrefs of every type, against values that are worked out by hand."""

import numpy as np
import pytest

import tilemlir

NAMES = {"bool": "i1", "float32": "f32", "float64": "f64"}
NAMES |= {f"{u}int{bits}": f"{u}i{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}


def run(body, x, y):
    """`body` leads from the tile %x of type !x to the tile %y of type !y."""
    source, dest = (f"{len(array)}x{NAMES[array.dtype.name]}" for array in (x, y))
    text = f"""
    !x = !tile.buf<{source}, shared>
    !y = !tile.buf<{dest}, shared>
    func.func @f(%X: memref<{source}>, %Y: memref<{dest}>) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      tile.launch (%b) in (%c1) {{
        %x = tile.alloc : !x
        %y = tile.alloc : !y
        tile.copy %X[%c0] to %x : memref<{source}>, !x
        {body}
        tile.copy %y to %Y[%c0] : !y, memref<{dest}>
      }}
      return
    }}"""
    tilemlir.interpret(text, x, y)
    return y.tolist()


@pytest.mark.parametrize(
    ("x", "dtype", "expected"),
    [
        (np.uint8([200, 1]), np.int32, [200, 1]),
        (np.int8([-56, 1]), np.uint32, [2**32 - 56, 1]),
        (np.int32([256, 0]), bool, [True, False]),
        (np.float32([0.25, np.nan, -0.0]), bool, [True, True, False]),
        (np.array([True, False]), np.int8, [1, 0]),
        (np.float64([-1, 2.5, 1e30, np.nan]), np.uint64, [0, 2, 2**64 - 1, 0]),
        (np.uint64([2**64 - 1]), np.float32, [2.0**64]),
    ],
)
def test_a_copy_converts_by_signedness(x, dtype, expected):
    assert run("tile.copy %x to %y : !x, !y", x, np.zeros(len(x), dtype)) == expected


@pytest.mark.parametrize(
    ("kind", "x", "dtype", "expected"),
    [
        ("max", np.uint32([2**31, 5]), np.uint32, 2**31),
        ("min", np.uint64([2**63, 5]), np.uint64, 5),
        ("add", np.uint8([200, 200]), np.int32, 400),
        ("add", np.int32([2**31 - 1, 2]), np.int64, 2**31 + 1),
        ("add", np.array([True, True, False]), np.int32, 2),
        ("add", np.float32([2**24, 1]), np.float64, 2**24 + 1),
    ],
)
def test_a_reduction_is_wide_enough(kind, x, dtype, expected):
    assert run(f"tile.reduce {kind} %x, %y {{axis = 0}} : !x, !y", x, np.zeros(1, dtype)) == [expected]


def test_scalars_of_unsigned_tiles_are_signless():
    body = """
        %all = arith.constant -1 : i8
        tile.fill %all, %y : !y
        %v = tile.load %x[%c0] : !x
        %half = arith.shrsi %v, %all : i8
        tile.store %v, %y[%c0] : !y
        tile.store %half, %y[%c1] : !y"""
    assert run(body, np.uint8([200]), np.zeros(3, np.uint8)) == [200, 255, 255]


def test_a_pad_of_an_unsigned_tile_is_signless():
    body = "tile.copy %X[%c0] to %y {pad = -2 : i64} : memref<1xui8>, !y"
    assert run(body, np.uint8([200]), np.zeros(2, np.uint64)) == [200, 2**64 - 2]

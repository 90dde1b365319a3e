"""`T.view` with another element type, against NumPy's, and `T.If`."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.language.support import refused


def random_bits(shape, dtype):
    return np.random.default_rng(0).integers(0, 60, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[..., 0]


@pytest.mark.parametrize(
    ("source", "shape", "kind"),
    [
        ("float32", (4, 12), "float16"),
        ("float32", (96,), "int8"),
        ("float32", (6, 4), "uint32"),
        ("int8", (3, 2), "float32"),
        ("int16", (6,), "int64"),
    ],
)
@pytest.mark.parametrize("in_tile", [False, True])
def test_reading_through_a_view(source, shape, kind, in_tile):
    @T.prim_func
    def main(X: T.Tensor((4, 6), source), Y: T.Tensor(shape, kind)):
        with T.Kernel():
            tile = T.alloc_shared((4, 6), source)
            T.copy(X, tile)
            T.copy(T.view(tile if in_tile else X, shape, kind), Y)

    x = random_bits((4, 6), source)
    assert tilemlir.interpret(main, x, out_idx=1).tobytes() == x.tobytes()


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_writing_through_a_wider_view(target):
    @T.prim_func
    def main(X: T.Tensor((4, 8), T.int32), Y: T.Tensor((4, 16), T.float16)):
        with T.Kernel():
            T.copy(X, T.view(Y, dtype=T.int32))

    x = random_bits((4, 8), np.int32)
    assert tilemlir.compile(main, target, out_idx=1).simulate(x).tobytes() == x.tobytes()


def test_writing_part_of_a_variable():
    @T.prim_func
    def main(Y: T.Tensor((1,), T.int32), at: T.int32):
        with T.Kernel():
            word = T.alloc_local((1,), T.int32)
            word[0] = 0x11223344
            T.view(word, (4,), T.int8)[at] = -1
            Y[0] = word[0]

    assert tilemlir.interpret(main, 2, out_idx=0).tolist() == [0x11FF3344]


def test_writing_part_of_an_element_of_a_tensor_is_refused():
    with refused("would write 8 bits of a int32"):

        @T.prim_func
        def main(Y: T.Tensor((1,), T.int32)):
            with T.Kernel():
                T.view(Y, (4,), T.int8)[0] = 1  # here


def test_a_view_must_hold_whole_elements():
    with refused("has 48 bits, which is no whole number of float32"):

        @T.prim_func
        def main(Y: T.Tensor((3,), T.int16)):
            with T.Kernel():
                T.view(Y, dtype=T.float32)  # here


@pytest.mark.parametrize("known", [False, True])
def test_if_then_else_as_blocks(known):
    @T.prim_func
    def main(X: T.Tensor((6,), T.int32), Y: T.Tensor((6,), T.int32)):
        with T.Kernel():
            T.clear(Y)
            for i in range(6):
                with T.If(X[i] > 0):
                    with T.Then():
                        sign = 1
                        with T.If(known), T.Then():
                            sign = 2
                    with T.Else():
                        sign = -1
                with T.If(X[i] == 9), T.Then():
                    break
                Y[i] = sign

    y = tilemlir.interpret(main, np.int32([3, -2, 0, 1, 9, 1]), out_idx=1)
    assert y.tolist() == [1 + known, -1, -1, 1 + known, 0, 0]


def test_an_arm_needs_its_if():
    with refused("T.Else is out of place"):

        @T.prim_func
        def main(Y: T.Tensor((1,), T.int32)):
            with T.Kernel(), T.If(Y[0] > 0), T.Else():  # here
                Y[0] = 1

"""`T.sort` and `T.topk`, through the interpreter."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.language.support import integers


@pytest.mark.parametrize(
    ("call", "dim", "count", "down", "kind", "index"),
    [
        (T.sort, 1, 7, False, "float16", "int32"),
        (lambda *tiles: T.sort(*tiles, dim=0, descending=True), 0, 5, True, "uint8", "int64"),
        (T.topk, 1, 3, True, "bool", "uint8"),
        (lambda *tiles: T.topk(*tiles, dim=0, largest=False), 0, 1, False, "int64", "int16"),
    ],
)
@pytest.mark.parametrize("on_tensors", [False, True])
def test_values_and_indices(call, dim, count, down, kind, index, on_tensors):
    shape = (5, count) if dim else (count, 7)

    @T.prim_func
    def main(X: T.Tensor((5, 7), kind), Values: T.Tensor(shape, kind), At: T.Tensor(shape, index)):
        with T.Kernel(1):
            if on_tensors:
                call(X, Values, At)
            else:
                x, values = T.alloc_shared((5, 7), kind), T.alloc_fragment(shape, kind)
                at = T.alloc_fragment(shape, index)
                T.copy(X, x)
                call(x, values, at)
                T.copy(values, Values)
                T.copy(at, At)

    x = integers(kind, 5, 7)
    values, at = tilemlir.interpret(main, x, out_idx=[1, 2])
    order = np.argsort(x.astype(float) * (-1 if down else 1), dim, kind="stable").take(range(count), dim)
    np.testing.assert_array_equal(at, order)
    np.testing.assert_array_equal(values, np.take_along_axis(x, order, dim))


def test_a_row_sorts_in_place_without_indices():
    @T.prim_func
    def main(X: T.Tensor((3, 6), T.int32)):
        with T.Kernel(1):
            x = T.alloc_shared((3, 6), T.int32)
            T.copy(X, x)
            T.sort(x[1, :], x[1, :])
            T.copy(x, X)

    x = integers(np.int32, 3, 6)
    expected = np.stack([x[0], np.sort(x[1]), x[2]])
    tilemlir.interpret(main, x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    ("call", "values", "indices", "index", "message"),
    [
        (T.sort, (4, 8), (4, 8), "int32", r"gives \(4, 300\), but v has the shape \(4, 8\)"),
        (T.topk, (4, 301), (4, 301), "int32", "at most 300"),
        (T.topk, (2, 8), (2, 8), "int32", r"v has the shape \(2, 8\)"),
        (T.topk, (4, 8), (4, 9), "int32", r"at has the shape \(4, 9\)"),
        (T.topk, (4, 8), (4, 8), "uint8", "positions up to 299, which uint8 cannot hold"),
        (lambda *tiles: T.sort(*tiles, dim=2), (4, 300), (4, 300), "int32", "no dimension 2"),
    ],
)
def test_refusals(call, values, indices, index, message):
    with pytest.raises(tilemlir.CompileError, match=message):

        @T.prim_func
        def main(X: T.Tensor((4, 300), T.float32)):
            with T.Kernel(1):
                x, v = T.alloc_shared((4, 300), T.float32), T.alloc_shared(values, T.float32)
                at = T.alloc_shared(indices, index)
                T.copy(X, x)
                call(x, v, at)

        tilemlir.interpret(main, np.zeros((4, 300), np.float32))

"""Copies, gemms and reductions, through the interpreter."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.language.support import integers, refused
from tilemlir.sim.ptx.barriers import NamedBarriers

A = integers(np.float32, 3, 10, 2, 12)


def on_a(shape, body):
    """Runs `body(A, Out, tile)` in one block, with a tile of 4 by 8. `Out` and the tile start as 9."""

    @T.prim_func
    def main(A: T.Tensor(A.shape, T.float32), Out: T.Tensor(shape, T.float32), n: T.int32):
        with T.Kernel(1):
            tile = T.alloc_shared((4, 8), T.float32)
            T.fill(tile, 9)
            T.macro(body)(A, Out, tile, n)

    out = np.full(shape, 9, np.float32)
    tilemlir.interpret(main, A, out, 3)
    return out, repr(main)


def nines(value, at=np.s_[:, :]):
    expected = np.full((4, 8), 9, np.float32)
    expected[at] = value
    return expected


def padded(value):
    return np.pad(value, [(0, 4 - value.shape[0]), (0, 8 - value.shape[1])])


@pytest.mark.parametrize(
    ("copy", "expected", "is_one_op"),
    [
        (lambda A, t, n: T.copy(A[1, 2, 0, 3], t), padded(A[1, 2, :, 3:11]), True),
        (lambda A, t, n: T.copy(A[1, n * 2 : (n + 2) * 2, 1, 4:], t), A[1, 6:10, 1, 4:], True),
        (lambda A, t, n: T.copy(A[1, 8:12, 1, 6:14], t), padded(A[1, 8:, 1, 6:]), True),
        (lambda A, t, n: T.copy(A[1, 1:n, 1, :8], t), padded(A[1, 1:3, 1, :8]), True),
        (lambda A, t, n: T.copy(A[2, 0, 0, 2:-2], t[n, :]), nines(A[2, 0, 0, 2:10], 3), True),
        (lambda A, t, n: T.copy(A[0, :4, 0, 5], t[:, 2]), nines(A[0, :4, 0, 5], np.s_[:, 2]), True),
        (lambda A, t, n: T.copy(A[0, :2, 0, :3], t[1, 4]), nines(A[0, :2, 0, :3], np.s_[1:3, 4:7]), True),
        (lambda A, t, n: T.copy(A[0, :8, 1, :4], t, transpose=True), A[0, :8, 1, :4].T, True),
        (lambda A, t, n: T.copy(A[0, :n, 0, :8], t[:n, :]), nines(A[0, :3, 0, :8], np.s_[:3]), False),
        (lambda A, t, n: T.copy(A[0, 1, 1, 1], t[2, 2]), nines(A[0, 1, 1, 1], (2, 2)), False),
        (lambda A, t, n: T.copy(T.reshape(A, (60, 12))[58, 6], t), padded(A.reshape(60, 12)[58:, 6:]), False),
        (lambda A, t, n: T.fill(t[1:n, 2:], 0), nines(0, np.s_[1:3, 2:]), False),
    ],
)
def test_loads(copy, expected, is_one_op):
    def body(A, Out, tile, n):
        copy(A, tile, n)
        T.copy(tile, Out)

    out, ir = on_a((4, 8), body)
    np.testing.assert_array_equal(out, expected)
    assert ("tile.copy %A" in ir) == is_one_op


@pytest.mark.parametrize(
    ("source", "dest"), [("int32", "int32"), ("int64", "int64"), ("uint8", "float32"), ("float32", "int16")]
)
@pytest.mark.parametrize("length", [lambda n: 3, lambda n: n], ids=["fixed", "run-time"])
def test_a_copy_keeps_to_both_slices(source, dest, length):
    @T.prim_func
    def main(X: T.Tensor((2, 6), source), n: T.int32, Y: T.Tensor((5, 6), dest)):
        with T.Kernel(1):
            t, turned = T.alloc_shared(6, dest), T.alloc_shared((6, 2), dest)
            T.fill(t, 9)
            T.copy(X[0, : length(n)], t[:5])
            T.copy(t, Y[0, :])
            T.copy(t, Y[1, 1 : 1 + length(n)])
            T.copy(X[1, 0:1], t, pad_value=7)
            T.copy(t, Y[2, :])
            T.copy(X[:, 2 : 2 + length(n)], turned, transpose=True, pad_value=-1)
            T.transpose(turned, Y[3, 0])

    tilemlir.interpret(main, np.arange(1, 13).astype(source).reshape(2, 6), 3, y := np.full((5, 6), 8, dest))
    loaded = [[1, 2, 3, 0, 0, 9], [8, 1, 2, 3, 8, 8], [7] * 6, [3, 4, 5, -1, -1, -1], [9, 10, 11, -1, -1, -1]]
    assert y.tolist() == loaded


@pytest.mark.parametrize("in_tile", [True, False])
@pytest.mark.parametrize(
    "copy",
    [
        lambda t, n: (t[0, :5], t[0, 2:7]),
        lambda t, n: (t[:3, : n + 2], t[1:, 1 : n + 3]),
        lambda t, n: (t[1:, n:], t[:3, : 8 - n]),
        lambda t, n: (t[1, :4], t[:, 2]),
    ],
)
def test_an_overlapping_copy_reads_first(copy, in_tile):
    def body(A, Out, tile, n):
        T.copy(A[0, :4, 0, :8], tile if in_tile else Out)
        T.copy(*copy(tile if in_tile else Out, n))
        if in_tile:
            T.copy(tile, Out)

    source, dest = copy(expected := A[0, :4, 0, :8].copy(), 3)
    dest[...] = source.copy()
    np.testing.assert_array_equal(on_a((4, 8), body)[0], expected)


def test_a_store_keeps_to_a_slice_of_unknown_length():
    def body(A, Out, tile, n):
        T.copy(A[0, :4, 0, :8], tile)
        T.copy(tile[:n, :], Out[1 : 1 + n, :])
        T.atomic_add(Out[0, 4], tile[2:, :4])

    expected = nines(A[0, :3, 0, :8], np.s_[1:])
    expected[:2, 4:] += A[0, 2:4, 0, :4]
    out, ir = on_a((4, 8), body)
    assert (out == expected).all() and "tile.parallel" not in ir


def guarded_store(A, Out, tile, n):
    for i, j in T.Parallel(4, 8):
        tile[i, j] = A[1, n + i, 0, j + 2]
    for i, j in T.Parallel(4, 8):
        row = i + 1
        if row <= n - 1 and n + 2 > j:
            Out[row, j] = tile[i, j]


def guarded_load(A, Out, tile, n):
    for i, j in T.Parallel(4, 8):
        tile[i, j] = T.if_then_else(j < n, A[1, i, 0, j], 0)
    for i, j in T.Parallel(4, 8):
        T.atomic_add(Out[i, j], tile[i, j])


def no_windows(A, Out, tile, n):
    for i, j in T.Parallel(4, 8):
        tile[i, j] = A[1, 2 * i, 0, j]
    for i, j in T.Parallel(4, 8):
        if i >= n:
            Out[i, j] = tile[i, j]
    for i in T.Parallel(16):
        if i < n:
            Out[0, i] = tile[3, i]


@pytest.mark.parametrize(
    ("body", "expected", "loops"),
    [
        (guarded_store, nines(A[1, 3:5, 0, 2:7], np.s_[1:3, :5]), 0),
        (guarded_load, 9 + padded(A[1, :4, 0, :3]), 0),
        (no_windows, nines(A[1, 6, 0, :8], 3) + nines(A[1, 6, 0, :3], np.s_[0, :3]) - 9, 3),
    ],
)
def test_a_loop_that_moves_a_window_becomes_a_copy(body, expected, loops):
    out, ir = on_a((4, 8), body)
    np.testing.assert_array_equal(out, expected)
    assert ir.count("tile.parallel") == loops


def test_a_copy_to_integers_rounds_toward_zero_and_a_tensor_can_have_another_padding():
    @T.prim_func
    def main(X: T.Tensor(3, T.float32), Whole: T.Tensor(4, T.int32), Padded: T.Tensor(4, T.float32)):
        with T.Kernel(1):
            whole, same = T.alloc_fragment(4, T.int32), T.alloc_fragment(4, T.float32)
            T.annotate_safe_value({X: 7})
            T.copy(X[0], whole)
            T.copy(X[0], same)
            T.copy(whole, Whole)
            T.copy(same, Padded)

    whole, same = tilemlir.interpret(main, np.array([1.75, -1.75, 0.5], np.float32), out_idx=[1, 2])
    assert (whole.tolist(), same.tolist()) == ([1, -1, 0, 7], [1.75, -1.75, 0.5, 7])


@pytest.mark.parametrize(
    ("left", "right", "total"),
    [("float16", "float16", "float16"), ("float16", "float32", "float32"), ("int8",) * 2 + ("int32",)],
)
def test_gemm(left, right, total):
    @T.prim_func
    def main(A: T.Tensor((2, 8, 4), left), B: T.Tensor((6, 8), right), C: T.Tensor((4, 6), total)):
        with T.Kernel(1):
            a, b = T.alloc_shared((2, 8, 4), left), T.alloc_shared((6, 8), right)
            c = T.alloc_fragment((4, 6), total)
            T.copy(A, a)
            T.copy(B, b)
            for k in T.serial(2):
                T.gemm(a[k, :, :], b, c, True, transpose_B=True, policy=T.GemmWarpPolicy.FullRow, clear_accum=k == 0)
            for i, j in T.Parallel(4, 6):
                C[i, j] = c[i, j] + 1

    a, b = integers(left, 2, 8, 4), integers(right, 6, 8)
    assert (tilemlir.interpret(main, a, b, out_idx=2) == a.astype(int).sum(0).T @ b.astype(int).T + 1).all()


@pytest.mark.parametrize(("dim", "shape", "clear"), [(0, (8,), True), (-1, (4, 1), False)])
@pytest.mark.parametrize(
    ("name", "kind", "combine"),
    [
        ("sum", "float16", np.add),
        ("max", "float32", np.maximum),
        ("min", "int32", np.minimum),
        ("absmax", "float32", np.maximum),
        ("abssum", "int64", np.add),
        ("max", "uint8", np.maximum),
        ("bitxor", "int32", np.bitwise_xor),
    ],
)
def test_reductions(name, kind, combine, dim, shape, clear):
    @T.prim_func
    def main(X: T.Tensor((4, 8), kind), Out: T.Tensor(shape, kind)):
        with T.Kernel(1):
            x, out = T.alloc_fragment((4, 8), kind), T.alloc_fragment(shape, kind)
            T.copy(X, x)
            T.fill(out, 2)
            getattr(T, f"reduce_{name}")(x, out, dim=dim, clear=clear)
            T.copy(out, Out)

    x = (integers(int, 4, 8) // [[1], [2], [3], [1]]).astype(kind)
    expected = combine.reduce(abs(x) if name.startswith("abs") else x, dim, **({} if clear else {"initial": 2}))
    np.testing.assert_array_equal(tilemlir.interpret(main, x, out_idx=1), expected.reshape(shape))


@pytest.mark.parametrize(
    ("reduce", "kind", "expected"),
    [
        (T.reduce_max, "float32", [5, np.nan, 5]),
        (lambda *tiles: T.reduce_max(*tiles, nan_propagate=True), "float32", [np.nan, np.nan, 5]),
        (lambda x, out: (T.fill(out, -np.inf), T.reduce_max(x, out, clear=False)), "float32", [5, -np.inf, 5]),
        (T.reduce_argmax, "int32", [2, 0, 1]),
        (T.reduce_argmin, "int64", [3, 0, 0]),
        (lambda *tiles: T.reduce_argmin(*tiles, nan_propagate=True), "uint8", [1, 0, 0]),
    ],
)
def test_nan_and_ties_in_a_reduction(reduce, kind, expected):
    @T.prim_func
    def main(X: T.Tensor((3, 5), T.float16), Out: T.Tensor(3, kind)):
        with T.Kernel(1):
            x, out = T.alloc_fragment((3, 5), T.float16), T.alloc_fragment(3, kind)
            T.copy(X, x)
            reduce(x, out)
            T.copy(out, Out)

    x = np.array([[1, np.nan, 5, -2, 5], [np.nan] * 5, [-np.inf, 5, 5, -np.inf, 0]], np.float16)
    np.testing.assert_array_equal(tilemlir.interpret(main, x, out_idx=1), expected)


def test_a_long_scan_of_a_narrow_type_is_exact_and_parallel(monkeypatch):
    arrivals, arrive = np.zeros(1024, int), NamedBarriers.arrive

    def counted(self, number, expected, arrival):
        arrivals[arrival.group.ids] += 1
        arrive(self, number, expected, arrival)

    @T.prim_func
    def main(X: T.Tensor(4096, T.float16), Y: T.Tensor(4096, T.float16)):
        with T.Kernel(1):
            x = T.alloc_shared(4096, T.float16)
            T.copy(X, x)
            T.cumsum(x)
            T.copy(x, Y)

    monkeypatch.setattr(NamedBarriers, "arrive", counted)
    kernel = tilemlir.compile(main, "sm_90a", out_idx=1)
    assert (kernel.simulate(np.ones(4096, np.float16)) == np.arange(1, 4097).astype(np.float16)).all()
    assert 1 <= arrivals.max() <= 4


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        (lambda old, x: T.max(old, x), lambda xs: max(*xs, 0)),
        (lambda old, x: old - x, lambda xs: -sum(xs)),
        (lambda old, x: old * 2 + x, lambda xs: np.polyval(xs, 2)),
        (lambda old, x: x, lambda xs: xs[-1]),
    ],
)
def test_a_reducer_gives_what_its_updates_say(update, expected):
    def body(A, Out, tile, n):
        total = T.alloc_reducer(1, T.float32)
        T.clear(total)
        for i in T.Parallel(12):
            total[0] = update(total[0], A[0, 0, 0, i])
        Out[0, 0] = total[0]

    assert on_a((4, 8), body)[0][0, 0] == expected(A[0, 0, 0])


def scans(A, Out, tile, n):
    T.copy(A[0, :4, 0, :8], tile)
    T.cumsum(tile, dim=1, reverse=True)
    T.cummax(tile, Out, dim=0)


def reducers(A, Out, tile, n):
    sums, largest = T.alloc_reducer(8, T.float32, replication="all"), T.alloc_reducer(2, T.float32, op="max")
    T.clear(sums)
    T.reducer_init(largest, -1)
    for k in T.serial(3):
        for i, j in T.Parallel(4, 8):
            sums[j] += A[k, i, 0, j]
    for j in T.Parallel(8):
        T.reducer_update(largest[j // 4], sums[j])
    T.finalize_reducer(sums, Out[0, :])
    T.finalize_reducer(largest, Out[1, :2])


def the_same_value_from_many_points(A, Out, tile, n):
    for i, j in T.Parallel(4, 8):
        tile[i, 0] = A[0, i, 0, 0] * 2
        Out[i, j] = tile[i, 0] + j


def counting_in_a_tile(A, Out, tile, n):
    for i in T.Parallel(12):
        T.atomic_add(tile[0, T.Cast(T.int32, A[0, 0, 0, i]) + 3], 1)
    T.copy(tile, Out)


def test_scans():
    expected = np.maximum.accumulate(A[0, :4, 0, 7::-1].cumsum(1)[:, ::-1])
    np.testing.assert_array_equal(on_a((4, 8), scans)[0], expected)


def test_reducers():
    (out, ir), sums = on_a((4, 8), reducers), A[:, :4, 0, :8].sum((0, 1))
    assert (out[0] == sums).all() and (out[1, :2] == sums.reshape(2, 4).max(1, initial=-1)).all()
    assert "tile.reduce add" in ir


def test_points_may_store_the_same_value():
    assert (on_a((4, 8), the_same_value_from_many_points)[0] == A[0, :4, 0, :1] * 2 + np.arange(8)).all()


def test_points_may_add_to_a_tile():
    counts = np.bincount(A[0, 0, 0].astype(int) + 3, minlength=8)
    assert (on_a((4, 8), counting_in_a_tile)[0] == nines(9 + counts, 0)).all()


def test_points_may_not_accumulate_in_a_plain_tile():
    def body(A, Out, tile, n):
        for i, j in T.Parallel(4, 8):
            tile[i, 0] += A[0, i, 0, j]  # here

    with refused("(?s)each value of 'j' stores to the same element of tile.*T.reduce_sum"):
        on_a((4, 8), body)


def test_im2col():
    @T.prim_func
    def main(Image: T.Tensor((2, 4, 4, 3), T.float32), Out: T.Tensor((8, 27), T.float32)):
        with T.Kernel(2, 3) as (row, column):
            patches = T.alloc_shared((4, 9), T.float32)
            T.im2col(Image, patches, row, column, 3, 2, 1, 1)
            T.copy(patches, Out[row * 4, column * 9])

    image = integers(np.float32, 2, 4, 4, 3)
    wide = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    expected = [wide[n, y : y + 3, x : x + 3].ravel() for n in (0, 1) for y in (0, 2) for x in (0, 2)]
    np.testing.assert_array_equal(tilemlir.interpret(main, image, out_idx=1), expected)

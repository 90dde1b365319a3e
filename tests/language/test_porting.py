"""Things that TileLang's kernels use and that no tile op stands for: strides, float64 gemms, schedulers, vectors."""

import itertools

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.language.support import integers, refused
from tilemlir.language.snapshots import Snapshot

pytestmark = pytest.mark.filterwarnings("ignore:.*no matrix unit")


@tilemlir.jit
def doubled(X, Y):
    M, N, x0, x1, y0, y1 = T.const("M, N, x0, x1, y0, y1")
    X: T.StridedTensor((M, N), (x0, x1), T.float32)
    Y: T.StridedTensor((M, N), (y0, y1), T.float32)
    with T.Kernel(T.ceildiv(M, 4)) as block:
        tile = T.alloc_shared((4, 8), T.float32)
        T.copy(X[block * 4, 0], tile)
        for i, j in T.Parallel(4, 8):
            Y[block * 4 + i, j] = tile[i, j] * 2


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_any_strides(target):
    x, whole = integers(np.float32, 7, 6).T, np.zeros((6, 21), np.float32)
    kernel = tilemlir.compile(doubled.get_tir(x, whole[:, ::3]), target)
    kernel.simulate(x, whole[:, ::3])
    assert (whole[:, ::3] == 2 * x).all() and not whole[:, 1::3].any() and not whole[:, 2::3].any()
    assert kernel.report(x.shape, x.shape)
    with pytest.raises(ValueError, match="argument X: expected strides"):
        kernel.simulate(x.copy(), whole[:, ::3])


@pytest.mark.parametrize(("transposed", "total"), [(False, "float64"), (True, "float32")])
def test_a_gemm_of_float64(transposed, total):
    a, b = integers(np.float64, 8, 4) + 2.0**-30, integers(np.float64, 4, 16)
    given = [each.T.copy() if transposed else each for each in (a, b)]

    @T.prim_func
    def main(A: T.Tensor(given[0].shape, "float64"), B: T.Tensor(given[1].shape, "float64")):
        C = T.empty((8, 16), total)
        with T.Kernel(1, threads=32):
            x, y = T.alloc_fragment(A.shape, "float64"), T.alloc_shared(B.shape, "float64")
            c = T.alloc_fragment((8, 16), total)
            T.copy(A, x)
            T.copy(B, y)
            T.fill(c, 5)
            for k in T.serial(2):
                T.gemm(x, y, c, transposed, transposed, clear_accum=k == 0)
            T.copy(c, C)
        return C

    once = (a @ b).astype(total)
    assert (tilemlir.compile(main, "sm_80").simulate(*given) == (once + a @ b).astype(total)).all()


def test_a_gemm_of_float64_checks_its_shapes():
    with refused(r"cannot multiply \(8, 4\) by \(6, 8\) into \(8, 8\)"):

        @T.prim_func
        def main():
            with T.Kernel(1):
                T.gemm(*(T.alloc_shared(shape, "float64") for shape in [(8, 4), (6, 8), (8, 8)]))  # here


@pytest.mark.parametrize("column_major", [True, False])
def test_a_scheduler_goes_through_panels(column_major):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(Order):
        Order: T.Tensor((rows, 5), "int32")
        with T.Kernel(4) as block:
            tiles = T.PersistentTileScheduler(rows, 5, swizzle_size=2, column_major=column_major)
            tiles.init(block)
            while tiles.valid():
                Order[tiles.m_idx, tiles.n_idx] = tiles.current_iter * 4 + block
                tiles.next_tile()

    tilemlir.interpret(main, order := np.full((3, 5), -1, np.int32))
    key = (lambda m, n: (n // 2, m, n)) if column_major else (lambda m, n: (m // 2, n, m))
    assert [order[at] for at in sorted(itertools.product(range(3), range(5)), key=lambda at: key(*at))] == [*range(15)]


def test_vectors_in_variables():
    @T.prim_func
    def main(X: T.Tensor((2,), "float32"), Y: T.Tensor((6,), "float32")):
        with T.Kernel(1):
            total = T.alloc_var(T.float32x2, 1)
            for _ in T.serial(3):
                total += T.float32x2(X[0], T.__ldg(X[1]))
            Y[0:4] = T.Broadcast(T.extract_lane(total, 1), 4)
            Y[4], Y[5] = total[0], T.fast_rcp(X[1])

    assert tilemlir.interpret(main, np.float32([2, 4]), out_idx=1).tolist() == [13, 13, 13, 13, 7, 0.25]
    assert "afn" in main.script()
    with pytest.raises(AttributeError, match="holds no TVM IR"):
        main.with_attr("global_symbol", "other")


def test_several_kernels_at_once():
    @tilemlir.jit(target="sm_80")
    def filled(size):
        Y = T.empty((size,), "int32")
        with T.Kernel(1):
            T.fill(Y, size)
        return Y

    failed, kernel = filled.par_compile([(-1,), {"size": 3}], ignore_error=True)
    assert failed is None and kernel is filled.compile(3)
    with pytest.raises(tilemlir.CompileError, match="cannot be negative"):
        filled.par_compile([(-1,)])


def test_an_assert_under_pytest_does_not_make_jit_watch_the_session():
    def checked(size):
        assert size % 2 == 0

    (read := Snapshot(follows_code=True)).add(checked, "")
    assert len(read.objects) < 100

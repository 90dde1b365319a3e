"""`float4_e2m1fn`, `int4`, `uint4` and `float8_e8m0fnu`, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.language.support import refused
from tests.support.narrow_programs import STORES, conversion, every_float, packed, rounded, unpacked
from tests.support.scaled_gemms import SCALED_GEMMS

NARROW = ["float4_e2m1fn", "int4", "uint4", "float8_e8m0fnu"]


@pytest.mark.parametrize("wide", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("kind", NARROW)
def test_every_code_is_read(kind, wide):
    codes = np.arange(256, dtype=np.uint8)
    values = codes.view(kind) if T.dtype(kind).bits == 8 else unpacked(codes, kind)
    found = tilemlir.interpret(conversion(kind, wide, values.size), codes, out_idx=1)
    assert found.tobytes() == values.astype(np.float32).astype(wide).tobytes()


@pytest.mark.parametrize("wide", ["float16", "float32", "float64"])
@pytest.mark.parametrize("kind", NARROW)
def test_rounding(kind, wide):
    x = every_float(wide)
    found = tilemlir.interpret(conversion(wide, kind, x.size, 2**15), x, out_idx=1)
    np.testing.assert_array_equal(found.view(np.uint8), packed(rounded(x, kind)))


@pytest.mark.parametrize("kind", NARROW)
def test_constants_and_variables_round_alike(kind):
    numbers = [0.25, 0.26, -0.0, 2.5, -5.0, 100.0, 1e-45, np.nan, -np.inf, 3e38]

    @T.prim_func
    def main(Y: T.Tensor((len(numbers),), kind)):
        with T.Kernel():
            for at, number in enumerate(numbers):
                held = T.alloc_var(kind, number)
                Y[at] = held

    expected = packed(rounded(np.float32(numbers), kind))
    tilemlir.interpret(main, got := np.zeros_like(expected))
    np.testing.assert_array_equal(got, expected)


def test_arithmetic_is_wider_and_a_store_wraps():
    @T.prim_func
    def main(X: T.Tensor((16,), T.int4), Y: T.Tensor((16,), T.int32), Z: T.Tensor((16,), T.int4)):
        with T.Kernel():
            for i in T.Parallel(16):
                Y[i] = X[i] * X[i] + (X[i] < 0) - T.reinterpret(X[i], T.uint4)
                Z[i] = X[i] + 5

    x = np.arange(-8, 8)
    y, z = tilemlir.interpret(main, packed(x.astype(ml_dtypes.int4)), out_idx=[1, 2])
    assert y.tolist() == (x * x + (x < 0) - x % 16).tolist()
    assert z.dtype == np.int8 and unpacked(z, "int4").tolist() == ((x + 13) % 16 - 8).tolist()


@pytest.mark.parametrize("name", STORES)
def test_no_store_disturbs_the_other_half_of_its_byte(name):
    store = STORES[name]
    store.check(lambda *args: tilemlir.interpret(store.program(), *args))
    launches = repr(store.program()).count("tile.launch")
    assert launches == (1 if store.is_paired else 3)
    assert any("half of a byte" in str(remark) for remark in store.program().remarks) != store.is_paired


def test_a_tile_stays_packed_and_is_copied_as_bytes():
    @T.prim_func
    def main(X: T.Tensor((8, 64), T.float4_e2m1fn), Y: T.Tensor((8, 16), T.uint8)):
        with T.Kernel():
            tile = T.alloc_shared((8, 32), T.float4_e2m1fn)
            T.copy(X[0, 18], tile)
            T.copy(T.view(tile, dtype=T.uint8), Y)

    x = np.arange(256, dtype=np.uint8).reshape(8, 32)
    assert "tile.parallel" not in repr(main)
    np.testing.assert_array_equal(tilemlir.interpret(main, x.view(np.int8), out_idx=1), x[:, 9:25])


def test_sizes_and_strides_count_elements():
    @tilemlir.jit
    def widen(X):
        M, N, pitch = T.dynamic("M"), T.const("N"), T.const("pitch")
        X: T.StridedTensor((M, N), (pitch, 1), T.uint4)
        Y = T.empty((M, N), T.int32)
        with T.Kernel(M) as row:
            T.copy(X[row, :], Y[row, :])
        return Y

    x = np.arange(30, dtype=np.uint8).reshape(3, 10)[:, :7]
    np.testing.assert_array_equal(tilemlir.interpret(widen.get_tir(x), x), unpacked(x, "uint4").astype(np.int32))


def test_a_dynamic_last_size():
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((n,), T.float32), Y: T.Tensor((n,), T.float4_e2m1fn)):
        with T.Kernel():
            for i in T.Parallel(n):
                Y[i] = X[i]

    assert not main.remarks
    assert tilemlir.interpret(main, np.float32([1, -6, 0.5, 3]), out_idx=1).tolist() == [0xF2, 0x51]
    with pytest.raises(ValueError, match="dimension 0 of Y must be n"):
        tilemlir.interpret(main, np.zeros(5, np.float32), out_idx=1)
    with pytest.raises(TypeError, match="expected elements of uint8, got float4_e2m1fn"):
        tilemlir.interpret(main, np.zeros(4, np.float32), np.zeros(2, ml_dtypes.float4_e2m1fn))


def test_whole_tile_operations():
    @T.prim_func
    def main(
        X: T.Tensor((16, 32), T.float4_e2m1fn), C: T.Tensor((16, 16)), Most: T.Tensor((16,)), S: T.Tensor((16, 32))
    ):
        with T.Kernel():
            x, c = T.alloc_shared((16, 32), T.float4_e2m1fn), T.alloc_fragment((16, 16), T.float32)
            most = T.alloc_fragment((16,), T.float4_e2m1fn)
            T.copy(X, x)
            T.gemm(x, x, c, transpose_B=True, clear_accum=True)
            T.reduce_absmax(x[:, :3], most)
            T.sort(x, x)
            T.copy(c, C)
            T.copy(most, Most)
            T.copy(x, S)

    codes = np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8)
    x = unpacked(codes, "float4_e2m1fn").astype(np.float32)
    for found, expected in zip(
        tilemlir.interpret(main, codes, out_idx=[1, 2, 3]), (x @ x.T, abs(x[:, :3]).max(1), np.sort(x)), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


def test_an_odd_row_is_refused():
    with refused("a tensor's last size must be even, not 7"):

        @tilemlir.jit
        def main(X):
            X: T.Tensor((2, 7), T.int4)  # here

        main.get_tir()


def test_half_of_a_viewed_byte_is_refused():
    with refused("this would write 4 bits of a byte"):

        @T.prim_func
        def main(X: T.Tensor((8,), T.uint8)):
            with T.Kernel():
                T.view(X, dtype=T.uint4)[3] = 1  # here


def test_an_atomic_add_is_refused():
    with refused("no atomic add of uint4"):

        @T.prim_func
        def main(X: T.Tensor((8,), T.uint4)):
            with T.Kernel():
                T.atomic_add(X[3], 1)  # here


@pytest.mark.parametrize("name", SCALED_GEMMS)
def test_a_gemm_with_block_scales(name):
    SCALED_GEMMS[name].check(lambda *args: tilemlir.interpret(SCALED_GEMMS[name].program(), *args, out_idx=4))


def test_scales_of_the_wrong_shape_are_refused():
    with refused(r"a needs a row of scales for each of its 16 lines along K, but s has the shape \(2, 16\)"):

        @T.prim_func
        def main():
            with T.Kernel():
                a, s = T.alloc_shared((16, 64), T.float8_e4m3fn), T.alloc_shared((2, 16), T.float8_e8m0fnu)
                T.gemm_blockscaled(a, a, T.alloc_fragment((16, 16), T.float32), s, s, transpose_B=True)  # here

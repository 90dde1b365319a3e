"""The types below 8 bits in the simulators, which report any two writes that meet in a byte."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.language.support import integers
from tests.support.narrow_programs import STORES, conversion, every_float, packed, rounded, unpacked
from tests.support.pinned_modes import simulate_in_pinned_modes
from tests.support.rounding_programs import MODES, by_search, check_ieee, ieee_program, same
from tests.support.scaled_gemms import ON_TENSOR_CORES, SCALED_GEMMS
from tilemlir.driver.nvrtc import compile_source


@pytest.mark.parametrize(
    ("name", "target"),
    [*((name, "sm_90a") for name in STORES), ("windows", "dav-3510"), ("a_block_for_each_half", "dav-2201")],
)
def test_stores(name, target):
    STORES[name].check(tilemlir.compile(STORES[name].program(), target=target).simulate)


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        ("int4", "sm_90a"),
        ("float8_e8m0fnu", "sm_90a"),
        *(("float4_e2m1fn", each) for each in ("sm_80", "sm_100a", "dav-2201")),
    ],
)
def test_conversions(kind, target):
    x = every_float("float32", step=32)
    codes = tilemlir.compile(conversion("float32", kind, x.size), target=target, out_idx=1).simulate(x)
    np.testing.assert_array_equal(codes.view(np.uint8), packed(expected := rounded(x, kind)))
    back = tilemlir.compile(conversion(kind, "float32", x.size), target=target, out_idx=1).simulate(codes)
    assert back.tobytes() == expected.astype(np.float32).tobytes()


@pytest.mark.parametrize("target", ["sm_80", "dav-2201"])
@pytest.mark.parametrize("kind", ["float8_e4m3fn", "float8_e5m2"])
@pytest.mark.filterwarnings("error:.*never wrote")
def test_fp8_where_the_chip_has_none(kind, target):
    @T.prim_func
    def main(
        X: T.Tensor((12, 1024)), Y: T.Tensor((2, 12, 1024), kind), Every: T.Tensor((256,), kind), Z: T.Tensor((256,))
    ):
        with T.Kernel(12) as row:
            x, every = T.alloc_fragment((1024,), T.float32), T.alloc_fragment((256,), T.float32)
            T.copy(X[row, :], x)
            T.copy(x, Y[0, row, :])
            for i in T.Parallel(1024):
                Y[1, row, i] = T.cast(x[i], kind, sat=False)
            if row == 0:
                T.copy(Every, every)
                T.copy(every, Z)

    x, every = every_float("float32", step=16).reshape(12, 1024), np.arange(256, dtype=np.uint8).view(kind)
    y, z = tilemlir.compile(main, target=target, out_idx=[1, 3]).simulate(x, every)
    same(y, [by_search(x, kind, "rn", saturates) for saturates in (True, False)])
    same(z, every)
    if target == "sm_80":  # NaN too has the bits that the instructions give
        native = tilemlir.compile(main, target="sm_89", out_idx=[1, 3]).simulate(x, every)
        assert (y.tobytes(), z.tobytes()) == (native[0].tobytes(), native[1].tobytes())


@pytest.mark.parametrize("target", ["sm_86", "dav-2201"])
def test_a_gemm_of_fp8_where_the_chip_has_none(target):
    @T.prim_func
    def main(A: T.Tensor((32, 64), T.float8_e4m3fn), B: T.Tensor((64, 32), T.float8_e5m2), C: T.Tensor((32, 32))):
        with T.Kernel():
            a, b = T.alloc_shared(A.shape, A.dtype), T.alloc_shared(B.shape, B.dtype)
            c = T.alloc_fragment(C.shape, C.dtype)
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C)

    a, b = integers("float8_e4m3fn", 32, 64), integers("float8_e5m2", 64, 32)
    same(tilemlir.compile(main, target=target, out_idx=2).simulate(a, b), a.astype(float) @ b.astype(float))


@pytest.mark.parametrize(
    ("kind", "target", "modes"),
    [("float32", "sm_90a", MODES), ("float64", "sm_80", MODES), ("float32", "dav-3510", ("rn",))],
)
def test_ieee_functions(kind, target, modes):
    check_ieee(kind, modes, tilemlir.compile(ieee_program(kind, modes), target=target, out_idx=1).simulate)


@pytest.mark.parametrize(
    ("name", "target"),
    [("mxfp8", "sm_80"), ("nvfp4", "sm_90a"), ("fp8_by_fp4_in_words", "sm_100a"), ("mxfp8", "dav-3510")],
)
def test_a_gemm_with_block_scales(name, target):
    SCALED_GEMMS[name].check(tilemlir.compile(SCALED_GEMMS[name].program(), target=target, out_idx=4).simulate)


@pytest.mark.parametrize("name", ON_TENSOR_CORES)
def test_blackwell_scales_in_its_tensor_cores(name):
    case, target = ON_TENSOR_CORES[name], "sm_103a" if "nvfp4" in name else "sm_100a"
    kernel, c = tilemlir.compile(case.program(), target=target), np.zeros(case.tile[:2], np.float32)

    def run(*args):
        assert "tcgen05.cp 32x128b.warpx4 swizzle 0" in simulate_in_pinned_modes(kernel, [*args, c])
        return c

    case.check(run)
    assert " 0 bytes spill stores" in compile_source(kernel.source, target, only=0).log


@pytest.mark.parametrize(("shape", "step"), [((8, 128), 2), ((5, 72), 4), ((1, 24), 8), ((64, 6), 2), ((3, 96), 3)])
def test_points_that_take_neighbours_in_a_fragment(shape, step):
    @T.prim_func
    def main(X: T.Tensor(shape, T.float16), Y: T.Tensor(shape, T.float16)):
        with T.Kernel():
            x, top = T.alloc_fragment(shape, T.float16), T.alloc_fragment(shape[:1], T.float16)
            T.copy(X, x)
            T.reduce_max(x, top)
            for p, i in T.Parallel(shape[1] // step, shape[0]):
                first, last = x[i, p * step], x[i, p * step + step - 1]
                x[i, p * step], x[i, p * step + step - 1] = last + top[i], first - p
            T.copy(x, Y)

    x = np.random.default_rng(0).integers(-500, 500, shape).astype(np.float16)
    expected = x.copy()
    expected[:, ::step] = x[:, step - 1 :: step] + x.max(1, keepdims=True)
    expected[:, step - 1 :: step] = x[:, ::step] - np.arange(shape[1] // step)
    same(tilemlir.compile(main, target="sm_80", out_idx=1).simulate(x), expected)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
def test_a_gemm_of_int4_rounds_to_fp4_in_registers(target):
    @T.prim_func
    def main(A: T.Tensor((128, 64), T.int4), B: T.Tensor((64, 64), T.uint4), C: T.Tensor((128, 64), T.float4_e2m1fn)):
        with T.Kernel():
            a, b = T.alloc_shared(A.shape, A.dtype), T.alloc_shared(B.shape, B.dtype)
            c = T.alloc_fragment(C.shape, T.int32)
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(128, 64):
                C[i, j] = T.float32(c[i, j]) / 128

    a, b = (np.random.default_rng(rows).integers(0, 256, (rows, 32), np.uint8) for rows in (128, 64))
    kernel = tilemlir.compile(main, target=target, out_idx=2)
    product = unpacked(a, "int4").astype(float) @ unpacked(b, "uint4").astype(float).T
    np.testing.assert_array_equal(kernel.simulate(a, b), packed(rounded(product / 128, "float4_e2m1fn")))
    assert not [remark for remark in kernel.remarks if "shared memory" in str(remark)]

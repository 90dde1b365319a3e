"""Numbers of every width convert, shuffle, meet in atomics and pass through TMA."""

import numpy as np
import pytest

from tests.sim.ptx.support import kernel, run
from tilemlir.sim.ptx import TensorMap

INTEGERS = ["s8", "u8", "s16", "u16", "s32", "u32", "s64", "u64"]


def limits(name):
    return np.iinfo(f"{'i' if name[0] == 's' else 'u'}{int(name[1:]) // 8}")


def test_doubles_saturate_to_every_integer_type():
    values = np.array([0.9, -0.9, -1.5, 127.9, 255.5, -129, 7e4, -3e9, 5e9, 2.0**63, 1.9e19, -1e300, np.inf])
    out = np.zeros((len(INTEGERS), len(values)), np.int64)
    body = ""
    for row, name in enumerate(INTEGERS):
        convert = f"{{ .reg .{name} x; cvt.rzi.{name}.f64 x, %1; cvt.{name[0]}64.{name} %0, x; }}"
        body += f'asm("{convert}" : "=l"(out[{row * len(values)} + t]) : "d"(in[t]));'
    run(kernel("double* in, long long* out", body), values, out, threads=len(values))
    for name, got in zip(INTEGERS, out, strict=True):
        expected = [int(min(max(value, limits(name).min), limits(name).max)) for value in values.tolist()]
        assert got.view(f"{limits(name).kind}8").tolist() == expected, name


@pytest.mark.parametrize(("dtype", "spelling"), [("i1", "signed char"), ("i2", "short"), ("u2", "unsigned short")])
def test_narrow_integers(dtype, spelling):
    a, b = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 64), dtype)
    b |= 1
    out = np.zeros((5, 64), dtype)
    body = """auto a = x[t], b = y[t]; out[t] = a * b + a; out[64 + t] = a % b; out[128 + t] = a / 7;
        out[192 + t] = a >> (b & 7); out[256 + t] = a < b ? a : b;"""
    run(kernel(f"{spelling}* x, {spelling}* y, {spelling}* out", body), a, b, out, threads=64)
    np.testing.assert_array_equal(out, [a * b + a, np.fmod(a, b), np.trunc(a / 7), a >> (b & 7), np.minimum(a, b)])


def test_wide_shuffles_and_atomics():
    values = np.random.default_rng(0).integers(-(2**62), 2**62, 64)
    totals, total, scanned = np.zeros(3, np.int64), np.zeros(1), np.zeros(64, np.int64)
    body = """long long v = in[t];
        atomicAdd((unsigned long long*)totals, v); atomicMin(totals + 1, v);
        atomicMax((unsigned long long*)totals + 2, v); atomicAdd(total, 0x1p40 + t);
        for (int n = 1; n < 32; n *= 2) { long long w = __shfl_up_sync(~0u, v, n); if (t % 32 >= n) v += w; }
        out[t] = v;"""
    parameters = "long long* in, long long* totals, double* total, long long* out"
    run(kernel(parameters, body), values, totals, total, scanned, threads=64)
    assert totals.tolist() == [values.sum(), values.min(), values[values < 0].max()]
    assert total[0] == 2**46 + 2016
    np.testing.assert_array_equal(scanned, values.reshape(2, 32).cumsum(1).ravel())


TMA_COPY = kernel(
    "const __grid_constant__ Map from, const __grid_constant__ Map to",
    """extern __shared__ __align__(128) char s[]; const unsigned at = __cvta_generic_to_shared(s), full = at + 256;
    asm volatile("mbarrier.init.shared.b64 [%0], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;" :: "r"(full));
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {0, 1}], [%2];" :: "r"(at), "l"(&from), "r"(full));
    asm volatile("{ .reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra W; }" :: "r"(full));
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 0}], [%1];" :: "l"(&to), "r"(at));
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");""",
    "struct alignas(64) Map { char bytes[128]; };",
)


@pytest.mark.parametrize(("name", "dtype"), [("u8", "?"), ("u16", "i2"), ("u32", "u4"), ("s64", "i8"), ("f64", "f8")])
def test_tma_copies_each_element_size(name, dtype):
    columns = 64 // np.dtype(dtype).itemsize
    source = np.random.default_rng(0).integers(-3, 4, (4, columns)).astype(dtype)
    target = np.ones_like(source)
    maps = [TensorMap(array, name, (columns, 4), (64,), (columns, 4)) for array in (source, target)]
    run(TMA_COPY, *maps, threads=1, shared_bytes=264)
    np.testing.assert_array_equal(target, np.pad(source[1:], [(0, 1), (0, 0)]))

"""Products with scale factors, the copies that bring those to tensor memory, and tensor maps of narrow types."""

import ml_dtypes
import numpy as np
import pytest

from tests.sim.ptx.support import aligned, interleaved_scales, kernel, packed, run
from tests.sim.ptx.test_blackwell import FINISH, FIRST, HELPERS, SMALL, small
from tests.sim.ptx.test_pairs import edited
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.ptx import TensorMap

TYPES = {"e4m3": (0, ml_dtypes.float8_e4m3fn), "e2m3": (3, ml_dtypes.float6_e2m3fn)}
TYPES |= {"e3m2": (4, ml_dtypes.float6_e3m2fn), "e2m1": (5, ml_dtypes.float4_e2m1fn)}
N = 40
COPY = r"""
#define COPY(shape, to, from) asm volatile("tcgen05.cp.cta_group::1." shape " [%0], %1;" \
    ::"r"(to), "l"((from) >> 4 | 1ull << 16 | 8ull << 32 | 1ull << 46) : "memory")
"""
# Rows of 128 bytes take four instructions. Each set of four factors is copied over the one before.
GEMM = kernel(
    "const __grid_constant__ Map A, const __grid_constant__ Map B, const unsigned* scales, float* out, int bytes",
    """extern __shared__ __align__(1024) unsigned memory[];
    const unsigned a = __cvta_generic_to_shared(memory), b = a + 16384, factors = b + 8192, done = factors + 4096;
    for (int i = t; i < 256 * COUNT; i += 128) memory[6144 + i] = scales[i];
    if (t == 0) init(done, 1), expect(done, bytes), load(a, A, 0, 0, done), load(b, B, 0, 0, done);
    if (t < 32) allocate(done + 8, 64);
    FENCE;
    __syncthreads();
    const unsigned acc = memory[7170];
    wait(done, 0);
    __syncthreads();
    if (t == 0) {
      for (unsigned step = 0; step < 4; ++step) {
        const unsigned id = step * COUNT % 4, set = factors + step * COUNT / 4 * 512;
        if (id == 0) COPY("32x128b.warpx4", acc + 48, set);
        if (id == 0) COPY("32x128b.warpx4", acc + 52, set + 512 * COUNT);
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %6, 0; tcgen05.mma.cta_group::1.kind::KIND [%0], %1, %2, %3,"
            " [%4], [%5], p; }" ::"r"(acc), "l"(describe(a + 32 * step)), "l"(describe(b + 32 * step)),
            "r"(FORMATS | 5 << 17 | 1 << 27 | id << 4 | id << 29), "r"(acc + 48), "r"(acc + 52), "r"(step) : "memory");
      }
      commit(done);
    }
    wait(done, 1);
    for (int column = 0; column < 40; column += 4) {
      float4 got;
      fetch(got, acc + (t / 32 * 32 << 16) + column);
      WAIT(ld);
      *(float4*)(out + 40 * t + column) = got;
    }
    __syncthreads();
    if (t < 32) release(acc, 64);""",
    HELPERS + SMALL + COPY,
)


def gemm(kind="mxf4.block_scale", count=2, names=("e2m1", "e2m1"), exponents=True, changes=None):
    random, k, padded = np.random.default_rng(0), 128 if count == 1 else 256, count == 1
    maps, exact, scales, formats = [], [], [], exponents << 23
    for name, rows, shift, bias in zip(names, (128, N), (7, 10), (125, -125), strict=True):
        code, dtype = TYPES[name]
        bits, formats = ml_dtypes.finfo(dtype).bits, formats | (code if padded else 1) << shift
        values = (random.integers(-8, 9, (rows, k)) / 2).astype(dtype)
        # A's products with its factors are too large for a single, and B's factors bring them back.
        factors = 2.0 ** (random.integers(-2, 3, (128, 4 * count)) + bias * exponents)
        exact.append(values.astype(float) * factors[:rows].repeat(k // 4 // count, 1))
        scales.append(interleaved_scales(factors.astype(ml_dtypes.float8_e8m0fnu if exponents else TYPES["e4m3"][1])))
        array, element = aligned(packed(values, bits)), f"16u{bits}_align{16 if padded else 8}b"
        maps.append(TensorMap(array, element if bits < 8 else "u8", (k, rows), array.strides[:1], (k, rows), 128))
    source = edited(GEMM, (changes or {}) | {"KIND": kind, "COUNT": str(count), "FORMATS": str(formats)})
    out, size = np.zeros((128, N), np.float32), np.int32(sum(one.array.nbytes for one in maps))
    run(source, *maps, np.stack(scales).view(np.uint8), out, size, threads=128, shared_bytes=28688, arch="100a")
    np.testing.assert_array_equal(out, exact[0] @ exact[1].T)


@pytest.mark.parametrize(
    "arguments",
    [
        ("mxf8f6f4.block_scale", 1, ("e4m3", "e2m1")),
        ("mxf8f6f4.block_scale.scale_vec::1X", 1, ("e2m3", "e3m2")),
        ("mxf4.block_scale", 2),
        ("mxf4nvf4.block_scale.block32", 2),
        ("mxf4nvf4.block_scale.scale_vec::4X", 4),
        ("mxf4nvf4.block_scale.block16", 4, ("e2m1", "e2m1"), False),
    ],
    ids=lambda arguments: arguments[0],
)
def test_each_kind(arguments):
    gemm(*arguments)


A_COPY = 'if (id == 0) COPY("32x128b.warpx4", acc + 48, set);'
BROKEN = {
    "kind::mxf4 takes one of .scale_vec::2X, .block32": {"kind::KIND": "kind::KIND.block16"},
    "bit 23 asks for ue4m3": {"FORMATS |": "FORMATS & ~(1 << 23) |"},
    "the id of B's scale factors must be a multiple of 2, not 1": {"id << 4": "1 << 4"},
    "B is e2m1, which must be K-major": {"FORMATS |": "FORMATS | 1 << 16 |"},
    "M must be 128, not 256": {"1 << 27": "2 << 27"},
    "scale factors of B must start at lane 0, not 32": {'"r"(acc + 52)': '"r"(acc + 52 + (32 << 16))'},
    "copy to tensor memory must start at lane 0, not 32": {"acc + 48, set": "acc + 48 + (32 << 16), set"},
    "of A at tensor memory, lane 0, column 48 must be the same in all four": {
        A_COPY: 'COPY("128x128b", acc + 48, set);'
    },
    "unwritten memory in tensor memory, lane 0, column 48": {A_COPY: ""},
    "(?s)missing fence.proxy.async.*tcgen05.cp": {"FENCE;": ""},
    # No mma lies between two copies, or a copy writes what an mma writes.
    "(?s)WAW race on tensor memory.*tcgen05.cp.*tcgen05.cp": {A_COPY: A_COPY * 2},
    "(?s)WAW race on tensor memory.*tcgen05.mma.*tcgen05.cp": {
        "commit(done);": 'COPY("128x128b", acc, a); commit(done);'
    },
    "(?s)WAR race on shared.*tcgen05.cp": {"commit(done);": "memory[6144] = 0; commit(done);"},
}


@pytest.mark.parametrize("problem", BROKEN, ids=range(len(BROKEN)))
def test_a_broken_rule(problem):
    with pytest.raises(SimulationError, match=problem):
        gemm(changes=BROKEN[problem])


NUMBERED = f"{COPY} for (int i = t; i < 1024; i += 128) ((float*)memory)[i] = i; FENCE; __syncthreads();"


@pytest.mark.parametrize(
    ("shape", "quarters"),
    [("128x128b", [0, 1, 2, 3]), ("64x128b.warpx2::02_13", [0, 1, 0, 1]), ("64x128b.warpx2::01_23", [0, 0, 1, 1])],
)
def test_the_rows_that_each_quarter_gets(shape, quarters):
    got = small(f'{NUMBERED} if (t == 0) COPY("{shape}", acc, start); {FINISH}')
    np.testing.assert_array_equal(got, 4 * np.arange(128).reshape(4, 32)[quarters].ravel())


A_BY_COPY = (
    f'{COPY} if (t == 32) COPY("128x256b", acc + 8, start); __syncthreads(); if (t == 0) mma_from(acc, acc + 8, ones);'
)


def test_an_mma_follows_a_copy_that_its_thread_knows_of():
    np.testing.assert_array_equal(small(A_BY_COPY + FINISH), 16)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (A_BY_COPY.replace("__syncthreads();", ""), "RAW race|unwritten"),
        (A_BY_COPY + 'if (t == 0) COPY("128x256b", acc + 8, start);', "WAR race on tile acc"),
        (f'{COPY} {FIRST} if (t == 32) COPY("128x128b", acc + 8, start); __syncthreads();', "WAW race.*\n.*tcgen05.cp"),
    ],
    ids=["a copy that is not known", "a copy over A", "a copy that nobody commits"],
)
def test_what_is_not_in_order(body, problem):
    with pytest.raises(SimulationError, match=problem):
        small(body + FINISH)


@pytest.mark.parametrize(
    ("dtype", "size", "stride", "box", "rule"),
    [
        ("16u4_align8b", 63, 32, 32, "a multiple of 2, and is 63"),
        ("16u4_align8b", 64, 32, 16, "a multiple of 16 bytes, and is 8"),
        ("16u4_align16b", 64, 32, 128, "a multiple of 128, and is 64"),
        ("16u6_align16b", 128, 96, 64, "128 elements in a row of the box"),
        ("16u6_align16b", 128, 112, 128, "multiples of 32"),
    ],
)
def test_a_narrow_tensor_map_that_the_driver_refuses(dtype, size, stride, box, rule):
    with pytest.raises(SimulationError, match=rule):
        TensorMap(aligned(np.zeros(256, np.uint8)), dtype, (size, 2), (stride,), (box, 2))


def test_a_padded_box_starts_at_a_multiple_of_128():
    with pytest.raises(SimulationError, match="element 64 is no multiple of 128"):
        gemm("mxf8f6f4.block_scale", 1, changes={"A, 0, 0": "A, 64, 0"})

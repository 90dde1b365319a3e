"""Loads, stores, atomics and copies: their values, their counts, and the faults that are reported."""

import ml_dtypes
import numpy as np
import pytest

from tests.sim.ptx.support import kernel, lines_with, run, without
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.labels import Labels, TileLabel

LABELS = Labels([TileLabel("k", "stage", "shared", 0, 4096)])
SHARED = "extern __shared__ __align__(16) float s[]; const unsigned at = __cvta_generic_to_shared(s);\n"


def staged(body, x=None, threads=64, **options):
    """Run `body` with an input `x`, an output `y` and shared memory `s` at the address `at`."""
    x = np.arange(1024, dtype=np.float32) if x is None else x
    y, source = np.zeros(1024, np.float32), kernel("float* x, float* y", SHARED + body)
    stats = run(source, x, y, threads=threads, shared_bytes=4200, labels=LABELS, names="xy", **options)
    return y, stats, source


@pytest.mark.parametrize(("stride", "conflicts"), [(1, 0), (2, 2), (32, 31 + 15), (33, 0)])
def test_bank_conflicts_of_words(stride, conflicts):
    body = f"s[t * {stride} % 1024 + t / 32 * {int(stride == 32)}] = t;"
    _, stats, source = staged(body, threads=48 if stride == 32 else 64 if stride < 32 else 32)
    assert stats.bank_conflicts == ({lines_with(source, body)[0]: conflicts} if conflicts else {})


def test_wide_accesses_are_served_by_quarter_warps_and_counted_by_width():
    y, stats, source = staged("""((float4*)s)[t] = ((float4*)x)[t];
        ((float4*)s)[64 + 2 * t] = ((float4*)x)[t];
        __syncthreads();
        y[t] = s[255 - t] + s[0];""")
    assert stats.bank_conflicts == {lines_with(source, "2 * t")[0]: 8}
    assert stats.global_reads[lines_with(source, "s)[t]")[0]] == {16: 1024}
    assert stats.global_writes == {lines_with(source, "y[t]")[0]: {4: 256}}
    np.testing.assert_array_equal(y[:64], 255 - np.arange(64))


def test_generic_pointers_reach_each_space():
    y, _, _ = staged("""float own[2]; float* volatile places[3] = {own + 1, s + t, x + t};
        float* p = places[t % 3]; *p = 2 * t; y[t] = *(volatile float*)p + __isShared(p);""")
    np.testing.assert_array_equal(y[:64], 2 * np.arange(64) + (np.arange(64) % 3 == 1))


def test_strided_reversed_read_only_and_empty_arrays():
    x = np.arange(64, dtype=np.float32).astype(ml_dtypes.bfloat16).reshape(8, 8)[::-1, 1:5]
    x.flags.writeable = False
    y = np.zeros((8, 4), ml_dtypes.bfloat16)
    source = kernel("const short* x, short* y, int* none, long long pitch", "y[t] = x[t / 4 * pitch + t % 4];")
    run(source, x, y, np.zeros((0, 3), np.int32), np.int64(-8))
    assert (y == x).all()
    with pytest.raises(SimulationError, match=r"write of parameter 1 .* read-only"):
        run(source, y, x, np.zeros(0, np.int32), np.int64(4))


def test_a_pitch_beyond_32_bits():
    x = np.zeros((2, 2**31 + 64), np.int8)[:, :16]
    run(kernel("char* x, long long pitch", "x[t / 16 * pitch + t % 16] = t;"), x, np.int64(x.strides[0]))
    np.testing.assert_array_equal(x.ravel(), np.arange(32))


def test_neighbouring_bytes_do_not_race():
    x = np.zeros(64, np.int8)
    run(kernel("char* x", "x[2 * t + blockIdx.x] = 1 + blockIdx.x;"), x, blocks=2)
    np.testing.assert_array_equal(x, [1, 2] * 32)


def test_atomics_meet_across_threads_and_blocks():
    counter, tickets, sums, halves = np.zeros(1, "i4"), np.zeros(96, "i4"), np.zeros(4, "f4"), np.zeros(4, "f2")
    body = """tickets[32 * blockIdx.x + t] = atomicAdd(counter, 1);
        asm volatile("red.global.add.v4.f32 [%0], {%1, %1, %2, %2};" :: "l"(sums), "f"(0.5f), "f"(2.f));
        asm volatile("red.global.add.noftz.f16x2 [%0], %1;" :: "l"(halves + t % 2), "r"(0x40003C00));"""
    run(kernel("int* counter, int* tickets, float* sums, int* halves", body), counter, tickets, sums, halves, blocks=3)
    assert sorted(tickets) == list(range(96))
    assert (sums.tolist(), halves.tolist()) == ([48, 48, 192, 192], [48, 96, 48, 96])


@pytest.mark.parametrize(
    ("body", "report"),
    [
        ("s[t] = t; __syncwarp(); y[t] = s[t ^ 32];", "RAW race on tile stage"),
        ("s[t] = t; y[t] = s[t ^ 1];", "RAW race on tile stage.*write by thread 1.*read by thread 0"),
        ("s[t] = t; __syncthreads(); y[t] = s[0]; __syncwarp(); if (t == 0) s[0] = 1;", "WAR race.*read by thread 32"),
        ("s[t / 2] = t;", "WAW race on tile stage"),
        ("s[t] = t; __syncthreads(); y[t] = s[t + 1];", r"unwritten memory in tile stage \(shared, byte 256\)"),
        ("s[t + 1000] = t;", "out-of-range write.*has 4200 bytes"),
        ("y[t] = x[t - 1];", r"out-of-range read of 4 bytes at x \(global, byte -4\)"),
        ("*(float2*)(y + 2 * t + 1) = make_float2(1, 2);", "misaligned write of y"),
        ("*(float4*)(s + 4 * t + 2) = make_float4(1, 2, 3, t);", "misaligned write of tile stage.*multiple of 16"),
        ("y[t] = *(float*)(size_t)x[t];", "address 0x0, which is in no array"),
        ("atomicAdd(y, 1.f); x[t] = y[0];", "RAW race on y.*atomic update by"),
        ("x[t] = 1; __syncthreads(); y[t] = __ldg(x + (t ^ 1));", "ld.global.nc on x"),
        ("float own[4]; for (int i = 0; i < x[9]; ++i) own[i] = i; y[t] = own[t % 4];", "out-of-range write of local"),
    ],
)
def test_faults(body, report):
    with pytest.raises(SimulationError, match=f"(?s){report}") as error:
        staged(body)
    assert f"line 5: {body}" in str(error.value)


def test_blocks_are_never_ordered():
    with pytest.raises(SimulationError, match=r"(?s)RAW race on y.*of block 0.*of block 1"):
        staged(
            "if (blockIdx.x == 0) y[t] = 1; __threadfence(); __syncthreads(); if (blockIdx.x) x[t] = y[t];", blocks=2
        )


def test_the_bytes_between_rows_are_out_of_range():
    with pytest.raises(SimulationError, match=r"out-of-range read.*rows of 28 that start 32 apart"):
        staged("y[t] = x[t];", np.zeros((8, 8), np.float32)[:, :7])


def test_one_array_passed_twice_is_one_memory():
    x = np.zeros(32, np.float32)
    with pytest.raises(SimulationError, match="WAR race on parameter 0"):
        run(kernel("float* x, float* y", "y[t] = x[t ^ 1];"), x, x)


def test_lanes_may_meet_at_different_warp_barriers():
    y, _, _ = staged("if (t % 2) { s[t] = t; __syncwarp(); } else { __syncwarp(); y[t] = s[t + 1]; }")
    np.testing.assert_array_equal(y[:64:2], np.arange(1, 64, 2))


COPIES = """
for (int part = 0; part < 2; ++part) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(at + 1024 * part + 16 * t), "l"(x + 256 * part + 4 * t), "r"(t % 5 * 4) : "memory");
  asm volatile("cp.async.commit_group;");  // commit
}
asm volatile("cp.async.wait_group 1;" ::: "memory");  // wait
y[256 + t] = s[4 * t];
__syncthreads();  // barrier
for (int i = t; i < 256; i += 64) y[i] = s[i];"""


def test_asynchronous_copies_fill_with_zeros():
    y, _, _ = staged(COPIES)
    index = np.arange(256)
    np.testing.assert_array_equal(y[:256], index * (index % 4 < index // 4 % 5))


@pytest.mark.parametrize(
    "body", [*(without(COPIES, mark) for mark in ("commit", "wait", "barrier")), COPIES.replace("s[i]", "s[256 + i]")]
)
def test_an_asynchronous_copy_needs_its_group_waited_for_and_a_barrier(body):
    with pytest.raises(SimulationError, match=r"(?s)RAW race on tile stage.*a copy of thread"):
        staged(body)


def test_matrices_stored_transposed_load_back():
    y, stats, _ = staged(
        """unsigned a = ((unsigned*)x)[t], b = ((unsigned*)x)[32 + t];
        asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
                     :: "r"(at + 32 * t), "r"(a), "r"(b) : "memory");
        __syncwarp();
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                     : "=r"(a), "=r"(b) : "r"(at + 32 * t) : "memory");
        ((unsigned*)y)[t] = a, ((unsigned*)y)[32 + t] = b;""",
        np.arange(128, dtype=np.int16),
        threads=32,
    )
    np.testing.assert_array_equal(
        y.view(np.int16)[:128].reshape(2, 8, 8), np.arange(128).reshape(2, 8, 8).swapaxes(1, 2)
    )
    assert list(stats.bank_conflicts.values()) == [2, 2]


HALF_WRITTEN = """volatile float* v = s; if (t < 32) v[t] = t; __syncthreads();
    const float idle = v[64 + t];
    const float own = v[t];
    """


@pytest.mark.parametrize(
    "use",
    [
        "v[200 + t] = own + idle; if (t < 32) y[t] = own;",
        "v[200 + t] = sinf(idle); y[t] = x[t] < 32 ? own : 0;",
        "y[t] = __uint_as_float(__float_as_uint(own) & -(x[t] < 32));",
        "const float mirrored = __shfl_xor_sync(~0u, own, 31); if (t < 32) y[31 - t] = mirrored;",
        "v[200 + t] = idle / x[t] + powf(idle, own) + sin((double)idle); if (t < 32) y[t] = own;",
        "const int bits = __float_as_int(idle); y[t] = t < 32 ? own + (bits * int(x[t] > 99)) : 0;",
        "volatile int word = __float_as_int(idle) * 256 + int(x[t]); if (t < 32) y[t] = word & 255;",
        "volatile int word = __byte_perm(t, __float_as_int(idle), 0x7650); if (t < 32) y[t] = char(word);",
        """unsigned short low; asm("{ .reg .b32 both; cvt.rn.f16x2.f32 both, %1, %2; add.f16x2 both, both, both;"
        "mov.b32 {%0, _}, both; }" : "=h"(low) : "f"(idle), "f"(0.0f)); if (t < 32) y[t] = own + low;""",
        "v[64 + t] = idle; atomicExch((float*)v + 64 + t, t); if (t < 32) y[t] = v[64 + t];",
    ],
)
def test_an_unwritten_value_may_be_read_and_dropped(use):
    y, stats, _ = staged(HALF_WRITTEN + use)
    np.testing.assert_array_equal(y[:64], np.arange(64) * (np.arange(64) < 32))
    assert stats.bytes_written in (128, 256)


@pytest.mark.parametrize(
    ("use", "decided"),
    [
        ("y[t] = 0 * own;", "what this stores: st.global at line 8"),
        ("y[t] = fmaxf(own, 99);", "what this stores"),
        ("y[t] = fminf(own, -99);", "what this stores"),
        ("v[200 + t] = own; __syncthreads(); if (t == 0) atomicAdd(y, v[240]);", "what this stores"),
        ("y[t] = own == 5;", "what this stores"),
        ("y[t] = __float_as_int(own) + 1 == 12345 ? x[t] : 0;", "(what this stores|the address)"),
        ("float z = 1; while (z < own) z = z * z + x[1]; y[t] = z;", "what this stores"),
        ("volatile float z[2] = {}; if (own == 5) z[t & 1] = 1; y[t] = z[0];", "what this stores"),
        ("y[t] = __any_sync(~0u, own == 5);", "what this stores"),
        ("y[t] = __shfl_sync(~0u, x[t], own);", "what this stores"),
        ("y[t] = __reduce_max_sync(~0u, __float_as_int(own));", "what this stores"),
        (
            "if (t == 40) v[200] = 0, atomicAdd((float*)v + 200, own), y[0] = atomicAdd((float*)v + 200, 1);",
            "what this stores",
        ),
        ("if (own == 5) __syncwarp();", "what this does, or whether it runs"),
        ("if (own > 0) y[t] = 0;", "the address of this access, or whether it is made: st.global"),
        ("v[200 + t] = ((volatile float*)x)[__float_as_uint(own) & 7];", "the address of this access"),
        ("y[t] = x[__float_as_int(own) * (t >= 32)];", "the address of this access"),
        ('if (t == 40) printf("%f", own);', "what the kernel prints"),
    ],
)
def test_an_unwritten_value_that_matters_is_reported_with_its_read(use, decided):
    report = rf"unwritten memory in tile stage \(shared, byte 128\).*\n.*thread 32.*own = v\[t\];\n.*decides {decided}"
    with pytest.raises(SimulationError, match=report):
        staged(HALF_WRITTEN + use)


def test_addresses_that_are_loaded_from_memory():
    a, b = np.zeros((2, 64), np.int32)[:, :32]
    source = kernel("int** table", "table[blockIdx.x][t] += 1 + blockIdx.x;")

    def add_through(*starts):
        table = np.array([array.ctypes.data + offset for array, offset in starts], np.uint64)
        run(source, table, threads=16, blocks=len(table), reachable=[("a", a), ("b", b)])

    add_through((a, 0), (b, 64), (a, 64))
    assert (a.tolist(), b.tolist()) == ([1] * 16 + [3] * 16, [0] * 16 + [2] * 16)
    with pytest.raises(SimulationError, match=r"race on b \(global, byte 4\)"):
        add_through((a, 0), (b, 0), (b, 4))
    with pytest.raises(SimulationError, match=rf"(?s){a.ctypes.data + 128:#x}, which is in no array.*thread 15"):
        add_through((a, 68))

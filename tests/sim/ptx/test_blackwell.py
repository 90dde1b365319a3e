"""Tensor memory and tcgen05: right answers, and a report for each way of breaking their rules."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.sim.ptx.support import KERNELS, kernel, lines_with, run, without
from tests.sim.ptx.test_scalars import assemble, evaluate
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.labels import Labels, TileLabel
from tilemlir.sim.ptx import TensorMap

SOURCE = (KERNELS / "blackwell_gemm.cu").read_text()
HELPERS = SOURCE[: SOURCE.index('extern "C"')]
LABELS = Labels(
    [
        TileLabel("k", "a_tile", "shared", 0, 32768),
        TileLabel("k", "b_tile", "shared", 32768, 49152),
        TileLabel("k", "acc", "tmem", 0, 512),
    ],
    {line: f"gemm.mlir:{line + 1000}" for line in range(200)},
)


def gemm(source, m=512, k=136, blocks=1):
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((m, k), (k, 64)))
    c = np.full((m, 64), -77, np.float32)
    boxes = (a, 128), (b, 64 // blocks)
    maps = [TensorMap(x, "f16", x.shape[::-1], x.strides[:1], (64, rows), 128) for x, rows in boxes]
    options = {"blocks": blocks, "threads": 192, "shared_bytes": 49220, "labels": LABELS, "arch": "100a"}
    stats = run(source, *maps, c, np.int32(m), np.int32(k), **options)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    return stats


def test_a_warp_specialised_gemm(interleaving):
    assert gemm(SOURCE).modes == {
        *("TMA load swizzle 128", "tcgen05.ld 32x32b", "tcgen05.mma f16", "tcgen05.mma M 128"),
        *("tcgen05.mma A K-major swizzle 128", "tcgen05.mma B MN-major swizzle 128"),
    }


@pytest.mark.parametrize(
    ("mark", "problem", "tile", "line"),
    [
        ("wait for empty", "phase overrun|WAR race", "a_tile", "expect(full"),
        ("expect", "deadlock", "a_tile", "wait(full"),
        ("wait for drained", "WAR race|phase overrun|unwritten", "acc", "mma(acc"),
        ("wait for full", "unwritten|RAW race", "a_tile", "mma(acc"),
        ("commit to empty", "deadlock", "a_tile", "wait(empty"),
        ("commit to summed", "deadlock", "acc", "wait(summed"),
        ("wait for summed", "unwritten|RAW race", "acc", "fetch(part"),
        ("wait for the load", "missing tcgen05.wait::ld", "acc", "fetch(part"),
        ("arrive", "deadlock", "acc", "wait(drained"),
        ("barrier before freeing", "race|out-of-range", "acc", "release(acc"),
        ("free", "exits without freeing 128 columns", "acc", "allocate(drained"),
    ],
)
def test_a_missing_signal_is_reported_with_its_tile_and_line(mark, problem, tile, line, interleaving):
    with pytest.raises(SimulationError, match=problem) as error:
        gemm(without(SOURCE, mark))
    report = str(error.value)
    assert tile in report.split("\n")[0]
    assert any(f"line {number} (from gemm.mlir:{number + 1000})" in report for number in lines_with(SOURCE, line))


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("k + step)", "1)", "read of unwritten memory in tile acc"),
        ("(32 * warp << 16)", "0", "warp [123] reaches only lanes .* cannot start at lane 0"),
        ("mma(acc + 64", "mma(64", "out-of-range write of columns 0 to 63 .* holds 384 to 511"),
        ("mma(acc + 64", "mma(acc + (16 << 16) + 64", "with M = 128 an accumulator starts at lane 0, not 16"),
        ("t == 160", "warp == 5", "race on tile acc"),
        ("128 / 16 << 24", "96 / 16 << 24", "M must be 64 or 128, not 96"),
        ("64 / 8 << 17", "264 / 8 << 17", "N must be a multiple of 8 from 8 to 256, not 264"),
        ("= 1 << 4", "= 2 << 4", "D has the type 2"),
        ("= 1 << 4", "= 1 << 4 | 1 << 7", "A is bf16 and B is f16"),
        ("= 1 << 4", "= 1 << 4 | 1 << 23", "bit 23 must be 0"),
        ("kind::f16", "kind::tf32", r"A has the type 0, and .kind::tf32 is known for 2 \(tf32\)"),
        ("| 1ull << 46", "", "for A: bits 46 to 48 must be 1, not 0"),
        ("2ull << 61", "3ull << 61", "swizzle mode .* not 3"),
        ("2ull << 61", "1ull << 61", "32-byte atoms"),
        ("cta_group::1", "cta_group::2", "needs an even number of blocks in a cluster, not 1"),
    ],
)
def test_a_wrong_number_is_reported(old, new, problem):
    assert old in SOURCE
    with pytest.raises(SimulationError, match=problem):
        gemm(SOURCE.replace(old, new))


SMALL = """
#define FENCE asm volatile("fence.proxy.async;" ::: "memory")
#define WAIT(what) asm volatile("tcgen05.wait::" #what ".sync.aligned;" ::: "memory")
#define SHAPE(n) (1 << 4 | n / 8 << 17 | 8 << 24)
D void put(unsigned at, unsigned x) {
  asm volatile("tcgen05.st.sync.aligned.32x32b.x8.b32 [%0], {%1, %1, %1, %1, %1, %1, %1, %1};" ::"r"(at), "r"(x));
}
D void mma_from(unsigned d, unsigned a, unsigned long long b) {
  asm volatile("tcgen05.mma.cta_group::1.kind::f16 [%0], [%1], %2, %3, 0;" ::"r"(d), "r"(a), "l"(b), "r"(SHAPE(8)));
}
"""


def small(body, ending="release(acc, 32)", **options):
    """Run `body` with a matrix of `ones` and 32 columns at `acc`, and give each thread's `got.x`."""
    source = kernel(
        "float* out",
        f"""extern __shared__ __align__(1024) unsigned memory[];
        const unsigned start = __cvta_generic_to_shared(memory), done = start + 16384;
        const unsigned long long ones = describe(start);
        for (int i = t; i < 4096; i += 128) memory[i] = 0x3C003C00;
        if (t == 0) init(done, 1);
        if (t < 32) allocate(done + 8, 32);
        FENCE;
        __syncthreads();
        const unsigned acc = memory[4098], mine = acc + (t / 32 * 32 << 16);
        float4 got = {{}};
        {body};
        out[t] = got.x;
        __syncthreads();
        if (t < 32) {ending};""",
        HELPERS + SMALL,
    )
    out = np.zeros(128, np.float32)
    run(source, out, threads=128, shared_bytes=16400, labels=LABELS, arch="100a", **options)
    return out


FIRST = "if (t == 0) mma(acc, ones, ones, SHAPE(8), 0);"
FINISH = "if (t == 0) commit(done); wait(done, 0); fetch(got, mine); WAIT(ld)"
A_OF_TWOS = "put(mine + 8, 0x40004000); WAIT(st); __syncthreads(); if (t == 0) mma_from(acc, acc + 8, ones);"
SECOND_THREAD = (
    "if (t == 32) mma(acc, ones, ones, SHAPE(8), 1), commit(done); wait(done, 0); fetch(got, mine); WAIT(ld)"
)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{FIRST} if (t == 0) mma(acc, ones, ones, SHAPE(8), 1); {FINISH}", 32),
        (f"{FIRST} __syncthreads(); {SECOND_THREAD}", 32),
        (f"if (t == 0) mma(acc, ones, ones, SHAPE(8) | 1 << 13, 0); {FINISH}", -16),
        (A_OF_TWOS + FINISH, 32),
        # A commit with nothing outstanding arrives, and passes on what its thread has seen.
        (f"put(mine, 0x40400000); WAIT(st); __syncthreads(); {FINISH}", 3),
    ],
    ids=["in order", "in order between threads", "negated", "A in tensor memory", "empty commit"],
)
def test_what_the_isa_allows(body, expected):
    np.testing.assert_array_equal(small(body), expected)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (f"{FIRST} if (t == 0) mma(acc, ones, ones, SHAPE(16), 0); {FINISH}", "WAW race on tile acc"),
        (f"{FIRST} if (t == 0) mma_from(acc + 8, acc, ones); {FINISH}", "RAW race on tile acc"),
        (f"{A_OF_TWOS} if (t == 0) mma(acc + 8, ones, ones, SHAPE(8), 0); {FINISH}", "WAR race on tile acc"),
        (FIRST + SECOND_THREAD, "race on tile acc|unwritten"),
        (f"{FIRST} __syncthreads(); {FINISH.replace('t == 0', 't == 1')}", "RAW race on tile acc"),
        (A_OF_TWOS.replace("WAIT(st);", "") + FINISH, "RAW race on tile acc"),
        ("put(mine, 0); fetch(got, mine); WAIT(ld)", "RAW race on tile acc"),
        ("put(mine, 0); WAIT(st); fetch(got, mine); put(mine, 1); WAIT(ld)", "WAR race on tile acc"),
        ("fetch(got, mine + 4); WAIT(ld)", r"unwritten memory in tile acc \(tensor memory, lane 0, column 4\)"),
        ("put(mine + 28, 0)", "out-of-range write .* from tile acc"),
        (f"{FIRST} __syncthreads(); memory[t] = 0; {FINISH}", "WAR race on tile a_tile"),
        (f"memory[t] = 0; __syncthreads(); {FIRST} {FINISH}", "missing fence.proxy.async on tile a_tile"),
        (FIRST, "(?s)WAW race on tile acc.*tcgen05.mma at line.*tcgen05.dealloc at line"),
        ("if (t < 32) allocate(done + 12, 48)", "a power of two from 32 to 512 columns, not 48"),
        ("if (t < 32) allocate(done + 12, 64)", "64 columns may not follow a smaller one, of 32"),
        ("if (t < 32) allocate(done + 12, 32 << t % 2)", "must give one column count, not 32 and 64"),
        ("if (t < 32) relinquish(), allocate(done + 12, 32)", "after the block has given up its permit"),
        ("if (t < 32) allocate(done + 12, 32); if (t >= 96) relinquish()", "permit"),
        ("if (t == 0) allocate(done + 12, 32)", "(?s)deadlock.*all 32 threads of their warp"),
        ("if (t < 32) for (int i = 0; i < 16; ++i) allocate(start + 4 * i, 32)", "(?s)deadlock.*32 free columns"),
        ("if (t < 32) release(acc, 64)", "dealloc of 64 columns, where 32 were allocated"),
        ("if (t < 32) release(acc, 32)", "where no allocation starts"),
    ],
    ids=range(22),
)
def test_what_it_forbids(body, problem):
    with pytest.raises(SimulationError, match=problem):
        small(body)


RESCALE = f"""{FIRST}
    if (t == 0) commit(done);
    wait(done, 0);  // wait for the product
    asm volatile("tcgen05.fence::after_thread_sync;");  // fence the load
    fetch(got, mine);
    WAIT(ld);
    put(mine, __float_as_uint(got.x * t));
    WAIT(st);  // wait for the store
    asm volatile("tcgen05.fence::before_thread_sync;");  // fence the store
    asm volatile("bar.sync 1, 128;" ::: "memory");  // meet
    asm volatile("tcgen05.fence::after_thread_sync;");  // fence the product
    if (t == 0) mma(acc, ones, ones, SHAPE(8), 1), commit(done);
    wait(done, 1); asm volatile("tcgen05.fence::after_thread_sync;"); fetch(got, mine); WAIT(ld)"""


def test_an_accumulator_is_scaled_between_two_products(interleaving):
    np.testing.assert_array_equal(small(RESCALE, require_fences=True), 16 * np.arange(128) + 16)


@pytest.mark.parametrize("mark", ["wait for the product", "wait for the store", "meet"])
def test_scaling_an_accumulator_needs_each_wait(mark, interleaving):
    with pytest.raises(SimulationError, match=r"(race on|unwritten memory in) tile acc"):
        small(without(RESCALE, mark))


@pytest.mark.parametrize(("what", "side"), [("load", "after"), ("store", "before"), ("product", "after")])
def test_each_fence_is_needed_only_if_the_launch_asks(what, side):
    body = without(RESCALE, f"fence the {what}")
    np.testing.assert_array_equal(small(body), 16 * np.arange(128) + 16)
    with pytest.raises(SimulationError, match=f"(?s)race on tile acc.*fence::{side}_thread_sync is missing"):
        small(body, require_fences=True)


def test_a_fence_does_not_cover_a_store_that_is_waited_for_later():
    body = without(RESCALE, "wait for the store").replace("// fence the store", "WAIT(st);")
    with pytest.raises(SimulationError, match="before_thread_sync is missing"):
        small(body, require_fences=True)


def test_exit_with_an_mma_in_flight():
    with pytest.raises(SimulationError, match="exits while an mma may still write tile acc"):
        small(FIRST, ending="{}")


def test_arithmetic_on_pairs_of_singles():
    a, b, c = np.random.default_rng(0).integers(-999, 999, (3, 64)).astype(np.float32)
    pairs = [array.view(np.uint64) for array in (a, b, c)]
    for instruction, count, expected in (
        ("add", 2, a + b),
        ("sub", 2, a - b),
        ("mul", 2, a * b),
        ("fma", 3, a * b + c),
    ):
        result = assemble(f"{instruction}.rn.ftz.f32x2", np.uint64, *pairs[:count], arch="100a")
        np.testing.assert_array_equal(result.view(np.float32), expected)


@pytest.mark.parametrize("operation", ["add.rm", "sub.rz", "mul", "mul.rp.ftz", "fma.rn", "fma.rm.ftz"])
def test_a_pair_rounds_as_two_singles_do(operation):
    count = 3 if operation.startswith("fma") else 2
    values = np.random.default_rng(0).normal(size=(count, 64)).astype(np.float32)
    values[0, :4] = np.nan, np.inf, -0.0, 1e-40
    pairs = assemble(f"{operation}.f32x2", np.uint64, *values.view(np.uint64), arch="100a")
    singles = assemble(f"{operation}.f32", np.float32, *values, arch="100a")
    np.testing.assert_array_equal(pairs.view(np.float32), singles)


def test_pairs_are_packed_from_singles_in_some_threads():
    a, b = np.random.default_rng(0).integers(-99, 99, (2, 32)).astype(np.float32)
    statement = """if (t % 3) asm volatile("{ .reg .b64 x, y; mov.b64 x, {%0, %1}; mov.b64 y, {%2, %2};"
        "fma.rn.f32x2 x, x, y, x; mov.b64 {%0, %1}, x; }" : "+f"(a), "+f"(b) : "f"(2.0f)); d = 1000 * a + b"""
    expected = (1000 * a + b) * np.where(np.arange(32) % 3, 3, 1)
    np.testing.assert_array_equal(evaluate(statement, np.float32, a, b, arch="100a"), expected)


def test_extremes_of_three():
    values = np.random.default_rng(0).normal(size=(3, 32)).astype(np.float32)
    values[[0, 1, 2], [0, 1, 2]] = np.nan
    for instruction, expected in (
        ("max.f32", np.nanmax(values, 0)),
        ("max.ftz.NaN.abs.f32", abs(values).max(0)),
        ("min.NaN.f32", values.min(0)),
        ("min.abs.f32", np.nanmin(abs(values), 0)),
    ):
        np.testing.assert_array_equal(assemble(instruction, np.float32, *values, arch="100a"), expected)
    result = evaluate("d = fmaxf(fmaxf(a, b), c)", np.float32, *values, arch="100a")
    np.testing.assert_array_equal(result, np.nanmax(values, 0))


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", bfloat16)])
def test_halves_added_to_a_single(name, dtype):
    a, b, c = np.random.default_rng(0).integers(-200, 200, (3, 32)).astype(np.float32)
    halves = [array.astype(dtype).view(np.uint16) for array in (a, b)]
    np.testing.assert_array_equal(assemble(f"fma.rn.f32.{name}", np.float32, *halves, c, arch="100a"), a * b + c)
    np.testing.assert_array_equal(assemble(f"sub.f32.{name}", np.float32, halves[0], c, arch="100a"), a - c)


def test_accesses_of_32_bytes():
    body = """asm volatile("{ .reg .b32 r<8>; ld.global.v8.b32 {r0, r1, r2, r3, r4, r5, r6, r7}, [%0];"
        "st.global.v8.b32 [%0], {r7, r6, r5, r4, r3, r2, r1, r0}; }" ::"l"(data + 8 * t) : "memory");"""
    data = np.zeros(264, np.int32)
    data = data[-data.ctypes.data % 32 // 4 :][:256]
    data[:] = range(256)
    assert run(kernel("int* data", body), data, arch="100a").bytes_written == 1024
    np.testing.assert_array_equal(data, np.arange(256) ^ 7)


def test_an_mn_major_tf32_operand():
    """B[k][n] = 8 n + k, in rows of 128 bytes whose 32-byte atoms trade places. Each row of A has a single 1."""
    body = """float* b = (float*)memory + 2048;
        for (int i = t; i < 2048; i += 128) ((float*)memory)[i] = i % 8 == 5;
        if (t < 64) b[t % 8 * 32 + (t / 8 ^ t % 4 * 8)] = t;
        FENCE;
        __syncthreads();
        const unsigned long long a = start >> 4 | 1 << 16 | 16ull << 32 | 1ull << 46 | 6ull << 61;
        const unsigned long long wide = start + 8192 >> 4 | 32ull << 32 | 1ull << 46 | 1ull << 61;
        if (t == 0) asm volatile("tcgen05.mma.cta_group::1.kind::tf32 [%0], %1, %2, %3, 0;"
            ::"r"(acc), "l"(a), "l"(wide), "r"(SHAPE(8) | 2 << 7 | 2 << 10 | 1 << 16) : "memory");"""
    # A's swizzle swaps the halves of rows 4 to 7, so they pick k = 1, and the others k = 5.
    expected = 3 * 8 + np.where(np.arange(128) % 8 < 4, 5, 1)
    np.testing.assert_array_equal(small(f"{body} {FINISH}; got.x = got.w"), expected)


CLUSTER_SYNC = 'asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");'


def paired():
    """The GEMM for two blocks, with half of M each. Each loads half of B for both, and both release a stage."""
    source = SOURCE
    for old, new in {
        "void k(": "void __cluster_dims__(2) k(",
        "at >> 4": "(at & 0x3FFFF) >> 4",
        "init(empty + 8 * slot, 1)": "init(empty + 8 * slot, 2)",
        "__syncthreads();": CLUSTER_SYNC,
        "tile < M / 128": "tile < M / 256",
        "128 * tile": "128 * (2 * tile + blockIdx.x)",
        "load(b + 8192 * slot, B, 0, k, full + 8 * slot);": """asm volatile(
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
            " [%0], [%1, {0, %2}], [%3], 3;"
            :: "r"(b + 8192 * slot + 4096 * blockIdx.x), "l"(&B), "r"(k + 32 * blockIdx.x), "r"(full + 8 * slot));""",
        "commit(empty + 8 * slot);": """asm volatile(
            "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], %1;"
            :: "r"(empty + 8 * slot), "h"(short(3)));""",
    }.items():
        assert old in source
        source = source.replace(old, new)
    return source


def test_a_pair_of_blocks_reads_b_half_as_often(interleaving):
    a_bytes, b_bytes = 512 * 136 * 2, 136 * 64 * 2
    assert gemm(SOURCE).bulk_bytes_read == a_bytes + 4 * b_bytes
    assert gemm(paired(), blocks=2).bulk_bytes_read == a_bytes + 2 * b_bytes


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("short(3)", "short(1 << blockIdx.x)", "deadlock in the cluster.*b_tile"),
        (f"{CLUSTER_SYNC}  // barrier before", "__syncthreads();  //", "(?s)can exit while.*tcgen05.commit"),
    ],
    ids=["a commit to one block", "no barrier at the end"],
)
def test_a_pair_that_does_not_keep_in_step(old, new, problem, interleaving):
    with pytest.raises(SimulationError, match=problem):
        gemm(paired().replace(old, new), blocks=2)

"""SIMT vector functions on dav-3510: their values, and a faulty one for each rule."""

# Bodies are added in default arguments, so that all are known before the one build.
# ruff: noqa: B008

import ml_dtypes
import numpy as np
import pytest

from tests.sim.ascend.harness import Bodies, integers
from tilemlir.sim import ascend
from tilemlir.sim.errors import SimulationError

HELPERS = """#include "simt_api/asc_bf16.h"
#define U(tensor) (__ubuf__ float*)tensor.GetPhyAddr()
#define G(pointer) (__gm__ float*)pointer
__simt_callee__ inline float at_least(const __ubuf__ float* tile, int i, float least) { return fmaxf(tile[i], least); }
__simt_vf__ __launch_bounds__(256) inline void relu(__ubuf__ float* to, __ubuf__ float* from, int count) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) to[i] = at_least(from, i, 0);
}
template <typename T> __simt_vf__ inline void lookup(__gm__ T* out, __gm__ half* table, __gm__ int32_t* rows) {
    int i = (blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    out[i] = __float2bfloat16(rows[i] < 0 ? -1.0f : expf(static_cast<float>(table[rows[i]])));
}
__simt_vf__ inline void sum(__ubuf__ float* tile, bool synchronise) {
    for (unsigned half = blockDim.x; half; half /= 2) {
        if (threadIdx.x < half) tile[threadIdx.x] += tile[threadIdx.x + half];
        if (synchronise) asc_syncthreads();
    }
}
__simt_vf__ inline void histogram(__gm__ float* counts, __gm__ int32_t* bins, bool peek) {
    asc_atomic_add(&counts[bins[threadIdx.x]], 1.0f);
    if (peek) bins[threadIdx.x] = counts[0];
}
__simt_vf__ inline void halves(__ubuf__ float* tile, int shift) {
    __ubuf__ uint8_t* bytes = reinterpret_cast<__ubuf__ uint8_t*>(tile) + shift;
    *((__ubuf__ uint16_t*)bytes + 2 * threadIdx.x) = 0;
    ((__ubuf__ uint16_t*)bytes)[2 * threadIdx.x + 1] = 0x4000;
    tile[threadIdx.x] *= threadIdx.x;
}
__simt_vf__ inline void load(__ubuf__ float* to, __gm__ float* from) { to[threadIdx.x] = from[threadIdx.x]; }
__simt_vf__ inline void reload(__ubuf__ float* to, __gm__ volatile float* from) { to[threadIdx.x] = from[threadIdx.x]; }
__simt_vf__ inline void store(__gm__ float* to, int step) { to[threadIdx.x * step] = threadIdx.x; }
__simt_vf__ inline void diverge(unsigned thread) { if (threadIdx.x == thread) asc_syncthreads(); }
__simt_vf__ inline void barrier() { PipeBarrier<PIPE_V>(); }
__simt_vf__ inline void use(__gm__ float* out, __ubuf__ float* tile, int way) {
    int i = threadIdx.x, n = ((__ubuf__ int32_t*)tile)[i];
    float v = tile[i];
    switch (way) {
    case 0: out[i] = (n == 77) & (i < 8) ? 0 : i < 8 ? 2 * v : -1; break;
    case 1: out[i] = v; break;
    case 2: out[i] = v * 0; break;
    case 3: out[i] = n - 100 == 1234; break;
    case 4: out[i] = v == 2.5f; break;
    case 5: out[i] = n > 700 && n < 703; break;
    case 6: out[i] = n != ((__ubuf__ int32_t*)tile)[i + 16]; break;
    case 7: if (v > 1) out[i] = 1; break;
    case 8: out[2 * i + (n & 1)] = 1; break;
    case 9: if (n < 0) asc_syncthreads(); break;
    case 10: asc_atomic_max(&out[0], v); break;
    case 11: tile[i + 16] = v; asc_syncthreads(); out[i] = tile[31 - i]; break;
    case 12: switch (n) { case 4321: out[i] = 1; break; case 99: out[i] = 2; } break;
    }
}
"""
VECTOR = Bodies("__vector__", arch="dav-3510", helpers=HELPERS)
MIXED = Bodies("__mix__(1, 2)", arch="dav-3510", helpers=HELPERS)
UB = 32768
LOAD = "DataCopy(a, gx, 2048); SYNC(MTE2_V);"
HALF_JUNK = "DataCopy(a, gx, 8); SYNC(MTE2_V);"
REWRITE = "asc_vf_call<load>(dim3(8), U(a), G(x)); SYNC(V_MTE3); DataCopy(gx[8], a, 8); SYNC(MTE3_V);"


def test_a_function_is_one_instruction_of_the_vector_pipe(
    run=VECTOR.add(f"""{LOAD} Adds(a, a, 1.0f, 2048); asc_vf_call<relu>(dim3(200), U(b), U(a), 2048);
        Muls(b, b, 2.0f, 2048); SYNC(V_MTE3); DataCopy(gy, b, 2048);"""),
):
    x, y = integers(2048, np.float32), np.zeros(2048, np.float32)
    assert run(x, y, ub=UB).launches[0].count("asc_vf_call") == 1
    np.testing.assert_array_equal(y, np.maximum(x + 1, 0) * 2)


def test_threads_gather_from_global_memory(
    run=VECTOR.add("asc_vf_call<lookup<bfloat16_t>>(dim3(8, 4), (bfloat16_t*)z, (half*)x, (int32_t*)y);"),
):
    table, rows, out = integers(4, np.float16, 1), integers(96, np.int32), np.zeros(96, ml_dtypes.bfloat16)
    run(table, rows, out, blocks=3)
    np.testing.assert_array_equal(out, np.where(rows < 0, -1, np.exp(table[rows].astype(np.float32))).astype(out.dtype))


def test_barriers_order_threads(
    run=VECTOR.add(f"{LOAD} asc_vf_call<sum>(dim3(64), U(a), true); SYNC(V_MTE3); DataCopy(gy, a, 8);"),
):
    x, y = integers(2048, np.float32), np.zeros(8, np.float32)
    run(x, y, ub=UB)
    assert y[0] == x[:128].sum()


def test_atomics_may_meet(run=VECTOR.add("asc_vf_call<histogram>(dim3(100), G(x), (int32_t*)y, false);")):
    counts, bins = np.zeros(7, np.float32), integers(100, np.int32) + 3
    run(counts, bins, blocks=2)
    np.testing.assert_array_equal(counts, 2 * np.bincount(bins))


def test_a_thread_reads_what_it_wrote_in_parts(
    run=VECTOR.add("asc_vf_call<halves>(dim3(8), U(a[8]), 0); SYNC(V_MTE3); DataCopy(gx, a[8], 8);"),
):
    x = np.ones(8, np.float32)
    run(x, ub=UB)
    np.testing.assert_array_equal(x, 2 * np.arange(8))


def test_a_volatile_load_goes_around_the_cache(
    run=VECTOR.add(f"{REWRITE} asc_vf_call<reload>(dim3(8), U(b), G(x) + 8); SYNC(V_MTE3); DataCopy(gy, b, 8);"),
):
    x, y = np.arange(16, dtype=np.float32), np.zeros(8, np.float32)
    run(x, y, ub=UB)
    np.testing.assert_array_equal(y, np.arange(8))


def test_a_function_waits_in_the_queue_while_the_core_goes_on(
    run=MIXED.add("""if ASCEND_IS_AIV {
        CrossCoreWaitFlag<1, PIPE_V>(0); int count = 8; asc_vf_call<relu>(dim3(8), U(b), U(a), count); count = 0;
        DataCopy(a, gx, 8); CrossCoreSetFlag<1, PIPE_MTE2>(0);
        SYNC(V_MTE3); DataCopy(gy[8 * GetBlockIdx()], b, 8); }"""),
):
    x, y = integers(8, np.float32), np.ones((2, 8), np.float32)
    run(x, y, ub=UB)
    np.testing.assert_array_equal(y, [np.maximum(x, 0)] * 2)


def test_junk_may_be_selected_away(run=VECTOR.add(f"{HALF_JUNK} asc_vf_call<use>(dim3(16), G(y), U(a), 0);")):
    x, y = integers(8, np.float32), np.zeros(16, np.float32)
    run(x, y, ub=UB)
    np.testing.assert_array_equal(y, [*2 * x, *[-1] * 8])


def test_junk_may_be_stored_beside_good_values(
    run=VECTOR.add(f"{HALF_JUNK} asc_vf_call<relu>(dim3(4), U(b), U(a), 16); SYNC(V_MTE3); DataCopy(gy, b, 8);"),
):
    x, y = integers(8, np.float32), np.zeros(8, np.float32)
    run(x, y, ub=UB)
    np.testing.assert_array_equal(y, np.maximum(x, 0))


JUNK_USES = {
    **dict.fromkeys((1, 2, 3, 4, 5, 6, 10, 11), "reaches y"),
    **dict.fromkeys((7, 8, 12), "decides an address, or whether an access is made"),
    9: "decides how a SIMT function ends.*deadlock",
}
RULES = [
    *((f"{HALF_JUNK} asc_vf_call<use>(dim3(16), G(y), U(a), {way});",
       f"junk {effect}.*read of unwritten memory in tile a") for way, effect in JUNK_USES.items()),
    ("DataCopy(a, gx, 8); asc_vf_call<relu>(dim3(8), U(b), U(a), 8);", r"RAW race on tile a.*fmaxf\(tile\[i\]"),
    (f"{LOAD} asc_vf_call<relu>(dim3(8), U(b), U(a), 8); DataCopy(gy, b, 8);", "RAW race on tile b"),
    (f"{LOAD} DRAIN; asc_vf_call<relu>(dim3(8), U(b), U(a), 8); DataCopy(a, gy, 8);", "WAR race on tile a"),
    ("asc_vf_call<store>(dim3(8), G(x), 1); DataCopy(a, gx, 8);", "RAW race on x"),
    (f"{LOAD} asc_vf_call<sum>(dim3(64), U(a), false);", "race between threads on tile a"),
    ("asc_vf_call<store>(dim3(8), G(x), 0);", "race between threads on x.*thread 0.*thread 1"),
    ("WriteGmByPassDCache((int32_t*)y, 0); WriteGmByPassDCache((int32_t*)y + 1, 0); DRAIN;"
     "asc_vf_call<histogram>(dim3(2), G(x), (int32_t*)y, true);", "race between threads on x"),
    (f"{LOAD} asc_vf_call<relu>(dim3(8), U(b[2040]), U(a), 9);", "out-of-range access.*tile b.*bytes 8160 to 8195"),
    ("asc_vf_call<store>(dim3(3), G(x), 1024);", "out-of-range write"),
    ("asc_vf_call<store>(dim3(1), U(a), 1);", "a pointer that is to no array"),
    ("asc_vf_call<load>(dim3(1), G(y), G(x));", "out-of-range access"),
    ("asc_vf_call<halves>(dim3(1), U(a), 1);", "misaligned access of 2 bytes"),
    ("asc_vf_call<relu>(dim3(8), U(b), U(a), 8); SYNC(V_MTE3); DataCopy(gy, b, 8);",
     "junk reaches y.*read of unwritten memory in tile a.*fmaxf"),
    ("Abs(a, c, 8); asc_vf_call<use>(dim3(8), G(y), U(a), 1);", "junk reaches y.*thread 0.*tile c"),
    (f"{REWRITE} asc_vf_call<load>(dim3(8), U(b), G(x) + 8);", "missing volatile on x"),
    ("gx.SetValue(0, 1); DRAIN; asc_vf_call<load>(dim3(8), U(b), G(x));", "missing DataCacheCleanAndInvalid"),
    ("asc_vf_call<diverge>(dim3(8), 0);", "thread 0 waits at an asc_syncthreads that thread 1 does not reach"),
    ("asc_vf_call<diverge>(dim3(8), 5);", "thread 5 waits at an asc_syncthreads that thread 0 does not reach"),
    ("asc_vf_call<relu>(dim3(257), U(b), U(a), 0);", "257 threads, but its __launch_bounds__ is 256"),
    ("asc_vf_call<store>(dim3(1025), G(x), 1);", "its __launch_bounds__ is 1024"),
    ("asc_vf_call<store>(dim3(64, 64), G(x), 1);", "1 to 2048 threads, not 4096"),
    ("asc_vf_call<barrier>(dim3(1));", "a SIMT function cannot use PipeBarrier"),
    ("store(G(x), 1);", "runs only through asc_vf_call"),
    ("Duplicate(ub<float>(4), 1.0f, 8); asc_vf_call<store>(dim3(1), G(x), 1);", "uses 32800 bytes.*declares 32768"),
]  # fmt: skip
MIXED_RULES = [
    ("if ASCEND_IS_AIV { asc_vf_call<store>(dim3(8), G(x), 1); }", "WAW race on x.*vector core 0.*vector core 1"),
    ("if ASCEND_IS_AIC { asc_vf_call<store>(dim3(8), G(x), 1); }", "PIPE_V is not allowed"),
    ("if ASCEND_IS_AIV { asc_vf_call<lookup<bfloat16_t>>(dim3(1), nullptr, nullptr, nullptr); }", "no blockIdx"),
]


@pytest.mark.parametrize(
    ("run", "report"),
    [
        pytest.param(bodies.add(body), report, id=report)
        for bodies, rules in ((VECTOR, RULES), (MIXED, MIXED_RULES))
        for body, report in rules
    ],
)
def test_rule(run, report):
    with pytest.raises(SimulationError, match=f"(?s){report}"):
        run(ub=UB)


def test_the_launch_leaves_room_for_the_cache(run=VECTOR.add("asc_vf_call<store>(dim3(1), G(x), 1);")):
    run(ub=216 * 1024)
    with pytest.raises(SimulationError, match="SIMT functions leave only 221184"):
        run(ub=216 * 1024 + 32)


@pytest.mark.parametrize(
    ("function", "report"),
    [
        ("f(__gm__ float* p) { __ubuf__ float t[8]; }", "line 2: the model has no __ubuf__ variables"),
        ("f(__gm__ float* p) { auto v = p[0]; p[0] = 1; p[1] = v; }", "does not compile"),
        ("f(float* p) {}", "must be spelled with __ubuf__ or __gm__"),
    ],
)
def test_what_could_go_unchecked_does_not_build(function, report):
    source = f"""#include "simt_api/asc_simt.h"
        __simt_vf__ inline void {function}
        void run(float* p) {{ asc_vf_call<f>(dim3(1), p); }}"""
    with pytest.raises(SimulationError, match=report):
        ascend.call(source, "run", [None], arch="dav-3510")

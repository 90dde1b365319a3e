"""Clusters: their launch, their barrier, a peer's shared memory, remote arrivals and multicasts."""

import numpy as np
import pytest

from tests.sim.ptx.support import compile_cuda, kernel, lines_with, run, without
from tests.sim.ptx.test_memory import LABELS, SHARED
from tests.sim.ptx.test_signals import PRELUDE
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.ptx import TensorMap, launch

HELPERS = r"""
struct alignas(64) Map { char bytes[128]; };
#define SPECIAL(name) [] { unsigned v; asm("mov.u32 %0, %%" name ";" : "=r"(v)); return v; }()
#define RAW(text) asm volatile(text ::: "memory")
#define SYNC RAW("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;")
#define RELAXED_SYNC RAW("barrier.cluster.arrive.relaxed; barrier.cluster.wait.acquire;")
#define EXPECT(bar, bytes) ASM("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], %1;", "r"(bar), "r"(bytes))
#define COPY "cp.async.bulk.shared::cluster."
#define COMPLETES ".mbarrier::complete_tx::bytes"
__device__ unsigned in(unsigned rank, unsigned at) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(at) : "r"(rank));
  return at;
}
__device__ float* in(unsigned rank, float* at) { return (float*)__cluster_map_shared_rank(at, rank); }
"""
START = f"""{SHARED}{PRELUDE}
const unsigned rank = SPECIAL("cluster_ctarank"), size = SPECIAL("cluster_nctarank"), next = (rank + 1) % size;
float* out = y + 256 * blockIdx.x;
"""
X = np.arange(1024, dtype=np.float32)


def source_of(body):
    return kernel("const __grid_constant__ Map map, float* x, float* y", START + body, HELPERS)


def clustered(body, size=2, clusters=1, **options):
    """Run `body` with `x`, also as a `map` of rows of 32. Gives each block's `out`, and the counts."""
    x, y = X.copy(), np.zeros((size * clusters, 256), np.float32)
    params = TensorMap(x, "f32", (32, 32), (128,), (32, 1)), x, y
    options |= {"blocks": len(y), "cluster": (size, 1, 1), "labels": LABELS, "names": "xxy"}
    return y, run(source_of(body), *params, threads=64, shared_bytes=4200, **options)


def report(body, **options):
    with pytest.raises(SimulationError) as error:
        clustered(body, **options)
    return str(error.value)


def assert_reports(body, pattern, **options):
    with pytest.raises(SimulationError, match=f"(?s){pattern}"):
        clustered(body, **options)


REGISTERS = ["ctaid", "clusterid", "nclusterid", "cluster_ctaid", "cluster_nctaid"]
PLACES = kernel(
    "int* y",
    "y += 17 * (blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z));"
    + "".join(f'*y++ = SPECIAL("{name}.{axis}");' for name in REGISTERS for axis in "xyz")
    + '*y++ = SPECIAL("cluster_ctarank"); *y = SPECIAL("cluster_nctarank");',
    HELPERS,
)


def places(attribute, grid, cluster=None):
    y, text = np.zeros((*grid[::-1], 17), np.int32), compile_cuda(PLACES.replace("void k", f"void {attribute} k"))
    launch(text, "k", grid=grid, block=(1, 1, 1), shared_bytes=0, params=[y], cluster=cluster)
    return y


@pytest.mark.parametrize(
    ("attribute", "given", "shape"),
    [("__cluster_dims__(2, 3)", None, (2, 3, 1)), ("", (2, 1, 2), (2, 1, 2)), ("", None, (1, 1, 1))],
)
def test_a_block_knows_its_place(attribute, given, shape):
    grid = (4, 6, 2)
    y = places(attribute, grid, given)
    for block in np.ndindex(grid):
        outer, inner = np.divmod(block, shape)
        rank = np.ravel_multi_index(inner, shape, order="F")
        expected = [*block, *outer, *np.floor_divide(grid, shape), *inner, *shape, rank, np.prod(shape)]
        assert y[block[::-1]].tolist() == expected


@pytest.mark.parametrize(
    ("attribute", "given", "problem"),
    [
        ("__cluster_dims__(2, 3)", (2, 1, 1), r"built for clusters of \(2, 3, 1\), not \(2, 1, 1\)"),
        ("__cluster_dims__(3)", None, r"grid \(4, 6, 2\) is not a whole number of clusters of \(3, 1, 1\)"),
        ("__cluster_dims__()", None, "must be launched with a cluster shape"),
        ("__launch_bounds__(1, 1, 2)", (4, 1, 1), "1 to 2 blocks"),
        ("", (4, 3, 1), "1 to 8 blocks"),
        ("", (0, 1, 1), "1 to 8 blocks"),
    ],
)
def test_a_cluster_that_the_driver_would_refuse(attribute, given, problem):
    with pytest.raises(SimulationError, match=problem):
        places(attribute, (4, 6, 2), given)


def exchange(statement):
    return f"""for (int i = t; i < 256; i += 64) s[i] = 1000 * blockIdx.x + i;
    SYNC;  // before
    {statement};
    SYNC;  // after
    out[128 + t] = s[t];"""


PULL = exchange("out[t] = in(next, s)[t]")
PUSH = exchange('ASM("st.shared::cluster.v2.f32 [%0], {%1, %1};", "r"(in(next, at + 8 * t)), "f"(1.f * rank))')


@pytest.mark.usefixtures("interleaving")
@pytest.mark.parametrize("size", [1, 2, 8])
def test_loads_and_stores_reach_a_peer(size):
    blocks = np.arange(2 * size).reshape(2, size)
    expected = 1000 * np.roll(blocks, -1, 1).reshape(-1, 1) + np.arange(64)
    np.testing.assert_array_equal(clustered(PULL, size, 2)[0][:, :64], expected)
    np.testing.assert_array_equal(clustered(PUSH, size)[0][:, 128:192].T, [np.roll(range(size), 1)] * 64)


def test_each_lane_may_name_another_block():
    y, _ = clustered(
        exchange("""float4 v;
        asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "r"(in(t % 4, at + 16 * t)));
        float* anywhere = t % 5 == 4 ? x : in(t % 5, s);
        out[t] = v.w, out[64 + t] = anywhere[t];
        out[192 + t] = t % 5 == 4 ? -1.f : __cluster_query_shared_rank(anywhere) + 10 * __isShared(anywhere)"""),
        4,
    )
    t = np.arange(64)
    np.testing.assert_array_equal(y[1, :64], 1000 * (t % 4) + 4 * t + 3)
    np.testing.assert_array_equal(y[1, 64:128], 1000 * (t % 5 % 4) + t)
    np.testing.assert_array_equal(y[1, 192:], np.array([0, 11, 2, 3, -1])[t % 5])


def test_atomics_of_all_blocks_meet_in_one():
    add = 'atomicAdd(in(0, s), 1); ASM("red.shared::cluster.add.f32 [%0], %1;", "r"(in(1, at + 4)), "f"(2.f))'
    y, _ = clustered(exchange(add), 4)
    assert (y[0, 128], y[1, 129]) == (256, 1001 + 512)


def test_a_race_on_a_peer_names_blocks_tile_and_lines():
    body = without(PUSH, "after") + "SYNC;"
    headline, *accesses = report(body).split("\n")
    assert "race on tile stage (shared memory of block " in headline
    lines = [lines_with(source_of(body), text)[0] for text in ("st.shared::cluster.v2", "out[128")]
    assert all(any(f"at line {line}:" in access for access in accesses) for line in lines)
    assert {"0", "1"} == {access.split(" of block ")[1][0] for access in accesses}


@pytest.mark.usefixtures("interleaving")
@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (without(PULL, "before"), r"tile stage .* before block \d is known to have started"),
        (without(PULL, "after"), r"block \d can exit while tile stage .* still in use.*by thread 0 of block"),
        (PULL.replace("SYNC;  // after", "RELAXED_SYNC;"), "can exit while tile stage"),
        (PULL.replace("SYNC;  // before", "RELAXED_SYNC;"), "RAW race on tile stage"),
        (PULL.replace("SYNC;  // before", "__threadfence_block(); RELAXED_SYNC;"), "RAW race on tile stage"),
        (PULL.replace("in(next, s)", "in(2, s)"), "block of rank 2, and the cluster has 2"),
        (PULL.replace("in(next, s)", "in(next, x)"), "out-of-range shared address"),
        (PULL.replace("s)[t]", "s)[2000]"), r"out-of-range read .* shared memory of block \d, byte 8000"),
        (PUSH.replace("st.shared::cluster", "st.shared"), "must be in the block's own shared memory"),
        (PUSH.replace("8 * t", "8 * t + 4"), "misaligned write of tile stage"),
        (PUSH.replace("in(next, at", "in(0, at"), "WAW race on tile stage"),
        ("SYNC; y[t] = rank;", "WAW race on y.*block [01].*block [01]"),
        ('RAW("barrier.cluster.arrive; barrier.cluster.arrive;");', "second arrival"),
        ('RAW("barrier.cluster.wait;");', "deadlock in the cluster of block 0, block 1.*lacks the arrival"),
        (
            "if (t == 0) INIT(full, 1); __syncthreads(); if (rank && t > 31) WAIT(full, 0); SYNC;",
            "deadlock.*lacks the arrival of threads 32-63 of block 1.*threads 32-63 of block 1.*lacks 1 of 1",
        ),
    ],
    ids=range(15),
)
def test_faults_between_peers(body, problem):
    assert_reports(body, problem)


def test_a_fence_makes_a_relaxed_arrival_release():
    y, _ = clustered(PULL.replace("SYNC;", 'RAW("fence.acq_rel.cluster;"); RELAXED_SYNC;'))
    assert y[0, 5] == 1005


def test_the_barrier_orders_global_memory_within_a_cluster_only():
    body = "out[t] = 1 + blockIdx.x; if (t > 31) return; SYNC; out[64 + t] = y[256 * (blockIdx.x ^ 1) + t];"
    assert clustered(body, 2, 2)[0][:, 64].tolist() == [2, 1, 4, 3]
    assert_reports(body, "race on y", size=1, clusters=2)


def test_work_between_arrival_and_wait_is_not_released():
    late = 'RAW("barrier.cluster.arrive;"); s[t] = 1; RAW("barrier.cluster.wait;"); out[t] = in(next, s)[t]; SYNC;'
    assert_reports(late, "RAW race|unwritten")


RING = """
if (t == 0) {
  INIT(full, 1);
  INIT(empty, size);
  RAW("fence.mbarrier_init.release.cluster;");  // init fence
}
RELAXED_SYNC;  // start
for (int i = 0; i < 3; ++i)
  if (t == 0) {
    WAIT(empty, i & 1 ^ 1);  // wait for empty
    EXPECT(full, 128 * size);
    ASM("cp.async.bulk.tensor.2d.shared::cluster.global" COMPLETES ".multicast::cluster"
        " [%0], [%1, {0, %2}], [%3], %4;",
        "r"(at + 128 * rank), "l"(&map), "r"(i * size + rank), "r"(full), "h"(short((1 << size) - 1)));
  } else if (t >= 32) {
    WAIT(full, i & 1);  // wait for full
    for (int row = 0; row < size; ++row) out[32 * i + t - 32] += s[32 * row + t - 32];
    __syncwarp();
    if (t - 32 < size) ASM("mbarrier.arrive.shared::cluster.b64 _, [%0];", "r"(in(t - 32, empty)));  // release
  }
if (t == 0) WAIT(empty, 0);  // tail
"""
"""Each block loads one row of a stage for all, and every block releases the stage to every other."""


@pytest.mark.usefixtures("interleaving")
@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_multicast_ring_reads_each_row_once(size):
    y, stats = clustered(RING, size, 2)
    sums = X[: 96 * size].reshape(3, size, 32).sum(1).ravel()
    np.testing.assert_array_equal(y[:, :96], [sums] * 2 * size)
    assert stats.bulk_bytes_read == 2 * 3 * 128 * size
    assert stats.global_reads[lines_with(source_of(RING), "cp.async.bulk.tensor")[0]] == {128: stats.bulk_bytes_read}


def test_a_ring_may_start_with_a_release_and_end_with_a_barrier():
    body = without(RING, "init fence").replace("RELAXED_SYNC", "SYNC").replace("if (t == 0) WAIT(empty, 0)", "SYNC")
    np.testing.assert_array_equal(clustered(body)[0], clustered(RING)[0])


LOCAL_RELEASE = RING.replace("INIT(empty, size)", "INIT(empty, 1)").replace("t - 32 < size", "t - 32 == rank")


@pytest.mark.usefixtures("interleaving")
@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (without(RING, "init fence"), "not ordered after the initialisation"),
        (RING.replace("RELAXED_SYNC", "__syncthreads()"), "known to have started"),
        (
            RING.replace("RELAXED_SYNC", "__syncthreads()").replace("if (t == 0) {\n  INIT", "SYNC; if (!t) { INIT"),
            "(not ordered after the initialisation of the|uninitialised) mbarrier at shared memory of block",
        ),
        (without(RING, "wait for empty"), "phase overrun|race on tile stage"),
        (without(RING, "release"), "deadlock in the cluster.*tile stage"),
        (without(RING, "tail"), r"block \d can exit while.*mbarrier.arrive"),
        (RING.replace("if (t == 0) WAIT(empty, 0)", "RELAXED_SYNC"), "can exit while"),
        (LOCAL_RELEASE, "race on tile stage.*sent by block"),
        (RING.replace("128 * size", "128"), "phase overrun|unwritten memory in tile stage"),
        (RING.replace("128 * rank", "0"), "WAW race on tile stage"),
        (RING.replace("(1 << size) - 1", "7"), "mask 0b111 must name some of the cluster's 2 blocks"),
        (RING.replace("WAIT(full,", "WAIT(in(next, full),"), "must be in the block's own shared memory"),
        (RING.replace('"r"(full), "h"', '"r"(in(next, full)), "h"'), "must signal an mbarrier there"),
    ],
    ids=range(13),
)
def test_a_broken_multicast_ring(body, problem):
    assert_reports(body, problem)


def one_way(script):
    """Block 0 sends rows to block 1 alone, each into a place of its own."""
    return f"""#define SEND(i) ASM(COPY "global" COMPLETES ".multicast::cluster [%0], [%1], 128, [%2], 2;", \\
                            "r"(at + 128 * i), "l"(x + 32 * i), "r"(full))
    if (t == 0) INIT(full, 1);
    SYNC;
    {script}"""


TWO_PHASES = one_way("""if (!rank && !t) SEND(0);
    if (rank && !t) { EXPECT(full, 128); WAIT(full, 0); }
    SYNC;  // between
    if (!rank && !t) SEND(1);
    if (rank && !t) { EXPECT(full, 128); WAIT(full, 1); out[0] = s[3] + s[35]; }""")


@pytest.mark.usefixtures("interleaving")
def test_bytes_may_come_before_their_expectation_but_not_before_their_phase():
    assert clustered(TWO_PHASES)[0][1, 0] == 38
    assert_reports(without(TWO_PHASES, "between"), "deadlock.*not expected|phase overrun")
    assert clustered(TWO_PHASES.replace("SYNC;  // between", "RELAXED_SYNC;"))[0][1, 0] == 38


def test_bytes_that_reach_the_right_phase_only_by_luck():
    # Block 0 gives way to block 1 at a barrier, where block 1 has arrived before it ends phase 0.
    body = TWO_PHASES.replace("SEND(0);", 'SEND(0); RAW("barrier.cluster.arrive;");')
    body = body.replace("SYNC;  // between", 'RAW("barrier.cluster.wait;");')
    assert_reports(
        body, "phase overrun.*tile stage.*a copy that completes in phase 1 is not ordered after a wait for phase 0"
    )


@pytest.mark.usefixtures("interleaving")
def test_a_block_must_wait_for_what_is_sent_to_it():
    assert_reports(one_way("if (!rank && !t) SEND(0); SYNC;"), "exits while a copy may be in flight")
    assert_reports(one_way("if (!rank && !t) SEND(0);"), "block 1 can exit while|exits while a copy")


def hand_over(arrive, wait):
    return f"""if (t == 0) INIT(full, 64);
    SYNC;
    in(next, s)[t] = rank + 1;
    ASM("mbarrier.arrive{arrive}.shared::cluster.b64 _, [%0];", "r"(in(next, full)));
    ASM("{{ .reg .pred p; L: mbarrier.try_wait.parity{wait}.shared.b64 p, [%0], 0; @!p bra L; }}", "r"(full));
    out[t] = s[63 - t];"""


def test_stores_pass_between_blocks_only_at_cluster_scope():
    assert clustered(hand_over(".release.cluster", ".acquire.cluster"))[0][:, 0].tolist() == [2, 1]
    for scopes in (("", ".acquire.cluster"), (".release.cluster", "")):
        assert_reports(hand_over(*scopes), "RAW race on tile stage.*only if arrival and wait are .cluster")


SEND = """s[t] = 100 * rank + t;
RAW("fence.proxy.async.shared::cta;");  // fence
if (t == 0) INIT(full, 1);
SYNC;
if (t == 0) {
  EXPECT(in(next, full), 256);
  ASM(COPY "shared::cta" COMPLETES " [%0], [%1], 256, [%2];", "r"(in(next, at + 256)), "r"(at), "r"(in(next, full)));
}
WAIT(full, 0);
out[t] = s[64 + t];
SYNC;  // end
s[t] = 0;  // reuse"""


@pytest.mark.usefixtures("interleaving")
def test_a_bulk_copy_from_block_to_block():
    y, stats = clustered(SEND, 4)
    np.testing.assert_array_equal(y[:, :64], np.add.outer([300, 0, 100, 200], range(64)))
    assert stats.bytes_read == stats.bulk_bytes_read == 0
    assert_reports(without(SEND, "fence"), "missing fence.proxy.async on tile stage")
    assert_reports(without(SEND, "end"), "WAR race on tile stage")
    assert_reports(without(without(SEND, "end"), "reuse"), "can exit while tile stage")
    assert_reports(SEND, "must go to another block", size=1)


def test_a_proxy_fence_covers_a_peer_only_for_the_cluster():
    body = """SYNC; in(next, s)[t] = 5; WRITER; SYNC; OWNER; __syncthreads();
    if (!t) ASM("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;", "l"(out), "r"(at));
    RAW("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");"""

    def fenced(by, space):
        return body.replace(by, f'RAW("fence.proxy.async.shared::{space};")').replace("WRITER", "").replace("OWNER", "")

    for right in (fenced("WRITER", "cluster"), fenced("OWNER", "cta")):
        assert (clustered(right)[0][:, :64] == 5).all()
    assert_reports(fenced("WRITER", "cta"), "missing fence.proxy.async on tile stage")


def test_an_mbarrier_is_not_invalidated_under_a_peer():
    body = """if (t == 0) INIT(full, 2);
    SYNC;
    if (!rank && !t) ASM("mbarrier.arrive.shared::cluster.b64 _, [%0];", "r"(in(1, full)));
    SYNC;  // before invalidating
    if (t == 0) ASM("mbarrier.inval.shared.b64 [%0];", "r"(full));
    SYNC;
    out[t] = 1;"""
    assert clustered(body)[0][1, 0] == 1
    assert_reports(body.replace("SYNC;  // before", "RELAXED_SYNC;  //"), "invalidated before a peer's signal")

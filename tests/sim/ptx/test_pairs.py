"""Two blocks that multiply as a pair: the right answer, and a report for each way of falling out of step."""

import numpy as np
import pytest

from tests.sim.ptx.support import run, without
from tests.sim.ptx.test_blackwell import CLUSTER_SYNC, LABELS, SMALL, SOURCE
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.ptx import TensorMap


def edited(source, changes):
    for old, new in changes.items():
        assert old in source
        source = source.replace(old, new)
    return source


# The GEMM in tiles of 256x64. Each block loads half of A and of a transposed B, and the even one multiplies.
PAIRED = edited(
    SOURCE,
    {
        "cta_group::1": "cta_group::2",
        "void k(": "void __cluster_dims__(2) k(",
        "at >> 4": "(at & 0x3FFFF) >> 4",
        "tensor.2d": "tensor.2d.cta_group::2",
        '"r"(full) :': '"r"(full & ~(1 << 24)) :',
        'arrive.shared.b64 _, [%0];" ::"r"(at)': 'arrive.shared::cluster.b64 _, [%0];" ::"r"(at & ~(1 << 24))',
        'shared::cluster.b64 [%0];" ::"r"(at)': 'shared::cluster.multicast::cluster.b64 [%0], 3;" ::"r"(at)',
        "1 << 16 | 64 / 8 << 17 | 128 / 16": "64 / 8 << 17 | 256 / 16",
        "slot, 128)": "slot, 256)",
        "  if (warp == 5) allocate": f"{CLUSTER_SYNC}  // barrier before allocating\n  if (warp == 5) allocate",
        "__syncthreads();  //": f"{CLUSTER_SYNC}  //",
        "tile < M / 128": "tile < M / 256",
        "128 * tile": "128 * (2 * tile + blockIdx.x)",
        "expect(full + 8 * slot, 24576)": "if (blockIdx.x == 0) expect(full + 8 * slot, 40960)",
        "B, 0, k,": "B, k, 32 * blockIdx.x,",
        "2048 * step": "32 * step",
        "t == 160": "t == 160 && blockIdx.x == 0",
    },
)


def gemm(source, **options):
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, (rows, 136)).astype(np.float16) for rows in (768, 64))
    c = np.zeros((768, 64), np.float32)
    maps = [TensorMap(x, "f16", x.shape[::-1], x.strides[:1], (64, rows), 128) for x, rows in ((a, 128), (b, 32))]
    options |= {"blocks": 2, "threads": 192, "shared_bytes": 49220, "labels": LABELS, "arch": "100a"}
    run(source, *maps, c, np.int32(768), np.int32(136), **options)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


def test_a_gemm_in_a_pair(interleaving):
    gemm(PAIRED, require_fences=True)


@pytest.mark.parametrize(
    ("mark", "problem"),
    [
        ("barrier before allocating", "tcgen05.alloc before the other block of the pair is known to have started"),
        ("wait for empty", "phase overrun|race on tile a_tile"),
        ("wait for drained", "WAR race|phase overrun"),
        ("barrier before freeing", "race on tile acc|out-of-range|can exit"),
    ],
)
def test_a_missing_signal(mark, problem):
    with pytest.raises(SimulationError, match=problem):
        gemm(without(PAIRED, mark))


ODD = "blockIdx.x == 1"
BROKEN = {
    "tcgen05 instructions of a kernel must have one .cta_group": {"permit.cta_group::2": "permit.cta_group::1"},
    "(?s)deadlock.*warp 5 of block 1 to run tcgen05.alloc too": {"(warp == 5) alloc": "(warp == 5 - blockIdx.x) alloc"},
    "one address and one count": {"drained + 16, 128)": "drained + 16, 128 << blockIdx.x)"},
    "(?s)deadlock.*to run tcgen05.dealloc too": {"(warp == 5) release": f"(warp == 5 && {ODD}) release"},
    "M must be 128 or 256, not 64": {"256 / 16": "64 / 16"},
    "N must be a multiple of 16 from 16 to 256, not 56": {"64 / 8 << 17": "56 / 8 << 17"},
    "into block 1 must signal an mbarrier there": {"tensor.2d.cta_group::2": "tensor.2d"},
    "(?s)deadlock.*block 1": {"[%0], 3;": "[%0], 1;"},
    # The even block waits for its own bytes alone, or for its own warps alone.
    "(race on|unwritten memory in) tile a_tile .shared memory of block 1": {
        "full & ~(1 << 24)": "full",
        "40960": "20480",
    },
    "WAR race on tile acc .tensor memory of block 1": {
        "slot, 256)": "slot, 128)",
        "arrive(drained": "if (blockIdx.x == 0) arrive(drained",
    },
    "(?s)WAR race on tile acc .tensor memory of block 0.*both blocks of a pair must wait.*of block 1": {
        f"{CLUSTER_SYNC}  // barrier before freeing": "if (t == 160 && !blockIdx.x) wait(drained, 1); __syncthreads();"
    },
}


@pytest.mark.parametrize("problem", BROKEN, ids=range(len(BROKEN)))
def test_a_broken_rule(problem):
    with pytest.raises(SimulationError, match=problem):
        gemm(edited(PAIRED, BROKEN[problem]))


def test_the_fences_count_between_blocks():
    fence = 'asm volatile("tcgen05.fence::before_thread_sync'
    with pytest.raises(SimulationError, match=r"(?s)tensor memory of block 1.*before_thread_sync is missing"):
        gemm(edited(PAIRED, {fence: f"if (blockIdx.x == 0) {fence}"}), require_fences=True)


# Each block fills its matrix with its rank + 1. The odd one tells the even one by an arrival of the default scope.
WRITTEN_BY_THREADS = f"""{PAIRED[: PAIRED.index('extern "C"')]}{SMALL.replace("group::1", "group::2")}
extern "C" __global__ void __cluster_dims__(2) k(float* out) {{
  extern __shared__ __align__(1024) unsigned memory[];
  const unsigned t = threadIdx.x, start = __cvta_generic_to_shared(memory), full = start + 16384, done = full + 8;
  if (t == 0) init(full, 256), init(done, 1);
  {CLUSTER_SYNC}
  if (t < 32) allocate(done + 8, 32);
  __syncthreads();
  const unsigned acc = memory[4100];
  for (int i = t; i < 4096; i += 128) memory[i] = blockIdx.x ? 0x40004000 : 0x3C003C00;
  FENCE;
  arrive(full);
  if (t == 0 && blockIdx.x == 0) wait(full, 0), mma(acc, describe(start), describe(start), SHAPE(16), 0), commit(done);
  wait(done, 0);
  memory[127 - t] = 0;
  float4 got;
  fetch(got, acc + (t / 32 * 32 << 16));
  WAIT(ld);
  out[128 * blockIdx.x + t] = got.x;
  {CLUSTER_SYNC}
  if (t < 32) release(acc, 32);
}}"""


def written_by_threads(source):
    out = np.zeros((2, 2, 64), np.float32)
    run(source, out, threads=128, blocks=2, shared_bytes=16404, arch="100a")
    return out


def test_operands_that_threads_write_and_128_rows(interleaving):
    """The lower lanes get the even block's half of B, and the upper ones the odd block's."""
    assert (written_by_threads(WRITTEN_BY_THREADS) == np.array([[16, 32], [32, 64]])[..., None]).all()


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"FENCE;": "if (blockIdx.x == 0) FENCE;"}, "missing fence.proxy.async on shared memory of block 1"),
        ({"wait(done, 0);": "if (blockIdx.x == 0) wait(done, 0);"}, "race on shared memory of block 1"),
        ({"blockIdx.x == 0) wait(full, 0),": f"{ODD})"}, "does not model work that the odd block"),
    ],
)
def test_what_the_odd_block_must_do(changes, problem):
    with pytest.raises(SimulationError, match=problem):
        written_by_threads(edited(WRITTEN_BY_THREADS, changes))

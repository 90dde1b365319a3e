"""An unwritten row of a matrix poisons that row of a product and no other, whichever instructions carry it."""

import numpy as np
import pytest

from tests.sim.ptx.support import kernel, run
from tests.sim.ptx.test_blackwell import HELPERS, SMALL
from tilemlir.sim.errors import SimulationError

# Row 5 of A, in rows of 128 bytes, is never written. Each program leaves an element of row `row` in `got`.
START = """extern __shared__ __align__(1024) unsigned memory[];
    const unsigned a = __cvta_generic_to_shared(memory), b = a + 16384, done = b + 1024;
    for (int i = t; i < 4352; i += 128) if (i / 32 != 5) memory[i] = i < 4096 ? 0x3C003C00 : B;
    if (t == 0) init(done, 1);
    FENCE;
    __syncthreads();
    float got, rest[3];
    int row = t / 32 * 16 + t % 32 / 4;"""
MMA_SYNC = """unsigned r[4];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(a + (t / 32 * 16 + t % 16) * 128) : "memory");
    asm volatile("{ .reg .b32 z; mov.b32 z, 0; mma.sync.aligned.SHAPES {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %8},"
        "{z, z, z, z}; }" : "=f"(got), "=f"(rest[0]), "=f"(rest[1]), "=f"(rest[2])
        : "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]), "r"(memory[4096]));"""
WGMMA = """asm volatile("{ wgmma.fence.sync.aligned;"
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3},"
        "%4, %5, 0, 1, 1, 0, 0; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }"
        : "=f"(got), "=f"(rest[0]), "=f"(rest[1]), "=f"(rest[2])
        : "l"(a >> 4 | 64ull << 32 | 1ull << 62), "l"(b >> 4 | 1ull << 62) : "memory");"""
TCGEN05 = """if (t < 32) allocate(done + 8, 32);
    __syncthreads();
    const unsigned acc = memory[4354];
    if (t == 0) { PRODUCT; commit(done); }
    wait(done, 0);
    float4 four;
    fetch(four, acc + (t / 32 * 32 << 16));
    WAIT(ld);
    got = four.x, row = t;
    __syncthreads();
    if (t < 32) release(acc, 32);"""
BY_COPY = """asm volatile("tcgen05.cp.cta_group::1.128x256b [%0], %1;" ::"r"(acc + 8), "l"(describe(a)));
    mma_from(acc, acc + 8, describe(b))"""
PROGRAMS = {
    "mma.sync": MMA_SYNC.replace("SHAPES", "m16n8k16.row.col.f32.f16.f16.f32"),
    "wgmma": WGMMA,
    "tcgen05.mma": TCGEN05.replace("PRODUCT", "mma(acc, describe(a), describe(b), SHAPE(8), 0)"),
    "tcgen05.cp": TCGEN05.replace("PRODUCT", BY_COPY),
}
# The result leaves by a bulk store.
END = """__syncthreads();
    ((float*)memory)[t] = row == DROPPED ? 16 : got;
    FENCE;
    __syncthreads();
    if (t == 0) asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512; cp.async.bulk.commit_group;"
        "cp.async.bulk.wait_group 0;" ::"l"(out + 128 * blockIdx.x), "r"(a) : "memory");"""


def product(program, dropped, b=0x3C003C00):
    source = kernel("float* out, int DROPPED, unsigned B", START + program + END, HELPERS + SMALL)
    out = np.zeros((3, 128), np.float32)
    run(source, out, np.int32(dropped), np.uint32(b), threads=128, blocks=3, shared_bytes=17424, arch="100a")
    return out


@pytest.mark.parametrize("name", PROGRAMS)
def test_only_the_unwritten_row_matters(name):
    np.testing.assert_array_equal(product(PROGRAMS[name], 5), 16)
    with pytest.raises(
        SimulationError, match=r"(?s)unwritten memory in shared, byte (640|720).*decides what this stores: cp"
    ):
        product(PROGRAMS[name], 4)


def test_zero_times_poison_is_zero_for_integers_alone():
    integers = MMA_SYNC.replace("SHAPES", "m16n8k32.row.col.s32.s8.s8.s32")
    assert not product(integers, -1, b=0).any()
    for program, b in ((integers, 1), (PROGRAMS["mma.sync"], 0)):
        with pytest.raises(SimulationError, match="unwritten"):
            product(program, -1, b)

"""A warp-specialised GEMM gives the right answer, and each way of breaking its synchronisation is reported."""

import numpy as np
import pytest

from tests.sim.ptx.support import KERNELS, kernel, lines_with, run, without
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.labels import Labels, TileLabel
from tilemlir.sim.ptx import TensorMap


def accumulators(name):
    return ", ".join(f'"+f"({name}[{index}])' for index in range(128))


SOURCE = (
    (KERNELS / "hopper_gemm.cu")
    .read_text()
    .replace("PLACES", ", ".join(f"%{index}" for index in range(128)))
    .replace("REGISTERS", accumulators("d"), 1)
    .replace("REGISTERS", accumulators("acc"))
)
LABELS = Labels(
    [
        TileLabel("k", "a_tile", "shared", 0, 49152),
        TileLabel("k", "b_tile", "shared", 49152, 147456),
        TileLabel("k", "c_tile", "shared", 147456, 163840),
        TileLabel("k", "acc", "fragment", lines=frozenset(lines_with(SOURCE, "acc"))),
    ],
    {line: f"gemm.mlir:{line + 1000}" for line in range(200)},
)


def gemm(source, m, n, k, blocks=1):
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((m, k), (k, n)))
    c = np.full((m, n), -77, np.float16)
    maps = [
        TensorMap(array, "f16", array.shape[::-1], array.strides[:1], (64, rows), 128)
        for array, rows in ((a, 128), (b, 64), (c, 64))
    ]
    sizes = map(np.int32, (m, n, k))
    stats = run(source, *maps, *sizes, threads=384, blocks=blocks, shared_bytes=163888, labels=LABELS, names="ABC")
    np.testing.assert_array_equal(c, (a.astype(np.float32) @ b.astype(np.float32)).astype(np.float16))
    return stats


def test_whole_tiles():
    stats = gemm(SOURCE, 512, 512, 512, blocks=2)
    assert not stats.bank_conflicts
    assert stats.global_writes == {lines_with(SOURCE, "store(C")[0]: {128: 512 * 512 * 2}}
    assert stats.bytes_read == 8 * 8 * 49152


def test_ragged_edges_are_zero_filled_and_clipped(interleaving):
    assert gemm(SOURCE, 130, 264, 72).bytes_written == 130 * 264 * 2


@pytest.mark.parametrize(
    ("mark", "problem", "tile", "line"),
    [
        ("barrier after init", "not ordered after the initialisation", "a_tile", "init("),
        ("giving up registers", "deadlock.*232 registers each", "a_tile", "setmaxnreg.inc"),
        ("wait for empty", "phase overrun", "a_tile", "expect(full"),
        ("expect", "deadlock.*bytes that were not expected", "a_tile", "wait(full"),
        ("wait for full", "unwritten|RAW race", "a_tile", "wgmma(acc"),
        ("wgmma fence", "missing wgmma.fence", "acc", "wgmma(acc"),
        ("wgmma commit", "missing wgmma.commit_group|WAR race", "a_tile", "wgmma(acc"),
        ("wgmma wait in the loop", "WAR race", "a_tile", "load(a +"),
        ("arrive", "deadlock", "b_tile", "wait(empty"),
        ("last wgmma wait", "missing wgmma.wait_group|WAR race", "a_tile", "wgmma(acc"),
        ("wait for the store", "WAR race", "c_tile", "store(C"),
        ("barrier before staging", "WAR race|RAW race", "c_tile", "= both"),
        ("proxy fence", "missing fence.proxy.async", "c_tile", "store(C"),
        ("barrier after staging", "RAW race|unwritten", "c_tile", "store(C"),
        ("store commit", "WAR race", "c_tile", "store(C"),
        ("wait before exit", "exits while a bulk store", "c_tile", "store(C"),
    ],
)
def test_a_missing_signal_is_reported_with_its_tile_and_line(mark, problem, tile, line, interleaving):
    with pytest.raises(SimulationError, match=f"(?s){problem}") as error:
        gemm(without(SOURCE, mark), 256, 256, 320)
    report = str(error.value)
    assert tile in report
    assert any(f"line {number} (from gemm.mlir:{number + 1000})" in report for number in lines_with(SOURCE, line))


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("init(empty + 8 * slot, 2)", "init(empty + 8 * slot, 1)", "phase overrun|WAR race"),
        ("8 * slot, 49152)", "8 * slot, 16384)", "RAW race|deadlock"),
        ("u32 232", "u32 240", "the pool has 56 to spare"),
        ('asm volatile("setmaxnreg.inc', 'if (t >= 32) asm volatile("setmaxnreg.inc', "all four warps of warpgroup 0"),
        ("__(384, 1)", "__(384)", "unless both launch bounds"),
        ("u32 40", "u32 176", "cannot raise the register count from 168 to 176"),
        ("trip / 3 & 1);", "trip / 3 & 1 ^ 1);", "unwritten|RAW race|phase overrun"),
        ("load(b + 32768", "load(b + 128 + 32768", "misaligned write of tile b_tile.*multiple of 1024"),
        ("A, k, tile", "A, k + 1, tile", "misaligned box of A"),
    ],
)
def test_a_wrong_number_is_reported(old, new, problem):
    assert old in SOURCE
    with pytest.raises(SimulationError, match=problem):
        gemm(SOURCE.replace(old, new), 256, 256, 320)


PIN = 'asm volatile("" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+r"(a));'
FROM_REGISTERS = kernel(
    "float* out, int trips",
    f"""extern __shared__ __align__(1024) unsigned ones[];
    if (t < 64) ones[t] = 0x3C003C00;
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    const unsigned long long b = __cvta_generic_to_shared(ones) >> 4 | 8 << 16;
    float d[4] = {{}};
#pragma unroll 1
    for (int trip = 0; trip < trips; ++trip) {{
      unsigned a = 0x3C003C00 + 0x04000400 * trip;
      {PIN}
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      // early
      asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%0,%1,%2,%3}}, {{%4,%4,%4,%4}}, %5, 1,-1,1,0;"
                   : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a), "l"(b));
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
      asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");  // wait
    }}
    asm volatile("wgmma.wait_group.sync.aligned 0;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]));
    out[t] = d[0] + d[3];""",
)


def from_registers(source):
    out = np.zeros(128, np.float32)
    run(source, out, np.int32(3), threads=128, shared_bytes=256)
    return out


def test_a_negated_product_from_registers():
    assert (from_registers(FROM_REGISTERS) == -2 * 16 * (1 + 2 + 4)).all()


def test_registers_must_not_change_under_a_wgmma_or_after_its_fence():
    with pytest.raises(SimulationError, match="race on the A operand"):
        from_registers(without(FROM_REGISTERS, "wait"))
    with pytest.raises(SimulationError, match=r"(?s)missing wgmma.fence.*last used by mul"):
        from_registers(FROM_REGISTERS.replace("// early", "d[2] *= 3;"))

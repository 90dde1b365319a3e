"""Barriers, mbarriers and bulk copies outside a GEMM, and kernels that never end."""

import numpy as np
import pytest

from tests.sim.ptx.support import kernel, run, without
from tests.sim.ptx.test_memory import SHARED, staged
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.ptx import TensorMap, machine

PRELUDE = r"""
#define ASM(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define INIT(bar, count) ASM("mbarrier.init.shared.b64 [%0], %1;", "r"(bar), "r"(count))
#define ARRIVE(bar) ASM("mbarrier.arrive.shared.b64 _, [%0];", "r"(bar))
#define WAIT(bar, parity) \
  ASM("{ .reg .pred p; L: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra L; }", "r"(bar), "r"(parity))
const unsigned full = at + 4096, empty = full + 8;
"""


def ring(fill, signal):
    """One warp hands four rows to another through one slot."""
    return f"""{PRELUDE}
    if (t == 0) INIT(full, 32);  // init
    if (t == 0) INIT(empty, 1);  // init
    __syncthreads();
    for (int i = 0; i < 4; ++i)
      if (t < 32) {{
        WAIT(empty, i & 1 ^ 1);  // wait for empty
        {fill};
        {signal};  // arrive on full
      }} else {{
        WAIT(full, i & 1);  // wait for full
        y[32 * i + t - 32] = s[63 - t];
        __syncwarp();  // warp barrier
        if (t == 32) ARRIVE(empty);  // arrive on empty
      }}"""


RINGS = {
    "stores": ring("s[t] = x[32 * i + t]", "ARRIVE(full)"),
    "cp.async": ring(
        'ASM("cp.async.ca.shared.global [%0], [%1], 4;", "r"(at + 4 * t), "l"(x + 32 * i + t))',
        'ASM("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", "r"(full))',
    ),
}


@pytest.mark.parametrize("kind", RINGS)
def test_a_ring_filled_by_threads(kind):
    np.testing.assert_array_equal(staged(RINGS[kind])[0][:128], np.arange(128) ^ 31)


@pytest.mark.parametrize("kind", RINGS)
@pytest.mark.parametrize(
    ("mark", "report"),
    [
        ("wait for empty", "phase overrun|WA. race"),
        ("arrive on full", "deadlock"),
        ("wait for full", "RAW race|unwritten"),
        ("warp barrier", "WAR race"),
        ("arrive on empty", "deadlock"),
        ("init", "uninitialised mbarrier"),
    ],
)
def test_a_broken_ring(kind, mark, report):
    with pytest.raises(SimulationError, match=report) as error:
        staged(without(RINGS[kind], mark))
    assert mark == "init" or "tile stage" in str(error.value)


BULK = f"""{PRELUDE}
if (t == 0) {{
  INIT(full, 1);
  ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 256;", "r"(full));
  ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 256, [%2];",
      "r"(at), "l"(x + 4), "r"(full));
}}
__syncthreads();
WAIT(full, 0);  // rest
s[t] *= 2, y[t] = 1;  // rest
ASM("fence.proxy.async;", "n"(0));  // rest
__syncthreads();
if (!t) ASM("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], 256;", "l"(y), "r"(at));  // rest
ASM("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;", "n"(0));
if (t == 0) x[0] = y[1];"""


def test_linear_bulk_copies():
    x = np.arange(1024, dtype=np.float32)
    np.testing.assert_array_equal(staged(BULK, x)[0][:64], 2 * np.arange(4, 68) + 1)
    assert x[0] == 11


@pytest.mark.parametrize(
    ("body", "report"),
    [
        (BULK.replace("fence.proxy.async", "fence.proxy.async.shared::cta"), "missing fence.proxy.async on y"),
        (BULK.replace("wait_group", "wait_group.read"), "RAW race on y"),
        (BULK.replace("x + 4", "x + 2"), "misaligned read of x"),
        (BULK.replace("s[t] *= 2", "s[1024 + t % 2] = 2"), "write of a live mbarrier"),
        (without(BULK, "rest"), "exits while a copy may be in flight.*tile stage"),
    ],
    ids=range(5),
)
def test_faulty_bulk_copies(body, report):
    with pytest.raises(SimulationError, match=report):
        staged(body)


@pytest.mark.parametrize(
    ("body", "report"),
    [
        ("if (t == 0) { ARRIVE(full); ARRIVE(full); }", "arrival in phase 1 is not ordered after a wait for phase 0"),
        ("ARRIVE(full);", "64 arrivals where phase 0 lacks only 1"),
    ],
)
def test_a_phase_cannot_be_overrun(body, report):
    with pytest.raises(SimulationError, match=report):
        staged(f"{PRELUDE} if (t == 0) INIT(full, 1); __syncthreads();\n{body}")


def test_a_failed_try_lets_the_thread_go_on():
    y, _, _ = staged(f"""{PRELUDE} if (t == 0) INIT(full, 64); __syncthreads();
        int done;
        asm volatile("{{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }}"
                     : "=r"(done) : "r"(full));
        ARRIVE(full); WAIT(full, 0); y[t] = 5 + done;""")
    assert (y[:64] == 5).all()


def test_an_arrival_releases_and_does_not_acquire():
    hand_over = f"""{PRELUDE} s[t] = t;
        if (t < 32) ASM("bar.arrive 3, 64;", "n"(0)); else ASM("bar.sync 3, 64;", "n"(0));"""
    np.testing.assert_array_equal(staged(hand_over + "if (t >= 32) y[t] = s[t - 32];")[0][32:64], np.arange(32))
    with pytest.raises(SimulationError, match="RAW race"):
        staged(hand_over + "y[t] = s[t ^ 32];")


@pytest.mark.parametrize(
    ("body", "report"),
    [
        ('ASM("bar.sync 1, 96;", "n"(0));', "deadlock.*threads 0-63.*barrier 1, which has 64 of 96 threads"),
        ('ASM("bar.sync 1, 32;", "n"(0));', "more than its 32 threads can meet at barrier 1"),
        ("if (t % 2) __syncthreads(); __syncwarp(); y[t] = 1;", "deadlock.*threads 1, 3, 5.*the rest of their warp"),
        ("y[t] = __shfl_sync(1, x[t], 0);", "member mask leaves it out"),
        ("if (x[t] == 7) __trap();", "trapped.*thread 7 of block 0"),
        ('while (x[0] == 0) asm volatile("nanosleep.u32 1;");', "does not seem to end"),
    ],
)
def test_kernels_that_do_not_finish(body, report, monkeypatch):
    monkeypatch.setattr(machine, "IDLE_STEP_LIMIT", 1000)
    with pytest.raises(SimulationError, match=f"(?s){report}"):
        staged(PRELUDE + body)


@pytest.mark.parametrize(
    ("script", "report"),
    [
        ("if (t == 32) WAIT(full, 1); DELAY; if (t == 0) ARRIVE(full);", "phase 0 can end before a wait"),
        (
            "if (t == 0) { ARRIVE(full); WAIT(full, 0); ARRIVE(full); } DELAY; if (t == 32) WAIT(full, 1);",
            "wait for phase 1 could pass before phase 0 has ended",
        ),
    ],
)
def test_a_wait_that_is_right_only_by_luck(script, report):
    # The emulator runs the first part before the second, but nothing in the kernel orders them.
    body = script.replace("DELAY", "y[t] = __shfl_xor_sync(~0u, t, 1)")
    with pytest.raises(SimulationError, match=report):
        staged(f"{PRELUDE} if (t == 0) INIT(full, 1); __syncthreads();\n{body}")


def test_a_box_that_starts_before_its_tensor_is_filled_with_zeros():
    body = f"""{SHARED}{PRELUDE} if (t == 0) {{
          INIT(full, 1);
          ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;", "r"(full));
          ASM("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
              " [%0], [%1, {{-4, -1}}], [%2];", "r"(at), "l"(&map), "r"(full));
        }}
        __syncthreads(); WAIT(full, 0); y[t] = s[t];"""
    source = kernel("const __grid_constant__ Map map, float* y", body, "struct alignas(64) Map { char bytes[128]; };")
    x, y = np.arange(1, 17, dtype=np.float32).reshape(2, 8), np.ones((4, 8), np.float32)
    run(source, TensorMap(x, "f32", (8, 2), (32,), (8, 4)), y, shared_bytes=4200)
    np.testing.assert_array_equal(y, np.pad(x[:, :4], ((1, 1), (4, 0))))


def test_a_bulk_store_cannot_end_within_16_bytes():
    body = """s[t] = t; asm volatile("fence.proxy.async;" ::: "memory"); __syncthreads();
        if (t == 0) asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 0}], [%1];"
            "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" :: "l"(&map), "r"(at) : "memory");"""
    source = kernel("const __grid_constant__ Map map", SHARED + body, "struct alignas(64) Map { char bytes[128]; };")
    y = np.zeros((4, 8), np.float32)
    run(source, TensorMap(y, "f32", (4, 4), (32,), (8, 4)), shared_bytes=128, arch="120a")
    np.testing.assert_array_equal(y, np.arange(32).reshape(4, 8) * (np.arange(8) < 4))
    with pytest.raises(SimulationError, match="overrun the 28-byte rows"):
        run(source, TensorMap(y, "f32", (7, 4), (32,), (8, 4)), shared_bytes=128)

"""Unit flags on both chips: what they order, and the report on each misuse. Also the loads of a fast GEMM."""

import numpy as np
import pytest

from tests.sim.ascend.harness import Bodies, integers
from tilemlir.sim.errors import SimulationError

# x and y are 64 x 64. The factors are the right half of x, and the lower half of y: each is one strided load.
BEFORE = """InitSocState(); SetMMRowMajor();
auto a1 = at<half>(TPosition::A1, 0), b1 = at<half>(TPosition::B1, 8192);
auto a0 = at<half>(TPosition::A2, 0), b0 = at<half>(TPosition::B2, 0); auto acc = at<float>(TPosition::CO1, 0, 32768);
DataCopy(a1, gm<half>(x), Nd2NzParams(1, 64, 64, 0, 64, 64, 1, 0));
DataCopy(b1, gm<half>(y), Nd2NzParams(1, 64, 64, 0, 64, 64, 1, 0)); SYNC(MTE2_MTE1);
#if __NPU_ARCH__ == 2201
LoadData3DParamsV2<half> left, right;
left.l1H = right.l1H = 1; left.l1W = right.l1W = left.channelSize = right.channelSize = 64;
left.mExtension = right.kExtension = 64; left.kStartPt = left.kExtension = right.mStartPt = right.mExtension = 32;
#else
LoadData2DParamsV2 left(0, 2, 4, 2, 4, 4, false, 0), right(2, 0, 2, 4, 4, 4, true, 0);
#endif
LoadData(a0, a1, left); LoadData(b0, b1, right); DRAIN;
FixpipeParamsV220 fix(64, 64, 64, 64, false);
#define START(flag) Mmad(acc, a0, b0, MmadParams(64, 64, 32, flag, false, true))
#define ADD(flag) Mmad(acc, a0, b0, MmadParams(64, 64, 32, flag, false, false))
#define SMALL(flag, first) Mmad(acc, a0, b0, MmadParams(64, 16, 32, flag, false, first))
#define STORE(flag, slot) fix.unitFlag = flag; Fixpipe(gz[slot * 4096], acc, fix)
#define CLEAR SetFixPipeConfig(acc, true)"""
CHIPS = [Bodies("__cube__", BEFORE, arch=arch) for arch in ("dav-2201", "dav-3510")]
X, Y = integers((64, 64), np.float16), integers((64, 64), np.float16, 1)
PRODUCT = X[:, 32:].astype(np.float32) @ Y[32:].astype(np.float32)
UPPER_HALF = "fix.mSize = 32; STORE(3, 0); fix.mSize = 64;"

# Each body, and the multiples of the product that it leaves in the two slots of z.
LEGAL = {
    "two results with no event": ("START(2); ADD(2); ADD(3); STORE(3, 0); START(2); ADD(3); STORE(3, 1);", 3, 2),
    "Fixpipe issued first": ("STORE(3, 0); START(3); START(2); ADD(3); STORE(3, 1);", 1, 2),
    "one result read twice": ("START(3); STORE(2, 0); STORE(3, 1); START(2);", 1, 1),
    "one result read in halves": (
        "START(3); fix.nSize = 32; STORE(3, 0); Fixpipe(gz[32], acc[2048], fix); fix.nSize = 64;"
        "START(2); ADD(3); STORE(3, 1);",
        1,
        2,
    ),
    "a fractal read in part": ("START(3); fix.mSize = 49; STORE(3, 1);", 0, (np.arange(64) < 49)[:, None]),
    "events, then flags": ("START(0); SYNC(M_FIX); STORE(0, 0); SYNC(FIX_M); START(3); STORE(3, 1);", 1, 1),
    "flags, then events": ("START(3); STORE(3, 0); SYNC(FIX_M); START(0); SYNC(M_FIX); STORE(0, 1);", 1, 1),
    "the rest is cleared": (
        f"START(3); {UPPER_HALF} SYNC(M_FIX); CLEAR; SYNC(FIX_M); START(3); STORE(3, 1);",
        (np.arange(64) < 32)[:, None],
        1,
    ),
}
MISUSES = [
    ("START(1);", "unitFlag is 1, but must be 0, 2 or 3"),
    # The chip would hang.
    ("START(2); STORE(3, 0);", r"deadlock.*L0C, byte 0, whose last Mmad, at line \d+, has unitFlag 2"),
    ("START(0); SYNC(M_FIX); STORE(3, 0);", "deadlock.*has unitFlag 0"),
    ("SMALL(3, true); STORE(3, 0);", "deadlock.*byte 4096, which no Mmad has written"),
    ("START(3); STORE(3, 0); STORE(3, 1);", r"deadlock.*whose flag line \d+ cleared"),
    ("START(3); ADD(3); SYNC(M_FIX); STORE(3, 0);", "deadlock.*pipe M .* a Fixpipe with unitFlag 3"),
    ("START(3); STORE(2, 0); START(2);", "deadlock.*a Fixpipe with unitFlag 3"),
    (f"START(3); {UPPER_HALF} START(2);", r"deadlock.*on L0C, byte 2048, whose flag line \d+ set"),
    ("START(3); fix.ndNum = 2; fix.dstNdStride = 4096; STORE(3, 0);", "come to a fractal twice"),
    # The next kernel would hang.
    ("START(3);", "unit flag of L0C, byte 0 is left set"),
    (f"START(3); {UPPER_HALF}", "unit flag of L0C, byte 2048 is left set"),
    (f"START(3); {UPPER_HALF} CLEAR;", "byte 2048 can stay set"),
    ("CLEAR; START(3); STORE(3, 0);", "can be lost: nothing orders this Mmad after the SetFixPipeConfig"),
    ("SetFixPipeConfig(acc);", "isUnitFlag must be true"),
    # One result has flags in some calls only.
    ("START(2); SYNC(M_FIX); STORE(0, 0);", "unitFlag is 0, but the Mmad .* with unitFlag 2"),
    ("START(0); ADD(3); STORE(3, 0);", "unitFlag is 3, but the Mmad .* with unitFlag 0"),
    ("START(3); START(0); STORE(3, 0);", "unitFlag is 0, but the Mmad .* with unitFlag 3"),
    ("fix.isChannelSplit = true; fix.unitFlag = 3; Fixpipe<float, float, CFG_NZ>(gz, acc, fix);", "needs unitFlag 0"),
    # What a flag does not order.
    ("START(3); STORE(3, 0); START(0);", "WAR race on L0C"),
    ("START(0); SYNC(M_FIX); STORE(0, 0); START(2);", "WAR race on L0C"),
    ("SMALL(2, true); SMALL(3, false);", "RAW race on L0C"),
    ("START(3); STORE(3, 0); SYNC(FIX_MTE1); LoadData(a0, a1, left);", "WAR race on L0A"),
    ("START(3); STORE(3, 0); START(3); STORE(3, 0);", "WAW race on z"),
    ("START(3); STORE(3, 0); START(2); SYNC(M_MTE2); DataCopy(a1, gm<half>(z), 16);", "RAW race on z"),
    (  # The flags of the left columns say nothing of the right ones.
        "START(0); SYNC(M_FIX); fix.nSize = 48; Fixpipe(gz[16], acc[1024], fix);"
        "SMALL(3, true); fix.nSize = 16; STORE(3, 0); START(2);",
        "WAR race on L0C, byte 4096",
    ),
]  # fmt: skip


@pytest.mark.parametrize(
    ("run", "multiples"),
    [
        pytest.param(chip.add(body), multiples, id=f"{chip.arch} {name}")
        for chip in CHIPS
        for name, (body, *multiples) in LEGAL.items()
    ],
)
def test_what_flags_order(run, multiples):
    z = np.zeros((2, 64, 64), np.float32)
    run(X, Y, z)
    np.testing.assert_array_equal(z, [multiple * PRODUCT for multiple in multiples])


@pytest.mark.parametrize(
    ("run", "report"),
    [pytest.param(chip.add(body), report, id=f"{chip.arch} {report}") for chip in CHIPS for body, report in MISUSES],
)
def test_misuse(run, report):
    with pytest.raises(SimulationError, match=f"(?s){report}"):
        run(X, Y, np.zeros((2, 64, 64), np.float32))

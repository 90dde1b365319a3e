"""Whole kernels: right as written, and reported when any one kind of synchronisation is taken out."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.sim.ascend.harness import integers
from tilemlir.sim import ascend
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.labels import Labels, TileLabel

GEMM_FAULTS = {
    "::MTE2_MTE1>": "RAW race on tile a_l1",
    "::MTE1_MTE2>": "WA[RW] race on tile a_l1",
    "::MTE1_M>": "RAW race on tile a_l0",
    "::M_MTE1>": "WA[RW] race on tile a_l0",
    "::M_FIX>": "RAW race on tile acc",
    "::FIX_M>": "WA[RW] race on tile acc",
    "<PIPE_M>": "RAW race on tile acc",
    "<PIPE_ALL>": "ends with work on tile acc in flight",
}
FUSED_FAULTS = {
    "::MTE2_V>": "RAW race on tile product",
    "::V_MTE2>": "WA[RW] race on tile product",
    "::V_MTE3>": "RAW race on tile result",
    "::MTE3_V>": "WA[RW] race on tile result",
    "<PIPE_V>": "RAW race on tile result",
    r"CrossCore.*\(0\)": "(?s)race on workspace.*DataCopy of tile product",
    r"CrossCore.*\(1\)": "(?s)race on workspace.*Fixpipe of tile acc",
}
LABELS = Labels(
    [
        TileLabel("gemm", "a_l1", "l1", 0, 32768),
        TileLabel("gemm", "a_l0", "l0a", 0, 32768),
        TileLabel("gemm", "acc", "l0c", 0, 131072),
        TileLabel("fused", "acc", "l0c", 0, 4096),
        TileLabel("fused", "product", "ub", 0, 2048),
        TileLabel("fused", "result", "ub", 2048, 4096),
    ],
    {line: f"user.mlir:{line}" for line in range(200)},
)


def mutable(name, faults):
    """The kernel, in which the argument `skip` takes out the lines that match one of `faults`."""
    source = Path(__file__).with_name(name).read_text()
    for index, pattern in enumerate(faults):
        source = re.sub(rf"(?m)^ *(?=.*{pattern})", f"if (skip != {index}) ", source)
    return source


def gemm(m, n, k, skip=-1, cores=2):
    a, b, c = integers((m, k), np.float16), integers((k, n), np.float16, 1), np.full((m, n), -77, np.float32)
    args = [a, b, c, *np.int32([m, n, k, skip]), np.uint64(7)]
    result = ascend.call(mutable("gemm.asc", GEMM_FAULTS), "run", args, cores=cores, labels=LABELS, names="abc")
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    return result


def fused(skip=-1):
    x, y = integers((6, 32, 16), np.float16), np.zeros((6, 32, 32), np.float32)
    args = [x, y, np.zeros(2048, np.float32), np.int32(6), np.int32(skip)]
    ascend.call(mutable("fused.asc", FUSED_FAULTS), "run", args, labels=LABELS, names=["x", "y", "workspace"])
    np.testing.assert_array_equal(y, 2 * (x @ x.swapaxes(1, 2)) + 1)


def test_gemm_reports_its_launch_and_its_calls():
    result = gemm(512, 512, 512)
    (launch,) = result.launches
    assert (result.value, launch.kernel, launch.blocks, launch.stream) == (0, "gemm", 2, 7)
    assert launch.arguments == (*map(ascend.Pointer, "abc"), 512, 512, 512, -1)
    lines = mutable("gemm.asc", GEMM_FAULTS).split("\n")
    line = 1 + next(index for index, text in enumerate(lines) if "Mmad(" in text)
    assert launch.counts["Mmad", line] == launch.count("Mmad") == 64


@pytest.mark.parametrize("shape", [(130, 300, 70), (2, 1, 1), (17, 33, 200)])
def test_gemm_with_ragged_edges(shape):
    gemm(*shape, cores=3)


@pytest.mark.parametrize(("skip", "report"), list(enumerate(GEMM_FAULTS.values())), ids=list(GEMM_FAULTS))
def test_gemm_needs_each_kind_of_sync(skip, report):
    with pytest.raises(SimulationError, match=report) as caught:
        gemm(256, 16, 256, skip, cores=1)
    assert re.search(r"at line (\d+) \(from user.mlir:\1\)", str(caught.value))


def test_cube_hands_over_to_vector_cores():
    fused()


@pytest.mark.parametrize(("skip", "report"), list(enumerate(FUSED_FAULTS.values())), ids=list(FUSED_FAULTS))
def test_hand_over_needs_each_kind_of_sync(skip, report):
    with pytest.raises(SimulationError, match=report):
        fused(skip)

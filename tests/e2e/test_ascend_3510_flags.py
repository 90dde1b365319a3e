"""The flags of dav-3510: how many a trip takes, and that each is needed on the very pipe that waits for it."""

import re

import numpy as np
import pytest

import tilemlir
from tests.e2e.test_ascend_mutations import cross_core, events, without
from tests.support.end_to_end import compiled, kernel_path

TARGET = "dav-3510"


def arguments(name):
    """With one core, these send a block round its rings, of which the GEMM has one for its accumulator too."""
    shapes = [(1, 300, 128)] * 4 if name == "attention" else [(300, 400), (400, 40), (300, 40)]
    return [np.ones(shape, np.float16) for shape in shapes]


def main_loop(name, start):
    """The body of the last loop of the cube core's first kernel whose heading has `start`."""
    cube = compiled(kernel_path(name), TARGET).source.split("__global__")[1].split("ASCEND_IS_AIV")[0]
    return re.findall(rf"(?ms)^( +)for \(int64_t {start}.*?\n(.*?)^\1}}", cube)[-1][1]


@pytest.mark.parametrize(
    ("name", "loop", "expected"), [("gemm_relu", "k = 0", (2, 2, 0)), ("attention", "col0 = 128", (6, 3, 4))]
)
def test_flags_in_a_trip_of_the_cube_core(name, loop, expected):
    body = main_loop(name, loop)
    sets = re.findall(r"SetFlag<AscendC::HardEvent::(\w+)>", body)
    for_l0 = sum(event in ("MTE1_M", "M_MTE1") for event in sets)
    assert (len(sets) - for_l0, for_l0, body.count("CrossCore")) == expected and "PipeBarrier" not in body


def assert_reported(mutant, name):
    with pytest.raises(tilemlir.SimulationError) as report:
        mutant.simulate(*arguments(name), cores=1)
    assert re.search(rf"(?s)tiles? %\w+.*from {name}\.mlir:\d+", str(report.value)), report.value


@pytest.mark.parametrize("name", ["gemm_relu", "attention"])
def test_the_source_as_emitted_is_silent(name):
    compiled(kernel_path(name), TARGET).simulate(*arguments(name), cores=1)


# The GEMM's other flags are those of dav-2201.
@pytest.mark.parametrize(
    ("name", "pattern"),
    [*(("gemm_relu", each) for each in events("M_MTE1", "FIX_M")), *(("attention", n) for n in cross_core(0, 1, 2, 3))],
)
def test_a_missing_flag_is_reported(name, pattern):
    assert_reported(without(compiled(kernel_path(name), TARGET), pattern), name)


@pytest.mark.parametrize(("pipe", "wrong"), [("FIX", "MTE2"), ("MTE1", "FIX")])
def test_a_cross_core_wait_on_another_pipe_is_reported(pipe, wrong):
    kernel = compiled(kernel_path("attention"), TARGET)
    source = kernel.source.replace(f"WaitFlag<2, PIPE_{pipe}>", f"WaitFlag<2, PIPE_{wrong}>")
    assert source != kernel.source
    assert_reported(kernel.with_source(source), "attention")

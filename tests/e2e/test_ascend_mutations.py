"""Every kind of flag and barrier in the emitted source is needed, and a report says where one is missing."""

import re

import numpy as np
import pytest

import tilemlir
from examples.kernels.cases import KERNELS
from tests.support.ascend_programs import check, epilogue
from tests.support.end_to_end import compiled, kernel_path
from tests.support.samples import EXAMPLES, SAMPLE_FILES
from tilemlir.runtime.simulation import simulate_ascend

TARGET = "dav-2201"


def arguments(name):
    """With one core, these send a block round its rings and on to further tiles."""
    if name == "add":
        return list(next(KERNELS[name]()).args)
    if name == "attention":
        return [np.ones((1, 300, 128), np.float16) for _ in range(4)]
    first = next(KERNELS[name]()).args[0].dtype
    if name == "gemm_relu":
        return [np.ones(shape, first) for shape in ((130, 400), (400, 40), (130, 40))]
    return [np.ones((300, 400), first), np.ones((40, 400), first), np.ones(40, np.float32), np.ones((300, 40), first)]


def events(*names):
    return [rf"HardEvent::{name}>" for name in names]


def cross_core(*firsts):
    """The flags of the channels whose ids start at these."""
    ids = (rf"(?:[\w.()]+ \+ )?{first}" if first else r"(?:0|\w+\.[\w()]+)" for first in firsts)
    return [rf"CrossCore\w+Flag(<.*>)?\({pattern}\);" for pattern in ids]


CUBE = events("MTE2_MTE1", "MTE1_MTE2", "MTE1_M", "M_MTE1", "M_FIX", "FIX_M")
VECTOR = events("MTE2_V", "V_MTE2", "V_MTE3", "MTE3_V")
MUTATIONS = {
    "gemm_relu": [*CUBE, "PIPE_ALL", "WaitFlag<AscendC::HardEvent::M_MTE1", "SetFlag<AscendC::HardEvent::MTE1_MTE2"],
    "add": VECTOR,
    "linear_silu": ["PIPE_V>", "CrossCoreWaitFlag", "CrossCoreSetFlag<2, PIPE_MTE2>"],
    "attention": cross_core(0, 3, 6),
}


def without(kernel, pattern):
    lines = kernel.source.split("\n")
    assert any(re.search(pattern, line) for line in lines), f"the source has no {pattern}"
    return kernel.with_source("\n".join("" if re.search(pattern, line) else line for line in lines))


@pytest.mark.parametrize("name", MUTATIONS)
def test_the_source_as_emitted_is_silent(name):
    compiled(kernel_path(name), TARGET).simulate(*arguments(name), cores=1)


@pytest.mark.parametrize(("name", "pattern"), [(name, each) for name in MUTATIONS for each in MUTATIONS[name]])
def test_a_missing_signal_is_reported_with_its_tile_and_line(name, pattern):
    mutant = without(compiled(kernel_path(name), TARGET), pattern)
    with pytest.raises(tilemlir.SimulationError) as report:
        mutant.simulate(*arguments(name), cores=1)
    assert re.search(r"tiles? %\w+", str(report.value)), report.value
    assert re.search(rf"at line \d+ \(from {name}\.mlir:\d+\)", str(report.value)), report.value


def test_small_gemms_need_their_barrier():
    parts = [epilogue("f16", "%y = arith.maximumf %x, %zero : f32", "f32", "f16")]
    with pytest.raises(tilemlir.SimulationError, match=r"(?s)race on tile %acc.*Mmad at line \d+ \(from"):
        check(parts, without(check(parts), "PipeBarrier<PIPE_M>"))


@pytest.mark.parametrize(("name", "expected"), [("gemm_relu", CUBE), ("add", VECTOR)])
def test_the_mutations_cover_every_event(name, expected):
    assert set(re.findall(r"HardEvent::\w+>", compiled(kernel_path(name), TARGET).source)) == set(expected)


@pytest.mark.parametrize("path", SAMPLE_FILES, ids=lambda path: path.stem)
def test_the_only_full_barrier_ends_each_kernel(path):
    source = compiled(path, TARGET).source
    last_statements = re.findall(r"^  AscendC::PipeBarrier<PIPE_ALL>\(\);\n}$", source, re.MULTILINE)
    assert source.count("PIPE_ALL") == len(last_statements) == source.count("__global__") > 0


def test_the_gemm_is_multi_buffered_on_the_cube_core_alone():
    kernel = compiled(kernel_path("gemm_relu"), TARGET)
    assert set(re.findall(r"__global__ (\S+)", kernel.source)) == {"__cube__"} and not kernel.remarks
    one_buffer = {"a": 128 * 64 * 2, "b": 64 * 256 * 2, "a_l0a": 128 * 64 * 2, "b_l0b": 64 * 256 * 2}
    for name, size in one_buffer.items():
        start, end = re.search(rf"tile %{name}: \w+ bytes (\d+)\.\.(\d+)", kernel.source).groups()
        assert int(end) - int(start) >= 2 * size
    whole = [np.ones(shape, np.float16) for shape in ((256, 512), (512, 256), (256, 256))]
    (launch,) = simulate_ascend(kernel.source, TARGET, kernel._plan, whole, 2)
    counts = {call: launch.count(call) for call in ("DataCopy", "Fill", "LoadData", "Mmad", "Fixpipe", "PipeBarrier")}
    assert counts == {"DataCopy": 8, "Fill": 0, "LoadData": 32, "Mmad": 16, "Fixpipe": 2, "PipeBarrier": 2}


@pytest.mark.parametrize("name", ["gemm_relu", "linear_silu", "rmsnorm"])
@pytest.mark.parametrize("cores", [1, 3])
def test_the_emitted_launcher_follows_the_plan(name, cores):
    kernel = compiled(kernel_path(name), TARGET)
    plan = kernel._plan
    for case in list(KERNELS[name]())[-3:]:
        planned = plan.launches(plan.signature.check(case.args), cores)
        made = simulate_ascend(kernel.source, TARGET, plan, case.args, cores)
        assert [(one.kernel, one.blocks) for one in made] == [(one.kernel, one.blocks) for one in planned] != []
        for launch, wanted in zip(made, planned, strict=True):
            for got, parameter, label in zip(launch.arguments, wanted.parameters, wanted.names, strict=False):
                is_scalar = isinstance(parameter, np.generic)
                assert got == parameter if is_scalar else (got.name, got.offset) == (label, 0)
            assert len(launch.arguments) == len(wanted.parameters) + ("__mix__" in kernel.source)


def test_a_program_by_hand_fails_until_its_free_signal_is_put_in():
    path = EXAMPLES / "ascend_missing_free_signal.mlir"
    x, y = np.arange(4096, dtype=np.float32), np.zeros(4096, np.float32)
    with pytest.raises(tilemlir.SimulationError, match=rf"(?s)race on tile %buffer.*from {path.name}:26"):
        tilemlir.compile(path, TARGET).simulate(x, y)
    tilemlir.compile(path.read_text().replace("// FIX:", ""), TARGET).simulate(x, y)
    assert (x == y).all()

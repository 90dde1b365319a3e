"""The flags and locks of dav-3510: how many a trip takes, and that each is needed on the very pipe that waits."""

import re

import numpy as np
import pytest

import tilemlir
from tests.e2e.test_ascend_3510 import check, remarks
from tests.e2e.test_ascend_mutations import cross_core, events, without
from tests.support import ascend_programs
from tests.support.ascend_programs import Part, numbers, program
from tests.support.end_to_end import compiled, kernel_path

TARGET = "dav-3510"


def arguments(name):
    """With one core, these send a block round its rings, of which the GEMM has one for its accumulator too."""
    shapes = [(1, 640, 128)] * 4 if name == "attention" else [(300, 400), (400, 40), (300, 40)]
    return [np.ones(shape, np.float16) for shape in shapes]


def main_loop(name, start):
    """The body of the last loop of the cube core's first kernel whose heading has `start`."""
    cube = compiled(kernel_path(name), TARGET).source.split("__global__")[1].split("ASCEND_IS_AIV")[0]
    return re.findall(rf"(?ms)^( +)for \(int64_t {start}.*?\n(.*?)^\1}}", cube)[-1][1]


@pytest.mark.parametrize(
    ("name", "loop", "expected"), [("gemm_relu", "k_batch = 0", (2, 1, 0)), ("attention", "col0 = 128", (4, 3, 4))]
)
def test_flag_pairs_locks_and_cross_core_calls_in_a_trip_of_the_cube_core(name, loop, expected):
    body = main_loop(name, loop)
    locks = re.findall(r"Mutex::Lock<\w+>\((.*)\)", body)
    assert (body.count("SetFlag<AscendC::HardEvent"), len(set(locks)), body.count("CrossCore")) == expected
    assert len(locks) == 2 * len(set(locks)) and "PipeBarrier" not in body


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
    [
        *(("gemm_relu", each) for each in (*events("FIX_M"), "ock<PIPE_M>", "ock<PIPE_MTE1>")),
        *(("attention", each) for each in (*cross_core(2, 3), r"CrossCore.*s_ring", "ock<PIPE_MTE2>")),
    ],
)
def test_a_missing_flag_or_lock_is_reported(name, pattern):
    assert_reported(without(compiled(kernel_path(name), TARGET), pattern), name)


@pytest.mark.parametrize(("pipe", "wrong"), [("V", "MTE2"), ("MTE1", "FIX")])
def test_a_cross_core_wait_on_another_pipe_is_reported(pipe, wrong):
    kernel = compiled(kernel_path("attention"), TARGET)
    source = kernel.source.replace(f"WaitFlag<2, PIPE_{pipe}>", f"WaitFlag<2, PIPE_{wrong}>")
    assert source != kernel.source
    assert_reported(kernel.with_source(source), "attention")


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r".*Unlock<PIPE_M>.*", "", "is taken twice with no Unlock between"),
        (r"(ock<PIPE_M>\(.*)\)", r"\1 + 2)", r"tile %[ab]_l0"),
        (r"(?s)(AscendC::Mmad\(.*?;)(.*?Unlock<PIPE_M>.*?;)", r"\2 \1", r"WAR race on tile %[ab]_l0"),
    ],
    ids=["never released", "another id", "released early"],
)
def test_a_misused_lock_is_reported(pattern, replacement, message):
    kernel = compiled(kernel_path("gemm_relu"), TARGET)
    with pytest.raises(tilemlir.SimulationError, match=message):
        kernel.with_source(re.sub(pattern, replacement, kernel.source)).simulate(*arguments("gemm_relu"), cores=1)


def streams(count, stages):
    """Adds up `count` rows of a memref, each through a ring and a token of its own."""
    steps = (
        f"""%t{n} = tile.alloc : <16xf32>
        tile.copy %X[#{n}, %k] to %t{n} : !X, <16xf32>
        tile.parallel (%i) in (16) {{
          %x = tile.load %t{n}[%i] : <16xf32>
          %sum = tile.load %total[%i] : <16xf32>
          %y = arith.addf %x, %sum : f32
          tile.store %y, %total[%i] : <16xf32>
        }}"""
        for n in range(count)
    )
    body = f"""%total = tile.alloc : <16xf32>
        tile.copy %X[#0, #0] to %total : !X, <16xf32>
        scf.for %k = #0 to #300 step #16 {{ {" ".join(steps)} }} {{tile.stages = {stages}}}
        tile.copy %total to %Y[#0] : <16xf32>, !Y"""
    return Part(body, {"X": numbers("f32", count, 300), "Y": numbers("f32", 16)})


def test_locks_take_over_when_flags_run_out_and_are_shared_when_they_do():
    roomy = tilemlir.compile(program([streams(3, 8)]), TARGET)
    assert not roomy.remarks and "Mutex::Lock<PIPE_V>" in roomy.source
    assert "this loop has 1 stage, not 8" in remarks(tilemlir.compile(program([streams(3, 8)]), "dav-2201"))
    parts = [streams(5, 7)]
    crowded = check(parts)
    assert "its 28 locks are all taken" in remarks(crowded)
    with pytest.raises(tilemlir.SimulationError, match="tile %t"):
        ascend_programs.check(parts, without(crowded, r"ock<PIPE_V>\(27\)"))

"""`tilemlir.compile` and the kernel's members, but for the call on a device."""

import gc

import numpy as np
import pytest

import tilemlir
from tests.runtime.programs import TWO_STEPS, gemm_arguments, two_steps, two_steps_answer, two_steps_arguments
from tests.support.end_to_end import compiled, kernel_path
from tilemlir.dialects import make_context
from tilemlir.driver.loading import load_module
from tilemlir.driver.passes import run_passes
from tilemlir.driver.pipelines import emit_source, standard_pipeline
from tilemlir.ir.parsing import parse_module
from tilemlir.ir.printing import print_module

both_vendors = pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])


def test_the_public_names():
    names = [
        "CompileError",
        "GradientWarning",
        "PerformanceWarning",
        "SimulationError",
        "UnwrittenWarning",
        "autotune",
        "compile",
        "interpret",
        "jit",
        "limit_sms",
        "load",
    ]
    assert sorted(tilemlir.__all__) == names
    members = [name for name in dir(two_steps("sm_90a")) if not name.startswith("_")]
    assert members == [
        *("as_torch_op", "cubin", "export", "get_kernel_source", "get_profiler", "ir", "ptx", "register_backward"),
        *("remarks", "report", "simulate", "source", "target", "variant_for", "with_source"),
    ]


def test_a_module_is_compiled_like_its_file_and_left_alone():
    module = load_module(kernel_path("add"))
    before = print_module(module)
    assert tilemlir.compile(module, target="sm_90a").source == compiled(kernel_path("add"), "sm_90a").source
    assert print_module(module) == before


def test_entry_picks_one_function():
    program = TWO_STEPS + "func.func @other(%n: index) {\n  return\n}"
    with pytest.raises(ValueError, match="choose one as the entry: two_steps, other"):
        tilemlir.compile(program, target="sm_90a")
    kernel = tilemlir.compile(program, target="sm_90a", entry="other")
    assert 'extern "C" int other(' in kernel.source
    assert "two_steps" not in kernel.source
    kernel.simulate(3)


def test_a_wrong_target():
    with pytest.raises(tilemlir.CompileError, match=r"unknown target 'sm_90'; the targets are .*sm_90a"):
        tilemlir.compile(TWO_STEPS, target="sm_90")
    with pytest.raises(TypeError, match="a target is a name such as 'sm_90a', not int"):
        tilemlir.compile(TWO_STEPS, target=90)


def test_remarks_have_their_place():
    text = kernel_path("add").read_text().replace("tile.stages = 2", "tile.stages = 100")
    line = text[: text.index("scf.for")].count("\n") + 1
    remarks = tilemlir.compile(text, target="sm_90a").remarks
    assert [remark.line for remark in remarks if "100" in remark.message] == [line]


def test_ptx_and_cubin_hold_the_whole_file():
    kernel = two_steps("sm_90a")
    assert kernel.ptx.count(".entry") == kernel.source.count("__global__") == 4
    assert kernel.cubin.startswith(b"\x7fELF")


def test_ascend_has_no_ptx():
    kernel = two_steps("dav-2201")
    with pytest.raises(tilemlir.CompileError, match="only for NVIDIA targets, not for dav-2201"):
        _ = kernel.ptx


@both_vendors
@pytest.mark.parametrize(("pitch", "up", "cores"), [(72, False, 2), (67, True, None)])
def test_simulate_passes_every_kind_of_argument(target, pitch, up, cores):
    args = two_steps_arguments(pitch=pitch, up=up)
    two_steps(target).simulate(*args, cores=cores)
    np.testing.assert_array_equal(args[2], two_steps_answer(*args))


@both_vendors
def test_an_empty_grid_does_nothing(target):
    args = two_steps_arguments()
    two_steps(target).simulate(args[0], args[1], args[2][:0], *args[3:])
    assert (args[1] == -77).all()


@both_vendors
def test_a_late_assertion_fails_before_the_first_launch(target):
    args = two_steps_arguments(most=19)
    with pytest.raises(
        ValueError, match=r"(?s):23:3: assertion on %Y, %most failed: too many rows.*%Y: 20x64.*%most = 19"
    ):
        two_steps(target).simulate(*args)
    assert (args[1] == -77).all()


@both_vendors
def test_wrong_arguments_are_named(target):
    kernel, (a, b, c) = compiled(kernel_path("gemm_relu"), target), gemm_arguments(8, 8, 8)
    with pytest.raises(TypeError, match="argument %B: expected elements of float16, got float32"):
        kernel.simulate(a, b.astype(np.float32), c)
    with pytest.raises(ValueError, match="argument %C is written, so it must not overlap %A"):
        kernel.simulate(a, b, a)
    with pytest.raises(ValueError, match="cores: 0 is outside the range"):
        kernel.simulate(a, b, c, cores=0)
    with pytest.raises(TypeError, match="cores: expected an integer, got float"):
        kernel.simulate(a, b, c, cores=2.0)
    assert np.isnan(c).all()


@both_vendors
def test_with_source_runs_the_edited_text(target):
    kernel = two_steps(target)
    other = tilemlir.compile(TWO_STEPS.replace("%up, %plus, %minus", "%up, %minus, %plus"), target=target)
    edited, args = kernel.with_source(other.source), two_steps_arguments(up=True)
    edited.simulate(*args)
    np.testing.assert_array_equal(args[2], two_steps_answer(*args) - 14)
    assert edited.source == other.source != kernel.source


def test_edited_source_that_does_not_build():
    kernel = two_steps("sm_90a")
    with pytest.raises(tilemlir.CompileError, match=r"kernel.cu\(1\): .*error"):
        kernel.with_source("nonsense;\n" + kernel.source).simulate(*two_steps_arguments())
    with pytest.raises(TypeError, match="source is a str, not bytes"):
        kernel.with_source(kernel.source.encode())


def test_a_launcher_that_fails_is_reported():
    kernel = two_steps("dav-2201")
    head, _, tail = kernel.source.rpartition("return 0;")
    with pytest.raises(tilemlir.SimulationError, match="two_steps returned -2, for a workspace that is too small"):
        kernel.with_source(f"{head}return -2;{tail}").simulate(*two_steps_arguments())


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_lowering_in_two_steps_gives_the_source_that_the_pipeline_gives(target):
    module = parse_module(TWO_STEPS)
    run_passes(make_context(), module, standard_pipeline(target))
    assert two_steps(target).source == emit_source(module)


def test_compiling_leaves_the_collector_as_it_was():
    before = gc.get_threshold()
    with pytest.raises(tilemlir.CompileError):
        tilemlir.compile("func.func @", "sm_80")
    assert gc.get_threshold() == before

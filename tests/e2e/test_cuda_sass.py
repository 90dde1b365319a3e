"""The machine code that ptxas makes of the samples, and what the emulator counts in them. See docs/cuda.md."""

import re
from functools import cache

import numpy as np
import pytest

import tilemlir
from examples.kernels.cases import KERNELS
from tests.support.end_to_end import compiled, kernel_path
from tests.support.samples import EXAMPLES, SAMPLE_FILES
from tests.support.sass import count, disassemble
from tests.support.spellings import cost
from tilemlir.driver.nvrtc import compile_source
from tilemlir.runtime.simulation import simulate_cuda

SMALL_ATTENTION = EXAMPLES / "attention_128x64.mlir"


@cache
def fast_kernel(path, target):
    return disassemble(compiled(path, target).source, target)


def wgmma_waits(loop):
    """The position of each, and how many groups it leaves in flight."""
    return [(at, int(text[-1])) for at, text in enumerate(loop) if text.startswith("WARPGROUP.DEPBAR")]


def test_a_k_step_on_hopper():
    sass = fast_kernel(kernel_path("gemm_relu"), "sm_90a")
    step = sass.loop_with("HGMMA")
    assert (count(step, "HGMMA"), count(step, "BAR"), sass.spilled_bytes) == (4, 0, 0)
    assert [pending for _, pending in wgmma_waits(step)] == [1]
    assert len(step) <= 56


def test_a_k_step_on_blackwell():
    sass = fast_kernel(kernel_path("gemm_relu"), "sm_100a")
    step = sass.loop_with("UTCHMMA")
    assert (count(step, "UTCHMMA"), count(step, "BAR"), sass.spilled_bytes) == (4, 0, 0)
    assert len(step) <= 56


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize("name", ["gemm_relu", "attention"])
def test_the_registers_that_consumers_ask_for_exist(name, target):
    """ptxas does not check the sum, and a block whose pool is too small hangs."""
    sass, source = fast_kernel(kernel_path(name), target), compiled(kernel_path(name), target).source
    groups = int(re.search(r"__launch_bounds__\((\d+)", source)[1]) // 128
    fewer, more = (int(re.search(rf"tl::registers_{way}<(\d+)>", source)[1]) for way in ("dec", "inc"))
    assert count([text for _, text in sass.code], "USETMAXREG") == 2
    assert fewer <= sass.registers <= more
    assert fewer + more * (groups - 1) <= sass.registers * groups


def test_the_softmax_runs_beside_a_gemm_on_hopper():
    sass = fast_kernel(kernel_path("attention"), "sm_90a")
    trip = sass.loop_with("HGMMA")
    assert (count(trip, "HGMMA"), sass.spilled_bytes) == (16, 0)
    assert len(trip) <= 500
    (start, in_flight), (end, drained) = wgmma_waits(trip)
    assert (in_flight, drained) == (1, 0)
    assert count(trip[start:end], "MUFU") >= 64


def test_the_softmax_works_in_pairs_on_blackwell():
    sass = fast_kernel(kernel_path("attention"), "sm_100a")
    trip = sass.loop_with("MUFU.EX2")
    assert (count(trip, "FFMA2"), count(trip, "FMUL2"), count(trip, "FADD2"), sass.spilled_bytes) == (32, 32, 64, 0)
    assert len(trip) + len(sass.loop_with("UTCHMMA")) <= 457


def test_a_k_step_on_ampere():
    sass = fast_kernel(kernel_path("gemm_relu"), "sm_80")
    step = sass.loop_with("HMMA")
    assert (count(step, "HMMA"), sass.spilled_bytes) == (128, 0)
    assert len(step) <= 218


def test_only_the_last_trip_is_masked_on_ampere():
    trip = fast_kernel(kernel_path("attention"), "sm_80").loop_with("HMMA")
    assert (count(trip, "HMMA"), count(trip, "FSEL")) == (256, 0)
    assert len(trip) <= 834


def spill_remarks(kernel):
    return [remark for remark in kernel.remarks if "spill" in remark.message]


@pytest.mark.parametrize(
    ("path", "target"),
    [(kernel_path("attention"), "sm_80"), (kernel_path("attention"), "sm_86"), (SMALL_ATTENTION, "sm_80")],
    ids=["sm_80", "sm_86", "fewer keys"],
)
def test_attention_does_not_spill_on_ampere(path, target):
    assert fast_kernel(path, target).spilled_bytes == 0 and not spill_remarks(compiled(path, target))


def test_a_spill_has_its_remark():
    text = kernel_path("gemm_relu").read_text().replace("128x", "256x").replace("(128, 256)", "(256, 256)")
    kernel = tilemlir.compile(text, "sm_80")
    (remark,) = spill_remarks(kernel)
    assert re.search(r"needs about 3\d\d and has 255 \(%acc takes 256", remark.message) and remark.line == 19
    assert disassemble(kernel.source, "sm_80").spilled_bytes > 0


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("case", list(KERNELS["attention"]()), ids=lambda case: case.label)
def test_attention_with_fewer_keys_is_right(target, case):
    case.args[case.output][...] = np.nan
    compiled(SMALL_ATTENTION, target).simulate(*case.args, cores=2)
    assert case.error() <= case.tolerance


@pytest.mark.parametrize("path", SAMPLE_FILES, ids=lambda path: path.stem)
def test_every_sample_assembles_for_hopper_with_no_message(path):
    log = compile_source(compiled(path, "sm_90a").source, "sm_90a").log
    assert "Used" in log and not re.search(r"C75\d\d|warning", log), log


@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel_assembles_for_blackwell_with_no_message(name):
    log = compile_source(compiled(kernel_path(name), "sm_100a").source, "sm_100a", only=0).log
    assert "Used" in log and not re.search(r"C75\d\d|warning", log), log


@cache
def counted(name, target):
    """The first case of each kernel is aligned, so it takes the fast variant."""
    kernel, case = compiled(kernel_path(name), target), next(KERNELS[name]())
    (stats,) = simulate_cuda(kernel.source, target, kernel._plan, case.args, 2)
    return stats, case.args


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("name", ["softmax", "rmsnorm"])
def test_rows_are_read_and_written_once_in_wide_pieces(name, target):
    stats, (x, *_) = counted(name, target)
    # Each block of RMSNorm also reads the weights, which are one row.
    assert (stats.bytes_read, stats.bytes_written) == (x.nbytes * (2 if name == "rmsnorm" else 1), x.nbytes)
    assert {width for line in (*stats.global_reads.values(), *stats.global_writes.values()) for width in line} == {16}
    sass = fast_kernel(kernel_path(name), target)
    accesses = [text.split()[0] for _, text in sass.code if re.match(r"(LDG|STG)\b", text)]
    assert accesses and all(".128" in opcode for opcode in accesses)
    assert sass.spilled_bytes == 0


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("name", ["gemm_relu", "linear_silu", "gemm_split_k", "attention", "softmax", "rmsnorm"])
def test_main_loops_have_no_bank_conflicts(name, target):
    stats, _ = counted(name, target)
    lines = compiled(kernel_path(name), target).source.split("\n")
    calls = {lines[line - 1].strip().partition("(")[0] for line, passes in stats.bank_conflicts.items() if passes}
    # An f32 accumulator is staged 8 bytes at a time, in two passes, once for each block.
    assert calls == ({"tl::store_shared_8"} if name == "gemm_split_k" else set())


def test_conflicts_are_counted_once_the_swizzle_is_gone():
    kernel, case = compiled(kernel_path("gemm_relu"), "sm_80"), next(KERNELS["gemm_relu"]())
    source = kernel.source.replace("flips = Width - 16", "flips = 0")
    (stats,) = simulate_cuda(source, "sm_80", kernel._plan, case.args, 2)
    assert case.error() <= case.tolerance and stats.bank_conflicts.total() > 0


def test_a_running_offset_in_python_costs_what_a_step_does_in_mlir():
    """tests/examples has every sample, spelling and target."""
    step = fast_kernel(kernel_path("gemm_relu"), "sm_80").loop_with("HMMA")
    assert cost("gemm_relu", "running", "sm_80") <= 1.02 * len(step)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
def test_the_attention_needs_no_slower_route(target):
    assert not compiled(kernel_path("attention"), target).remarks

"""The report's counts have right values that can be worked out by hand, and its times must obey the physics."""

import json

import ml_dtypes
import numpy as np
import pytest
from xdsl.dialects.builtin import UnitAttr

import tilemlir
import tilemlir.language as T
from benchmarks import calibration
from benchmarks.calibration import KERNELS, attention, estimate, gemm, model, streaming_add
from benchmarks.llm.gemms import w4a16_gemm
from benchmarks.stages_picture import with_stages
from examples import tuned_gemm
from tests.support.samples import EXAMPLES, calls_of
from tilemlir.cli.estimates import model_of
from tilemlir.dialects.ascend.flags import SetFlagOp
from tilemlir.driver.loading import read_module
from tilemlir.performance import replay
from tilemlir.performance.walk import spread
from tilemlir.runtime.simulation import typical_cores
from tilemlir.targets import all_targets
from tilemlir.targets.figures import figures_of
from tilemlir.transforms.schedule import multi_buffering

GEMM = KERNELS / "gemm_relu.mlir"
ONE_OF_EACH = ["sm_80", "sm_90a", "sm_100a", "dav-2201", "dav-3510"]


def report(program, target, *args, **figures):
    return model(program, target).analyse(args, figures).report


def test_every_target_has_figures_with_sources():
    cores = {"sm_80": 108, "sm_86": 72, "sm_89": 128, "sm_90a": 132, "sm_100a": 148, "dav-2201": 24, "dav-3510": 32}
    cores |= {"sm_103a": 148, "sm_120a": 170}
    for name in all_targets():
        figures = figures_of(name)
        assert figures["cores"] == typical_cores(name) == cores[name]
        assert all(figure.source for figure in figures.table.values())


@pytest.mark.parametrize("target", ONE_OF_EACH)
def test_a_gemm_is_counted_exactly_and_is_no_faster_than_its_roofline(target):
    m, n, k = 512, 1024, 2048
    found = estimate(GEMM, target, *gemm(m, n, k))
    assert found.work.matrix_flops == 2 * m * n * k
    assert found.work.least_bytes == found.work.dram_bytes == 2 * (m * k + k * n + m * n)
    assert found.work.least_bytes < found.work.requested_bytes <= 2 * (m * k * n // 256 + k * n * m // 128 + m * n)
    assert found.work.roofline_seconds < found.core_seconds < found.seconds
    assert found.cores_used == 16 and not found.assumptions
    assert all(0 < share <= 1 for share in found.busy.values())


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_only_the_bytes_inside_a_memref_count(target):
    assert estimate(GEMM, target, *gemm(8, 8, 24)).work.requested_bytes == 2 * (8 * 24 + 24 * 8 + 8 * 8)


@pytest.mark.parametrize("target", ["sm_90a", "dav-3510"])
def test_a_causal_mask_skips_gemms_and_makes_one_core_the_busiest(target):
    found = estimate(KERNELS / "attention.mlir", target, *attention(2, 512))
    assert found.work.matrix_flops == 2 * (1 + 2 + 3 + 4) * 2 * 2 * 128**3
    assert found.core_seconds < 0.75 * (found.seconds - figures_of(target)["launch_us"] * 1e-6)
    assert not found.assumptions


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_stages_hide_the_loads(target):
    one, three = (estimate(with_stages(stages), target, *gemm(128, 256, 2048)) for stages in (1, 3))
    assert one.core_seconds > 1.2 * three.core_seconds
    assert any(stall.share > 0.15 and stall.location.startswith("<string>:") for stall in one.stalls)


def test_memories_list_their_tiles_and_ptxas_gives_the_registers():
    (kernel,) = report(GEMM, "sm_90a", *gemm(256, 256, 256)).kernels
    shared = next(memory for memory in kernel.memories if memory.name == "shared")
    tiles = {tile.name: tile for tile in shared.tiles}
    assert tiles["%a"].bytes == tiles["%a"].versions * 128 * 64 * 2 and tiles["%a"].versions > 1
    assert max(tile.address + tile.bytes for tile in shared.tiles) < shared.bytes <= shared.capacity == 232448
    room = kernel.occupancy
    assert (room.spilled_bytes, room.blocks_per_core) == (0, 1) and "shared memory" in room.limited_by
    assert 128 < room.registers < room.worker_registers


def test_without_sizes_every_variant_is_listed_and_nothing_is_timed():
    found = report(GEMM, "sm_90a")
    assert [kernel.name for kernel in found.kernels] == ["gemm_relu_fast", "gemm_relu_general"]
    assert found.seconds is None and "No estimate" in str(found)
    assert [kernel.name for kernel in report(GEMM, "sm_90a", *gemm(9, 9, 9)).kernels] == ["gemm_relu_general"]
    assert report(GEMM, "sm_90a", *gemm(0, 8, 8)).seconds == 0


def test_a_stream_of_data_takes_as_long_as_dram_needs():
    softmax, rows = KERNELS / "softmax.mlir", (8192, 4096)
    for bandwidth in (500, 1000):
        found = report(softmax, "sm_90a", rows, rows, dram_gb_per_s=bandwidth, dram_efficiency=1, launch_us=0)
        assert found.seconds == pytest.approx(4 * 8192 * 4096 / (bandwidth * 1e9), rel=0.05)
        assert found.kernels[0].estimate.bottleneck == "DRAM"
        assert json.loads(found.json())["figures"]["dram_gb_per_s"] == {"value": bandwidth, "source": "given"}


def test_a_small_l2_lets_more_through():
    def through(size):
        return report(GEMM, "dav-2201", *gemm(1024, 1024, 512), l2_mib=size, cores=2).kernels[0].estimate.work

    assert through(0).dram_bytes == through(0).requested_bytes > through(1).dram_bytes > through(64).dram_bytes


def test_samples_are_distinct_and_spread_out():
    for count in range(1, 140):
        chosen = spread(count, 74)
        assert chosen == sorted(set(chosen)) and len(chosen) == min(count, 74) and count - 2 <= chosen[-1] < count


def test_stopping_the_replay_early_changes_little(monkeypatch):
    whole = report(GEMM, "sm_90a", *gemm(1024, 1024, 2048), cores=2).seconds
    monkeypatch.setattr(replay, "_STEP_BUDGET", 4000)
    assert report(GEMM, "sm_90a", *gemm(1024, 1024, 2048), cores=2).seconds == pytest.approx(whole, rel=0.05)


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_data_steers_the_estimate_where_it_is_given(target):
    path = EXAMPLES / "programs" / "a5_block_sparse_skip.mlir"
    args = calls_of(path)[-1].arguments()
    mask = next(array for array in args if isinstance(array, np.ndarray) and array.dtype.kind == "i")
    mask[...] = 3
    dense, unknown = estimate(path, target, *args), estimate(path, target, *(getattr(v, "shape", v) or v for v in args))
    assert unknown.work == dense.work and not dense.assumptions
    assert "a5_block_sparse_skip.mlir:" in unknown.assumptions[0] and "depends on data" in unknown.assumptions[0]
    mask.flat[::2] = 0
    assert estimate(path, target, *args).work.matrix_flops < 0.6 * dense.work.matrix_flops


def test_a_fallback_is_estimated_without_its_branches():
    path = EXAMPLES / "programs" / "a5_block_sparse_skip.mlir"
    module = read_module(path)
    next(op for op in module.walk() if op.name == "tile.launch").fallback = UnitAttr()
    shapes = [getattr(v, "shape", v) or v for v in calls_of(path)[-1].arguments()]
    found, plain = (estimate(program, "dav-2201", *shapes) for program in (module, path))
    assert found.work.matrix_flops < plain.work.matrix_flops and "never taken" in found.assumptions[0]


def test_data_steers_a_kernel_that_allocates_its_result_and_takes_coded_bytes():
    @T.prim_func
    def repeat(
        Count: T.Tensor((1,), "int32"), S: T.Tensor((128,), T.float8_e8m0fnu), Y: T.Tensor((64, 128), "float32")
    ):
        with T.Kernel(1):
            for row in T.serial(Count[0]):
                for j in T.Parallel(128):
                    Y[row, j] = S[j]

    kernel, scales = tilemlir.compile(repeat, "sm_80", out_idx=2), np.ones(128, ml_dtypes.float8_e8m0fnu)
    few, many = (kernel.report(np.int32([count]), scales) for count in (1, 64))
    assert few.seconds < many.seconds and not many.kernels[0].estimate.assumptions


def test_a_wait_with_no_signal_is_named_and_does_not_hang():
    broken = model_of(streaming_add(1, 4096 * 4, 1), "dav-2201")
    first = next(op for op in broken.lowered.walk() if isinstance(op, SetFlagOp))
    first.parent.erase_op(first)
    assert "no signal for a wait" in broken.analyse([]).report.kernels[0].estimate.assumptions[0]


def test_the_vendors_gemm_on_the_950_is_within_15_percent():
    """The A2's is left to `make bench`: one of its figures is fitted to it."""
    assert abs(next(calibration.vendor_gemm_points("dav-3510")).error) < 0.15


@pytest.mark.parametrize(
    ("args", "figures", "error", "message"),
    [
        ([(8, 8)], {}, TypeError, "takes 3 arguments, got 1"),
        ([(8, 8), "8x8", (8, 8)], {}, TypeError, "argument %B: expected a shape"),
        ([(8, 8), (8, -1), (8, 8)], {}, ValueError, "argument %B: a shape has no negative size"),
        ([(8, 8), (2**40, 2**40), (8, 8)], {}, ValueError, "at most 2\\^48 bytes"),
        ([(8, 8), (8,), (8, 8)], {}, ValueError, "argument %B: expected rank 2"),
        ([], {"core": 2}, ValueError, "did you mean 'cores'"),
        ([], {"cores": 2.5}, ValueError, "whole number from 1 to 1024"),
        ([], {"clock_ghz": 0}, ValueError, "clock_ghz is a number from"),
        ([], {"clock_ghz": float("nan")}, ValueError, "not nan"),
        ([], {"clock_ghz": "1"}, TypeError, "is a number, not str"),
    ],
)
def test_bad_input(args, figures, error, message):
    with pytest.raises(error, match=message):
        report(GEMM, "dav-2201", *args, **figures)


def test_spills_cost_time_and_more_once_they_leave_l1(monkeypatch):
    def seconds(moved, stack):
        monkeypatch.setattr("tilemlir.performance.cuda.occupancy._ask_ptxas", lambda *args: [168, moved, moved, stack])
        return estimate(GEMM, "sm_80", *gemm(128, 256, 2048)).core_seconds

    assert seconds(0, 0) < seconds(1000, 8) < seconds(1000, 1000) < seconds(2000, 1000)


def test_a_vector_in_an_unrolled_loop_counts_once_for_its_run():
    assert estimate(streaming_add(2048, 8192), "sm_100a").bottleneck == "DRAM"


def test_neighbouring_words_of_shared_memory_load_together():
    kernel = tilemlir.compile(w4a16_gemm(T, N=128, K=1024), "sm_90a")
    (found,) = kernel.report((16, 1024), (128, 512), (8, 128), (16, 128)).kernels
    assert found.estimate.busy["shared memory"] < found.estimate.busy["ALU"]


def test_short_trips_get_the_buffers_that_hide_their_loads(monkeypatch):
    def seconds():
        kernel = tuned_gemm.gemm.get_tir(rows=64, columns=16)
        return tilemlir.compile(kernel, "sm_90a").report((512, 8192), (8192, 128), (512, 128)).seconds

    chosen = seconds()
    monkeypatch.setattr(multi_buffering, "_MOST_FOR_A_PRODUCER", 4)
    assert chosen < 0.85 * seconds()

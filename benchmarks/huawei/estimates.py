"""Lets `autotune` choose among a few tiles for each shape, and estimates the best on the chip that was measured."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

import tilemlir
from benchmarks.huawei import kernels
from benchmarks.huawei.kernels import DEPTH, HEADS, LATENT, MOST_SPLITS, PAGE, ROPE
from benchmarks.huawei.measured import Shape
from tilemlir.api.autotuning import set_autotune_inputs
from tilemlir.performance.report import Report

FIGURES = {
    "910B1": {},
    # The cores and the clock are in the package's description of the chip, and L2's rate is scaled by them. DRAM's is
    # that of its SwiGLU over 5.6 GB, the one elementwise run that L2 cannot help, which is not among our shapes.
    "910B4-1": {"cores": 20, "clock_ghz": 1.65, "l2_gb_per_s": 3716, "dram_gb_per_s": 1600, "dram_efficiency": 0.71},
}
_MOST_ELEMENTS = 16384
"""Of a tile of rows. No more than that many of f32 fit UB beside their copies."""


@dataclass(frozen=True)
class Problem:
    kernel: Callable
    fixed: dict
    configs: list[dict]
    args: list
    """Shapes, but for the arrays that steer the kernel."""


def _gemm_tiles(m: int, form: str) -> list[dict]:
    tiles = [(16, 32, 512), (16, 64, 512), (16, 128, 256), (16, 256, 128)] * (m <= 32)
    tiles = tiles or [(128, 256, 64), (128, 128, 128), (64, 64, 256)]
    return [{"bm": bm, "bn": bn, "bk": bk * (1 + ("i8" in form))} for bm, bn, bk in tiles]


def _row_tiles(rows: int, width: int) -> list[dict]:
    """The most rows that may fit or that all the cores leave to one, a half and a quarter of that, and a lone row."""
    most = min(2 ** int(math.log2(max(_MOST_ELEMENTS // width, 1))), 2 ** math.ceil(math.log2(rows)))
    counts = {most, most // 2, most // 4} if rows > 1024 else {1, min(most, 8)}
    return [{"rows": count} for count in sorted(counts - {0})]


def problem_of(shape: Shape) -> Problem:
    form, (m, n, *rest) = shape.form, shape.sizes
    nz = (-(-n // 32), -(-rest[0] // 16), 16, 32) if "i8" in form else None
    match shape.operator:
        case "matmul" | "quantised matmul":
            args = [(m, *rest), nz or (n, *rest), (n,), (n,), (m,), (m, n)]
            return Problem(kernels.matmul, {"form": form}, _gemm_tiles(m, form), args)
        case "grouped matmul":
            experts, starts = len(shape.groups), np.cumsum([0, *shape.groups], dtype=np.int32)
            args = [(m, *rest), (experts, *(nz or (*rest, n))), starts, (experts, n), (m,), (m, n)]
            return Problem(kernels.grouped_matmul, {"form": form}, _gemm_tiles(m, form)[-3:], args)
        case "RMSNorm":
            return Problem(kernels.rmsnorm, {"width": n}, _row_tiles(m, n), [(m, n), (n,), (m, n), (m,)])
        case "dynamic quantisation":
            return Problem(kernels.quantise, {"width": n}, _row_tiles(m, n), [(m, n), (m, n), (m,)])
        case "softmax":
            width = 64 if n <= 64 else 8192
            return Problem(kernels.softmax, {"width": width}, _row_tiles(m, width), [(m, n), (m, n)])
        case "top-k gating":
            top = 10 if n == 512 else 8
            fixed = {"width": n, "top": top, "form": form}
            return Problem(kernels.gating, fixed, _row_tiles(m, 2 * n), [(m, n), (n,), (m, top), (m, top), (m, n)])
        case "prefill attention":
            wide, rope = (m, n, HEADS, DEPTH), (m, n, HEADS, ROPE)
            configs = [{"bm": 128, "bn": 128}, {"bm": 144, "bn": 192}]
            return Problem(kernels.prefill, {}, configs, [wide, rope, wide, rope, wide, wide])
    pages = m * math.ceil(n / PAGE)
    args = [(m, HEADS, LATENT), (m, HEADS, ROPE), (pages, PAGE, LATENT), (pages, PAGE, ROPE)]
    args += [np.arange(pages, dtype=np.int32).reshape(m, -1), np.full(m, n, np.int32)]
    args += [(m, HEADS, MOST_SPLITS, LATENT), (m, MOST_SPLITS, HEADS), (m, HEADS, LATENT)]
    return Problem(kernels.decode, {}, [{"splits": splits} for splits in (1, 8, 16)], args)


@cache
def jitted(kernel: Callable) -> Callable:
    return tilemlir.jit(kernel, target="dav-2201", pass_configs={"tl.enable_fast_math": True})


def estimate(shape: Shape) -> tuple[dict, Report]:
    problem, figures = problem_of(shape), FIGURES[shape.chip]
    tuned = tilemlir.autotune(problem.configs, on_device=False, verbose=False, figures=figures)(jitted(problem.kernel))
    with set_autotune_inputs(problem.args):
        best = tuned.compile(**problem.fixed)
    return best.config, best.report(*problem.args, figures=figures)

"""How long an Ascend core takes over a gemm or a copy."""

from __future__ import annotations

from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute

from tilemlir.dialects.tile import bytes_of
from tilemlir.targets.ascend import BLOCK_BYTES, FRACTAL_ROWS
from tilemlir.targets.description import round_up
from tilemlir.targets.figures import Figures

_BIAS_BYTES_PER_CYCLE, L1_BYTES_PER_CYCLE = 32, 256


def peak_flops(element: Attribute, hf32: bool, figures: Figures) -> float:
    """In a cycle."""
    if element == f32 and not hf32:
        return figures["f32_matrix_flops_per_cycle"]
    return figures["matrix_flops_per_cycle"] * 2 / bytes_of(element)


def gemm_cycles(m: int, n: int, k: int, element: Attribute, hf32: bool, figures: Figures) -> float:
    padded = round_up(m, FRACTAL_ROWS) * round_up(n, FRACTAL_ROWS) * round_up(k, BLOCK_BYTES // bytes_of(element))
    return 2 * padded / peak_flops(element, hf32, figures)


def rate_into(scope: str, figures: Figures) -> float:
    """The bytes that a fill, or a copy on the chip, writes in a cycle."""
    if scope in ("l0a", "l0b"):
        return figures[f"{scope}_bytes_per_cycle"]
    return _BIAS_BYTES_PER_CYCLE if scope == "bt" else L1_BYTES_PER_CYCLE


def window_rate(scope: str, figures: Figures) -> float:
    """The bytes of a tile in `scope` that move to or from global memory in a cycle."""
    if scope == "ub":
        return figures["port_bytes_per_cycle"] / 2  # the two vector cores share one
    return figures["nd2nz_bytes_per_cycle" if scope == "l1" else "fixpipe_bytes_per_cycle"]


def window_cycles(scope: str, size: float, runs: int, figures: Figures) -> float:
    """For `size` bytes of the tile, in `runs` pieces of global memory. A short piece takes as long as a longer one."""
    return max(size / window_rate(scope, figures), runs * figures["row_cycles"], figures["copy_cycles"])

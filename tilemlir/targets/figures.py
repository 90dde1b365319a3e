"""How fast each chip is, and where each figure comes from. docs/estimates.md says how well they predict.

Huawei's own model of the 910B1, `msopmodeling` 1.0.9, agrees on cores, clock, memories, cube rates and the cycles of
f32 `Exp`, `Div` and sums. Its rates into L0 are 7% lower and its DRAM rate is 8% higher. It moves 74 bytes a cycle from
L2 to UB, 50 back and 38 through `Fixpipe`. We take 64 for each, which for `Fixpipe` the vendor's GEMM bears out. The
cost of a launch is fitted to Huawei's SwiGLU and casts, which are not among the operators that we compare with.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches

MOST_CORES = 1024


@dataclass(frozen=True)
class Figure:
    value: float
    source: str


@dataclass(frozen=True)
class Figures:
    """One model of a chip. A figure is per core and in cycles, unless its name says otherwise."""

    device: str
    table: Mapping[str, Figure]

    def __getitem__(self, name: str) -> float:
        return self.table[name].value

    def overridden(self, values: Mapping[str, object]) -> Figures:
        given = {name: Figure(self._checked(name, value), "given") for name, value in values.items()}
        return Figures(f"{self.device}, with other figures" if given else self.device, {**self.table, **given})

    def _checked(self, name: str, value: object) -> float:
        if name not in self.table:
            close = get_close_matches(str(name), list(self.table), n=1)
            advice = f"did you mean '{close[0]}'?" if close else f"the figures are {', '.join(self.table)}"
            raise ValueError(f"the {self.device} has no figure '{name}'; {advice}")
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"the figure {name} is a number, not {type(value).__name__}")
        number: float = value  # type: ignore[assignment]
        whole = name in ("cores", "queue_depth", "threads_per_core", "blocks_per_core")
        low = 1 if whole else 0 if name.endswith(("_cycles", "_us", "_mib")) else 1e-3
        high = MOST_CORES if name == "cores" else 1 if name.endswith(("_efficiency", "_share")) else 10**9
        if not low <= number <= high or (whole and number != math.floor(number)):
            raise ValueError(f"the figure {name} is a {'whole ' * whole}number from {low} to {high}, not {value}")
        return float(number)


def _from(source: str, **values: float) -> dict[str, Figure]:
    return {name: Figure(value, source) for name, value in values.items()}


_ASSUMED = "assumed"


def _nvidia(
    device: str,
    fitted_here: bool,
    fma_lanes: int,
    l2_bytes_per_cycle: int,
    source: str = "NVIDIA's specification",
    **published: float,
) -> Figures:
    def fitted(point: str) -> str:
        return f"fitted to {point}" + ("" if fitted_here else " on an H100, and assumed here")

    table = {
        **_from("NVIDIA's specification", alu_lanes=64, special_lanes=16, shared_bytes_per_cycle=128),
        **_from(source, **published, fma_lanes=fma_lanes),
        **_from(fitted("gemm_relu 4096x4096x4096"), matrix_efficiency=0.83),
        **_from(fitted("attention 128x1024x128"), l2_usable_share=0.5),
        **_from(fitted("softmax 32768x4096"), dram_efficiency=0.9),
        **_from(fitted("gemm_relu 1024x1024x1024"), launch_us=4),
        **_from(_ASSUMED, l2_gb_per_s=round(l2_bytes_per_cycle * published["clock_ghz"]), port_bytes_per_cycle=64),
        **_from(_ASSUMED, l2_latency_cycles=270, dram_latency_cycles=650, tma_latency_cycles=170),
        **_from(_ASSUMED, shared_latency_cycles=28, matrix_latency_cycles=64, signal_cycles=20, block_start_cycles=300),
    }
    return Figures(device, table)


_GEMM = "asc-devkit, matmul_basic_api_high_performance"
_RATES = "asc-devkit, the appendices on theoretical performance"
_COPIES = "fitted to asc-devkit, data_copy"
_ADD = "fitted to asc-devkit, add_high_performance"
_UNBATCHED = "fitted to asc-devkit, matmul_high_performance, case 3"
_TILELANG = "TileLang 0.1.16's estimate for the 950"
_SMALL = "fitted to msopmodeling 1.0.9: SwiGLU on one core, and casts on 1 to 48"
_ASCEND = {
    **_from(_RATES, matrix_flops_per_cycle=8192, l0a_bytes_per_cycle=256, fixpipe_bytes_per_cycle=128),
    **_from(_RATES, vector_bytes_per_cycle=256),
    **_from(_TILELANG, matrix_latency_cycles=8, load_latency_cycles=5, l2_latency_cycles=190),
    **_from(f"{_ADD}, cases 0 and 1 on the A2", scalar_access_cycles=10, dram_latency_cycles=450),
    **_from(_ASSUMED, signal_cycles=10, cross_core_cycles=200, call_cycles=4),
    **_from(_ASSUMED, l2_usable_share=1),
}

_FIGURES = {
    "sm_80": _nvidia(
        "A100 SXM 80 GB", False, 64, 5120, cores=108, clock_ghz=1.41, matrix_flops_per_cycle=2048,
        dram_gb_per_s=2039, l2_mib=40, threads_per_core=2048, blocks_per_core=32,
    ),
    "sm_86": _nvidia(
        "A10", False, 128, 1536, cores=72, clock_ghz=1.695, matrix_flops_per_cycle=1024,
        dram_gb_per_s=600, l2_mib=6, threads_per_core=1536, blocks_per_core=16,
    ),
    "sm_89": _nvidia(
        "RTX 4090", False, 128, 2048, cores=128, clock_ghz=2.52, matrix_flops_per_cycle=512,
        dram_gb_per_s=1008, l2_mib=72, threads_per_core=1536, blocks_per_core=24,
    ),
    "sm_90a": _nvidia(
        "H100 SXM 80 GB", True, 128, 5120, cores=132, clock_ghz=1.83, matrix_flops_per_cycle=4096,
        dram_gb_per_s=3350, l2_mib=50, threads_per_core=2048, blocks_per_core=32,
    ),
    "sm_100a": _nvidia(
        "B200", False, 128, 8192, cores=148, clock_ghz=1.86, matrix_flops_per_cycle=8192,
        dram_gb_per_s=7700, l2_mib=126, threads_per_core=2048, blocks_per_core=32,
    ),
    "sm_103a": _nvidia(
        "B300", False, 128, 8192, "assumed from the B200 and others' reports",
        cores=148, clock_ghz=1.86, matrix_flops_per_cycle=8192, special_lanes=32,
        dram_gb_per_s=7700, l2_mib=126, threads_per_core=2048, blocks_per_core=32,
    ),
    "sm_120a": _nvidia(
        "RTX 5090", False, 128, 2048, "others' reports", cores=170, clock_ghz=2.407, matrix_flops_per_cycle=512,
        dram_gb_per_s=1792, l2_mib=96, threads_per_core=1536, blocks_per_core=24,
    ),
    "dav-2201": Figures("Ascend A2", {
        **_from(_GEMM, cores=24, clock_ghz=1.85, dram_gb_per_s=1800, l2_gb_per_s=5000, l2_mib=192, queue_depth=32),
        **_ASCEND,
        **_from(_RATES, l0b_bytes_per_cycle=128, f32_matrix_flops_per_cycle=2048, special_lanes=32, reduce_cycles=7),
        **_from(f"fitted to {_GEMM}, MTE2's busy time", nd2nz_bytes_per_cycle=82),
        **_from(_COPIES, dram_efficiency=0.83, copy_cycles=20),
        **_from(_UNBATCHED, row_cycles=3.8),
        **_from(f"{_ADD}, the vector unit's busy time", vector_latency_cycles=22),
        **_from(_SMALL, launch_us=3, core_start_us=0.11),
        **_from("asc-devkit, the guide's worst case for rows off 512 bytes", unaligned_efficiency=0.7),
        **_from(_ASSUMED, port_bytes_per_cycle=128),
    }),
    "dav-3510": Figures("Ascend 950PR", {
        **_from(_GEMM, cores=32, clock_ghz=1.65, dram_gb_per_s=1600, l2_gb_per_s=5000),
        **_ASCEND,
        **_from(_RATES, l0b_bytes_per_cycle=256, f32_matrix_flops_per_cycle=512, special_lanes=16, reduce_cycles=1),
        **_from("asc-devkit, data_copy", l2_mib=128),
        **_from(_COPIES, dram_efficiency=1, copy_cycles=39),
        **_from(_UNBATCHED, row_cycles=2.8),
        **_from(f"{_ADD}, the vector unit's busy time", vector_latency_cycles=34),
        **_from(_TILELANG, port_bytes_per_cycle=100, nd2nz_bytes_per_cycle=100),
        **_from(_ASSUMED, queue_depth=32, simt_start_cycles=200),
        **_from("assumed from the A2", launch_us=3, core_start_us=0.11),
        **_from(_ASSUMED, unaligned_efficiency=1),
    }),
}  # fmt: skip


def figures_of(target: str) -> Figures:
    return _FIGURES[target]

"""Kernels that LLM serving and training spend their time in, written as a user of a tile language would write them.

Each factory takes the language module `T` (tilemlir's or TileLang's) and the model's sizes, whose defaults are real
ones. `CASES[name]` holds the factory, the smaller sizes that a simulation uses (tile sizes stay the same), and a
function that makes small arguments and the expected results with NumPy: `(args, {position: expected})`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from benchmarks.llm import attention, gemms, rows


@dataclass
class Case:
    factory: Callable
    data: Callable
    small: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    tolerance: float = 0.01
    """Of the largest expected magnitude."""

    def program(self, T, small=False):
        return self.factory(T, **self.options, **(self.small if small else {}))

    def inputs(self):
        return self.data(np.random.default_rng(0), **self.options, **self.small)


_paged = partial(Case, attention.paged_decode, attention.paged_decode_data, {"kv_heads": 1, "splits": 2})
_w4a16 = partial(Case, gemms.w4a16_gemm, gemms.w4a16_gemm_data, {"N": 128, "K": 512})
_moe = partial(Case, gemms.moe_gemm, gemms.moe_gemm_data, {"experts": 2, "N": 128, "K": 320})
CASES = {
    "attn_bwd": Case(attention.attention_backward, attention.attention_backward_data, {"heads": 1}),
    "attn_bwd_swapped": Case(
        attention.attention_backward, attention.attention_backward_data, {"heads": 1}, {"swapped": True}
    ),
    "varlen_bounded": Case(attention.varlen_attention, attention.varlen_attention_data, {"heads": 1}),
    "varlen_overread": Case(
        attention.varlen_attention, attention.varlen_attention_data, {"heads": 1}, {"bounded": False}
    ),
    "paged64": _paged(),
    "paged64_m64": _paged({"rows": 64}),
    "paged16_copies": _paged({"page": 16}),
    "paged16_gather": _paged({"page": 16, "gather": True}),
    "mla": Case(attention.mla_decode, attention.mla_decode_data, {"heads": 64}),
    "fp8_block": Case(gemms.fp8_block_gemm, gemms.fp8_block_gemm_data, {"N": 128, "K": 640}),
    "w4a16_m16": _w4a16(),
    "w4a16_m128": _w4a16({"bm": 128, "swapped": False}),
    "moe_gather": _moe(),
    "moe_sorted": _moe({"gather": False}),
    "swiglu": Case(gemms.swiglu_gemm, gemms.swiglu_gemm_data, {"N": 128, "K": 320}),
    "gemv": Case(gemms.gemv, gemms.gemv_data, {"N": 16, "K": 2048}),
    "skinny": Case(gemms.skinny_gemm, gemms.skinny_gemm_data, {"N": 64, "K": 1280}),
    "quant_token": Case(rows.quantise_fp8, rows.quantise_fp8_data, tolerance=0.04),
    "quant_group": Case(rows.quantise_fp8, rows.quantise_fp8_data, {"N": 256}, {"rows": 32, "group": 128}, 0.04),
    "xent": Case(rows.cross_entropy, rows.cross_entropy_data, {"vocabulary": 9472}),
    "top_k": Case(rows.router_top_k, rows.router_top_k_data, tolerance=1e-6),
    "cumsum": Case(rows.cumsum, rows.cumsum_data, {"N": 8192}, tolerance=1e-5),
}

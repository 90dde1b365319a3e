"""Kernels that LLM serving and training spend their time in, written as a user of a tile language would write them.

Each factory takes the language module `T` (tilemlir's or TileLang's) and the model's sizes, whose defaults are real
ones. `CASES[name]` holds the factory, the smaller sizes that a simulation uses (tile sizes stay the same), and a
function that makes small arguments and the expected results with NumPy: `(args, {position: expected})`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from benchmarks.llm import attention, gemms, rows

FAST_MATH = {"tl.enable_fast_math": True}


@dataclass
class Case:
    factory: Callable
    data: Callable
    tiles: tuple[str, ...]
    """The factory's parameters that are tile sizes."""
    loop: Callable[..., int] | None
    """Gives the trips of the main loop from the sizes, or 0 if there is none. None if they depend on the call."""
    small: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    tolerance: float = 0.01
    """Of the largest expected magnitude."""
    mark: int | None = None
    """The most instructions that one trip should take on sm_90a."""

    @property
    def sizes(self):
        defaults = list(inspect.signature(self.factory).parameters.values())[1:]
        return {parameter.name: parameter.default for parameter in defaults} | self.options

    @property
    def trips(self):
        return self.loop and self.loop(**self.sizes)

    def runs_on(self, target):
        from tilemlir.dialects.tile.elements import f8E4M3FN  # TileLang's environment imports this module too
        from tilemlir.targets import find_target

        return "fp8" not in self.factory.__name__ or f8E4M3FN in find_target(target).elements

    def resized(self, sizes):
        """With other tile sizes. The small tensors grow with the tiles, since some kernels take only whole tiles."""
        if not sizes:
            return self
        growth = max(-(-value // (self.sizes[name] or 1)) for name, value in sizes.items())
        small = {name: n * growth if name in ("N", "K", "heads") else n for name, n in self.small.items()}
        return replace(self, options=self.options | sizes, small=small, mark=None)

    def program(self, T, small=False):
        return self.factory(T, **self.options | (self.small if small else {}))

    def inputs(self):
        return self.data(np.random.default_rng(0), **self.sizes | self.small)

    def check(self, run):
        """Calls the small program on NumPy arrays, and compares."""
        arguments, expected = self.inputs()
        run(*arguments)
        for position, wanted in expected.items():
            bound = self.tolerance * np.abs(wanted).max()
            np.testing.assert_allclose(arguments[position].astype(np.float64), wanted, rtol=0, atol=bound)


def _kind(module, name, tiles, loop, **small):
    return partial(Case, getattr(module, name), getattr(module, f"{name}_data"), tuple(tiles.split()), loop, small)


def _along_k(K, bk=128, **_):
    return K // bk


_backward = _kind(attention, "attention_backward", "keys queries", None, heads=1)
_varlen = _kind(attention, "varlen_attention", "block", None, heads=1)
_paged = _kind(attention, "paged_decode", "rows step", None, kv_heads=1, splits=2)
_w4a16 = _kind(gemms, "w4a16_gemm", "bm bn bk", _along_k, N=128, K=512)
_moe = _kind(gemms, "moe_gemm", "bm bn bk", _along_k, experts=2, N=128, K=320)
_entropy = _kind(rows, "cross_entropy", "step", lambda vocabulary, step: -(-vocabulary // step), vocabulary=9472)
CASES = {
    "attn_bwd": _backward(mark=700),
    "attn_bwd_swapped": _backward({"swapped": True}, mark=700),
    "varlen_bounded": _varlen(mark=520),
    "varlen_overread": _varlen({"bounded": False}),
    "paged64": _paged(mark=280),
    "paged64_m64": _paged({"rows": 64}),
    "paged16_copies": _paged({"page": 16}, mark=330),
    "paged16_gather": _paged({"page": 16, "gather": True}, mark=400),
    "mla": _kind(attention, "mla_decode", "rows step", None, heads=64)(mark=650),
    "fp8_block": _kind(gemms, "fp8_block_gemm", "bm bn", _along_k, N=128, K=640)(),
    "w4a16_m16": _w4a16(mark=400),
    "w4a16_m128": _w4a16({"bm": 128, "swapped": False}),
    "moe_gather": _moe(mark=80),
    "moe_sorted": _moe({"gather": False}),
    "swiglu": _kind(gemms, "swiglu_gemm", "bm bn bk", _along_k, N=128, K=320)(),
    "gemv": _kind(gemms, "gemv", "bn bk", _along_k, N=16, K=2048)(mark=157),
    "skinny": _kind(gemms, "skinny_gemm", "bm bn bk", _along_k, N=64, K=1280)(),
    "quant_token": _kind(rows, "quantise_fp8", "rows", lambda **_: 0)(tolerance=0.04, mark=486),
    "quant_group": _kind(rows, "quantise_fp8", "rows group", lambda **_: 0, N=256)(
        {"rows": 32, "group": 128}, 0.04, mark=346
    ),
    "xent": _entropy(mark=190),
    "top_k": _kind(rows, "router_top_k", "rows", lambda top, **_: top)(tolerance=1e-6, mark=488),
    "cumsum": _kind(rows, "cumsum", "step", lambda N, step: N // step, N=8192)(tolerance=1e-5),
}

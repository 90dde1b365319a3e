"""A tile compiler: one source for CUDA and Ascend C, race-checked on a CPU."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilemlir.api.autotuning import autotune
    from tilemlir.api.interpreting import interpret
    from tilemlir.api.jitting import jit
    from tilemlir.api.kernel import compile
    from tilemlir.api.loading import load
    from tilemlir.diagnostics import CompileError, GradientWarning, PerformanceWarning, UnwrittenWarning
    from tilemlir.runtime.device import limit_sms
    from tilemlir.sim.errors import SimulationError

__version__ = "0.1.0"
__all__ = [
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

# Imported on first use, so that the command-line tools start quickly.
_HOMES = {
    **dict.fromkeys(("CompileError", "GradientWarning", "PerformanceWarning", "UnwrittenWarning"), "diagnostics"),
    "SimulationError": "sim.errors",
    "autotune": "api.autotuning",
    "compile": "api.kernel",
    "interpret": "api.interpreting",
    "jit": "api.jitting",
    "limit_sms": "runtime.device",
    "load": "api.loading",
    # What TileLang's kernels expect of its top level.
    "PassConfigKey": "ir.fast_math",
    "TensorSupplyType": "api.profiler",
    "cdiv": "language",
    "next_power_of_2": "language.maths",
}
_MODULES = ("autotuner", "language", "layout", "profiler")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"tilemlir.{name}")
    if name == "math":  # TileLang's has cdiv and next_power_of_2
        return import_module("tilemlir")
    if name not in _HOMES:
        raise AttributeError(f"module 'tilemlir' has no attribute '{name}'")
    return getattr(import_module(f"tilemlir.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

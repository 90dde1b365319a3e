"""A tile compiler: one source for CUDA and Ascend C, race-checked on a CPU."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilemlir.diagnostics import CompileError
    from tilemlir.interpreting import interpret
    from tilemlir.kernel import compile
    from tilemlir.sim.errors import SimulationError

__all__ = ["CompileError", "SimulationError", "compile", "interpret"]

# Imported on first use, so that the command-line tools start quickly.
_HOMES = {
    "CompileError": "tilemlir.diagnostics",
    "SimulationError": "tilemlir.sim.errors",
    "compile": "tilemlir.kernel",
    "interpret": "tilemlir.interpreting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tilemlir' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

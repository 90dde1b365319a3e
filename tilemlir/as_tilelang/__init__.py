"""Runs code that was written for TileLang, unedited. docs/porting.md describes it."""

from __future__ import annotations

import sys
from importlib.util import find_spec

SIMULATION_WARNING = "the arrays are on the CPU"
"""How the warning starts that a simulated call gives. Whoever uses the switch has asked for simulation."""


def activate(target: str) -> None:
    """Makes `import tilelang` give tilemlir, for this chip. With no GPU to run it, every launch is simulated."""
    from tilemlir.as_tilelang.importing import Finder
    from tilemlir.as_tilelang.names import modules_for
    from tilemlir.targets import find_target

    find_target(target)
    if "tilelang" in sys.modules:
        raise RuntimeError("tilelang has been imported already, so tilemlir cannot take its place")
    sys.meta_path.insert(0, Finder(modules_for(target)))
    if find_spec("torch") is not None:
        from tilemlir.as_tilelang.torch_on_cpu import stand_in_for_gpu

        stand_in_for_gpu(target)

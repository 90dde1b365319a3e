"""`tilelang.testing`."""

from __future__ import annotations

import operator
import random
import sys
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from tilemlir.api.profiler import check_close


def set_random_seed(seed: int = 42) -> None:
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)


def torch_assert_close(
    a: Any, b: Any, rtol: float = 1e-2, atol: float = 1e-3, max_mismatched_ratio: float = 0.001, **options: Any
) -> None:
    check_close(a, b, atol, rtol, max_mismatched_ratio)


def main() -> None:
    """Runs the tests of the calling file."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


def _requires(what: str, is_met: bool, test: Any) -> Any:
    import pytest

    return pytest.mark.skipif(not is_met, reason=f"requires {what}")(test)


def names_for(capability: tuple[int, int]) -> dict[str, Any]:
    def version(major_version: int, minor_version: int = 0, mode: str = "ge") -> Any:
        is_met = getattr(operator, mode)(capability, (major_version, minor_version))
        return partial(_requires, f"a compute capability {mode} {major_version}.{minor_version}", is_met)

    platforms = ("cuda", "cuda_or_cdna", "cdna", "gfx950", "rocm", "metal", "llvm")
    modes = ("ge", "gt", "le", "lt", "eq")
    return {
        **{function.__name__: function for function in (set_random_seed, torch_assert_close, main)},
        **{f"requires_{name}": partial(_requires, name, "cuda" in name) for name in platforms},
        **{f"requires_cuda_compute_version_{mode}": partial(version, mode=mode) for mode in modes},
        "requires_cuda_compute_version": version,
        "requires_package": lambda *names: partial(_requires, ", ".join(names), all(map(find_spec, names))),
    }

"""What TileLang's kernels import from its module of this name."""

from tilemlir.api.autotuning import AutoTuner, autotune, set_autotune_inputs

__all__ = ["AutoTuner", "autotune", "set_autotune_inputs"]

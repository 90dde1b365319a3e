"""What TileLang's kernels import from its module of this name."""

from tilemlir.api.profiler import do_bench

__all__ = ["do_bench"]

"""TileLang's annotations. Most tune its own compiler. Ours makes those choices itself, so they change nothing."""

from __future__ import annotations

from typing import Any

from tilemlir.diagnostics import remark
from tilemlir.ir.fast_math import asks_for_fast_math
from tilemlir.language.buffers import Memory
from tilemlir.language.expressions import convert
from tilemlir.language.packing import Coded
from tilemlir.language.places import here, refusal
from tilemlir.language.tracing import current, in_kernel


def hint(*args: Any, **kwargs: Any) -> None:
    """A hint that the compiler has no use for. It leaves a remark."""
    remark(here(), "this hint is ignored, since the compiler makes that choice itself")


def pdl_sync() -> None:
    """Lets the kernel start early. Wherever this stands, the kernel waits before it touches any tensor."""
    in_kernel("T.pdl_sync").scope.launch.flags += ("pdl_sync",)


def pdl_trigger() -> None:
    """Lets the stream's next kernel start early, if that asks to. Wherever this stands, each block does so at once."""
    in_kernel("T.pdl_trigger").scope.launch.flags += ("pdl_trigger",)


def evaluate(value: Any) -> None:
    """Makes a statement of an expression, which Python has evaluated by then."""


def annotate_pass_configs(configs: dict[Any, Any]) -> None:
    """`{"tl.enable_fast_math": True}` allows approximations in the whole program."""
    current("T.annotate_pass_configs").fast_math |= asks_for_fast_math(configs)


def annotate_safe_value(safe_value_map: dict[Any, Any]) -> None:
    """Sets what later reads outside each tensor give."""
    trace = current("T.annotate_safe_value")
    if trace.scope.control.launch is not None:
        raise refusal("T.annotate_safe_value holds from its line on, so it cannot stand in a kernel's loop or branch")
    for tensor, value in safe_value_map.items():
        if isinstance(tensor, Coded):
            raise refusal(f"T.annotate_safe_value takes no {tensor.dtype}; give T.copy a pad_value instead")
        if not isinstance(tensor, Memory) or tensor.is_tile:
            raise refusal("T.annotate_safe_value takes tensors; an access outside a tile is an error")
        tensor.pad = convert(value, tensor.dtype)

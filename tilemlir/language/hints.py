"""TileLang's ways to tune its own compiler. Ours makes those choices itself, so these change nothing."""

from __future__ import annotations

from typing import Any

from tilemlir.language.buffers import Memory
from tilemlir.language.expressions import expression
from tilemlir.language.places import refusal


def hint(*args: Any, **kwargs: Any) -> None:
    """A hint that the compiler has no use for."""


class _PassConfigKeys:
    """`PassConfigKey.TL_ENABLE_FAST_MATH` and the like, for `pass_configs`."""

    def __getattr__(self, name: str) -> str:
        if not name.isupper():
            raise AttributeError(name)
        return name.lower().replace("_", ".", 1)


PassConfigKey = _PassConfigKeys()


def annotate_safe_value(safe_value_map: dict[Any, Any]) -> None:
    """Sets what later reads outside each tensor give. This one is no hint."""
    for tensor, value in safe_value_map.items():
        if not isinstance(tensor, Memory) or tensor.is_tile:
            raise refusal("T.annotate_safe_value takes tensors; an access outside a tile is an error")
        tensor.pad = float(expression(value))

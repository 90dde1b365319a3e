"""Stands in for `torch.compile`, which on a card contracts `a * b + c` into one fused multiply-add.

References that must match a kernel bit for bit are compiled for that reason alone. The function runs eagerly, and each
product in float32 is also kept in float64, where it is exact, for an addition that may follow.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from inspect import isfunction
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary


def _widened(operand: Any) -> Any:
    return torch.as_tensor(operand, dtype=torch.float32).double()


class _Contracting(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._exact = WeakIdKeyDictionary()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if kwargs or len(args) != 2 or not isinstance(result, torch.Tensor) or result.dtype != torch.float32:
            return result
        name = getattr(function, "__name__", "").removeprefix("__").removesuffix("__")
        if name in ("mul", "rmul"):
            self._exact[result] = _widened(args[0]) * _widened(args[1])
        elif name in ("add", "radd", "sub", "rsub"):
            for at, product in enumerate(args):
                if isinstance(product, torch.Tensor) and product in self._exact:
                    wide, exact = [*map(_widened, args)], self._exact[product]
                    # Only the rounding error is added, so gradients stay as they were. It may have changed in place.
                    is_intact = (exact.float() == product) & product.isfinite()
                    wide[at] = wide[at] + torch.where(is_intact, exact - wide[at], 0).detach()
                    return function(*wide).float()
        return result


def contracting(compile: Callable[..., Any], model: Any = None, **options: Any) -> Any:
    """`compile` is PyTorch's own, switched off. It gets what is no plain function."""
    if model is None:
        return partial(contracting, compile, **options)
    if not isfunction(model) or options.get("disable"):
        return compile(model, **options)

    @wraps(model)
    def call(*args: Any, **kwargs: Any) -> Any:
        with _Contracting():
            return model(*args, **kwargs)

    return call

"""Tells whether PyTorch has a stake in a call. Every call asks, so this imports and does little."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from itertools import count
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from tilemlir.runtime.tracebacks import shorten_traceback

callables: WeakValueDictionary[str, Any] = WeakValueDictionary()
"""Each kernel and `jit` function by its handle, since a graph of PyTorch's can hold a string but not our objects."""
_numbers = count()
_Function = TypeVar("_Function", bound=Callable[..., Any])


def new_handle(owner: object) -> str:
    callables[handle := str(next(_numbers))] = owner
    return handle


def is_watched(*args: object, **kwargs: object) -> bool:
    """Whether the call is being traced, or has an argument whose gradient autograd is recording."""
    if "torch.autograd" not in sys.modules:
        return False
    torch = sys.modules["torch"]
    if "torch._dynamo" in sys.modules and (
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack()  # the tensors may be fake
        or torch._C._dynamo.eval_frame.get_eval_frame_callback()  # it has given up on this frame, but not on the next
    ):
        return True
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*args, **kwargs)  # type: ignore[no-any-return]


def outside_graphs(function: _Function) -> _Function:
    """Keeps `torch.compile` from tracing into the compiler or a simulator."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if "torch._dynamo" in sys.modules and is_watched():
            return sys.modules["torch"].compiler.disable(function)(*args, **kwargs)
        try:
            return function(*args, **kwargs)
        except Exception as error:
            shorten_traceback(error)
            raise

    return cast(_Function, call)


def check_backward(function: object) -> None:
    if not callable(function):
        raise TypeError(f"register_backward takes a function or a kernel, not {type(function).__name__}")

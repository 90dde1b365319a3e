"""`T.device_assert` and `T.print`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilemlir.dialects.tile.effects import AssertOp, PrintOp
from tilemlir.language.buffers import Buffer, Region, region_of
from tilemlir.language.codes import decoded
from tilemlir.language.copies import each_element
from tilemlir.language.dtypes import is_unsigned
from tilemlir.language.expressions import Expr, expression, truth
from tilemlir.language.places import refusal
from tilemlir.language.statements import record_effect
from tilemlir.language.tracing import in_kernel


def _text(text: Any, what: str) -> str:
    if not isinstance(text, str):
        raise refusal(f"the message of {what} is a string, not {type(text).__name__}")
    return text.encode(errors="backslashreplace").decode()


def device_assert(condition: Any, msg: str = "", no_stack_info: bool = False) -> None:
    """Ends the launch with an error unless the condition holds."""
    in_kernel("T.device_assert")
    message = _text(msg, "T.device_assert")
    if (holds := truth(condition)) is not True:
        record_effect(AssertOp, [expression(holds)], message=message or None)


def print(obj: Any = None, msg: str = "", warp_group_id: int = 0, warp_id: int = 0) -> None:
    """Prints a line for a scalar, or for each element of a buffer or a slice, with the block that has it."""
    launch = in_kernel("T.print").scope.launch
    obj, msg = (None, obj) if isinstance(obj, str) and not msg else (obj, _text(msg, "T.print"))

    def line(label: str, indices: Sequence[Expr], values: Sequence[Expr], by_thread: bool) -> None:
        values = [decoded(value) if value.dtype.is_coded else value for value in values]
        thread = [launch.thread] if by_thread and launch.thread is not None else []
        text = f"block {_places(launch.indices)}{', thread {}' * len(thread)}: "
        text += _text(label, "T.print").replace("{", "{{").replace("}", "}}")
        text += f"[{_places(indices)}]" * bool(indices) + " = " * bool(label and values) + _places(values)
        record_effect(PrintOp, [*launch.indices, *thread, *indices, *values], line=text)

    if isinstance(obj, Buffer | Region):
        part = region_of(obj, "T.print")
        label, is_own = msg or part.buffer.name or "a buffer", getattr(part.buffer.root, "is_local", True)
        each_element(part.lengths, part.buffer, lambda at: line(label, part.indices(at), [part.load(at)], is_own))
    elif obj is None:
        line(msg, (), (), True)
    else:
        value = expression(obj)
        line(msg or value.name or repr(obj), (), [value], True)


def _places(values: Sequence[Expr]) -> str:
    return ", ".join("{u}" if is_unsigned(value.dtype) else "{}" for value in values)

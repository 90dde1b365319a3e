"""Python's own `print` and `breakpoint` in a kernel. Under `interpret`, they show the values of the running kernel.

A function that uses them is traced a second time, for the interpreter alone. There each becomes an `InspectOp`.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilemlir.dialects.tile.inspecting import InspectOp, Listener
from tilemlir.language.buffers import Buffer, Memory, Region, region_of
from tilemlir.language.codes import decoded
from tilemlir.language.copies import each_element
from tilemlir.language.dtypes import boolean, dtype, is_unsigned
from tilemlir.language.expressions import Expr, expression, is_dynamic
from tilemlir.language.places import here
from tilemlir.language.statements import record_effect
from tilemlir.language.tracing import current

_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"": lambda value: value, "s": str, "r": repr, "a": ascii}
_Shown = Callable[[Sequence[Any], Any], Any]
"""Gives a value from what a listener gets, for the points that an index picks."""


class _Formatted(str):
    """An f-string that holds values of the running kernel. To all but `print`, it has their names."""

    fields: tuple[tuple[Any, str], ...]


def _is_running(value: Any) -> bool:
    return isinstance(value, Buffer | Region | _Formatted) or is_dynamic(value)


def field(value: Any, conversion: str, spec: str) -> str:
    """One `{...}` of an f-string."""
    if not _is_running(value):
        return format(_CONVERSIONS[conversion](value), spec)
    text = _Formatted(value)
    text.fields = ((value, spec),)
    return text


def joined(*parts: str) -> str:
    if not any(isinstance(part, _Formatted) for part in parts):
        return "".join(parts)
    text = _Formatted("".join(parts))
    text.fields = tuple((part, "") for part in parts)
    return text


def show(*args: Any, **options: Any) -> None:
    trace = current()
    if trace.scope.launch is None or not any(map(_is_running, args)):
        if not trace.is_for_interpreter:
            builtins.print(*args, **options)
        return
    trace.shows_values_at = trace.shows_values_at or here()
    if trace.is_for_interpreter:
        operands: list[Any] = []
        label, parts = _label(operands), [_shown(each, operands) for each in args]

        def write(*found: Any) -> None:
            for at in range(len(found[0])):
                values = (part(found, at) for part in parts)
                builtins.print(f"{label(found, at)}:", *(f"\n{x}" if np.ndim(x) > 1 else x for x in values), **options)

        _listen(write, operands)


def stop(names: Callable[[], Mapping[str, Any]], module: dict[str, Any]) -> None:
    """In a `T.Parallel` or a thread's code it stops once, and a scalar is an array with a value for each point."""
    trace, place = current(), here()
    if trace.scope.launch is None or place is None:
        return None if trace.is_for_interpreter else _debug(place, module, names())
    trace.shows_values_at = trace.shows_values_at or place
    if trace.is_for_interpreter:
        operands: list[Any] = []
        label = _label(operands)
        known = {name: _whole(value, operands) for name, value in names().items()}

        def debug(*found: Any) -> None:
            builtins.print(f"{label(found, 0).partition(', thread')[0]}:")
            points = 0 if len(found[0]) == 1 else ...
            _debug(place, module, {name: shown(found, points) for name, shown in known.items()})

        _listen(debug, operands)


def _debug(place: Any, module: dict[str, Any], names: Mapping[str, Any]) -> None:
    """From a frame that has those names, and stands at the user's line."""
    code = compile("\n" * (place.line.data - 1) + "breakpoint()\npass", place.filename.data, "exec")
    exec(code.replace(co_name="<kernel>"), module, dict(names))


def _label(operands: list[Any]) -> _Shown:
    launch = current().scope.launch
    places = {"block": launch.indices or [0], "thread": [] if launch.thread is None else [launch.thread]}
    shown = {noun: [_operand(expression(each), operands) for each in at] for noun, at in places.items() if at}
    return lambda found, at: ", ".join(
        f"{noun} {', '.join(str(index(found, at)) for index in indices)}" for noun, indices in shown.items()
    )


def _operand(value: Expr | Memory, operands: list[Any]) -> _Shown:
    number = len(operands)
    operands.append(decoded(value) if isinstance(value, Expr) and value.dtype.is_coded else value)
    return lambda found, at: found[number][at if isinstance(value, Expr) else ...]


def _whole(value: Any, operands: list[Any]) -> _Shown:
    """With no read that could be a mistake, so a view shows the buffer that has its elements."""
    if isinstance(value, Buffer) and isinstance(value.root, Memory):
        return _operand(value.root, operands)
    if isinstance(value, Expr) and is_dynamic(value):
        return _operand(expression(value), operands)
    if type(value) in (tuple, list) and any(map(_is_running, value)):
        parts = [_whole(each, operands) for each in value]
        return lambda found, at: type(value)(part(found, at) for part in parts)
    return lambda found, at: value


def _shown(value: Any, operands: list[Any]) -> _Shown:
    if isinstance(value, _Formatted):
        fields = [(_shown(each, operands), spec) for each, spec in value.fields]
        return lambda found, at: "".join(_formatted(shown(found, at), spec) for shown, spec in fields)
    if not _is_running(value):
        text = str(value)
        return lambda found, at: text
    if is_dynamic(value) or (isinstance(value, Memory) and not value.is_local):
        return _whole(value, operands)
    region = region_of(value, "print")
    if getattr(region.buffer.root, "is_local", True):  # each thread has its own
        shape = [int(length) for length in region.lengths]
        own = [_shown(region.load(point), operands) for point in np.ndindex(*shape)]
        return lambda found, at: np.reshape([element(found, at) for element in own], shape)
    return _gathered(region)


def _gathered(region: Region) -> _Shown:
    """A slice or a view is read element by element, just before the statement that shows it."""
    pending, shown = list[Any](), np.empty(0)

    def element(point: list[Any]) -> None:
        operands: list[Any] = []
        for each in (region.load(point), *point):
            _operand(expression(each), operands)
        _listen(lambda *columns: pending.append(columns), operands)

    def array(found: Sequence[Any], at: Any) -> Any:
        nonlocal shown
        if pending:
            values, *point = map(np.ma.concatenate, zip(*pending, strict=True))
            pending.clear()
            shown = np.ma.zeros([int(axis.max()) + 1 for axis in point], values.dtype)
            shown[tuple(point)] = values if point else values[0]
        return shown if np.ma.is_masked(shown) else shown.data

    each_element(region.lengths, region.buffer, element)
    return array


def _formatted(value: Any, spec: str) -> str:
    if not spec or isinstance(value, str):
        return format(value, spec) if spec else str(value)
    if np.ndim(value):
        return np.array2string(value, formatter={"all": lambda each: _formatted(each, spec)})
    return format("--" if value is np.ma.masked else value.item(), spec * (value is not np.ma.masked))


def _signed_as(array: Any, kind: dtype) -> Any:
    return array.view(f"u{array.itemsize}") if is_unsigned(kind) and kind != boolean else array


def _listen(listener: Callable[..., None], values: Sequence[Expr | Memory]) -> None:
    def take(*arrays: Any) -> None:
        if len(arrays[0]):
            listener(*(_signed_as(each, value.dtype) for each, value in zip(arrays, values, strict=True)))

    record_effect(InspectOp, values, listener=Listener(take))

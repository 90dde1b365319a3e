"""Python's own `print` in a kernel. Under `interpret`, it shows the values of the running kernel.

A function that prints such a value is traced a second time, for the interpreter alone. There each `print` becomes
`tile.print`s, whose lines only name the listeners that take their values.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilemlir.dialects.tile.effects import PrintOp
from tilemlir.language import effects
from tilemlir.language.buffers import Buffer, Region, region_of
from tilemlir.language.copies import each_element
from tilemlir.language.dtypes import boolean, is_unsigned
from tilemlir.language.expressions import Expr, expression, is_dynamic
from tilemlir.language.statements import record_effect
from tilemlir.language.tracing import current


def show(*args: Any, **options: Any) -> None:
    trace = current()
    launch = trace.scope.launch
    has_values = launch is not None and any(isinstance(each, Buffer | Region) or is_dynamic(each) for each in args)
    trace.prints_values |= has_values
    if trace.listeners is None:
        builtins.print(*args, **options)
    elif has_values:
        places = {"block": launch.indices, "thread": [] if launch.thread is None else [launch.thread]}
        scalars = [*places["block"], *places["thread"]]
        parts = [_part(each, scalars) for each in args]
        label = ", ".join(f"{noun} {', '.join(['{}'] * len(at))}" for noun, at in places.items() if at)

        def write(*columns: Any) -> None:
            for row in zip(*columns, strict=True):
                builtins.print(f"{label.format(*row)}:", *(part(row) for part in parts), **options)

        _listen(write, scalars)


def _part(value: Any, scalars: list[Expr]) -> Callable[[Sequence[Any]], Any]:
    """What to print for an argument, from one point's `scalars`. It may add itself to those."""
    if is_dynamic(value):
        at = len(scalars)
        scalars.append(expression(value))
        return lambda row: bool(row[at]) if scalars[at].dtype == boolean else row[at]
    if not isinstance(value, Buffer | Region):
        text = str(value)
        return lambda row: text
    region, found = region_of(value, "print"), list[Any]()
    if getattr(region.buffer.root, "is_local", True):  # each thread has its own
        effects.print(value)
        return lambda row: region.buffer.name
    shown = np.empty(0)

    def element(point: list[Any]) -> None:
        _listen(lambda *columns: found.append(columns), [region.load(point), *map(expression, point)])

    def array(row: Sequence[Any]) -> Any:
        nonlocal shown
        if found:
            values, *point = map(np.concatenate, zip(*found, strict=True))
            found.clear()
            shown = np.zeros([int(axis.max()) + 1 for axis in point], values.dtype)
            shown[tuple(point)] = values if point else values[0]
        return f"\n{shown}" if shown.ndim > 1 else shown

    each_element(region.lengths, region.buffer, element)
    return array


def _listen(listener: Callable[..., None], values: Sequence[Expr]) -> None:
    listeners, unsigned = current().listeners, [is_unsigned(value.dtype) for value in values]
    assert listeners is not None

    def take(*columns: Any) -> None:
        if len(columns[0]):
            listener(*(c.view(f"u{c.itemsize}") if u else c for c, u in zip(columns, unsigned, strict=True)))

    listeners[line := f"print {len(listeners)}:{' {}' * len(values)}"] = take
    record_effect(PrintOp, values, line=line)

"""Finds the elements of a call's results that nothing writes.

A result starts with every bit set, which is also an integer's -1. So the interpreter runs on results that start with
other bits, and an element is unwritten only if both runs leave it as it was.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilemlir.diagnostics import UnwrittenWarning, warn
from tilemlir.ir.arguments import Signature
from tilemlir.ir.interface import Interface
from tilemlir.runtime.arrays import unwritten_byte


def _holds(array: Any, byte: int) -> Any:
    return array.view(f"u{array.itemsize}") == int.from_bytes([byte] * array.itemsize)


def _other_byte(array: Any) -> int:
    """No NaN, or a NaN that the two runs give with other bits could look unwritten."""
    return unwritten_byte(array.dtype.name) // 3


def started_otherwise(args: Sequence[Any], results: Sequence[int]) -> list[Any]:
    changed = list(args)
    for at in results:
        changed[at] = np.empty_like(args[at])
        changed[at].reshape(-1).view(np.uint8)[:] = _other_byte(args[at])
    return changed


def suspects(interface: Interface, signature: Signature, args: Sequence[Any]) -> dict[int, Any]:
    """By position, the elements that a run has left as they started."""
    written = signature.written.intersection(interface.returned)
    masks = {at: _holds(args[at], unwritten_byte(args[at].dtype.name)) for at in sorted(written)}
    return {at: mask for at, mask in masks.items() if mask.any()}


def warn_of_gaps(interface: Interface, suspected: Mapping[int, Any], others: Sequence[Any] | None) -> None:
    """`others` are the arguments after the run that `started_otherwise`, or None if it could not be finished."""
    for at, mask in suspected.items():
        if others is None or not (mask := mask & _holds(others[at], _other_byte(others[at]))).any():
            continue
        name, count = interface.arguments[at].name.removeprefix("%"), int(mask.sum())
        axes = range(mask.ndim)
        spans = [np.flatnonzero(mask.any(tuple(other for other in axes if other != axis))) for axis in axes]
        box = f"{name}[{', '.join(f'{span[0]}:{span[-1] + 1}' for span in spans)}]"
        if count == mask.size:
            part = f"any of its result {name}"
        elif mask[tuple(slice(span[0], span[-1] + 1) for span in spans)].all():
            part = f"{box}, which is {count} of that result's {mask.size} elements"
        else:
            first = f"{name}[{', '.join(map(str, np.unravel_index(mask.argmax(), mask.shape)))}]"
            part = f"{count} of the {mask.size} elements of its result {name}, which lie in {box} and start at {first}"
        warn(f"{interface.name} never wrote {part}; check the grid, the loops' bounds and the stores", UnwrittenWarning)


def warn_of_missing_stores(interface: Interface, signature: Signature) -> None:
    """This needs no run, so it holds on a device too."""
    for at in interface.returned:
        if at not in signature.written:
            name = interface.arguments[at].name.removeprefix("%")
            warn(f"{interface.name} returns {name}, but has no statement that writes it", UnwrittenWarning)

"""Atomics on elements of tensors and tiles. A memory order becomes fences around a relaxed one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile.effects import ON_BITS, MemoryFenceOp
from tilemlir.language.buffers import Buffer, Element, Region, region_of
from tilemlir.language.copies import each_element, move
from tilemlir.language.dtypes import is_float
from tilemlir.language.expressions import Expr, convert
from tilemlir.language.packed import Packed
from tilemlir.language.places import here, refusal
from tilemlir.language.statements import record_effect
from tilemlir.language.tracing import in_kernel

_RELEASING, _ACQUIRING = ("release", "acq_rel", "seq_cst"), ("consume", "acquire", "acq_rel", "seq_cst")


class UnknownOrder(CompileError, ValueError):
    """A `ValueError` too, as in TileLang."""


class _Updated(Buffer):
    """Each store to it is an atomic on another buffer."""

    def __init__(self, base: Buffer, kind: str) -> None:
        super().__init__(base.shape, base.dtype)
        self.name, self.root, self.scope, self.is_tile = base.name, base.root, base.scope, base.is_tile
        self._base, self._kind = base, kind

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        self._base.update(self._kind, indices, convert(value, self.dtype))


def _ordered(kind: str, order: Any, access: Callable[[], Any]) -> Any:
    in_kernel(f"T.atomic_{kind}")
    barred = {"load": ("release", "acq_rel"), "store": ("consume", "acquire", "acq_rel")}.get(kind, ())
    legal = [each for each in dict.fromkeys(("relaxed", *_ACQUIRING, *_RELEASING)) if each not in barred]
    if order is not None and order not in legal:
        raise UnknownOrder(
            f"T.atomic_{kind} does not support memory_order={order!r}; it takes {', '.join(legal)}", here()
        )
    if order in _RELEASING:
        record_effect(MemoryFenceOp, [])
    old = access()
    if order in _ACQUIRING and kind != "store":
        record_effect(MemoryFenceOp, [])
    return old


def _update(kind: str, dst: Any, value: Any, order: Any, returns: bool) -> Any:
    what = f"T.atomic_{kind}"
    dest = region_of(dst, what)
    if kind in ON_BITS and is_float(dest.dtype):
        raise refusal(f"{what} works on integers, but {dest.buffer.name} holds {dest.dtype}")
    is_corner = isinstance(value, Element) and not value.buffer.is_variable and value.bound_as != "name"
    is_tile = isinstance(value, Buffer | Region) or (is_corner and bool(dest.long_dims))
    if returns:
        if is_tile or dest.long_dims:
            raise refusal(f"{what} returns the value of one element; call it in a loop over T.Parallel")
        return _ordered(kind, order, lambda: dest.buffer.update(kind, dest.starts, convert(value, dest.dtype)))
    target = dest if kind == "add" else replace(dest, buffer=_Updated(dest.buffer, kind))
    if is_tile:
        return _ordered(kind, order, lambda: move(value, target, what, add=True))
    store = partial(target.store, value=value, add=True)
    return _ordered(kind, order, lambda: each_element(dest.lengths, dest.buffer, store))


def _atomic(kind: str) -> Callable[..., Any]:
    def atomic(
        dst: Any,
        value: Any,
        memory_order: str | None = None,
        return_prev: bool = False,
        use_tma: bool = False,
        annotations: Any = None,
    ) -> Any:
        """Combines a scalar or a tile into elements that other blocks, points or threads may update as well.

        The order is "relaxed" by default. With `return_prev`, one element gives what it held. Maxima and minima skip
        NaN.
        """
        return _update(kind, dst, value, memory_order, return_prev)

    return atomic


atomic_add, atomic_max, atomic_min = map(_atomic, ("add", "max", "min"))
atomic_and, atomic_or, atomic_xor = map(_atomic, ON_BITS)


def atomic_exchange(dst: Any, value: Any, memory_order: str | None = None) -> Any:
    """Replaces an element atomically, and gives what it held."""
    return _update("exchange", dst, value, memory_order, returns=True)


def atomic_load(src: Any, memory_order: str = "seq_cst") -> Any:
    """Reads one element that others may update at the same time."""
    source = region_of(src, "T.atomic_load")
    if source.long_dims:
        raise refusal("T.atomic_load reads one element; give it indices")
    return _ordered("load", memory_order, lambda: source.buffer.update("load", source.starts, None))


def atomic_store(dst: Any, src: Any, memory_order: str = "seq_cst") -> None:
    """Writes one element that others may read or update at the same time."""
    _update("store", dst, src, memory_order, returns=False)


def _run(place: Any, count: int) -> Region:
    region = region_of(place, f"T.atomic_addx{count}")
    return Region(region.buffer, region.starts, (*[1] * (len(region.starts) - 1), count))


def _add_run(dst: Any, value: Any, count: int, returns: bool) -> Any:
    """Each element is atomic by itself, as on the device. It is no copy, which threads would share among them."""
    dest = _run(dst, count)
    terms = value if isinstance(value, Packed) else [_run(value, count).load([at]) for at in range(count)]
    if len(terms) != count:
        raise refusal(f"T.atomic_addx{count} takes {count} values, not {len(terms)}")
    add = partial(dest.buffer.update, "add") if returns else partial(dest.buffer.store, add=True)
    old: list[Any] = [add(dest.indices([at]), convert(term, dest.dtype)) for at, term in enumerate(terms)]
    return Packed(old) if returns else None


def atomic_addx2(dst: Any, value: Any, return_prev: bool = False) -> Any:
    """`T.atomic_add` of two neighbouring elements."""
    return _add_run(dst, value, 2, return_prev)


def atomic_addx4(dst: Any, value: Any, return_prev: bool = False) -> Any:
    """`T.atomic_add` of four neighbouring elements."""
    return _add_run(dst, value, 4, return_prev)

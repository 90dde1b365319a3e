"""`T.ldg128` and its like: a copy of a few elements, which a thread makes as one vector where it is aligned."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilemlir.language.allocation import alloc_local
from tilemlir.language.branches import choose
from tilemlir.language.buffers import region_of
from tilemlir.language.copies import copy
from tilemlir.language.dtypes import dtype, int32
from tilemlir.language.expressions import convert, expression
from tilemlir.language.packed import Packed, regrouped
from tilemlir.language.places import refusal


def _run(place: Any, bits: int, what: str) -> tuple[Any, int]:
    region = region_of(place, what)
    if bits % region.dtype.bits:
        raise refusal(f"{what} moves {bits} bits, which is less than an element of {region.dtype}")
    *outer, first = region.starts
    count = bits // region.dtype.bits
    return region.buffer[(*outer, slice(first, first + count))], count


def load_bits(bits: int) -> Callable[..., Any]:
    def load(src: Any, pred: Any = True) -> Any:
        """The bits from an element on, as `uint32` or a vector of those; 0 where `pred` does not hold."""
        run, count = _run(src, bits, f"a load of {bits} bits")
        held = alloc_local((count,), run.dtype)
        choose(pred, lambda: copy(run, held))
        words = regrouped([held[at] for at in range(count)], dtype("uint32"))
        return words[0] if bits == 32 else Packed(words)

    return load


def store_bits(bits: int) -> Callable[..., None]:
    def store(dst: Any, value: Any, pred: Any = True) -> None:
        """Writes the bits of `value` from an element on, where `pred` holds."""
        run, count = _run(dst, bits, f"a store of {bits} bits")
        lanes = value if isinstance(value, Packed) else [expression(value)]
        if lanes[0].dtype.bits * len(lanes) != bits:
            raise refusal(f"a store of {bits} bits cannot take a value of {value.dtype}")
        held = alloc_local((count,), run.dtype)
        for at, element in enumerate(regrouped(lanes, run.dtype)):
            held[at] = element
        choose(pred, lambda: copy(held, run))

    return store


def read_only(src: Any) -> Any:
    """The element. The compiler itself chooses the cache that a load goes through."""
    return expression(src)


def dp4a(A: Any, B: Any, C: Any) -> None:
    """Adds to the element `C` the products of four bytes from `A` on with four from `B` on."""
    (left, _), (right, _), total = _run(A, 32, "T.dp4a"), _run(B, 32, "T.dp4a"), region_of(C, "T.dp4a")
    if {left.dtype.bits, right.dtype.bits} != {8}:
        raise refusal(f"T.dp4a multiplies bytes, not {left.dtype} and {right.dtype}")
    products = (convert(left.load([at]), int32) * convert(right.load([at]), int32) for at in range(4))
    total.buffer.store(total.starts, sum(products, total.buffer.load(total.starts)))

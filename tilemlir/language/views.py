"""The same bits under another element type. The first of several narrow elements is a wide one's lowest bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilemlir.language.buffers import Buffer, Scalars
from tilemlir.language.dtypes import boolean, dtype
from tilemlir.language.expressions import Constant, Expr, convert, plain
from tilemlir.language.maths import reinterpret
from tilemlir.language.places import refusal


def _unsigned(kind: dtype) -> dtype:
    return dtype(f"uint{kind.bits}")


class Retyped(Buffer):
    """It has the shape of its base, but for the last dimension."""

    def __init__(self, base: Buffer, kind: dtype) -> None:
        if boolean in (kind, base.dtype):
            raise refusal("T.view cannot see other bits as bool, or a bool as other bits; convert with T.Cast")
        bits = base.shape[-1] * base.dtype.bits
        if isinstance(bits, int) and bits % kind.bits:
            raise refusal(f"a row of {base!r} has {bits} bits, which is no whole number of {kind}")
        super().__init__((*base.shape[:-1], plain(bits // kind.bits)), kind)
        self.base, self.root, self.scope, self.is_tile = base, base.root, base.scope, base.is_tile
        self._word = _unsigned(max(kind, base.dtype, key=lambda each: each.bits))

    def _bits(self, value: Expr) -> Expr:
        return convert(reinterpret(value, _unsigned(value.dtype)), self._word)

    def _part(self, word: Expr, first_bit: Any, kind: dtype) -> Expr:
        return reinterpret(convert(word >> convert(first_bit, self._word), _unsigned(kind)), kind)

    def _parts(self, indices: Sequence[Expr]) -> dict[int, list[Expr]]:
        """The indices of the base's elements that make up one of the view's, by their first bits."""
        count = self.dtype.bits // self.base.dtype.bits
        return {at * self.base.dtype.bits: [*indices[:-1], indices[-1] * count + at] for at in range(count)}

    def _holder(self, indices: Sequence[Expr]) -> tuple[list[Expr], Expr]:
        """The indices of the base's element that holds one of the view's, and the first bit of that."""
        count = self.base.dtype.bits // self.dtype.bits
        return [*indices[:-1], indices[-1] // count], indices[-1] % count * self.dtype.bits

    def load(self, indices: Sequence[Expr]) -> Expr:
        if self.dtype.bits < self.base.dtype.bits:
            holder, start = self._holder(indices)
            return self._part(self._bits(self.base.load(holder)), start, self.dtype)
        word: Any = Constant(0, self._word)
        for first_bit, part in self._parts(indices).items():
            word |= self._bits(self.base.load(part)) << convert(first_bit, self._word)
        return reinterpret(word, self.dtype)

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        if add:
            raise refusal(f"a view with another type has no atomic add; declare the buffer as {self.dtype}")
        word = self._bits(convert(value, self.dtype))
        if self.dtype.bits >= self.base.dtype.bits:
            for first_bit, part in self._parts(indices).items():
                self.base.store(part, self._part(word, first_bit, self.base.dtype))
            return
        if not isinstance(self.root, Scalars):
            raise refusal(
                f"this would write {self.dtype.bits} bits of a {self.base.dtype}, whose others may be another point's",
                f"declare {self.root.name} as {self.dtype}, and view that as {self.base.dtype}",
            )
        holder, start = self._holder(indices)
        shift = convert(start, self._word)
        others = self._bits(self.base.load(holder)) & ~(Constant(2**self.dtype.bits - 1, self._word) << shift)
        self.base.store(holder, reinterpret(convert(others | word << shift, self._word), self.base.dtype))

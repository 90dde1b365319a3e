"""`T.make_tensor`: a tensor at an address that the running kernel has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tilemlir.dialects.tile.foreign import StoreAtOp
from tilemlir.language import dtypes
from tilemlir.language.allocation import sizes
from tilemlir.language.buffers import Buffer, Memory, spell
from tilemlir.language.dtypes import dtype as DType
from tilemlir.language.expressions import Apply, Expr, convert, expression
from tilemlir.language.places import refusal
from tilemlir.language.statements import record_effect
from tilemlir.language.tracing import check_alive, current, in_kernel


class _Pointer(DType):
    """The type of an address. A call may give a tensor for such an argument."""

    def __call__(self, *pointee: Any, **hints: Any) -> Any:
        return self


ptr = str.__new__(_Pointer, "int64")


class LoadAt(Apply):
    def __init__(self, memory: Memory, kind: DType, *place: Expr) -> None:
        super().__init__("load_at", kind, *place, pinned=True)
        self.memory = memory


class Pointed(Buffer):
    is_tile = False

    def __init__(self, address: Expr, shape: tuple[Any, ...], kind: DType, strides: tuple[Any, ...]) -> None:
        super().__init__(shape, kind)
        self.address, self.strides, self.scope, self.is_local = address, strides, address.scope, False
        self._stored = dtypes.uint8 if kind == dtypes.boolean else kind
        if (trace := current("T.make_tensor")).pointed is None:
            trace.pointed = Memory((1,), dtypes.uint8, "global")
            trace.pointed.name = "pointed"
            trace.made.append(trace.pointed)

    def _place(self, indices: Sequence[Expr]) -> list[Expr]:
        check_alive(self)
        offset = sum(convert(index, dtypes.index) * stride for index, stride in zip(indices, self.strides, strict=True))
        return [self.address, convert(offset, dtypes.index), expression(self.holds(indices))]

    def load(self, indices: Sequence[Expr]) -> Expr:
        memory = in_kernel(f"a read of {self.name}").pointed
        return convert(LoadAt(memory, self._stored, *self._place(indices)), self.dtype)

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        if add:
            self.update("add", indices, value)
        stored = convert(convert(value, self.dtype), self._stored)
        memory = in_kernel(f"a store to {self.name}").pointed
        record_effect(StoreAtOp, [stored, memory, *self._place(indices)], memory)

    def update(self, kind: str, indices: Sequence[Expr], value: Expr | None) -> Any:
        raise refusal(f"{self.name} comes from a pointer, so it has no atomics; pass it as a T.Tensor")


def make_tensor(
    ptr: Any, shape: Any, dtype: Any = "float32", strides: Any = None, storage_scope: str = "global"
) -> Buffer:
    """A tensor at an address, with strides in elements. Outside its shape, reads give 0 and writes are dropped."""
    address, extents, kind = expression(ptr), sizes(shape), DType(dtype)
    if address.dtype not in (dtypes.int64, dtypes.uint64, dtypes.index) or storage_scope != "global":
        found = address.dtype if storage_scope == "global" else f"{storage_scope} memory"
        raise refusal(f"T.make_tensor takes a T.ptr or a 64-bit address in global memory, not {found}")
    if kind.is_coded:
        raise refusal(f"T.make_tensor cannot hold {kind}; make it of T.uint8, and take a T.view of that")
    steps = tuple(math.prod(extents[dim + 1 :]) for dim in range(len(extents))) if strides is None else sizes(strides)
    if len(steps) != len(extents):
        raise refusal(f"the shape {spell(extents)} takes as many strides, not {spell(steps)}")
    return Pointed(convert(address, dtypes.int64), extents, kind, steps)

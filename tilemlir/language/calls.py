"""Calls of C. The few functions of CUDA that need its headers or its warps are written in the tile language."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from xdsl.dialects.builtin import ArrayAttr, StringAttr

from tilemlir.dialects.tile.foreign import CallOp
from tilemlir.language import dtypes
from tilemlir.language.buffers import Buffer, Memory, region_of
from tilemlir.language.dtypes import dtype as DType
from tilemlir.language.expressions import Expr, convert, expression, select
from tilemlir.language.maths import reinterpret
from tilemlir.language.places import refusal
from tilemlir.language.pointers import ptr
from tilemlir.language.promotion import fits
from tilemlir.language.statements import record_effect
from tilemlir.language.threads import get_thread_binding, match_any_sync, sync_threads, sync_warp
from tilemlir.language.tracing import current, in_kernel


@dataclass(frozen=True, eq=False)
class Address:
    tensor: Memory
    indices: tuple[Expr, ...]
    description = "an address, which only T.call_extern takes"


def address_of(obj: Any) -> Address:
    """The address of an element of a tensor argument, for `T.call_extern`."""
    region = region_of(obj, "T.address_of")
    if not isinstance(region.buffer, Memory) or region.buffer.is_tile:
        raise refusal(
            f"only a tensor argument's elements have addresses, since the compiler lays out {region.buffer.name}",
            "pass the function the elements' values, and store what it returns",
        )
    return Address(region.buffer, region.starts)


def access_ptr(base: Any, access_type: Any = "r", *extents: Any, offset: Any = 0, **hints: Any) -> Address:
    """Like `T.address_of`, but `offset` elements further along the last dimension."""
    start = address_of(base)
    return Address(start.tensor, (*start.indices[:-1], start.indices[-1] + offset))


def import_source(source: str | None = None) -> None:
    """Adds C++ to the emitted file, for the calls that follow."""
    if source is not None:
        current("T.import_source").add_source(source)


def _rounded(kind: DType, mode: str, value: Any) -> Expr:
    """The nearest value, or its neighbour if that lies on the wrong side. Neighbours' bits differ by 1."""
    exact = convert(value, dtypes.float32)
    nearest = convert(exact, kind)
    if mode == "rn":
        return nearest
    back, bits = convert(nearest, dtypes.float32), reinterpret(nearest, dtypes.int16)
    is_off = abs(back) > abs(exact) if mode == "rz" else back < exact if mode == "ru" else back > exact
    step = select(is_off, select(abs(back) > abs(exact), -1, 1), 0)
    return reinterpret(convert(bits + convert(step, dtypes.int32), dtypes.int16), kind)


_WRITTEN_OUT: dict[str, tuple[int, Callable[..., Any]]] = {
    "__match_any_sync": (2, lambda mask, value: match_any_sync(value, mask)),
    "__syncthreads": (0, sync_threads),
    "__syncwarp": (1, sync_warp),
    **{
        f"__float2{name}{suffix}": (1, partial(_rounded, kind, suffix[1:] or "rn"))
        for name, kind in (("half", dtypes.float16), ("bfloat16", dtypes.bfloat16))
        for suffix in ("", "_rn", "_rz", "_ru", "_rd")
    },
}


def call_extern(dtype: Any, func_name: str, *args: Any) -> Any:
    """Calls a C function at each point, or outside T.Parallel in each thread. "void" and "handle" give no result.

    `__float2half` and `__float2bfloat16` with their rounding suffixes, `__match_any_sync`, `__syncwarp` and
    `__syncthreads` work on every target and in the interpreter.
    """
    trace = in_kernel("T.call_extern")
    if not isinstance(func_name, str):
        raise refusal(f'T.call_extern takes a type such as "void", then a name, not {type(func_name).__name__}')
    kind = None if dtype is ptr or dtype in ("void", "handle", "") else DType(dtype)
    count, written_out = _WRITTEN_OUT.get(func_name, (None, None))
    if written_out is not None and count == len(args):
        result = written_out(*args)
        return None if kind is None or result is None else convert(result, kind)
    if not trace.scope.in_parallel:
        get_thread_binding()
    values: list[Any] = []
    kinds: list[DType] = []
    for argument in (address_of(each) if isinstance(each, Buffer) else each for each in args):
        if isinstance(argument, Address):
            values += [argument.tensor, *argument.indices]
            kinds.append(argument.tensor.dtype)
        else:
            value = expression(argument)
            values.append(
                convert(value, dtypes.int32) if value.dtype == dtypes.index and fits(value, dtypes.int32) else value
            )
            kinds.append(value.dtype)
    unsigned = [at for at, each in enumerate(kinds) if each.startswith("uint")]
    if narrow := next((each for each in (*kinds, kind) if each and each.is_coded), None):
        raise refusal(f"C has no {narrow}; pass its bits, from T.reinterpret")
    sources = ArrayAttr(map(StringAttr, trace.sources)) if trace.sources else None
    gives = dtypes.int32 if kind == dtypes.boolean else kind
    result = record_effect(CallOp, values, gives=gives, callee=func_name, unsigned=unsigned or None, sources=sources)
    return None if kind is None else convert(result, kind)

"""Declaring tensors and sizes, and making tiles and variables."""

from __future__ import annotations

import math
import numbers
import re
from dataclasses import dataclass
from typing import Any

from tilemlir.language import packing, statements
from tilemlir.language.buffers import Buffer, Memory, Reshaped, Scalars, spell, variable
from tilemlir.language.dtypes import dtype as DType
from tilemlir.language.dtypes import uint8
from tilemlir.language.expressions import Expr, Size, plain
from tilemlir.language.packed import PackedBuffer, PackedType
from tilemlir.language.places import here, refusal
from tilemlir.language.polynomials import are_equal, difference, integer, is_even
from tilemlir.language.tracing import current, in_block, in_kernel
from tilemlir.language.views import Retyped

_MOST_SCALARS = 64


def sizes(shape: Any) -> tuple[Any, ...]:
    """Each a Python integer or an expression."""
    found = []
    for size in shape if isinstance(shape, tuple | list) else (shape,):
        if not isinstance(size, numbers.Integral | Expr):
            raise refusal(f"a size must be an integer, not {type(size).__name__}")
        known = integer(size, "a size")
        found.append(plain(known))
        if known.high < 0:
            raise refusal(f"a size cannot be negative, and this one is {known}")
    return tuple(found)


@dataclass(frozen=True, eq=False)
class TensorType:
    shape: tuple[Any, ...]
    dtype: DType
    strides: tuple[Any, ...] | None = None

    def make(self, name: str | None = None) -> Buffer:
        return packing.tensor(self.shape, self.dtype, self.strides, name)


class Tensor:
    """`A: T.Tensor((M, K), T.float16)` declares a contiguous, row-major argument."""

    def __new__(cls, shape: Any, dtype: Any = "float32", data: Any = None) -> Any:
        if data is not None:
            return view(data, shape, dtype)
        declared = TensorType(sizes(shape), DType(dtype))
        if not declared.shape:
            raise refusal("a tensor has at least one dimension; give a single element the shape (1,)")
        return declared

    def __class_getitem__(cls, key: Any) -> Any:
        has_type = isinstance(key, tuple) and any(isinstance(part, tuple | list | str) for part in key)
        return cls(*key) if has_type else cls(key)


class StridedTensor(Tensor):
    """`A: T.StridedTensor((M, K), (pitch, 1), T.float16)` declares an argument with any strides, in elements."""

    def __new__(cls, shape: Any, strides: Any, dtype: Any = "float32") -> Any:
        packed: Any = Tensor(shape, dtype)
        steps = sizes(strides)
        if len(steps) != len(packed.shape):
            raise refusal(f"the shape {spell(packed.shape)} takes as many strides, not {spell(steps)}")
        return TensorType(packed.shape, packed.dtype, steps)


def _names(text: str) -> list[str]:
    names = re.findall(r"[^\s,]+", text) if isinstance(text, str) else []
    if not names:
        raise refusal(f'expected names, such as "M, N", not {text!r}')
    return names


def dynamic(name: str, dtype: Any = "int32") -> Any:
    """A size that each call may choose, or several: `M, N = T.dynamic("M, N")`."""
    found = [Size(each) for each in _names(name)]
    return found[0] if len(found) == 1 else tuple(found)


def const(name: str, dtype: Any = "int32") -> Any:
    """A size that is taken from the call's tensors, with one compilation for each value, or several such sizes."""
    value_of = current("T.const").constant
    if value_of is None:
        raise refusal("T.const belongs in a function under @tilemlir.jit; in a @T.prim_func use T.dynamic or a number")
    found = [value_of(each) for each in _names(name)]
    return found[0] if len(found) == 1 else tuple(found)


def empty(*shape: Any, dtype: Any = "float32") -> Buffer:
    """A result, which each call allocates. The function must return it."""
    if len(shape) == 2 and (isinstance(shape[0], tuple | list) or not isinstance(shape[1], numbers.Integral | Expr)):
        dtype = shape[1]
        shape = shape[:1]
    current("T.empty")
    made = alloc_global(shape[0] if len(shape) == 1 else shape, dtype)
    current().results.append((packing.argument(made), here()))
    return made


def alloc_global(shape: Any, dtype: Any, scope: str = "global") -> Buffer:
    """A tensor that each call allocates, to pass data from one `T.Kernel` to the next."""
    trace = current("T.alloc_global")
    if trace.scope is not trace.root:
        raise refusal("a tensor is allocated outside T.Kernel, and outside any loop or branch")
    declared: Any = Tensor(shape, dtype)
    made: Buffer = declared.make()
    trace.made.append(packing.argument(made))
    return made


def _fixed(shape: Any) -> tuple[int, ...]:
    found = tuple(size if isinstance(size, int) else difference(size, 0) for size in sizes(shape)) or (1,)
    if not all(isinstance(size, int) and size > 0 for size in found):
        raise refusal(f"a tile's sizes must be positive and known when compiling, but these are {spell(found)}")
    return found


def tile(shape: Any, dtype: Any, space: str, name: str | None = None) -> Any:
    """A `Memory`, unless the type is coded. A fragment's elements have a register each, so those are never packed."""
    trace, fixed, kind = in_block("allocating a tile"), _fixed(shape), DType(dtype)
    if kind.bits == 4 and space != "fragment" and fixed[-1] % 2 == 0 and here() not in trace.unpacked:
        return packing.Packed(tile((*fixed[:-1], fixed[-1] // 2), uint8, space, name), kind, fixed, here())
    if kind.is_coded:
        return packing.Coded(tile(fixed, uint8, space, name), kind)
    made = Memory(fixed, kind, space)
    made.scope, made.name = trace.scope, name
    trace.add(statements.Allocate(made))
    return made


def alloc_shared(shape: Any, dtype: Any, scope: str = "shared.dyn") -> Any:
    """A tile that any worker may address: shared memory, L1 or UB."""
    if vector := PackedType.named(dtype):
        return PackedBuffer(alloc_shared, _fixed(shape), vector)
    return tile(shape, dtype, "shared")


def alloc_fragment(shape: Any, dtype: Any, scope: str = "local.fragment") -> Any:
    """A tile that is dealt out among the workers: registers, L0C or UB."""
    return tile(shape, dtype, "fragment")


def alloc_l1(shape: Any, dtype: Any, scope: str = "shared.l1") -> Any:
    """A tile in the L1 buffer of an Ascend's cube core."""
    return tile(shape, dtype, "l1")


def alloc_l0a(shape: Any, dtype: Any, scope: str = "shared.l0a") -> Any:
    """A tile in L0A, from which an Ascend's matrix unit takes its left operand."""
    return tile(shape, dtype, "l0a")


def alloc_l0b(shape: Any, dtype: Any, scope: str = "shared.l0b") -> Any:
    """A tile in L0B, from which an Ascend's matrix unit takes its right operand."""
    return tile(shape, dtype, "l0b")


def alloc_l0c(shape: Any, dtype: Any, scope: str = "shared.l0c", layout: bool = True) -> Any:
    """A tile in L0C, into which an Ascend's matrix unit sums."""
    return tile(shape, dtype, "l0c")


def alloc_tmem(shape: Any, dtype: Any) -> Any:
    """A tile in Blackwell's tensor memory, for a gemm's sums."""
    return tile(shape, dtype, "tmem")


def alloc_var(dtype: Any, *args: Any, scope: str = "local.var", init: Any = None) -> Any:
    """A scalar whose type stays, whatever is assigned to it. It starts as `init`, or as 0."""
    if args and not isinstance(args[0], str):
        init = args[0]
    current("T.alloc_var")
    start, vector = 0 if init is None else init, PackedType.named(dtype)
    return vector(start) if vector else variable(DType(dtype), start)


def alloc_local(shape: Any, dtype: Any, scope: str = "local") -> Any:
    """An array of each thread's own, which starts as 0. Where no thread is named, a small one is a few variables."""
    trace, fixed = in_kernel("T.alloc_local"), _fixed(shape)
    if vector := PackedType.named(dtype):
        return PackedBuffer(alloc_local, fixed, vector)
    launch, in_parallel = trace.scope.launch, trace.scope.in_parallel
    if math.prod(fixed) <= _MOST_SCALARS and (
        in_parallel or not (launch.thread is not None or launch.at in trace.with_arrays)
    ):
        launch.has_scalars |= not in_parallel
        return Scalars(fixed, DType(dtype), 0)
    if DType(dtype).is_coded:
        return packing.Coded(alloc_local(fixed, uint8), DType(dtype))
    made = Memory(fixed, DType(dtype), "fragment")
    made.scope, made.is_local = trace.scope, True
    trace.add(statements.Allocate(made))
    made[tuple(slice(None) for _ in fixed)] = 0
    return made


def reshape(src: Any, shape: Any) -> Buffer:
    """The same elements, in row-major order, under another shape."""
    if not isinstance(src, Buffer):
        raise refusal(f"T.reshape takes a whole tile or tensor, not {getattr(src, 'description', 'a scalar')}")
    wanted = sizes(shape)
    gap = difference(math.prod(wanted), math.prod(src.shape))
    if isinstance(gap, int) and gap:
        raise refusal(f"{src!r} cannot take the shape {spell(wanted)}, which has another number of elements")
    if len(wanted) == len(src.shape) and all(map(are_equal, wanted, src.shape)):
        return src
    if isinstance(src, packing.Packed) and is_even(wanted[-1]):
        return packing.Packed(reshape(src.base, (*wanted[:-1], wanted[-1] // 2)), src.dtype, wanted, src.origin)
    return Reshaped(src, wanted)


def view(src: Any, shape: Any = None, dtype: Any = None) -> Any:
    """The same bits, in row-major order, under another shape or element type."""
    if isinstance(src, PackedBuffer):
        src, dtype = src.base, dtype or src.dtype
    if vector := PackedType.named(dtype):
        lanes = view(src, None, vector.lane)
        whole = (*lanes.shape[:-1], lanes.shape[-1] // vector.lanes) if shape is None else sizes(shape)
        return PackedBuffer(lambda wanted, kind: reshape(lanes, wanted), whole, vector)
    if dtype is not None and isinstance(src, packing.Packed) and DType(dtype).bits > 4:
        src = src.base
    if dtype is not None and isinstance(src, Buffer) and DType(dtype).bits == 4 and src.dtype.bits == 8:
        src = packing.Packed(view(src, None, uint8), DType(dtype), (*src.shape[:-1], src.shape[-1] * 2))
    if dtype is not None and isinstance(src, Buffer) and DType(dtype) != src.dtype:
        row_bits = src.shape[-1] * src.dtype.bits
        has_whole_rows = shape is None or are_equal(row_bits % DType(dtype).bits, 0)
        src = Retyped(src if has_whole_rows else reshape(src, math.prod(src.shape)), DType(dtype))
    return reshape(src, getattr(src, "shape", ()) if shape is None else shape)

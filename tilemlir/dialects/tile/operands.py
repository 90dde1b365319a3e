"""Checks on the tiles, memrefs and indices that ops take."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, NoneAttr, StridedLayoutAttr
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile.elements import ELEMENT_TYPES
from tilemlir.dialects.tile.regions import ParallelOp
from tilemlir.dialects.tile.traits import constant_int
from tilemlir.dialects.tile.types import BufType, check_element_type, spell_shape


def buf_type(value: SSAValue) -> BufType:
    """The type of a value that is known to be a tile."""
    assert isinstance(value.type, BufType)
    return value.type


def element_type_of(value: SSAValue) -> Attribute:
    """The element type of a tile or a memref."""
    assert isinstance(value.type, BufType | MemRefType)
    return value.type.element_type


def scalar_type_of(value: SSAValue) -> Attribute:
    """The type of the scalars that are loaded from a tile or a memref and stored to it."""
    element = element_type_of(value)
    return ELEMENT_TYPES[element].scalar if element in ELEMENT_TYPES else element  # the verifier refuses the others


def shape_of(value: SSAValue) -> tuple[int, ...]:
    """The sizes of a tile or a memref, with `DYNAMIC_INDEX` for `?`."""
    return value.type.get_shape() if type(value.type) is MemRefType else buf_type(value).shape


def check_memref(value: SSAValue) -> None:
    memref, name = value.type, name_of(value)
    assert isinstance(memref, MemRefType)
    check_element_type(memref.element_type, f"the memref {name}")
    for size in memref.get_shape():
        if size != DYNAMIC_INDEX and not 0 <= size < 2**63:
            raise VerifyException(f"the size {size} of {name} does not fit in 63 bits")
    if not isinstance(memref.memory_space, NoneAttr):
        raise VerifyException(f"a memref has no memory space, but {name} has {memref.memory_space}")
    layout = memref.layout
    if isinstance(layout, NoneAttr):
        return
    if not isinstance(layout, StridedLayoutAttr):
        raise VerifyException(f"a memref is row-major or strided, but {name} has the layout {layout}")
    strides = layout.get_strides()
    if len(strides) != memref.get_num_dims():
        raise VerifyException(f"{name} has {memref.get_num_dims()} dimensions but {len(strides)} strides")
    if strides and strides[-1] != 1:
        raise VerifyException(f"the last stride of a memref must be 1, but {name} has the layout {layout}")
    if any(stride is not None and not 0 <= stride < 2**63 for stride in strides):
        raise VerifyException(f"strides must be 0 or more and fit in 63 bits, but {name} has the layout {layout}")
    if layout.get_offset() not in (0, None):
        raise VerifyException(f"a memref starts at its pointer, but {name} has the offset {layout.get_offset()}")


def check_index_count(value: SSAValue, indices: Sequence[SSAValue], noun: str) -> None:
    rank = len(shape_of(value))
    if len(indices) != rank:
        raise VerifyException(f"{name_of(value)} has rank {rank}, so it takes {rank} {noun}, not {len(indices)}")


def _certain_values(index: SSAValue, user: Operation) -> tuple[int, int] | None:
    """The lowest and highest value that `index` is sure to take when `user` runs."""
    if (constant := constant_int(index)) is not None:
        return constant, constant
    parent = user.parent_op()
    if isinstance(index, BlockArgument) and isinstance(parent, ParallelOp) and index.block is user.parent:
        return 0, parent.extents[index.index] - 1
    return None


def check_inside_tile(op: Operation, tile: SSAValue, starts: Sequence[SSAValue], extents: Sequence[int]) -> None:
    """Refuses a part of `tile` that is sure to stick out of it."""
    shape = buf_type(tile).shape
    for dimension, (start, extent, size) in enumerate(zip(starts, extents, shape, strict=True)):
        lowest, highest = _certain_values(start, op) or (0, 0)
        if lowest < 0 or highest + extent > size:
            reached = lowest if lowest < 0 else highest + extent - 1
            raise VerifyException(
                f"{op.name} reaches index {reached} in dimension {dimension} of {name_of(tile)}, "
                f"outside its shape {spell_shape(shape)}"
            )

"""Loads, stores and asynchronous copies."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import IndexType, MemRefType, i1, i16, i32
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, result_def, traits_def, var_operand_def
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.nvgpu_ext.base import (
    MEMORY,
    OFFSET,
    AccessOp,
    MbarriersType,
    NvgpuOp,
    OrderedOp,
    TensorMapType,
    check_result,
)
from tilemlir.dialects.tile import BufType, bytes_of, element_type_of, fields, shape_of
from tilemlir.dialects.tile.traits import KnownAttributes

CACHE_POLICIES = ("keep", "stream")


@irdl_op_definition
class TensorMapOp(NvgpuOp):
    """On the host: describes a memref to TMA. `box` has a size for each of its dimensions, outermost first."""

    name = "nvgpu_ext.tensor_map"
    memref = operand_def(MemRefType)
    box = fields.integers()
    swizzle = fields.integer((0, 32, 64, 128))
    result = result_def(TensorMapType)
    traits = traits_def(KnownAttributes(), Pure())

    def verify_(self) -> None:
        super().verify_()
        box, rank = self.box, len(shape_of(self.memref))
        if len(box) != rank or not 1 <= rank <= 5 or not all(1 <= size <= 256 for size in box):
            raise VerifyException(f"a box has a size from 1 to 256 for each of at most 5 dimensions, not {list(box)}")
        row, swizzle = box[-1] * bytes_of(element_type_of(self.memref)), self.swizzle
        if row % 16 or (swizzle and row != swizzle):
            raise VerifyException(f"a box's row must be {swizzle or 'a multiple of 16'} bytes, but it is {row}")


@irdl_op_definition
class ReadOp(AccessOp):
    """One element of shared memory, a memref or a fragment. With `alone`, a shared one joins no wider load.

    An i16 or an i32 may also be read from a shared tile of any type: the bytes at that offset.
    """

    name = "nvgpu_ext.read"
    READS: ClassVar = ("source",)
    source = operand_def(MEMORY)
    offset = operand_def(OFFSET)
    alone = fields.flag()
    result = result_def()

    def verify_(self) -> None:
        if not (self.result.type in (i16, i32) and getattr(self.source.type, "scope", "") == "shared"):
            check_result(self, element_type_of(self.source))


@irdl_op_definition
class WriteOp(AccessOp):
    """Stores one element; with `add`, adds it atomically."""

    name = "nvgpu_ext.write"
    WRITES: ClassVar = ("dest",)
    value = operand_def()
    dest = operand_def(MEMORY)
    offset = operand_def(OFFSET)
    add = fields.flag()

    def verify_(self) -> None:
        if self.value.type != element_type_of(self.dest):
            raise VerifyException(f"{name_of(self.dest)} holds {element_type_of(self.dest)}, not {self.value.type}")
        if self.add and not isinstance(self.dest.type, MemRefType):
            raise VerifyException("'add' applies only to a memref")


class _TransferOp(AccessOp):
    """Between memory and consecutive elements of a fragment."""

    SHARED: ClassVar = ("memory",)
    FRAGMENTS: ClassVar = ("fragment",)
    memory = operand_def(MEMORY)
    offset = operand_def(OFFSET)
    fragment = operand_def(BufType)
    element = operand_def(i32)

    def verify_(self) -> None:
        super().verify_()
        if "bytes" not in self.attributes and isinstance(self.memory.type, MemRefType):
            raise VerifyException(f"{self.name} needs {name_of(self.memory)} in shared, not a memref")
        if "cache" in self.attributes and not isinstance(self.memory.type, MemRefType):
            raise VerifyException("'cache' applies only to a memref")


class _LoadOp(_TransferOp):
    READS: ClassVar = ("memory",)
    WRITES: ClassVar = ("fragment",)


class _StoreOp(_TransferOp):
    READS: ClassVar = ("fragment",)
    WRITES: ClassVar = ("memory",)


@irdl_op_definition
class LoadVectorOp(_LoadOp):
    """Loads `bytes` at once into a thread's part of a fragment. `invariant` says that the kernel never writes them.

    Where `only_if` is false, the registers stay as they are.
    """

    name = "nvgpu_ext.load_vector"
    memory = operand_def(MEMORY)  # again, since a subclass's own operands come first
    offset = operand_def(OFFSET)
    fragment = operand_def(BufType)
    element = operand_def(i32)
    only_if = opt_operand_def(i1)
    bytes = fields.integer((4, 8, 16))
    cache = fields.text(CACHE_POLICIES, optional=True)
    invariant = fields.flag()

    def verify_(self) -> None:
        super().verify_()
        for name, given in (("invariant", self.invariant), ("only_if", self.only_if is not None)):
            if given and (self.cache or not isinstance(self.memory.type, MemRefType)):
                raise VerifyException(f"'{name}' applies only to a memref, and not with 'cache'")


@irdl_op_definition
class StoreVectorOp(_StoreOp):
    """Stores `bytes` at once from a thread's part of a fragment."""

    name = "nvgpu_ext.store_vector"
    bytes = fields.integer((4, 8, 16))
    cache = fields.text(CACHE_POLICIES, optional=True)


@irdl_op_definition
class LdmatrixOp(_LoadOp):
    """A warp loads `count` 8x8 matrices from shared memory."""

    name = "nvgpu_ext.ldmatrix"
    count = fields.integer((2, 4))
    transpose = fields.flag()


@irdl_op_definition
class StmatrixOp(_StoreOp):
    """Four 8x8 matrices."""

    name = "nvgpu_ext.stmatrix"
    transpose = fields.flag()


@irdl_op_definition
class CpAsyncOp(OrderedOp):
    """Copies `bytes`, by default 16, or writes zeros if not `inside`. Bytes from `valid` on are zeros too."""

    name = "nvgpu_ext.cp_async"
    READS: ClassVar = ("source",)
    WRITES: ClassVar = ("tile",)
    SHARED: ClassVar = ("tile",)
    tile = operand_def(BufType)
    offset = operand_def(i32)
    source = operand_def(MemRefType)
    source_offset = operand_def(IndexType)
    inside = operand_def(i1)
    valid = opt_operand_def(i32)
    bytes = fields.integer((4, 8, 16), optional=True)

    @property
    def size(self) -> int:
        return self.bytes or 16


class _TmaOp(OrderedOp):
    """Coordinates come outermost first."""

    SHARED: ClassVar = ("tile",)
    coordinates = var_operand_def(i32)
    cache = fields.text(CACHE_POLICIES, optional=True)

    def verify_(self) -> None:
        super().verify_()
        if isinstance(made := self.operands[0].owner, TensorMapOp) and (rank := len(made.box)) != len(self.coordinates):
            raise VerifyException(f"the tensor map has rank {rank}, but there are {len(self.coordinates)} coordinates")


@irdl_op_definition
class TmaLoadOp(_TmaOp):
    """With `multicast`, the box and its bytes' credit go to the same place in every block of the cluster.

    With `to_leader`, the credit goes to the first block of the pair."""

    name = "nvgpu_ext.tma_load"
    WRITES: ClassVar = ("tile",)
    map = operand_def(TensorMapType)
    tile = operand_def(BufType)
    offset = operand_def(i32)
    barriers = operand_def(MbarriersType)
    slot = operand_def(i32)
    multicast = fields.flag()
    to_leader = fields.flag()


@irdl_op_definition
class TmaStoreOp(_TmaOp):
    """Starts to copy a box from shared memory to a memref; with `add`, to add it."""

    name = "nvgpu_ext.tma_store"
    READS: ClassVar = ("tile",)
    map = operand_def(TensorMapType)
    tile = operand_def(BufType)
    offset = operand_def(i32)
    add = fields.flag()

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return (self.map.owner.memref,) if isinstance(self.map.owner, TensorMapOp) else ()

    def verify_(self) -> None:
        super().verify_()
        if self.add and bytes_of(element_type_of(self.tile)) == 1:
            raise VerifyException(f"TMA cannot add {element_type_of(self.tile)}")


@irdl_op_definition
class PrefetchMapOp(OrderedOp):
    """Fetches a tensor map ahead of its first use."""

    name = "nvgpu_ext.prefetch_map"
    map = operand_def(TensorMapType)

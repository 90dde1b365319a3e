"""NVIDIA's instructions, one op each.

A place in shared memory is a tile and a byte offset; in a memref, an element offset; in a fragment, the number of
one of the thread's own elements, which must be constant once loops marked `tile.unroll` are unrolled.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import ClassVar

from xdsl.dialects.builtin import (
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    MemRefType,
    UnitAttr,
    bf16,
    f16,
    f32,
    i1,
    i8,
    i32,
    i64,
)
from xdsl.ir import Attribute, Dialect, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import (
    attr_def,
    base,
    eq,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_attr_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import ELEMENT_BYTES, BufType, buf_type, element_type_of, shape_of
from tilemlir.dialects.tile.compute import REDUCTIONS
from tilemlir.dialects.tile.plain import Ordered, PlainOp
from tilemlir.dialects.tile.traits import AllocatesResult, DeclaredEffects, InLaunch, KnownAttributes
from tilemlir.dialects.tile.types import f8E4M3FN, f8E5M2, one_of

QUEUES = ("wgmma", "cp_async", "tma_store")
CACHE_POLICIES = ("keep", "stream")
FACTOR_TYPES: dict[Attribute, str] = {f16: "f16", bf16: "bf16", f32: "tf32", i8: "s8", f8E4M3FN: "e4m3", f8E5M2: "e5m2"}
_MEMORY = base(BufType) | base(MemRefType)
_OFFSET = eq(i32) | base(IndexType)


@irdl_attr_definition
class TensorMapType(ParametrizedAttribute, TypeAttribute):
    name = "nvgpu_ext.map"


@irdl_attr_definition
class MbarriersType(ParametrizedAttribute, TypeAttribute):
    name = "nvgpu_ext.barriers"


class NvgpuOp(PlainOp):
    SHARED: ClassVar[tuple[str, ...]] = ()
    """The operands that, if they are tiles, must be in shared memory."""
    FRAGMENTS: ClassVar[tuple[str, ...]] = ()
    CHOICES: ClassVar[dict[str, Collection[int]]] = {}
    """The legal values of integer attributes."""

    def verify_(self) -> None:
        for names, scope in ((self.SHARED, "shared"), (self.FRAGMENTS, "fragment")):
            for value in (getattr(self, name) for name in names):
                if isinstance(value.type, BufType) and value.type.scope != scope:
                    raise VerifyException(f"{self.name} needs {name_of(value)} in {scope}, not {value.type.scope}")
        for name, legal in self.CHOICES.items():
            if (found := self.integer(name)) not in legal:
                raise VerifyException(f"'{name}' of {self.name} is {_spell(legal)}, not {found}")


def _spell(legal: Collection[int]) -> str:
    if isinstance(legal, range):
        return f"from {legal[0]} to {legal[-1]}" + (f" in steps of {legal.step}" if legal.step > 1 else "")
    return "one of " + ", ".join(map(str, legal))


def _check_result(op: NvgpuOp, wanted: Attribute) -> None:
    if op.results[0].type != wanted:
        raise VerifyException(f"{op.name} gives {wanted} here, not {op.results[0].type}")


class _PureOp(NvgpuOp):
    traits = traits_def(KnownAttributes(), InLaunch(scalar=True), Pure())


class _AccessOp(NvgpuOp):
    traits = traits_def(KnownAttributes(), InLaunch(scalar=True), DeclaredEffects())


class _OrderedOp(NvgpuOp):
    traits = traits_def(KnownAttributes(), InLaunch(), Ordered())


@irdl_op_definition
class TensorMapOp(NvgpuOp):
    """On the host: describes a memref to TMA. `box` has a size for each of its dimensions, outermost first."""

    name = "nvgpu_ext.tensor_map"
    CHOICES: ClassVar = {"swizzle": (0, 32, 64, 128)}
    memref = operand_def(MemRefType)
    box = attr_def(DenseArrayBase)
    swizzle = attr_def(IntegerAttr)
    result = result_def(TensorMapType)
    traits = traits_def(KnownAttributes(), Pure())

    def verify_(self) -> None:
        super().verify_()
        box, rank = self.integers("box"), len(shape_of(self.memref))
        if len(box) != rank or not 1 <= rank <= 5 or not all(1 <= size <= 256 for size in box):
            raise VerifyException(f"a box has a size from 1 to 256 for each of at most 5 dimensions, not {list(box)}")
        row, swizzle = box[-1] * ELEMENT_BYTES[element_type_of(self.memref)], self.integer("swizzle")
        if row % 16 or (swizzle and row != swizzle):
            raise VerifyException(f"a box's row must be {swizzle or 'a multiple of 16'} bytes, but it is {row}")


@irdl_op_definition
class ThreadIdOp(_PureOp):
    name = "nvgpu_ext.thread_id"
    result = result_def(i32)


@irdl_op_definition
class WarpIdOp(_OrderedOp):
    """The warp's number, in a form that ptxas knows to be the same in all its lanes."""

    name = "nvgpu_ext.warp_id"
    result = result_def(i32)


@irdl_op_definition
class ElectOp(_OrderedOp):
    """True in one lane of the warp."""

    name = "nvgpu_ext.elect"
    result = result_def(i1)


@irdl_op_definition
class ShuffleOp(_OrderedOp):
    """The value of the lane whose number differs from this one's by the bits of `mask`."""

    name = "nvgpu_ext.shuffle"
    CHOICES: ClassVar = {"mask": range(1, 32)}
    value = operand_def(eq(f32) | eq(i32))
    mask = attr_def(IntegerAttr)
    result = result_def(eq(f32) | eq(i32))

    def verify_(self) -> None:
        super().verify_()
        _check_result(self, self.value.type)


@irdl_op_definition
class SwizzleOp(_PureOp):
    """Moves a swizzled byte offset by a step that shares no bit with it within the pattern. From 0, it swizzles."""

    name = "nvgpu_ext.swizzle"
    CHOICES: ClassVar = {"width": (32, 64, 128)}
    swizzled = operand_def(i32)
    step = operand_def(i32)
    width = attr_def(IntegerAttr)
    result = result_def(i32)


@irdl_op_definition
class KeepOp(_OrderedOp):
    """The same value, which the C++ compiler can then neither see into nor compute again."""

    name = "nvgpu_ext.keep"
    value = operand_def(_OFFSET)
    result = result_def(_OFFSET)

    def verify_(self) -> None:
        _check_result(self, self.value.type)


@irdl_op_definition
class SaturateOp(_PureOp):
    """Converts an f32 to an integer or to fp8 as a copy does: to nearest even, and saturating."""

    name = "nvgpu_ext.saturate"
    value = operand_def(f32)
    result = result_def()

    def verify_(self) -> None:
        if self.result.type not in (i8, i32, f8E4M3FN, f8E5M2):
            raise VerifyException(f"{self.name} gives i8, i32 or fp8, not {self.result.type}")


@irdl_op_definition
class ReadOp(_AccessOp):
    """One element of shared memory, a memref or a fragment."""

    name = "nvgpu_ext.read"
    READS: ClassVar = ("source",)
    source = operand_def(_MEMORY)
    offset = operand_def(_OFFSET)
    result = result_def()

    def verify_(self) -> None:
        _check_result(self, element_type_of(self.source))


@irdl_op_definition
class WriteOp(_AccessOp):
    name = "nvgpu_ext.write"
    WRITES: ClassVar = ("dest",)
    value = operand_def()
    dest = operand_def(_MEMORY)
    offset = operand_def(_OFFSET)
    add = opt_attr_def(UnitAttr)

    def verify_(self) -> None:
        if self.value.type != element_type_of(self.dest):
            raise VerifyException(f"{name_of(self.dest)} holds {element_type_of(self.dest)}, not {self.value.type}")
        if self.add is not None and not isinstance(self.dest.type, MemRefType):
            raise VerifyException("'add' applies only to a memref")


class _TransferOp(_AccessOp):
    """Between memory and consecutive elements of a fragment."""

    SHARED: ClassVar = ("memory",)
    FRAGMENTS: ClassVar = ("fragment",)
    memory = operand_def(_MEMORY)
    offset = operand_def(_OFFSET)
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
    name = "nvgpu_ext.load_vector"
    CHOICES: ClassVar = {"bytes": (4, 8, 16)}
    bytes = attr_def(IntegerAttr)
    cache = opt_attr_def(one_of(CACHE_POLICIES))


@irdl_op_definition
class StoreVectorOp(_StoreOp):
    name = "nvgpu_ext.store_vector"
    CHOICES: ClassVar = {"bytes": (4, 8, 16)}
    bytes = attr_def(IntegerAttr)
    cache = opt_attr_def(one_of(CACHE_POLICIES))


@irdl_op_definition
class LdmatrixOp(_LoadOp):
    name = "nvgpu_ext.ldmatrix"
    CHOICES: ClassVar = {"count": (2, 4)}
    count = attr_def(IntegerAttr)
    transpose = opt_attr_def(UnitAttr)


@irdl_op_definition
class StmatrixOp(_StoreOp):
    """Four 8x8 matrices."""

    name = "nvgpu_ext.stmatrix"


def _check_factors(op: MmaOp | WgmmaOp | TmemMmaOp) -> None:
    element, wide = element_type_of(op.a), element_type_of(op.c)
    if element != element_type_of(op.b) and {element, element_type_of(op.b)} != {f8E4M3FN, f8E5M2}:
        raise VerifyException(f"the factors of {op.name} must agree, but hold {element} and {element_type_of(op.b)}")
    if element not in FACTOR_TYPES or wide != (i32 if element == i8 else f32):
        raise VerifyException(
            f"{op.name} multiplies f16, bf16 or f32 into f32, or i8 into i32; not {element} into {wide}"
        )


@irdl_op_definition
class MmaOp(_AccessOp):
    """mma.sync on a 16x8 accumulator, with 32 bytes of K."""

    name = "nvgpu_ext.mma"
    READS: ClassVar = ("c", "a", "b")
    WRITES: ClassVar = ("c",)
    FRAGMENTS: ClassVar = ("c", "a", "b")
    c = operand_def(BufType)
    c_element = operand_def(i32)
    a = operand_def(BufType)
    a_element = operand_def(i32)
    b = operand_def(BufType)
    b_element = operand_def(i32)

    def verify_(self) -> None:
        super().verify_()
        _check_factors(self)


@irdl_op_definition
class DescriptorOp(_PureOp):
    """A matrix descriptor for wgmma, or with `version` 1 for tcgen05. Adding n to it moves its start by 16*n bytes."""

    name = "nvgpu_ext.descriptor"
    SHARED: ClassVar = ("tile",)
    CHOICES: ClassVar = {
        "swizzle": (32, 64, 128),
        "leading": range(0, 2**18, 16),
        "stride": range(0, 2**18, 16),
        "version": (0, 1),
    }
    tile = operand_def(BufType)
    offset = operand_def(i32)
    leading = attr_def(IntegerAttr)
    stride = attr_def(IntegerAttr)
    swizzle = attr_def(IntegerAttr)
    version = opt_attr_def(IntegerAttr)
    result = result_def(i64)


@irdl_op_definition
class WgmmaOp(_OrderedOp):
    """A 64 by `n` product with 32 bytes of K. `a_at` is a descriptor, or an element if `a` is a fragment."""

    name = "nvgpu_ext.wgmma"
    READS: ClassVar = ("c", "a", "b")
    WRITES: ClassVar = ("c",)
    SHARED: ClassVar = ("b",)
    FRAGMENTS: ClassVar = ("c",)
    CHOICES: ClassVar = {"n": range(8, 257, 8)}
    c = operand_def(BufType)
    c_element = operand_def(i32)
    a = operand_def(BufType)
    a_at = operand_def(eq(i32) | eq(i64))
    b = operand_def(BufType)
    b_at = operand_def(i64)
    accumulate = operand_def(i1)
    n = attr_def(IntegerAttr)
    a_mn_major = opt_attr_def(UnitAttr)
    b_mn_major = opt_attr_def(UnitAttr)

    def verify_(self) -> None:
        super().verify_()
        _check_factors(self)
        held = buf_type(self.a).scope == "fragment"
        if self.a_at.type != (i32 if held else i64) or (held and self.a_mn_major):
            raise VerifyException("A is a fragment with an i32 element and K-major, or shared with an i64 descriptor")
        if element_type_of(self.b) == i8 and self.integer("n") > 24 and self.integer("n") % 16:
            raise VerifyException(f"for i8, an 'n' above 24 is a multiple of 16, not {self.integer('n')}")
        if (self.a_mn_major or self.b_mn_major) and element_type_of(self.b) not in (f16, bf16):
            raise VerifyException(f"only f16 and bf16 can be MN-major, not {element_type_of(self.b)}")


@irdl_op_definition
class WgmmaFenceOp(_OrderedOp):
    name = "nvgpu_ext.wgmma_fence"


@irdl_op_definition
class PinOp(_OrderedOp):
    """No instruction: it keeps the C++ compiler from moving uses of a fragment across a wgmma's fence or wait."""

    name = "nvgpu_ext.pin"
    READS: ClassVar = ("fragment",)
    WRITES: ClassVar = ("fragment",)
    FRAGMENTS: ClassVar = ("fragment",)
    fragment = operand_def(BufType)


@irdl_op_definition
class CommitGroupOp(_OrderedOp):
    name = "nvgpu_ext.commit_group"
    queue = attr_def(one_of(QUEUES))


@irdl_op_definition
class WaitGroupOp(_OrderedOp):
    """For TMA stores it waits until they have read their source, or with `landed` until they are visible."""

    name = "nvgpu_ext.wait_group"
    CHOICES: ClassVar = {"pending": range(64)}
    queue = attr_def(one_of(QUEUES))
    pending = attr_def(IntegerAttr)
    landed = opt_attr_def(UnitAttr)


@irdl_op_definition
class CpAsyncOp(_OrderedOp):
    """Copies 16 bytes, or writes zeros if not `inside`."""

    name = "nvgpu_ext.cp_async"
    READS: ClassVar = ("source",)
    WRITES: ClassVar = ("tile",)
    SHARED: ClassVar = ("tile",)
    tile = operand_def(BufType)
    offset = operand_def(i32)
    source = operand_def(MemRefType)
    source_offset = operand_def(IndexType)
    inside = operand_def(i1)
    cache = opt_attr_def(one_of(CACHE_POLICIES))


@irdl_op_definition
class MbarriersOp(NvgpuOp):
    """`count` mbarriers in shared memory, from the byte `address`."""

    name = "nvgpu_ext.mbarriers"
    CHOICES: ClassVar = {"address": range(0, 232448, 8), "count": range(1, 129)}
    address = attr_def(IntegerAttr)
    count = attr_def(IntegerAttr)
    result = result_def(MbarriersType)
    traits = traits_def(KnownAttributes(), InLaunch(), AllocatesResult())


class _MbarrierOp(_OrderedOp):
    barriers = operand_def(MbarriersType)
    slot = operand_def(i32)


@irdl_op_definition
class MbarrierInitOp(_MbarrierOp):
    name = "nvgpu_ext.mbarrier_init"
    CHOICES: ClassVar = {"arrivals": range(1, 2**20)}
    arrivals = attr_def(IntegerAttr)


@irdl_op_definition
class MbarrierArriveOp(_MbarrierOp):
    """Arrives, after announcing `bytes` that copies will bring."""

    name = "nvgpu_ext.mbarrier_arrive"
    CHOICES: ClassVar = {"bytes": range(2**20)}
    bytes = opt_attr_def(IntegerAttr)


@irdl_op_definition
class MbarrierWaitOp(_OrderedOp):
    """Waits until the phase with this parity is over."""

    name = "nvgpu_ext.mbarrier_wait"
    barriers = operand_def(MbarriersType)
    slot = operand_def(i32)
    parity = operand_def(i32)


@irdl_op_definition
class ScheduleBoundaryOp(_MbarrierOp):
    """Ends a basic block, by a wait that always passes: nobody may arrive on its mbarrier."""

    name = "nvgpu_ext.schedule_boundary"


class _TmaOp(_OrderedOp):
    """Coordinates come outermost first."""

    SHARED: ClassVar = ("tile",)
    cache = opt_attr_def(one_of(CACHE_POLICIES))

    def _check_rank(self, coordinates: int) -> None:
        if (
            isinstance(made := self.operands[0].owner, TensorMapOp)
            and (rank := len(made.integers("box"))) != coordinates
        ):
            raise VerifyException(f"the tensor map has rank {rank}, but there are {coordinates} coordinates")


@irdl_op_definition
class TmaLoadOp(_TmaOp):
    name = "nvgpu_ext.tma_load"
    WRITES: ClassVar = ("tile",)
    map = operand_def(TensorMapType)
    tile = operand_def(BufType)
    offset = operand_def(i32)
    barriers = operand_def(MbarriersType)
    slot = operand_def(i32)
    coordinates = var_operand_def(i32)

    def verify_(self) -> None:
        super().verify_()
        self._check_rank(len(self.coordinates))


@irdl_op_definition
class TmaStoreOp(_TmaOp):
    name = "nvgpu_ext.tma_store"
    READS: ClassVar = ("tile",)
    map = operand_def(TensorMapType)
    tile = operand_def(BufType)
    offset = operand_def(i32)
    coordinates = var_operand_def(i32)
    add = opt_attr_def(UnitAttr)

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return (self.map.owner.memref,) if isinstance(self.map.owner, TensorMapOp) else ()

    def verify_(self) -> None:
        super().verify_()
        self._check_rank(len(self.coordinates))
        if self.add is not None and ELEMENT_BYTES[element_type_of(self.tile)] == 1:
            raise VerifyException(f"TMA cannot add {element_type_of(self.tile)}")


@irdl_op_definition
class PrefetchMapOp(_OrderedOp):
    name = "nvgpu_ext.prefetch_map"
    map = operand_def(TensorMapType)


@irdl_op_definition
class NamedBarrierOp(_OrderedOp):
    name = "nvgpu_ext.barrier"
    CHOICES: ClassVar = {"id": range(16), "threads": range(32, 1025, 32)}
    id = attr_def(IntegerAttr)
    threads = attr_def(IntegerAttr)


@irdl_op_definition
class SyncWarpOp(_OrderedOp):
    name = "nvgpu_ext.sync_warp"


@irdl_op_definition
class ProxyFenceOp(_OrderedOp):
    """Orders this thread's ordinary accesses to shared memory before those of TMA and wgmma."""

    name = "nvgpu_ext.proxy_fence"


@irdl_op_definition
class SetMaxRegistersOp(_OrderedOp):
    name = "nvgpu_ext.set_max_registers"
    CHOICES: ClassVar = {"count": range(24, 257, 8)}
    count = attr_def(IntegerAttr)
    direction = attr_def(one_of(("inc", "dec")))


@irdl_op_definition
class WarpReduceOp(_AccessOp):
    """Reduces a fragment along `axis` as far as each warp can alone. `dest` has a last dimension for the warps."""

    name = "nvgpu_ext.warp_reduce"
    READS: ClassVar = ("source",)
    WRITES: ClassVar = ("dest",)
    FRAGMENTS: ClassVar = ("source", "dest")
    source = operand_def(BufType)
    dest = operand_def(BufType)
    kind = attr_def(one_of(REDUCTIONS))
    axis = attr_def(IntegerAttr)


class TmemOp(_OrderedOp):
    """Blackwell's tensor memory. A place in it is a tile and an address: a lane times 65536, plus a column counted
    from the tile's own first and from the start of the block's allocation."""


@irdl_op_definition
class TmemAllocateOp(TmemOp):
    """One whole warp takes columns for the block, and leaves their address in the first slot of `cell`."""

    name = "nvgpu_ext.tmem_allocate"
    CHOICES: ClassVar = {"columns": (32, 64, 128, 256, 512)}
    cell = operand_def(MbarriersType)
    columns = attr_def(IntegerAttr)


@irdl_op_definition
class TmemStartOp(TmemOp):
    """The address that `tmem_allocate` left."""

    name = "nvgpu_ext.tmem_start"
    cell = operand_def(MbarriersType)
    result = result_def(i32)


@irdl_op_definition
class TmemFreeOp(TmemOp):
    name = "nvgpu_ext.tmem_free"
    CHOICES: ClassVar = TmemAllocateOp.CHOICES
    start = operand_def(i32)
    columns = attr_def(IntegerAttr)


@irdl_op_definition
class TmemMmaOp(TmemOp):
    """tcgen05.mma: an `m` by `n` product with 32 bytes of K, issued by one thread."""

    name = "nvgpu_ext.tmem_mma"
    READS: ClassVar = ("c", "a", "b")
    WRITES: ClassVar = ("c",)
    SHARED: ClassVar = ("a", "b")
    CHOICES: ClassVar = {"m": (64, 128), "n": range(16, 257, 16)}
    c = operand_def(BufType)
    c_at = operand_def(i32)
    a = operand_def(BufType)
    a_at = operand_def(i64)
    b = operand_def(BufType)
    b_at = operand_def(i64)
    accumulate = operand_def(i1)
    m = attr_def(IntegerAttr)
    n = attr_def(IntegerAttr)
    a_mn_major = opt_attr_def(UnitAttr)
    b_mn_major = opt_attr_def(UnitAttr)

    def verify_(self) -> None:
        super().verify_()
        _check_factors(self)
        _check_in_tensor_memory(self, self.c)


def _check_in_tensor_memory(op: TmemOp, tile: SSAValue) -> None:
    if isinstance(tile.type, BufType) and tile.type.scope != "tmem":
        raise VerifyException(f"{op.name} needs {name_of(tile)} in tmem, not {tile.type.scope}")


@irdl_op_definition
class TmemCommitOp(TmemOp):
    """Arrives on an mbarrier once this thread's earlier products have finished."""

    name = "nvgpu_ext.tmem_commit"
    barriers = operand_def(MbarriersType)
    slot = operand_def(i32)


@irdl_op_definition
class TmemLoadOp(TmemOp):
    """Starts to read 16 lanes by 8 * `atoms` columns into 4 * `atoms` elements of a fragment."""

    name = "nvgpu_ext.tmem_load"
    READS: ClassVar = ("tile",)
    WRITES: ClassVar = ("fragment",)
    FRAGMENTS: ClassVar = ("fragment",)
    CHOICES: ClassVar = {"atoms": (1, 2, 4, 8)}
    tile = operand_def(BufType)
    at = operand_def(i32)
    fragment = operand_def(BufType)
    element = operand_def(i32)
    atoms = attr_def(IntegerAttr)

    def verify_(self) -> None:
        super().verify_()
        _check_in_tensor_memory(self, self.tile)


@irdl_op_definition
class TmemWaitOp(TmemOp):
    """Waits for the loads into a fragment."""

    name = "nvgpu_ext.tmem_wait"
    READS: ClassVar = ("fragment",)
    WRITES: ClassVar = ("fragment",)
    FRAGMENTS: ClassVar = ("fragment",)
    fragment = operand_def(BufType)


@irdl_op_definition
class TmemFenceOp(TmemOp):
    """Orders accesses to tensor memory before a signal to another thread, or after a wait for one."""

    name = "nvgpu_ext.tmem_fence"
    side = attr_def(one_of(("before", "after")))


NvgpuExt = Dialect(
    "nvgpu_ext",
    [
        TensorMapOp, ThreadIdOp, WarpIdOp, ElectOp, ShuffleOp, SwizzleOp, KeepOp, SaturateOp, ReadOp, WriteOp,
        LoadVectorOp, StoreVectorOp, LdmatrixOp, StmatrixOp, MmaOp, DescriptorOp, WgmmaOp, WgmmaFenceOp, PinOp,
        CommitGroupOp, WaitGroupOp, CpAsyncOp, MbarriersOp, MbarrierInitOp, MbarrierArriveOp, MbarrierWaitOp,
        ScheduleBoundaryOp, TmaLoadOp, TmaStoreOp, PrefetchMapOp, NamedBarrierOp, SyncWarpOp, ProxyFenceOp,
        SetMaxRegistersOp, WarpReduceOp, TmemAllocateOp, TmemStartOp, TmemFreeOp, TmemMmaOp, TmemCommitOp, TmemLoadOp,
        TmemWaitOp, TmemFenceOp,
    ],
    [TensorMapType, MbarriersType],
)  # fmt: skip

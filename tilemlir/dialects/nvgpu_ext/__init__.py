"""NVIDIA's instructions, one op each.

A place in shared memory is a tile and a byte offset; in a memref, an element offset; in a fragment, the number of
one of the thread's own elements, which must be constant once loops marked `tile.unroll` are unrolled.
"""

from __future__ import annotations

from xdsl.ir import Dialect

from tilemlir.diagnostics import name_of
from tilemlir.dialects.nvgpu_ext.base import MbarriersType, NvgpuOp, TensorMapType
from tilemlir.dialects.nvgpu_ext.clusters import CLUSTER_OPS, ClusterSyncOp, PeerArriveOp, PeerCommitOp, PeerOp, RankOp
from tilemlir.dialects.nvgpu_ext.gemms import GEMM_OPERAND_TYPES, DescriptorOp, MmaOp, PinOp, WgmmaFenceOp, WgmmaOp
from tilemlir.dialects.nvgpu_ext.sync import (
    QUEUES,
    CommitGroupOp,
    MbarrierArriveOp,
    MbarrierInitOp,
    MbarriersOp,
    MbarrierWaitOp,
    NamedBarrierOp,
    ProxyFenceOp,
    ScheduleBoundaryOp,
    SetMaxRegistersOp,
    SyncWarpOp,
    WaitGroupOp,
)
from tilemlir.dialects.nvgpu_ext.tensor_memory import (
    TmemAllocateOp,
    TmemCommitOp,
    TmemFenceOp,
    TmemFreeOp,
    TmemLoadOp,
    TmemMmaOp,
    TmemOp,
    TmemStartOp,
    TmemWaitOp,
)
from tilemlir.dialects.nvgpu_ext.threads import (
    FOLD_OPS,
    CarryOp,
    ElectOp,
    KeepOp,
    PairedOp,
    SaturateOp,
    ShuffleOp,
    SwizzleOp,
    ThreadIdOp,
    WarpIdOp,
    WarpMultiReduceOp,
    WarpReduceOp,
    WarpScanOp,
)
from tilemlir.dialects.nvgpu_ext.transfers import (
    CACHE_POLICIES,
    CpAsyncOp,
    LdmatrixOp,
    LoadVectorOp,
    PrefetchMapOp,
    ReadOp,
    StmatrixOp,
    StoreVectorOp,
    TensorMapOp,
    TmaLoadOp,
    TmaStoreOp,
    WriteOp,
)
from tilemlir.dialects.tile import BufType, buf_type, bytes_of, element_type_of, shape_of
from tilemlir.dialects.tile.compute import REDUCTIONS
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.dialects.tile.plain import Ordered, PlainOp
from tilemlir.dialects.tile.traits import AllocatesResult, DeclaredEffects, InLaunch, KnownAttributes
from tilemlir.dialects.tile.types import one_of

NvgpuExt = Dialect(
    "nvgpu_ext",
    [
        TensorMapOp, ThreadIdOp, WarpIdOp, ElectOp, ShuffleOp, SwizzleOp, KeepOp, SaturateOp, ReadOp, WriteOp,
        LoadVectorOp, StoreVectorOp, LdmatrixOp, StmatrixOp, MmaOp, DescriptorOp, WgmmaOp, WgmmaFenceOp, PinOp,
        CommitGroupOp, WaitGroupOp, CpAsyncOp, MbarriersOp, MbarrierInitOp, MbarrierArriveOp, MbarrierWaitOp,
        ScheduleBoundaryOp, TmaLoadOp, TmaStoreOp, PrefetchMapOp, NamedBarrierOp, SyncWarpOp, ProxyFenceOp,
        SetMaxRegistersOp, *FOLD_OPS, TmemAllocateOp, TmemStartOp, TmemFreeOp, TmemMmaOp, TmemCommitOp, TmemLoadOp,
        TmemWaitOp, TmemFenceOp, PairedOp, *CLUSTER_OPS,
    ],
    [TensorMapType, MbarriersType],
)  # fmt: skip

__all__ = [
    "CACHE_POLICIES",
    "CLUSTER_OPS",
    "FOLD_OPS",
    "GEMM_OPERAND_TYPES",
    "QUEUES",
    "REDUCTIONS",
    "AllocatesResult",
    "BufType",
    "CarryOp",
    "ClusterSyncOp",
    "CommitGroupOp",
    "CpAsyncOp",
    "DeclaredEffects",
    "DescriptorOp",
    "ElectOp",
    "InLaunch",
    "KeepOp",
    "KnownAttributes",
    "LdmatrixOp",
    "LoadVectorOp",
    "MbarrierArriveOp",
    "MbarrierInitOp",
    "MbarrierWaitOp",
    "MbarriersOp",
    "MbarriersType",
    "MmaOp",
    "NamedBarrierOp",
    "NvgpuExt",
    "NvgpuOp",
    "Ordered",
    "PairedOp",
    "PeerArriveOp",
    "PeerCommitOp",
    "PeerOp",
    "PinOp",
    "PlainOp",
    "PrefetchMapOp",
    "ProxyFenceOp",
    "RankOp",
    "ReadOp",
    "SaturateOp",
    "ScheduleBoundaryOp",
    "SetMaxRegistersOp",
    "ShuffleOp",
    "StmatrixOp",
    "StoreVectorOp",
    "SwizzleOp",
    "SyncWarpOp",
    "TensorMapOp",
    "TensorMapType",
    "ThreadIdOp",
    "TmaLoadOp",
    "TmaStoreOp",
    "TmemAllocateOp",
    "TmemCommitOp",
    "TmemFenceOp",
    "TmemFreeOp",
    "TmemLoadOp",
    "TmemMmaOp",
    "TmemOp",
    "TmemStartOp",
    "TmemWaitOp",
    "WaitGroupOp",
    "WarpIdOp",
    "WarpMultiReduceOp",
    "WarpReduceOp",
    "WarpScanOp",
    "WgmmaFenceOp",
    "WgmmaOp",
    "WriteOp",
    "buf_type",
    "bytes_of",
    "element_type_of",
    "f8E4M3FN",
    "f8E5M2",
    "name_of",
    "one_of",
    "shape_of",
]  # fmt: skip

"""NVIDIA's instructions, one op each.

A place in shared memory is a tile and a byte offset; in a memref, an element offset; in a fragment, the number of
one of the thread's own elements, which must be constant once loops marked `tile.unroll` are unrolled.
"""

# ruff: noqa: F403, F405
from xdsl.ir import Dialect

from tilemlir.dialects.nvgpu_ext.base import *
from tilemlir.dialects.nvgpu_ext.clusters import *
from tilemlir.dialects.nvgpu_ext.gemms import *
from tilemlir.dialects.nvgpu_ext.sync import *
from tilemlir.dialects.nvgpu_ext.tensor_memory import *
from tilemlir.dialects.nvgpu_ext.threads import *
from tilemlir.dialects.nvgpu_ext.transfers import *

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

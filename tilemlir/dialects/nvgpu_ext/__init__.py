"""NVIDIA's instructions, one op each.

A place in shared memory is a tile and a byte offset; in a memref, an element offset; in a fragment, the number of
one of the thread's own elements, which must be constant once loops marked `tile.unroll` are unrolled.
"""

# ruff: noqa: F403, F405
from xdsl.ir import Dialect

from tilemlir.dialects.nvgpu_ext import atomics, clusters, gemms, roles, sync, tensor_memory, threads, transfers
from tilemlir.dialects.nvgpu_ext.atomics import *
from tilemlir.dialects.nvgpu_ext.base import *
from tilemlir.dialects.nvgpu_ext.clusters import *
from tilemlir.dialects.nvgpu_ext.gemms import *
from tilemlir.dialects.nvgpu_ext.roles import *
from tilemlir.dialects.nvgpu_ext.sync import *
from tilemlir.dialects.nvgpu_ext.tensor_memory import *
from tilemlir.dialects.nvgpu_ext.threads import *
from tilemlir.dialects.nvgpu_ext.transfers import *
from tilemlir.dialects.tile.plain import ops_in

NvgpuExt = Dialect(
    "nvgpu_ext",
    ops_in(threads, transfers, atomics, gemms, sync, tensor_memory, clusters, roles),
    [TensorMapType, MbarriersType],
)

"""NVIDIA's instructions, one op each.

A place in shared memory is a tile and a byte offset; in a memref, an element offset; in a fragment, the number of
one of the thread's own elements, which must be constant once loops marked `tile.unroll` are unrolled.

A module with `tile.target` may hold launches that are already lowered. Such a launch has one dimension, `tile.kernel`,
`tile.block_size` and `tile.shared_bytes`, and in clusters `tile.cluster_size`. Its body is one thread's program, in
`arith`, `math`, `scf` and these ops. A shared tile has a `tile.address`, and the outermost coordinate of a TMA copy
comes first.

A launch with `block_threads` is scheduled by hand, and mixes tile ops with the mbarriers, waits and fences here. Each
role is an `scf.if` on `nvgpu_ext.in_role`, and `threads` is the size of each role that computes. A copy or a gemm with
`nvgpu_ext.async` is not waited for. No two of its tiles share bytes.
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

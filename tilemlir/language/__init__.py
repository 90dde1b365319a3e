"""TileLang's tile-level language: `import tilemlir.language as T`. docs/front-end.md describes it."""

# ruff: noqa: F401
from __future__ import annotations

from types import ModuleType as _ModuleType
from typing import Any as _Any

from tilemlir.language import buffers as _buffers
from tilemlir.language import dtypes as _dtypes
from tilemlir.language import expressions as _expressions
from tilemlir.language import hints as _hints
from tilemlir.language import maths as _maths
from tilemlir.language import packed as _packed
from tilemlir.language import threads as _threads
from tilemlir.language import unsupported as _unsupported
from tilemlir.language import wide_accesses as _wide
from tilemlir.language.allocation import (
    StridedTensor,
    Tensor,
    alloc_fragment,
    alloc_global,
    alloc_l0a,
    alloc_l0b,
    alloc_l0c,
    alloc_l1,
    alloc_local,
    alloc_shared,
    alloc_tmem,
    alloc_var,
    const,
    dynamic,
    empty,
    reshape,
    view,
)
from tilemlir.language.allreduce import attr, comm_reducer, tvm_thread_allreduce
from tilemlir.language.atomics import (
    atomic_add,
    atomic_addx2,
    atomic_addx4,
    atomic_and,
    atomic_exchange,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
    atomic_xor,
)
from tilemlir.language.buffers import Ref
from tilemlir.language.by_hand import (
    alloc_barrier,
    dec_max_nreg,
    fence_proxy_async,
    inc_max_nreg,
    mbarrier_arrive,
    mbarrier_wait_parity,
    set_max_nreg,
    tcgen05_gemm,
    tcgen05_mma_arrive,
    tma_copy,
    tma_store_wait,
    wait_wgmma,
    wgmma_gemm,
    ws,
)
from tilemlir.language.calls import access_ptr, address_of, call_extern, import_source
from tilemlir.language.clusters import (
    ClusterKernel,
    block_rank_in_cluster,
    cluster_arrive,
    cluster_sync,
    copy_cluster,
    get_cluster_dims,
    get_cluster_extent,
    get_cluster_extents,
    get_cluster_id,
    get_cluster_ids,
    get_cluster_size,
)
from tilemlir.language.conditionals import Else, If, Then
from tilemlir.language.copies import (
    clear,
    copy,
    dual_copy,
    fill,
    im2col,
    transpose,
)
from tilemlir.language.dtypes import (
    bfloat16,
    dtype,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m2,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    int4,
    int8,
    int16,
    int32,
    int64,
    tfloat32,
    uint4,
    uint8,
    uint16,
    uint32,
    uint64,
)
from tilemlir.language.effects import device_assert, print
from tilemlir.language.functions import PrimFunc, macro, prim_func
from tilemlir.language.gemms import GemmWarpPolicy, gemm
from tilemlir.language.hints import annotate_pass_configs, annotate_safe_value, evaluate, pdl_sync, pdl_trigger
from tilemlir.language.layouts import Fragment, annotate_layout
from tilemlir.language.loops import (
    Kernel,
    Persistent,
    Pipelined,
    SimdVF,
    SimtVF,
    get_block_binding,
    get_block_bindings,
    get_block_extent,
    get_block_extents,
    grid,
    loop_break,
    serial,
    unroll,
)
from tilemlir.language.maths import (
    And,
    Cast,
    Not,
    Or,
    abs,
    acos,
    acosh,
    align_up,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    cbrt,
    ceil,
    ceildiv,
    clamp,
    copysign,
    cos,
    cosh,
    erf,
    erfc,
    exp,
    exp2,
    exp10,
    expm1,
    fast_rcp,
    floor,
    floordiv,
    floormod,
    fma,
    hypot,
    if_then_else,
    infinity,
    isfinite,
    isinf,
    isnan,
    ldexp,
    lgamma,
    log,
    log1p,
    log2,
    log10,
    max,
    max_value,
    min,
    min_value,
    nearbyint,
    nextafter,
    popcount,
    pow,
    remainder,
    round,
    rsqrt,
    shift_left,
    shift_right,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    tgamma,
    trunc,
    truncdiv,
    truncmod,
)
from tilemlir.language.packed import Broadcast, abs2, add2, extract_lane, fma2, max2, min2, mul2, reinterpret, sub2
from tilemlir.language.parallels import (
    Parallel,
    alloc_reducer,
    finalize_reducer,
    reducer_init,
    reducer_update,
    vectorized,
)
from tilemlir.language.pointers import make_tensor, ptr
from tilemlir.language.randomness import rng_init, rng_rand, rng_rand_float
from tilemlir.language.reductions import (
    all_of,
    any_of,
    cummax,
    cumsum,
    reduce,
    reduce_absmax,
    reduce_abssum,
    reduce_argmax,
    reduce_argmin,
    reduce_bitand,
    reduce_bitor,
    reduce_bitxor,
    reduce_max,
    reduce_min,
    reduce_sum,
)
from tilemlir.language.rounding import (
    cast,
    ieee_add,
    ieee_fdiv,
    ieee_fmaf,
    ieee_frcp,
    ieee_frsqrt,
    ieee_fsqrt,
    ieee_mul,
    ieee_sub,
)
from tilemlir.language.scaled_gemms import gemm_blockscaled
from tilemlir.language.schedulers import PersistentTileScheduler
from tilemlir.language.sorting import sort, topk
from tilemlir.language.threads import (
    activemask,
    all_sync,
    any_sync,
    async_copy,
    ballot_sync,
    get_lane_idx,
    get_thread_binding,
    get_thread_bindings,
    get_thread_extent,
    get_thread_extents,
    get_warp_group_idx,
    get_warp_idx,
    match_all_sync,
    match_any_sync,
    shfl_down,
    shfl_sync,
    shfl_up,
    shfl_xor,
    shuffle_elect,
    sync_grid,
    sync_threads,
    sync_warp,
    syncthreads_and,
    syncthreads_count,
    syncthreads_or,
    thread_return,
    warp_reduce_bitand,
    warp_reduce_bitor,
    warp_reduce_max,
    warp_reduce_min,
    warp_reduce_sum,
)

# TileLang's other names for the same things.
bool, half, float, double = _dtypes.boolean, float16, float32, float64
short, int, long, uint, float8_e4m3 = int16, int32, int64, uint32, float8_e4m3fn
Buffer = SharedBuffer = FragmentBuffer = LocalBuffer = Tensor
Serial, Unroll, Vectorized, parallel = serial, unroll, vectorized, Parallel
symbolic, cdiv, Select, fabs, fmod, c2d_im2col = dynamic, ceildiv, if_then_else, abs, truncmod, im2col
__exp, __exp10, __log, __log2 = _maths.fast_exp, _maths.fast_exp10, _maths.fast_log, _maths.fast_log2
__log10, __sin, __cos, __tan = _maths.fast_log10, _maths.fast_sin, _maths.fast_cos, _maths.fast_tan
cluster_wait, cluster_arrive_relaxed = cluster_sync, cluster_arrive
ballot, get_warp_idx_sync, sync_global, dp4a = ballot_sync, get_warp_idx, sync_grid, _wide.dp4a
__ffs, __ldg, Var = _threads.first_set_bit, _wide.read_only, _expressions.Size
ptx_wait_group = ptx_commit_group = _hints.hint
mma_gemm_blockscaled = gemm_blockscaled
handle, call_pure_extern, make_tensor_from_addr = ptr, call_extern, make_tensor
barrier_wait, barrier_arrive, warpgroup_wait = mbarrier_wait_parity, mbarrier_arrive, wait_wgmma
index_to_coordinates = _buffers.coordinates

use_swizzle = annotate_l2_hit_ratio = annotate_min_blocks_per_sm = assume = _hints.hint
annotate_restrict_buffers = annotate_compile_flags = func_attr = _hints.hint
annotate_producer_reg_dealloc = annotate_consumer_reg_alloc = disable_warp_group_reg_alloc = _hints.hint
no_set_max_nreg = annotate_buffer_versions = assume_no_conflict = set_mmad_direction = _hints.hint
# Each gemm and each copy has its own fences, and tensor memory is freed when the block ends.
tcgen05_before_thread_sync = tcgen05_after_thread_sync = deallocate_tmem = _hints.hint
Layout = _hints.hint
ldg32, ldg64, ldg128, ldg256 = lds32, lds64, lds128, _ = tuple(map(_wide.load_bits, (32, 64, 128, 256)))
stg32, stg64, stg128, stg256 = sts32, sts64, sts128, _ = tuple(map(_wide.store_bits, (32, 64, 128, 256)))

__all__ = [
    name
    for name, value in list(globals().items())
    if not name.startswith("_") and name != "annotations" and not isinstance(value, _ModuleType)
]


def __getattr__(name: str) -> _Any:
    if name.startswith("_") and (name.endswith("__") or not name.startswith("__")):
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    if (vector := _packed.PackedType.named(name)) is not None:
        return vector
    _unsupported.look_up(name, __all__)

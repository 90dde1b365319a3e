"""Kernels for Triton to compile. Its output runs on hardware every day, so it shows what the instructions mean."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma


@triton.jit
def _operand(descriptor, row, column, TRANSPOSED: tl.constexpr):
    return descriptor.load([column, row]).T if TRANSPOSED else descriptor.load([row, column])


@triton.jit
def tma_gemm(
    a,
    b,
    c,
    K,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    A_TRANSPOSED: tl.constexpr,
    B_TRANSPOSED: tl.constexpr,
    SUM: tl.constexpr,
    SPLIT: tl.constexpr,
    C_TRANSPOSED: tl.constexpr,
):
    """With SPLIT above 1, that many blocks share the K loop and add their parts to C."""
    row, column = tl.program_id(0) * BM, tl.program_id(1) * BN
    total = tl.zeros((BM, BN), SUM)
    for trip in range(tl.cdiv(K, BK * SPLIT)):
        k = (trip * SPLIT + tl.program_id(2)) * BK
        total = tl.dot(_operand(a, row, k, A_TRANSPOSED), _operand(b, k, column, B_TRANSPOSED), total, out_dtype=SUM)
    if SPLIT > 1:
        c.atomic_add([row, column], total.to(c.dtype))
    elif C_TRANSPOSED:
        c.store([column, row], total.to(c.dtype).T)
    else:
        c.store([row, column], total.to(c.dtype))


@triton.jit
def pointer_gemm(
    a, b, c, M, N, K, BLOCK: tl.constexpr, A_TRANSPOSED: tl.constexpr, B_TRANSPOSED: tl.constexpr, SUM: tl.constexpr
):
    rows = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None]
    columns = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]
    total = tl.zeros((BLOCK, BLOCK), SUM)
    for start in range(0, K, BLOCK):
        across, down = (start + tl.arange(0, BLOCK))[None, :], (start + tl.arange(0, BLOCK))[:, None]
        left = a + (across * M + rows if A_TRANSPOSED else rows * K + across)
        right = b + (columns * K + down if B_TRANSPOSED else down * N + columns)
        x, y = tl.load(left, (rows < M) & (across < K), 0.0), tl.load(right, (down < K) & (columns < N), 0.0)
        total = tl.dot(x, y, total, out_dtype=SUM)
    tl.store(c + rows * N + columns, total, (rows < M) & (columns < N))


@triton.jit
def attention(q, k, v, out, LENGTH, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    row = tl.program_id(0) * BLOCK
    queries = q.load([row, 0])
    largest, weight = tl.full((BLOCK,), float("-inf"), tl.float32), tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, DEPTH), tl.float32)
    for start in range(0, LENGTH, BLOCK):
        scores = tl.dot(queries, k.load([start, 0]).T)
        larger = tl.maximum(largest, tl.max(scores, 1))
        shares, fade = tl.exp(scores - larger[:, None]), tl.exp(largest - larger)
        total = tl.dot(shares.to(q.dtype), v.load([start, 0]), total * fade[:, None])
        largest, weight = larger, weight * fade + tl.sum(shares, 1)
    out.store([row, 0], (total / weight[:, None]).to(out.dtype))


@triton.jit
def tma_exchange(tensor, flat, CORNER: tl.constexpr, BOX: tl.constexpr, SIZE: tl.constexpr):
    """Swap a box with a flat array, through registers."""
    incoming = tl.load(flat + tl.arange(0, SIZE))
    tl.store(flat + tl.arange(0, SIZE), tensor.load(CORNER).reshape(SIZE))
    tensor.store(CORNER, incoming.reshape(BOX))


@gluon.jit
def _stage(source, ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr):
    threads: gl.constexpr = gl.BlockedLayout([1, 1], [4, 8], [4, 1], [1, 0])
    rows, columns = gl.arange(0, ROWS, gl.SliceLayout(1, threads)), gl.arange(0, COLUMNS, gl.SliceLayout(0, threads))
    values = gl.load(source + rows[:, None] * COLUMNS + columns[None, :])
    return gl.allocate_shared_memory(values.dtype, [ROWS, COLUMNS], LAYOUT, values)


@gluon.jit
def laid_out_gemm(a, b, c, K: gl.constexpr, LAYOUT: gl.constexpr, SUM: gl.constexpr, IN_REGISTERS: gl.constexpr):
    """One 64x64 gemm, in Triton's lower-level dialect, where the kernel and not the compiler picks the layout."""
    bits: gl.constexpr = a.dtype.element_ty.primitive_bitwidth
    fragments: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 256 // bits])
    left, right = _stage(a, 64, K, LAYOUT), _stage(b, K, 64, LAYOUT)
    hopper.fence_async_shared()
    if IN_REGISTERS:
        total = hopper.warpgroup_mma(
            left.load(gl.DotOperandLayout(0, fragments, 32 // bits)), right, gl.zeros([64, 64], SUM, fragments)
        )
    else:
        total = hopper.warpgroup_mma(left, right, gl.zeros([64, 64], SUM, fragments))
    rows, columns = gl.arange(0, 64, gl.SliceLayout(1, fragments)), gl.arange(0, 64, gl.SliceLayout(0, fragments))
    gl.store(c + rows[:, None] * 64 + columns[None, :], total)


@gluon.jit
def _produce(a, b, a_ring, b_ring, full, empty, K):
    for trip in range(gl.cdiv(K, 64)):
        slot = trip % 2
        mbarrier.wait(empty.index(slot), trip // 2 & 1 ^ 1)
        mbarrier.expect(full.index(slot), a.block_type.nbytes + b.block_type.nbytes)
        tma.async_load(a, [gl.program_id(0) * 64, trip * 64], full.index(slot), a_ring.index(slot))
        tma.async_load(b, [trip * 64, gl.program_id(1) * 64], full.index(slot), b_ring.index(slot))


@gluon.jit
def _consume(c, a_ring, b_ring, full, empty, K):
    total = gl.zeros([64, 64], gl.float32, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
    for trip in range(gl.cdiv(K, 64)):
        slot = trip % 2
        mbarrier.wait(full.index(slot), trip // 2 & 1)
        total = hopper.warpgroup_mma(a_ring.index(slot), b_ring.index(slot), total)
        mbarrier.arrive(empty.index(slot))
    staged = gl.allocate_shared_memory(c.dtype, [64, 64], c.layout, total.to(c.dtype))
    hopper.fence_async_shared()
    tma.async_store(c, [gl.program_id(0) * 64, gl.program_id(1) * 64], staged)
    tma.store_wait(0)


@gluon.jit
def specialised_gemm(a, b, c, K):
    a_ring = gl.allocate_shared_memory(a.dtype, [2, 64, 64], a.layout)
    b_ring = gl.allocate_shared_memory(b.dtype, [2, 64, 64], b.layout)
    full = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(2):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=1)
    ring = (a_ring, b_ring, full, empty, K)
    gl.warp_specialize([(_consume, (c,) + ring), (_produce, (a, b) + ring)], [1], [24])  # noqa: RUF005


@gluon.jit
def copy_that_arrives(x, y):
    """Each thread's copies arrive on an mbarrier that counts on them, and other threads read what they brought."""
    staged = gl.allocate_shared_memory(gl.float32, [512], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(full, count=128)
    async_copy.async_load(staged, x + gl.arange(0, 512, gl.BlockedLayout([4], [32], [4], [0])))
    async_copy.mbarrier_arrive(full, increment_count=False)
    mbarrier.wait(full, 0)
    scattered: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    gl.store(y + gl.arange(0, 512, scattered), staged.load(scattered))

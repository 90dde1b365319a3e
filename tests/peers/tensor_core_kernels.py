"""Kernels for sm_100a that multiply in pairs of blocks, scale by blocks, or copy to tensor memory."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout, mbarrier, tma


@gluon.jit
def _store(c, values):
    layout: gl.constexpr = values.type.layout
    rows = gl.arange(0, values.shape[0], gl.SliceLayout(1, layout))
    columns = gl.arange(0, values.shape[1], gl.SliceLayout(0, layout))
    gl.store(c + rows[:, None] * values.shape[1] + columns[None, :], values)


@gluon.jit
def paired_gemm(a, b, c, STEPS, K_MAJOR_B: gl.constexpr):
    """Two blocks load half of A and half of B each, into one stage that the even one multiplies."""
    M: gl.constexpr = a.block_shape[0]
    K: gl.constexpr = a.block_shape[1]
    N: gl.constexpr = b.block_shape[0 if K_MAJOR_B else 1]
    left = gl.allocate_shared_memory(a.dtype, a.block_shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_shape, b.layout)
    total = blackwell.allocate_tensor_memory(
        c.dtype.element_ty, [M, N], TensorMemoryLayout([M // 2, N], 1, [[1, 0]], two_ctas=True)
    )
    full, empty = mbarrier.allocate_mbarrier(two_ctas=True), mbarrier.allocate_mbarrier()
    mbarrier.init(full, count=1)
    mbarrier.init(empty, count=1)
    for step in range(STEPS):
        mbarrier.expect(full, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [0, K * step], full, left)
        tma.async_load(b, [0, K * step] if K_MAJOR_B else [K * step, 0], full, right)
        mbarrier.wait(full, step & 1)
        by_k = right.permute((1, 0)) if K_MAJOR_B else right
        blackwell.tcgen05_mma(left, by_k, total, use_acc=step > 0, mbarriers=[empty])
        mbarrier.wait(empty, step & 1)
    mbarrier.invalidate(full)
    mbarrier.invalidate(empty)
    _store(c, total.load())


@gluon.jit
def through_tensor_memory(x, y):
    staged = gl.allocate_shared_memory(x.dtype, x.block_shape, x.layout)
    held = blackwell.allocate_tensor_memory(x.dtype, x.block_shape, TensorMemoryLayout(x.block_shape, 1))
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(done, count=1)
    mbarrier.expect(done, x.nbytes_per_cta)
    tma.async_load(x, [0, 0], done, staged)
    mbarrier.wait(done, 0)
    blackwell.tcgen05_copy(staged, held)
    blackwell.tcgen05_commit(done)
    mbarrier.wait(done, 1)
    _store(y, held.load())


@triton.jit
def _factors(scales, step, ROWS: tl.constexpr, COUNT: tl.constexpr):
    """They are stored as the tensor cores want them, in pieces of 32 x 4 rows and 4 factors."""
    pieces = scales.load([0, 0, step * (COUNT // 4), 0, 0]).reshape(ROWS // 128, COUNT // 4, 32, 4, 4)
    return pieces.trans(0, 3, 2, 1, 4).reshape(ROWS, COUNT)


@triton.jit
def scaled_gemm(
    a, b, a_scales, b_scales, c, STEPS, N: tl.constexpr, COUNT: tl.constexpr, A: tl.constexpr, B: tl.constexpr
):
    total = tl.zeros((128, N), tl.float32)
    for step in tl.range(STEPS, num_stages=2):
        left, right = a.load([0, step * a.block_shape[1]]), b.load([0, step * b.block_shape[1]])
        factors = _factors(a_scales, step, 128, COUNT), _factors(b_scales, step, N, COUNT)
        total = tl.dot_scaled(left, factors[0], A, right.T, factors[1], B, total)
    tl.store(c + tl.arange(0, 128)[:, None] * N + tl.arange(0, N)[None, :], total)

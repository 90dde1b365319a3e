"""Kernels whose one program Triton spreads over the blocks of a cluster."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout, mbarrier, tma


@triton.jit
def less_the_sum(x, y, SIZE: tl.constexpr):
    places = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    values = tl.load(x + places)
    tl.store(y + places, values - tl.sum(values))


@gluon.jit
def _places(LAYOUT: gl.constexpr):
    rows, columns = gl.arange(0, 64, gl.SliceLayout(1, LAYOUT)), gl.arange(0, 64, gl.SliceLayout(0, LAYOUT))
    return rows[:, None] * 64 + columns[None, :]


@gluon.jit
def redistribute(x, y):
    """Two blocks load half of the rows each, and store half of the columns."""
    by_rows: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0], [[1, 0]])
    by_columns: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0], [[0, 1]])
    gl.store(y + _places(by_columns), gl.convert_layout(gl.load(x + _places(by_rows)), by_columns))


@gluon.jit
def multicast_gemm(a, b, c, STEPS):
    """Two blocks take 128 rows each and share B, through one stage that both release with a multicast commit."""
    left = gl.allocate_shared_memory(a.dtype, [256, 64], a.layout)
    right = gl.allocate_shared_memory(b.dtype, [64, 64], b.layout)
    total = blackwell.allocate_tensor_memory(gl.float32, [256, 64], TensorMemoryLayout([128, 64], 1, [[1, 0]]))
    full, empty = mbarrier.allocate_mbarrier(), mbarrier.allocate_mbarrier()
    mbarrier.init(full, count=1)
    mbarrier.init(empty, count=2)
    for step in range(STEPS):
        mbarrier.expect(full, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [0, 64 * step], full, left)
        tma.async_load(b, [64 * step, 0], full, right, multicast=True)
        mbarrier.wait(full, step & 1)
        blackwell.tcgen05_mma(left, right, total, use_acc=step > 0, multicast=True, mbarriers=[empty])
        mbarrier.wait(empty, step & 1)
    mbarrier.invalidate(full)
    mbarrier.invalidate(empty)
    staged = gl.allocate_shared_memory(c.dtype, [256, 64], c.layout, total.load().to(c.dtype))
    blackwell.fence_async_shared()
    tma.async_store(c, [0, 0], staged)
    tma.store_wait(0)

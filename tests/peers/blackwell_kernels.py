"""Kernels for sm_100a in Gluon, where the kernel picks the layouts and signals, and Triton the instructions."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout, mbarrier, tma


@gluon.jit
def _addresses(start, ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr):
    rows, columns = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT)), gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))
    return start + rows[:, None] * COLUMNS + columns[None, :]


@gluon.jit
def _stage(source, ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr):
    values = gl.load(_addresses(source, ROWS, COLUMNS, gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])))
    return gl.allocate_shared_memory(values.dtype, [ROWS, COLUMNS], LAYOUT, values)


@gluon.jit
def laid_out_gemm(a, b, c, M: gl.constexpr, SIZE: gl.constexpr, LAYOUT: gl.constexpr, SHAPE: gl.constexpr):
    """C += A B, where B is square. With a SHAPE, that moves C, and A goes through tensor memory."""
    total = blackwell.allocate_tensor_memory(c.dtype.element_ty, [M, SIZE], TensorMemoryLayout([M, SIZE], 1))
    places = _addresses(c, M, SIZE, total.get_reg_layout(instr_variant=SHAPE or "32x32b"))
    total.store(gl.load(places))
    if SHAPE != "":
        left = blackwell.allocate_tensor_memory(a.dtype.element_ty, [M, SIZE], TensorMemoryLayout([M, SIZE], 1))
        left.store(gl.load(_addresses(a, M, SIZE, left.get_reg_layout())))
    else:
        left = _stage(a, M, SIZE, LAYOUT)
    right = _stage(b, SIZE, SIZE, LAYOUT)
    done = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(done, count=1)
    blackwell.fence_async_shared()
    blackwell.tcgen05_mma(left, right, total, mbarriers=[done])
    mbarrier.wait(done, 0)
    gl.store(places, total.load(places.type.layout))


@gluon.jit
def _produce(a, b, a_ring, b_ring, full, empty, TILES, STEPS):
    for trip in range(TILES * STEPS):
        slot, k = trip % 2, trip % STEPS * 64
        mbarrier.wait(empty.index(slot), trip // 2 & 1 ^ 1)
        mbarrier.expect(full.index(slot), a.block_type.nbytes + b.block_type.nbytes)
        tma.async_load(a, [gl.program_id(0) * 128, k], full.index(slot), a_ring.index(slot))
        tma.async_load(b, [k, trip // STEPS * 64], full.index(slot), b_ring.index(slot))


@gluon.jit
def _multiply(totals, summed, drained, a_ring, b_ring, full, empty, TILES, STEPS):
    for tile in range(TILES):
        mbarrier.wait(drained.index(tile % 2), tile // 2 & 1 ^ 1)
        for step in range(STEPS):
            trip = tile * STEPS + step
            slot = trip % 2
            mbarrier.wait(full.index(slot), trip // 2 & 1)
            blackwell.tcgen05_mma(a_ring.index(slot), b_ring.index(slot), totals.index(tile % 2), use_acc=step > 0)
            blackwell.tcgen05_commit(empty.index(slot))
        blackwell.tcgen05_commit(summed.index(tile % 2))


@gluon.jit
def _drain(c, totals, summed, drained, TILES):
    staged = gl.allocate_shared_memory(c.dtype, [128, 64], c.layout)
    for tile in range(TILES):
        mbarrier.wait(summed.index(tile % 2), tile // 2 & 1)
        total = totals.index(tile % 2).load()
        mbarrier.arrive(drained.index(tile % 2))
        staged.store(total.to(c.dtype))
        blackwell.fence_async_shared()
        tma.async_store(c, [gl.program_id(0) * 128, tile * 64], staged)
        tma.store_wait(0)


@gluon.jit
def _pair_of_mbarriers():
    pair = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(2):
        mbarrier.init(pair.index(slot), count=1)
    return pair


@gluon.jit
def specialised_gemm(a, b, c, TILES, STEPS):
    """A block makes a row of tiles, with a warp that loads, one that multiplies and four that store."""
    a_ring = gl.allocate_shared_memory(a.dtype, [2, 128, 64], a.layout)
    b_ring = gl.allocate_shared_memory(b.dtype, [2, 64, 64], b.layout)
    totals = blackwell.allocate_tensor_memory(gl.float32, [2, 128, 64], TensorMemoryLayout([128, 64], 1))
    ring = (a_ring, b_ring, _pair_of_mbarriers(), _pair_of_mbarriers(), TILES, STEPS)
    results = (totals, _pair_of_mbarriers(), _pair_of_mbarriers())
    gl.warp_specialize(
        [(_drain, (c,) + results + (TILES,)), (_multiply, results + ring), (_produce, (a, b) + ring)],  # noqa: RUF005
        [1, 1],
        [24, 24],
    )

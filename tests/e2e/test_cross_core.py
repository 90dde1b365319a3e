"""On Ascend, loops whose tiles go from one kind of core to the other and back are pipelined."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from benchmarks.calibration import KERNELS, attention, estimate
from tests.support.cluster_programs import check_exactly, integers
from tests.support.end_to_end import compiled, simulate


def elementwise(dest, source, *steps):
    """`dest = steps(%x)`, where %x is an element of `source`."""
    return f"""tile.parallel (%i, %j) in (64, 64) {{
        %x = tile.load {source}[%i, %j] : !acc
        {" ".join(steps)}
        tile.store %y, {dest}[%i, %j] : !acc
      }}"""


CLAMP = "%low = arith.maxnumf %x, %zero : f32", "%y = arith.minnumf %low, %two : f32"
ADD_TO_TOTAL = "%old = tile.load %total[%i, %j] : !acc", "%y = arith.addf %old, %x : f32"
TRIPS = {
    "cube, vector, cube, vector, with an operand of both gemms": f"""
      tile.gemm %w, %b, %s clear %true : !in, !in, !acc
      {elementwise("%s", "%s", *CLAMP)}
      tile.copy %s to %p : !acc, !in
      tile.gemm %p, %b, %t clear %true {{transpose_b}} : !in, !in, !acc
      {elementwise("%total", "%t", *ADD_TO_TOTAL)}""",
    "vector, cube, vector, with a tile that both vector steps read": f"""
      tile.copy %B[%row, %c0] to %s : !h, !acc
      {elementwise("%s", "%s", *CLAMP)}
      tile.copy %s to %p : !acc, !in
      tile.gemm %p, %b, %t clear %true : !in, !in, !acc
      {elementwise("%t", "%t", "%z = tile.load %s[%i, %j] : !acc", "%y = arith.mulf %x, %z : f32")}
      {elementwise("%total", "%t", *ADD_TO_TOTAL)}""",
    "cube, vector, cube": f"""
      tile.gemm %w, %b, %s clear %true : !in, !in, !acc
      {elementwise("%s", "%s", *CLAMP)}
      tile.copy %s to %p : !acc, !in
      tile.gemm %p, %b, %total : !in, !in, !acc""",
}


def program(trip):
    return f"""
!h = memref<?x64xf16>
!f = memref<?x64xf32>
!in = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
func.func @cross_core(%W: !h, %B: !h, %C: !f, %blocks: index) {{
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %true = arith.constant true
  %zero = arith.constant 0.0 : f32
  %two = arith.constant 2.0 : f32
  tile.launch (%block) in (%blocks) {{
    %w = tile.alloc : !in
    %b = tile.alloc : !in
    %p = tile.alloc : !in
    %s = tile.alloc : !acc
    %t = tile.alloc : !acc
    %total = tile.alloc : !acc
    %top = arith.muli %block, %c64 : index
    tile.copy %W[%top, %c0] to %w : !h, !in
    tile.fill %zero, %total : !acc
    scf.for %row = %c0 to %top step %c64 {{
      tile.copy %B[%row, %c0] to %b : !h, !in
      {trip}
    }}
    tile.copy %total to %C[%top, %c0] : !acc, !f
  }}
  return
}}"""


@pytest.mark.parametrize("trip", TRIPS)
def test_blocks_of_no_trips_to_more_than_the_stages(trip):
    text = program(TRIPS[trip])
    kernel = compiled(text, "dav-2201")
    assert "pipelined_end" in kernel.source
    assert not kernel.remarks

    def arguments():
        return [integers(np.float16, 384, 64), integers(np.float16, 300, 64), np.full((384, 64), -77, np.float32), 6]

    check_exactly(text, arguments, "dav-2201", simulate)


def two_gemms(rows, step, depth, stages=None, skips=False):
    """With a side of 256, a gemm is a loop over slabs. With `stages`, the vector cores load a bias too."""
    n, m = T.dynamic("n, m")
    hint = {"num_stages": stages} if stages else {}

    @T.prim_func
    def kernel(
        X: T.Tensor((n, depth), T.float16),
        W: T.Tensor((m, depth), T.float16),
        B: T.Tensor((n, m), T.float32),
        Y: T.Tensor((n, depth), T.float32),
    ):
        with T.Kernel(T.ceildiv(n, rows)) as block:
            x, p = T.alloc_shared((rows, depth), T.float16), T.alloc_fragment((rows, step), T.float16)
            w, v = T.alloc_shared((step, depth), T.float16), T.alloc_shared((step, depth), T.float16)
            s, bias = T.alloc_fragment((rows, step), T.float32), T.alloc_fragment((rows, step), T.float32)
            total = T.alloc_fragment((rows, depth), T.float32)
            T.copy(X[block * rows, 0], x)
            T.clear(total)
            for k in T.Pipelined(T.ceildiv(m, step) - block, **hint):
                T.copy(W[k * step, 0], w)
                T.copy(W[k * step + 1, 0], v)
                T.gemm(x, w, s, transpose_B=True, clear_accum=True)
                if stages:
                    T.copy(B[block * rows, k * step], bias)
                    for i, j in T.Parallel(rows, step):
                        s[i, j] += bias[i, j]
                for i, j in T.Parallel(rows, step):
                    s[i, j] = T.min(T.max(s[i, j], 0), 2)
                T.copy(s, p)
                if not skips or k != 2:
                    T.gemm(p, v, total)
                for i, j in T.Parallel(rows, depth):
                    total[i, j] *= -1
            T.copy(total, Y[block * rows, 0])

    return kernel


def test_the_answer_frees_a_slot_through_a_loop_of_slabs():
    kernel = tilemlir.compile(two_gemms(32, 128, 256), "dav-2201")
    assert not kernel.remarks

    def arguments():
        operands = integers(np.float16, 190, 256), integers(np.float16, 600, 256)
        return [*operands, np.zeros((190, 600), np.float32), np.full((190, 256), -77, np.float32)]

    check_exactly(kernel.ir, arguments, "dav-2201", simulate)


def test_a_slow_loop_of_slabs_gets_a_longer_lag():
    shapes = (1152, 256), (16384, 256), (1152, 16384), (1152, 256)
    (kernel,) = tilemlir.compile(two_gemms(48, 256, 256), "dav-2201").report(*shapes).kernels
    assert kernel.estimate.busy["L2"] > 0.85


def test_a_loop_that_fits_with_other_stages_is_not_said_to_lack_memory():
    kernel = tilemlir.compile(two_gemms(128, 64, 256, skips=True), "dav-2201")
    assert "pipelined_end" in kernel.source
    assert not kernel.remarks


def test_loads_that_pipelining_parts_are_counted_a_flag_each():
    remarks = tilemlir.compile(two_gemms(32, 128, 64, stages=3), "dav-2201").remarks
    assert not [remark for remark in remarks if "wait for each other" in remark.message]


def test_attention_is_held_up_by_l2_and_not_by_waits():
    found = estimate(KERNELS / "attention.mlir", "dav-2201", *attention(6, 2048))
    assert found.bottleneck == "L2"
    assert found.busy["L2"] > 0.85

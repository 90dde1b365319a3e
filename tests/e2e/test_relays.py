"""On Ascend, loops whose tiles go from one kind of core to the other and back are skewed."""

import numpy as np
import pytest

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
    "cube, vector, cube, vector, with a factor of both products": f"""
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
func.func @relay(%W: !h, %B: !h, %C: !f, %blocks: index) {{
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
    assert "skewed_end" in kernel.source
    assert not kernel.remarks

    def arguments():
        return [integers(np.float16, 384, 64), integers(np.float16, 300, 64), np.full((384, 64), -77, np.float32), 6]

    check_exactly(text, arguments, "dav-2201", simulate)


def test_attention_is_held_up_by_l2_and_not_by_waits():
    found = estimate(KERNELS / "attention.mlir", "dav-2201", *attention(6, 2048))
    assert found.bottleneck == "L2"
    assert found.busy["L2"] > 0.85

"""On Ascend, blocks that take one row each run several at a time. Inputs are small integers, so results are exact."""

import numpy as np
import pytest

from tests.support.cluster_programs import check_exactly, integers
from tests.support.end_to_end import compiled, simulate


def statistics(width, tile):
    """Y = (X - max X) * W + sum X for the first `rows` rows of each plane, with the sums added to S.

    The rows of Y start at `shift`, and only `kept` columns are stored. `tile` is the shape of a row.
    """
    at, axis = ("%i, %j", 1) if "x" in tile else ("%j", 0)
    return f"""
!in = memref<?x?x?xf16>
!out = memref<?x?x?xf32>
!sums = memref<?x?xf32>
!row = !tile.buf<{tile}xf32, fragment>
!weights = !tile.buf<{width}xf32, fragment>
!one = !tile.buf<1xf32, fragment>
func.func @statistics(%X: !in, %W: memref<?xf32>, %Y: !out, %S: !sums, %rows: index, %shift: index, %kept: index) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %planes = memref.dim %X, %c0 : !in
  tile.launch (%r, %plane) in (%rows, %planes) {{
    %x = tile.alloc : !row
    %w = tile.alloc : !weights
    %max = tile.alloc : !one
    %sum = tile.alloc : !one
    tile.copy %X[%plane, %r, %c0] to %x {{pad = 2.0 : f32}} : !in, !row
    tile.copy %W[%c0] to %w : memref<?xf32>, !weights
    tile.reduce max %x, %max {{axis = {axis}}} : !row, !one
    tile.reduce add %x, %sum {{axis = {axis}}} : !row, !one
    tile.parallel ({at}) in ({tile.replace("x", ", ")}) {{
      %v = tile.load %x[{at}] : !row
      %m = tile.load %max[%c0] : !one
      %s = tile.load %sum[%c0] : !one
      %g = tile.load %w[%j] : !weights
      %d = arith.subf %v, %m : f32
      %p = arith.mulf %d, %g : f32
      %y = arith.addf %p, %s : f32
      tile.store %y, %x[{at}] : !row
    }}
    %place = arith.addi %shift, %r : index
    tile.copy %x to %Y[%plane, %place, %c0] limit [{"%kept, " * axis}%kept] : !row, !out
    tile.copy %sum to %S[%plane, %r] {{add}} : !one, !sums
  }}
  return
}}"""


def test_only_a_large_grid_is_batched():
    kernel = compiled(statistics(1000, "1x1000"), "dav-2201")

    def launched(rows, **figures):
        shape = (2, rows, 1000)
        return kernel.report(shape, (1000,), shape, shape[:2], rows, 0, 1000, figures=figures).kernels[0].name

    assert (launched(48), launched(384)) == ("statistics_kernel", "statistics_batched")
    assert launched(33, cores=2) == "statistics_batched"  # as in the test below


@pytest.mark.parametrize(
    ("width", "tile", "target"), [(1000, "1x1000", "dav-2201"), (520, "520", "dav-2201"), (1024, "1024", "dav-3510")]
)
def test_rows_past_the_grid_are_left_alone(width, tile, target):
    text = statistics(width, tile)
    assert "rows_in_batch" in compiled(text, target).source
    for rows, shift, kept in ((35, 0, width), (33, -3, 37), (45, 2, 0), (3, 0, width), (-2, 0, width)):

        def arguments(scalars=(rows, shift, kept)):
            results = np.full((2, 37, width), -77, np.float32), np.ones((2, 41), np.float32)
            return [integers(np.float16, 2, 39, width - 3), integers(np.float32, width), *results, *scalars]

        check_exactly(text, arguments, target, simulate)

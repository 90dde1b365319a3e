"""On Ascend, operands whose rows are short are loaded several trips at a time."""

import numpy as np
import pytest

from tests.support.cluster_programs import check_exactly, integers
from tests.support.end_to_end import compiled, simulate


def program(element, total, second_use):
    """Both windows move along their rows. The loop's start and end need not be those of a batch, or of the memref."""
    return f"""
!x = memref<?x?x{element}>
!y = memref<?x?x{total}>
!t = !tile.buf<128x{64 if element == "i8" else 32}x{element}, shared>
!acc = !tile.buf<128x128x{total}, fragment>
func.func @gemms(%A: !x, %B: !x, %C: !y, %start: index, %end: index) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %width = arith.constant {64 if element == "i8" else 32} : index
  %zero = arith.constant {"0" if total == "i32" else "0.0"} : {total}
  tile.launch (%block) in (%c1) {{
    %a = tile.alloc : !t
    %b = tile.alloc : !t
    %acc = tile.alloc : !acc
    tile.fill %zero, %acc : !acc
    scf.for %step = %start to %end step %c1 {{
      %k = arith.muli %step, %width : index
      tile.copy %A[%c0, %k] to %a : !x, !t
      tile.copy %B[%c0, %k] to %b : !x, !t
      tile.gemm %a, %b, %acc {{transpose_b}} : !t, !t, !acc
      {"tile.gemm %b, %a, %acc {transpose_b} : !t, !t, !acc" * second_use}
    }}
    tile.copy %acc to %C[%c0, %c0] : !acc, !y
  }}
  return
}}"""


@pytest.mark.parametrize(
    ("element", "dtype", "second_use", "target"),
    [("f16", np.float16, True, "dav-2201"), ("i8", np.int8, False, "dav-2201"), ("f32", np.float32, True, "dav-3510")],
)
def test_any_start_and_end(element, dtype, second_use, target):
    text = program(element, "i32" if element == "i8" else "f32", second_use)
    assert "trips_in_batch" in compiled(text, target).source
    for start, end in ((0, 0), (1, 2), (-1, 8), (2, 21)):

        def arguments(start=start, end=end):
            result = np.full((100, 128), -77, np.int32 if element == "i8" else np.float32)
            return [integers(dtype, 100, 615), integers(dtype, 128, 600), result, start, end]

        check_exactly(text, arguments, target, simulate)

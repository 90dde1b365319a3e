"""An accumulator that fills L0C passes between Mmad and Fixpipe by unit flags, in the blocks that are whole."""

import numpy as np
import pytest

import tilemlir
from benchmarks.calibration import KERNELS, estimate, gemm
from tests.support.cluster_programs import check_exactly, integers
from tests.support.end_to_end import compiled


def program(rows):
    """The sum starts from a bias, and its last gemm stands in two loops."""
    return f"""
!h = memref<?x?xf16>
!f = memref<?x?xf32>
!a = !tile.buf<{rows}x64xf16, shared>
!b = !tile.buf<64x256xf16, shared>
!bias = !tile.buf<256xf32, shared>
!acc = !tile.buf<{rows}x256xf32, fragment>
func.func @linear(%A: !h, %B: !h, %bias: memref<256xf32>, %C: !f) {{
  %c0 = arith.constant 0 : index
  %c5 = arith.constant 5 : index
  %c64 = arith.constant 64 : index
  %depth = arith.constant 320 : index
  %rows = arith.constant {rows} : index
  %turn = arith.constant 3 : index
  tile.launch (%block) in (%c5) {{
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %start = tile.alloc : !bias
    %acc = tile.alloc : !acc
    %far = arith.muli %block, %turn : index
    %place = arith.remsi %far, %c5 : index
    %m = arith.muli %place, %rows : index
    tile.copy %bias[%c0] to %start : memref<256xf32>, !bias
    tile.parallel (%i, %j) in ({rows}, 256) {{
      %x = tile.load %start[%j] : !bias
      tile.store %x, %acc[%i, %j] : !acc
    }}
    scf.for %k = %c0 to %depth step %c64 {{
      tile.copy %A[%m, %k] to %a : !h, !a
      tile.copy %B[%k, %c0] to %b : !h, !b
      tile.gemm %a, %b, %acc : !a, !b, !acc
    }}
    tile.copy %acc to %C[%m, %c0] : !acc, !f
  }}
  return
}}"""


def arguments(rows):
    """The blocks are whole, ragged, whole, outside and whole, in that order."""
    m = 3 * rows + 40
    result = np.full((m, 256), -77, np.float32)
    return [integers(np.float16, m, 320), integers(np.float16, 320, 256), integers(np.float32, 256), result]


def on_one_core(kernel, args):
    kernel.simulate(*args, cores=1)


@pytest.mark.parametrize(("target", "rows"), [("dav-2201", 128), ("dav-3510", 256)])
def test_whole_and_ragged_blocks_follow_each_other(target, rows):
    assert compiled(program(rows), target).source.count("tl::with_unit_flag(") == 2
    check_exactly(program(rows), lambda: arguments(rows), target, on_one_core)


def test_a_ragged_block_needs_its_full_waits():
    kernel = compiled(program(128), "dav-2201")
    assert kernel.source.count("if (ragged)") == 3
    with pytest.raises(tilemlir.SimulationError, match="tile %acc"):
        on_one_core(kernel.with_source(kernel.source.replace("if (ragged)", "if (false)", 1)), arguments(128))


def test_the_estimate_overlaps_fixpipe_with_the_gemms():
    busy = estimate(KERNELS / "gemm_relu.mlir", "dav-2201", *gemm(4096, 4096, 256)).busy
    assert busy["cube M"] + busy["cube FIX"] > 1


def test_mmad_works_by_rows_and_the_mode_is_put_back():
    source = tilemlir.compile(KERNELS / "gemm_relu.mlir", "dav-2201").source
    places = [source.index(name) for name in ("SetMMRowMajor(", "AscendC::Mmad(", "SetMMColumnMajor(")]
    assert places == sorted(places)

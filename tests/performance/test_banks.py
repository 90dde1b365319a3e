"""UB's banks on dav-2201, against the counts that Huawei measures in its sample bank_conflict_ub."""

import pytest

from benchmarks.calibration import KERNELS, estimate, streaming_add
from tilemlir.dialects import make_context
from tilemlir.dialects.ascend.vector import BinaryOp
from tilemlir.dialects.tile import marks
from tilemlir.driver.loading import load_module
from tilemlir.driver.passes import run_passes
from tilemlir.driver.pipelines import standard_pipeline
from tilemlir.lowering.ascend.select.vector.banks import cycles_of_a_repeat


def add(strides):
    block, repeat = strides
    text = f"""
!t = !tile.buf<4096xf32, ub, #tile.layout<"[4096:1]">>
func.func @f(%n: index) {{
  tile.launch (%b) in (%n) {{
    %x = tile.alloc : !t
    %y = tile.alloc : !t
    %z = tile.alloc : !t
    ascend.binary(%z, %x, %y) {{function = "Add", type = "f32", mask = 64, repeats = 64,
      block_strides = array<i64: 1, {block}, 1>, repeat_strides = array<i64: 8, {repeat}, 8>}}
  }}
  return
}}"""
    return next(op for op in load_module(text).walk() if isinstance(op, BinaryOp))


@pytest.mark.parametrize(
    ("addresses", "strides", "measured"),
    [
        ((0x20000, 0, 0x10100), (1, 8), 2390),
        ((0x10000, 0, 0x4000), (1, 8), 4167),
        ((0x14100, 0, 0x10000), (1, 8), 4167),
        ((0x4000, 0, 0x10100), (1, 8), 2389),
        ((0x4020, 0, 0x10100), (1, 8), 3751),
        ((0x10100, 0, 0x10100), (1, 8), 2390),
        ((0x10100, 0, 0x10100), (0, 1), 3584),
        ((0x10100, 0, 0x10100), (0, 8), 2389),
    ],
)
def test_conflicts_cost_what_the_vendor_measures(addresses, strides, measured):
    op = add(strides)
    cycles = cycles_of_a_repeat(op, dict(zip(op.tensors, addresses, strict=True)).get)
    fixed, per_cycle = 2 * 2390 - 4167, 4167 - 2390
    assert fixed + per_cycle * cycles == pytest.approx(measured, rel=0.12)


def test_the_tiles_of_an_add_are_placed_so_that_it_has_no_conflict():
    module = load_module(streaming_add(48, 4096))
    run_passes(make_context(), module, standard_pipeline("dav-2201"))
    adds = [op for op in module.walk() if isinstance(op, BinaryOp)]
    assert {cycles_of_a_repeat(op, lambda tile: marks.ADDRESS.of(tile.owner)) for op in adds} == {1}


@pytest.mark.parametrize("target", ["dav-2201", "dav-3510"])
def test_softmax_waits_for_memory_alone(target):
    assert estimate(KERNELS / "softmax.mlir", target, (8192, 4096), (8192, 4096)).busy["DRAM"] > 0.97

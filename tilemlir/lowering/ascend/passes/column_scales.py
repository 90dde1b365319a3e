"""Has Fixpipe multiply each column of an accumulator by a scale of its own, as dequantisation does.

Fixpipe wants a table in L1 with each scale in the low half of 64 bits, and no copy into L1 can spread elements so. The
vector cores could, but starting them is what this is meant to save. So a gemm does it: the column of scales times the
row [1, 0] is that table, which comes back through the workspace.
"""

from __future__ import annotations

from xdsl.dialects.builtin import f32
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.ranges import Ranges
from tilemlir.dialects.ascend.base import FRACTAL_ROWS, per_block
from tilemlir.dialects.ascend.cube import CopyNzOp, FixpipeColumnsOp, FixpipeOp
from tilemlir.dialects.tile import BufType, CopyOp, FillOp, GemmOp, SliceOp, element_type_of, shape_of
from tilemlir.ir.builder import Builder
from tilemlir.lowering.ascend.passes.bias import window_before
from tilemlir.lowering.ascend.select.windows import window_of
from tilemlir.targets.description import round_up
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.views import derived_name


def scale_columns(load: CopyOp, start: Operation, store: CopyOp, ranges: Ranges) -> None:
    """`load` brings the scales, `start` is the first use of the accumulator, and `store` copies that out."""
    count, b = shape_of(store.source)[1], Builder.before(store)
    spread = _spread(load, start, count)
    table, length = b.alloc(BufType([2 * count], f32, "l1"), derived_name(load.dest, "table")), b.index(2 * count).value
    b.add(CopyNzOp(table, spread, b.index(1).value, length, length, height=2 * count // per_block(table)), "cube.mte2")
    window, height = window_of(b, store, ranges), round_up(shape_of(store.source)[0], FRACTAL_ROWS)
    sizes = window.rows.count.value, window.columns.count.value, window.rows.stride.value
    b.add(FixpipeColumnsOp(window.first_inside([]), store.source, table, *sizes, height=height), "cube.fix")
    erase(store)
    erase(load)


def _spread(load: CopyOp, start: Operation, count: int) -> SSAValue:
    """A tile of the workspace in which a zero follows each scale."""
    b = Builder.before(start)
    b.origin = load
    element, zero = element_type_of(load.source), b.index(0).value

    def with_first_row(columns: int, name: str) -> tuple[SSAValue, SSAValue]:
        tile = b.alloc(BufType([FRACTAL_ROWS, columns], element, "l1"), derived_name(load.dest, name))
        b.add(FillOp(b.constant(0, element), tile))
        return tile, b.result(SliceOp(tile, [zero, zero], BufType([columns], element, "l1")))

    scales, row = with_first_row(count, "row")
    b.add(CopyOp(load.source, row, *window_before(b, load, start)))
    picker, row = with_first_row(FRACTAL_ROWS, "picker")
    b.add(FillOp(b.constant(1, element), row))
    pairs = b.alloc(BufType([count, FRACTAL_ROWS], f32, "l0c"), derived_name(load.dest, "pairs"))
    b.add(GemmOp(scales, picker, pairs, b.true.value, transpose_a=True, transpose_b=True))
    spread, two = b.alloc(BufType([2 * count], f32, "workspace"), derived_name(load.dest, "spread")), b.index(2).value
    b.add(FixpipeOp(spread, pairs, b.index(count).value, two, two, height=count), "cube.fix")
    return spread

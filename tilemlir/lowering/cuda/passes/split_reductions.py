"""Splits reductions and scans into a step within each warp and a step between warps, through shared memory.

tile.reduce add %x, %r      nvgpu_ext.warp_reduce(%x, %r_of_warp) {kind = "add"}
                        ->  tile.copy %r_of_warp to %r_of_warps : <1x4xf32, fragment>, <1x4xf32, shared>
                            tile.parallel { r[i] = the sum of r_of_warps[i, w] }
"""

from __future__ import annotations

from xdsl.ir import Operation

from tilemlir.dialects.tile import LaunchOp, MultiReduceOp, ReduceOp, ScanOp, SortOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.lowering.cuda.select.multi_reductions import split_multi_reduce
from tilemlir.lowering.cuda.select.reductions import split_reduce
from tilemlir.lowering.cuda.select.scans import split_scan
from tilemlir.lowering.cuda.select.sorts import split_sort
from tilemlir.lowering.cuda.select.warps import Steps
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase


class SplitReductions(LaunchPass):
    """Makes the step between warps explicit, so that its scratch is planned and its barrier found like any other."""

    name = "tile-split-reductions"
    AFTER = "tile-infer-layout"

    def run(self, launch: LaunchOp, target: Target) -> None:
        folds: list[Operation] = ops_of(launch, ReduceOp, MultiReduceOp, ScanOp, SortOp)
        for op in folds:
            steps = Steps(op, target.elementwise_engine)
            match op:
                case ReduceOp():
                    split_reduce(op, steps)
                case MultiReduceOp():
                    split_multi_reduce(op, steps)
                case ScanOp():
                    split_scan(op, steps)
                case SortOp():
                    split_sort(op, steps)
            erase(op)

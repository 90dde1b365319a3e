"""Gives each tile one layout, and each op that workers share the layout of its points.

%a = tile.alloc : <64x64xf16, shared>    ->  <64x64xf16, shared, "[64:64] [64:1] ^128">
%c = tile.alloc : <64x64xf32, fragment>      <64x64xf32, fragment, "[4:32w, 2:2, 8:4w] [8:4, 4:1w, 2:1]">
"""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, root_of, users
from tilemlir.analysis.copies import lies_as_accumulator
from tilemlir.analysis.gemms import depth_dims, feeds_scales, gemms_into
from tilemlir.analysis.points import dims_of
from tilemlir.analysis.structure import engine_of
from tilemlir.diagnostics import CompileError, name_of, remark
from tilemlir.dialects.tile import CopyOp, GemmOp, LaunchOp, marks
from tilemlir.dialects.tile.interfaces import PointwiseOp
from tilemlir.dialects.tile.layout import LayoutAttr, as_layout
from tilemlir.targets.description import Target, Usage
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.infer_layout.fragments import FragmentInference
from tilemlir.transforms.views import allocs, retype


class InferLayout(LaunchPass):
    name = "tile-infer-layout"
    AFTER = "tile-place"

    def run(self, launch: LaunchOp, target: Target) -> None:
        given = {alloc: alloc.result.type.layout for alloc in allocs(launch) if alloc.result.type.layout is not None}
        for alloc, layout in given.items():
            if as_layout(layout) is None:
                raise CompileError(f"the layout of {name_of(alloc.result)} must be a #tile.layout, not {layout}", alloc)
            retype(alloc.result, alloc.result.type.with_layout(None))
        if target.workers is not None:
            FragmentInference(launch, target, target.workers).run()
        for alloc in allocs(launch):
            if (tile := alloc.result).type.layout is None:
                retype(tile, tile.type.with_layout(LayoutAttr(target.memory_layout(tile.type, _usage(tile)))))
            if alloc in given and (chosen := alloc.result.type.layout) != given[alloc]:
                remark(alloc, f"{name_of(tile)} gets the layout {chosen}, which its uses need, not {given[alloc]}")


def _depth_dim(op: Operation, tile: SSAValue) -> int | None:
    if not isinstance(op, GemmOp):
        return None
    return next((dim for view, dim in zip((op.a, op.b), depth_dims(op), strict=True) if root_of(view) is tile), None)


def _makes_operand(op: Operation, tile: SSAValue) -> bool:
    """Whether `op` reads `tile` point by point into a gemm's operand in registers, which lies as accumulators do."""
    used = accesses(op) if isinstance(op, PointwiseOp) else []
    made = [access.root for access in used if access.writes and memory_of(access.view) == "fragment"]
    is_operand = any(isinstance(user, GemmOp) and user.a is fragment for fragment in made for user in users(fragment))
    return is_operand and any(access.root is tile and dims_of(access, op) == [0, 1] for access in used)


def _usage(tile: SSAValue) -> Usage:
    uses = users(tile)
    depth_dim = next((dim for op in uses if (dim := _depth_dim(op, tile)) is not None), None)
    copies = [op for op in uses if isinstance(op, CopyOp)]
    return Usage(
        engines=frozenset(map(engine_of, uses)),
        depth_dim=depth_dim,
        beside_accumulator=any(lies_as_accumulator(side) for copy in copies for side in (copy.source, copy.dest))
        or any(_makes_operand(op, tile) for op in uses),
        swapped=any(map(marks.SWAPPED.is_on, gemms_into(tile))),
        feeds_scales=feeds_scales(tile),
    )

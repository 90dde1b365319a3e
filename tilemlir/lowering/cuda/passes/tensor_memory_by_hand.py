"""Checks how a launch that is scheduled by hand uses tensor memory, and gives those ops their engines.

    tile.gemm %a, %b, %c {nvgpu_ext.async}        tile.gemm ... {tile.engine = "tcgen05"}
    tile.copy %c to %s                       ->   tile.copy %c to %c_held {tile.held = <the layout of tcgen05.ld>}
                                                  tile.copy %c_held to %s

One thread issues such a gemm, so nothing may be staged for it: what the instruction cannot take as it is is refused.
"""

from __future__ import annotations

from dataclasses import replace

from tilemlir.analysis.accesses import is_whole, memory_of, root_of, users
from tilemlir.analysis.gemms import depth_dims, gemm_facts, gemms_into
from tilemlir.analysis.points import slice_offsets
from tilemlir.analysis.ranges import Ranges
from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import CopyOp, GemmOp, LaunchOp, buf_type, element_type_of, marks, shape_of
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.targets import find_target
from tilemlir.targets.description import GemmFacts, MatrixUnit, Target
from tilemlir.targets.nvidia_layouts import WARPGROUP
from tilemlir.transforms.copies import copy_into_new
from tilemlir.transforms.place.operands import starts_on
from tilemlir.transforms.views import allocs

_COLUMN_STEP = 16


def place_tensor_memory(launch: LaunchOp, target: Target) -> None:
    tiles = [alloc.result for alloc in allocs(launch) if memory_of(alloc.result) == "tmem"]
    if not tiles:
        return
    unit = next((unit for unit in find_target(target.name).matrix_units if unit.scopes[2] == "tmem"), None)
    if unit is None:
        raise CompileError(f"{target.name} has no tensor memory; use T.alloc_fragment and T.gemm", tiles[0].op)
    facts, ranges = gemm_facts(launch), Ranges(launch)
    for tile in tiles:
        for op in users(tile):
            view = op.c if isinstance(op, GemmOp) else op.source if isinstance(op, CopyOp) else None
            if view is None or root_of(view) is not tile or [root_of(each) for each in op.operands].count(tile) > 1:
                rule = "only a gemm writes it and only a copy reads it"
                raise CompileError(f"{name_of(tile)} is in tensor memory, where {rule}", op)
            starts = [ranges[at].divisor for dim, at in slice_offsets(view) if dim == tile.type.rank - 1]
            *outer, rows, columns = (1, *shape_of(view))
            is_aligned = not any(each % _COLUMN_STEP for each in (columns, *starts))
            if tile.type.rank < 2 or max(outer, default=1) > 1 or rows != tile.type.shape[-2] or not is_aligned:
                rule = f"one matrix with all its rows, and with columns in aligned runs of {_COLUMN_STEP}"
                raise CompileError(f"a part of {name_of(tile)} in tensor memory is {rule}", op)
        for gemm in (writers := gemms_into(tile)):
            _place_gemm(gemm, facts[gemm], unit, ranges, target)
        for copy in (op for op in users(tile) if isinstance(op, CopyOp)):
            if not writers:
                raise CompileError(f"no gemm writes {name_of(tile)}, so there is nothing to copy", copy)
            _place_unload(copy, facts[writers[0]], unit, launch, target)


def _place_gemm(gemm: GemmOp, facts: GemmFacts, unit: MatrixUnit, ranges: Ranges, target: Target) -> None:
    if not nv.ASYNC.is_on(gemm):
        raise CompileError("in a kernel that is scheduled by hand, a gemm into tensor memory is T.tcgen05_gemm", gemm)
    objection = unit.rule(replace(facts, replayable=True))  # its thread has every scalar
    for operand, depth_dim in zip((gemm.a, gemm.b), depth_dims(gemm), strict=True):
        granule = target.view_granule(buf_type(operand).element_bytes, depth_dim == 1)
        if memory_of(operand) != "shared":
            objection = f"{name_of(operand)} is not in shared memory"
        elif not (is_whole(operand) or starts_on(operand, granule, ranges)):
            grid = f"{granule[0]} rows by {granule[1]} columns"
            objection = f"this slice of {name_of(root_of(operand))} is not known to lie on a grid of {grid}"
    if objection:
        raise CompileError(f"tcgen05 cannot do this gemm, since {objection}", gemm)
    marks.ENGINE.set(gemm, unit.engine)


def _place_unload(copy: CopyOp, writer: GemmFacts, unit: MatrixUnit, launch: LaunchOp, target: Target) -> None:
    role = next((role for role in ops_of(launch, nv.InRoleOp) if role.branch.is_ancestor(copy)), None)
    rows, columns = shape_of(copy.source)[-2:]
    layouts = unit.grids(replace(writer, m=rows, n=columns), role.threads) if role else ()
    if role is None or not layouts or role.first % WARPGROUP:
        found = f"threads {role.first} to {role.first + role.threads - 1}" if role else "no role"
        raise CompileError(f"one or two whole warpgroups of {WARPGROUP} read tensor memory, not {found}", copy)
    source, dest = copy.source, copy.dest
    if memory_of(dest) != "fragment" or not is_whole(dest) or element_type_of(dest) != element_type_of(source):
        copy.operands[0] = copy_into_new(Builder.before(copy), source, "fragment", "held")
        (copy,) = (op for op in users(copy.source) if isinstance(op, CopyOp) and op is not copy)
    marks.ENGINE.set(copy, target.elementwise_engine)
    marks.HELD.set(copy, layouts[0])

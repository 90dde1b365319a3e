"""Gives a gemm's unaligned operand aligned rows, by copying it once to a scratch array that becomes an argument.

func.func @f(%A) {                            func.func @f(%A, %A_aligned) {
  tile.launch { tile.copy %A[...] ... }   ->    tile.launch { tile.copy %A[...] to %t; tile.copy %t to %A_aligned[...] }
}                                               tile.launch { tile.copy %A_aligned[...] ... } }

The scratch array's rows are longer, and end in the zeros that a load beyond the operand would give. This is no pass,
since it changes the signature: a Python call asks for it where it pays, and allocates the array.
"""

from __future__ import annotations

from xdsl.dialects import memref
from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument

from tilemlir.analysis.copies import is_aligned_window, is_zero_bits
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import dependencies
from tilemlir.analysis.structure import launch_of
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.tile import BufType, CopyOp, GemmOp, LaunchOp, element_type_of, shape_of
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, named

_ROWS, _COLUMNS = 8, 512


def operand_loads(array: BlockArgument, alignment: int) -> list[CopyOp]:
    """Its uses, if all are loads by launches with a gemm, which aligned rows would make wide. Otherwise none."""
    uses = [use.operation for use in array.uses if not isinstance(use.operation, memref.DimOp)]
    loads = [
        op
        for op in uses
        if isinstance(op, CopyOp) and op.is_load and (op.pad is None or is_zero_bits(op.pad))
        if not launch_of(op).is_dependent  # or it could start before the copy has ended
        if ops_of(launch_of(op), GemmOp) and is_aligned_window(op, Ranges(launch_of(op)), alignment)
    ]
    return loads if len(loads) == len(uses) and len(shape_of(array)) in (2, 3) else []


def repeating_dims(load: CopyOp) -> list[int]:
    """The dimensions of the grid along which blocks load the same windows."""
    needed = dependencies(load.offsets)
    return [block.index for block in launch_of(load).block_ids if block not in needed]


def repack(function: FuncOp, position: int, alignment: int) -> None:
    array, body = function.args[position], function.body.block
    loads, rank, element = operand_loads(array, alignment), len(shape_of(array)), element_type_of(array)
    scratch = body.insert_arg(MemRefType(element, [DYNAMIC_INDEX] * rank), len(body.args))
    named(scratch, f"{array.name_hint or 'arg'}_aligned")
    if function.arg_attrs:
        function.arg_attrs = ArrayAttr([*function.arg_attrs, function.arg_attrs.data[position]])
    function.update_function_type()  # type: ignore[no-untyped-call]
    for load in loads:
        load.operands[0] = scratch
        remark(load, f"{name_of(array)} is first copied to a scratch array, since its rows do not start aligned")
    host, steps = Builder.at_start(body, loads[0]), [_COLUMNS, _ROWS, 1][:rank]
    sizes = (host.result(memref.DimOp(scratch, host.index(dim).value)) for dim in range(rank))
    grid = [(host.wrap(size) + (step - 1)) // step for size, step in zip([*sizes][::-1], steps, strict=True)]
    launch = host.add(LaunchOp([size.value for size in grid]))
    b = Builder.at_start(launch.body.block, launch)
    corner = [(b.wrap(block) * step).value for block, step in zip(launch.block_ids, steps, strict=True)][::-1]
    tile = b.alloc(BufType([_ROWS, _COLUMNS], element, "shared"), "rows")
    b.add(CopyOp(array, tile, corner))
    b.add(CopyOp(tile, scratch, corner))

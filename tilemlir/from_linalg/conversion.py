"""Rewrites one function: reads it, plans its kernels, and writes each with the largest tiles that have room."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import cf, func
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Region
from xdsl.rewriter import Rewriter

from tilemlir.diagnostics import CompileError, remark
from tilemlir.dialects.tile.language import check_language
from tilemlir.from_linalg.fusion import plan_kernels
from tilemlir.from_linalg.reader import Reader
from tilemlir.from_linalg.tiling import Overrides, has_room, tilings
from tilemlir.from_linalg.writer import Host, KernelWriter
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import Target
from tilemlir.transforms.cleanup import clean


def convert(function: func.FuncOp, targets: Sequence[Target], overrides: Overrides) -> None:
    """The tiles suit each of `targets`."""
    try:
        converted = _converted(function, targets, overrides)
    except RecursionError:
        message = f"@{function.sym_name.data} chains too many ops to fuse; split it into several functions"
        raise CompileError(message, function) from None
    clean(converted)
    check_language(converted)
    Rewriter.replace_op(function, converted)


def _converted(function: func.FuncOp, targets: Sequence[Target], overrides: Overrides) -> func.FuncOp:
    reader, end = Reader(function), func.ReturnOp()
    reader.block.add_op(end)
    converted = func.FuncOp(
        function.sym_name.data, (reader.block.arg_types, ()), Region(reader.block), function.sym_visibility
    )
    converted.location = end.location = function.location
    host = Host(Builder.before(end))
    for check in reader.sizes.checks:
        host.b.add(cf.AssertOp(host.value(check.condition), StringAttr(check.message))).location = check.origin.location
    for kernel in plan_kernels(reader.outputs, reader.sizes):
        writer = None
        # Where none has room by this estimate, the smallest is left for the memory planner to judge.
        for tiling in tilings(kernel, overrides):
            if writer is not None:
                writer.launch.erase()
            writer = KernelWriter(kernel, tiling, reader.sizes.graph, host)
            if has_room(writer.write(), targets):
                break
        assert writer is not None
        host.b.origin = writer.launch
        host.b.add(writer.launch)
        for op, message in writer.remarks:
            remark(op, message)
    return converted

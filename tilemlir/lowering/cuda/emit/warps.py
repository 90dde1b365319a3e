"""Prints what the lanes of a warp do together."""

from __future__ import annotations

from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile import constant_int, threads
from tilemlir.lowering.c_printer import CPrinter
from tilemlir.lowering.c_scalars import call

_FUNCTIONS: dict[type[threads.MeetingOp], str] = {
    threads.SyncWarpOp: "__syncwarp",
    threads.ShuffleOp: "__shfl_sync",
    threads.BallotOp: "__ballot_sync",
    threads.MatchOp: "__match_any_sync",
    threads.ActiveLanesOp: "__activemask",
}


def print_meeting(printer: CPrinter, op: threads.MeetingOp) -> None:
    if type(op) not in _FUNCTIONS:
        raise CompileError(f"{op.name} cannot be emitted here: it must be lowered first", op)
    arguments: list[object] = [printer[operand] for operand in op.operands]
    if isinstance(op, threads.WarpOp) and (mask := constant_int(op.operands[0])) is not None:
        arguments[0] = f"{mask % 2**32:#x}u"
    text = call(_FUNCTIONS[type(op)], *arguments)
    if op.results and op.results[0].first_use is not None:
        printer.define(op.results[0], call("int32_t", text), pure=False)
    else:
        printer.line(f"{text};")

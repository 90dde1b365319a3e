"""Names for the values that the user and the passes left without one, from what each is or is used for."""

from __future__ import annotations

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue

from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import constant_int
from tilemlir.dialects.tile.sync import PhaseOp, PositionOp
from tilemlir.ir.builder import is_float

_OF_THREAD = {("arith.cmpi", 0): "leader", ("arith.andi", 31): "lane", ("arith.shrsi", 5): "warp"}
_RESULTS = {
    "nvgpu_ext.elect": "elected",
    "nvgpu_ext.shuffle": "neighbour",
    "nvgpu_ext.swizzle": "offset",
    "nvgpu_ext.descriptor": "descriptor",
    "nvgpu_ext.thread_id": "thread",
    "nvgpu_ext.warp_id": "warp",
    "arith.minsi": "least",
    "arith.maxsi": "most",
}
_DEEPEST = 6


def suggest_name(value: SSAValue) -> str:
    op = value.owner
    if not isinstance(op, Operation):
        return "value"
    first = op.operands[0] if op.operands else None
    stem = first.name_hint if first is not None else None
    if isinstance(op, PositionOp | PhaseOp):
        kind = "phase" if isinstance(op, PhaseOp) else "next_slot" if op.ahead else "slot"
        return f"{(op.ring.name_hint or 'ring').removesuffix('_ring')}_{kind}"
    if isinstance(op, nv.ReadOp):
        return f"{stem or 'loaded'}_value"
    if isinstance(op, nv.KeepOp):
        return f"kept_{stem or suggest_name(op.value)}"
    if isinstance(op, arith.IndexCastOp) and stem:
        return f"{stem}_{value.type}"
    if first is not None and isinstance(first.owner, nv.ThreadIdOp) and len(op.operands) == 2:
        return _OF_THREAD.get((op.name, constant_int(op.operands[1]) or 0), _by_use(value))
    return _RESULTS.get(op.name) or _by_use(value)


def _by_use(value: SSAValue) -> str:
    if value.type == i1:
        return "inside"
    if is_float(value.type):
        return "value"
    for _ in range(_DEEPEST):
        user = None if value.first_use is None else value.first_use.operation
        if isinstance(user, scf.ForOp | arith.CmpiOp):
            return "bound" if isinstance(user, scf.ForOp) else "position"
        if isinstance(user, nv.NvgpuOp):
            return "offset"
        if user is None or not user.results:
            break
        value = user.results[0]
        if value.name_hint:
            return f"{value.name_hint}_part"
    return "part"

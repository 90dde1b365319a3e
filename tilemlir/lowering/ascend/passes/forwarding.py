"""Hands the cube core the scalars that decide what it does, but that only the vector cores can load."""

from __future__ import annotations

from tilemlir.analysis.scalars import control_operands, dependencies
from tilemlir.analysis.structure import engine_of, statements
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.tile import BufType, CopyOp, LaunchOp, LoadOp, StoreOp
from tilemlir.dialects.tile.sync import EitherOp
from tilemlir.ir.builder import Builder, index
from tilemlir.targets.description import Target


def forward_scalars(launch: LaunchOp, target: Target) -> None:
    forwarded: set[LoadOp] = set()
    while True:  # a forwarded load brings the loops and branches around it to the cube core as well
        ops = list(statements(launch))
        on_cube = [op for op in ops if engine_of(op).startswith("cube.")]
        needed = dependencies(value for op in on_cube for value in (*op.operands, *control_operands(op)))
        loads = [op for op in ops if isinstance(op, LoadOp) and engine_of(op) == target.scalar_engine]
        pending = [load for load in loads if load.result in needed and load not in forwarded]
        if not pending:
            return
        for load in pending:
            _forward(load, target)
        forwarded.update(pending)


def _forward(load: LoadOp, target: Target) -> None:
    value, b = load.result, Builder.after(load)
    remark(load, f"the cube core waits here for {name_of(value)}, which the vector cores pass it through the workspace")
    users, name = list(value.uses), value.name_hint or "scalar"
    cell = b.alloc(BufType([1], value.type, "ub"), f"{name}_cell")
    letter = b.alloc(BufType([1], value.type, "workspace"), f"{name}_workspace")
    first = [b.constant(0, index)]
    b.add(StoreOp(value, cell, first), target.scalar_engine)
    b.add(CopyOp(cell, letter), "vector.mte3")
    received = b.add(LoadOp(letter, first), "cube.s").result
    either = b.result(EitherOp(value, received, result=value.type), name)
    for use in users:
        use.operation.operands[use.index] = either

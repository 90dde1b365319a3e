"""Warp specialisation, or the cube and vector split: one program for each role, with the scalars that it needs.

scf.for %k {                                           tile.role "producer" {
  tile.copy %A[%m, %k] to %a; tile.signal(%ready)  ->    scf.for %k { tile.copy ...; tile.signal(%ready) } }
  tile.wait(%ready); tile.gemm %a, ...                 tile.role "consumer" {
}                                                        scf.for %k { tile.wait(%ready); tile.gemm ... } }
"""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from tilemlir.analysis.loops import Loop, body_of, carried_by
from tilemlir.analysis.scalars import control_operands, dependencies
from tilemlir.analysis.structure import blocks_of, engine_of, roles_of, statements
from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects.tile import LaunchOp
from tilemlir.dialects.tile.sync import ChannelOp, EitherOp, EngineOp, RoleOp, TokenOp
from tilemlir.dialects.tile.traits import terminator
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import clean, erase


class Partition(LaunchPass):
    name = "tile-partition"
    AFTER = "tile-insert-sync"
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        *ops, end = launch.body.block.ops
        body = [op for op in ops if not isinstance(op, ChannelOp)]
        b = Builder(InsertPoint.before(end), launch)
        for role in sorted(roles_of(launch, target), key=lambda role: role == _main_role(target)):
            values: dict[SSAValue, SSAValue] = {}
            part = b.add(RoleOp(role, Block([op.clone(values) for op in body])))
            _keep_only(part, role, target)
        for op in reversed(body):
            erase(op)


def _main_role(target: Target) -> str:
    return target.engines[target.elementwise_engine].role


def _role_of(op: Operation, target: Target) -> str | None:
    """None for what any role may do."""
    if isinstance(op, TokenOp):
        return target.role_of_stream(op.stream)
    engine = op.engine if isinstance(op, EngineOp) else engine_of(op)
    return target.engines[engine].role if engine else None


def _keep_only(part: RoleOp, role: str, target: Target) -> None:
    for either in [op for op in statements(part) if isinstance(op, EitherOp)]:
        own_copy = isinstance(either.other.owner, Operation) and _role_of(either.other.owner, target) == role
        either.result.replace_all_uses_with(either.other if own_copy else either.one)
        erase(either)
    roles = {op: _role_of(op, target) for op in statements(part)}
    own = [op for op, found in roles.items() if found == role]
    inputs = [operand for op in own for inner in op.walk() for operand in inner.operands]
    needed = dependencies([*inputs, *(value for op in own for value in control_operands(op))])
    for op, found in roles.items():
        if found in (None, role):
            continue
        for result in op.results:
            if result in needed:
                raise CompileError(
                    f"the {role} side needs {name_of(result)} to know what to do, but only the {found} side has it; "
                    "load it from a memref that this launch does not write",
                    op,
                )
            result.replace_all_uses_with(Builder.before(op).constant(0, result.type))
        erase(op)
    for op in list(part.walk(reverse=True, region_first=True)):
        if isinstance(op, Loop | scf.IfOp):
            for position, result in enumerate(op.results):
                if result not in needed and not _carries(op, position, needed):
                    _drop_result(op, position)
    clean(part)


def _carries(op: Operation, position: int, needed: set[SSAValue]) -> bool:
    if isinstance(op, scf.WhileOp) and op.before_region.block.args[position] in needed:
        return True
    return isinstance(op, Loop) and carried_by(op)[position].argument in needed


def _drop_result(op: Operation, position: int) -> None:
    """Leaves the slot in place, but empty, so that what fed it can go."""
    zero = Builder.before(op).constant(0, op.results[position].type)
    op.results[position].replace_all_uses_with(zero)
    for block in [body_of(op)] if isinstance(op, Loop) else blocks_of(op):
        terminator(block).operands[position] = zero

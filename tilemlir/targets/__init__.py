"""What each chip has, as data."""

from __future__ import annotations

from functools import cache

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tilemlir.diagnostics import CompileError, Place
from tilemlir.dialects.tile import marks
from tilemlir.targets.description import Target


@cache
def all_targets() -> dict[str, Target]:
    from tilemlir.targets import ascend, nvidia

    return {target.name: target for target in (*nvidia.TARGETS, *ascend.TARGETS)}


def find_target(name: str, at: Place = None) -> Target:
    if name not in all_targets():
        raise CompileError(f"unknown target '{name}'; the targets are {', '.join(all_targets())}", at)
    return all_targets()[name]


def target_of(op: Operation) -> Target:
    """The target of the module that holds `op`."""
    while not isinstance(op, ModuleOp) and (parent := op.parent_op()) is not None:
        op = parent
    if not (name := marks.TARGET.of(op)):
        raise CompileError("the module has no target; run tile-set-target{target=...} first", op)
    return find_target(name, op)

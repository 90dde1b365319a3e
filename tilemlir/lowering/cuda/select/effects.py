"""Lowers the assertions, prints, atomics and fences of one point or thread."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import memory_of, root_of
from tilemlir.dialects.nvgpu_ext import AtomOp
from tilemlir.dialects.tile.effects import AtomicOp, EffectOp
from tilemlir.dialects.tile.foreign import CallOp, PointerOp
from tilemlir.ir.builder import Int
from tilemlir.lowering.cuda.select.places import Site
from tilemlir.targets.description import GLOBAL


def lower_effect(op: EffectOp, site: Site, leads: Int) -> None:
    """Of the threads that run copies of one point, only the one that `leads` may act. All may compute."""
    b = site.b
    made: Operation
    leads = b.true if op.results and not op.writes else leads
    if isinstance(op, AtomicOp):
        if memory_of(op.holder) == GLOBAL:
            offset, inside = site.element_of(op.holder, op.indices)
            leads &= inside
        else:
            offset = site.shared_offset(op.holder, [site.at(b.int32(at)) for at in op.indices])
        operands, type = (root_of(op.holder), offset.value, *op.values), next(iter(op.result_types), None)
        made = AtomOp(*operands, result=type, kind=op.kind, unsigned=op.unsigned)
    else:
        made = op.clone()
    if isinstance(op, PointerOp):
        leads &= op.inside
    if isinstance(op, CallOp):  # the last index of an address becomes its offset from the memref's start
        made.operands = [value for argument in op.arguments for value in _flat(argument, site)]
    if used := [result for result in op.results if result.first_use is not None]:
        old = b.choose(leads, lambda: b.result(made), b.constant(0, used[0].type))
        site.rewriter.replace_all_uses_with(used[0], old)
    else:
        with b.when(leads):
            b.add(made)
    site.rewriter.erase(op)


def _flat(argument: tuple[SSAValue, ...], site: Site) -> tuple[SSAValue, ...]:
    first, *indices = argument
    if not indices:
        return argument
    return first, *[site.b.index(0).value] * (len(indices) - 1), site.element_of(first, indices)[0].value

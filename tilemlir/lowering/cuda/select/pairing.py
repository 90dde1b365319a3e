"""Does the f32 arithmetic of two neighbouring registers in one instruction. NVIDIA's compiler does not by itself."""

from __future__ import annotations

import math

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import f32
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from tilemlir.dialects.nvgpu_ext import PairedOp
from tilemlir.dialects.tile import constant_int, marks
from tilemlir.ir.builder import Builder, Int, named
from tilemlir.ir.fast_math import may_approximate
from tilemlir.lowering.cuda.select.places import Site
from tilemlir.targets.description import Target
from tilemlir.transforms.rewriting import set_operand

_KINDS = {"arith.addf": "add", "arith.subf": "sub", "arith.mulf": "mul", "math.fma": "fma"}
# With fewer, moving the values into neighbouring registers costs what pairing saves.
FEWEST_PAIRED = 4


def has_pairs(target: Target) -> bool:
    return "tcgen05" in target.engines


def pair_trips(register: Int, site: Site, total: int = 0) -> None:
    """Runs the trips of the loop that counts `register` two at a time. They must be independent.

    `total` is the number of registers, if this loop takes only a part of them.
    """
    rewriter = site.rewriter
    if not has_pairs(site.block.target) or register.known is not None:
        return
    counter = register.value
    assert isinstance(counter, BlockArgument)
    body, loop = counter.block, counter.block.parent_op()
    assert isinstance(loop, scf.ForOp)
    trips = constant_int(loop.ub) or 0
    if not marks.UNROLL.is_on(loop) or trips % 2 or max(trips, total) < FEWEST_PAIRED:
        return
    _expose_products(body, rewriter)
    ops = list(body.ops)[:-1]
    if not any(map(_kind, ops)):
        return
    set_operand(rewriter, loop, 2, Builder.before(loop, rewriter).int32(2).value)
    odd: dict[SSAValue, SSAValue] = {counter: (Builder.before(ops[0], rewriter).wrap(counter) + 1).value}
    for op in ops:
        if not (kind := _kind(op)):
            Builder.after(op, rewriter).add(op.clone(odd))
            continue
        halves = (half for operand in op.operands for half in (operand, odd.get(operand, operand)))
        paired = Builder.before(op, rewriter).add(PairedOp(*halves, kind=kind))
        low, high = (named(result, op.results[0].name_hint) for result in paired.results)
        odd[low] = high
        rewriter.replace(op, [], [low])


def _kind(op: Operation) -> str | None:
    return _KINDS.get(op.name) if op.result_types == (f32,) else None


def _expose_products(body: Block, rewriter: PatternRewriter) -> None:
    """Spells out the multiplication within an approximate `exp`."""
    from xdsl.dialects.math import Exp2Op, ExpOp  # slow to import

    for op in list(body.ops):
        if isinstance(op, ExpOp) and op.result.type == f32 and may_approximate(op):
            b = Builder.before(op, rewriter)
            power = b.result(arith.MulfOp(op.operand, b.constant(math.log2(math.e), f32)), "power")
            rewriter.replace(op, [], [b.result(Exp2Op(power), op.result.name_hint)])

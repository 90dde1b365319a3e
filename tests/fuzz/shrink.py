"""Shrinks a failing program by deleting statements and unwrapping regions, within a budget of attempts.

Each attempt costs a compilation and a simulation. Hypothesis's own shrinker would need thousands.
"""

import re
from textwrap import dedent

from xdsl.dialects import arith, func, scf
from xdsl.dialects.builtin import FloatAttr, IndexType, IntegerAttr, IntegerType
from xdsl.rewriter import InsertPoint, Rewriter

import tilemlir
from tests.fuzz.oracle import Inexact, find_failure
from tests.fuzz.program import Program
from tilemlir.driver.loading import load_module
from tilemlir.ir.printing import print_module

_STATEMENTS = {
    f"tile.{name}" for name in ("launch", "parallel", "copy", "fill", "gemm", "reduce", "multi_reduce", "scan", "store")
}


def shrink(program, failure, target, assemble=False, attempts=60):
    """The smallest program found that fails for the same cause, and its failure."""
    edits, position, improved = (_delete, _unwrap, _make_constant), 0, False
    while attempts > 0:
        if position >= len(places := _places(program, edits)):
            if not improved:
                break
            position, improved = 0, False
            continue
        candidate = _edited(program, *places[position])
        try:
            found = find_failure(candidate, target, assemble)
            attempts -= 1
        except (Inexact, tilemlir.CompileError, tilemlir.SimulationError):  # the edit made the program invalid
            found = None
        if found and found.cause == failure.cause:
            program, failure, improved = candidate, found, True
        else:
            position += 1
    return program, failure


def _places(program, edits):
    """Each edit with the number of an op that it applies to: later ops first, and a region before its contents."""
    ops = list(load_module(program.text).walk(reverse=True))
    return [(edit, number) for edit in edits for number, op in enumerate(ops) if _applies(edit, op)]


def _applies(edit, op):
    is_region = isinstance(op, scf.ForOp | scf.WhileOp | scf.IfOp)
    if edit is _make_constant:
        return op.name == "tile.load"
    return is_region or (edit is _delete and op.name in _STATEMENTS)


def _edited(program, edit, number):
    module = load_module(program.text)
    edit(list(module.walk(reverse=True))[number])
    for op in list(module.walk(reverse=True, region_first=True)):
        if op.results and not op.regions and not any(result.uses for result in op.results):
            Rewriter.erase_op(op)
    (function,) = module.ops
    assert isinstance(function, func.FuncOp)
    kept = tuple(argument for argument, value in zip(program.arguments, function.args, strict=True) if value.uses)
    for value in [value for value in function.args if not value.uses]:
        function.body.block.erase_arg(value)
    function.update_function_type()
    inside = print_module(module).strip().splitlines()[1:-1]
    return Program(re.sub(r" *func\.return", "  return", dedent("\n".join(inside))) + "\n", kept)


def _one(value_type):
    is_integer = isinstance(value_type, IntegerType | IndexType)
    return arith.ConstantOp(IntegerAttr(1, value_type) if is_integer else FloatAttr(1.0, value_type))


def _delete(op):
    Rewriter.replace_op(op, [_one(result.type) for result in op.results])


def _make_constant(op):
    _delete(op)


def _unwrap(op):
    """Leaves a loop's first trip, or a branch's first arm."""
    is_while = isinstance(op, scf.WhileOp)
    results = [op.lb, *op.iter_args] if isinstance(op, scf.ForOp) else list(op.operands) * is_while
    for block in [region.block for region in op.regions[: 1 + is_while]]:
        end = block.last_op
        Rewriter.inline_block(block, InsertPoint.before(op), results)
        results = list(end.operands)[isinstance(end, scf.ConditionOp) :]
        Rewriter.erase_op(end)
    Rewriter.replace_op(op, [], results)

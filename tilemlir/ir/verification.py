"""Verifies a module, turning each failure into an error at the op's source line."""

from __future__ import annotations

from xdsl.dialects.builtin import FixedBitwidthType, IndexType, IntegerAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator
from xdsl.utils.exceptions import DiagnosticException

from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects.tile.traits import check_control_flow_attributes


def verify(module: ModuleOp) -> None:
    """Runs each op's verifier, and the checks that xDSL leaves out, such as dominance."""
    _verify_op(module, set())


def _verify_op(op: Operation, visible: set[SSAValue]) -> None:
    for operand in op.operands:
        if operand not in visible:
            raise CompileError(f"{op.name} uses {name_of(operand)} where its definition does not dominate the use", op)
    if op.name == "scf.while":
        _check_while(op)  # first, since xDSL's own check raises a bare Exception
    try:
        op.verify_()
        if op.name.startswith("scf."):
            check_control_flow_attributes(op)
    except DiagnosticException as error:
        raise CompileError(_one_line(op, error), op) from None
    except (AssertionError, AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        # xDSL's verifiers take parts of the generic form on trust.
        raise CompileError(f"malformed {op.name}: {error or type(error).__name__}", op) from error
    if check := _MISSING_CHECKS.get(op.name):
        check(op)
    if op.regions and op.has_trait(IsolatedFromAbove, value_if_unregistered=False):
        visible = set()
    for region in op.regions:
        defined: list[SSAValue] = []
        for block in region.blocks:
            visible.update(block.args)
            defined += block.args
            for inner in block.ops:
                _verify_op(inner, visible)
                visible.update(inner.results)
                defined += inner.results
            _check_terminator(op, block)
        visible.difference_update(defined)


def _one_line(op: Operation, error: Exception) -> str:
    message = " ".join(str(error).split())
    from_xdsl = message.startswith(("operand", "result", "attribute", "region")) or message[:1].isupper()
    return f"{op.name}: {message}" if from_xdsl else message


def _check_index_range(constant: Operation) -> None:
    value = constant.properties["value"]
    if isinstance(value, IntegerAttr) and value.type == IndexType() and not -(2**63) <= value.value.data < 2**63:
        raise CompileError(f"an index has 64 bits, which cannot hold {value.value.data}", constant)


def _check_branch_results(branch: Operation) -> None:
    expected = ", ".join(map(str, branch.result_types))
    for region in branch.regions:
        if region.first_block and region.first_block.args:
            raise CompileError("the branches of scf.if take no arguments", branch)
        end = region.first_block and region.first_block.last_op
        yielded = tuple(end.operand_types) if end else ()
        if yielded != tuple(branch.result_types):
            found = ", ".join(map(str, yielded))
            raise CompileError(
                f"both branches of this scf.if must yield ({expected}), but one yields ({found})", branch
            )


def _check_while(loop: Operation) -> None:
    """The first region passes its values to the second, or out of the loop. The second passes its own to the first."""
    if len(loop.regions) != 2 or any(len(region.blocks) != 1 for region in loop.regions):
        raise CompileError("scf.while has two regions of one block each", loop)
    before, after = (region.block for region in loop.regions)
    test, end = before.last_op, after.last_op
    if test is None or test.name != "scf.condition":
        raise CompileError("the first region of scf.while must end with scf.condition", test or loop)
    if end is None or end.name != "scf.yield":
        raise CompileError("the 'do' region of scf.while must end with scf.yield", end or loop)
    for op, rule, found, expected in (
        (loop, "the first region of this scf.while must take", before.arg_types, loop.operand_types),
        (test, "scf.condition must pass on the loop's results,", test.operand_types[1:], loop.result_types),
        (loop, "the 'do' region of this scf.while must take", after.arg_types, loop.result_types),
        (end, "scf.yield must pass on what the loop starts with,", end.operand_types, loop.operand_types),
    ):
        if tuple(found) != tuple(expected):
            raise CompileError(f"{rule} ({', '.join(map(str, expected))}), not ({', '.join(map(str, found))})", op)


def _check_terminator(parent: Operation, block: Block) -> None:
    last = block.last_op
    if not parent.has_trait(NoTerminator) and not (last and last.has_trait(IsTerminator)):
        example = ", such as 'return'" if parent.name == "func.func" else ""
        raise CompileError(f"the body of {parent.name} must end with a terminator{example}", last or parent)


def _check_predicate(comparison: Operation) -> None:
    predicate, count = comparison.properties["predicate"], 10 if comparison.name == "arith.cmpi" else 16
    if not (isinstance(predicate, IntegerAttr) and 0 <= predicate.value.data < count):
        raise CompileError(f"the predicate of {comparison.name} is 0 to {count - 1}, not {predicate}", comparison)
    left, right = comparison.operand_types
    if left != right:
        raise CompileError(f"{comparison.name} compares values of one type, not {left} and {right}", comparison)


def _check_float_cast(cast: Operation) -> None:
    source, result = cast.operands[0].type, cast.results[0].type
    if isinstance(source, FixedBitwidthType) and isinstance(result, FixedBitwidthType):
        widens = cast.name == "arith.extf"
        if result.bitwidth == source.bitwidth or (result.bitwidth > source.bitwidth) != widens:
            direction = "wider" if widens else "narrower"
            raise CompileError(f"{cast.name} converts to a {direction} type, not from {source} to {result}", cast)


def _check_bitcast(cast: Operation) -> None:
    if IndexType() in (cast.operands[0].type, cast.results[0].type):
        raise CompileError("arith.bitcast does not take an index; use arith.index_cast", cast)


_MISSING_CHECKS = {
    "arith.constant": _check_index_range,
    "arith.cmpi": _check_predicate,
    "arith.cmpf": _check_predicate,
    "arith.extf": _check_float_cast,
    "arith.truncf": _check_float_cast,
    "arith.bitcast": _check_bitcast,
    "scf.if": _check_branch_results,
}

"""Evaluates single scalar ops with the interpreter."""

import numpy as np

from tilemlir.dialects.tile.elements import SCALAR_TYPES
from tilemlir.driver.loading import select_function
from tilemlir.ir.numerics import dtype_of
from tilemlir.ir.parsing import parse_module
from tilemlir.sim.interpreter.evaluator import Evaluator

DTYPE_OF = {str(scalar_type): dtype_of(scalar_type) for scalar_type in SCALAR_TYPES}


def evaluate(op, operand_types, result_type, *operands):
    """The result of `op`, which names its operands %a, %b and %c. Lists of operands give an array of results."""
    parameters = ", ".join(f"%{name}: {kind}" for name, kind in zip("abc", operand_types, strict=False))
    text = f"func.func @f({parameters}) -> {result_type} {{\n %r = {op}\n return %r : {result_type}\n}}"
    values = [np.asarray(value, DTYPE_OF[kind])[()] for value, kind in zip(operands, operand_types, strict=True)]
    (result,) = Evaluator().run(select_function(parse_module(text)).body.block, values)
    assert result.dtype == DTYPE_OF[result_type]
    return result

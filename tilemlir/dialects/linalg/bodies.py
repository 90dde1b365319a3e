"""The scalar bodies that the custom forms of linalg's named ops leave unsaid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import FixedBitwidthType, FloatAttr, IndexType, IntegerType, f32, i1
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.utils.exceptions import VerifyException

_MATH = ("exp", "log", "ceil", "floor", "round", "sqrt", "rsqrt", "tanh", "erf")
# A function's number of inputs, its op on floats and its op on integers.
FUNCTIONS: Mapping[str, tuple[int, str | None, str | None]] = {
    **{name: (1, f"math.{name}", None) for name in _MATH},
    "abs": (1, "math.absf", None),
    "negf": (1, "arith.negf", None),
    "reciprocal": (1, "arith.divf", None),
    "square": (1, "arith.mulf", "arith.muli"),
    "add": (2, "arith.addf", "arith.addi"),
    "sub": (2, "arith.subf", "arith.subi"),
    "mul": (2, "arith.mulf", "arith.muli"),
    "div": (2, "arith.divf", "arith.divsi"),
    "div_unsigned": (2, None, "arith.divui"),
    "max_signed": (2, "arith.maximumf", "arith.maxsi"),
    "min_signed": (2, "arith.minimumf", "arith.minsi"),
    "max_unsigned": (2, None, "arith.maxui"),
    "min_unsigned": (2, None, "arith.minui"),
    "powf": (2, "math.powf", None),
    "select": (3, "arith.select", "arith.select"),
}
_ON_BOOLEANS = {"arith.addi": "arith.ori", "arith.muli": "arith.andi"}


class Body:
    """A block under construction, with an argument for an element of each operand."""

    def __init__(self, context: Context, elements: Sequence[Attribute]) -> None:
        self._context, self.block = context, Block(arg_types=elements)

    def add(
        self, name: str, operands: Sequence[SSAValue], result: Attribute, settings: Mapping[str, Attribute] = {}
    ) -> SSAValue:
        if (op_type := self._context.get_optional_op(name)) is None:
            raise VerifyException(f"unknown operation '{name}'")
        op = op_type.create(operands=operands, result_types=[result], properties=dict(settings))
        self.block.add_op(op)
        return op.results[0]

    def finish(self, value: SSAValue) -> Block:
        self.block.add_op(self._context.get_op("linalg.yield").create(operands=[value]))
        return self.block

    def function(self, name: str, operands: Sequence[SSAValue]) -> SSAValue:
        if name not in FUNCTIONS:
            raise VerifyException(f"unknown elementwise function '{name}'; the functions are {', '.join(FUNCTIONS)}")
        count, on_floats, on_integers = FUNCTIONS[name]
        if len(operands) != count:
            raise VerifyException(f"'{name}' takes {count} in 'ins', not {len(operands)}")
        type = operands[-1].type
        if (op := on_integers if isinstance(type, IntegerType | IndexType) else on_floats) is None:
            raise VerifyException(f"'{name}' does not apply to {type}")
        if name == "square":
            operands = [*operands, *operands]
        if name == "reciprocal":
            operands = [self.add("arith.constant", [], type, {"value": FloatAttr(1.0, type)}), *operands]
        return self.add(_ON_BOOLEANS.get(op, op) if type == i1 else op, operands, type)

    def cast(self, value: SSAValue, to: Attribute, unsigned: bool) -> SSAValue:
        source, sign = value.type, "u" if unsigned else "s"
        if source == to:
            return value
        if not (isinstance(source, FixedBitwidthType) and isinstance(to, FixedBitwidthType)):
            return self.add("arith.index_cast", [value], to)
        from_integer, to_integer = isinstance(source, IntegerType), isinstance(to, IntegerType)
        if from_integer != to_integer:
            return self.add(f"arith.{sign}itofp" if from_integer else f"arith.fpto{sign}i", [value], to)
        if source.bitwidth == to.bitwidth and not to_integer:
            return self.add("arith.truncf", [self.add("arith.extf", [value], f32)], to)
        if source.bitwidth > to.bitwidth:
            return self.add("arith.trunci" if to_integer else "arith.truncf", [value], to)
        return self.add(f"arith.ext{sign}i" if to_integer else "arith.extf", [value], to)

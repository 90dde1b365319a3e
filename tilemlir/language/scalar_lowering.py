"""Writes scalar expressions as `arith` and `math` ops.

An int32 that is about positions (a loop's index, a size, a value that is the same for all points) is computed as an
`index`, which the compiler's analyses follow. One that is data, and differs between points, is computed as an `i32`,
which a vector unit has lanes for. The two differ only where TileLang's int32 would overflow.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from xdsl.dialects import arith, scf
from xdsl.dialects import math as math_dialect
from xdsl.dialects.builtin import FloatAttr, IndexType, IntegerAttr, IntegerType, UnknownLoc, bf16, f16, f32, f64, i1
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilemlir.builder import named
from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile import LoadOp
from tilemlir.dialects.tile.clusters import ClusterRankOp
from tilemlir.dialects.tile.types import f8E4M3FN, f8E5M2
from tilemlir.language import dtypes
from tilemlir.language.buffers import Load, Memory, Variable
from tilemlir.language.dtypes import boolean, dtype, int32, int64, is_float, is_unsigned
from tilemlir.language.expressions import COMPARISONS, Apply, Constant, Expr, Size, Symbol, convert
from tilemlir.language.places import Place

INDEX = IndexType()
_Op = TypeVar("_Op", bound=Operation)
_OPS: dict[str, Any] = {op.name: op for dialect in (arith.Arith, math_dialect.Math) for op in dialect.operations}
_FLOATS = {
    "float16": f16,
    "bfloat16": bf16,
    "float32": f32,
    "tfloat32": f32,
    "float64": f64,
    "float8_e4m3fn": f8E4M3FN,
    "float8_e5m2": f8E5M2,
}
_ON_FLOATS = {**{name: f"{name}f" for name in ("add", "sub", "mul", "div", "neg")}, "max": "maxnumf", "min": "minnumf"}
_ON_INTEGERS = {**{name: f"{name}i" for name in ("add", "sub", "mul", "and", "or", "xor")}, "lshift": "shli"}
_BY_SIGN = {"rshift": "shr", "floordiv": "div", "truncdiv": "div", "mod": "rem", "truncmod": "rem"}


def ir_type(kind: dtype) -> Attribute:
    return _FLOATS[kind] if is_float(kind) else i1 if kind == boolean else IntegerType(kind.bits)


def ir_name(name: str | None) -> str | None:
    return name and re.sub(r"^(?=\d)|[^A-Za-z0-9_]", "_", name)


class ScalarLowering:
    def __init__(self, entry: Block) -> None:
        self.block = self._entry = entry
        self.at: Place = None
        self.values: dict[object, SSAValue | None] = {}
        """Of each symbol, by its key. A variable has None where each point of a T.Parallel may have left another."""
        self.memories: dict[Memory, SSAValue] = {}
        self.private: set[object] = set()
        """The variables that the current T.Parallel assigns to."""
        self.joined_indices: dict[object, SSAValue] = {}
        self._constants: dict[tuple[str, Attribute], SSAValue] = {}
        self._last_constant: Operation | None = None

    @staticmethod
    def key(symbol: Expr) -> object:
        return symbol.name if isinstance(symbol, Size) else id(symbol)

    def add(self, op: _Op) -> _Op:
        op.location = self.at or UnknownLoc()
        self.block.add_op(op)
        return op

    def emit(self, name: str, *arguments: Any) -> SSAValue:
        result: SSAValue = self.add(_OPS[name](*arguments)).results[0]
        return result

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, at, self.block = self.block, self.at, block
        yield
        self.block, self.at = outer, at

    def constant(self, number: Any, type: Any) -> SSAValue:
        """Constants stand at the top of the function."""
        if (repr(number), type) not in self._constants:
            is_integer = isinstance(type, IntegerType | IndexType)
            op = arith.ConstantOp(IntegerAttr(number, type) if is_integer else FloatAttr(number, type))
            op.location = self.at or UnknownLoc()
            if self._last_constant is not None:
                self._entry.insert_op_after(op, self._last_constant)
            elif self._entry.first_op is not None:
                self._entry.insert_op_before(op, self._entry.first_op)
            else:
                self._entry.add_op(op)
            self._last_constant = op
            self._constants[repr(number), type] = named(op.result, ir_name(f"c{number}") if type == INDEX else None)
        return self._constants[repr(number), type]

    def typed(self, value: Expr, type: Attribute | None = None) -> SSAValue:
        """In the type that memory holds it in, or for an integer in `type`."""
        type = type or ir_type(value.dtype)
        if isinstance(value, Constant):
            return self.constant(value.value, type)
        return self._retyped(self.value(value), type)

    def index(self, value: Expr) -> SSAValue:
        return self.typed(value, INDEX)

    def addresses(self, memory: Memory, indices: Sequence[Expr]) -> list[list[SSAValue]]:
        """The indices of each of an element's words."""
        *leading, last = [
            self.joined_indices[self.key(index)] if dim == memory.halved else self.index(index)
            for dim, index in enumerate(indices)
        ]
        if memory.words == 1:
            return [[*leading, last]]
        first = self.emit("arith.muli", last, self.constant(2, INDEX))
        return [[*leading, first], [*leading, self.emit("arith.addi", first, self.constant(1, INDEX))]]

    def _load(self, memory: Memory, indices: Sequence[Expr]) -> SSAValue:
        words = [self.add(LoadOp(self.memories[memory], at)).results[0] for at in self.addresses(memory, indices)]
        if memory.words == 1:
            return self.converted(words[0], memory.stored, memory.dtype)
        whole = IntegerType(memory.dtype.bits)
        low, high = (self.emit("arith.extui", word, whole) for word in words)
        bits = self.emit("arith.ori", low, self.emit("arith.shli", high, self.constant(memory.stored.bits, whole)))
        return self.emit("arith.bitcast", bits, f64) if is_float(memory.dtype) else bits

    def words(self, value: Expr, memory: Memory) -> list[SSAValue]:
        """What `memory` keeps of a value of its type."""
        if memory.words == 1 and isinstance(value, Constant):
            return [self.typed(convert(value, memory.stored))]
        bits, whole = self.typed(value), IntegerType(memory.dtype.bits)
        if memory.words == 1:
            return [self.converted(bits, memory.dtype, memory.stored)]
        bits = self.emit("arith.bitcast", bits, whole) if is_float(memory.dtype) else bits
        high = self.emit("arith.shrui", bits, self.constant(memory.stored.bits, whole))
        return [self.emit("arith.trunci", word, ir_type(memory.stored)) for word in (bits, high)]

    def _retyped(self, value: SSAValue, type: Attribute) -> SSAValue:
        if value.type == type:
            return value
        if isinstance(value.owner, arith.IndexCastOp) and value.type == INDEX and value.owner.input.type == type:
            return value.owner.input
        return self.emit("arith.index_cast", value, type)

    def natural(self, value: SSAValue, kind: dtype, varies: bool) -> SSAValue:
        return self._retyped(value, INDEX) if kind == int64 or (kind == int32 and not varies) else value

    def value(self, value: Expr) -> SSAValue:
        match value:
            case Constant():
                return self.typed(value, INDEX if value.dtype in (int32, int64) else None)
            case Symbol():
                return self._symbol(value)
            case Load():
                memory = value.buffer
                varies = value.varies or any(self.key(part) in self.private for part in value.walk())
                return self.natural(self._load(memory, value.operands), value.dtype, varies)
        assert isinstance(value, Apply)
        return self.add(ClusterRankOp()).results[0] if value.name == "cluster_rank" else self._apply(value)

    def _symbol(self, symbol: Symbol) -> SSAValue:
        if self.key(symbol) not in self.values:
            problem = "is not the size of any tensor's dimension" if isinstance(symbol, Size) else "is not defined here"
            raise CompileError(f"'{symbol!r}' {problem}", self.at)
        found = self.values[self.key(symbol)]
        if found is None:
            raise CompileError(
                f"'{symbol!r}' is assigned inside a T.Parallel, so it has no value here: points share no variable",
                self.at,
                ["to combine the points' values, store them in a fragment and use T.reduce_sum or T.reduce_max"],
            )
        is_variable = isinstance(symbol, Variable)
        return self.natural(found, symbol.dtype, self.key(symbol) in self.private) if is_variable else found

    def _alike(self, operands: Sequence[Expr]) -> list[SSAValue]:
        """The values of expressions of one type, in one IR type."""
        found = [None if isinstance(operand, Constant) else self.value(operand) for operand in operands]
        kind, types = operands[0].dtype, {value.type for value in found if value is not None}
        type = INDEX if kind == int64 or (kind == int32 and types <= {INDEX}) else ir_type(kind)
        return [
            self.typed(operand, type) if value is None else self._retyped(value, type)
            for operand, value in zip(operands, found, strict=True)
        ]

    def _apply(self, value: Apply) -> SSAValue:
        name, first = value.name, value.operands[0]
        match name:
            case "element":
                return self.value(first)
            case "cast" if (first.dtype, value.dtype) == (int32, int64):
                return self.index(first)
            case "cast":
                converted = self.converted(self.typed(first), first.dtype, value.dtype)
                return self.natural(converted, value.dtype, value.varies or bool(self.private))
            case "bitcast":
                bits, type = self.typed(first), ir_type(value.dtype)
                return self.natural(
                    bits if bits.type == type else self.emit("arith.bitcast", bits, type), value.dtype, True
                )
            case "select":
                return self.emit("arith.select", self.value(first), *self._alike(value.operands[1:]))
            case "choose":
                return self._choose(value)
            case "ctpop" | "ipowi":
                return self.natural(self.emit(f"math.{name}", *map(self.typed, value.operands)), value.dtype, True)
        operands = self._alike(value.operands)
        if is_float(first.dtype):
            if name in COMPARISONS:
                return self.emit("arith.cmpf", *operands, "une" if name == "ne" else f"o{name}")
            return self.emit(f"arith.{_ON_FLOATS[name]}" if name in _ON_FLOATS else f"math.{name}", *operands)
        sign = "u" if is_unsigned(first.dtype) else "s"
        if name in COMPARISONS:
            return self.emit("arith.cmpi", *operands, name if name in ("eq", "ne") else sign + name)
        if name in ("floordiv", "mod") and any(operand.low < 0 for operand in value.operands):
            quotient = self.emit("arith.floordivsi", *operands)
            if name == "floordiv":
                return quotient
            return self.emit("arith.subi", operands[0], self.emit("arith.muli", quotient, operands[1]))
        return self.emit(f"arith.{_ON_INTEGERS.get(name) or f'{_BY_SIGN.get(name, name)}{sign}i'}", *operands)

    def _choose(self, value: Apply) -> SSAValue:
        condition, type, arms = self.value(value.operands[0]), ir_type(value.dtype), [Block(), Block()]
        for arm, operand in zip(arms, value.operands[1:], strict=True):
            with self.inside(arm):
                self.add(scf.YieldOp(self.typed(operand)))
        result = self.add(scf.IfOp(condition, [type], Region(arms[0]), Region(arms[1]))).results[0]
        return self.natural(result, value.dtype, value.varies or bool(self.private))

    def converted(self, value: SSAValue, source: dtype, kind: dtype) -> SSAValue:
        """Both in the types that memory holds them in."""
        type, sign = ir_type(kind), "u" if is_unsigned(source) else "s"
        if value.type == type:
            return value
        if kind == boolean:
            return self.emit("arith.cmpi", value, self.constant(0, value.type), "ne")
        if is_float(kind) and kind.bits == 8:
            most, wide = dtypes.largest_float(kind), self.converted(value, source, dtypes.float32)
            wide = self.emit("arith.minimumf", wide, self.constant(most, f32))
            return self.emit("arith.truncf", self.emit("arith.maximumf", wide, self.constant(-most, f32)), type)
        if is_float(source) and is_float(kind):
            if source.bits == kind.bits:
                return self.emit("arith.truncf", self.emit("arith.extf", value, f32), type)
            return self.emit("arith.extf" if source.bits < kind.bits else "arith.truncf", value, type)
        if is_float(source):
            return self.emit("arith.fptoui" if is_unsigned(kind) else "arith.fptosi", value, type)
        if is_float(kind):
            narrow = source.bits < 32 and sign == "u"
            whole = self.converted(value, source, int32) if narrow else value
            return self.emit("arith.sitofp" if narrow else f"arith.{sign}itofp", whole, type)
        widens = source == boolean or source.bits < kind.bits
        return self.emit(f"arith.ext{sign}i" if widens else "arith.trunci", value, type)

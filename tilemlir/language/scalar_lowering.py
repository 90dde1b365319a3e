"""Writes scalar values as `arith` and `math` ops."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from xdsl.dialects import arith
from xdsl.dialects import math as math_dialect
from xdsl.dialects.builtin import FloatAttr, IndexType, IntegerAttr, UnknownLoc, f32
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile import LoadOp, MathOp
from tilemlir.dialects.tile.clusters import ClusterRankOp
from tilemlir.dialects.tile.foreign import LoadAtOp
from tilemlir.dialects.tile.fp4 import PackFp4Op, UnpackFp4Op
from tilemlir.ir.builder import named
from tilemlir.ir.fast_math import allow_approximations
from tilemlir.language import dtypes
from tilemlir.language.buffers import Memory
from tilemlir.language.dtypes import dtype, index, is_float, is_unsigned
from tilemlir.language.expressions import COMPARISONS, Apply, Constant, Expr, Size
from tilemlir.language.places import Place
from tilemlir.language.pointers import LoadAt
from tilemlir.language.promotion import fits
from tilemlir.language.statements import Load
from tilemlir.language.tracing import postorder

INDEX = IndexType()
_Op = TypeVar("_Op", bound=Operation)
_OPS: dict[str, Any] = {op.name: op for dialect in (arith.Arith, math_dialect.Math) for op in dialect.operations}
_ON_FLOATS = {**{name: f"{name}f" for name in ("add", "sub", "mul", "div", "neg")}, "max": "maxnumf", "min": "minnumf"}
_ON_INTEGERS = {**{name: f"{name}i" for name in ("add", "sub", "mul", "and", "or", "xor")}, "lshift": "shli"}
_BY_SIGN = {"rshift": "shr", "floordiv": "div", "truncdiv": "div", "mod": "rem", "truncmod": "rem"}


def ir_type(kind: dtype) -> Attribute:
    return INDEX if kind == index else kind.record.scalar


def attribute(number: Any, kind: dtype) -> Any:
    type: Any = ir_type(kind)
    if kind.is_coded:
        return IntegerAttr(dtypes.code_of(number, kind), type)
    return (FloatAttr if is_float(kind) else IntegerAttr)(number, type)


class ScalarLowering:
    def __init__(self, entry: Block) -> None:
        self.block = self._entry = entry
        self.at: Place = None
        self.values: dict[Hashable, SSAValue] = {}
        """Those that the current block can use, by their keys."""
        self.memories: dict[Memory, SSAValue] = {}
        self.joined_indices: dict[int, SSAValue] = {}
        self._constants: dict[tuple[str, dtype], SSAValue] = {}
        self._last_constant: Operation | None = None

    @staticmethod
    def key(value: Expr) -> Hashable:
        return value.name if isinstance(value, Size) else id(value)

    def add(self, op: _Op) -> _Op:
        op.location = self.at or UnknownLoc()
        self.block.add_op(op)
        return op

    def emit(self, name: str, *arguments: Any) -> SSAValue:
        result: SSAValue = self.add(_OPS[name](*arguments)).results[0]
        return result

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, at, known, self.block = self.block, self.at, len(self.values), block
        yield
        self.block, self.at = outer, at
        while len(self.values) > known:
            self.values.popitem()

    def constant(self, number: Any, kind: dtype) -> SSAValue:
        """Constants stand at the top of the function."""
        if (repr(number), kind) not in self._constants:
            op = arith.ConstantOp(attribute(number, kind))
            op.location = self.at or UnknownLoc()
            if self._last_constant is not None:
                self._entry.insert_op_after(op, self._last_constant)
            elif self._entry.first_op is not None:
                self._entry.insert_op_before(op, self._entry.first_op)
            else:
                self._entry.add_op(op)
            self._last_constant = op
            self._constants[repr(number), kind] = named(
                op.result, f"c{number}".replace("-", "_") if kind == index else None
            )
        return self._constants[repr(number), kind]

    def value(self, value: Expr) -> SSAValue:
        """What is not known in this block yet, such as arithmetic on sizes, is computed here."""
        if isinstance(value, Constant):
            return self.constant(value.value, value.dtype)
        if self.key(value) not in self.values:
            at = self.at
            for part in postorder([value], self._unknown):
                if not isinstance(part, Apply):
                    problem = "the size of any tensor's dimension" if isinstance(part, Size) else "defined here"
                    raise CompileError(f"'{part!r}' is not {problem}", self.at)
                self.at, last = part.at or at, self.block.last_op
                made = self.values[id(part)] = self._apply(part, [self.value(each) for each in part.operands])
                if self.block.last_op is not last and made.owner is self.block.last_op:
                    named(made, part.name)
                if part.dtype == dtypes.int32 and not (part.scope and part.scope.in_parallel):
                    self.converted(made, part.dtype, index)  # so that a loop which needs it finds it made
            self.at = at
        return self.values[self.key(value)]

    def _unknown(self, value: Expr) -> list[Expr]:
        return [each for each in value.operands if not isinstance(each, Constant) and self.key(each) not in self.values]

    def address(self, memory: Memory, indices: Sequence[Expr]) -> list[SSAValue]:
        return [
            self.joined_indices[id(at)] if dim == memory.halved else self.value(at) for dim, at in enumerate(indices)
        ]

    def _apply(self, value: Apply, operands: list[SSAValue]) -> SSAValue:
        op, kind = value.op, value.operands[-1].dtype if value.operands else value.dtype
        match op:
            case "load":
                assert isinstance(value, Load)
                loaded = self.add(LoadOp(self.memories[value.memory], self.address(value.memory, value.operands)))
                return self.converted(loaded.results[0], value.memory.stored, value.dtype)
            case "load_at":
                assert isinstance(value, LoadAt)
                return self.add(LoadAtOp(self.memories[value.memory], *operands, result=ir_type(value.dtype))).result
            case "cluster_rank":
                return self.add(ClusterRankOp()).results[0]
            case "copy":
                return operands[0]
            case "cast" if kind == index and is_float(value.dtype) and fits(value.operands[0], dtypes.int32):
                return self.converted(self.converted(operands[0], kind, dtypes.int32), dtypes.int32, value.dtype)
            case "cast":
                return self.converted(operands[0], kind, value.dtype)
            case "pack_fp4" | "unpack_fp4":
                conversion = (PackFp4Op if op == "pack_fp4" else UnpackFp4Op)(*operands, result=ir_type(value.dtype))
                return self.add(conversion).results[0]
            case "truncf":
                return self.emit("arith.truncf", operands[0], ir_type(value.dtype))
            case "bitcast":
                type = ir_type(value.dtype)
                return operands[0] if operands[0].type == type else self.emit("arith.bitcast", operands[0], type)
            case "select":
                return self.emit("arith.select", *operands)
            case "first_max" | "first_min":
                beats = self.emit("arith.cmpf", *operands, "olt" if op == "first_max" else "ogt")
                return self.emit("arith.select", beats, *operands[::-1])
            case "ctpop" | "ipowi":
                return self.emit(f"math.{op}", *operands)
        if not is_float(value.operands[0].dtype):
            return self._on_integers(value, operands, "u" if is_unsigned(kind) else "s")
        if op in COMPARISONS:
            return self.emit("arith.cmpf", *operands, "une" if op == "ne" else f"o{op}")
        name = f"arith.{_ON_FLOATS[op]}" if op in _ON_FLOATS else f"math.{op}"
        made = self.add(_OPS[name](*operands) if name in _OPS else MathOp(op, *operands))
        if value.is_approximate:
            allow_approximations(made)
        result: SSAValue = made.results[0]
        return result

    def _on_integers(self, value: Apply, operands: list[SSAValue], sign: str) -> SSAValue:
        if value.op in COMPARISONS:
            return self.emit("arith.cmpi", *operands, value.op if value.op in ("eq", "ne") else sign + value.op)
        if value.op in ("floordiv", "mod") and any(operand.low < 0 for operand in value.operands):
            quotient = self.emit("arith.floordivsi", *operands)
            if value.op == "floordiv":
                return quotient
            return self.emit("arith.subi", operands[0], self.emit("arith.muli", quotient, operands[1]))
        return self.emit(
            f"arith.{_ON_INTEGERS.get(value.op) or f'{_BY_SIGN.get(value.op, value.op)}{sign}i'}", *operands
        )

    def converted(self, value: SSAValue, source: dtype, kind: dtype) -> SSAValue:
        type, sign = ir_type(kind), "u" if is_unsigned(source) else "s"
        if value.type == type:
            return value
        if index in (source, kind):
            other = kind if source == index else source
            if is_float(other) or (kind == index and sign == "u" and other.bits < 64):
                between = dtypes.int32 if not is_float(other) and other.bits < 32 else dtypes.int64
                return self.converted(self.converted(value, source, between), between, kind)
            return self.emit("arith.index_cast", value, type)
        if is_float(kind) and kind.bits == 8:
            wide = dtypes.float64 if source == dtypes.float64 else dtypes.float32
            most, value = dtypes.largest_float(kind), self.converted(value, source, wide)
            value = self.emit("arith.minimumf", value, self.constant(most, wide))
            return self.emit("arith.truncf", self.emit("arith.maximumf", value, self.constant(-most, wide)), type)
        if is_float(source) and is_float(kind):
            if source.bits == kind.bits:
                return self.emit("arith.truncf", self.emit("arith.extf", value, f32), type)
            return self.emit("arith.extf" if source.bits < kind.bits else "arith.truncf", value, type)
        if is_float(source):
            return self.emit("arith.fptoui" if is_unsigned(kind) else "arith.fptosi", value, type)
        if is_float(kind):
            if source.bits < 32 and sign == "u":
                return self.emit("arith.sitofp", self.converted(value, source, dtypes.int32), type)
            return self.emit(f"arith.{sign}itofp", value, type)
        widens = source == dtypes.boolean or source.bits < kind.bits
        return self.emit(f"arith.ext{sign}i" if widens else "arith.trunci", value, type)

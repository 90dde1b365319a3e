"""Writes IR as Python expressions: `b.wrap(row) * 64 + 8` makes the arith ops, folded where it can."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    FloatAttr,
    IndexType,
    IntegerType,
    MemRefType,
    StridedLayoutAttr,
    i1,
    i32,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from tilemlir.dialects.tile import AllocOp, BufType, LaunchOp, ParallelOp, constant_int, marks, shape_of
from tilemlir.dialects.tile.decisions import integer_attribute
from tilemlir.dialects.tile.host import StrideOp
from tilemlir.dialects.tile.traits import enclosing_ops, terminator
from tilemlir.dialects.value_names import named as named

index = IndexType()
_Op = TypeVar("_Op", bound=Operation)
# Marks the compiler's own arithmetic, which cannot overflow, so that it prints without casts.
NO_WRAP = arith.IntegerOverflowAttr([arith.IntegerOverflowFlag.NSW])
_MAY_WRAP = (arith.AddiOp, arith.SubiOp, arith.MuliOp)
_NEUTRAL: dict[type[Operation], int] = {arith.AddiOp: 0, arith.MuliOp: 1, arith.OrIOp: 0, arith.XOrIOp: 0}
_COMPARISONS = {"eq": operator.eq, "ne": operator.ne, "slt": operator.lt, "sle": operator.le}


def is_float(element_type: Attribute) -> bool:
    return not isinstance(element_type, IntegerType | IndexType)


class Int:
    """An integer or a condition in the IR. A constant makes no op until its `value` is needed.

    `//` and `%` are for operands that are not negative.
    """

    def __init__(self, builder: Builder, term: SSAValue | int, type: Attribute) -> None:
        self._builder, self._term, self.type = builder, term, type
        self.known = term if isinstance(term, int) else constant_int(term)
        if self.known is not None and type == i1:
            self.known = int(self.known != 0)

    @property
    def value(self) -> SSAValue:
        return self._builder.constant(self._term, self.type) if isinstance(self._term, int) else self._term

    def named(self, name: str) -> Int:
        """Asks the emitter for a variable of this name, unless the value is constant or has one already."""
        if self.known is None and self.value.name_hint is None:
            named(self.value, name)
        return self

    def _like(self, other: Term) -> Int:
        return self._builder.wrap(other, self.type)

    def _binary(self, op_type: type[Operation], term: Term, fold: Callable[[int, int], int]) -> Int:
        other = self._like(term)
        if (neutral := _NEUTRAL.get(op_type)) is not None and neutral in (self.known, other.known):
            return self if other.known == neutral else other
        if self.known is not None and other.known is not None:
            return self._like(fold(self.known, other.known))
        # `create` leaves out the checks of xDSL's constructors, which take three times as long as the rest.
        flags = {"overflowFlags": NO_WRAP} if op_type in _MAY_WRAP and self.type != index else {}
        op = op_type.create(operands=(self.value, other.value), result_types=(self.type,), properties=flags)
        return self._like(self._builder.pure(op))

    def __add__(self, term: Term) -> Int:
        return self._binary(arith.AddiOp, term, operator.add)

    __radd__ = __add__

    def __sub__(self, term: Term) -> Int:
        other = self._like(term)
        return self if other.known == 0 else self._binary(arith.SubiOp, other, operator.sub)

    def __rsub__(self, term: Term) -> Int:
        return self._like(term) - self

    def __mul__(self, term: Term) -> Int:
        other = self._like(term)
        return self._like(0) if 0 in (self.known, other.known) else self._binary(arith.MuliOp, other, operator.mul)

    __rmul__ = __mul__

    def __floordiv__(self, term: Term) -> Int:
        other = self._like(term)
        if other.known and other.known.bit_count() == 1:
            return self >> other.known.bit_length() - 1
        return self._binary(arith.DivSIOp, other, operator.floordiv)

    def __mod__(self, term: Term) -> Int:
        other = self._like(term)
        if other.known and other.known.bit_count() == 1:
            return self & other.known - 1
        return self._binary(arith.RemSIOp, other, operator.mod)

    def __rshift__(self, bits: int) -> Int:
        return self._binary(arith.ShRSIOp, bits, operator.rshift) if bits else self

    def __and__(self, term: Term) -> Int:
        other = self._like(term)
        if 0 in (self.known, other.known):
            return self._like(0)
        if self.type == i1 and 1 in (self.known, other.known):
            return other if self.known else self
        return self._binary(arith.AndIOp, other, operator.and_)

    def __or__(self, term: Term) -> Int:
        return self._binary(arith.OrIOp, term, operator.or_)

    def __xor__(self, term: Term) -> Int:
        return self._binary(arith.XOrIOp, term, operator.xor)

    def min(self, term: Term) -> Int:
        return self._binary(arith.MinSIOp, term, min)

    def max(self, term: Term) -> Int:
        return self._binary(arith.MaxSIOp, term, max)

    def _compare(self, predicate: str, term: Term) -> Int:
        other = self._like(term)
        if self.known is not None and other.known is not None:
            return Int(self._builder, int(_COMPARISONS[predicate](self.known, other.known)), i1)
        return self._builder.wrap(self._builder.pure(arith.CmpiOp(self.value, other.value, predicate)))

    def __lt__(self, term: Term) -> Int:
        return self._compare("slt", term)

    def __le__(self, term: Term) -> Int:
        return self._compare("sle", term)

    def __gt__(self, term: Term) -> Int:
        return self._like(term) < self

    def __ge__(self, term: Term) -> Int:
        return self._like(term) <= self

    def eq(self, term: Term) -> Int:
        return self._compare("eq", term)

    def ne(self, term: Term) -> Int:
        return self._compare("ne", term)

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth while compiling; look at `.known`")

    def to(self, type: Attribute) -> Int:
        """Converts to or from `index`, or to a wider integer type."""
        if type == self.type:
            return self
        if self.known is not None:
            return Int(self._builder, self.known, type)
        if index not in (type, self.type):
            assert isinstance(type, IntegerType)
            return self._builder.wrap(self._builder.pure(arith.ExtSIOp(self.value, type)))
        cast = self.value.owner
        if isinstance(cast, arith.IndexCastOp) and cast.input.type == type and type != index:
            return self._builder.wrap(cast.input)
        return self._builder.wrap(self._builder.pure(arith.IndexCastOp(self.value, type)))


Term = Int | SSAValue | int


class Builder:
    """Inserts ops before a given op, and gives each that op's source location. A pattern passes its `rewriter`."""

    def __init__(self, point: InsertPoint, origin: Operation, rewriter: PatternRewriter | None = None) -> None:
        self.point, self.origin, self.rewriter = point, origin, rewriter
        self._seen: dict[object, SSAValue] = {}

    @staticmethod
    def before(op: Operation, rewriter: PatternRewriter | None = None) -> Builder:
        return Builder(InsertPoint.before(op), op, rewriter)

    @staticmethod
    def after(op: Operation, rewriter: PatternRewriter | None = None) -> Builder:
        return Builder(InsertPoint.after(op), op, rewriter)

    @staticmethod
    def at_start(block: Block, origin: Operation, rewriter: PatternRewriter | None = None) -> Builder:
        return Builder(InsertPoint.at_start(block), origin, rewriter)

    @staticmethod
    def at_end(block: Block, origin: Operation, rewriter: PatternRewriter | None = None) -> Builder:
        """Before its terminator."""
        return Builder(InsertPoint.before(terminator(block)), origin, rewriter)

    def add(self, op: _Op, engine: str | None = None) -> _Op:
        op.location = self.origin.location
        if engine is not None:
            marks.ENGINE.set(op, engine)
        if self.rewriter is not None:
            self.rewriter.insert(op, self.point)
        elif (following := self.point.insert_before) is None:
            self.point.block.add_op(op)
        else:
            self.point.block.insert_op_before(op, following)
        return op

    def result(self, op: Operation, name: str | None = None) -> SSAValue:
        return named(self.add(op).results[0], name)

    def pure(self, op: Operation) -> SSAValue:
        """Adds an op without effects, unless this builder has made the same one in an enclosing block."""
        settings = (*op.properties.items(), *op.attributes.items())
        key = (op.name, *op.operands, settings, op.results[0].type)
        if (found := self._seen.setdefault(key, op.results[0])).owner is op:
            return self.result(op)
        op.drop_all_references()
        return found

    def constant(self, number: float, type: Attribute) -> SSAValue:
        key = (repr(number), type)
        if (found := self._seen.get(key)) is None:
            value = FloatAttr(number, type) if is_float(type) else integer_attribute(int(number), type)  # type: ignore[call-overload]
            made = arith.ConstantOp.create(result_types=(type,), properties={"value": value})
            found = self._seen[key] = self.result(made)
        return found

    def wrap(self, term: Term, type: Attribute = index) -> Int:
        """`type` is only for a Python integer."""
        if isinstance(term, Int):
            return term
        return Int(self, term, type if isinstance(term, int) else term.type)

    def int32(self, term: Term) -> Int:
        return self.wrap(term, i32).to(i32)

    def index(self, term: Term) -> Int:
        return self.wrap(term).to(index)

    def sum(self, terms: Mapping[SSAValue | None, int], factor: int = 1) -> Int:
        """As an index. The constant, whose key is None, comes last, so that sums share their ops."""
        total = self.index(0)
        for term, count in sorted(terms.items(), key=lambda item: item[1] * factor < 0):
            if term is not None:
                part = self.index(term) * abs(count * factor)
                total = total + part if count * factor > 0 else total - part
        return total + ((terms.get(None, 0) * factor + 2**63) % 2**64 - 2**63)

    @property
    def true(self) -> Int:
        return Int(self, 1, i1)

    def select(self, condition: Int, chosen: SSAValue, otherwise: SSAValue) -> SSAValue:
        if condition.known is not None:
            return chosen if condition.known else otherwise
        return self.pure(arith.SelectOp(condition.value, chosen, otherwise))

    def alloc(self, tile_type: BufType, name: str | None) -> SSAValue:
        return self.result(AllocOp(tile_type), name)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Moves to the end of a block, before its terminator."""
        point, seen = self.point, self._seen
        self.point, self._seen = InsertPoint.before(terminator(block)), dict(seen)
        try:
            yield
        finally:
            self.point, self._seen = point, seen

    @contextmanager
    def loop(
        self, count: Term, name: str, type: Attribute = i32, *, step: int = 1, unroll: bool = False
    ) -> Iterator[Int]:
        """A loop from 0 to `count`; no loop at all for one trip."""
        end = self.wrap(count, type)
        if end.known is not None and 0 < end.known <= step:
            yield self.wrap(0, end.type)
            return
        body = Block([scf.YieldOp()], arg_types=[end.type])
        loop = self.add(scf.ForOp(self.constant(0, end.type), end.value, self.constant(step, end.type), [], body))
        marks.UNROLL.set(loop, unroll)
        with self.inside(body):
            yield self.wrap(named(body.args[0], name))

    @contextmanager
    def when(self, condition: Int) -> Iterator[None]:
        if condition.known == 1:
            yield
            return
        body = Block([scf.YieldOp()])
        self.add(scf.IfOp(condition.value, [], Region(body)))
        with self.inside(body):
            yield

    def branch(self, condition: Int, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        if condition.known is not None:
            (then if condition.known else otherwise)()
            return
        sides = Block([scf.YieldOp()]), Block([scf.YieldOp()])
        self.add(scf.IfOp(condition.value, [], Region(sides[0]), Region(sides[1])))
        for side, build in zip(sides, (then, otherwise), strict=True):
            with self.inside(side):
                build()

    def choose(self, condition: Int, chosen: Callable[[], SSAValue], otherwise: SSAValue) -> SSAValue:
        """Like `select`, but `chosen` is only computed where the condition holds."""
        if condition.known is not None:
            return chosen() if condition.known else otherwise
        end = scf.YieldOp()
        then, other = Block([end]), Block([scf.YieldOp(otherwise)])
        branch = self.add(scf.IfOp(condition.value, [otherwise.type], Region(then), Region(other)))
        with self.inside(then):
            end.operands = [chosen()]
        return branch.results[0]

    @contextmanager
    def loops(self, parallel: ParallelOp) -> Iterator[list[SSAValue]]:
        """A nest that takes the points of `parallel` one at a time."""
        with ExitStack() as nest:
            counters = zip(parallel.extents, parallel.indices, strict=True)
            yield [nest.enter_context(self.loop(extent, at.name_hint or "i", index)).value for extent, at in counters]

    def fold(self, count: int, name: str, start: SSAValue, step: Callable[[Int, SSAValue], SSAValue]) -> SSAValue:
        """A loop over `index` that carries one scalar."""
        end = scf.YieldOp()
        body = Block([end], arg_types=[index, start.type])
        bounds = (self.constant(bound, index) for bound in (0, count, 1))
        loop = self.add(scf.ForOp(next(bounds), next(bounds), next(bounds), [start], body))
        with self.inside(body):
            end.operands = [step(self.wrap(named(body.args[0], name)), body.args[1])]
        return loop.results[0]

    @contextmanager
    def parallel(self, extents: Sequence[int]) -> Iterator[list[SSAValue]]:
        op = self.add(ParallelOp(extents))
        with self.inside(op.body.block):
            yield [named(argument, name) for argument, name in zip(op.indices, "ijklmnop", strict=False)]

    def _on_host(self, make: Callable[[Builder], Term], name: str) -> Int:
        """Sizes and strides are read before the launch, whose kernel then takes them as parameters."""
        parent = self.point.block.parent_op()
        assert parent is not None
        launch = next((op for op in (parent, *enclosing_ops(parent)) if isinstance(op, LaunchOp)), None)
        host = self if launch is None else Builder.before(launch, self.rewriter)
        found = host.wrap(make(host)).named(name)
        return self.wrap(found.value if found.known is None else found.known)

    def size(self, array: SSAValue, dim: int, most: int | None = None) -> Int:
        if (size := shape_of(array)[dim]) != DYNAMIC_INDEX:
            return self.wrap(size)
        name = f"{array.name_hint or 'arg'}_size{dim}"
        if most is not None:
            return self._on_host(lambda b: b.size(array, dim).min(most), f"{name}_clamped")
        return self._on_host(lambda b: b.pure(memref.DimOp(array, b.constant(dim, index))), name)

    def stride(self, array: SSAValue, dim: int) -> Int:
        """In elements."""
        assert isinstance(array.type, MemRefType)
        layout, name = array.type.layout, f"{array.name_hint or 'arg'}_stride{dim}"
        if isinstance(layout, StridedLayoutAttr):
            if (stride := layout.get_strides()[dim]) is not None:
                return self.wrap(stride)
            return self._on_host(lambda b: b.pure(StrideOp(array, result=index, dim=dim)), name)

        def row_major(b: Builder) -> Int:
            product = b.wrap(1)
            for inner in range(dim + 1, len(shape_of(array))):
                product *= b.size(array, inner)
            return product

        return self._on_host(row_major, name)

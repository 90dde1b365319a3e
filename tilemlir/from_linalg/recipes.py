"""The tensors that linalg's ops give."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, bf16, f16, f32, i1, i8, i16, i32
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineMap

from tilemlir.diagnostics import CompileError, name_of, remark
from tilemlir.dialects.linalg.structure import Structure, dimension_of, scalar_of
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.dialects.tile.traits import terminator
from tilemlir.from_linalg.expressions import Constant, Expr, Graph, combiner_of, is_op, known, number
from tilemlir.from_linalg.tensors import Evaluator, Indices, Sizes, Tensor
from tilemlir.ir.builder import is_float

EXTRACTS = ("tensor.extract", "memref.load")
_REDUCIBLE = (f32, f16, bf16, f8E4M3FN, f8E5M2, i32, i16, i8, i1)
_KINDS = {
    **dict.fromkeys(("arith.addf", "arith.addi", "arith.subf", "arith.subi", "math.fma"), "add"),
    **dict.fromkeys(("arith.mulf", "arith.muli"), "mul"),
    **dict.fromkeys(("arith.maximumf", "arith.maxnumf", "arith.maxsi"), "max"),
    **dict.fromkeys(("arith.minimumf", "arith.minnumf", "arith.minsi"), "min"),
}
_KINDS_ON_BOOLEANS = {"arith.ori": "max", "arith.andi": "min"}


def is_arithmetic(op: Operation) -> bool:
    return op.name.startswith(("arith.", "math.")) and len(op.results) == 1


def constant_of(op: Operation) -> Attribute:
    """The one value that an `arith.constant` holds."""
    value = op.properties["value"]
    if isinstance(value, DenseIntOrFPElementsAttr) and len(value) and value.is_splat():
        first: Attribute = next(iter(value.iter_attrs()))
        return first
    if not isinstance(value, IntegerAttr | FloatAttr):
        raise CompileError("a constant tensor must repeat one value; pass any other as an argument", op)
    return value


def arithmetic(graph: Graph, op: Operation, operands: Sequence[Expr]) -> Expr:
    """What an `arith` or `math` op gives for one element."""
    result = scalar_of(op.results[0].type)
    if op.name == "arith.constant":
        return graph.make(Constant, result, (), constant_of(op))
    return graph.apply(type(op), *operands, to=result, settings=tuple(sorted(op.properties.items())))


def softmax(op: Operation, source: Tensor, dim: int) -> Tensor:
    if not is_float(source.element) or source.element not in _REDUCIBLE:
        raise CompileError(f"linalg.softmax works on floats of up to 32 bits, not {source.element}", op)

    def recipe(ev: Evaluator, indices: Indices) -> Expr:
        graph, before, after = ev.graph, indices[:dim], indices[dim + 1 :]
        (axis,) = ev.axes([source.shape[dim]], beside=before + after)
        along, here = (graph.widened(ev.at(source, (*before, at, *after))) for at in (axis, indices[dim]))
        largest = graph.reduce("max", axis, along)
        terms, term = (graph.apply(math.ExpOp, graph.apply(arith.SubfOp, x, largest)) for x in (along, here))
        return graph.narrowed(graph.apply(arith.DivfOp, term, graph.reduce("add", axis, terms)), source.element)

    return Tensor(source.shape, source.element, recipe, op)


@dataclass(frozen=True)
class _Fold:
    """A body that yields `op(its output, terms)`."""

    op: Operation
    kind: str
    terms: tuple[SSAValue, ...]


class LoopNest:
    """A structured op. The loops that an output's map leaves out are reduced, whatever their iterator type says."""

    def __init__(self, op: Operation, structure: Structure, sizes: Sizes, read: Callable[[SSAValue], Tensor]) -> None:
        self._op, self._body, self._maps, self._sizes = op, structure.body, structure.maps, sizes
        self._values = (*structure.inputs, *structure.outputs)
        self._first_output = len(structure.inputs)
        self._operands = [read(value) for value in self._values]
        self._loops = self._loop_sizes()
        for inner in list(self._body.ops)[:-1]:
            if inner.name == "linalg.index":
                dimension_of(inner, "dim", len(self._loops))
            elif not is_arithmetic(inner) and inner.name not in EXTRACTS:
                note = (
                    "a body may hold arith and math ops with one result, linalg.index, tensor.extract and memref.load"
                )
                raise CompileError(f"{inner.name} is not supported in the body of {op.name}", inner, [note])
        used = (value for inner in self._body.ops for value in inner.operands)
        self.captured: Mapping[SSAValue, Tensor] = {value: read(value) for value in used if not self._defines(value)}

    def _defines(self, value: SSAValue) -> bool:
        return value.owner is self._body or value.owner.parent is self._body

    def _loop_sizes(self) -> list[Expr]:
        found: dict[int, tuple[Expr, str]] = {}
        for value, tensor, indexing in zip(self._values, self._operands, self._maps, strict=True):
            for dim, (result, size) in enumerate(zip(indexing.results, tensor.shape, strict=True)):
                label = f"dimension {dim} of {name_of(value)}"
                if isinstance(result, AffineDimExpr):
                    first, first_label = found.setdefault(result.position, (size, label))
                    self._sizes.unify(first, size, (first_label, label), self._op)
                elif not isinstance(result, AffineConstantExpr):
                    message = f"an index in an indexing map must be one loop or a constant, but {label} has {result}"
                    raise CompileError(message, self._op)
                elif result.value < 0 or (known(size) is not None and result.value >= (known(size) or 0)):
                    raise CompileError(f"the index {result.value} is outside {label}", self._op)
        loops = range(self._maps[0].num_dims)
        if missing := [loop for loop in loops if loop not in found]:
            raise CompileError(f"no indexing map uses the loop d{missing[0]}, so it has no size", self._op)
        return [found[loop][0] for loop in loops]

    def results(self) -> list[Tensor]:
        return [self._result(position) for position in range(self._first_output, len(self._operands))]

    def reduced_loops(self, position: int) -> list[int]:
        return [loop for loop in range(len(self._loops)) if AffineDimExpr(loop) not in self._maps[position].results]

    def _needs(self, roots: Sequence[SSAValue]) -> set[SSAValue]:
        needed = set(roots)
        for inner in reversed(self._body.ops):
            if needed.intersection(inner.results):
                needed.update(inner.operands)
        return needed

    def _result(self, position: int) -> Tensor:
        start, indexing, reduced = self._operands[position], self._maps[position], self.reduced_loops(position)
        for result, size in zip(indexing.results, start.shape, strict=True):
            whole = indexing.results.count(result) == 1 if isinstance(result, AffineDimExpr) else known(size) == 1
            if not whole:
                name = name_of(self._values[position])
                raise CompileError(f"{self._op.name} must write all of {name}, but its map is {indexing}", self._op)
        yielded = terminator(self._body).operands[position - self._first_output]
        fold = self._fold(yielded, position) if reduced else None
        needed = self._needs(fold.terms if fold else [yielded])
        for output, argument in list(enumerate(self._body.args))[self._first_output :]:
            if argument in needed and self.reduced_loops(output):
                raise self._unsupported_fold(yielded)
        for argument, value, tensor in zip(self._body.args, self._values, self._operands, strict=False):
            if tensor.undefined and (argument in needed or (fold and argument.index == position)):
                remark(self._op, f"{name_of(value)} is read before anything has written it, so any result is right")

        def recipe(ev: Evaluator, indices: Indices) -> Expr:
            axes = ev.axes((self._loops[loop] for loop in reduced), beside=indices)
            point = dict(zip(reduced, axes, strict=True))
            for result, at in zip(indexing.results, indices, strict=True):
                if isinstance(result, AffineDimExpr):
                    point[result.position] = at
            values = self._evaluate(ev, needed, point)
            if fold is None:
                return values[yielded]
            first = None if start.undefined else ev.at(start, indices)
            return _reduction(ev.graph, fold, axes, [values[term] for term in fold.terms], first)

        return Tensor(start.shape, start.element, recipe, self._op)

    def _fold(self, yielded: SSAValue, position: int) -> _Fold:
        op, carried = yielded.owner, self._body.args[position]
        if not isinstance(op, Operation) or carried not in op.operands:
            raise self._unsupported_fold(yielded)
        place = list(op.operands).index(carried)
        kind = (_KINDS_ON_BOOLEANS if yielded.type == i1 else _KINDS).get(op.name)
        if kind is None or place != {"arith.subf": 0, "arith.subi": 0, "math.fma": 2}.get(op.name, place):
            raise self._unsupported_fold(yielded)
        if yielded.type not in _REDUCIBLE:
            raise CompileError(f"a reduction works in types of up to 32 bits, not in {yielded.type}", op)
        return _Fold(op, kind, tuple(value for at, value in enumerate(op.operands) if at != place))

    def _unsupported_fold(self, yielded: SSAValue) -> CompileError:
        at = yielded.owner if isinstance(yielded.owner, Operation) and self._defines(yielded) else self._op
        message = (
            "a reduction must combine its output, by one op, with a value that does not depend on a running result"
        )
        return CompileError(message, at, [f"that op is one of {', '.join(_KINDS)}; on i1, arith.andi or arith.ori"])

    def _evaluate(self, ev: Evaluator, needed: set[SSAValue], point: Mapping[int, Expr]) -> dict[SSAValue, Expr]:
        values = {
            value: ev.at(tensor, ()) for value, tensor in self.captured.items() if value in needed and not tensor.shape
        }
        for argument, tensor, indexing in zip(self._body.args, self._operands, self._maps, strict=False):
            if argument in needed:
                values[argument] = ev.at(tensor, _indices(ev.graph, indexing, point))
        for inner in self._body.ops:
            if not needed.intersection(inner.results):
                continue
            ev.graph.origin = inner if isinstance(inner.location, type(self._op.location)) else self._op
            if inner.name == "linalg.index":
                found = point[dimension_of(inner, "dim", len(self._loops))]
            elif inner.name in EXTRACTS:
                found = ev.extract(self.captured[inner.operands[0]], tuple(values[at] for at in inner.operands[1:]))
            else:
                found = arithmetic(ev.graph, inner, [values[operand] for operand in inner.operands])
            values[inner.results[0]] = found
        ev.graph.origin = self._op
        return values


def _indices(graph: Graph, indexing: AffineMap, point: Mapping[int, Expr]) -> Indices:
    return tuple(
        point[result.position] if isinstance(result, AffineDimExpr) else graph.constant(result.eval((), ()))
        for result in indexing.results
    )


def _reduction(graph: Graph, fold: _Fold, axes: Indices, terms: Sequence[Expr], first: Expr | None) -> Expr:
    """Works in f32 or i32, and rounds or wraps once."""
    type, name = terms[0].type, fold.op.name
    if len(terms) == 1 and fold.kind == "add" and is_op(terms[0], arith.MulfOp, arith.MuliOp):
        terms = terms[0].operands  # so that the product is made in the wide type too, as a matrix unit does
    body, *others = (graph.widened(term, unsigned=type == i1) for term in terms)
    if others:
        body = graph.apply(combiner_of("mul", body.type), body, *others)

    def reduced(kind: str, value: Expr) -> Expr:
        for axis in reversed(axes):
            value = graph.reduce(kind, axis, value)
        return value

    total, combiner = reduced(fold.kind, body), combiner_of(fold.kind, body.type)
    if name in ("arith.subf", "arith.subi"):
        combiner, first = fold.op.__class__, first or graph.constant(0, type)
    if first is not None and not (combiner is combiner_of("add", body.type) and number(first) == 0):
        first = graph.widened(first, unsigned=type == i1)
        total = graph.apply(combiner, first, total)
    if name in ("arith.maximumf", "arith.minimumf"):
        total = _keeping_nan(graph, total, reduced("add", _only_nan(graph, body)))
        if first is not None and not (number(first) is not None and number(first) == number(first)):
            total = _keeping_nan(graph, total, first)
    return graph.narrowed(total, type)


def _only_nan(graph: Graph, value: Expr) -> Expr:
    return _keeping_nan(graph, graph.constant(0, f32), value)


def _keeping_nan(graph: Graph, value: Expr, suspect: Expr) -> Expr:
    """`suspect` if that is NaN, else `value`. `maximumf` and `minimumf` spread the NaN that a `Reduce` skips."""
    return graph.select(graph.compare(arith.CmpfOp, "uno", suspect, suspect), suspect, value)

"""The tensors that linalg's ops give."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import AffineMapAttr, StringAttr, f32, i1, i32
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)

from tilemlir.diagnostics import CompileError, name_of, remark
from tilemlir.dialects.linalg.structure import Structure, dimension_of, scalar_of, setting
from tilemlir.dialects.tile.elements import ELEMENT_TYPES
from tilemlir.dialects.tile.traits import terminator
from tilemlir.from_linalg.constants import repeated_value
from tilemlir.from_linalg.expressions import Expr, Graph, combiner_of, identity_of, index, is_op, known, number
from tilemlir.from_linalg.scales import narrow_gemm
from tilemlir.from_linalg.tensors import Evaluator, Indices, Sizes, Tensor, product_of
from tilemlir.ir.builder import is_float

EXTRACTS = ("tensor.extract", "memref.load")
DIMS = ("tensor.dim", "memref.dim")
_KINDS = {
    **dict.fromkeys(("arith.addf", "arith.addi", "arith.subf", "arith.subi", "math.fma"), "add"),
    **dict.fromkeys(("arith.mulf", "arith.muli"), "mul"),
    **dict.fromkeys(("arith.maximumf", "arith.maxnumf", "arith.maxsi"), "max"),
    **dict.fromkeys(("arith.minimumf", "arith.minnumf", "arith.minsi"), "min"),
}
_KINDS_ON_BOOLEANS = {"arith.ori": "max", "arith.andi": "min"}
# A comparison by which a term beats the best so far: what the best is, and whether the first of equal terms keeps it.
_WINS = {
    **{name: ("max", name.endswith("t")) for name in ("ogt", "oge", "sgt", "sge")},
    **{name: ("min", name.endswith("t")) for name in ("olt", "ole", "slt", "sle")},
}
_SWAPPED = str.maketrans("gl", "lg")


def is_arithmetic(op: Operation) -> bool:
    return (op.name.startswith(("arith.", "math.")) or op.name == "affine.apply") and len(op.results) == 1


def arithmetic(graph: Graph, op: Operation, operands: Sequence[Expr]) -> Expr:
    """What an `arith` or `math` op, or `affine.apply`, gives for one element."""
    if op.name == "arith.constant":
        if (value := repeated_value(op)) is None:
            raise CompileError("a constant tensor must stand outside the body of an op", op)
        return graph.literal(value)
    if isinstance(mapping := setting(op, "map"), AffineMapAttr):
        return _affine(graph, mapping.data.results[0], operands, mapping.data.num_dims)
    settings = tuple(sorted(op.properties.items()))
    return graph.apply(type(op), *operands, to=scalar_of(op.results[0].type), settings=settings)


def _affine(graph: Graph, formula: AffineExpr, operands: Sequence[Expr], dims: int) -> Expr:
    if isinstance(formula, AffineDimExpr | AffineSymExpr):
        return operands[formula.position + dims * isinstance(formula, AffineSymExpr)]
    if not isinstance(formula, AffineBinaryOpExpr):
        return graph.constant(formula.eval((), ()))
    left, right = (_affine(graph, side, operands, dims) for side in (formula.lhs, formula.rhs))
    if formula.kind in (AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul):
        return (graph.plus if formula.kind is AffineBinaryOpKind.Add else graph.times)(left, right)
    rounds_up = formula.kind is AffineBinaryOpKind.CeilDiv
    quotient = graph.apply(arith.CeilDivSIOp if rounds_up else arith.FloorDivSIOp, left, right)
    return graph.minus(left, graph.times(quotient, right)) if formula.kind is AffineBinaryOpKind.Mod else quotient


def size_of(tensor: Tensor, dimension: Expr, op: Operation) -> Expr:
    if (dim := known(dimension)) is None or not 0 <= dim < len(tensor.shape):
        raise CompileError(f"{op.name} needs a constant dimension below the rank, {len(tensor.shape)}", op)
    return tensor.shape[dim]


def softmax(op: Operation, source: Tensor, dim: int) -> Tensor:
    if not is_float(source.element) or source.element not in ELEMENT_TYPES:
        raise CompileError(f"linalg.softmax works on floats, not {source.element}", op)

    def recipe(ev: Evaluator, indices: Indices) -> Expr:
        graph, before, after = ev.graph, indices[:dim], indices[dim + 1 :]
        (axis,) = ev.axes([source.shape[dim]], beside=before + after)
        along, here = (graph.widened(ev.at(source, (*before, at, *after))) for at in (axis, indices[dim]))
        largest = graph.reduce("max", axis, along)
        terms, term = (graph.apply(math.ExpOp, graph.apply(arith.SubfOp, x, largest)) for x in (along, here))
        return graph.narrowed(graph.apply(arith.DivfOp, term, graph.reduce("add", axis, terms)), source.element)

    return Tensor(source.shape, source.element, recipe, op, reduces=True)


@dataclass(frozen=True)
class _Fold:
    """A body that yields `op(its output, terms)`."""

    op: Operation
    kind: str
    terms: tuple[SSAValue, ...]


@dataclass(frozen=True)
class _Search:
    """A body that yields `select(term beats the best so far, kept, its output)`, as an argmax does."""

    term: SSAValue
    kept: SSAValue
    best: int
    """The operand that holds the best so far."""
    predicate: str
    stops_at_nan: bool
    """The best becomes NaN with the first NaN term, which nothing beats."""


class Body:
    """The scalar code in an op's region."""

    def __init__(self, op: Operation, block: Block, loops: int, read: Callable[[SSAValue], Tensor]) -> None:
        self._op, self._block, self._loops = op, block, loops
        self.assertions = [inner for inner in block.ops if inner.name == "cf.assert"]
        for inner in list(block.ops)[:-1]:
            if inner.name == "linalg.index":
                dimension_of(inner, "dim", loops)
            elif not is_arithmetic(inner) and inner.name not in (*EXTRACTS, *DIMS) and inner not in self.assertions:
                note = "a body may hold arith and math ops, linalg.index, cf.assert, and reads of elements and sizes"
                raise CompileError(f"{inner.name} is not supported in the body of {op.name}", inner, [note])
        used = (value for inner in block.ops for value in inner.operands)
        self.captured: Mapping[SSAValue, Tensor] = {value: read(value) for value in used if not self.defines(value)}

    def defines(self, value: SSAValue) -> bool:
        return value.owner is self._block or value.owner.parent is self._block

    def needs(self, roots: Sequence[SSAValue]) -> set[SSAValue]:
        needed = set(roots)
        for inner in reversed(self._block.ops):
            if needed.intersection(inner.results):
                needed.update(inner.operands)
        return needed

    def evaluate(
        self, ev: Evaluator, root: SSAValue, argument: Callable[[int], Expr], point: Mapping[int, Expr]
    ) -> Expr:
        """`argument` gives the block's argument at a position, and `point` the index of each loop."""
        needed = self.needs([root])
        values = {
            value: ev.at(tensor, ()) for value, tensor in self.captured.items() if value in needed and not tensor.shape
        }
        values |= {value: argument(value.index) for value in self._block.args if value in needed}
        for inner in self._block.ops:
            if not needed.intersection(inner.results):
                continue
            ev.graph.origin = inner if isinstance(inner.location, type(self._op.location)) else self._op
            if inner.name == "linalg.index":
                found = point[dimension_of(inner, "dim", self._loops)]
            elif inner.name in EXTRACTS:
                found = ev.extract(self.captured[inner.operands[0]], tuple(values[at] for at in inner.operands[1:]))
            elif inner.name in DIMS:
                found = size_of(self.captured[inner.operands[0]], values[inner.operands[1]], inner)
            else:
                found = arithmetic(ev.graph, inner, [values[operand] for operand in inner.operands])
            values[inner.results[0]] = found
        ev.graph.origin = self._op
        return values[root]


def generated(op: Operation, shape: Indices, read: Callable[[SSAValue], Tensor]) -> Tensor:
    """What the region of `op` yields for the indices that it takes."""
    block, element = op.regions[0].block, scalar_of(op.results[0].type)
    if tuple(block.arg_types) != (index,) * len(shape) or tuple(terminator(block).operand_types) != (element,):
        raise CompileError(f"the body of {op.name} must take {len(shape)} indices and yield one {element}", op)
    body, yielded = Body(op, block, 0, read), terminator(block).operands[0]
    if body.assertions:
        raise CompileError(f"cf.assert is not supported in the body of {op.name}", body.assertions[0])
    return Tensor(shape, element, lambda ev, indices: body.evaluate(ev, yielded, indices.__getitem__, {}), op)


class LoopNest:
    """A structured op. The loops that an output's map leaves out are reduced, whatever their iterator type says."""

    def __init__(self, op: Operation, structure: Structure, sizes: Sizes, read: Callable[[SSAValue], Tensor]) -> None:
        self._op, self._block, self._maps, self._sizes = op, structure.body, structure.maps, sizes
        self._values = (*structure.inputs, *structure.outputs)
        self._first_output = len(structure.inputs)
        self._operands = [read(value) for value in self._values]
        self._loops = self._loop_sizes()
        self.body = Body(op, self._block, len(self._loops), read)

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

    def assertions(self) -> list[tuple[Tensor, str]]:
        """Each condition in the body, at every point of the loops, and its message."""

        def holds(op: Operation) -> Tensor:
            self._check_independent(op.operands, op.operands[0])
            return Tensor(tuple(self._loops), i1, lambda ev, at: self._at(ev, op.operands[0], dict(enumerate(at))), op)

        return [(holds(op), message_of(op)) for op in self.body.assertions]

    def _check_independent(self, roots: Sequence[SSAValue], blamed: SSAValue) -> None:
        needed = self.body.needs(roots)
        if any(arg in needed and self.reduced_loops(arg.index) for arg in self._block.args[self._first_output :]):
            raise self._unsupported_fold(blamed)

    def _at(self, ev: Evaluator, value: SSAValue, point: Mapping[int, Expr]) -> Expr:
        def argument(position: int) -> Expr:
            return ev.at(self._operands[position], _indices(ev.graph, self._maps[position], point))

        return self.body.evaluate(ev, value, argument, point)

    def _yielded(self, position: int) -> SSAValue:
        return terminator(self._block).operands[position - self._first_output]

    def _result(self, position: int) -> Tensor:
        start, indexing, reduced = self._operands[position], self._maps[position], self.reduced_loops(position)
        for result, size in zip(indexing.results, start.shape, strict=True):
            whole = indexing.results.count(result) == 1 if isinstance(result, AffineDimExpr) else known(size) == 1
            if not whole:
                name = name_of(self._values[position])
                raise CompileError(f"{self._op.name} must write all of {name}, but its map is {indexing}", self._op)
        yielded = self._yielded(position)
        fold = (self._search(position) or self._fold(yielded, position)) if reduced else None
        roots = [yielded] if fold is None else fold.terms if isinstance(fold, _Fold) else (fold.term, fold.kept)
        self._check_independent(roots, yielded)
        needed = self.body.needs(roots)
        for argument, value, tensor in zip(self._block.args, self._values, self._operands, strict=False):
            if tensor.undefined and (argument in needed or (fold and argument.index == position)):
                remark(self._op, f"{name_of(value)} is read before anything has written it, so any result is right")

        def recipe(ev: Evaluator, indices: Indices) -> Expr:
            axes = ev.axes((self._loops[loop] for loop in reduced), beside=indices)
            point = dict(zip(reduced, axes, strict=True))
            for result, at in zip(indexing.results, indices, strict=True):
                if isinstance(result, AffineDimExpr):
                    point[result.position] = at
            if fold is None:
                return self._at(ev, yielded, point)
            if isinstance(fold, _Search):
                return self._found(ev, fold, point, ev.at(start, indices))
            first = None if start.undefined else ev.at(start, indices)
            return _reduction(ev.graph, fold, axes, [self._at(ev, term, point) for term in fold.terms], first)

        return Tensor(start.shape, start.element, recipe, self._op, reduces=bool(reduced))

    def _fold(self, yielded: SSAValue, position: int) -> _Fold:
        op, carried = yielded.owner, self._block.args[position]
        if not isinstance(op, Operation) or carried not in op.operands:
            raise self._unsupported_fold(yielded)
        place = list(op.operands).index(carried)
        kind = (_KINDS_ON_BOOLEANS if yielded.type == i1 else _KINDS).get(op.name)
        if kind is None or place != {"arith.subf": 0, "arith.subi": 0, "math.fma": 2}.get(op.name, place):
            raise self._unsupported_fold(yielded)
        if yielded.type not in ELEMENT_TYPES:
            raise CompileError(f"a reduction works in the types of array elements, not in {yielded.type}", op)
        return _Fold(op, kind, tuple(value for at, value in enumerate(op.operands) if at != place))

    def _search(self, position: int) -> _Search | None:
        choice, outputs = self._yielded(position).owner, self._block.args[self._first_output :]
        if not isinstance(choice, arith.SelectOp) or choice.rhs is not self._block.args[position]:
            return None
        test = choice.cond.owner
        if not isinstance(test, arith.CmpfOp | arith.CmpiOp) or test.lhs.type == i1 or test.lhs.type == index:
            return None
        names = arith.CMPF_COMPARISON_OPERATIONS if is_float(test.lhs.type) else arith.CMPI_COMPARISON_OPERATIONS
        predicate, term, other = names[test.predicate.value.data], test.lhs, test.rhs
        if term in outputs:
            predicate, term, other = predicate.translate(_SWAPPED), other, term
        best = next((output.index for output in outputs if output is other), None)
        if best is None or predicate not in _WINS or self._maps[best] != self._maps[position]:
            return None
        update = self._yielded(best).owner
        if not isinstance(update, Operation):
            return None
        selects = isinstance(update, arith.SelectOp) and tuple(update.operands) == (choice.cond, term, other)
        combines = _KINDS.get(update.name) == _WINS[predicate][0] and {*update.operands} == {term, other}
        if not (selects or combines):
            return None
        if "numf" in update.name:  # a term would replace a best that starts as NaN, without beating it
            ev, start = Evaluator(self._sizes, {}), self._operands[best]
            if not _is_a_number(ev.at(start, ev.axes(start.shape))):
                return None
        graph = self._sizes.graph
        terms = product_of(graph, (self._loops[loop] for loop in self.reduced_loops(position)))
        self._sizes.require(
            [(terms, graph.constant(2**31 - 2))], "a search must have fewer than 2^31 - 1 terms", self._op
        )
        return _Search(term, choice.lhs, best, predicate, update.name in ("arith.maximumf", "arith.minimumf"))

    def _found(self, ev: Evaluator, search: _Search, point: Mapping[int, Expr], start: Expr) -> Expr:
        """One reduction finds the best term, and another where it stands."""
        graph, loops, (kind, first_wins) = ev.graph, self.reduced_loops(search.best), _WINS[search.predicate]
        axes, sizes = tuple(point[loop] for loop in loops), [self._loops[loop] for loop in loops]
        term = graph.widened(self._at(ev, search.term, point))
        position = graph.apply(arith.IndexCastOp, ev.merge(axes, sizes), to=i32)
        comparison, equal = (arith.CmpfOp, "oeq") if is_float(term.type) else (arith.CmpiOp, "eq")

        def where(condition: Expr, end: str) -> Expr:
            return _reduced(
                graph, end, axes, graph.select(condition, position, graph.constant(identity_of(end, i32), i32))
            )

        if search.stops_at_nan:
            stop = where(graph.compare(arith.CmpfOp, "uno", term, term), "min")
            skipped = graph.constant(identity_of(kind, term.type), term.type)
            term = graph.select(graph.compare(arith.CmpiOp, "slt", position, stop), term, skipped)
        best, end = _reduced(graph, kind, axes, term), "min" if first_wins else "max"
        before = ev.at(self._operands[search.best], _indices(graph, self._maps[search.best], point))
        wins = graph.compare(comparison, search.predicate, best, graph.widened(before))
        if search.kept is search.term:
            return graph.select(wins, graph.narrowed(best, start.type), start)
        place = where(graph.compare(comparison, equal, term, best), end)
        if not is_float(term.type):  # with no terms, the identity of an integer could still win
            exists = graph.compare(arith.CmpiOp, "ne", place, graph.constant(identity_of(end, i32), i32))
            wins = graph.all_of([wins, exists])
        at = ev.split(graph.apply(arith.IndexCastOp, place, to=index), sizes)
        return graph.select(wins, self._at(ev, search.kept, {**point, **dict(zip(loops, at, strict=True))}), start)

    def _unsupported_fold(self, yielded: SSAValue) -> CompileError:
        at = yielded.owner if isinstance(yielded.owner, Operation) and self.body.defines(yielded) else self._op
        message = (
            "a reduction must combine its output, by one op, with a value that does not depend on a running result"
        )
        notes = [
            f"that op is one of {', '.join(_KINDS)}; on i1, arith.andi or arith.ori",
            "it may also select a value where a term beats a running maximum or minimum, as an argmax does",
        ]
        return CompileError(message, at, notes)


def message_of(assertion: Operation) -> str:
    message = setting(assertion, "msg")
    assert isinstance(message, StringAttr)
    return message.data


def _is_a_number(value: Expr) -> bool:
    """Whether it is a constant other than NaN."""
    return number(value) is not None and number(value) == number(value)


def _reduced(graph: Graph, kind: str, axes: Indices, value: Expr) -> Expr:
    for axis in reversed(axes):
        value = graph.reduce(kind, axis, value)
    return value


def _indices(graph: Graph, indexing: AffineMap, point: Mapping[int, Expr]) -> Indices:
    return tuple(
        point[result.position] if isinstance(result, AffineDimExpr) else graph.constant(result.eval((), ()))
        for result in indexing.results
    )


def _reduction(graph: Graph, fold: _Fold, axes: Indices, terms: Sequence[Expr], first: Expr | None) -> Expr:
    """Works in at least 32 bits, and rounds or wraps once."""
    type, name = terms[0].type, fold.op.name
    if len(terms) == 1 and fold.kind == "add" and is_op(terms[0], arith.MulfOp, arith.MuliOp):
        terms = terms[0].operands  # so that the product is made in the wide type too, as a matrix unit does
    body, *others = (graph.widened(term, unsigned=type == i1) for term in terms)
    combiner = combiner_of(fold.kind, body.type)
    if others and (moved := narrow_gemm(graph, axes[-1], body, *others)):
        total = graph.apply(arith.MulfOp, _reduced(graph, "add", axes[:-1], moved[0]), graph.constant(moved[1], f32))
    else:
        body = graph.apply(combiner_of("mul", body.type), body, *others) if others else body
        total = _reduced(graph, fold.kind, axes, body)
    if name in ("arith.subf", "arith.subi"):
        combiner, first = fold.op.__class__, first or graph.constant(0, type)
    starts_from_zero = combiner is combiner_of("add", body.type) and total is not body  # a lone term may be -0
    if first is not None and not (starts_from_zero and number(first) == 0):
        first = graph.widened(first, unsigned=type == i1)
        total = graph.apply(combiner, first, total)
    if name in ("arith.maximumf", "arith.minimumf"):
        total = _keeping_nan(graph, total, _reduced(graph, "add", axes, only_nan(graph, body)))
        if first is not None and not _is_a_number(first):
            total = _keeping_nan(graph, total, first)
    return graph.narrowed(total, type)


def only_nan(graph: Graph, value: Expr) -> Expr:
    return _keeping_nan(graph, graph.constant(0, value.type), value)


def _keeping_nan(graph: Graph, value: Expr, suspect: Expr) -> Expr:
    """`suspect` if that is NaN, else `value`. `maximumf` and `minimumf` spread the NaN that a `Reduce` skips."""
    return graph.select(graph.compare(arith.CmpfOp, "uno", suspect, suspect), suspect, value)

"""Reads a linalg function into the tensors that its arrays must hold in the end."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from xdsl.dialects.arith import CmpiOp
from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, DenseArrayBase, MemRefType, StringAttr, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects.linalg import Linalg
from tilemlir.dialects.linalg.structure import (
    dimension_of,
    rank_of,
    scalar_of,
    setting,
    softmax_dimension,
    split_operands,
    structure_of,
)
from tilemlir.dialects.tile import shape_of
from tilemlir.dialects.tile.operands import check_memref
from tilemlir.dialects.tile.signatures import SCRATCH
from tilemlir.from_linalg.constants import held_by, repeated_value
from tilemlir.from_linalg.expressions import Argument, Dim, Expr, Graph, index, is_size, known, predicate_of
from tilemlir.from_linalg.recipes import (
    DIMS,
    EXTRACTS,
    LoopNest,
    arithmetic,
    generated,
    is_arithmetic,
    message_of,
    size_of,
    softmax,
)
from tilemlir.from_linalg.slices import Span, inserted, listed, placed, sliced
from tilemlir.from_linalg.tensors import Check, Evaluator, Indices, Sizes, Tensor, collapsed, expanded, product_of
from tilemlir.ir.builder import named

_STRUCTURED = {op.name for op in Linalg.operations} - {"linalg.softmax", "linalg.index", "linalg.yield"}


@dataclass(frozen=True, eq=False)
class Output:
    array: SSAValue
    tensor: Tensor


@dataclass(frozen=True)
class _Memref:
    """A buffer, or a view of one."""

    buffer: SSAValue
    shown: Callable[[Tensor], Tensor] = lambda contents: contents
    stored: Callable[[Tensor, Tensor], Tensor] = lambda contents, tensor: tensor
    """The buffer's contents once the view holds a tensor."""


def _as_memref(type: Attribute) -> Attribute:
    return MemRefType(type.element_type, type.shape) if isinstance(type, TensorType) else type


class Reader:
    """`block` is the body of the new function: it takes tensors as memrefs, then one memref for each result,
    then one for each of `constants`, and those of `add_scratch`.
    """

    def __init__(self, function: FuncOp, graph: Graph) -> None:
        if len(function.body.blocks) != 1:
            raise CompileError(f"@{function.sym_name.data} must have a body of one block", function)
        self._graph = graph
        self.sizes, self.block = Sizes(self._graph), Block()
        self._tensors: dict[SSAValue, Tensor] = {}
        self._memrefs: dict[SSAValue, _Memref] = {}
        self._contents: dict[SSAValue, Tensor] = {}
        self._written: dict[SSAValue, Tensor] = {}
        self.constants: dict[SSAValue, Attribute] = {}
        self.inputs: dict[Tensor, list[Tensor]] = {}
        """Each tensor that an op gives, in order, with those that the op reads."""
        self._used: list[Tensor] = []
        self.assertions: list[list[tuple[Tensor, str]]] = []
        self._position = {op: number for number, op in enumerate((function, *function.body.ops))}
        for argument in function.args:
            self._take(argument, function)
        for op in function.body.ops:
            self._graph.origin, self._used = op, []
            try:
                self._read_op(op)
            except VerifyException as error:
                raise CompileError(str(error), op) from None

    def add_scratch(self, tensor: Tensor, name: str) -> SSAValue:
        self._graph.origin = tensor.origin
        type = MemRefType(tensor.element, [DYNAMIC_INDEX if (n := known(size)) is None else n for size in tensor.shape])
        array, shape = self._parameter(type, name, tensor.origin)
        for dim, (size, own) in enumerate(zip(tensor.shape, shape, strict=True)):
            if size is not own:
                message = f"dimension {dim} of {name_of(array)} must be as its {SCRATCH} says"
                self.sizes.checks.append(Check(self._graph.compare(CmpiOp, "eq", size, own), message, tensor.origin))
        self._written[array] = tensor
        return array

    @property
    def outputs(self) -> list[Output]:
        """In the order in which the function computes them."""
        outputs = [Output(array, tensor) for array, tensor in self._written.items()]
        return sorted(outputs, key=lambda output: self._position[output.tensor.origin])

    def _parameter(self, type: Attribute, name: str, op: Operation) -> tuple[SSAValue, Indices]:
        position = len(self.block.args) - (len(self.constants) if op.name == "func.return" else 0)
        parameter = named(self.block.insert_arg(_as_memref(type), position), name)
        if not isinstance(parameter.type, MemRefType):
            return parameter, ()
        try:
            check_memref(parameter)
        except VerifyException as error:
            raise CompileError(str(error), op) from None
        return parameter, tuple(
            self._graph.make(Dim, index, (), parameter, dim) if size == DYNAMIC_INDEX else self._graph.constant(size)
            for dim, size in enumerate(shape_of(parameter))
        )

    def _take(self, argument: SSAValue, origin: Operation) -> SSAValue:
        parameter, shape = self._parameter(argument.type, name_of(argument).removeprefix("%"), origin)
        element = scalar_of(parameter.type)

        def recipe(ev: Evaluator, indices: Indices) -> Expr:
            if isinstance(parameter.type, MemRefType):
                return ev.load(parameter, tensor, indices, original=True)
            return ev.graph.make(Argument, element, (), parameter)

        tensor = Tensor(shape, element, recipe, origin)
        self._define(argument, tensor, parameter)
        return parameter

    def _define(self, value: SSAValue, tensor: Tensor, buffer: SSAValue | None = None) -> None:
        self.inputs.setdefault(tensor, [] if tensor.origin.name in DIMS else self._used)
        if isinstance(value.type, MemRefType):
            self._memrefs[value] = _Memref(buffer or value)
            self._contents[buffer or value] = tensor
        else:
            self._tensors[value] = tensor

    def _read(self, value: SSAValue) -> Tensor:
        memref = self._memrefs.get(value)
        self._used.append(whole := self._contents[memref.buffer] if memref else self._tensors[value])
        return memref.shown(whole) if memref else whole

    def _write(self, memref: SSAValue, tensor: Tensor) -> None:
        buffer = self._memrefs[memref].buffer
        self._contents[buffer] = self._memrefs[memref].stored(self._contents[buffer], tensor)
        self.inputs.setdefault(tensor, self._used)
        self.inputs.setdefault(self._contents[buffer], [tensor, *self._used])
        if buffer.owner is self.block:
            self._written[buffer] = self._contents[buffer]

    def _on_host(self, value: SSAValue, op: Operation) -> Expr:
        found = Evaluator(self.sizes, {}).at(self._read(value), ())
        if not found.on_host:
            raise CompileError(f"{op.name} cannot use {name_of(value)}, which depends on the elements of an array", op)
        return found

    def _match(self, first: Indices, second: Indices, values: Sequence[SSAValue], op: Operation) -> None:
        names = [name_of(value) for value in values]
        if len(first) != len(second):
            raise CompileError(f"{names[0]} has rank {len(first)} and {names[1]} has rank {len(second)}", op)
        for dim, sizes in enumerate(zip(first, second, strict=True)):
            self.sizes.unify(*sizes, (f"dimension {dim} of {names[0]}", f"dimension {dim} of {names[1]}"), op)

    def _shape(self, type: Attribute, dynamic: Sequence[Expr], op: Operation) -> Indices:
        if not isinstance(type, TensorType | MemRefType):
            raise CompileError(f"{op.name} must give a ranked tensor or memref, not {type}", op)
        if (count := type.get_shape().count(DYNAMIC_INDEX)) != len(dynamic):
            raise CompileError(f"{type} has {count} dynamic sizes, but {op.name} gives {len(dynamic)}", op)
        given = iter(dynamic)
        return tuple(next(given) if size == DYNAMIC_INDEX else self._graph.constant(size) for size in type.get_shape())

    def _read_op(self, op: Operation) -> None:
        if op.name in _STRUCTURED:
            self._structured(op)
        elif op.name in _HANDLERS:
            _HANDLERS[op.name](self, op)
        elif is_arithmetic(op):
            self._arithmetic(op)
        else:
            name = setting(op, "op_name__")
            raise CompileError(
                f"tile-from-linalg does not support {name.data if isinstance(name, StringAttr) else op.name}",
                op,
            )

    def _give(self, op: Operation, outputs: Sequence[SSAValue], tensors: Sequence[Tensor]) -> None:
        results = iter(op.results)
        for output, tensor in zip(outputs, tensors, strict=True):
            if output in self._memrefs:
                self._write(output, tensor)
            else:
                self._define(next(results), tensor)

    def _structured(self, op: Operation) -> None:
        structure = structure_of(op)
        nest = LoopNest(op, structure, self.sizes, self._read)
        operands = (*structure.inputs, *structure.outputs)
        for position, output in list(enumerate(operands))[len(structure.inputs) :]:
            for place, other in enumerate((*operands, *nest.body.captured)):
                if place == position or not self._share_a_buffer(output, other):
                    continue
                same_element = other is output and structure.maps[place : place + 1] == (structure.maps[position],)
                if not same_element or nest.reduced_loops(position) or place >= len(structure.inputs):
                    message = f"{op.name} writes {name_of(output)} while other points of its loops use {name_of(other)}"
                    raise CompileError(f"{message}, so the result would depend on their order", op)
        self.assertions += filter(None, [nest.assertions()])
        self._give(op, structure.outputs, nest.results())

    def _share_a_buffer(self, first: SSAValue, second: SSAValue) -> bool:
        memrefs = self._memrefs
        return first in memrefs and second in memrefs and memrefs[first].buffer is memrefs[second].buffer

    def _softmax(self, op: Operation) -> None:
        dim, ((source,), outputs) = softmax_dimension(op), split_operands(op)
        self._match(self._read(source).shape, self._read(outputs[0]).shape, op.operands, op)
        self._give(op, outputs, [softmax(op, self._read(source), dim)])

    def _arithmetic(self, op: Operation) -> None:
        (result,), operands = op.results, [self._read(operand) for operand in op.operands]
        shaped = [operand for operand in op.operands if rank_of(operand.type)]
        shape = self._read(shaped[0]).shape if shaped else ()
        for other in shaped[1:]:
            self._match(shape, self._read(other).shape, (shaped[0], other), op)

        def recipe(ev: Evaluator, indices: Indices) -> Expr:
            return arithmetic(ev.graph, op, [ev.at(tensor, indices if tensor.shape else ()) for tensor in operands])

        self._define(result, Tensor(shape, scalar_of(result.type), recipe, op))

    def _constant(self, op: Operation) -> None:
        result, value = op.results[0], repeated_value(op)
        if value is None:
            self.constants[self._take(result, op)] = held_by(op)
            return
        shape, element = self._shape(result.type, (), op) if rank_of(result.type) else (), self._graph.literal(value)
        self._define(result, Tensor(shape, scalar_of(result.type), lambda ev, _: element, op))

    def _allocation(self, op: Operation) -> None:
        type, element = op.results[0].type, scalar_of(op.results[0].type)
        shape = self._shape(type, [self._on_host(size, op) for size in op.operands], op)
        self._define(op.results[0], Tensor(shape, element, lambda ev, _: ev.graph.constant(0, element), op, True))

    def _splat(self, op: Operation) -> None:
        scalar = self._read(op.operands[0])
        shape = self._shape(op.results[0].type, [self._on_host(size, op) for size in op.operands[1:]], op)
        self._define(op.results[0], Tensor(shape, scalar.element, lambda ev, _: ev.at(scalar, ()), op))

    def _dim(self, op: Operation) -> None:
        size = size_of(self._read(op.operands[0]), self._on_host(op.operands[1], op), op)
        self._define(op.results[0], Tensor((), index, lambda ev, _: size, op))

    def _extract(self, op: Operation) -> None:
        source, *indices = map(self._read, op.operands)
        if len(indices) != len(source.shape):
            raise CompileError(f"{name_of(op.operands[0])} takes {len(source.shape)} indices, not {len(indices)}", op)

        def recipe(ev: Evaluator, _: Indices) -> Expr:
            return ev.at(source, tuple(ev.at(at, ()) for at in indices))

        self._define(op.results[0], Tensor((), source.element, recipe, op))

    def _define_as(self, result: SSAValue, tensor: Tensor, op: Operation) -> None:
        """With the sizes that the type of `result` gives."""
        if not isinstance(result.type, TensorType | MemRefType) or result.type.get_num_dims() != len(tensor.shape):
            raise CompileError(f"{op.name} must keep the rank, {len(tensor.shape)}", op)
        open_sizes = [size for size, spelt in zip(tensor.shape, result.type.get_shape(), strict=True) if spelt < 0]
        self._match(tensor.shape, self._shape(result.type, open_sizes, op), (op.operands[0], result), op)
        self._define(result, tensor)

    def _cast(self, op: Operation) -> None:
        source, result = op.operands[0], op.results[0]
        self._define_as(result, self._read(source), op)
        if source in self._memrefs and result in self._memrefs:
            self._memrefs[result] = self._memrefs[source]

    def _reshape(self, op: Operation) -> None:
        source, result, before = op.operands[0], op.results[0], self._read(op.operands[0]).shape
        spelt_groups, expands = setting(op, "reassociation"), op.name.endswith("expand_shape")
        assert isinstance(spelt_groups, ArrayAttr)
        groups = [[dim.value.data for dim in group] for group in spelt_groups]
        ranks = (len(before), rank_of(result.type))[:: 1 if expands else -1]
        if len(groups) != ranks[0] or (groups and [dim for group in groups for dim in group] != list(range(ranks[1]))):
            raise CompileError(f"{op.name} must list its {ranks[1]} dimensions in order, in {ranks[0]} groups", op)
        if expands:
            after = tuple(self._sizes_in(op, "static_output_shape", iter(op.operands[1:]), ranks[1]))
            for dim, (size, group) in enumerate(zip(before, groups, strict=True)):
                labels = f"dimension {dim} of {name_of(source)}", f"the product of its parts in {name_of(result)}"
                self.sizes.unify(size, product_of(self._graph, (after[part] for part in group)), labels, op)
        else:
            after = tuple(product_of(self._graph, (before[part] for part in group)) for group in groups)
        forth, back = (expanded, collapsed) if expands else (collapsed, expanded)
        self._view(
            op,
            lambda whole: forth(whole, groups, after, op),
            lambda whole, tensor: back(tensor, groups, before, tensor.origin),
        )

    def _view(
        self, op: Operation, shown: Callable[[Tensor], Tensor], stored: Callable[[Tensor, Tensor], Tensor]
    ) -> None:
        source, result = op.operands[0], op.results[0]
        if (base := self._memrefs.get(source)) is None:
            self._define(result, shown(self._read(source)))
            return
        self._memrefs[result] = _Memref(
            base.buffer,
            lambda contents: shown(base.shown(contents)),
            lambda contents, tensor: base.stored(contents, stored(base.shown(contents), tensor)),
        )

    def _any_reshape(self, op: Operation) -> None:
        (source, sizes), graph, type = map(self._read, op.operands), self._graph, op.results[0].type
        if [*map(known, sizes.shape)] != [rank_of(type)] or scalar_of(type) != source.element:
            raise CompileError(f"{op.name} must keep the element type, and give {rank_of(type)} sizes", op)
        given = [Evaluator(self.sizes, {}).at(sizes, (graph.constant(dim),)) for dim in range(rank_of(type))]
        if not isinstance(type, TensorType) or not all(size.on_host for size in given):
            raise CompileError(f"{op.name} needs a known rank, and sizes that depend on no array's elements", op)
        open_sizes = [graph.as_index(size) for size, spelt in zip(given, type.get_shape(), strict=True) if spelt < 0]
        shape, count = self._shape(type, open_sizes, op), product_of(graph, source.shape)
        labels = (f"the number of elements of {name_of(value)}" for value in (op.operands[0], op.results[0]))
        self.sizes.unify(count, product_of(graph, shape), (next(labels), next(labels)), op)
        flat = collapsed(source, [range(len(source.shape))], (count,), op)
        self._define(op.results[0], expanded(flat, [range(len(shape))], shape, op))

    def _entries(self, op: Operation, name: str, dynamic: Iterator[SSAValue], rank: int) -> list[SSAValue | int]:
        """A list of numbers, whose gaps are filled by the next operands."""
        spelt = setting(op, name)
        numbers = [int(number) for number in spelt.get_values()] if isinstance(spelt, DenseArrayBase) else []
        entries = [next(dynamic, None) if number == DYNAMIC_INDEX else number for number in numbers]
        if len(entries) != rank or None in entries:
            raise CompileError(f"{op.name} needs {rank} entries in its {name.removeprefix('static_')}", op)
        return [entry for entry in entries if entry is not None]

    def _sizes_in(self, op: Operation, name: str, dynamic: Iterator[SSAValue], rank: int) -> list[Expr]:
        entries = self._entries(op, name, dynamic, rank)
        return [self._graph.constant(each) if isinstance(each, int) else self._on_host(each, op) for each in entries]

    def _spans(self, op: Operation, whole: SSAValue, part: SSAValue, dynamic: Iterator[SSAValue]) -> list[Span]:
        graph, shape = self._graph, self._read(whole).shape
        offsets = self._entries(op, "static_offsets", dynamic, len(shape))
        sizes, strides = (self._sizes_in(op, f"static_{name}", dynamic, len(shape)) for name in ("sizes", "strides"))
        assert isinstance(part.type, TensorType | MemRefType)
        spans, left = [], list(part.type.get_shape())
        for dim, (offset, size, stride) in enumerate(zip(offsets, sizes, strides, strict=True)):
            kept = bool(left) and (known(size) != 1 or left[0] == 1 or len(left) == len(shape) - dim)
            if (kept and known(size) is not None and left[0] not in (known(size), DYNAMIC_INDEX)) or (
                not kept and known(size) != 1
            ):
                raise CompileError(f"the sizes of {op.name} do not give {part.type}", op)
            del left[: int(kept)]
            start = graph.constant(offset) if isinstance(offset, int) else self._read(offset)
            spans.append(Span(start, size, stride, kept))
            label = f"dimension {dim} of {name_of(whole)}"
            self.sizes.require(*spans[-1].rule(Evaluator(self.sizes, {}), shape[dim], label), op)
        if left:
            raise CompileError(f"the sizes of {op.name} do not give {part.type}", op)
        return spans

    def _slice(self, op: Operation) -> None:
        spans = self._spans(op, op.operands[0], op.results[0], iter(op.operands[1:]))
        self._view(
            op, lambda whole: sliced(whole, spans, op), lambda whole, part: inserted(part, whole, spans, part.origin)
        )

    def _insert_slice(self, op: Operation) -> None:
        part, whole = op.operands[:2]
        spans = self._spans(op, whole, part, iter(op.operands[2:]))
        self._match(self._read(part).shape, tuple(span.size for span in spans if span.kept), (part, whole), op)
        self._define(op.results[0], inserted(self._read(part), self._read(whole), spans, op))

    def _concat(self, op: Operation) -> None:
        graph, parts = self._graph, [self._read(operand) for operand in op.operands]
        dim, first = dimension_of(op, "dim", len(parts[0].shape)), parts[0].shape
        *starts, end = accumulate((part.shape[dim] for part in parts), graph.plus, initial=graph.constant(0))
        whole = replace(parts[0], shape=(*first[:dim], end, *first[dim + 1 :]), undefined=True, reduces=False)
        for operand, part, start in zip(op.operands, parts, starts, strict=True):
            self._match((*first[:dim], part.shape[dim], *first[dim + 1 :]), part.shape, (op.operands[0], operand), op)
            whole = placed(
                graph, part, whole, [start if at == dim else graph.constant(0) for at in range(len(first))], op
            )
        self._define_as(op.results[0], whole, op)

    def _pad(self, op: Operation) -> None:
        graph, source, dynamic = self._graph, self._read(op.operands[0]), iter(op.operands[1:])
        low, high = (self._sizes_in(op, name, dynamic, len(source.shape)) for name in ("static_low", "static_high"))
        shape = tuple(graph.plus(graph.plus(size, a), b) for size, a, b in zip(source.shape, low, high, strict=True))
        self._define_as(op.results[0], placed(graph, source, generated(op, shape, self._read), low, op), op)

    def _from_elements(self, op: Operation) -> None:
        shape = self._shape(op.results[0].type, (), op)
        if not op.operands or known(product_of(self._graph, shape)) != len(op.operands):
            raise CompileError(f"{op.name} needs a value for each element, and at least one", op)
        self._define(op.results[0], listed([self._read(operand) for operand in op.operands], shape, op))

    def _copy(self, op: Operation) -> None:
        source, dest = op.operands
        tensor = self._read(source)
        self._match(tensor.shape, self._read(dest).shape, op.operands, op)
        self._give(op, [dest], [tensor])

    def _assert(self, op: Operation) -> None:
        condition = self._on_host(op.operands[0], op)
        self.sizes.checks.append(Check(condition, message_of(op), op))
        if predicate_of(condition) == "eq" and all(map(is_size, condition.operands)):
            self.sizes.note_equal(*map(self._graph.as_index, condition.operands))

    def _return(self, op: Operation) -> None:
        for number, value in enumerate(op.operands):
            if not isinstance(value.type, TensorType | MemRefType):
                raise CompileError(f"a function may return ranked tensors and memrefs, but not {value.type}", op)
            tensor = self._read(value)
            array, shape = self._parameter(value.type, "result" if len(op.operands) == 1 else f"result{number}", op)
            self._match(tensor.shape, shape, (value, array), op)
            self._written[array] = tensor


_HANDLERS: dict[str, Callable[[Reader, Operation], None]] = {
    "linalg.softmax": Reader._softmax,
    **dict.fromkeys(("tensor.empty", "memref.alloc", "memref.alloca"), Reader._allocation),
    **dict.fromkeys(("arith.constant", "ml_program.global_load_const"), Reader._constant),
    **dict.fromkeys(("tensor.extract_slice", "memref.subview"), Reader._slice),
    "tensor.insert_slice": Reader._insert_slice,
    "tensor.concat": Reader._concat,
    "tensor.pad": Reader._pad,
    "tensor.reshape": Reader._any_reshape,
    "tensor.from_elements": Reader._from_elements,
    "tensor.splat": Reader._splat,
    **dict.fromkeys(DIMS, Reader._dim),
    **dict.fromkeys(EXTRACTS, Reader._extract),
    **dict.fromkeys(("tensor.cast", "memref.cast", "bufferization.to_tensor"), Reader._cast),
    **dict.fromkeys(("tensor.expand_shape", "tensor.collapse_shape"), Reader._reshape),
    **dict.fromkeys(("memref.expand_shape", "memref.collapse_shape"), Reader._reshape),
    **dict.fromkeys(("memref.copy", "bufferization.materialize_in_destination"), Reader._copy),
    "memref.dealloc": lambda reader, op: None,
    "cf.assert": Reader._assert,
    "func.return": Reader._return,
}

"""Reads a linalg function into the tensors that its arrays must hold in the end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, DenseArrayBase, MemRefType, StringAttr, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects.linalg import Linalg
from tilemlir.dialects.linalg.structure import (
    rank_of,
    scalar_of,
    setting,
    softmax_dimension,
    split_operands,
    structure_of,
)
from tilemlir.dialects.tile import shape_of
from tilemlir.dialects.tile.operands import check_memref
from tilemlir.from_linalg.expressions import Argument, Dim, Expr, Graph, Load, index, known
from tilemlir.from_linalg.recipes import EXTRACTS, LoopNest, arithmetic, constant_of, is_arithmetic, softmax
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
    stored: Callable[[Tensor], Tensor] = lambda tensor: tensor


def _as_memref(type: Attribute) -> Attribute:
    return MemRefType(type.element_type, type.shape) if isinstance(type, TensorType) else type


class Reader:
    """`block` is the body of the new function: it takes tensors as memrefs, then one memref for each result."""

    def __init__(self, function: FuncOp) -> None:
        if len(function.body.blocks) != 1:
            raise CompileError(f"@{function.sym_name.data} must have a body of one block", function)
        self._graph = Graph(function)
        self.sizes, self.block = Sizes(self._graph), Block()
        self._tensors: dict[SSAValue, Tensor] = {}
        self._memrefs: dict[SSAValue, _Memref] = {}
        self._contents: dict[SSAValue, Tensor] = {}
        self._written: dict[SSAValue, Tensor] = {}
        self._position = {op: number for number, op in enumerate((function, *function.body.ops))}
        for argument in function.args:
            self._take(argument, function)
        for op in function.body.ops:
            self._graph.origin = op
            try:
                self._read_op(op)
            except VerifyException as error:
                raise CompileError(str(error), op) from None

    @property
    def outputs(self) -> list[Output]:
        """In the order in which the function computes them."""
        outputs = [Output(array, tensor) for array, tensor in self._written.items()]
        return sorted(outputs, key=lambda output: self._position[output.tensor.origin])

    def _parameter(self, type: Attribute, name: str, op: Operation) -> tuple[SSAValue, Indices]:
        parameter = named(self.block.insert_arg(_as_memref(type), len(self.block.args)), name)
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

    def _take(self, argument: SSAValue, function: FuncOp) -> None:
        parameter, shape = self._parameter(argument.type, name_of(argument)[1:], function)
        element = scalar_of(parameter.type)

        def recipe(ev: Evaluator, indices: Indices) -> Expr:
            if isinstance(parameter.type, MemRefType):
                return ev.graph.make(Load, element, indices, parameter, True)
            return ev.graph.make(Argument, element, (), parameter)

        self._define(argument, Tensor(shape, element, recipe, function), parameter)

    def _define(self, value: SSAValue, tensor: Tensor, buffer: SSAValue | None = None) -> None:
        if isinstance(value.type, MemRefType):
            self._memrefs[value] = _Memref(buffer or value)
            self._contents[buffer or value] = tensor
        else:
            self._tensors[value] = tensor

    def _read(self, value: SSAValue) -> Tensor:
        if value in self._memrefs:
            return self._memrefs[value].shown(self._contents[self._memrefs[value].buffer])
        return self._tensors[value]

    def _write(self, memref: SSAValue, tensor: Tensor) -> None:
        buffer = self._memrefs[memref].buffer
        self._contents[buffer] = self._memrefs[memref].stored(tensor)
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
        elif is_arithmetic(op):
            self._arithmetic(op)
        elif op.name in _HANDLERS:
            _HANDLERS[op.name](self, op)
        else:
            name = setting(op, "op_name__")
            raise CompileError(
                f"tile-from-linalg does not support {name.data if isinstance(name, StringAttr) else op.name}",
                op,
                [f"beside linalg's structured ops, arith and math, it takes {', '.join(_HANDLERS)}"],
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
            for place, other in enumerate((*operands, *nest.captured)):
                if place == position or not self._share_a_buffer(output, other):
                    continue
                same_element = other is output and structure.maps[place : place + 1] == (structure.maps[position],)
                if not same_element or nest.reduced_loops(position) or place >= len(structure.inputs):
                    message = f"{op.name} writes {name_of(output)} while other points of its loops use {name_of(other)}"
                    raise CompileError(f"{message}, so the result would depend on their order", op)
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
        if op.name == "arith.constant":
            constant_of(op)
            shape = self._shape(result.type, (), op) if rank_of(result.type) else ()
        for other in shaped[1:]:
            self._match(shape, self._read(other).shape, (shaped[0], other), op)

        def recipe(ev: Evaluator, indices: Indices) -> Expr:
            return arithmetic(ev.graph, op, [ev.at(tensor, indices if tensor.shape else ()) for tensor in operands])

        self._define(result, Tensor(shape, scalar_of(result.type), recipe, op))

    def _allocation(self, op: Operation) -> None:
        type, element = op.results[0].type, scalar_of(op.results[0].type)
        shape = self._shape(type, [self._on_host(size, op) for size in op.operands], op)
        self._define(op.results[0], Tensor(shape, element, lambda ev, _: ev.graph.constant(0, element), op, True))

    def _splat(self, op: Operation) -> None:
        scalar = self._read(op.operands[0])
        shape = self._shape(op.results[0].type, [self._on_host(size, op) for size in op.operands[1:]], op)
        self._define(op.results[0], Tensor(shape, scalar.element, lambda ev, _: ev.at(scalar, ()), op))

    def _dim(self, op: Operation) -> None:
        shape, dim = self._read(op.operands[0]).shape, known(self._on_host(op.operands[1], op))
        if dim is None or not 0 <= dim < len(shape):
            raise CompileError(f"{op.name} needs a constant dimension below the rank, {len(shape)}", op)
        self._define(op.results[0], Tensor((), index, lambda ev, _: shape[dim], op))

    def _extract(self, op: Operation) -> None:
        source, *indices = map(self._read, op.operands)
        if len(indices) != len(source.shape):
            raise CompileError(f"{name_of(op.operands[0])} takes {len(source.shape)} indices, not {len(indices)}", op)

        def recipe(ev: Evaluator, _: Indices) -> Expr:
            return ev.at(source, tuple(ev.at(at, ()) for at in indices))

        self._define(op.results[0], Tensor((), source.element, recipe, op))

    def _cast(self, op: Operation) -> None:
        source, result, tensor = op.operands[0], op.results[0], self._read(op.operands[0])
        if not isinstance(result.type, TensorType | MemRefType) or result.type.get_num_dims() != len(tensor.shape):
            raise CompileError(f"{op.name} must keep the rank, {len(tensor.shape)}", op)
        open_sizes = [size for size, spelt in zip(tensor.shape, result.type.get_shape(), strict=True) if spelt < 0]
        self._match(tensor.shape, self._shape(result.type, open_sizes, op), (source, result), op)
        if source in self._memrefs and isinstance(result.type, MemRefType):
            self._memrefs[result] = self._memrefs[source]
        else:
            self._define(result, tensor)

    def _reshape(self, op: Operation) -> None:
        source, result, before = op.operands[0], op.results[0], self._read(op.operands[0]).shape
        listed, expands = setting(op, "reassociation"), op.name.endswith("expand_shape")
        assert isinstance(listed, ArrayAttr)
        groups = [[dim.value.data for dim in group] for group in listed]
        ranks = (len(before), rank_of(result.type))[:: 1 if expands else -1]
        if len(groups) != ranks[0] or (groups and [dim for group in groups for dim in group] != list(range(ranks[1]))):
            raise CompileError(f"{op.name} must list its {ranks[1]} dimensions in order, in {ranks[0]} groups", op)
        if expands:
            spelt, given = setting(op, "static_output_shape"), iter(op.operands[1:])
            assert isinstance(spelt, DenseArrayBase)
            after = tuple(
                self._on_host(next(given), op) if size < 0 else self._graph.constant(size)
                for size in spelt.get_values()
            )
            for dim, (size, group) in enumerate(zip(before, groups, strict=True)):
                labels = f"dimension {dim} of {name_of(source)}", f"the product of its parts in {name_of(result)}"
                self.sizes.unify(size, product_of(self._graph, (after[part] for part in group)), labels, op)
        else:
            after = tuple(product_of(self._graph, (before[part] for part in group)) for group in groups)
        forth, back = (expanded, collapsed) if expands else (collapsed, expanded)
        if source not in self._memrefs:
            self._define(result, forth(self._read(source), groups, after, op))
            return
        base = self._memrefs[source]
        self._memrefs[result] = _Memref(
            base.buffer,
            lambda contents: forth(base.shown(contents), groups, after, op),
            lambda tensor: base.stored(back(tensor, groups, before, tensor.origin)),
        )

    def _copy(self, op: Operation) -> None:
        source, dest = op.operands
        tensor = self._read(source)
        self._match(tensor.shape, self._read(dest).shape, op.operands, op)
        self._give(op, [dest], [tensor])

    def _assert(self, op: Operation) -> None:
        message = setting(op, "msg")
        assert isinstance(message, StringAttr)
        self.sizes.checks.append(Check(self._on_host(op.operands[0], op), message.data, op))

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
    "tensor.splat": Reader._splat,
    **dict.fromkeys(("tensor.dim", "memref.dim"), Reader._dim),
    **dict.fromkeys(EXTRACTS, Reader._extract),
    **dict.fromkeys(("tensor.cast", "memref.cast", "bufferization.to_tensor"), Reader._cast),
    **dict.fromkeys(("tensor.expand_shape", "tensor.collapse_shape"), Reader._reshape),
    **dict.fromkeys(("memref.expand_shape", "memref.collapse_shape"), Reader._reshape),
    **dict.fromkeys(("memref.copy", "bufferization.materialize_in_destination"), Reader._copy),
    "memref.dealloc": lambda reader, op: None,
    "cf.assert": Reader._assert,
    "func.return": Reader._return,
}

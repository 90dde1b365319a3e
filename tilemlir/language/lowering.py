"""Writes a traced function in the tile dialect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects import cf, func, memref, scf
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    MemRefType,
    ModuleOp,
    NoneAttr,
    StridedLayoutAttr,
    StringAttr,
    UnknownLoc,
    i64,
)
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from tilemlir.builder import named
from tilemlir.diagnostics import CompileError, remark
from tilemlir.dialects import tile
from tilemlir.dialects.tile.clusters import ClusterBarrierOp
from tilemlir.dialects.tile.language import check_module
from tilemlir.language import dtypes, statements
from tilemlir.language.buffers import Memory, Variable
from tilemlir.language.expressions import Constant, Expr, Size, Symbol, binary, convert
from tilemlir.language.halves import doubled_axes, whole_shape
from tilemlir.language.loops import in_turn
from tilemlir.language.places import Place
from tilemlir.language.polynomials import solve
from tilemlir.language.scalar_lowering import INDEX, ScalarLowering, ir_name, ir_type
from tilemlir.language.statements import Statement, View, walk
from tilemlir.transforms.cleanup import clean
from tilemlir.verification import verify

Parameter = Memory | Symbol


def lower(name: str, parameters: Sequence[Parameter], body: Sequence[Statement], at: Place) -> ModuleOp:
    """A verified module with one function."""
    entry = Block(arg_types=[_parameter_type(parameter) for parameter in parameters])
    lowering = _Lowering(entry, body)
    lowering.at = at
    lowering.bind(parameters)
    lowering.run(body)
    lowering.add(func.ReturnOp())
    function = func.FuncOp(name, (entry.arg_types, ()), Region(entry))
    module = ModuleOp([function])
    function.location = module.location = at or UnknownLoc()
    clean(module)
    verify(module)
    check_module(module)
    return module


def _in_words(shape: Sequence[Any], memory: Memory) -> list[Any]:
    return [*shape[:-1], shape[-1] * memory.words]


def _parameter_type(parameter: Parameter) -> Attribute:
    if isinstance(parameter, Symbol):
        return ir_type(parameter.dtype)
    shape = [size if isinstance(size, int) else DYNAMIC_INDEX for size in _in_words(parameter.shape, parameter)]
    strides = [step if isinstance(step, int) else None for step in parameter.given_strides or ()]
    strides[-1:] = [1] * bool(strides)
    return MemRefType(ir_type(parameter.stored), shape, StridedLayoutAttr(strides) if strides else NoneAttr())


def _assigned(body: Sequence[Statement]) -> list[Variable]:
    found = {id(each.variable): each.variable for each in walk(body) if isinstance(each, statements.Assign)}
    return list(found.values())


class _Lowering(ScalarLowering):
    def __init__(self, entry: Block, body: Sequence[Statement]) -> None:
        super().__init__(entry)
        self._doubled = doubled_axes(body)

    def bind(self, parameters: Sequence[Parameter]) -> None:
        """Gives each size its value, and asserts that dimensions which share a size agree."""
        dimensions: list[tuple[Memory, int, Expr, Symbol]] = []
        for parameter, argument in zip(parameters, self.block.args, strict=True):
            named(argument, ir_name(parameter.name))
            if isinstance(parameter, Symbol):
                self.values[self.key(parameter)] = self.natural(argument, parameter.dtype, varies=False)
                continue
            self.memories[parameter] = argument
            for dim, size in enumerate(parameter.shape):
                if isinstance(size, Expr):
                    actual = Symbol(None, dtypes.int32)
                    found: SSAValue = self.add(memref.DimOp(argument, self.constant(dim, INDEX))).results[0]
                    if parameter.words > 1 and dim == len(parameter.shape) - 1:
                        found = self.emit("arith.divsi", found, self.constant(parameter.words, INDEX))
                    self.values[self.key(actual)], actual.low = found, 0
                    dimensions.append((parameter, dim, size, actual))
        origins: dict[object, str] = {}
        for tensor, dim, size, actual in sorted(dimensions, key=lambda each: not isinstance(each[2], Size)):
            self.at, place = tensor.at, f"dimension {dim} of {tensor.name}"
            sizes = [part for part in size.walk() if isinstance(part, Size)]
            unknown = [part for part in sizes if part.name not in self.values]
            if unknown and (solved := solve(size, unknown[0], actual)) is not None:
                self.values[unknown[0].name] = named(self.index(solved), ir_name(unknown[0].name))
                origins[unknown[0].name] = place
                if size is unknown[0]:
                    continue
            known = {f"{part.name} is from {origins[part.name]}": 0 for part in sizes if part.name in origins}
            message = f"{place} must be {size!r}" + "".join(f"; {origin}" for origin in known)
            self.add(cf.AssertOp(self.value(binary("eq", actual, size)), message))
        self._dimensions = dimensions  # the symbols are known by their ids, so they must stay alive

    def run(self, body: Sequence[Statement]) -> None:
        for statement in body:
            self.at = statement.at
            getattr(self, f"_{type(statement).__name__.lower()}")(statement)

    def _let(self, let: statements.Let) -> None:
        value = self.values[self.key(let.name)] = self.value(let.value)
        if value.name_hint is None and value.owner is self.block.last_op:
            named(value, ir_name(let.name.name))

    def _assign(self, assign: statements.Assign) -> None:
        self.values[self.key(assign.variable)] = self.typed(assign.value)

    def _store(self, store: statements.Store) -> None:
        memory, value = store.memory, store.value
        if store.add and memory.is_tile:  # its points were put in turn
            value = convert(memory.load(store.indices) + value, memory.dtype)
        for word, indices in zip(self.words(value, memory), self.addresses(memory, store.indices), strict=True):
            self.add(tile.StoreOp(word, self.memories[memory], indices, add=store.add and not memory.is_tile))

    def _allocate(self, allocate: statements.Allocate) -> None:
        made = allocate.tile
        try:
            type = tile.BufType(_in_words(whole_shape(made), made), ir_type(made.stored), made.space)
        except VerifyException as error:
            raise CompileError(str(error), self.at) from None
        self.memories[made] = named(self.add(tile.AllocOp(type)).result, ir_name(made.name))

    def _view(self, view: View) -> SSAValue:
        whole = self.memories[view.tile]
        if not view.starts:
            return whole
        type = tile.BufType(view.shape, ir_type(view.tile.stored), view.tile.space)
        part = self.add(tile.SliceOp(whole, [self.index(start) for start in view.starts], type)).result
        return named(part, whole.name_hint and f"{whole.name_hint}_part")

    def _transfer(self, copy: statements.Transfer) -> None:
        view, tensor, rank = self._view(copy.view), self.memories[copy.tensor], len(copy.offsets)
        offsets, limits = [self.index(each) for each in copy.offsets], [self.index(each) for each in copy.limits]
        dims = None if copy.dims == tuple(range(rank - len(copy.dims), rank)) else copy.dims
        pad: Any = None
        if copy.pad is not None:
            kind = copy.view.tile.stored
            type: Any = ir_type(kind)
            pad = (FloatAttr if dtypes.is_float(kind) else IntegerAttr)(Constant(copy.pad, kind).value, type)
        ends = (tensor, view) if copy.loads else (view, tensor)
        op = self.add(tile.CopyOp(*ends, offsets, limits, dims=dims, pad=pad, add=copy.add))
        if copy.cache:
            op.attributes["cache"] = StringAttr(copy.cache)

    def _move(self, move: statements.Move) -> None:
        rank = [] if move.peer is None else [self.index(move.peer)]
        op = self.add(tile.CopyOp(self._view(move.source), self._view(move.dest), rank))
        if rank:
            op.attributes["peer"] = StringAttr("dest")

    def _clusterbarrier(self, barrier: statements.ClusterBarrier) -> None:
        self.add(ClusterBarrierOp.create())

    def _fill(self, fill: statements.Fill) -> None:
        self.add(tile.FillOp(self.words(fill.value, fill.dest.tile)[0], self._view(fill.dest)))

    def _gemm(self, gemm: statements.Gemm) -> None:
        a, b, c = self._view(gemm.a), self._view(gemm.b), self._view(gemm.c)
        clear = None if gemm.clear is None else self.value(gemm.clear)
        tf32 = dtypes.tfloat32 in (gemm.a.tile.dtype, gemm.b.tile.dtype)
        self.add(tile.GemmOp(a, b, c, clear, transpose_a=gemm.transpose_a, transpose_b=gemm.transpose_b, tf32=tf32))

    def _reduce(self, reduce: statements.Reduce) -> None:
        self.add(tile.ReduceOp(reduce.kind, self._view(reduce.source), self._view(reduce.dest), reduce.axis))

    def _assert(self, check: statements.Assert) -> None:
        self.add(cf.AssertOp(self.value(check.condition), check.message))

    def _carried(self, body: Sequence[Statement]) -> list[Variable]:
        """The variables from outside that `body` assigns to."""
        own = {id(each.variable) for each in walk(body) if isinstance(each, statements.Assign) and each.declares}
        return [variable for variable in _assigned(body) if id(variable) not in own]

    def _set(self, variables: Sequence[Variable], values: Sequence[SSAValue | None]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.values[self.key(variable)] = value

    def _get(self, variables: Sequence[Variable]) -> list[Any]:
        return [self.values[self.key(variable)] for variable in variables]

    def _name(self, symbols: Sequence[Symbol], values: Sequence[SSAValue]) -> None:
        for symbol, value in zip(symbols, values, strict=True):
            self.values[self.key(symbol)] = named(value, ir_name(symbol.name))

    def _if(self, branch: statements.If) -> None:
        condition, variables = self.value(branch.condition), self._carried([branch])
        before, arms, ends = self._get(variables), [Block(), Block()], []
        for arm, body in zip(arms, branch.blocks(), strict=True):
            self._set(variables, before)
            with self.inside(arm):
                self.run(body)
            ends.append(self._get(variables))
        kept = [at for at in range(len(variables)) if ends[0][at] is not None and ends[1][at] is not None]
        for arm, end in zip(arms, ends, strict=True):
            with self.inside(arm):
                self.add(scf.YieldOp(*(end[at] for at in kept)))
        otherwise = Region(arms[1]) if kept or branch.otherwise else Region()
        op = self.add(scf.IfOp(condition, [ends[0][at].type for at in kept], Region(arms[0]), otherwise))
        self._set(variables, [None] * len(variables))
        self._name([variables[at] for at in kept], op.results)

    def _for(self, loop: statements.For) -> None:
        bounds, variables = (
            [self.index(bound) for bound in (loop.start, loop.stop, loop.step)],
            self._carried(loop.body),
        )
        lost = _assigned([each for each in walk(loop.body) if isinstance(each, statements.Parallel)])
        self._set(lost, [None] * len(lost))
        carried = [variable for variable in variables if self.values[self.key(variable)] is not None]
        starts = self._get(carried)
        body = Block(arg_types=[INDEX, *(start.type for start in starts)])
        self._name([*loop.indices, *carried], body.args)
        with self.inside(body):
            self.run(loop.body)
            self.add(scf.YieldOp(*self._get(carried)))
        op = self.add(scf.ForOp(bounds[0], bounds[1], bounds[2], starts, body))
        if loop.stages is not None:
            op.attributes[tile.STAGES_HINT] = IntegerAttr(loop.stages, i64)
        self._set(variables, [None] * len(variables))
        self._name(carried, op.results)

    def _parallel(self, loop: statements.Parallel) -> None:
        for each in walk(loop.body):
            if isinstance(each, statements.Store) and each.add and each.memory.is_tile:
                remark(each.at, f"the points run one after another, since they add to the tile {each.memory.name}")
                self.run([in_turn(loop)])
                return
        axis, variables = self._doubled.get(loop), _assigned(loop.body)
        body = Block(arg_types=[INDEX] * len(loop.extents))
        self._name(loop.indices, body.args)
        self._set(variables, [None] * len(variables))
        self.private = set(map(self.key, variables))
        with self.inside(body):
            if axis is not None:
                key, half = self.key(loop.indices[axis]), self.constant(loop.extents[axis], INDEX)
                self.joined_indices[key] = body.args[axis]
                self.values[key] = self.emit("arith.remsi", body.args[axis], half)
            self.run(loop.body)
            self.add(tile.YieldOp())
        self._set(variables, [None] * len(variables))
        self.private = set()
        op = self.add(tile.ParallelOp([size * (1 + (at == axis)) for at, size in enumerate(loop.extents)], body))
        if loop.vector:
            op.attributes["vector"] = StringAttr(loop.vector)

    def _launch(self, launch: statements.Launch) -> None:
        if outer := self._carried(launch.body):
            raise CompileError(f"'{outer[0]!r}' is assigned inside T.Kernel, so it must be allocated there", self.at)
        grid, body = [self.index(size) for size in launch.grid], Block(arg_types=[INDEX] * len(launch.grid))
        self._name(launch.indices, body.args)
        with self.inside(body):
            self.run(launch.body)
            self.add(tile.YieldOp())
        op = self.add(tile.LaunchOp(grid, body))
        if launch.cluster_dims:
            op.attributes["cluster_dims"] = DenseArrayBase.from_list(i64, list(launch.cluster_dims))
        if launch.threads is not None:
            op.attributes["threads"] = IntegerAttr(launch.threads, i64)

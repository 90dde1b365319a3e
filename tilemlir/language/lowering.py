"""Writes a traced function in the tile dialect."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from xdsl.dialects import builtin, cf, func, memref, scf
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from tilemlir.analysis.accesses import accesses
from tilemlir.diagnostics import CompileError
from tilemlir.dialects import tile
from tilemlir.dialects.nvgpu_ext import ASYNC
from tilemlir.dialects.tile.clusters import ClusterBarrierOp
from tilemlir.dialects.tile.effects import AtomicOp, MemoryFenceOp
from tilemlir.dialects.tile.language import check_module
from tilemlir.dialects.tile.signatures import UNSIGNED
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import named
from tilemlir.ir.fast_math import allow_approximations
from tilemlir.ir.verification import verify
from tilemlir.language import dtypes, statements
from tilemlir.language.buffers import Memory
from tilemlir.language.expressions import Apply, Constant, Expr, Size, Symbol, convert
from tilemlir.language.halves import doubled_axes, whole_shape
from tilemlir.language.loops import has_effects
from tilemlir.language.places import Place
from tilemlir.language.polynomials import solve
from tilemlir.language.scalar_lowering import attribute, ir_type
from tilemlir.language.statements import View, inputs_of, used_values
from tilemlir.language.thread_lowering import ThreadLowering
from tilemlir.language.tracing import Node
from tilemlir.transforms.cleanup import clean

Parameter = Memory | Symbol
_MOST_NESTING = 40


def lower(name: str, parameters: list[Parameter], body: Sequence[Node], at: Place, fast_math: bool) -> builtin.ModuleOp:
    """A verified module with one function. Any scratch tensors that it needs are added to `parameters`."""
    entry = Block(arg_types=[_parameter_type(parameter) for parameter in parameters])
    lowering = _Lowering(entry, body)
    lowering.at = at
    lowering.bind(parameters)
    # Arithmetic on sizes is left to the launch that uses it, where the compiler's analyses can follow it.
    lowering.run([node for node in body if not isinstance(node, Apply) or node.is_pinned])
    lowering.add(func.ReturnOp())
    parameters += lowering.scratch
    function = func.FuncOp(name, (entry.arg_types, ()), Region(entry))
    if any(unsigned := [isinstance(each, Symbol) and each.dtype.startswith("uint") for each in parameters]):
        function.arg_attrs = builtin.ArrayAttr(
            builtin.DictionaryAttr({UNSIGNED: builtin.UnitAttr()} if each else {}) for each in unsigned
        )
    module = builtin.ModuleOp([function])
    function.location = module.location = at or builtin.UnknownLoc()
    if fast_math:
        allow_approximations(module)
    clean(module)
    verify(module)
    check_module(module)
    return module


def _parameter_type(parameter: Parameter) -> Attribute:
    if isinstance(parameter, Symbol):
        return ir_type(parameter.dtype)
    shape = [size if isinstance(size, int) else builtin.DYNAMIC_INDEX for size in parameter.shape]
    strides = [step if isinstance(step, int) else None for step in parameter.given_strides or ()]
    strides[-1:] = [1] * bool(strides)
    return builtin.MemRefType(
        parameter.dtype.record.type, shape, builtin.StridedLayoutAttr(strides) if strides else builtin.NoneAttr()
    )


def sizes_in(value: Expr) -> list[Size]:
    return [part for part in used_values([value]).values() if isinstance(part, Size)]


class _Lowering(ThreadLowering):
    def __init__(self, entry: Block, body: Sequence[Node]) -> None:
        super().__init__(entry)
        self._used = used_values(inputs_of(body))
        self._doubled = doubled_axes(body, self._used)
        self._depth = 0

    def bind(self, parameters: Sequence[Parameter]) -> None:
        """Gives each size its value, and asserts that dimensions which share a size agree."""
        dimensions: list[tuple[Memory, int, Expr, Expr]] = []
        for parameter, argument in zip(parameters, self.block.args, strict=True):
            named(argument, parameter.name)
            if isinstance(parameter, Symbol):
                self.values[id(parameter)] = argument
                continue
            self.memories[parameter] = argument
            for dim, size in enumerate(parameter.declared.shape):
                if isinstance(size, Expr):
                    held, position = Symbol(None, dtypes.index), self.constant(dim, dtypes.index)
                    self.values[id(held)], held.low = self.add(memref.DimOp(argument, position)).results[0], 0
                    dimensions.append((parameter, dim, size, held * parameter.elements_per_entry(dim)))
        origins: dict[object, str] = {}
        self._made: list[Any] = [dimensions]  # values are known by their ids, so they must stay alive
        for tensor, dim, size, actual in sorted(dimensions, key=lambda each: not isinstance(each[2], Size)):
            self.at, place, sizes = tensor.at, f"dimension {dim} of {tensor.name}", sizes_in(size)
            unknown = [part for part in sizes if part.name not in self.values]
            if unknown and (solved := solve(size, unknown[0], actual)) is not None:
                self._made.append(solved)
                self.values[unknown[0].name] = named(self.value(solved), unknown[0].name)
                origins[unknown[0].name] = place
                if size is unknown[0]:
                    continue
            known = {f"{part.name} is from {origins[part.name]}": 0 for part in sizes if part.name in origins}
            message = f"{place} must be {size!r}" + "".join(f"; {origin}" for origin in known)
            agrees = self.emit("arith.cmpi", self.value(actual), self.value(size), "eq")
            self.add(cf.AssertOp(agrees, message))

    def run(self, body: Sequence[Node]) -> None:
        for node in body:
            self.at = node.at
            if not isinstance(node, Expr):
                getattr(self, f"_{type(node).__name__.lower()}")(node)
            elif id(node) in self._used:
                self.value(node)

    def _region(
        self, arguments: Sequence[Symbol], body: Sequence[Node], end: Callable[[], Operation], start: Any = None
    ) -> Block:
        if self._depth >= _MOST_NESTING:
            raise CompileError(f"loops and branches nest at most {_MOST_NESTING} deep", self.at)
        block = Block(arg_types=[ir_type(argument.dtype) for argument in arguments])
        self._depth += 1
        with self.inside(block):
            self._name(arguments, block.args)
            if start is not None:
                start(block.args)
            self.run(body)
            self.add(end())
        self._depth -= 1
        return block

    def _name(self, symbols: Sequence[Symbol], values: Sequence[SSAValue]) -> None:
        for symbol, value in zip(symbols, values, strict=True):
            self.values[id(symbol)] = named(value, symbol.name)

    def _all(self, values: Iterable[Expr]) -> list[SSAValue]:
        return [self.value(value) for value in values]

    def _stored(self, value: Expr, memory: Memory) -> SSAValue:
        if isinstance(value, Constant):
            return self.value(convert(value, memory.stored))
        return self.converted(self.value(value), memory.dtype, memory.stored)

    def _store(self, store: statements.Store) -> None:
        memory, value = store.memory, self._stored(store.value, store.memory)
        address = self.address(memory, store.indices)
        self.add(tile.StoreOp(value, self.memories[memory], address, add=store.add and not memory.is_tile))

    def _effect(self, effect: statements.Effect) -> None:
        memory, kinds = effect.memory, [result.dtype for result in effect.results]
        if effect.op is not AtomicOp:
            operands = [self.value(each) if isinstance(each, Expr) else self.memories[each] for each in effect.values]
            stored = kinds
        else:
            indices, values = effect.values[: len(memory.shape)], effect.values[len(memory.shape) :]
            operands, stored = [self.memories[memory], *self.address(memory, indices)], [memory.stored] * len(kinds)
            operands += [self._stored(value, memory) for value in values]
        op = self.add(effect.op(*operands, result=next(map(ir_type, stored), None), **effect.settings))
        self._name(effect.results, [self.converted(*each) for each in zip(op.results, stored, kinds, strict=True)])

    def _allocate(self, allocate: statements.Allocate) -> None:
        made = allocate.tile
        try:
            type = tile.BufType(whole_shape(made), made.stored.record.type, made.space)
        except VerifyException as error:
            raise CompileError(str(error), self.at) from None
        self.memories[made] = named(self.add(tile.AllocOp(type)).result, made.name)
        self.note_tile(made)

    def _view(self, view: View) -> SSAValue:
        whole = self.memories[view.tile]
        if not view.starts:
            return whole
        type = tile.BufType(view.shape, view.tile.stored.record.type, view.tile.space)
        part = self.add(tile.SliceOp(whole, self._all(view.starts), type)).result
        return named(part, whole.name_hint and f"{whole.name_hint}_part")

    def _transfer(self, copy: statements.Transfer) -> None:
        view, tensor, rank = self._view(copy.view), self.memories[copy.tensor], len(copy.offsets)
        dims = None if copy.dims == tuple(range(rank - len(copy.dims), rank)) else copy.dims
        pad = None if copy.pad is None else attribute(copy.pad.value, copy.view.tile.stored)
        source, dest = (tensor, view) if copy.loads else (view, tensor)
        offsets, limits = self._all(copy.offsets), self._all(copy.limits)
        op = self.add(tile.CopyOp(source, dest, offsets, limits, dims=dims, pad=pad, add=copy.add))
        ASYNC.set(op, copy.is_async)
        if copy.cache:
            op.attributes["cache"] = builtin.StringAttr(copy.cache)

    def _move(self, move: statements.Move) -> None:
        rank = [] if move.peer is None else [self.value(move.peer)]
        op = self.add(tile.CopyOp(self._view(move.source), self._view(move.dest), rank))
        if rank:
            op.attributes["peer"] = builtin.StringAttr("dest")

    def _clusterbarrier(self, barrier: statements.ClusterBarrier) -> None:
        self.add(ClusterBarrierOp.create())

    def _fill(self, fill: statements.Fill) -> None:
        self.add(tile.FillOp(self._stored(fill.value, fill.dest.tile), self._view(fill.dest)))

    def _gemm(self, gemm: statements.Gemm) -> None:
        a, b, c = self._view(gemm.a), self._view(gemm.b), self._view(gemm.c)
        clear = None if gemm.clear is None else self.value(gemm.clear)
        if gemm.scales:
            flags = {"transpose_a": gemm.transpose_a, "transpose_b": gemm.transpose_b}
            flags["fp4_a"], flags["fp4_b"] = gemm.is_fp4
            self.add(tile.ScaledGemmOp(a, b, c, *map(self._view, gemm.scales), clear=clear, **flags))
            return
        tf32 = dtypes.tfloat32 in (gemm.a.tile.dtype, gemm.b.tile.dtype)
        op = tile.GemmOp(a, b, c, clear, transpose_a=gemm.transpose_a, transpose_b=gemm.transpose_b, tf32=tf32)
        ASYNC.set(self.add(op), gemm.is_async)

    def _reduce(self, reduce: statements.Reduce) -> None:
        self.add(tile.ReduceOp(reduce.kind, self._view(reduce.source), self._view(reduce.dest), reduce.axis))

    def _assert(self, check: statements.Assert) -> None:
        self.add(cf.AssertOp(self.value(check.condition), check.message))

    def _multireduce(self, reduce: statements.MultiReduce) -> None:
        sources, dests = ([self._view(view) for view in views] for views in (reduce.sources, reduce.dests))
        body = self._region(reduce.arguments, [], lambda: tile.YieldOp(*self._all(reduce.results)))
        self.add(tile.MultiReduceOp(sources, dests, reduce.axis, body))

    def _scan(self, scan: statements.Scan) -> None:
        self.add(tile.ScanOp(scan.kind, self._view(scan.source), self._view(scan.dest), scan.axis, scan.reverse))

    def _sort(self, sort: statements.Sort) -> None:
        source, values, *indices = map(self._view, (sort.source, *sort.dests))
        self.add(tile.SortOp(source, values, next(iter(indices), None), sort.axis, sort.descending))

    def _yield(self, values: Sequence[Symbol], source: int) -> Callable[[], Operation]:
        return lambda: scf.YieldOp(*self._all(value.sources[source] for value in values))

    def _if(self, branch: statements.If) -> None:
        condition, results = self.value(branch.condition), [each for each in branch.results if id(each) in self._used]
        if not results and not has_effects(branch):
            return
        then, otherwise = (self._region([], body, self._yield(results, at)) for at, body in enumerate(branch.blocks()))
        other = Region(otherwise) if results or len(otherwise.ops) > 1 else Region()
        op = self.add(scf.IfOp(condition, [ir_type(result.dtype) for result in results], Region(then), other))
        self._name(results, op.results)
        if branch.is_for_survivors:
            self.code.survivors.add(op)

    def _loop(self, loop: statements.Nest, make: Callable[[list[Symbol], list[SSAValue], Block], Operation]) -> None:
        carried = [pair for pair in loop.carried if id(pair[0]) in self._used]
        inside = [symbol for symbol, _ in carried]
        starts = self._all(symbol.sources[0] for symbol in inside)
        body = self._region([*loop.indices, *inside], loop.body, self._yield(inside, 1))
        op = self.add(make(inside, starts, body))
        if loop.stages is not None:
            tile.STAGES_HINT.set(op, loop.stages)
        self._name([symbol for _, symbol in carried], op.results)

    def _for(self, loop: statements.For) -> None:
        start, stop, step = self._all((loop.start, loop.stop, loop.step))
        self._loop(loop, lambda inside, starts, body: scf.ForOp(start, stop, step, starts, body))

    def _while(self, loop: statements.While) -> None:
        def make(inside: list[Symbol], starts: list[SSAValue], body: Block) -> Operation:
            test = Block(arg_types=body.arg_types)
            with self.inside(test):
                self._name(inside, test.args)
                self.add(scf.ConditionOp(self.value(loop.condition), *test.args))
            return scf.WhileOp(starts, body.arg_types, Region(test), Region(body))

        self._loop(loop, make)

    def _parallel(self, loop: statements.Parallel) -> None:
        owners: list[SSAValue] = []

        def halve(arguments: Sequence[SSAValue]) -> None:
            owners.extend(self._all([loop.owner] if self.code.is_named and loop.owner is not None else []))
            if axis is not None:
                key, half = id(loop.indices[axis]), self.constant(loop.extents[axis], dtypes.index)
                self.joined_indices[key] = arguments[axis]
                self.values[key] = self.emit("arith.remsi", arguments[axis], half)

        axis = self._doubled.get(loop)
        body = self._region(loop.indices, loop.body, tile.YieldOp, halve)
        op = self.add(tile.ParallelOp([size * (1 + (at == axis)) for at, size in enumerate(loop.extents)], body))
        if loop.is_shared_out:
            self.code.shared_out[op] = next(iter(owners), None)
        if loop.vector:
            op.attributes["vector"] = builtin.StringAttr(loop.vector)

    def _launch(self, launch: statements.Launch) -> None:
        self.start_threads(launch)
        op = self.add(tile.LaunchOp(self._all(launch.grid), self._region(launch.indices, launch.body, tile.YieldOp)))
        for fence in ops_of(op, MemoryFenceOp):
            fence.operands = _handed_over(op)
        if launch.cluster_dims:
            op.attributes["cluster_dims"] = builtin.DenseArrayBase.from_list(builtin.i64, list(launch.cluster_dims))
        op.attributes.update(dict.fromkeys(launch.flags, builtin.UnitAttr()))
        if launch.two_cta is not None:
            op.two_cta = builtin.BoolAttr.from_bool(launch.two_cta)
        if launch.threads is not None:
            op.attributes["threads"] = builtin.IntegerAttr(launch.threads, builtin.i64)
        for part in self.finish_threads(launch, op):
            part.attributes |= op.attributes


def _handed_over(launch: Operation) -> list[SSAValue]:
    """The memrefs that a fence orders. A flag that the launch waits for may be set from outside, as its inputs may."""
    used = [
        access
        for access in accesses(launch)
        if isinstance(access.view.type, builtin.MemRefType) and not isinstance(access.op, MemoryFenceOp)
    ]
    polls = {access.op for access in used if isinstance(access.op, AtomicOp) and access.op.kind == "load"}
    changed = {access.view for access in used if access.writes and access.op not in polls}
    repeated = {atomic for loop in ops_of(launch, scf.WhileOp) for atomic in ops_of(loop, AtomicOp)}
    spins = any(access.op in repeated and any(each.first_use for each in access.op.results) for access in used)
    waits_outside = spins or any(poll.holder not in changed for poll in polls)
    views = (access.view for access in used if access.writes or (waits_outside and not ASYNC.is_on(access.op)))
    return list(dict.fromkeys(views))

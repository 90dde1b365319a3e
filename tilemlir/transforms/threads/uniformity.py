"""Finds the values that differ between threads, and writes the tile ops that use one as loops of each thread."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import dropwhile

from xdsl.dialects import scf
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.analysis.accesses import accesses, memory_of, root_of, statement_of
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.points import slice_offsets
from tilemlir.analysis.scalars import control_operands, dependencies, dependents, steering, used_by
from tilemlir.analysis.structure import statements, within_launch
from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects.tile import (
    BufType,
    CopyOp,
    FillOp,
    LaunchOp,
    LoadOp,
    ParallelOp,
    SliceOp,
    StoreOp,
    buf_type,
    element_type_of,
    shape_of,
)
from tilemlir.dialects.tile.effects import EffectOp
from tilemlir.dialects.tile.operands import scalar_type_of
from tilemlir.dialects.tile.threads import MeetingOp, SyncThreadsOp, ThreadsOp
from tilemlir.dialects.tile.traits import InLaunch, TileAccess, is_arithmetic, ops_of
from tilemlir.ir.builder import Builder, index, named
from tilemlir.transforms.cleanup import clean, erase, inline_block
from tilemlir.transforms.conversions import convert_as_copy
from tilemlir.transforms.views import retype


@dataclass
class ThreadCode:
    """What is known about a launch whose scalar code still stands among its tile ops."""

    all: ThreadsOp
    """It stands nowhere, and only gives the number of threads and a value for the thread's index."""
    is_named: bool = True
    """Whether the kernel asks for its threads. If not, only what uses a local array as scratch needs them."""
    syncs_tiles: bool = True
    """Whether a thread may rely on another's earlier statement without a barrier."""
    locals: set[SSAValue] = field(default_factory=set)
    """The tiles of which each thread has its own."""
    shared_out: dict[Operation, SSAValue | None] = field(default_factory=dict)
    """The `tile.parallel`s whose points are dealt out to the threads, each with its points' owner if that is given."""
    survivors: set[Operation] = field(default_factory=set)
    """The branches that hold the rest of the kernel, for the threads that have not returned."""
    barriers: dict[Operation, int] = field(default_factory=dict)
    """How many threads a barrier waits for, where it says so."""
    varying: set[SSAValue] = field(default_factory=set)

    def varies(self, values: Sequence[SSAValue]) -> bool:
        return not self.varying.isdisjoint(values)

    def forks(self, op: Operation) -> list[Operation]:
        """The loops and branches around `op` that threads may take differently."""
        return [parent for parent in within_launch(op) if self.varies(steering(parent))]


def is_collective(op: Operation) -> bool:
    """Whether it works on whole tiles."""
    return InLaunch() in op.traits and not op.results


def is_update(op: Operation) -> bool:
    """Whether it is an atomic operation on one element, or has another effect that each thread has by itself."""
    if isinstance(op, EffectOp):
        return True
    return isinstance(op, TileAccess) and not is_collective(op) and not set(op.reads).isdisjoint(op.writes)


def find_varying(launch: LaunchOp, code: ThreadCode, seeds: set[SSAValue]) -> None:
    for op in ops_of(launch, TileAccess):
        if isinstance(op, MeetingOp) or (code.is_named and is_update(op) and statement_of(op) is op):
            seeds.update(op.results)
    code.varying = dependents({code.all.thread, *seeds}, launch)


def separate(launch: LaunchOp, code: ThreadCode) -> None:
    """Afterwards no tile op uses a varying value, and a local array that varies has a row for each thread."""
    private: set[SSAValue] = set()
    for loop in ops_of(launch, ParallelOp):
        written = {access.root for access in accesses(loop) if access.writes}
        held = {access.root for access in accesses(loop) if memory_of(access.view) == "fragment"}
        if written & code.locals and (loop not in code.shared_out or written | held <= code.locals):
            in_turn(loop)
        else:
            private |= written & code.locals
    while True:
        find_varying(launch, code, set(private))
        code.locals |= _own_scalars(launch, code)
        uniform = code.locals - private
        found = {
            access.root
            for access in accesses(launch)
            if access.writes and access.root in uniform
            if code.varies([*access.op.operands, *control_operands(access.op)])
        }
        expanded = [_expand(op, code) for op in list(statements(launch)) if is_collective(op)]
        if not found and not any(expanded):
            if not uniform or not code.is_named or uniform & _needed_by_tile_ops(launch, code):
                break
            found = uniform
        private |= found
    clean(launch)
    code.locals = {_give_rows(tile, code) for tile in private if tile.first_use is not None}
    find_varying(launch, code, set(code.locals))


def _own_scalars(launch: LaunchOp, code: ThreadCode) -> set[SSAValue]:
    """Each thread has a copy of a fragment of one element, and may store its own value there."""
    stores = (op for op in statements(launch) if isinstance(op, StoreOp) and op.value in code.varying)
    return {op.dest for op in stores if memory_of(op.dest) == "fragment" and buf_type(op.dest).element_count == 1}


def _needed_by_tile_ops(launch: LaunchOp, code: ThreadCode) -> set[SSAValue]:
    """A local array among these is one tile for the whole block."""
    ops = [
        op
        for op in statements(launch)
        if is_collective(op) or (isinstance(op, StoreOp) and not code.varies([*op.operands, *control_operands(op)]))
        if not any(access.writes and access.root in code.locals for access in accesses(op))
    ]
    return dependencies(value for op in ops for value in (*used_by(op), *control_operands(op)))


def _give_rows(tile: SSAValue, code: ThreadCode) -> SSAValue:
    old = buf_type(tile)
    for use in list(tile.uses):
        operands = list(use.operation.operands)
        use.operation.operands = [*operands[: use.index + 1], code.all.thread, *operands[use.index + 1 :]]
    return retype(tile, BufType((code.all.count, *old.shape), old.element_type, old.scope))


def _expand(op: Operation, code: ThreadCode) -> bool:
    """Makes a tile op each thread's own work, if it has to be."""
    forks = code.forks(op)
    varying = next((value for value in used_by(op) if value in code.varying), None)
    loop = next((fork for fork in forks if isinstance(fork, Loop)), None)
    if isinstance(op, ParallelOp):
        must = varying is not None or loop is not None or bool(ops_of(op, MeetingOp))
        if op in code.shared_out and must:
            _deal_out(op, code, forks)
        elif must := must or (op not in code.shared_out and bool(forks)):
            in_turn(op)
        return must
    if varying is None and loop is None:
        return False
    if isinstance(op, FillOp):
        b = Builder.before(op)
        with each_element(b, op.extents) as point:
            b.add(StoreOp(op.value, *_element(b, op.dest, point)))
    elif isinstance(op, CopyOp) and op.peer is None and root_of(op.source) is not root_of(op.dest):
        _copy_elements(op)
    elif varying is not None:
        problem = f"it cannot use {name_of(varying)}, which differs between threads"
        raise CompileError(f"the whole block runs this {op.name} together, so {problem}", op)
    else:
        problem = "it cannot stand in a loop whose trips differ between threads"
        raise CompileError(f"the whole block runs this {op.name} together, so {problem}", op, [("the loop", loop)])
    erase(op)
    return True


def in_turn(loop: ParallelOp) -> None:
    b = Builder.before(loop)
    with b.loops(loop) as point:
        inline_block(loop.body.block, b.point, point)
    erase(loop)


def _deal_out(loop: ParallelOp, code: ThreadCode, forks: Sequence[Operation]) -> None:
    """Each point sees the values of the thread that runs it."""
    if forks:
        raise CompileError(
            "the points of this loop are dealt out to all threads and use their values, so all threads must reach it",
            loop,
            [("they may part here", forks[0]), "for a loop of one thread, use T.serial or T.vectorized"],
        )
    b, thread = Builder.before(loop), code.all.thread
    b.add(SyncThreadsOp())
    Builder.after(loop).add(SyncThreadsOp())
    if (owner := code.shared_out[loop]) is not None:
        work = list(dropwhile(is_arithmetic, loop.body.ops))[:-1]
        b = Builder.at_end(loop.body.block, loop)
        with b.when(b.wrap(owner).eq(thread)):
            Rewriter.insert_op([loop.body.block.detach_op(op) for op in work], b.point)
        in_turn(loop)
        return
    body = Block([scf.YieldOp()], arg_types=[index])
    b.add(scf.ForOp(thread, b.constant(math.prod(loop.extents), index), b.constant(code.all.count, index), [], body))
    with b.inside(body):
        flat = b.wrap(named(body.args[0], "point"))
        point = [flat // math.prod(loop.extents[dim + 1 :]) % size for dim, size in enumerate(loop.extents)]
        inline_block(loop.body.block, b.point, [at.value for at in point])
    erase(loop)


@contextmanager
def each_element(b: Builder, extents: Sequence[int]) -> Iterator[list[SSAValue]]:
    with ExitStack() as nest:
        yield [nest.enter_context(b.loop(extent, "e", index)).value for extent in extents]


def _element(b: Builder, view: SSAValue, point: Sequence[SSAValue]) -> tuple[SSAValue, list[SSAValue]]:
    root = root_of(view)
    indices = [b.index(0)] * (len(shape_of(root)) - len(point)) + [b.wrap(at) for at in point]
    for dim, offset in slice_offsets(view) if isinstance(view.owner, SliceOp) else ():
        indices[dim] = b.wrap(offset) + indices[dim]
    return root, [at.value for at in indices]


def _copy_elements(op: CopyOp) -> None:
    b = Builder.before(op)
    with each_element(b, op.extents) as point:
        inside, window = b.true, [b.wrap(offset) for offset in op.offsets]
        for dim, at in zip(op.window_dims, point, strict=True) if op.memref else ():
            window[dim] += at
        for at, limit in zip(point, op.limits, strict=False):
            inside &= b.wrap(at) < limit

        def place(side: SSAValue) -> tuple[SSAValue, list[SSAValue]]:
            return (side, [at.value for at in window]) if side is op.memref else _element(b, side, point)

        def read() -> SSAValue:
            value = b.result(LoadOp(*place(op.source)))
            return convert_as_copy(b, value, element_type_of(op.source), element_type_of(op.dest))

        if not op.is_load:
            with b.when(inside):
                b.add(StoreOp(read(), *place(op.dest), add=op.add))
            return
        assert isinstance(op.pad, FloatAttr | IntegerAttr | None)
        for dim, position in enumerate(window if op.pad is not None else ()):
            inside &= (position >= 0) & (position < b.size(op.source, dim))
        pad = b.constant(0 if op.pad is None else op.pad.value.data, scalar_type_of(op.dest))
        b.add(StoreOp(b.choose(inside, read, pad), *place(op.dest)))

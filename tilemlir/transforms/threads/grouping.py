"""Gathers the code of each thread into `tile.threads` regions, and carries values from one region to the next."""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.dialects.builtin import IndexType, IntegerType
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.accesses import accesses
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import defining_ops
from tilemlir.analysis.structure import block_of
from tilemlir.dialects.tile import AllocOp, LaunchOp
from tilemlir.dialects.tile.threads import SyncThreadsOp, ThreadsOp
from tilemlir.dialects.tile.traits import is_arithmetic, ops_of, terminator
from tilemlir.ir.builder import Builder, named
from tilemlir.transforms.cleanup import clean, erase, is_harmless
from tilemlir.transforms.threads.footprints import Footprint, Footprints, add_footprint, clash
from tilemlir.transforms.threads.opening import Cell, Conditions, Opener, is_per_thread
from tilemlir.transforms.threads.uniformity import ThreadCode

_MOST_RECOMPUTED = 48


def form_regions(launch: LaunchOp, code: ThreadCode, lifts_every_barrier: bool = False) -> None:
    footprints, earlier = Footprints(code, Ranges(launch)), set(ops_of(launch, ThreadsOp))
    opener = Opener(code, footprints, lifts_every_barrier)
    opener.open(launch.body.block)
    for block, conditions in opener.conditions.items():
        _group(block, conditions, code, footprints, opener)
    _pass_values_on(regions := [op for op in ops_of(launch, ThreadsOp) if op not in earlier], code)
    for region in regions:
        named(region.thread, code.all.thread.name_hint or "thread")
        for op in region.walk():
            if code.all.thread in op.operands:
                op.operands = [region.thread if value is code.all.thread else value for value in op.operands]
    clean(launch)


def _move(op: Operation, point: InsertPoint) -> None:
    Rewriter.insert_op(block_of(op).detach_op(op), point)


def _group(block: Block, conditions: Conditions, code: ThreadCode, footprints: Footprints, opener: Opener) -> None:
    regions: list[ThreadsOp] = []
    end: InsertPoint | None = None
    touched: Footprint = {}
    written: set[SSAValue] = set()
    for op in list(block.ops)[:-1]:
        if isinstance(op, SyncThreadsOp):
            erase(op)
            end = None
        elif any(inner in opener.conditions for region in op.regions for inner in region.blocks):
            end = None
        elif is_per_thread(op, code):
            own = footprints.of(op)
            if end is None or clash(touched, own):
                regions.append(Builder.before(op).add(ThreadsOp(code.all.count)))
                end, touched, written = _under(regions[-1], conditions), {}, set()
            add_footprint(touched, own)
            written.update(access.root for access in accesses(op) if access.writes)
            for alloc in ops_of(op, AllocOp):
                _move(alloc, InsertPoint.before(regions[-1]))
            _move(op, end)
        elif end is not None and is_harmless(op) and written.isdisjoint(access.root for access in accesses(op)):
            _move(op, InsertPoint.before(regions[-1]))
        else:
            end = None


def _under(region: ThreadsOp, conditions: Conditions) -> InsertPoint:
    block = region.body.block
    for condition in conditions:
        branch = scf.IfOp(condition, [], Region(inner := Block([scf.YieldOp()])))
        Builder.at_end(block, region).add(branch)
        block = inner
    return InsertPoint.before(terminator(block))


def _pass_values_on(regions: list[ThreadsOp], code: ThreadCode) -> None:
    """Integer arithmetic on the thread's index is computed again, which keeps its ranges. The rest is stored."""
    home: dict[SSAValue, ThreadsOp] = {result: each for each in regions for op in each.walk() for result in op.results}
    cells: dict[SSAValue, Cell] = {}

    def fetch(value: SSAValue, b: Builder) -> SSAValue:
        recipe = defining_ops([value], lambda used: used not in home)
        if len(recipe) <= _MOST_RECOMPUTED and all(map(_is_integer_arithmetic, recipe)):
            copies: dict[SSAValue, SSAValue] = {}
            Rewriter.insert_op([op.clone(copies) for op in recipe], b.point)
            return copies[value]
        if value not in cells:
            assert isinstance(value.owner, Operation)
            cells[value] = Cell(Builder.before(home[value]), code, value.type, value.name_hint)
            cells[value].write(Builder.after(value.owner), value)
        return named(cells[value].read(b), value.name_hint)

    # From the last, so that a recipe never leads through what has been fetched for an earlier region.
    for region in reversed(regions):
        fetched: dict[tuple[SSAValue, Block], SSAValue] = {}
        for op in list(region.walk()):
            for at, value in enumerate(op.operands):
                if home.get(value, region) is not region:
                    if (key := (value, block_of(op))) not in fetched:
                        fetched[key] = fetch(value, Builder.before(op))
                    op.operands[at] = fetched[key]


def _is_integer_arithmetic(op: Operation) -> bool:
    return is_arithmetic(op) and all(isinstance(type, IndexType | IntegerType) for type in op.result_types)

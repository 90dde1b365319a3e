"""Lowers fills, `tile.parallel`, and loads and stores of single elements."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import arith, scf
from xdsl.ir import BlockArgument, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of, root_of
from tilemlir.analysis.points import slice_offsets
from tilemlir.dialects.nvgpu_ext import ReadOp, WriteOp
from tilemlir.dialects.tile import FillOp, LoadOp, ParallelOp, StoreOp, element_type_of, marks, shape_of
from tilemlir.dialects.tile.effects import EffectOp
from tilemlir.dialects.tile.layout import Layout
from tilemlir.ir.builder import Builder, Int, index, named
from tilemlir.lowering.cuda.select.effects import lower_effect
from tilemlir.lowering.cuda.select.pairing import pair_trips
from tilemlir.lowering.cuda.select.places import Coordinate, Site
from tilemlir.lowering.cuda.select.quotients import simplify_quotients
from tilemlir.lowering.cuda.select.vectors import Vector, choose_vectors
from tilemlir.targets.description import GLOBAL
from tilemlir.transforms.rewriting import inline_body, lowers

_UNROLLED_RUNS = 8


@lowers(FillOp)
def lower_fill(op: FillOp, site: Site) -> None:
    points, shape = marks.POINTS.of(op), shape_of(op.dest)
    assert points is not None
    if memory_of(op.dest) == "fragment":  # its padding may as well be filled
        with site.each_point(points, points.padded_shape) as (register, _):
            element = site.register_of(op.dest, points, range(len(shape)), register)
            site.b.add(WriteOp(op.value, root_of(op.dest), element.value))
        return
    with site.b.when(site.leads(points)), site.each_point(points, shape, unroll=False) as (_, point):
        site.b.add(WriteOp(op.value, root_of(op.dest), site.shared_offset(op.dest, point).value))


@lowers(LoadOp, StoreOp)
def lower_single(op: LoadOp | StoreOp, site: Site) -> None:
    """Every thread loads; one stores, unless each keeps its own copy in a register."""
    _lower_access(op, site, site.zero, {}, site.thread.eq(0), alone=True)


@lowers(ParallelOp)
def lower_parallel(op: ParallelOp, site: Site) -> None:
    points, b = marks.POINTS.of(op), site.b
    assert points is not None
    used = [access for access in accesses(op) if memory_of(access.view) == "fragment"]
    # Threads that hold copies of a fragment must all update it, but only one of them may write to memory.
    all_run = any(access.writes for access in used)
    leads = site.leads(points)
    widths = choose_vectors(op, points, site)
    run = max(widths.values(), default=1)
    unroll = bool(used) or (run > 1 and points.span <= _UNROLLED_RUNS * run)
    with b.when(b.true if all_run else leads), site.each_point(points, op.extents, step=run, unroll=unroll) as found:
        first, (*rows, column) = found
        vectors = {
            access: Vector(access, width, site.registers(run, element_type_of(access.holder), _name_of_run(access)))
            for access, width in widths.items()
        }
        with b.loop(run, "e", unroll=True) as step:
            point = [*rows, Coordinate(column.varying, column.fixed + step)]
            may_store = leads if all_run else b.true
            guards = _lower_point(op, site, points, point, first + step, step, vectors, may_store)
        for access, guard in guards.items():
            loop = step.value.owner.parent_op()
            assert isinstance(loop, scf.ForOp)
            outside = Builder.before(loop, site.rewriter) if isinstance(access, LoadOp) else b
            vectors[access].move_out(guard, loop, outside)
    pair_trips(step if widths else first, site, points.span)


def _name_of_run(access: LoadOp | StoreOp) -> str:
    return "in" if isinstance(access, LoadOp) else "out"


def _lower_point(
    op: ParallelOp,
    site: Site,
    points: Layout,
    point: list[Coordinate],
    register: Int,
    step: Int,
    vectors: dict[LoadOp | StoreOp, Vector],
    may_store: Int,
) -> dict[LoadOp | StoreOp, scf.IfOp]:
    """Inlines the body for one point, which is number `step` of its run. Returns what `Vector.lower` gave."""
    b, inner = site.b, [inner for inner in op.walk() if isinstance(inner, LoadOp | StoreOp)]
    elements = {
        access: site.register_in(access, op, points, register)
        for access in inner
        if memory_of(access.holder) == "fragment"
    }
    indices = [part.total.to(index).value for part in point]
    for value, argument in zip(indices, op.indices, strict=True):
        if b.wrap(value).known is None:
            named(value, argument.name_hint)
    alone = {access for access in inner if isinstance(access, LoadOp) and _could_be_widened(access, op, site)}
    body = list(op.body.walk())
    inline_body(site.rewriter, op.body.block, b.point, indices)
    simplify_quotients(body, site.block.ranges, site.rewriter)
    guards = {}
    for access in inner:
        there = Site(site.block, access, site.rewriter)
        known = {value: _rebuilt(there.b, part) for value, part in zip(indices, point, strict=True)}
        stores = _rebuilt_int(there.b, may_store)
        if access in vectors:
            guards[access] = vectors[access].lower(there, _rebuilt_int(there.b, step), known, stores)
        else:
            element = _rebuilt_int(there.b, elements.get(access, site.zero))
            _lower_access(access, there, element, known, stores, access in alone)
        site.rewriter.erase(access)
    for effect in (each for each in body if isinstance(each, EffectOp)):
        there = Site(site.block, effect, site.rewriter)
        lower_effect(effect, there, _rebuilt_int(there.b, may_store))
    return guards


def _could_be_widened(load: LoadOp, parallel: ParallelOp, site: Site) -> bool:
    """NVVM turns three neighbouring loads into one of four elements, and the fourth may be another thread's to write.

    That cannot happen to a thread that reads aligned runs: those of its points, or of a loop over whole fours.
    """
    if root_of(load.source) in site.block.streamed:
        return False
    shape, ranges = shape_of(load.source), site.block.ranges
    last = next((at for at, size in zip(load.indices[::-1], shape[::-1], strict=True) if size > 1), None)
    if last is None or shape_of(root_of(load.source))[-1] % 4:
        return True
    terms = [*last.owner.operands] if isinstance(last.owner, arith.AddiOp) else [last]
    terms += [offset for dim, offset in slice_offsets(load.source) if dim == len(shape_of(root_of(load.source))) - 1]

    def keeps_runs(term: SSAValue) -> bool:
        loop = term.owner.parent_op() if isinstance(term, BlockArgument) and term.index == 0 else None
        if isinstance(loop, scf.ForOp) and parallel.is_ancestor(loop):
            return ranges[loop.lb].divisor % 4 == ranges[loop.ub].divisor % 4 == 0
        return term in parallel.indices

    moving = [term for term in terms if ranges[term].divisor % 4]
    return len(moving) != 1 or not keeps_runs(moving[0])


def _rebuilt_int(b: Builder, number: Int) -> Int:
    """The same value, for use with another builder."""
    return b.wrap(number.value if number.known is None else number.known, number.type)


def _rebuilt(b: Builder, part: Coordinate) -> Coordinate:
    return Coordinate(_rebuilt_int(b, part.varying), _rebuilt_int(b, part.fixed))


def _lower_access(
    op: LoadOp | StoreOp, site: Site, register: Int, known: dict[SSAValue, Coordinate], may_store: Int, alone: bool
) -> None:
    b, view = site.b, op.holder
    inside, memory = b.true, memory_of(view)
    if memory == GLOBAL:
        offset, inside = site.element_of(view, op.indices)
    elif memory == "fragment":
        offset, may_store = register, b.true
    else:
        point: Sequence[Coordinate] = [known.get(value) or site.at(b.int32(value)) for value in op.indices]
        offset = site.shared_offset(view, point)
    if isinstance(op, StoreOp):
        with b.when(inside & may_store):
            b.add(WriteOp(op.value, root_of(view), offset.value, add=op.add))
        return
    element, alone = element_type_of(view), alone and memory == "shared"
    value = b.choose(
        inside,
        lambda: b.result(ReadOp(root_of(view), offset.value, result=element, alone=alone)),
        b.constant(0, element),
    )
    site.rewriter.replace_all_uses_with(op.result, value)

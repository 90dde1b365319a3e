"""Makes a fast and a general variant of each launch whose best code depends on its arguments.

tile.launch { tile.copy %X[...] to %x }      %regular = tile.is_regular(%X) {alignment = 16}
                                         ->  scf.if %regular { tile.launch ... {tile.variant = "fast"} }
                                             else { tile.launch ... {tile.variant = "general"} }

A memref that cannot be regular, by its type or by the module's `tile.fitted`, gets a weaker test, which is `ragged`.
Only its own copies are then slower.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from xdsl.context import Context
from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX, IntegerAttr, MemRefType, ModuleOp, StridedLayoutAttr, i1
from xdsl.ir import Block, BlockArgument, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.accesses import accesses, only_loads
from tilemlir.analysis.copies import is_aligned_window
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.runs import WORD_BYTES, global_vector_widths, loop_vector_widths
from tilemlir.analysis.scalars import defining_ops, dependencies, dependents
from tilemlir.analysis.structure import enclosing_loops, launches
from tilemlir.dialects.tile import (
    CopyOp,
    GemmOp,
    LaunchOp,
    ParallelOp,
    bytes_of,
    constant_int,
    element_type_of,
    marks,
    shape_of,
)
from tilemlir.dialects.tile.elements import ELEMENT_TYPES
from tilemlir.dialects.tile.host import MAX_REGULAR_SIZE, IsRegularOp, kernel_parameters
from tilemlir.dialects.tile.threads import ThreadsOp
from tilemlir.dialects.tile.traits import enclosing_ops, is_control_flow, ops_of
from tilemlir.ir.builder import Builder, is_float
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase, is_scalar_math, sweep
from tilemlir.transforms.clusters import open_clusters
from tilemlir.transforms.normalise_indices import wide_conversions

_USUAL_THREADS = 128
# Narrower pieces are worth a test, and so perhaps a second variant, only on long rows.
_WORD_BYTES, _LONG_ROW_BYTES = 4, 1024


class Specialise(LaunchPass):
    name = "tile-specialise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        sunk = [_sink_narrow_floats(launch) for launch in launches(op) if not marks.KERNEL.is_on(launch)]
        if any(sunk):
            sweep(op)  # or the kernel's copies would be merged back into the host's
        super().apply(ctx, op)

    def run(self, launch: LaunchOp, target: Target) -> None:
        _hoist_sizes(launch)
        open_clusters(launch, target)
        fit = marks.FITTED.of(next(op for op in enclosing_ops(launch) if isinstance(op, ModuleOp)))
        ragged = _fitted_alignments(launch, fit) if fit else _padded_alignments(launch, target.copy_alignment)
        known = [ragged.get(argument, 0) for argument in _arguments_of(launch)] if ragged else None
        marks.RAGGED.set(launch, known)
        arrays = _worth_checking(launch, target.copy_alignment, {at for at, allowed in enumerate(fit) if allowed})
        if not (tests := ragged | dict.fromkeys(arrays, target.copy_alignment)):
            return
        b = Builder.before(launch)
        regular = b.true
        for array in sorted(tests, key=lambda array: array.index):
            check = IsRegularOp(array, result=i1, alignment=tests[array], ragged=array in ragged)
            regular &= b.result(check, f"{array.name_hint or 'arg'}_regular")
        marks.VARIANT.set(general := add_fallback(launch, regular.value), "general")
        marks.RAGGED.set(general, None)
        marks.VARIANT.set(launch, "fast")
        marks.ALIGNED.set(launch, [array.index for array in arrays])


def add_fallback(launch: LaunchOp, condition: SSAValue) -> LaunchOp:
    """Runs `launch` only if the condition holds, and otherwise a copy of it, which is returned."""
    b, fallback, end = Builder.before(launch), launch.clone(), scf.YieldOp()
    b.add(scf.IfOp(condition, [], Region(Block([end])), Region(Block([fallback, scf.YieldOp()]))))
    Rewriter.insert_op(b.point.block.detach_op(launch), InsertPoint.before(end))
    return fallback


def _hoist_sizes(launch: LaunchOp) -> None:
    """A kernel has only a memref's pointer, so the host reads the sizes that it asks for."""
    for op in ops_of(launch, memref.DimOp):
        if (dim := constant_int(op.index)) is not None:
            op.result.replace_all_uses_with(Builder.before(op).size(op.source, dim).value)
            erase(op)


def _function_of(launch: LaunchOp) -> Operation:
    return next(op for op in enclosing_ops(launch) if not is_control_flow(op))


def _arguments_of(launch: LaunchOp) -> Sequence[BlockArgument]:
    return _function_of(launch).regions[0].block.args


def _fitted_alignments(launch: LaunchOp, fit: Sequence[int]) -> dict[BlockArgument, int]:
    return {array: alignment for array, alignment in zip(_arguments_of(launch), fit, strict=True) if alignment > 0}


def _padded_alignments(launch: LaunchOp, most: int) -> dict[BlockArgument, int]:
    """For the copied memrefs whose types rule out the full test, but let their rows start aligned."""
    found, ranges = {}, Ranges(launch)
    for op in ops_of(launch, CopyOp) if most > 1 else ():
        if not isinstance(array := op.memref, BlockArgument) or not is_aligned_window(op, ranges, most):
            continue
        if _has_regular_sizes(array) and not can_be_regular(array, most) and len(shape_of(array)) > 1:
            size, pitches = bytes_of(element_type_of(array)), _fixed_pitches(array)
            alignment = math.gcd(most, *(pitch * size for pitch in pitches))
            if alignment == most or (alignment >= _WORD_BYTES and min(pitches) * size >= _LONG_ROW_BYTES):
                found[array] = alignment
    return found


def _worth_checking(launch: LaunchOp, alignment: int, excluded: set[int]) -> list[BlockArgument]:
    """The memrefs that could move in wide pieces, and those whose sizes give a gemm trips or a conversion 32 bits."""
    ranges = Ranges(launch)

    def candidates(arrays: Iterable[SSAValue | None]) -> set[BlockArgument]:
        memrefs = (array for array in arrays if isinstance(array, BlockArgument) and isinstance(array.type, MemRefType))
        return {array for array in memrefs if array.index not in excluded and can_be_regular(array, alignment)}

    def proving(value: SSAValue, holds: Callable[[Ranges], bool]) -> set[BlockArgument]:
        if holds(ranges):
            return set()
        needed = dependencies([value])
        needed |= dependencies(size for size, at in zip(launch.grid, launch.block_ids, strict=True) if at in needed)
        sized = candidates(size.owner.source for size in needed if isinstance(size.owner, memref.DimOp))
        return sized if sized and holds(Ranges(launch, (array.index for array in sized))) else set()

    copies = [op for op in ops_of(launch, CopyOp) if op.memref and alignment > 1]
    chosen = candidates(op.memref for op in copies if _is_one_short_vector(op, ranges, alignment))
    copies = [op for op in copies if is_aligned_window(op, ranges, alignment) and candidates([op.memref])]
    chosen |= candidates(op.memref for op in copies)
    for parallel in ops_of(launch, ParallelOp) if alignment > 1 else ():
        chosen |= _worth_vectors(parallel, launch, candidates(access.view for access in accesses(parallel)), copies)
    for own in (loop for region in ops_of(launch, ThreadsOp) if alignment > 1 for loop in ops_of(region, scf.ForOp)):
        chosen |= candidates(access.holder for access in loop_vector_widths(own, ranges))
    for gemm in ops_of(launch, GemmOp):
        if isinstance(loop := gemm.parent_op(), scf.ForOp):
            chosen |= proving(loop.ub, partial(Ranges.has_trips, loop=loop))
    for wide in (op.input for op in wide_conversions(launch)):
        chosen |= proving(wide, partial(lambda value, known: known[value].fits(32), wide))
    return sorted(chosen, key=lambda array: array.index)


def _is_one_short_vector(copy: CopyOp, ranges: Ranges, alignment: int) -> bool:
    """Whether it moves a word or two of narrower elements, from or to a memref whose rows the call cannot make odd."""
    assert copy.memref is not None
    size = bytes_of(element_type_of(copy.memref))
    is_short = size < WORD_BYTES and math.prod(copy.extents) * size < alignment
    return is_short and _has_static_rows(copy.memref) and is_aligned_window(copy, ranges, WORD_BYTES)


def _worth_vectors(
    parallel: ParallelOp, launch: LaunchOp, arrays: set[BlockArgument], copies: list[CopyOp]
) -> set[BlockArgument]:
    """One odd row length sends the whole launch to its general variant, so vectors must not put more at risk."""
    threads = launch.threads.value.data if isinstance(launch.threads, IntegerAttr) else _USUAL_THREADS
    if not arrays or math.prod(parallel.extents) < 2 * threads:
        return set()
    is_main_work = not ops_of(launch, GemmOp) and (not copies or parallel.extents in (op.extents for op in copies))
    is_main_work |= bool(enclosing_loops(parallel)) and only_loads(parallel)
    ranges = Ranges(launch, (array.index for array in arrays))
    last = parallel.indices[-1]
    widths = (global_vector_widths(parallel, ranges, at.index, uncut=at is last) for at in parallel.indices)
    moved = {access.holder for along in widths for access in along if last in dependencies(access.indices)}
    return {array for array in arrays if array in moved and (is_main_work or _has_static_rows(array))}


def _has_static_rows(array: SSAValue) -> bool:
    assert isinstance(array.type, MemRefType)
    strides = array.type.layout.get_strides() if isinstance(array.type.layout, StridedLayoutAttr) else ()
    return shape_of(array)[-1] != DYNAMIC_INDEX and None not in strides


def _fixed_row(array: SSAValue) -> list[int]:
    return [size for size in shape_of(array)[-1:] if size != DYNAMIC_INDEX]


def _fixed_pitches(array: SSAValue) -> list[int]:
    assert isinstance(array.type, MemRefType)
    if isinstance(array.type.layout, StridedLayoutAttr):
        return [stride for stride in array.type.layout.get_strides()[:-1] if stride is not None]
    return _fixed_row(array)


def _has_regular_sizes(array: SSAValue) -> bool:
    return all(0 < size <= MAX_REGULAR_SIZE for size in shape_of(array) if size != DYNAMIC_INDEX)


def can_be_regular(array: SSAValue, alignment: int) -> bool:
    steps, element = _fixed_row(array) + _fixed_pitches(array), bytes_of(element_type_of(array))
    return _has_regular_sizes(array) and all(step * element % alignment == 0 for step in steps)


def _sink_narrow_floats(launch: LaunchOp) -> bool:
    """A host has no f16 arithmetic, so the kernel takes that over. Returns whether there was any."""

    def is_narrow(op: Operation) -> bool:
        return any(
            type in ELEMENT_TYPES and is_float(type) and bytes_of(type) < 4
            for type in (*op.operand_types, *op.result_types)
        )

    function = _function_of(launch)
    arithmetic = (op for op in function.walk() if is_scalar_math(op) and op.operands and not launch.is_ancestor(op))
    if not (narrow := [result for op in arithmetic if is_narrow(op) for result in op.results]):
        return False
    for_device = dependents(narrow, function)

    def stays_on_host(value: SSAValue) -> bool:
        return value not in for_device or not isinstance(value.owner, Operation) or bool(launches(value.owner))

    sunk = defining_ops(kernel_parameters(launch), stays_on_host)
    users, copies = ops_of(launch, Operation)[1:], dict[SSAValue, SSAValue]()
    Rewriter.insert_op([op.clone(copies) for op in sunk], InsertPoint.at_start(launch.body.block))
    for user in users:
        user.operands = [copies.get(operand, operand) for operand in user.operands]
    return bool(sunk)

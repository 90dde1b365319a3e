"""Covers a step's arrays with as few calls as the limits on repeats and strides allow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilemlir.dialects.ascend import vector
from tilemlir.dialects.ascend.base import BLOCK_BYTES
from tilemlir.dialects.ascend.vector import MOST_REPEATS, REPEAT_BYTES, TYPE_BYTES
from tilemlir.dialects.tile import buf_type
from tilemlir.dialects.tile.plain import Setting
from tilemlir.ir.builder import Builder, index
from tilemlir.lowering.ascend.select.vector.arrays import Array, DenseLayout, Step
from tilemlir.targets.description import round_up

_REPEATS_WHEN_SPLIT = 240  # so that the next call's operands start on a block, even at 2 bytes a repeat


class Sweep(NamedTuple):
    """A direction through all operands at once, with the bytes that each moves by."""

    extent: int
    strides: tuple[int, ...]

    def times(self, factor: int) -> tuple[int, ...]:
        return tuple(stride * factor for stride in self.strides)


@dataclass(frozen=True)
class Call:
    lanes: int
    """The count, or with `repeats` the lanes of each."""
    loops: tuple[Sweep, ...] = ()
    repeats: Sweep | None = None
    skips: tuple[tuple[int, ...], ...] = ()
    """Byte distances from the operands' starts, which add up."""
    block_strides: tuple[int, ...] = ()
    """If the blocks of a repeat are not simply neighbours."""


def _issued(calls: Sequence[Call]) -> int:
    return sum(math.prod(loop.extent for loop in call.loops) for call in calls)


def _merged(sweeps: Sequence[Sweep]) -> list[Sweep]:
    merged: list[Sweep] = []
    for sweep in sweeps:
        if merged and merged[-1].strides == sweep.times(sweep.extent):
            merged[-1] = Sweep(merged[-1].extent * sweep.extent, sweep.strides)
        elif sweep.extent > 1:
            merged.append(sweep)
    return merged


def _within_repeat_limit(call: Call) -> list[Call]:
    assert call.repeats is not None
    extent, strides = call.repeats
    if extent <= MOST_REPEATS:
        return [call]
    parts, rest = divmod(extent, _REPEATS_WHEN_SPLIT)
    loop = Sweep(parts, call.repeats.times(_REPEATS_WHEN_SPLIT))
    calls = [replace(call, loops=(*call.loops, loop), repeats=Sweep(_REPEATS_WHEN_SPLIT, strides))]
    return calls + [replace(call, repeats=Sweep(rest, strides), skips=(*call.skips, loop.times(parts)))] * (rest > 0)


def _repeated(lanes: int, sweeps: Sequence[Sweep], longest: int, skip: tuple[int, ...]) -> list[Call]:
    """Calls of at most a repeat's `lanes`, whose repeats run along the sweep that leaves fewest of them."""
    choices = [[Call(lanes, tuple(sweeps), Sweep(1, (0,) * len(skip)), (skip,))]]
    for position, sweep in enumerate(sweeps):
        if max(sweep.strides) <= longest * BLOCK_BYTES and sweep.extent > 1:
            others = (*sweeps[:position], *sweeps[position + 1 :])
            choices.append(_within_repeat_limit(Call(lanes, others, sweep, (skip,))))
    return min(reversed(choices), key=_issued)


def _strided_calls(step: Step, arrays: list[Array]) -> list[Call]:
    values, op_type = (step.result, *step.inputs), step.op_type
    shape = step.inputs[0].shape if op_type is vector.ReduceRepeatOp else step.result.shape
    sweeps = _merged([Sweep(axis.extent, tuple(array.stride(axis) for array in arrays)) for axis in shape[:-1]])
    still = (0,) * len(arrays)
    if op_type is vector.ReduceRepeatOp:
        return _repeated(shape[-1].extent, sweeps, op_type.LONGEST_STRIDE // 8, still)
    halves = 2 if step.settings["type"] == "u16" else 1  # And, Or and Not see 32 bits as two lanes
    sizes = [0 if value.blocked else value.size // halves for value in values]
    if op_type is vector.GatherOp:
        sizes[1], sweeps = 0, [Sweep(extent, (dest, 0, table)) for extent, (dest, _, table) in sweeps]
    row = Sweep((shape[-1].extent if shape else 1) * halves, tuple(sizes))
    if sweeps:
        pitch = sweeps[-1].strides[0] // sizes[0]
        # One run over several rows also covers their padding, where Gather would meet junk addresses.
        padded = arrays[0].padded_row == sweeps[-1].strides[0] and op_type is not vector.GatherOp
        if sweeps[-1].strides == row.times(pitch) and (pitch == row.extent or padded):
            row = Sweep((sweeps.pop().extent - 1) * pitch + row.extent, row.strides)
    choices = []
    if op_type.COUNTED and not any(value.blocked for value in values):
        choices.append([Call(row.extent, tuple(sweeps))])
    if op_type.REPEATED:
        width = REPEAT_BYTES // max(value.size // halves for value in values)
        whole, rest = divmod(row.extent, width)
        along, longest = Sweep(whole, row.times(width)), op_type.LONGEST_STRIDE
        body = _repeated(width, [*sweeps, along], longest, still) if whole else []
        choices.append(body + (_repeated(rest, sweeps, longest, along.times(whole)) if rest else []))
    return min(choices, key=_issued)


def _block_reductions(step: Step, arrays: list[Array]) -> list[Call]:
    """A repeat takes eight blocks: those of a long row, or eight rows of one block each."""
    *outer, last = (Sweep(axis.extent, tuple(array.stride(axis) for array in arrays)) for axis in step.inputs[0].shape)
    per_block, longest = BLOCK_BYTES // step.result.size, step.op_type.LONGEST_STRIDE
    if last.extent > per_block:
        along = Sweep(last.extent // (8 * per_block), (BLOCK_BYTES, REPEAT_BYTES))
        return _repeated(8 * per_block, _merged([*outer, along]), longest, (0, 0))
    *outer, rows = outer
    whole, rest = divmod(rows.extent, 8)
    along = Sweep(whole, rows.times(8))
    calls = _repeated(8 * per_block, _merged([*outer, along]), longest, (0, 0)) if whole else []
    calls += _repeated(rest * per_block, _merged(outer), longest, along.times(whole)) if rest else []
    return [replace(call, block_strides=(1, rows.strides[1] // BLOCK_BYTES)) for call in calls]


def _calls(step: Step, arrays: list[Array], layout: DenseLayout) -> list[Call]:
    count, size = layout.count(step.result.shape), TYPE_BYTES[step.settings["type"]]
    if issubclass(step.op_type, vector.ComparisonOp):
        return [Call(round_up(count, REPEAT_BYTES // size))]
    if issubclass(step.op_type, vector.BitsOp | vector.RampOp):
        return [Call(count)]
    if not step.result.size:  # logic on masks
        return [Call(-(-count // 16))]
    if step.op_type is vector.BroadcastBlocksOp:
        groups = _within_repeat_limit(Call(8, repeats=Sweep(-(-count // 8), (REPEAT_BYTES, 8 * size))))
        return [replace(call, lanes=8 * call.repeats.extent, repeats=None) for call in groups if call.repeats]
    if step.op_type is vector.ReduceBlocksOp:
        return _block_reductions(step, arrays)
    return [Call(BLOCK_BYTES // size)] if step.result.blocked else _strided_calls(step, arrays)


def write_calls(step: Step, layout: DenseLayout, engine: str) -> None:
    """Adds the ops of a step whose values have their places."""
    values = (step.result, *step.inputs)
    arrays = [value.array for value in values if value.array is not None]
    b, elements = Builder.before(step.anchor), [buf_type(array.tile).element_bytes for array in arrays]
    operands = [array.tile for array in arrays] + ([] if step.scalar is None else [step.scalar])
    if any(array.offset is not None for array in arrays):
        operands += [b.constant(0, index) if array.offset is None else array.offset for array in arrays]

    def in_elements(distances: Sequence[int]) -> list[int]:
        return [distance // size for distance, size in zip(distances, elements, strict=True)]

    for call in _calls(step, arrays, layout):
        settings: dict[str, Setting] = {**step.settings}
        if call.repeats is None:
            settings["count"] = call.lanes
        else:
            units = [BLOCK_BYTES] * len(arrays)
            units[0] = step.result.size if step.op_type is vector.ReduceRepeatOp else BLOCK_BYTES
            settings |= {"mask": call.lanes, "repeats": call.repeats.extent}
            settings["block_strides"] = list(call.block_strides) or [int(not value.blocked) for value in values]
            settings["repeat_strides"] = [
                stride // unit for stride, unit in zip(call.repeats.strides, units, strict=True)
            ]
        starts = [sum(parts) for parts in zip((array.start for array in arrays), *call.skips, strict=True)]
        loops = [loop for loop in call.loops if loop.extent > 1]
        settings["starts"] = in_elements(starts) if any(starts) else None
        settings["trips"] = [loop.extent for loop in loops] or None
        settings["steps"] = [distance for loop in loops for distance in in_elements(loop.strides)] or None
        b.add(step.op_type(*operands, result=None, **settings), engine)

"""Reductions of each repeat, or of each block, to one value."""

import numpy as np

from tilemlir.sim.ascend.calls import Array, Fault, Tensor
from tilemlir.sim.ascend.cells import Junk, decode, encode
from tilemlir.sim.ascend.lanes import Lanes, Layout, clash, read_lanes, region_of
from tilemlir.sim.ascend.step import Step

_SUM, _MAX = 0, 1
_VALUE_INDEX, _INDEX_VALUE, _ONLY_VALUE, _ONLY_INDEX = range(4)


def _reduce(step: Step, lanes: Lanes, src: Tensor, group: int) -> tuple[Array, Array, Array, Junk]:
    """For each group of lanes with an active one: its number, its result, the lane of that, and its junk."""
    kind = step.call["reduceType"]
    values, junk = decode(read_lanes(step, lanes, src), src.dtype)
    repeat, lane = lanes.active()
    flat = repeat * lanes.width + lane
    used = np.unique(flat // group)
    if step.core.arch.vectors_in_registers:  # A block with no active lane gives the neutral value.
        used = np.arange(lanes.repeats * lanes.width // group)

    def spread(elements: Array, neutral: float) -> Array:
        full = np.full(lanes.repeats * lanes.width, neutral, elements.dtype)
        full[flat] = elements
        rows: Array = full.reshape(-1, group)[used]
        return rows

    least, greatest = (
        (np.iinfo(src.dtype).min, np.iinfo(src.dtype).max) if src.dtype.kind in "iu" else (-np.inf, np.inf)
    )
    rows = spread(values, 0 if kind == _SUM else least if kind == _MAX else greatest)
    if kind == _SUM:
        while rows.shape[1] > 1:  # The hardware adds neighbours in a tree, rounding at each level.
            rows = rows[:, ::2] + rows[:, 1::2]
    best = rows.argmax(axis=1) if kind == _MAX else rows.argmin(axis=1)
    return used, rows[np.arange(used.size), best], best, None if junk is None else spread(junk, 0).max(axis=1)


def _operands(step: Step) -> tuple[Tensor, Lanes]:
    src = step.tensor("src", step.call.form)
    step.tensor("dst", alignment=1).require_type([src.type])
    return src, Lanes.of(step, src.itemsize)


def _write(step: Step, dst: Tensor, source: Layout, addresses: Array, repeats: Array, cells: Array) -> None:
    size = cells.size // addresses.size
    target, read = region_of(addresses, size), source.region()
    step.core.check_bounds(dst, target.low, target.high)
    if target.low < read.high and read.low < target.high and clash(addresses, repeats, size, source)[0]:
        raise Fault(f"{step.core.describe(dst)} overlaps src: a repeat reads what an earlier repeat wrote")
    step.write(dst, target, cells)


def reduce_repeats(step: Step) -> None:
    call, (src, lanes) = step.call, _operands(step)
    order = _ONLY_VALUE if call["reduceType"] == _SUM else call["order"]
    size = {_ONLY_VALUE: src.itemsize, _ONLY_INDEX: 4}.get(order, 2 * src.itemsize)
    dst = step.tensor("dst", alignment=size)
    if not lanes.total:
        return
    repeats, values, best, junk = _reduce(step, lanes, src, lanes.width)
    indices = best.astype(np.uint32 if order == _ONLY_INDEX else f"u{src.itemsize}")
    value, index = (encode(part, junk).reshape(repeats.size, -1) for part in (values, indices))
    parts = {_VALUE_INDEX: [value, index], _INDEX_VALUE: [index, value], _ONLY_VALUE: [value], _ONLY_INDEX: [index]}
    addresses = dst.address + repeats * call["dstRepStride"] * size
    _write(step, dst, Layout.of(call, lanes, src), addresses, repeats, np.hstack(parts[order]))


def reduce_blocks(step: Step) -> None:
    call, (src, lanes) = step.call, _operands(step)
    dst = step.tensor("dst", alignment=8 * src.itemsize)
    if not lanes.total:
        return
    blocks, values, _, junk = _reduce(step, lanes, src, lanes.width // 8)
    addresses = dst.address + (blocks // 8 * 8 * call["dstRepStride"] + blocks % 8) * src.itemsize
    _write(step, dst, Layout.of(call, lanes, src), addresses, blocks // 8, encode(values, junk))

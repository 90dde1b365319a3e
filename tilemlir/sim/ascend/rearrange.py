"""Vector instructions that only move elements: Copy, Brcb, the gathers, Scatter and Transpose."""

import numpy as np

from tilemlir.sim.ascend.arch import BLOCK, FRACTAL, REPEAT
from tilemlir.sim.ascend.calls import Array, Fault, Tensor
from tilemlir.sim.ascend.cells import decode
from tilemlir.sim.ascend.lanes import Lanes, Layout, read_lanes, region_of, write_lanes
from tilemlir.sim.ascend.step import Step
from tilemlir.sim.checker import Region, scattered, span, strided

_PATTERNS = {1: (0, 2), 2: (1, 2), 3: (0, 4), 4: (1, 4), 5: (2, 4), 6: (3, 4), 7: (0, 1)}
"""The first lane that each built-in pattern of GatherMask keeps, and the step to the next."""
_NARROW_REACH = 2**16
"""Where vectors are in registers, offsets reach this many elements of 8 or 16 bits."""


def copy_lanes(step: Step) -> None:
    dst, src = step.tensor("dst", "Copy"), step.tensor("src")
    lanes = Lanes.of(step, dst.itemsize)
    if lanes.total:
        write_lanes(step, lanes, dst, read_lanes(step, lanes, src), [src])


def broadcast_blocks(step: Step) -> None:
    """Each repeat fills 8 blocks, each with the next element of the source."""
    dst, src, repeats = step.tensor("dst", "Brcb"), step.tensor("src"), step.call["repeatTime"]
    if repeats:
        width = REPEAT // dst.itemsize
        lanes, source = Lanes.first(width, repeats * width), span(src.address, repeats * 8 * src.itemsize)
        step.require_apart(dst, Layout.of(step.call, lanes, dst).region(), src, source)
        elements = step.read(src, source).reshape(-1, src.itemsize)
        write_lanes(step, lanes, dst, np.tile(elements, BLOCK // src.itemsize), [])


def _offsets(step: Step, lanes: Lanes, role: str, base: int, multiple: int) -> Array:
    table = step.tensor(role)
    offsets, junk = decode(read_lanes(step, lanes, table), table.dtype)
    step.require_good(junk, "is used as an offset")
    if base % multiple or (offsets % multiple).any():
        raise Fault(f"misaligned offset: offsets count bytes, and must be multiples of {multiple}")
    if step.core.arch.vectors_in_registers and multiple < 4 and offsets.max() >= _NARROW_REACH * multiple:
        raise Fault(f"an offset is {offsets.max()}, but must be below {_NARROW_REACH * multiple} for this type")
    return offsets.astype(np.int64) + base


def _gather(step: Step, lanes: Lanes, dst: Tensor, src: Tensor, source: Region) -> None:
    step.require_apart(dst, Layout.of(step.call, lanes, dst).region(), src, source)
    write_lanes(step, lanes, dst, step.read(src, source), [])


def gather(step: Step) -> None:
    dst, src = step.tensor("dst", "Gather"), step.tensor("src")
    lanes = Lanes.of(step, dst.itemsize)
    if lanes.total:
        offsets = _offsets(step, lanes, "srcOffset", step.call["srcBaseAddr"], src.itemsize)
        _gather(step, lanes, dst, src, scattered(src.address + offsets, src.itemsize))


def gather_blocks(step: Step) -> None:
    dst, src, repeats = step.tensor("dst", "Gatherb"), step.tensor("src"), step.call["repeatTime"]
    if repeats:
        offsets, width = _offsets(step, Lanes.first(8, repeats * 8), "offset", 0, BLOCK), REPEAT // dst.itemsize
        _gather(step, Lanes.first(width, repeats * width), dst, src, scattered(src.address + offsets, BLOCK))


def scatter(step: Step) -> None:
    call, dst, src = step.call, step.tensor("dst", "Scatter"), step.tensor("src")
    lanes = Lanes.of(step, dst.itemsize)
    if not lanes.total:
        return
    offsets = _offsets(step, lanes, "dstOffset", call["dstBaseAddr"], dst.itemsize)
    if np.unique(offsets).size < offsets.size:
        raise Fault("two offsets are equal, which leaves the result undefined")
    target = scattered(dst.address + offsets, dst.itemsize)
    for source in src, step.tensor("dstOffset"):
        step.require_apart(dst, target, source, Layout.of(call, lanes, source).region())
    step.write(dst, target, read_lanes(step, lanes, src))


def _kept(step: Step, repeats: int, width: int, itemsize: int) -> Array:
    """Whether GatherMask keeps each lane of each repeat."""
    call, lane = step.call, np.arange(width)
    if "src1Pattern" in call:
        first, every = _PATTERNS[call["src1Pattern"]]
        return np.tile(lane % every == first, repeats)
    pattern = step.tensor("src1")
    pattern.require_type([f"uint{8 * itemsize}"])
    rows = strided(pattern.address, -(-width // 8), (repeats, call["src1RepeatStride"] * BLOCK))
    cells = step.read(pattern, rows)[:, lane // 8]
    step.require_good(cells * (cells >> lane % 8 + 8 & 1), "is used as a pattern")
    kept: Array = (cells >> lane % 8 & 1).ravel() == 1
    return kept


def compress(step: Step) -> None:
    """GatherMask packs the lanes that it keeps, from all repeats, at the start of dst."""
    call, dst, src = step.call, step.tensor("dst", "GatherMask"), step.tensor("src0")
    item, repeats = src.itemsize, call["repeatTimes"]
    width = call["mask"] if call["reduceMode"] else REPEAT // item
    if not 0 < width * item <= step.core.arch.memories["ub"].capacity:
        raise Fault(f"mask is {width}, but with reduceMode it counts the elements of a repeat, from 1 to what UB holds")
    step.core.counts[call.name] = 0
    if not repeats:
        return
    block, byte = np.divmod(np.arange(width) * item, BLOCK)
    blocks = np.arange(repeats)[:, None] * call["src0RepeatStride"] + block * call["src0BlockStride"]
    addresses = (src.address + blocks * BLOCK + byte).ravel()
    source, kept = region_of(addresses, item), _kept(step, repeats, width, item)
    cells = step.read(src, source).reshape(-1, item)[kept]
    step.core.counts[call.name] = len(cells)
    if len(cells):
        target = span(dst.address, cells.size)
        if dst.address != src.address or (np.diff(addresses) <= 0).any():  # In place, the writes trail the reads.
            step.require_apart(dst, target, src, source)
        step.write(dst, target, cells)


def transpose(step: Step) -> None:
    dst, src = step.tensor("dst", "Transpose"), step.tensor("src")
    if 0 < abs(dst.address - src.address) < FRACTAL:
        raise Fault(f"{step.core.describe(dst)} overlaps src in part")
    cells = step.read(src, span(src.address, FRACTAL)).reshape(16, 16, 2)
    step.write(dst, span(dst.address, FRACTAL), cells.swapaxes(0, 1))

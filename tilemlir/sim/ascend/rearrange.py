"""Vector instructions that only move elements: Copy, Brcb, Gather and Transpose."""

import numpy as np

from tilemlir.sim.ascend.arch import BLOCK, FRACTAL, REPEAT
from tilemlir.sim.ascend.calls import Fault, Tensor
from tilemlir.sim.ascend.cells import decode
from tilemlir.sim.ascend.lanes import Lanes, Layout, read_lanes, write_lanes
from tilemlir.sim.ascend.step import Step
from tilemlir.sim.checker import Region, scattered, span


def _require_apart(step: Step, lanes: Lanes, dst: Tensor, read: Region) -> None:
    written = Layout.of(step.call, lanes, dst).region()
    if written.low < read.high and read.low < written.high and np.isin(written.cells(1), read.cells(1)).any():
        raise Fault(f"{step.core.describe(dst)} overlaps src, but {step.call.name} does not work in place")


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
        _require_apart(step, lanes, dst, source)
        elements = step.read(src, source).reshape(-1, src.itemsize)
        write_lanes(step, lanes, dst, np.tile(elements, BLOCK // src.itemsize), [])


def gather(step: Step) -> None:
    dst, src, table = step.tensor("dst", "Gather"), step.tensor("src"), step.tensor("srcOffset")
    lanes = Lanes.of(step, dst.itemsize)
    if not lanes.total:
        return
    offsets, junk = decode(read_lanes(step, lanes, table), table.dtype)
    if junk is not None:
        raise Fault(f"junk is used as an offset\n  it comes from {step.core.shared.origins.story(int(junk.max()))}")
    source = scattered(offsets.astype(np.int64) + src.address + step.call["srcBaseAddr"], src.itemsize)
    if source.alignment < src.itemsize:
        raise Fault(f"misaligned offset: offsets count bytes, and must be multiples of {src.itemsize}")
    _require_apart(step, lanes, dst, source)
    write_lanes(step, lanes, dst, step.read(src, source), [])


def transpose(step: Step) -> None:
    dst, src = step.tensor("dst", "Transpose"), step.tensor("src")
    if 0 < abs(dst.address - src.address) < FRACTAL:
        raise Fault(f"{step.core.describe(dst)} overlaps src in part")
    cells = step.read(src, span(src.address, FRACTAL)).reshape(16, 16, 2)
    step.write(dst, span(dst.address, FRACTAL), cells.swapaxes(0, 1))

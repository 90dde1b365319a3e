"""Compare, which packs a bit for each lane, and Select, which reads such bits."""

import numpy as np

from tilemlir.sim.ascend.arch import REPEAT
from tilemlir.sim.ascend.calls import Fault
from tilemlir.sim.ascend.cells import JUNK_BITS, decode, encode, has_junk, worst
from tilemlir.sim.ascend.lanes import Lanes, Layout, clash, read_lanes, region_of, write_lanes
from tilemlir.sim.ascend.step import Step
from tilemlir.sim.checker import span

_COMPARISONS = (np.less, np.greater, np.equal, np.less_equal, np.greater_equal, np.not_equal)
_SAME_BITS_EACH_REPEAT, _TENSOR_AND_SCALAR = 0, 1


def compare(step: Step) -> None:
    call, dst = step.call, step.tensor("dst")
    dst.require_type(["uint8"] if "scalar" in call else ["int8", "uint8"])
    sources = [step.tensor(role, "compare") for role in ("src", "src0", "src1") if role in call]
    comparison, width = _COMPARISONS[call["cmpMode"]], REPEAT // sources[0].itemsize
    library = step.core.arch.vectors_in_registers
    if sources[0].type == "int32" and not library and comparison is not np.equal:
        raise Fault("int32 can be compared with CMPMODE::EQ only")
    if step.modes.counter:
        raise Fault("the model does not run a comparison in the counter mask mode")
    count = call["count"] if "count" in call else call["repeatTime"] * width
    if count % width:
        raise Fault(f"count is {count}, but must fill whole repeats of {width}: the hardware silently drops the rest")
    if not count:
        return
    target = span(dst.address, count // 8)
    step.core.check_bounds(dst, target.low, target.high)
    lanes = Lanes.first(width, count)
    values, words = zip(*(decode(read_lanes(step, lanes, source), source.dtype) for source in sources), strict=True)
    bits = comparison(values[0], call.scalar("scalar") if "scalar" in call else values[1])
    cells = encode(np.packbits(bits, bitorder="little"))
    junk = worst(*words)
    if library and "count" not in call and (masked := Lanes.of(step, sources[0].itemsize)).total < count:
        # The instruction ignores the mask. The library obeys it, and the manual leaves the other bits open.
        unchosen = np.full((lanes.repeats, width), step.junk("a lane outside the mask of"), np.uint32)
        if masked.total:
            unchosen[masked.active()] = 0
        junk = worst(junk, unchosen.ravel())
    if junk is not None:
        cells |= junk.reshape(-1, 8).max(axis=1) & 0xFFFF0000 | encode(np.packbits(junk > 0, bitorder="little")) << 8
    for source in sources:
        layout, written = Layout.of(call, lanes, source), np.arange(count // 8)
        near = layout.region().low < target.high and target.low < layout.region().high
        if near and clash(dst.address + written, written * 8 // width, 1, layout)[0]:
            raise Fault(f"{step.core.describe(dst)} overlaps {source.role}: a repeat reads what an earlier one wrote")
    step.write(dst, target, cells)


def select(step: Step) -> None:
    call, dst, mask = step.call, step.tensor("dst", "Select"), step.tensor("selMask")
    mask.require_type(["uint8", "uint16", "uint32", "uint64"])
    if ("scalar" in call) != (call["selMode"] == _TENSOR_AND_SCALAR):
        raise Fault("VSEL_TENSOR_SCALAR_MODE goes with a scalar second source, and the other modes with a tensor")
    lanes = Lanes.of(step, dst.itemsize)
    if not lanes.total:
        return
    repeat, lane = lanes.active()
    index = lane if call["selMode"] == _SAME_BITS_EACH_REPEAT else repeat * lanes.width + lane
    packed = step.read(mask, region_of(mask.address + np.arange(index.max() // 8 + 1), 1)).ravel()[index // 8]
    bits = packed >> index % 8
    sources = [step.tensor(role) for role in ("src0", "src1") if role in call]
    choices = [read_lanes(step, lanes, source).reshape(lanes.total, -1) for source in sources]
    cells = np.where(bits[:, None] & 1, choices[0], encode(call.scalar("scalar")) if "scalar" in call else choices[1])
    if has_junk(packed):
        cells = np.where(bits[:, None] >> 8 & 1, packed[:, None] | JUNK_BITS, cells)
    write_lanes(step, lanes, dst, cells, sources)

"""Which elements a vector instruction touches.

An instruction runs repeats of 8 blocks. Lane `l` of repeat `r` of an operand with `p` elements to a block lies
`r * RepStride + l // p * BlkStride` blocks from its start, at element `l % p`. The count form is the same with
dense strides and as many repeats as it needs. Values travel as flat arrays of the active lanes, repeat by repeat.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilemlir.sim.ascend.arch import BLOCK, REPEAT
from tilemlir.sim.ascend.calls import Array, Call, Fault, Tensor
from tilemlir.sim.ascend.step import Step
from tilemlir.sim.checker import Region


def mask_of(call: Call, lanes: int) -> int:
    """The bit for each lane that a call's mask argument gives."""
    if "mask" not in call:
        return call["maskLow"] % 2**64 | call["maskHigh"] % 2**64 << 64
    if not 0 <= call["mask"] <= lanes:
        raise Fault(f"mask is {call['mask']}, but a repeat of this type has at most {lanes} lanes")
    return (1 << call["mask"]) - 1


class Lanes(NamedTuple):
    """Of `repeats` repeats of `width` lanes, those that `mask` has, up to `total` in all."""

    width: int
    repeats: int
    mask: int
    total: int

    @staticmethod
    def first(width: int, count: int) -> "Lanes":
        return Lanes(width, -(-count // width), (1 << width) - 1, count)

    @staticmethod
    def of(step: Step, itemsize: int) -> "Lanes":
        call, modes, width = step.call, step.modes, REPEAT // itemsize
        own_mask = call.get("isSetMask", 1)
        if "count" in call and own_mask:
            count = call["count"]
        elif modes.counter:
            if call.form == "copy_lanes" or (own_mask and "mask" in call):
                raise Fault("the model does not run this form of the call in the counter mask mode")
            count = (mask_of(call, width) if own_mask else modes.mask) % 2**64
        elif "count" in call:
            raise Fault("a count with isSetMask = false needs SetMaskCount() first")
        else:
            mask = (mask_of(call, width) if own_mask else modes.mask) % (1 << width)
            return Lanes(width, call["repeatTime"], mask, call["repeatTime"] * mask.bit_count())
        if count > step.core.arch.memories["ub"].capacity:
            raise Fault(f"the count is {count}, which is more than UB holds")
        return Lanes.first(width, count)

    def pairs(self) -> "Lanes":
        """A lane for each two, which share a byte of a 4-bit type."""
        bits = f"{self.mask:0{self.width}b}"
        if self.total % 2 or bits[::2] != bits[1::2]:
            raise Fault("two 4-bit elements share a byte, so the count or the mask must take both or neither")
        return Lanes(self.width // 2, self.repeats, int(bits[::2], 2), self.total // 2)

    def active(self) -> tuple[Array, Array]:
        """The repeat and the lane of each element."""
        return _active(self)


@lru_cache(256)
def _active(lanes: Lanes) -> tuple[Array, Array]:
    chosen = np.array([lane for lane in range(lanes.width) if lanes.mask >> lane & 1])
    repeats = np.repeat(np.arange(lanes.repeats), chosen.size)
    return repeats[: lanes.total], np.tile(chosen, lanes.repeats)[: lanes.total]


def region_of(addresses: Array, itemsize: int) -> Region:
    """The elements at `addresses`, in pieces as long as their spacing allows."""
    breaks = np.flatnonzero(np.diff(addresses) != itemsize) + 1
    run = int(np.gcd.reduce(breaks, initial=addresses.size))
    return Region(addresses[::run].copy(), run * itemsize)


class Layout(NamedTuple):
    """Where one operand's lanes lie. Strides are in bytes."""

    lanes: Lanes
    address: int
    itemsize: int
    block_stride: int
    repeat_stride: int

    @staticmethod
    def of(call: Call, lanes: Lanes, tensor: Tensor) -> "Layout":
        block = call.get(f"{tensor.role}BlkStride", 1) * BLOCK
        repeat = call.get(f"{tensor.role}RepStride", lanes.width * tensor.itemsize // BLOCK) * BLOCK
        return Layout(lanes, tensor.address, tensor.itemsize, block, repeat)

    def addresses(self) -> Array:
        repeat, lane = self.lanes.active()
        block, byte = np.divmod(lane * self.itemsize, BLOCK)
        addresses: Array = self.address + repeat * self.repeat_stride + block * self.block_stride + byte
        return addresses

    def region(self) -> Region:
        return _region(self)


@lru_cache(1024)
def _region(layout: Layout) -> Region:
    return region_of(layout.addresses(), layout.itemsize)


def clash(written: Array, writers: Array, size: int, source: Layout) -> tuple[bool, Array]:
    """Whether a repeat reads what an earlier one wrote, and the repeats that read what they themselves write.

    The repeats `writers` write `size` bytes at each of `written`.
    """
    read, readers = source.addresses(), source.lanes.active()[0]
    low, unit = min(written.min(), read.min()), min(size, source.itemsize)
    first_writer = np.full((max(written.max() + size, read.max() + source.itemsize) - low) // unit, readers[-1] + 1)
    units = (written - low)[:, None] // unit + np.arange(size // unit)
    np.minimum.at(first_writer, units, np.broadcast_to(writers[:, None], units.shape))
    seen = first_writer[(read - low)[:, None] // unit + np.arange(source.itemsize // unit)].min(axis=1)
    return bool((seen < readers).any()), np.unique(readers[seen == readers])


@lru_cache(1024)
def overlap_problem(target: Layout, source: Layout) -> str:
    """How the operands break the vendor's rule on overlap; empty if they keep it."""
    written, read = target.region(), source.region()
    if written.high <= read.low or read.high <= written.low:
        return ""
    repeats, addresses = target.lanes.active()[0], target.addresses()
    carried, in_place = clash(addresses, repeats, target.itemsize, source)
    if carried:
        return "a repeat reads what an earlier repeat wrote"
    if target.itemsize < source.itemsize:  # A narrower result may start where its source does.
        differs = repeats[addresses > source.addresses()]
    else:
        differs = repeats[(addresses != source.addresses()) | (target.itemsize != source.itemsize)]
    return "within a repeat they must coincide exactly or not at all" if np.isin(in_place, differs).any() else ""


def read_lanes(step: Step, lanes: Lanes, tensor: Tensor) -> Array:
    return step.read(tensor, Layout.of(step.call, lanes, tensor).region()).ravel()


def write_lanes(step: Step, lanes: Lanes, dst: Tensor, cells: Array, sources: Sequence[Tensor]) -> None:
    target = Layout.of(step.call, lanes, dst)
    step.core.check_bounds(dst, target.region().low, target.region().high)
    for source in sources:
        if problem := overlap_problem(target, Layout.of(step.call, lanes, source)):
            raise Fault(f"{step.core.describe(dst)} overlaps {source.role}: {problem}")
    step.write(dst, target.region(), cells)

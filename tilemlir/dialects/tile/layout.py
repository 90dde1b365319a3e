"""Where each element of a tile lives: one algebra for swizzled memory, fractals and register fragments.

An index along one dimension is written in mixed radix, and each digit (a *mode*) has a stride:

    [128:64] [4:8192, 64:1] ^128

is a 128x256 tile stored as four panels of 64 columns: column 70 has the digits (1, 6), so element (2, 70) is at
2*64 + 1*8192 + 6*1. The byte address is then XOR-swizzled in rows of 128 bytes.

In a fragment, a stride that ends in `w` counts workers (threads) and the others count a worker's registers:

    [2:2, 8:4w] [4:1w, 2:1]

is the 16x8 accumulator of one warp. Workers that no mode tells apart hold copies, so dropping a dimension gives
both the result of a reduction and the operand of a broadcast. The extents may multiply to more than the size; the
excess is padding. A bit-matrix layout would compose more freely, but could not describe sizes such as 96 or 229.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, ParametrizedAttribute, SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.tile.operands import buf_type

_MODE = r"[1-9]\d{0,8}:[1-9]\d{0,8}w?"
_SYNTAX = re.compile(rf"(?:\[(?:{_MODE}(?:, {_MODE})*)?\] ?)+(?:\^(32|64|128))?")


@dataclass(frozen=True)
class Mode:
    extent: int
    stride: int
    worker: bool = False

    def __str__(self) -> str:
        return f"{self.extent}:{self.stride}{'w' if self.worker else ''}"


def _coalesced(modes: Iterable[Mode]) -> tuple[Mode, ...]:
    merged: list[Mode] = []
    for mode in modes:
        if mode.extent == 1:
            continue
        if merged and merged[-1].worker == mode.worker and merged[-1].stride == mode.extent * mode.stride:
            mode = replace(mode, extent=mode.extent * merged.pop().extent)
        merged.append(mode)
    return tuple(merged)


def cut_at_warps(modes: Iterable[Mode], warp: int) -> list[Mode]:
    """The same digits, where no mode counts both the workers within a warp of `warp` and the warps."""
    cut = []
    for mode in modes:
        if mode.worker and 1 < (lanes := warp // mode.stride) < mode.extent:
            cut += [Mode(mode.extent // lanes, warp, True), replace(mode, extent=lanes)]
        else:
            cut.append(mode)
    return cut


@dataclass(frozen=True, init=False)
class Layout:
    """The modes of each dimension, outermost first, in a canonical form so that equal maps compare equal."""

    dims: tuple[tuple[Mode, ...], ...]
    swizzle: int

    def __init__(self, dims: Iterable[Iterable[Mode]], swizzle: int = 0) -> None:
        object.__setattr__(self, "dims", tuple(_coalesced(modes) for modes in dims))
        object.__setattr__(self, "swizzle", swizzle)

    @staticmethod
    def panels(shape: Sequence[int], width: int, swizzle: int = 0) -> Layout:
        """Row-major panels of `width` columns, one after another. One panel is a plain (padded) row-major tile."""
        dims: list[list[Mode]] = []
        stride = width
        for size in reversed(shape[:-1]):
            dims.insert(0, [Mode(size, stride)])
            stride *= size
        return Layout([*dims, [Mode(-(-shape[-1] // width), stride), Mode(width, 1)]], swizzle)

    @staticmethod
    @cache
    def parse(text: str) -> Layout:
        match = _SYNTAX.fullmatch(text)
        if match is None:
            raise VerifyException(f'"{text}" is not a layout; one looks like "[128:64] [4:8192, 64:1] ^128"')
        dims = [
            [Mode(int(extent), int(stride), bool(w)) for extent, stride, w in re.findall(r"(\d+):(\d+)(w?)", dim)]
            for dim in re.findall(r"\[(.*?)\]", text)
        ]
        return Layout(dims, int(match[1] or 0))

    def __str__(self) -> str:
        text = " ".join(f"[{', '.join(map(str, modes))}]" for modes in self.dims)
        return f"{text} ^{self.swizzle}" if self.swizzle else text

    @property
    def modes(self) -> list[Mode]:
        return [mode for modes in self.dims for mode in modes]

    @property
    def padded_shape(self) -> tuple[int, ...]:
        return tuple(math.prod(mode.extent for mode in modes) for modes in self.dims)

    @property
    def span(self) -> int:
        """The elements of memory, or the registers of one worker, that the tile takes."""
        return max((mode.extent * mode.stride for mode in self.modes if not mode.worker), default=1)

    @property
    def workers(self) -> int:
        """How many workers hold different elements."""
        return math.prod(mode.extent for mode in self.modes if mode.worker)

    @property
    def run(self) -> int:
        """How many neighbours along the last dimension are also neighbours in memory or in registers."""
        last = self.dims[-1][-1:]
        return last[0].extent if last and not last[0].worker and last[0].stride == 1 else 1

    def digits(self, dim: int) -> list[tuple[Mode, int]]:
        """Each mode of a dimension with its place value."""
        modes = self.dims[dim]
        return [(mode, math.prod(inner.extent for inner in modes[at + 1 :])) for at, mode in enumerate(modes)]

    def warps_along(self, dim: int, warp: int) -> int:
        """How many warps of `warp` workers share a dimension out."""
        modes = cut_at_warps(self.dims[dim], warp)
        return math.prod(mode.extent for mode in modes if mode.worker and mode.stride >= warp)

    def transposed(self, really: bool = True) -> Layout:
        return Layout(self.dims[::-1], self.swizzle) if really else self

    def project(self, dims: Sequence[int | None]) -> Layout:
        """The fragment whose dimensions are these of ours; None is a new dimension of size 1."""
        return Layout(() if dim is None else self.dims[dim] for dim in dims).compact()

    def compact(self) -> Layout:
        """The same owners, with the registers renumbered without gaps."""
        strides, stride = {}, 1
        for mode in sorted((mode for mode in self.modes if not mode.worker), key=lambda mode: mode.stride):
            strides[mode], stride = stride, stride * mode.extent
        return Layout([replace(mode, stride=strides.get(mode, mode.stride)) for mode in modes] for modes in self.dims)

    def same_owners(self, other: Layout) -> bool:
        """Whether both fragments give each element to the same workers, digit for digit."""

        def owners(layout: Layout) -> list[list[tuple[int, int]]]:
            return [[(mode.extent, mode.stride * mode.worker) for mode in modes] for modes in layout.dims]

        return owners(self) == owners(other)

    def window(self, shape: Sequence[int], whole: Sequence[int]) -> Layout | None:
        """The layout of an aligned part of a fragment, if every such part has the same owners."""
        dims = []
        for dim, (size, full) in enumerate(zip(shape, whole, strict=True)):
            modes = list(self.dims[dim])
            if size != full:
                outer, place = self.digits(dim)[0]
                if outer.worker or size % place:
                    return None
                modes[0] = replace(outer, extent=size // place)
            dims.append(modes)
        return Layout(dims)


@irdl_attr_definition
class LayoutAttr(ParametrizedAttribute):
    """`#tile.layout<"[128:64] [64:1] ^128">`. It is a string so that an IRDL-loaded dialect can parse it."""

    name = "tile.layout"

    text: StringAttr

    def __init__(self, layout: Layout) -> None:
        super().__init__(StringAttr(str(layout)))

    @property
    def layout(self) -> Layout:
        return Layout.parse(self.text.data)

    def verify(self) -> None:
        Layout.parse(self.text.data)


def as_layout(attribute: Attribute | None) -> Layout | None:
    return attribute.layout if isinstance(attribute, LayoutAttr) else None


def layout_of(tile: SSAValue) -> Layout:
    """The layout in a tile's type; row-major where inference has not yet run."""
    tile_type = buf_type(tile)
    return as_layout(tile_type.layout) or Layout.panels(tile_type.shape, tile_type.shape[-1])

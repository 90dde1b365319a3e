"""What reductions and scans share: which threads hold an axis, and how values pass between them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType, i32
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.analysis.structure import enclosing_loops
from tilemlir.dialects.nvgpu_ext import ReadOp, ShuffleOp, WriteOp
from tilemlir.dialects.tile import BufType, CopyOp, bytes_of, element_type_of, marks, shape_of
from tilemlir.dialects.tile.layout import Layout, LayoutAttr, Mode, cut_at_warps, layout_of
from tilemlir.ir.builder import Builder, Term, is_float
from tilemlir.targets.nvidia_layouts import WARP
from tilemlir.transforms.views import derived_name

MOST_BYTES_APART = 1024


def warp_modes(modes: Iterable[Mode]) -> list[Mode]:
    """Those that tell warps apart."""
    return [mode for mode in cut_at_warps(modes, WARP) if mode.worker and mode.stride >= WARP]


def lane_bits(modes: Iterable[Mode]) -> list[Mode]:
    """A mode of extent 2 for each bit of the lane's number that these modes use. Its stride is the bit."""
    return [
        replace(mode, extent=2, stride=mode.stride << bit)
        for mode in cut_at_warps(modes, WARP)
        if mode.worker and mode.stride < WARP
        for bit in range(mode.extent.bit_length() - 1)
    ]


def read(b: Builder, fragment: SSAValue, register: Term) -> SSAValue:
    return b.result(ReadOp(fragment, b.int32(register).value, result=element_type_of(fragment)))


def write(b: Builder, value: SSAValue, fragment: SSAValue, register: Term) -> None:
    b.add(WriteOp(value, fragment, b.int32(register).value))


def shuffle(b: Builder, value: SSAValue, mask: int) -> SSAValue:
    """The value of the lane whose number differs by `mask`. A narrow one travels in an i32."""
    type = value.type
    if bytes_of(type) >= 4:
        return b.result(ShuffleOp(value, result=type, mask=mask))
    bits = b.result(arith.BitcastOp(value, IntegerType(8 * bytes_of(type)))) if is_float(type) else value
    assert isinstance(bits.type, IntegerType)
    moved = b.result(arith.TruncIOp(shuffle(b, b.result(arith.ExtUIOp(bits, i32)), mask), bits.type))
    return b.result(arith.BitcastOp(moved, type)) if is_float(type) else moved


class Steps:
    """Builds the statements that replace one op, after layouts have been chosen."""

    def __init__(self, op: Operation, engine: str) -> None:
        self.b, self.engine = Builder.before(op), engine

    def add(self, op: Operation, points: Layout | None = None) -> None:
        self.place(self.b.add(op), points)

    def place(self, op: Operation, points: Layout | None) -> None:
        marks.ENGINE.set(op, self.engine)
        marks.POINTS.set(op, points)

    def fragment(self, shape: Sequence[int], element: Attribute, layout: Layout, name: str) -> SSAValue:
        return self.b.alloc(BufType(shape, element, "fragment", LayoutAttr(layout)), name)

    def share(self, fragment: SSAValue, origin: SSAValue) -> SSAValue:
        """A copy in shared memory, where every warp can read it."""
        shape = shape_of(fragment)
        tile = BufType(shape, element_type_of(fragment), "shared", LayoutAttr(Layout.panels(shape, shape[-1])))
        shared = self.b.alloc(tile, derived_name(origin, "of_warps"))
        assert isinstance(shared.owner, Operation)
        marks.APART.set(shared.owner, tile.size_in_bytes <= MOST_BYTES_APART and bool(enclosing_loops(shared.owner)))
        self.add(CopyOp(fragment, shared), layout_of(fragment))
        return shared

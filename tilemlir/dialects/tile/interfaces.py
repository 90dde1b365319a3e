"""What passes ask an op, so that they need no list of op classes. `TileAccess` in traits.py gives its effects."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser

from tilemlir.dialects.tile import fields, syntax
from tilemlir.dialects.tile.traits import TileAccess

if TYPE_CHECKING:
    from tilemlir.dialects.tile.layout import Layout


class PointwiseOp(IRDLOperation):
    """Its points are independent, so any layout may deal them out to the workers."""

    @property
    def extents(self) -> tuple[int, ...]:
        raise NotImplementedError


class AxisOp(TileAccess):
    """Works along one axis of its sources, which are its first operands, and overwrites the others."""

    axis = fields.integer()

    @property
    def sources(self) -> tuple[SSAValue, ...]:
        return tuple(self.operands[:1])

    @property
    def dests(self) -> tuple[SSAValue, ...]:
        return tuple(self.operands[len(self.sources) :])

    @property
    def reads(self) -> tuple[SSAValue, ...]:
        return self.sources

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return self.dests

    @property
    def overwrites(self) -> bool:
        return True

    @classmethod
    def parse_attributes(cls, parser: Parser, *spelt_elsewhere: str) -> dict[str, Attribute]:
        if "axis" not in (attributes := syntax.parse_attributes(parser, *spelt_elsewhere)):
            parser.raise_error(f"{cls.name} needs an axis, such as {{axis = 1}}")
        return attributes


class FoldOp(AxisOp):
    """Its layout constraints: all operands are whole fragments, and the first source's layout decides the others."""

    KEEPS_AXIS: ClassVar = False
    """If so, sources and results have one layout, and may be one tile."""

    def result_layout(self, source: Layout) -> Layout:
        if self.KEEPS_AXIS:
            return source
        return source.project([dim for dim in range(len(source.dims)) if dim != self.axis] or [None])

    def preferred_layout(self, blocked: Layout, warp: int) -> Layout | None:
        """What it would have for its source instead of the usual `blocked` layout; None if any will do."""
        return None

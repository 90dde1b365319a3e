"""Which dimensions of which fragments must be dealt out to the workers alike, if no data is to move between them.

In `s[i, j] -= top[i]; out[i, j] *= top[i]`, the rows of `s`, of `top` and of `out` are one axis.
"""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of
from tilemlir.analysis.points import dims_of
from tilemlir.analysis.structure import statements
from tilemlir.dialects.tile import LaunchOp, shape_of
from tilemlir.dialects.tile.interfaces import FoldOp, PointwiseOp

Axis = tuple[SSAValue | Operation, int]
"""A dimension of a tile or of an op's points, which stands for all that are tied to it."""


class Axes:
    def __init__(self, launch: LaunchOp) -> None:
        self._parents: dict[Axis, Axis] = {}
        self._folded: list[Axis] = []
        self._sliced: list[Axis] = []
        for op in statements(launch):
            if isinstance(op, FoldOp):
                self._add_fold(op)
            elif isinstance(op, PointwiseOp):
                self._add_pointwise(op)
        self.folded = [self.of(*axis) for axis in self._folded]
        """Once for each reduction or scan along it."""
        self.sliced = {self.of(*axis) for axis in self._sliced}

    def of(self, owner: SSAValue | Operation, dim: int) -> Axis:
        axis = owner, dim
        while axis in self._parents:
            axis = self._parents[axis]
        return axis

    def _tie(self, one: Axis, other: Axis) -> None:
        if (root := self.of(*one)) != (kept := self.of(*other)):
            self._parents[root] = kept

    def _add_fold(self, op: FoldOp) -> None:
        self._folded.append((op, op.axis))
        every = range(len(shape_of(op.sources[0])))
        for tile in op.operands:
            dims = every if op.KEEPS_AXIS or tile in op.sources else [dim for dim in every if dim != op.axis]
            for own, dim in enumerate(dims if memory_of(tile) == "fragment" else ()):
                self._tie((op, dim), (tile, own))

    def _add_pointwise(self, op: PointwiseOp) -> None:
        for access in accesses(op):
            part, whole = shape_of(access.view), shape_of(access.root)
            if memory_of(access.view) != "fragment" or len(part) != len(whole):
                continue
            for own, dim in enumerate(dims_of(access, op) or ()):
                if part[own] != whole[own]:
                    self._sliced.append((access.root, own))
                elif dim is not None:
                    self._tie((op, dim), (access.root, own))

"""Loads and stores of a `tile.parallel` that move several points' elements at once, through a few registers."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import memory_of, root_of
from tilemlir.analysis.affine import linear_terms
from tilemlir.analysis.runs import gains_from_vectors, vector_widths
from tilemlir.analysis.scalars import defining_ops, used_by
from tilemlir.analysis.structure import block_of, launch_of
from tilemlir.dialects.nvgpu_ext import LoadVectorOp, ReadOp, StoreVectorOp, WriteOp
from tilemlir.dialects.tile import LoadOp, ParallelOp, StoreOp, bytes_of, constant_int, element_type_of
from tilemlir.dialects.tile.layout import Layout
from tilemlir.dialects.tile.traits import enclosing_ops
from tilemlir.ir.builder import Builder, Int
from tilemlir.lowering.cuda.select.copies import shared_run
from tilemlir.lowering.cuda.select.places import Coordinate, Site
from tilemlir.targets.description import GLOBAL
from tilemlir.transforms.cleanup import is_harmless


def choose_vectors(op: ParallelOp, points: Layout, site: Site) -> dict[LoadOp | StoreOp, int]:
    """The width of each access that becomes a vector. Those that gain little only come with one that gains more."""
    chosen = usable_widths(vector_widths(op, site.block.ranges, points.run), site)
    return chosen if any(map(gains_from_vectors, chosen)) else {}


def usable_widths(widths: dict[LoadOp | StoreOp, int], site: Site) -> dict[LoadOp | StoreOp, int]:
    """As far as each memref's alignment and each tile's layout allow."""
    chosen: dict[LoadOp | StoreOp, int] = {}
    for access, width in widths.items():
        view = access.holder
        if memory_of(view) != GLOBAL:
            width = math.gcd(width, shared_run(view, site))
        elif not site.block.ranges.is_regular(view):
            continue
        if width > 1 and width * bytes_of(element_type_of(view)) >= 4:
            chosen[access] = width
            for at in access.indices:  # remembered from here, where the points' own bounds still show
                _ = site.block.ranges[at]
    return chosen


def _repeat(b: Builder, op: Operation, values: dict[SSAValue, SSAValue]) -> None:
    """Adds a copy of `op`, unless the constant that stands for the point's number leaves it nothing to compute."""
    if isinstance(op, arith.AddiOp | arith.SubiOp | arith.IndexCastOp):
        first, *others = (b.wrap(values.get(value, value)) for value in op.operands)
        if others and others[0].known == 0:
            values[op.result] = first.value
            return
        if None not in (each.known for each in (first, *others)):
            total = sum(others, first) if isinstance(op, arith.AddiOp) else first - sum(others)
            values[op.result] = total.to(op.result.type).value
            return
    b.add(op.clone(values))


@dataclass(frozen=True)
class Vector:
    """It is built inside an unrolled loop over a run's points, under a test of `step` that unrolling decides."""

    op: LoadOp | StoreOp
    width: int
    held: SSAValue
    """A register for each point of the run."""

    def lower(self, site: Site, step: Int, known: dict[SSAValue, Coordinate], may_store: Int) -> scf.IfOp:
        """Returns that test's branch."""
        op, b, element = self.op, site.b, element_type_of(self.held)
        memory, size = root_of(op.holder), self.width * bytes_of(element)
        if isinstance(op, StoreOp):
            b.add(WriteOp(op.value, self.held, step.value))
            with b.when((step % self.width).eq(last := self.width - 1)):
                guard = b.point.block.parent_op()
                offset, inside = self._place(site, known, last)
                with b.when(inside & may_store):
                    b.add(StoreVectorOp(memory, offset.value, self.held, (step - last).value, bytes=size))
            assert isinstance(guard, scf.IfOp)
            return guard
        # An invariant load may move above the wait for an earlier kernel, which is still writing.
        fixed = memory_of(memory) == GLOBAL and memory not in site.block.written and not launch_of(op).is_dependent
        with b.when((step % self.width).eq(0)):
            guard = b.point.block.parent_op()
            offset, inside = self._place(site, known, 0)
            if inside.known != 1:
                with b.loop(self.width, "v", unroll=True) as further:
                    b.add(WriteOp(b.constant(0, element), self.held, (step + further).value))
            with b.when(inside):
                b.add(LoadVectorOp(memory, offset.value, self.held, step.value, bytes=size, invariant=fixed))
        site.rewriter.replace_all_uses_with(op.result, b.result(ReadOp(self.held, step.value, result=element)))
        assert isinstance(guard, scf.IfOp)
        return guard

    def move_out(self, guard: scf.IfOp, loop: scf.ForOp, b: Builder) -> None:
        """Takes what `lower` built out of the loop over a run's points, into one over its vectors where `b` stands.

        The points are independent, so all loads may precede them, and all stores follow them.
        """
        branches = [op for op in enclosing_ops(guard) if isinstance(op, scf.IfOp) and loop.is_ancestor(op)][::-1]
        moving = list(guard.true_region.block.ops)[:-1]
        wanted = [*(branch.cond for branch in branches), *(value for op in moving for value in used_by(op))]
        needed = set(defining_ops(wanted, lambda at: guard.is_ancestor(at.owner) or not loop.is_ancestor(at.owner)))
        if not all(map(is_harmless, needed)):
            return
        with ExitStack() as nest:
            first = nest.enter_context(b.loop(constant_int(loop.ub) or 0, "v", step=self.width, unroll=True))
            values: dict[SSAValue, SSAValue] = {
                loop.body.block.args[0]: (first + (self.width - 1) * isinstance(self.op, StoreOp)).value
            }
            for branch in (*branches, guard):
                for b.origin in (op for op in block_of(branch).ops if op in needed):
                    _repeat(b, b.origin, values)
                if branch is not guard:
                    condition = b.wrap(values.get(branch.cond, branch.cond))
                    nest.enter_context(b.when(condition if branch.true_region.is_ancestor(guard) else condition ^ 1))
            for b.origin in moving:
                _repeat(b, b.origin, values)
        assert b.rewriter is not None
        b.rewriter.erase(guard)

    def _place(self, site: Site, known: dict[SSAValue, Coordinate], back: int) -> tuple[Int, Int]:
        """Of the element `back` before this point's. A regular memref has all of a vector or none of it."""
        b, view = site.b, self.op.holder
        if memory_of(view) == GLOBAL:
            *rows, column = self.op.indices
            # What is fixed for each register comes last, where it can be the instruction's immediate.
            terms, fixed = linear_terms(column), site.zero - back
            for value, part in known.items():
                if terms.get(value) == 1:
                    del terms[value]
                    terms[part.varying.value], fixed = terms.get(part.varying.value, 0) + 1, fixed + part.fixed
            offset, _ = site.element_of(view, [*rows, b.sum(terms).value])
            return offset + b.index(fixed), site.element_of(view, self.op.indices)[1]
        *outer, last = (known.get(value) or site.at(b.int32(value)) for value in self.op.indices)
        if self.op.indices[-1] in known:
            return site.shared_offset(view, [*outer, Coordinate(last.varying, last.fixed - back)]), b.true
        return site.shared_offset(view, [*outer, site.at(last.total - back)]), b.true

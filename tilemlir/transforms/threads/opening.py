"""Finds the loops and branches that the whole block must run, and makes them the same for all threads.

    scf.if %mine {                      scf.if %any_thread_has_it {
      tile.store %x, %a[%thread]   ->     tile.store %x, %a[%thread]       // only where %mine
      tile.reduce add %a, %r }            tile.reduce add %a, %r }

A varying value that such a loop carries, or such a branch gives, goes through a local array.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i1, i8, i32, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilemlir.analysis.accesses import memory_of
from tilemlir.analysis.loops import Loop, body_of, carried_by, normal_while, yielded
from tilemlir.analysis.scalars import steering
from tilemlir.analysis.structure import CONTROL_FLOW, blocks_of, statements
from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile import AllocOp, BufType, FillOp, LoadOp, ReduceOp, StoreOp
from tilemlir.dialects.tile.threads import LANES, MeetingOp, SyncThreadsOp
from tilemlir.dialects.tile.traits import INTEGER_DIVISIONS, TileAccess, is_arithmetic, terminator
from tilemlir.ir.builder import Builder, index
from tilemlir.targets.description import GLOBAL
from tilemlir.transforms.cleanup import erase, inline_block
from tilemlir.transforms.threads.footprints import Footprints, clash, threads_taking
from tilemlir.transforms.threads.uniformity import ThreadCode, is_collective, is_update

Conditions = tuple[SSAValue, ...]


class Cell:
    """A scalar of each thread, in a tile."""

    def __init__(self, b: Builder, code: ThreadCode, type: Attribute, name: str | None) -> None:
        self._code, self._type = code, type
        self._stored = i64 if type == index else i8 if type == i1 else type
        self.tile = b.alloc(BufType([code.all.count], self._stored, "fragment"), name)
        code.locals.add(self.tile)

    def write(self, b: Builder, value: SSAValue) -> None:
        if self._type != self._stored:
            wide = self._type == index
            value = self._own(b, arith.IndexCastOp(value, i64) if wide else arith.ExtUIOp(value, i8))
        b.add(StoreOp(value, self.tile, [self._code.all.thread]))

    def read(self, b: Builder) -> SSAValue:
        value = self._own(b, LoadOp(self.tile, [self._code.all.thread]))
        if self._type == i1:
            return self._own(b, arith.CmpiOp(value, b.constant(0, i8), "ne"))
        return self._own(b, arith.IndexCastOp(value, index)) if self._type == index else value

    def _own(self, b: Builder, op: Operation) -> SSAValue:
        self._code.varying.add(made := b.result(op))
        return made


def is_per_thread(op: Operation, code: ThreadCode) -> bool:
    if is_collective(op):
        return False
    if isinstance(op, CONTROL_FLOW):
        return code.varies(op.operands) or any(is_per_thread(each, code) for b in blocks_of(op) for each in b.ops)
    return isinstance(op, MeetingOp) or (code.is_named and is_update(op)) or code.varies(op.operands)


class Opener:
    def __init__(self, code: ThreadCode, footprints: Footprints, lifts_every_barrier: bool) -> None:
        self._code, self._footprints, self._lifts_every_barrier = code, footprints, lifts_every_barrier
        self.conditions: dict[Block, Conditions] = {}
        """The blocks that the whole block runs, each with what holds in the threads that run its scalar code."""

    def open(self, block: Block, conditions: Conditions = (), present: Any = np.True_) -> None:
        """`present` says which threads meet the conditions, or is None if that is not known."""
        self.conditions[block] = conditions
        for op in list(block.ops):
            if isinstance(op, SyncThreadsOp):
                self._check_count(op, present)
            if not isinstance(op, CONTROL_FLOW) or not is_per_thread(op, self._code) or not self._must_open(op):
                continue
            if isinstance(op, Loop) and self._code.varies(steering(op)):
                op = self._while_any(op)
            self._pass_through_cells(op)
            if isinstance(op, scf.IfOp) and op.cond in self._code.varying:
                self._split(op, conditions, present)
                continue
            for inner in [body_of(op)] if isinstance(op, Loop) else blocks_of(op):
                self.open(inner, conditions, present)

    def _check_count(self, barrier: SyncThreadsOp, present: Any) -> None:
        wanted = self._code.barriers.get(barrier)
        here = self._code.all.count if present is None else np.broadcast_to(present, self._code.all.count).sum()
        if wanted is not None and wanted != here:
            raise CompileError(f"this barrier waits for {wanted} threads, but {here} reach it at this line", barrier)

    def _is_passed_together(self, op: Operation) -> bool:
        """Whether a barrier in it is for just the threads that enter."""
        if self._lifts_every_barrier or op in self._code.survivors or not self._code.varies(steering(op)):
            return True
        taking = threads_taking(op.cond, self._code) if isinstance(op, scf.IfOp) else None
        return taking is not None and bool(np.all(taking == taking[np.arange(len(taking)) // LANES * LANES]))

    def _has_barrier(self, op: Operation) -> bool:
        if isinstance(op, SyncThreadsOp):
            return True
        inner = (each for block in blocks_of(op) for each in block.ops)
        return isinstance(op, CONTROL_FLOW) and any(map(self._has_barrier, inner)) and self._is_passed_together(op)

    def _acts_once(self, op: Operation) -> bool:
        """Whether it holds a store that is the same for all threads, or gives a value that is."""
        if not isinstance(op, CONTROL_FLOW):
            return isinstance(op, TileAccess) and bool(op.writes) and not is_per_thread(op, self._code)
        inner = (each for block in blocks_of(op) for each in block.ops)
        return not self._code.varies(steering(op)) and any(map(self._acts_once, inner))

    def _must_open(self, op: Operation) -> bool:
        if any(map(is_collective, statements(op))) or self._has_barrier(op) or self._acts_once(op):
            return True
        if any(result.first_use is not None and result not in self._code.varying for result in op.results):
            return True
        touched = self._footprints.of(op)
        return clash(touched, touched) and self._is_passed_together(op)

    def _pass_through_cells(self, op: Operation) -> None:
        """The slots stay, with a constant, and tile-normalise-loops drops them."""
        code = self._code
        for position, result in enumerate(op.results):
            if result not in code.varying:
                continue
            b = Builder.before(op)
            cell, zero = Cell(b, code, result.type, result.name_hint), b.constant(0, result.type)
            ends = [body_of(op)] if isinstance(op, Loop) else blocks_of(op)
            for block in ends:
                cell.write(Builder.at_end(block, op), yielded(block)[position])
                terminator(block).operands[position] = zero
            if isinstance(op, Loop):
                start, argument, _, _ = carried_by(op)[position]
                cell.write(b, start)
                op.operands[len(op.operands) - len(op.results) + position] = zero
                argument.replace_all_uses_with(cell.read(Builder.at_start(ends[0], op)))
            result.replace_all_uses_with(cell.read(Builder.after(op)))

    def _split(self, branch: scf.IfOp, conditions: Conditions, present: Any) -> None:
        b, code = Builder.before(branch), self._code
        taking = None if present is None else threads_taking(branch.cond, code)
        for block, is_first in zip(blocks_of(branch), (True, False), strict=False):
            mine = branch.cond if is_first else b.result(arith.XOrIOp(branch.cond, b.constant(1, i1)))
            code.varying.add(mine)
            inside = None if taking is None else present & (taking == is_first)
            if inside is not None and not inside.any():
                continue
            is_sure = inside is not None or not self._does_work(block)
            body = Block([scf.YieldOp()])
            b.add(scf.IfOp(b.constant(1, i1) if is_sure else self._any(b, mine), [], Region(body)))
            inline_block(block, Builder.at_end(body, branch).point)
            self.open(body, (*conditions, mine), inside)
        erase(branch)

    def _does_work(self, block: Block) -> bool:
        """Whether it matters that the block runs it although no thread has asked for that."""
        for op in block.ops:
            if isinstance(op, CONTROL_FLOW):
                if isinstance(op, Loop) or any(map(self._does_work, blocks_of(op))):
                    return True
            elif not is_per_thread(op, self._code) and op is not block.last_op and not isinstance(op, AllocOp):
                is_safe = is_arithmetic(op) and not isinstance(op, INTEGER_DIVISIONS)
                if not is_safe and not (isinstance(op, LoadOp) and memory_of(op.source) == GLOBAL):
                    return True
        return False

    def _any(self, b: Builder, condition: SSAValue) -> SSAValue:
        count, zero = self._code.all.count, b.constant(0, i32)
        votes, most = (b.alloc(BufType([size], i32, "fragment"), "votes") for size in (count, 1))
        b.add(FillOp(zero, votes))
        self._code.varying.add(vote := b.result(arith.ExtUIOp(condition, i32)))
        b.add(StoreOp(vote, votes, [self._code.all.thread]))
        b.add(ReduceOp("max", votes, most, 0))
        return b.result(arith.CmpiOp(b.result(LoadOp(most, [b.constant(0, index)])), zero, "ne"), "any")

    def _while_any(self, loop: Loop) -> scf.WhileOp:
        """It goes on while any thread does. Each thread carries its counter, or its own condition, first."""
        b, varying, old = Builder.before(loop), self._code.varying, body_of(loop)
        is_counted = isinstance(loop, scf.ForOp)

        def goes_on(b: Builder, state: SSAValue) -> SSAValue:
            varying.add(found := b.result(arith.CmpiOp(state, loop.operands[1], "slt")) if is_counted else state)
            return found

        starts = [loop.operands[0], *loop.operands[3:]] if is_counted else list(loop.operands)
        first = Cell(b, self._code, starts[0].type, None)  # so that a uniform start does not count as varying
        first.write(b, starts[0])
        types = [start.type for start in starts]
        body, then = Block([scf.YieldOp()], arg_types=[i1, *types]), Block([scf.YieldOp()])
        state = body.args[1:]
        inner = Builder.at_end(then, loop)
        following = inline_block(old, inner.point, state)
        if is_counted:
            following.insert(0, inner.result(arith.AddiOp(state[0], loop.operands[2])))
            varying.add(following[0])
        terminator(then).operands = following
        inner = Builder.at_end(body, loop)
        trip = scf.IfOp(goes_on(inner, state[0]), types, Region(then), Region(Block([scf.YieldOp(*state)])))
        inner.add(trip)
        terminator(body).operands = [self._any(inner, goes_on(inner, trip.results[0])), *trip.results]
        made = b.add(normal_while([self._any(b, goes_on(b, first.read(b))), *starts], body))
        varying.update((*state, *trip.results, *made.results[1:]))
        for result, new in zip(loop.results, made.results[1 + is_counted :], strict=True):
            result.replace_all_uses_with(new)
        erase(loop)
        return made

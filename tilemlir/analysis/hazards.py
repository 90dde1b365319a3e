"""Finds every pair of accesses that must be ordered: read after write, write after read, write after write.

Each pair belongs to the innermost block that holds both, and there it is a pair of that block's steps, with a loop
or a branch counting as one step. Whatever orders the two steps orders the pair on every path through them, so empty
loops and skipped branches need no thought. A hazard's distance counts runs of that block, in whichever outer trips
they happen.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from tilemlir.analysis.accesses import Access, accesses, is_whole, memory_of, slot_of, users
from tilemlir.analysis.gemms import feeds_scales, unit_of
from tilemlir.analysis.liveness import boxes_overlap, slice_box
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.memory import buffer_count, byte_range
from tilemlir.analysis.points import covers, dims_of
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import CONTROL_FLOW, blocks_of, enclosing_loops, engine_of, owner_of, statements
from tilemlir.analysis.windows import Windows
from tilemlir.dialects.tile import AllocOp, CopyOp, LaunchOp, StoreOp, element_type_of, marks, shape_of
from tilemlir.dialects.tile.interfaces import PointwiseOp
from tilemlir.dialects.tile.layout import Layout
from tilemlir.dialects.tile.sync import AdvanceOp
from tilemlir.dialects.tile.traits import TileAccess
from tilemlir.targets.description import GLOBAL, Finish, Target


@dataclass(frozen=True)
class Touch:
    """An access, less whatever does not matter for ordering, so that like accesses compare equal."""

    engine: str
    root: SSAValue
    writes: bool
    ahead: int = 0
    box: tuple[range, ...] | None = None
    """The part of the tile, if it is a constant one."""
    owner: Hashable = None
    """Two touches with the same owner, if it is not None, are in order by themselves."""
    window: Operation | None = None
    """For a memref, the op that says which part."""
    lands_on: str = ""
    """For a copy that sets a token itself, the stream that waits for it."""

    @property
    def memory(self) -> str:
        return memory_of(self.root)


@dataclass(frozen=True)
class Hazard:
    source: int
    dest: int
    distance: int
    before: Touch
    after: Touch


@dataclass
class Step:
    op: Operation
    statement: Operation | None
    """The op itself, or the one under a stage's guard; None for a loop or a branch."""
    touches: list[Touch] = field(default_factory=list)


Ending = Callable[[int, Touch], Hashable]
"""What the loop or branch at a position does after one of its touches, as far as later steps can rely on it."""


def is_guard(op: Operation | None) -> bool:
    return isinstance(op, scf.IfOp) and marks.GUARD.is_on(op)


def unguarded(op: Operation) -> Operation:
    """The one op under a guard, or else `op`. A guard that another pass has put more ops into is a plain branch."""
    inside = list(blocks_of(op)[0].ops) if is_guard(op) else []
    return inside[0] if len(inside) == 2 else op


class _History:
    """The touches of a block's steps, less those that a later one stands in for.

    What orders an op orders the earlier ops of its engine too. What orders the touches of a loop or a branch may lie
    inside it, and not run, so it stands in only for those that do the same inside themselves: that end alike.
    """

    def __init__(self, pieces: dict[SSAValue, list[tuple[str, int]]], ending: Ending) -> None:
        self._pieces, self._ending = pieces, ending
        self._by_root: dict[SSAValue, dict[Touch, list[int]]] = {}
        self._by_piece: dict[tuple[str, int], dict[tuple[str, bool], list[tuple[Touch, int, bool]]]] = {}

    def add(self, step: Step, position: int) -> None:
        single = step.statement is not None
        for touch in step.touches:
            positions = self._by_root.setdefault(touch.root, {}).setdefault(touch, [])
            positions[:] = [position] if single else [*positions, position]
            for piece in self._pieces.get(touch.root, ()):
                entries = self._by_piece.setdefault(piece, {}).setdefault((touch.engine, touch.writes), [])
                if single:  # of two ops on different tiles, one is sure to be another tile's to whoever asks
                    entries[:] = [entry for entry in entries if entry[0].root is not touch.root]
                    del entries[: max((at for at, entry in enumerate(entries) if entry[2]), default=0)]
                entries.append((touch, position, single))
        if not single:
            self._forget_alike(step, position)

    def _forget_alike(self, step: Step, position: int) -> None:
        for touch in step.touches:
            if len(positions := self._by_root[touch.root][touch]) > 2:
                alike = [at for at in positions if self._ending(at, touch) == self._ending(position, touch)]
                for at in alike[:-2]:  # of two steps, one is sure to be another than the one that asks
                    positions.remove(at)
        for piece in {piece for touch in step.touches for piece in self._pieces.get(touch.root, ())}:
            for entries in self._by_piece[piece].values():
                if entries[0][1] < position:
                    entries[:] = reversed([*self._not_followed(entries)])

    def _not_followed(self, entries: list[tuple[Touch, int, bool]]) -> Iterator[tuple[Touch, int, bool]]:
        """Newest first, those after which no steps that end alike touch the same tile, or two others."""
        later: dict[Hashable, set[SSAValue]] = {}
        for position, group in groupby(reversed(entries), lambda entry: entry[1]):
            followed = [(entry, later.setdefault(self._ending(position, entry[0]), set())) for entry in group]
            yield from [entry for entry, roots in followed if entry[0].root not in roots and len(roots) < 2]
            for entry, roots in followed:
                roots.add(entry[0].root)

    def overlapping(self, touch: Touch) -> Iterator[tuple[Touch, int]]:
        """Those on the same tile or on its bytes, where one of the two writes."""
        for other, positions in self._by_root.get(touch.root, {}).items():
            if touch.writes or other.writes:
                yield from ((other, position) for position in positions)
        strangers = (
            (other, position)
            for piece in self._pieces.get(touch.root, ())
            for (_, writes), entries in self._by_piece.get(piece, {}).items()
            if touch.writes or writes
            for other, position, _ in entries
            if other.root is not touch.root
        )
        yield from dict.fromkeys(strangers)


class Hazards:
    def __init__(self, launch: LaunchOp, target: Target) -> None:
        self._target, self._ranges = target, Ranges(launch)
        self._workers, self._feeds_scales = marks.WORKERS.of(launch), cache(feeds_scales)
        everything = [(op, access) for op in statements(launch) if engine_of(op) for access in accesses(op)]
        written = {access.root for _, access in everything if access.writes}
        self._touches: dict[Operation, list[Touch]] = {}
        for op, access in everything:
            if access.root in written:
                self._touches.setdefault(op, []).append(self._touch(op, access))
        self._pieces = self._cut_into_pieces(written)
        self._windows = Windows(self._ranges)

    def _cut_into_pieces(self, roots: set[SSAValue]) -> dict[SSAValue, list[tuple[str, int]]]:
        """Cuts each memory wherever a tile starts, and gives each tile its pieces. Tiles that share bytes share one."""
        placed = {
            root: byte_range(root.owner, self._target)
            for root in roots
            if isinstance(root.owner, AllocOp) and not self._target.memories[memory_of(root)].private
        }
        cuts = sorted({(memory_of(root), where.start) for root, where in placed.items()})
        return {
            root: cuts[
                bisect_left(cuts, (memory_of(root), where.start)) : bisect_left(cuts, (memory_of(root), where.stop))
            ]
            for root, where in placed.items()
        }

    def _touch(self, statement: Operation, access: Access) -> Touch:
        engine = engine_of(statement)
        if memory_of(access.view) == GLOBAL:
            adds = isinstance(access.op, CopyOp | StoreOp) and access.op.add
            return Touch(engine, access.view, access.writes or adds, owner="add" if adds else None, window=access.op)
        slot = slot_of(access.view)
        ahead = slot.ahead if slot else 0
        box, owner = slice_box(access.view), self._owner(statement, access)
        return Touch(
            engine, access.root, access.writes, ahead, box, owner, lands_on=self._lands_on(engine, access.root)
        )

    def _lands_on(self, engine: str, root: SSAValue) -> str:
        """The one stream that uses the tile, if there is one; otherwise the workers', which passes the word on."""
        engines = self._target.engines
        if engines[engine].finish is not Finish.TOKEN:
            return ""
        streams = {engines[name].stream for op in users(root) if (name := engine_of(op))} - {engines[engine].stream}
        return streams.pop() if len(streams) == 1 else engines[self._target.elementwise_engine].stream

    def _owner(self, statement: Operation, access: Access) -> Hashable:
        if isinstance(statement, TileAccess) and access.view is statement.accumulator:
            m, n = shape_of(access.view)
            unit = unit_of(statement, self._target)
            inputs = [view for view in statement.reads if view is not access.view]
            kind = None if unit.chains_types else tuple(map(element_type_of, inputs[::2]))
            return ("chain", unit.engine, kind) if m * n >= unit.chains_from else None
        if memory_of(access.view) != self._target.operand_scope and self._feeds_scales(access.root):
            return "scales"  # a unit's engine fetches them in order with its gemms
        points = marks.POINTS.of(statement)
        if points is None or points.workers != self._workers or not is_whole(access.view):
            return None
        if isinstance(statement, CopyOp) and statement.memref is None:  # it may move whole rows for other workers
            return None
        assert isinstance(statement, PointwiseOp)
        dims = dims_of(access, statement)
        return points.project(dims) if dims is not None and covers(dims, statement.extents) else None

    def _under(self, op: Operation) -> list[Touch]:
        ops = statements(op) if isinstance(op, CONTROL_FLOW) else [op]
        return list(dict.fromkeys(touch for inner in ops for touch in self._touches.get(inner, ())))

    def steps(self, block: Block) -> list[Step]:
        found = []
        for op in block.ops:
            inner = unguarded(op)
            if (touches := self._under(inner)) or engine_of(inner):
                found.append(Step(op, None if isinstance(inner, CONTROL_FLOW) else inner, touches))
        return found

    def within(self, block: Block, steps: list[Step], ending: Ending) -> list[Hazard]:
        """Of hazards that differ only in their source's position, it gives the one that implies the others."""
        owner = owner_of(block)
        repeats = isinstance(owner, Loop) or (not isinstance(owner, LaunchOp) and bool(enclosing_loops(owner)))
        turning = {op.ring for op in block.ops if isinstance(op, AdvanceOp)}
        last, seen = _History(self._pieces, ending), _History(self._pieces, ending)
        for position, step in enumerate(steps if repeats else ()):
            last.add(step, position)
        found = []
        for position, step in enumerate(steps):
            for after in step.touches:
                slots = self._slots(after.root, turning)
                for before, source in self._rivals(after, seen):
                    same_slot = before.root is not after.root or (before.ahead - after.ahead) % slots == 0
                    if same_slot and not self._apart(block, before, after):
                        found.append(Hazard(source, position, 0, before, after))
                for before, source in self._rivals(after, last):
                    distance = (before.ahead - after.ahead - 1) % slots + 1 if before.root is after.root else 1
                    if self._overlap_again(owner, before, after, step if source == position else None):
                        found.append(Hazard(source, position, distance, before, after))
            seen.add(step, position)
        return found

    def _slots(self, root: SSAValue, turning: set[SSAValue]) -> int:
        """How many runs of the block pass before it comes back to the same bytes of a tile."""
        if not isinstance(root.owner, AllocOp) or buffer_count(root.owner) == 1:
            return 1
        slot = next(iter(root.uses)).operation
        return buffer_count(root.owner) if slot.operands[-1] in turning else 1

    def _rivals(self, touch: Touch, history: _History) -> Iterator[tuple[Touch, int]]:
        for other, position in history.overlapping(touch):
            if other.root is touch.root:
                # A worker's own asynchronous copy still has to be waited for.
                lands_later = isinstance(other.owner, Layout) and self._target.engines[other.engine].asynchronous
                if touch.owner is not None and touch.owner == other.owner and not lands_later:
                    continue
                if touch.box and other.box and not boxes_overlap(touch.box, other.box):
                    continue
            yield other, position

    def _apart(self, block: Block, before: Touch, after: Touch) -> bool:
        if before.window is None or after.window is None:
            return False
        return self._windows.disjoint_within(block, before.window, after.window)

    def _overlap_again(self, owner: Operation, before: Touch, after: Touch, same_step: Step | None) -> bool:
        """Whether a later run of the block has a hazard that no inner block takes care of."""
        is_same_copy = before == after and self._target.engines[after.engine].asynchronous
        if is_same_copy and any(map(marks.DISJOINT.is_on, [owner, *enclosing_loops(owner)])):
            return False
        if before.window is not None and after.window is not None:
            if not isinstance(owner, Loop) or marks.BLOCKS.is_on(owner):
                return False
            return not self._windows.disjoint_across_trips(owner, before.window, after.window)
        if same_step is None or same_step.statement is not None:
            return True
        inner = unguarded(same_step.op)
        if not isinstance(inner, scf.IfOp) or not inner.false_region.blocks:
            return False
        sides = [{touch for op in block.ops for touch in self._under(op)} for block in blocks_of(inner)]
        return (before in sides[0] and after in sides[1]) or (before in sides[1] and after in sides[0])

"""Inserts every wait. `analysis.hazards` finds what must be ordered, `plan` chooses how, and this writes it down."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from tilemlir.analysis.hazards import Hazards, is_guard
from tilemlir.analysis.structure import control_blocks, enclosing_loops, owner_of
from tilemlir.builder import Builder
from tilemlir.diagnostics import CompileError, remark
from tilemlir.dialects.tile import LaunchOp
from tilemlir.dialects.tile.sync import (
    AdvanceOp,
    AwaitOp,
    BarrierOp,
    ChannelOp,
    ChannelType,
    CommitOp,
    FenceOp,
    RingOp,
    RingType,
    SignalOp,
    WaitOp,
)
from tilemlir.targets.description import Finish, Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.insert_sync.plan import BlockPlan, Planner
from tilemlir.transforms.insert_sync.timeline import AWAIT, BARRIER, COMMIT, FENCE, SIGNAL, Edge, Place
from tilemlir.transforms.pipeline import ring_of


@dataclass(frozen=True)
class InsertSync(LaunchPass):
    name = "tile-insert-sync"
    AFTER: ClassVar = "tile-plan-memory"

    def run(self, launch: LaunchOp, target: Target) -> None:
        hazards = Hazards(launch, target)
        planners: dict[Block, Planner] = {}
        for block in control_blocks(launch):
            if not is_guard(block.parent_op()) and (steps := hazards.steps(block)):
                repeats = bool(enclosing_loops(steps[0].op))
                planners[block] = Planner(block, steps, hazards.within(block, steps), repeats, target)
        plans = [planner.plan for planner in planners.values()]
        _fit_pools(plans, launch, target)
        running = _left_running(launch.body.block, planners, target)
        writer = _Writer(launch, target)
        for plan in plans:
            writer.write(plan)
        for engine in running:  # a kernel must not end while its tiles are being read
            writer.at_end.add(AwaitOp(engine=engine, pending=0))


def _left_running(block: Block, planners: dict[Block, Planner], target: Target) -> list[str]:
    """The engines whose groups may be unfinished when `block` ends."""
    running: dict[str, None] = {}
    planner = planners.get(block)
    for position, step in enumerate(planner.plan.steps if planner else ()):
        if step.statement is None:
            inner = [name for nested in _nested_blocks(step.op) for name in _left_running(nested, planners, target)]
        else:
            inner = [touch.engine for touch in step.touches if target.engines[touch.engine].finish is Finish.GROUP]
        running.update({name: None for name in inner if planner and planner.leaves_running(position, name)})
    return list(running)


def _nested_blocks(op: Operation) -> list[Block]:
    blocks = [block for region in op.regions for block in region.blocks]
    return _nested_blocks(blocks[0].ops.first or op) if is_guard(op) else blocks


def _pool(source: str, dest: str, target: Target) -> str:
    link = target.link(source, dest)
    assert link is not None
    return link.pool


def _fit_pools(plans: list[BlockPlan], launch: LaunchOp, target: Target) -> None:
    """Where a pool is too small, the edges that run least often give up their own tokens."""
    edges = [(plan, edge) for plan in plans for edge in plan.edges]

    def overflows() -> dict[str, int]:
        used: Counter[str] = Counter()
        for _, edge in edges:
            used[_pool(edge.source, edge.dest, target)] += 0 if edge.in_turn else edge.slots
        for one, other in {tuple(sorted((edge.source, edge.dest))) for _, edge in edges if edge.in_turn}:
            used.update((_pool(one, other, target), _pool(other, one, target)))
        return {pool: count for pool, count in used.items() if count > target.tokens.get(pool, count)}

    while over := overflows():
        pool, needed = next(iter(over.items()))
        rivals = [
            (plan, edge)
            for plan, edge in edges
            if _pool(edge.source, edge.dest, target) == pool and not edge.in_turn and not edge.carriers
        ]
        if not rivals:
            raise CompileError(f"this launch needs {needed} tokens of {pool}, which has {target.tokens[pool]}", launch)
        plan, edge = min(rivals, key=lambda item: (len(enclosing_loops(item[0].steps[0].op)), -item[1].slots))
        edge.in_turn = True
        remark(
            plan.steps[min(edge.wait.gap, len(plan.steps) - 1)].op,
            f"{edge.source} and {edge.dest} wait for each other here instead of overlapping, "
            f"since {pool} has only {target.tokens[pool]} flags",
        )
    for plan, edge in edges:  # a counter that the block has anyway saves one
        fewest = edge.slots
        rings = [op.ring.owner for op in plan.block.ops if isinstance(op, AdvanceOp)]
        sizes = (ring.integer("slots") for ring in rings if isinstance(ring, RingOp))
        edge.slots = min((size for size in sizes if size >= fewest), default=fewest) if fewest > 1 else 1
        if overflows():
            edge.slots = fewest


class _Writer:
    def __init__(self, launch: LaunchOp, target: Target) -> None:
        self._launch, self._target = launch, target
        body = launch.body.block
        first = next(op for op in body.ops if not isinstance(op, RingOp))
        assert body.last_op is not None
        self._at_start = Builder(InsertPoint.before(first), launch)
        self.at_end = Builder(InsertPoint.before(body.last_op), launch)
        self._meetings: dict[tuple[str, ...], tuple[SSAValue, SSAValue, SSAValue]] = {}

    def write(self, plan: BlockPlan) -> None:
        items: list[tuple[Place, Callable[[Builder], object]]] = []

        def add(place: Place, op: Operation) -> None:
            items.append((place, lambda b: b.add(op)))

        for engine, gaps in plan.commits.items():
            for gap in gaps:
                add(Place(gap, COMMIT), CommitOp(engine=engine))
        for engine, waits in plan.awaits.items():
            for gap, wait in waits.items():
                add(Place(gap, AWAIT), AwaitOp(engine=engine, pending=wait.pending, landed=wait.landed))
        for op_type, phase, by_engine in ((FenceOp, FENCE, plan.fences), (BarrierOp, BARRIER, plan.barriers)):
            for engine, places in by_engine.items():
                for gap in sorted(places):
                    add(Place(gap, phase), op_type(engine=engine))
        for edge in plan.edges:
            if edge.in_turn:
                items.append((edge.wait, partial(self._meet, edge)))
                continue
            channel = self._channel(edge.source, edge.dest, edge.slots, _purpose(plan, edge))
            ring = ring_of(plan.block, edge.slots, self._launch)
            signal = Place(edge.signal.gap + edge.carriers, COMMIT) if edge.carriers else edge.signal
            add(signal, SignalOp(channel, ring, ahead=edge.distance or None, carried=edge.carriers > 0))
            add(edge.wait, WaitOp(channel, ring))
            # The first waits have no earlier run to signal them, and the last signals no later one to take them.
            for ahead in range(edge.distance):
                self._at_start.add(SignalOp(channel, ring, ahead=ahead or None))
                if self._target.drains_tokens:
                    self.at_end.add(WaitOp(channel, ring, ahead=ahead or None))
        builders: dict[tuple[int, bool], Builder] = {}
        items.sort(key=lambda item: item[0])
        for place, _ in items:
            key = place.gap, place.phase <= SIGNAL
            builders[key] = builders.get(key) or _builder_at(plan, *key)
        for place, write in items:
            write(builders[place.gap, place.phase <= SIGNAL])

    def _channel(self, source: str, dest: str, slots: int, name: str) -> SSAValue:
        return self._at_start.result(ChannelOp(result=ChannelType(), source=source, dest=dest, slots=slots), name)

    def _meet(self, edge: Edge, b: Builder) -> None:
        """There and back, always in the same order, which is safe to repeat anywhere on one pair of tokens."""
        one, other = pair = tuple(sorted((edge.source, edge.dest)))
        if pair not in self._meetings:
            ring = self._at_start.result(RingOp(result=RingType(), slots=1), "meetings")
            self._meetings[pair] = self._channel(one, other, 1, "meet"), self._channel(other, one, 1, "met"), ring
        *channels, ring = self._meetings[pair]
        for channel in channels:
            b.add(SignalOp(channel, ring))
            b.add(WaitOp(channel, ring))
        b.add(AdvanceOp(ring))


def _builder_at(plan: BlockPlan, gap: int, early: bool) -> Builder:
    """Signals stand right after the step before the gap, and waits right before the step after it."""
    if gap == len(plan.steps) or (early and gap):
        return Builder.after(plan.steps[gap - 1].op)
    return Builder.before(plan.steps[gap].op)


def _purpose(plan: BlockPlan, edge: Edge) -> str:
    """A name for a channel: the tile that its wait is for, and whether that is to be read or refilled."""
    sender = plan.steps[max(edge.signal.gap - (not edge.carriers), 0)]
    receiver = plan.steps[min(edge.wait.gap, len(plan.steps) - 1)]
    sent = {touch.root for touch in sender.touches}
    wanted = sorted(receiver.touches, key=lambda touch: (touch.root not in sent, touch.window is not None))
    tile = wanted[0].root.name_hint if wanted else owner_of(plan.block).name.rpartition(".")[2]
    return f"{tile or 'tile'}_{'free' if edge.distance else 'ready'}"

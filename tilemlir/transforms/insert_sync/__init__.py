"""Inserts every wait. `analysis.hazards` finds what must be ordered, `planner` chooses how, and this writes it down."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import ClassVar

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from tilemlir.analysis.hazards import Hazards, is_guard
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import blocks_of, enclosing_loops, owner_of
from tilemlir.diagnostics import CompileError, remark
from tilemlir.dialects.tile import LaunchOp, marks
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
from tilemlir.ir.builder import Builder
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.insert_sync.multicast import share_edges
from tilemlir.transforms.insert_sync.plan import BlockPlan
from tilemlir.transforms.insert_sync.planner import ending, fill_in
from tilemlir.transforms.insert_sync.timeline import AWAIT, BARRIER, COMMIT, FENCE, SIGNAL, Edge, Place
from tilemlir.transforms.pipeline import ring_of


@dataclass(frozen=True)
class InsertSync(LaunchPass):
    name = "tile-insert-sync"
    AFTER: ClassVar = "tile-plan-memory"

    def run(self, launch: LaunchOp, target: Target) -> None:
        hazards, ranges = Hazards(launch, target), Ranges(launch)
        plans = _plans(launch.body.block, hazards, ranges, target, frozenset())
        if scarce := _short_between_roles(plans, target):
            plans = _plans(launch.body.block, hazards, ranges, target, scarce)
        top = plans[0]
        _fit_pools(plans, launch, target)
        writer = _Writer(launch, target)
        for plan in plans:
            share_edges(plan)
            writer.write(plan)
        running = (touch.engine for step in top.steps for touch in step.touches if top.leaves_running(touch))
        for engine in dict.fromkeys(running):  # a block's memory must not pass to another while an engine is using it
            writer.at_end.add(AwaitOp(engine=engine, pending=0))


def _plans(block: Block, hazards: Hazards, ranges: Ranges, target: Target, scarce: frozenset[str]) -> list[BlockPlan]:
    """This block's, then those of inner blocks. These are made first, since what they do need not be done again."""
    plan = BlockPlan(block, hazards.steps(block), target, scarce)
    plans = [plan]
    for position, step in enumerate(plan.steps):
        if step.statement is None:
            op = blocks_of(step.op)[0].ops.first if is_guard(step.op) else step.op
            assert op is not None
            nests = [_plans(inner, hazards, ranges, target, scarce) for inner in blocks_of(op)]
            plan.inner[position] = [nest[0] for nest in nests]
            plans += chain.from_iterable(nests)
            if isinstance(op, scf.ForOp) and op is step.op:
                plan.sure_trips[position] = _sure_trips(op, ranges)
    if plan.steps:
        found = hazards.within(block, plan.steps, cache(partial(ending, plan)))
        fill_in(plan, found, repeats=bool(enclosing_loops(plan.steps[0].op)))
    return plans


def _sure_trips(loop: scf.ForOp, ranges: Ranges) -> int:
    """A pipelined loop has its added trips only if it has any of its own: otherwise peeling skips it whole."""
    added = marks.SKEW.of(loop)
    if not added:
        return int(ranges.has_trips(loop))
    return added + 1 if ranges[loop.lb].high + added * ranges[loop.step].high < ranges[loop.ub].low else 0


def _used(plans: list[BlockPlan], target: Target) -> Counter[str]:
    used: Counter[str] = Counter()
    for edge in (edge for plan in plans for edge in plan.edges):
        used[target.pool(edge.source, edge.dest)] += edge.slots
    return used


def _short_between_roles(plans: list[BlockPlan], target: Target) -> frozenset[str]:
    used, role = _used(plans, target), target.role_of_stream
    short = {pool for pool, size in target.tokens.items() if used[pool] > size}
    return frozenset(link.pool for link in target.links if link.pool in short and role(link.source) != role(link.dest))


def _fit_pools(plans: list[BlockPlan], launch: LaunchOp, target: Target) -> None:
    """Where a pool is too small, the edges that run least often give up their own tokens."""
    edges = [(plan, edge) for plan in plans for edge in plan.edges]
    used = _used(plans, target)

    def is_over(pool: str) -> bool:
        return used[pool] > target.tokens.get(pool, used[pool])

    synchronised: set[frozenset[str]] = set()
    ranked = sorted(edges, key=lambda item: (len(enclosing_loops(item[0].steps[0].op)), -item[1].slots))
    while (pool := next(filter(is_over, used), None)) is not None:
        rivals = [item for item in ranked if target.pool(item[1].source, item[1].dest) == pool]
        for plan, edge in rivals:
            if not is_over(pool):
                break
            if edge.in_turn or edge.carriers:
                continue
            edge.in_turn = True
            used[pool] -= edge.slots
            if (pair := frozenset((edge.source, edge.dest))) not in synchronised:
                synchronised.add(pair)
                used.update((pool, target.pool(edge.dest, edge.source)))
            remark(
                plan.steps[min(edge.wait.gap, len(plan.steps) - 1)].op,
                f"{edge.source} and {edge.dest} wait for each other here instead of overlapping, "
                f"since {pool} has only {target.tokens[pool]} flags",
            )
        if is_over(pool):
            raise CompileError(
                f"this launch needs {used[pool]} tokens of {pool}, which has {target.tokens[pool]}", launch
            )
    for plan in plans:  # a counter that the block has anyway saves one
        rings = [op.ring.owner for op in plan.block.ops if isinstance(op, AdvanceOp)]
        sizes = sorted(ring.integer("slots") for ring in rings if isinstance(ring, RingOp))
        for edge in plan.edges:
            pool, more = (
                target.pool(edge.source, edge.dest),
                next((s - edge.slots for s in sizes if s >= edge.slots), 0),
            )
            if edge.slots > 1 and not edge.in_turn and used[pool] + more <= target.tokens.get(pool, used[pool] + more):
                used[pool] += more
                edge.slots += more


class _Writer:
    def __init__(self, launch: LaunchOp, target: Target) -> None:
        self._launch, self._target = launch, target
        body = launch.body.block
        first = next(op for op in body.ops if not isinstance(op, RingOp))
        assert body.last_op is not None
        self._at_start = Builder(InsertPoint.before(first), launch)
        self.at_end = Builder(InsertPoint.before(body.last_op), launch)
        self._role_barriers: dict[tuple[str, ...], tuple[SSAValue, SSAValue, SSAValue]] = {}

    def write(self, plan: BlockPlan) -> None:
        items: list[tuple[Place, Callable[[Builder], object]]] = []

        def add(place: Place, op: Operation) -> None:
            items.append((place, lambda b: b.add(op)))

        for (phase, engine), gaps in plan.events.items():
            for gap in gaps:
                if phase == AWAIT:
                    wait = plan.awaits[engine, gap]
                    add(Place(gap, phase), AwaitOp(engine=engine, pending=wait.pending, landed=wait.landed))
                else:
                    add(Place(gap, phase), {COMMIT: CommitOp, FENCE: FenceOp, BARRIER: BarrierOp}[phase](engine=engine))
        for edge in plan.edges:
            if edge.in_turn:
                items.append((edge.wait, partial(self._meet, edge)))
                continue
            channel = self._channel(edge.source, edge.dest, edge.slots, _purpose(plan, edge))
            assert isinstance(channel.owner, ChannelOp)
            marks.MULTICAST.set(channel.owner, edge.to_both)
            ring = ring_of(plan.block, edge.slots, self._launch)
            signal = Place(edge.signal.gap + edge.carriers, COMMIT) if edge.carriers else edge.signal
            add(signal, SignalOp(channel, ring, ahead=edge.distance or None, carried=edge.carriers > 0))
            add(edge.wait, WaitOp(channel, ring))
            # The first waits have no earlier run to signal them, and the last signals no later one to take them.
            for ahead in range(edge.distance):
                self._at_start.add(SignalOp(channel, ring, ahead=ahead or None))
                if self._target.drains_tokens or edge.to_both:  # a partner must not signal a block that has exited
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
        if pair not in self._role_barriers:
            ring = self._at_start.result(RingOp(result=RingType(), slots=1), "meetings")
            self._role_barriers[pair] = self._channel(one, other, 1, "meet"), self._channel(other, one, 1, "met"), ring
        *channels, ring = self._role_barriers[pair]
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

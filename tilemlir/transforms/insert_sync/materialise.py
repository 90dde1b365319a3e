"""Writes a plan down as channels, signals, waits, commits, fences and barriers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from tilemlir.analysis.structure import owner_of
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
from tilemlir.transforms.insert_sync.multicast import join_edges, share_edges
from tilemlir.transforms.insert_sync.plan import BlockPlan
from tilemlir.transforms.insert_sync.timeline import AWAIT, BARRIER, COMMIT, FENCE, SIGNAL, Edge, Place
from tilemlir.transforms.pipeline import ring_of


class MaterialiseSync(RewritePattern):
    """Matches the launch that `plan_sync` made `plans` for, once. The launch must not have changed since."""

    def __init__(self, plans: list[BlockPlan]) -> None:
        self._plans = plans

    @op_type_rewrite_pattern
    def match_and_rewrite(self, launch: LaunchOp, rewriter: PatternRewriter) -> None:
        if not self._plans or (top := self._plans[0]).block is not launch.body.block:
            return
        writer = _Writer(launch, top.target, rewriter)
        for plan in self._plans:
            share_edges(plan, rewriter)
            join_edges(plan, launch)
            writer.write(plan)
        running = (touch.engine for step in top.steps for touch in step.touches if top.leaves_running(touch))
        for engine in dict.fromkeys(running):  # a block's memory must not pass to another while an engine is using it
            writer.at_end.add(AwaitOp(engine=engine, pending=0))
        self._plans = []


class _Writer:
    def __init__(self, launch: LaunchOp, target: Target, rewriter: PatternRewriter) -> None:
        self._launch, self._target, self._rewriter = launch, target, rewriter
        body = launch.body.block
        first = next(op for op in body.ops if not isinstance(op, RingOp))
        self._at_start = Builder(InsertPoint.before(first), launch, rewriter)
        self.at_end = Builder.at_end(body, launch, rewriter)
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
                items.append((edge.wait, partial(self._role_barrier, edge)))
                continue
            channel = self._channel(edge.source, edge.dest, edge.slots, _purpose(plan, edge))
            assert isinstance(channel.owner, ChannelOp)
            marks.MULTICAST.set(channel.owner, edge.to_both)
            ring = ring_of(plan.block, edge.slots, self._launch, self._rewriter)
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
            builders[key] = builders.get(key) or _builder_at(plan, *key, self._rewriter)
        for place, write in items:
            write(builders[place.gap, place.phase <= SIGNAL])

    def _channel(self, source: str, dest: str, slots: int, name: str) -> SSAValue:
        return self._at_start.result(ChannelOp(result=ChannelType(), source=source, dest=dest, slots=slots), name)

    def _role_barrier(self, edge: Edge, b: Builder) -> None:
        """There and back, always in the same order, which is safe to repeat anywhere on one pair of tokens."""
        one, other = pair = tuple(sorted((edge.source, edge.dest)))
        if pair not in self._role_barriers:
            ring = self._at_start.result(RingOp(result=RingType(), slots=1), "barrier_ring")
            self._role_barriers[pair] = self._channel(one, other, 1, "meet"), self._channel(other, one, 1, "met"), ring
        *channels, ring = self._role_barriers[pair]
        for channel in channels:
            b.add(SignalOp(channel, ring))
            b.add(WaitOp(channel, ring))
        b.add(AdvanceOp(ring))


def _builder_at(plan: BlockPlan, gap: int, early: bool, rewriter: PatternRewriter) -> Builder:
    """Signals stand right after the step before the gap, and waits right before the step after it."""
    if gap == len(plan.steps) or (early and gap):
        return Builder.after(plan.steps[gap - 1].op, rewriter)
    return Builder.before(plan.steps[gap].op, rewriter)


def _purpose(plan: BlockPlan, edge: Edge) -> str:
    """A name for a channel: the tile that its wait is for, and whether that is to be read or refilled."""
    sender = plan.steps[max(edge.signal.gap - (not edge.carriers), 0)]
    receiver = plan.steps[min(edge.wait.gap, len(plan.steps) - 1)]
    sent = {touch.root for touch in sender.touches}
    wanted = sorted(receiver.touches, key=lambda touch: (touch.root not in sent, touch.window is not None))
    tile = wanted[0].root.name_hint if wanted else owner_of(plan.block).name.rpartition(".")[2]
    return f"{tile or 'tile'}_{'free' if edge.distance else 'ready'}"

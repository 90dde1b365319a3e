"""Widens the signals that free a slot to both blocks of a pair, where each of them loads into the other's."""

from __future__ import annotations

from xdsl.pattern_rewriter import PatternRewriter

from tilemlir.diagnostics import remark
from tilemlir.dialects.tile import LaunchOp, marks
from tilemlir.transforms.insert_sync.plan import BlockPlan
from tilemlir.transforms.insert_sync.timeline import Time, TokenGraph


def join_edges(plan: BlockPlan, launch: LaunchOp) -> None:
    """With joint gemms, one stream issues for both blocks. Each sees its own plan if that stream serves both alike."""
    target = plan.target
    joint = {target.engines[unit.engine].stream for unit in target.matrix_units if unit.pair_rule}
    for edge in plan.edges if marks.JOINT.is_on(launch) else ():
        edge.to_both = not joint.isdisjoint((edge.source, edge.dest))


def share_edges(plan: BlockPlan, rewriter: PatternRewriter) -> None:
    """Both blocks run this plan, so whatever orders a block's own load orders its partner's too, once it goes to both.

    A block must not signal a slot again before its partner has taken the last signal. Only a load that the partner
    made half of can tell it so.
    """
    loads = {position: step.op for position, step in enumerate(plan.steps) if marks.MULTICAST.is_on(step.op)}
    if not loads:
        return
    carrying = {plan.landings[position] for position in loads}
    stream = next(iter(carrying)).source
    across = TokenGraph(plan.target)
    for edge in plan.edges:
        if edge.source != stream or edge in carrying:
            across.add(edge)
    freeing = [edge for edge in plan.edges if edge.dest == stream]
    ways_back = [across.arrivals(stream, Time(0, edge.wait)).get(edge.source) for edge in freeing]
    if not any(edge.in_turn for edge in plan.edges) and all(
        back is not None and edge.distance + back.next(edge.signal).run <= edge.slots
        for edge, back in zip(freeing, ways_back, strict=True)
    ):
        for edge in freeing:
            edge.to_both = True
        return
    for load in loads.values():
        marks.MULTICAST.set(load, None)
        rewriter.notify_op_modified(load)
        remark(load, "each block loads this tile itself, since sharing it would need more signals")

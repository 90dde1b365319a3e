"""Inserts every wait. `analysis.hazards` finds what must be ordered, `planner` chooses how, `materialise` writes it.

tile.copy %A[%k] to %a  (TMA)          tile.wait(%a_free); tile.copy %A[%k] to %a; tile.signal(%a_ready)
tile.gemm %a, %b, %c    (wgmma)   ->   tile.wait(%a_ready); tile.gemm %a, %b, %c; tile.commit; tile.await
                                       tile.signal(%a_free)
"""

from __future__ import annotations

from collections import Counter
from functools import cache, partial
from itertools import chain

from xdsl.dialects import scf
from xdsl.ir import Block
from xdsl.pattern_rewriter import PatternRewriter

from tilemlir.analysis.hazards import Hazards, unguarded
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import blocks_of, enclosing_loops
from tilemlir.diagnostics import CompileError, remark
from tilemlir.dialects.tile import LaunchOp, marks
from tilemlir.dialects.tile.sync import AdvanceOp, RingOp
from tilemlir.targets import target_of
from tilemlir.targets.description import Target
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.insert_sync.materialise import MaterialiseSync
from tilemlir.transforms.insert_sync.plan import BlockPlan
from tilemlir.transforms.insert_sync.planner import ending, fill_in


class InsertSync(LaunchPass):
    """Inserts every token, group wait, fence and barrier."""

    name = "tile-insert-sync"
    AFTER = "tile-plan-memory"
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        MaterialiseSync(plan_sync(launch)).match_and_rewrite(launch, PatternRewriter(launch))


def plan_sync(launch: LaunchOp) -> list[BlockPlan]:
    """Chooses the sync of each block of a launch whose tiles have addresses, outermost first. It changes no IR."""
    target = target_of(launch)
    hazards, ranges = Hazards(launch, target), Ranges(launch)
    plans = _plans(launch.body.block, hazards, ranges, target, frozenset())
    if scarce := _short_pools(plans, target):
        plans = _plans(launch.body.block, hazards, ranges, target, scarce)
    _fit_pools(plans, launch, target)
    return plans


def _plans(block: Block, hazards: Hazards, ranges: Ranges, target: Target, scarce: frozenset[str]) -> list[BlockPlan]:
    """This block's, then those of inner blocks. These are made first, since what they do need not be done again."""
    plan = BlockPlan(block, hazards.steps(block), target, scarce)
    plans = [plan]
    for position, step in enumerate(plan.steps):
        if step.statement is None:
            op = unguarded(step.op)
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


def _short_pools(plans: list[BlockPlan], target: Target) -> frozenset[str]:
    used = _used(plans, target)
    return frozenset(pool for pool, size in target.tokens.items() if used[pool] > size)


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
        sizes = sorted(ring.slots for ring in rings if isinstance(ring, RingOp))
        for edge in plan.edges:
            pool, more = (
                target.pool(edge.source, edge.dest),
                next((s - edge.slots for s in sizes if s >= edge.slots), 0),
            )
            if edge.slots > 1 and not edge.in_turn and used[pool] + more <= target.tokens.get(pool, used[pool] + more):
                used[pool] += more
                edge.slots += more

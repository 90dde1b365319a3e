"""What code for each thread fixes: how many workers there are, and the layout of their own arrays."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of
from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile import LaunchOp
from tilemlir.dialects.tile.layout import Layout, Mode
from tilemlir.dialects.tile.threads import LANES, ThreadsOp, is_private
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.targets.description import round_up


def workers_for_threads(launch: LaunchOp, chosen: int, has_gemms: bool) -> int:
    """Workers beyond the threads that are asked for take part only in tile ops."""
    largest = max(ops_of(launch, ThreadsOp), key=lambda op: op.count, default=None)
    if largest is None:
        return chosen
    if has_gemms and chosen < largest.count:
        problem = (
            f"this code runs in {largest.count} threads, but the gemms of its kernel can be shared by only {chosen}"
        )
        raise CompileError(problem, largest, ["use that many threads, or larger tiles"])
    return chosen if has_gemms else round_up(largest.count, LANES)


def private_tiles(op: Operation) -> set[SSAValue]:
    roots = {access.root for access in accesses(op)} if isinstance(op, ThreadsOp) else ()
    return {root for root in roots if memory_of(root) == "fragment" and is_private(root)}


def private_layout(shape: Sequence[int]) -> Layout:
    own = Layout.panels(shape[1:], shape[-1]).dims if len(shape) > 1 else ()
    return Layout([[Mode(shape[0], 1, worker=True)], *own])

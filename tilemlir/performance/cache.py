"""How much of a launch's traffic gets past L2, which is empty at the start."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import islice

import numpy as np

from tilemlir.performance.steps import Steps, Stream
from tilemlir.performance.values import UNKNOWN
from tilemlir.performance.walk import Walk

Traffic = Mapping[tuple[int | None, bool], float]
"""Bytes, by the argument and whether they are written."""

_TRANSFER_BUDGET = 120_000


def least_traffic(traffic: Traffic, size_of: Callable[[int], int]) -> Traffic:
    """What even an endless cache would let through: each byte once. The workspace stays in L2."""
    return {key: 0 if key[0] is None else min(moved, size_of(key[0])) for key, moved in traffic.items()}


def dram_traffic(
    traffic: Traffic,
    least: Traffic,
    capacity: float,
    walk: Callable[[], Walk],
    streams: Sequence[Stream],
    blocks: int,
    together: int,
) -> Traffic:
    """`together` blocks run at a time."""
    reused = any(key[0] is not None and moved > 1.01 * least[key] for key, moved in traffic.items())
    if not reused or sum(least.values()) <= capacity:
        return least
    asked, missed = _first_transfers(capacity, walk(), streams, blocks, together)
    return {key: max(least[key], moved * missed[key] / (asked[key] or 1)) for key, moved in traffic.items()}


def _first_transfers(
    capacity: float, walk: Walk, streams: Sequence[Stream], blocks: int, together: int
) -> tuple[Traffic, Traffic]:
    """The running blocks take turns at a cache that drops what was used longest ago."""

    def transfers(block: int) -> Steps:
        for stream in streams:
            yield from walk(stream, block)

    waiting = map(transfers, range(blocks))
    running = deque(islice(waiting, together))
    held: OrderedDict[Hashable, float] = OrderedDict()
    asked: dict[tuple[int | None, bool], float] = defaultdict(float)
    missed: dict[tuple[int | None, bool], float] = defaultdict(float)
    used = 0.0
    for turn in range(_TRANSFER_BUDGET):
        if not running:
            break
        found = next(running[0], None)
        if found is None:
            running.popleft()
            running.extend(islice(waiting, 1))
            continue
        running.rotate(-1)
        step, _, address = found
        if (transfer := step.transfer) is None or transfer.argument is None:
            continue
        place = [turn if v is UNKNOWN else v.item(0) if isinstance(v, np.ndarray) else v for v in address]
        key = transfer.argument, *place
        asked[transfer.argument, transfer.writes] += transfer.bytes
        if key in held:
            held.move_to_end(key)
            continue
        missed[transfer.argument, transfer.writes] += transfer.bytes
        held[key] = transfer.bytes
        used += transfer.bytes
        while held and used > capacity:
            used -= held.popitem(last=False)[1]
    return asked, missed

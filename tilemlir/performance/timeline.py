"""What each engine of a launch's busiest core does and waits for, and that as a Perfetto trace."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tilemlir.performance.estimate import spell_location
from tilemlir.performance.replay import Replay
from tilemlir.performance.report import Estimate

WRITE_BACK = "write-back"
"""A lane for the time after the core's last op, while DRAM still takes what it stored."""
_LEAST_WRITE_BACK = 0.02


class Slice(NamedTuple):
    """Times are in microseconds from the core's start."""

    start: float
    end: float
    label: str
    """The op, or the signal that the lane waits for."""
    location: str
    stalled: bool


@dataclass(frozen=True)
class Timeline:
    title: str
    lanes: dict[str, list[Slice]]
    length: float
    """Of what the lanes hold, which for a long launch is only the start."""
    estimate: Estimate
    is_whole: bool


def make_timeline(title: str, replay: Replay, estimate: Estimate, clock_ghz: float) -> Timeline:
    scale, where = 1e-3 / clock_ghz, cache(spell_location)
    end = min(replay.end, replay.spans_until)
    lanes: dict[str, list[Slice]] = {lane: [] for lane in replay.lanes}
    for span in sorted(replay.spans, key=lambda span: span.start):
        if span.start < end:
            piece = Slice(span.start * scale, min(span.end, end) * scale, span.label, where(span.op), span.stalled)
            lanes[span.lane].append(piece)
    lanes = {lane: pieces for lane, pieces in lanes.items() if pieces}
    is_whole = end == replay.end and not replay.stopped_early
    last = max((piece.end for pieces in lanes.values() for piece in pieces), default=0.0)
    if is_whole and end == replay.memory.drained_at and last < (1 - _LEAST_WRITE_BACK) * end * scale:
        lanes[WRITE_BACK] = [Slice(last, end * scale, "last stores from L2 to DRAM", "", False)]
    return Timeline(title, lanes, end * scale, estimate, is_whole)


def _microseconds(nanoseconds: int) -> float:
    """Some releases of Perfetto multiply this by 1000 and round down, which must not lose a nanosecond."""
    value = nanoseconds / 1000
    return value if value * 1000 >= nanoseconds else math.nextafter(value, math.inf)


def as_trace(timelines: Sequence[Timeline]) -> str:
    """In Chrome's JSON trace format: a process for each launch, and a thread for each lane."""
    events: list[dict[str, object]] = []
    begin, thread = 0.0, len(timelines)  # a thread with the number of a process is taken for its main thread
    for process, timeline in enumerate(timelines, 1):
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": timeline.title}})
        for lane, pieces in timeline.lanes.items():
            thread += 1
            place = {"pid": process, "tid": thread}
            events.append({"ph": "M", "name": "thread_name", **place, "args": {"name": lane}})
            events.append({"ph": "M", "name": "thread_sort_index", **place, "args": {"sort_index": thread}})
            for piece in pieces:
                # Perfetto counts whole nanoseconds, and refuses slices that overlap by one.
                start, end = (round((begin + time) * 1000) for time in (piece.start, piece.end))
                events.append({
                    "ph": "X", "name": f"wait for {piece.label}" if piece.stalled else piece.label,
                    "cat": "stall" if piece.stalled else "work", **place,
                    "ts": _microseconds(start), "dur": _microseconds(end - start), "args": {"source": piece.location},
                })  # fmt: skip
        begin += max(timeline.estimate.seconds * 1e6, timeline.length)
    return '{"displayTimeUnit": "ns", "traceEvents": [\n' + ",\n".join(map(json.dumps, events)) + "\n]}\n"

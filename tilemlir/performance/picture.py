"""Draws timelines as one SVG file that needs no script, font or other file."""

from __future__ import annotations

import math
import os
import re
from base64 import b64encode
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import accumulate
from pathlib import Path

from tilemlir.performance.text import NO_LAUNCH, spell_seconds
from tilemlir.performance.timeline import WRITE_BACK, Slice, Timeline, as_trace

_LEFT, _PLOT, _RIGHT = 140, 900, 60
_LANE, _THIN_LANE, _LETTER = 22, 13, 6.2
_NAME_WIDTH, _NARROW, _MOST_BLOCKS, _TITLE_LETTERS = 64, 2, 2, 120
_SEVERAL = "short ops"
_STYLE = """text{font-family:Helvetica,Arial,sans-serif;font-size:12px;fill:#222}
.h{font-weight:bold;font-size:14px}.e{text-anchor:end}
.m{text-anchor:middle}.s{font-size:10px}.w{fill:#fff}.r{fill:#8c2318}.n{fill:#666}line{stroke:#ddd}
.copy{fill:#2f6fb5}.matrix{fill:#2a8352}.other{fill:#7a5ab0}.stall{fill:#fbd9d3}.view{fill:none;stroke:#222}"""
_KEY = (("copy", "copies"), ("matrix", "gemms"), ("other", "other work"), ("stall", "stalled: waits for …"))


@dataclass(frozen=True, repr=False)
class Drawing:
    """The timelines of a call, one for each launch. All times are estimates."""

    launches: tuple[Timeline, ...]

    def __repr__(self) -> str:
        return f"<timeline of {', '.join(each.title for each in self.launches) or 'no launch'}>"

    def svg(self) -> str:
        return as_picture(self.launches)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a picture if `path` ends in .svg, or as a trace for ui.perfetto.dev if it ends in .json."""
        if (suffix := Path(path).suffix.lower()) not in (".svg", ".json"):
            raise ValueError(f"a timeline is saved as .svg or .json, not as '{path}'")
        Path(path).write_text(self.svg() if suffix == ".svg" else as_trace(self.launches), "utf-8")

    def _repr_html_(self) -> str:
        """As an image, since the styles of an inline picture would apply to the whole page."""
        return f'<img alt="timeline" src="data:image/svg+xml;base64,{b64encode(self.svg().encode()).decode()}">'


def as_picture(timelines: Sequence[Timeline], *, to_compare: bool = False) -> str:
    """With `to_compare`, all are drawn whole and to one scale."""
    axis = max((timeline.length for timeline in timelines), default=0) if to_compare else None
    parts: list[str] = []
    top = 8
    for timeline in timelines:
        top = _draw(timeline, axis, top, parts)
    if not timelines:
        parts.append(_text(8, top + 14, NO_LAUNCH, "h"))
    for at, (kind, meaning) in enumerate(_KEY if timelines else ()):
        parts.append(f'<rect class="{kind}" x="{_LEFT + 150 * at}" y="{top}" width="14" height="12"/>')
        parts.append(_text(_LEFT + 150 * at + 20, top + 10, meaning))
    width, height = _LEFT + _PLOT + _RIGHT, top + 24
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">\n'
        f'<style>{_STYLE}</style>\n<rect class="w" width="{width}" height="{height}"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _safe(text: str) -> str:
    return escape("".join(c if c.isprintable() else " " for c in text))


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.0f}"' + f' class="{style}"' * bool(style) + f">{_safe(text)}</text>"


def _draw(timeline: Timeline, axis: float | None, top: int, parts: list[str]) -> int:
    """A launch with too many slices to read gets an overview, and under it a close-up of a typical stretch."""
    found, length = timeline.estimate, timeline.length
    lanes = {
        lane: pieces
        for lane, pieces in timeline.lanes.items()
        if not (block := re.match(r"block (\d+)", lane)) or int(block[1]) < _MOST_BLOCKS
    }
    summary = f"Estimated, with the launch: {spell_seconds(found.seconds, 'µ')}. Bottleneck: {found.bottleneck}"
    summary += f", {found.busy[found.bottleneck]:.0%} busy" if found.bottleneck in found.busy else ""
    summary += ". This is the busiest core"
    summary += "" if timeline.is_whole else f", for its first {spell_seconds(length / 1e6, 'µ')}"
    summary += "." if len(lanes) == len(timeline.lanes) else f", with {_MOST_BLOCKS} of the blocks that share it."
    title, half = timeline.title, _TITLE_LETTERS // 2
    title = f"{title[:half]}…{title[1 - half :]}" if len(title) > _TITLE_LETTERS else title
    parts += [_text(8, top + 14, title, "h"), _text(8, top + 32, summary, "n")]
    parts.append(_text(_LEFT + _PLOT + _RIGHT - 12, top + 32, "busy", "e n"))
    top += 40
    if not lanes or not length:
        return top
    start, end = (0.0, axis) if axis else _close_up(list(lanes.values()), length)
    if end - start < length:
        parts += _panel(lanes, 0, length, top, _THIN_LANE, length)
        left, width = _LEFT + start / length * _PLOT, max((end - start) / length * _PLOT, 1)
        tall = len(lanes) * _THIN_LANE + 2
        parts.append(f'<rect class="view" x="{left:.1f}" y="{top - 2}" width="{width:.1f}" height="{tall}"/>')
        top += len(lanes) * _THIN_LANE + 44
        parts.append(_text(_LEFT, top - 8, "The framed part:", "n"))
    parts += _panel(lanes, start, end, top, _LANE, None if end - start < length else length)
    return top + len(lanes) * _LANE + 30


def _is_for_queue(piece: Slice) -> bool:
    return piece.label.endswith("'s queue")


def _close_up(lanes: Sequence[Sequence[Slice]], length: float) -> tuple[float, float]:
    """A stretch that is short enough for most of the stalled time to lie in slices with room for a signal's name.

    A scalar unit that has run ahead waits for a queue after each call. That is no cause of delay, and is left out.
    """
    durations = sorted(p.end - p.start for pieces in lanes for p in pieces if p.stalled and not _is_for_queue(p))
    at = bisect_left(list(accumulate(durations)), sum(durations) / 4)
    width = durations[at] * _PLOT / _NAME_WIDTH if durations else length
    return (0.0, length) if width > length / 2 else (0.3 * length, 0.3 * length + width)


def _panel(
    lanes: dict[str, list[Slice]], start: float, end: float, top: int, height: int, whole: float | None
) -> Iterator[str]:
    """Each lane's busy time is given as a share of `whole`."""
    scale, bottom = _PLOT / (end - start), top + len(lanes) * height
    power = 10 ** math.floor(math.log10((end - start) / 10))
    tick = next(power * factor for factor in (1, 2, 5, 10) if (end - start) / (power * factor) <= 10)
    for number in range(math.ceil(start / tick), math.floor(end / tick) + 1):
        x = _LEFT + (number * tick - start) * scale
        yield f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{top}" y2="{bottom + 2}"/>'
        yield _text(x, bottom + 14, f"{number * tick:.9g} µs", "m s n")
    for row, (lane, pieces) in enumerate(lanes.items()):
        y, small = top + row * height, " s" * (height < _LANE)
        yield _text(_LEFT - 8, y + height / 2 + 3, lane, "e" + small)
        if whole:
            busy = sum(piece.end - piece.start for piece in pieces if not piece.stalled) / whole
            yield _text(_LEFT + _PLOT + _RIGHT - 12, y + height / 2 + 3, f"{busy:.0%}", "e" + small)
        shown = [
            piece._replace(start=(max(piece.start, start) - start) * scale, end=(min(piece.end, end) - start) * scale)
            for piece in pieces
            if piece.end > start and piece.start < end
        ]
        yield from (_shades if height < _LANE else _boxes)(shown, _kind(lane), y, height - 3)


def _kind(lane: str) -> str:
    if re.search("tensor| M$", lane):
        return "matrix"
    return "copy" if lane == WRITE_BACK or re.search("MTE|FIX|load|store|cp", lane) else "other"


def _shades(pieces: Sequence[Slice], kind: str, y: int, height: int) -> Iterator[str]:
    """Each column is filled as far as the lane works in it."""
    column = 3
    filled = [0.0] * (_PLOT // column + 1)
    for piece in pieces:
        for at in range(int(piece.start / column), int(piece.end / column) + 1) if not piece.stalled else ():
            filled[at] += min(piece.end / column, at + 1) - max(piece.start / column, at)
    levels = [round(share * height) for share in filled[:-1]]
    path = "".join(
        f"H{_LEFT + at * column}V{y + height - level}"
        for at, level in enumerate(levels)
        if not at or level != levels[at - 1]
    )
    yield f'<rect fill="#f0f0f0" x="{_LEFT}" y="{y}" width="{_PLOT}" height="{height}"/>'
    yield f'<path class="{kind}" d="M{_LEFT} {y + height}{path}H{_LEFT + _PLOT}V{y + height}z"/>'


def _merged(pieces: Sequence[Slice]) -> list[Slice]:
    """Neighbours are one box if they are alike, or are work too narrow to tell apart. Times are in pixels here."""
    merged: list[Slice] = []
    for piece in pieces:
        width, last = piece.end - piece.start, merged[-1] if merged else None
        if last and last.stalled == piece.stalled and piece.start - last.end < 1:
            if (last.label, last.location) == (piece.label, piece.location):
                merged[-1] = last._replace(end=piece.end)
                continue
            if not piece.stalled and width < _NARROW and (last.label == _SEVERAL or last.end - last.start < _NARROW):
                merged[-1] = Slice(last.start, piece.end, _SEVERAL, "", False)
                continue
        if width > 0.1 or not piece.stalled:
            merged.append(piece)
    return [piece for piece in merged if piece.end - piece.start > 0.1]


def _captions(piece: Slice) -> tuple[str, ...]:
    """What to write on a box, the best first."""
    words = piece.label.split()
    if _is_for_queue(piece):
        return piece.label, "queue"
    if piece.stalled:
        short = re.sub(r" ?\[?\d+\]?$| groups", "", piece.label, count=1)
        return (piece.label, short, words[0]) if "groups" in words else (piece.label, short)
    return (piece.label, words[-1], words[0]) if words[-1].startswith("%") else (piece.label,)


def _boxes(pieces: Sequence[Slice], kind: str, y: int, height: int) -> Iterator[str]:
    for piece in _merged(pieces):
        x, width = _LEFT + piece.start, piece.end - piece.start
        hint = _safe("waits for " * piece.stalled + piece.label + f" ({piece.location})" * bool(piece.location))
        yield (
            f'<rect class="{"stall" if piece.stalled else kind}" x="{x:.1f}" y="{y}" '
            f'width="{width - 0.6 * (width > 3):.1f}" height="{height}"><title>{hint}</title></rect>'
        )
        if caption := next((text for text in _captions(piece) if len(text) * _LETTER < width - 2), ""):
            yield _text(x + width / 2, y + height / 2 + 3.5, caption, "m s " + ("r" if piece.stalled else "w"))

"""Where in the user's Python a thing is being done."""

from __future__ import annotations

import linecache
import sys
from functools import lru_cache
from types import CodeType, FrameType

from xdsl.dialects.builtin import FileLineColLoc

from tilemlir.diagnostics import CompileError, SourceFile, remark

Place = FileLineColLoc | None
_REMEMBERED_FUNCTIONS = 16384
_NOT_THE_USERS = ("tilemlir.", "contextlib", "torch.")


class _Places:
    """Those of one code object's instructions."""

    def __init__(self, code: CodeType) -> None:
        self._code, self._positions = code, list(code.co_positions())
        self._source = source_file(code.co_filename)
        self._found: dict[int, Place] = {}

    def __getitem__(self, instruction: int) -> Place:
        if instruction not in self._found:
            line, _, offset, _ = self._positions[instruction // 2]
            lines, line = self._source.lines, line or self._code.co_firstlineno
            before = lines[line - 1].encode()[: offset or 0] if line <= len(lines) else b""
            self._found[instruction] = self._source.location(line, len(before.decode(errors="ignore")) + 1)
        return self._found[instruction]


_places: dict[int, _Places] = {}  # by identity, since a code object's hash takes time in proportion to its length


def here() -> Place:
    """What the innermost frame outside tilemlir is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(_NOT_THE_USERS):
        frame = frame.f_back
    if frame is None:
        return None
    if (places := _places.get(id(frame.f_code))) is None:
        if len(_places) >= _REMEMBERED_FUNCTIONS:
            _places.clear()
        places = _places[id(frame.f_code)] = _Places(frame.f_code)
    return places[frame.f_lasti]


def refusal(message: str, *notes: str | tuple[str, Place]) -> CompileError:
    """An error at the user's current line."""
    return CompileError(message, here(), notes)


def ignore_hints(**given: object) -> None:
    """Leaves a remark for each of TileLang's tuning options that is set."""
    for name, value in given.items():
        if value is not None and value is not False:
            remark(here(), f"the hint {name} is ignored, since the compiler makes that choice itself")


def source_file(filename: str) -> SourceFile:
    return _source_file(filename, "".join(linecache.getlines(filename)))


_source_file = lru_cache(maxsize=64)(SourceFile)

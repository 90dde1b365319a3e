"""Where in the user's Python a thing is being done."""

from __future__ import annotations

import linecache
import sys
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType

from xdsl.dialects.builtin import FileLineColLoc

from tilemlir.diagnostics import CompileError, SourceFile

Place = FileLineColLoc | None


def here() -> Place:
    """What the innermost frame outside tilemlir is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(("tilemlir.", "contextlib")):
        frame = frame.f_back
    return None if frame is None else _place(frame.f_code, frame.f_code.co_filename, frame.f_lasti)


def refusal(message: str, *notes: str | tuple[str, Place]) -> CompileError:
    """An error at the user's current line."""
    return CompileError(message, here(), notes)


def source_file(filename: str) -> SourceFile:
    return _source_file(filename, "".join(linecache.getlines(filename)))


_source_file = lru_cache(maxsize=64)(SourceFile)


@lru_cache(maxsize=4096)
def _place(code: CodeType, filename: str, instruction: int) -> Place:
    """Code objects of different files can be equal, so the file's name is part of the key."""
    line, _, offset, _ = next(islice(code.co_positions(), instruction // 2, None))
    source, line = source_file(filename), line or code.co_firstlineno
    before = source.lines[line - 1].encode()[: offset or 0] if line <= len(source.lines) else b""
    return source.location(line, len(before.decode(errors="ignore")) + 1)

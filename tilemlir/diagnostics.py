"""Errors and remarks that point at the user's source. A hit in the cache needs them, so xDSL is imported late."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from xdsl.dialects.builtin import FileLineColLoc
    from xdsl.ir import Attribute, Operation, SSAValue

FAILED_ASSERTION, WORKSPACE_TOO_SMALL = -1, -2
"""What a C launcher returns for a call that it refuses."""
_EXCERPT_WIDTH = 160
_IN_PYTHON = {
    **{f"tile.{name.lower()}": f"T.{name}" for name in ("copy", "fill", "gemm", "sort", "Parallel")},
    **{"tile.launch": "T.Kernel", "tile.load": "read", "tile.store": "store", "tile.print": "print"},
    **{"tile.reduce": "reduction", "tile.scan": "scan", "scf.for": "loop", "scf.while": "loop"},
    **{f"arith.{name}": "division" for name in ("divsi", "divui", "floordivsi", "ceildivsi", "remsi", "remui")},
}


class SourceFile(str):
    """A file name that also carries the file's text.

    Locations hold one, so a message can quote its line after any number of passes with no table of open files.
    """

    text: str

    def __new__(cls, name: str, text: str = "") -> SourceFile:
        source = super().__new__(cls, name)
        source.text = text
        return source

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def location(self, line: int, column: int) -> FileLineColLoc:
        from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr

        return FileLineColLoc(StringAttr(self), IntAttr(line), IntAttr(column))


Place: TypeAlias = "Operation | Attribute | None"
"""What a message is about: an operation, a location attribute, or nothing in particular."""


def location_of(place: Place) -> FileLineColLoc | None:
    """The file, line and column of `place`. An op without one takes that of the nearest enclosing op."""
    import xdsl.dialects.builtin as builtin
    import xdsl.ir as ir

    while isinstance(place, ir.Operation):
        if found := location_of(place.location):
            return found
        place = place.parent_op()
    match place:
        case builtin.FileLineColLoc():
            return place
        case builtin.NameLoc():
            return location_of(place.location)
        case builtin.CallSiteLoc():
            return location_of(place.callee) or location_of(place.caller)
        case builtin.FusedLoc():
            return next(filter(None, map(location_of, place.locations)), None)  # type: ignore[call-overload]
    return None


def read_name(hint: str) -> str:
    """Undoes the escapes of `dialects.value_names`, but only for what an identifier may hold."""

    def character(match: re.Match[str]) -> str:
        code = int(match[1], 16)
        is_escaped = (code == ord("_") or 128 <= code <= sys.maxunicode) and f"_{chr(code)}".isidentifier()
        return chr(code) if is_escaped else match[0]

    return re.sub(r"\$([0-9a-f]{2,6})\$", character, hint) if "$" in hint else hint


def name_of(value: SSAValue) -> str:
    """The name as the source spells it, which in MLIR has a `%`, or a stand-in for a value without a name."""
    from xdsl.ir import BlockArgument, Operation

    owner = value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()
    sign = "" if (location := location_of(owner)) and is_python(location.filename.data) else "%"
    if value.name_hint:
        return sign + read_name(value.name_hint)
    if isinstance(value, BlockArgument):
        return f"{sign}arg{value.index}"
    return sign + (owner.name.rpartition(".")[2] if owner else "value")


def name_in_ir(value: SSAValue) -> str:
    """For the report, which also lists what the compiler has added, and so speaks of the IR."""
    return f"%{name_of(value).removeprefix('%')}"


def is_python(file: str) -> bool:
    return file.endswith(".py") or file.startswith("<ipython-input")


def in_pythons_terms(message: str) -> str:
    """With the names that a kernel in Python has for its values and its ops."""
    if message.startswith("assertion failed"):  # the rest is the user's own text
        return message
    message = re.sub(r"(?<![\w\"'])%(?=[^\W\d])", "", message)
    message = re.sub(r"^(tile|arith)\.\w+(?= (reaches|divides|reads) )", "this", message)
    return re.sub(r"\b(tile|scf|arith)\.\w+", lambda found: _IN_PYTHON.get(found[0], found[0]), message)


def format_diagnostic(severity: str, message: str, place: Place) -> str:
    """`file:line:col: severity: message`, then the source line and a caret where the text is known."""
    location = location_of(place)
    if location is None:
        return f"{severity}: {message}"
    file, line, column = location.filename.data, location.line.data, location.column.data
    heading = f"{file}:{line}:{column}: {severity}: {in_pythons_terms(message) if is_python(file) else message}"
    if not isinstance(file, SourceFile) or not 1 <= line <= len(file.lines):
        return heading
    start = 0 if column <= _EXCERPT_WIDTH else column - _EXCERPT_WIDTH // 2
    excerpt = "".join(c if c.isprintable() else " " for c in file.lines[line - 1][start : start + _EXCERPT_WIDTH])
    return f"{heading}\n{excerpt.rstrip()}\n{' ' * (column - 1 - start)}^"


class CompileError(Exception):
    """A program that cannot be compiled. A note is a sentence, or a sentence and the place that it is about."""

    def __init__(self, message: str, at: Place = None, notes: Iterable[str | tuple[str, Place]] = ()) -> None:
        self.message = message
        self.location = location_of(at)
        self.notes = tuple((note, None) if isinstance(note, str) else (note[0], location_of(note[1])) for note in notes)
        parts = [format_diagnostic("error", message, self.location)]
        parts += [format_diagnostic("note", text, place) for text, place in self.notes]
        super().__init__("\n".join(parts))

    def __reduce__(self) -> tuple[object, ...]:
        return CompileError, (self.message, self.location, self.notes)


def debugging() -> bool:
    return os.environ.get("TILEMLIR_DEBUG", "") not in ("", "0")


class GradientWarning(UserWarning):
    """A call has a tensor that needs a gradient, and no way to give it one."""


class UnwrittenWarning(UserWarning):
    """A call returns elements that it has not written."""


class PerformanceWarning(UserWarning):
    """A remark that is likely to cost much speed."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """The warning names the user's line, so Python shows it once for each such line."""
    level, frame = 2, sys._getframe(1)
    while frame.f_back is not None and str(frame.f_globals.get("__name__")).startswith(("tilemlir.", "torch.")):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


@dataclass(frozen=True)
class Remark:
    """Something that the compiler had to give up. Line and column count from 1, and are 0 where unknown."""

    message: str
    file: str = "<unknown>"
    line: int = 0
    column: int = 0
    is_costly: bool = False

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: remark: {self.message}"

    def warn(self) -> None:
        """At the line that it is about, so Python shows it once however many kernels are made of that line."""
        message = in_pythons_terms(self.message) if is_python(self.file) else self.message
        warnings.warn_explicit(
            message, PerformanceWarning, self.file, self.line, registry=_warned.setdefault(self.file, {})
        )


_warned: dict[str, dict[Any, Any]] = {}
_remarks: ContextVar[list[Remark] | None] = ContextVar("remarks", default=None)


@contextmanager
def collect_remarks() -> Iterator[list[Remark]]:
    """Gathers the remarks made inside the `with` block, in order."""
    remarks: list[Remark] = []
    token = _remarks.set(remarks)
    try:
        yield remarks
    finally:
        _remarks.reset(token)


def remark(op: Place, message: str, *, is_costly: bool = False) -> None:
    """Records a remark with the innermost collector, once however often a pass has copied the op."""
    if not _is_in_fallback(op):
        repeat_remarks([Remark(message, *place_of(op), is_costly)])


def _is_in_fallback(place: Place) -> bool:
    """Remarks are about speed, which does not matter in a launch with the hint `fallback`."""
    import xdsl.ir as ir

    return isinstance(place, ir.Operation) and (
        getattr(place, "is_fallback", False) or _is_in_fallback(place.parent_op())
    )


def repeat_remarks(made: Iterable[Remark]) -> None:
    if (remarks := _remarks.get()) is not None:
        remarks += [each for each in dict.fromkeys(made) if each not in remarks]


def place_of(op: Place) -> tuple[str, int, int]:
    """As a remark has it."""
    at = location_of(op)
    return ("<unknown>", 0, 0) if at is None else (at.filename.data, at.line.data, at.column.data)

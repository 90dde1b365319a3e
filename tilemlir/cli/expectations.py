"""`--verify-diagnostics`: compares what was reported with the `expected-*` comments in the input."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import FileLineColLoc

from tilemlir.diagnostics import CompileError, Remark, SourceFile

_MARKER = r"expected-(?P<severity>error|warning|remark|note)(?P<regex>-re)?\s*"
_ANCHOR = r"(?:@(?P<anchor>[+-][0-9]{1,9}|above|below|unknown)\s*)?"
_EXPECTATION = re.compile(_MARKER + _ANCHOR + r"\{\{(?P<text>.*)\}\}\s*$")
_ATTEMPT = re.compile(_MARKER + r"[@{]")


@dataclass(frozen=True)
class _Expectation:
    severity: str
    line: int | None
    text: str
    pattern: re.Pattern[str]
    written_at: FileLineColLoc


@dataclass(frozen=True)
class _Report:
    severity: str
    message: str
    location: FileLineColLoc | None

    def meets(self, expected: _Expectation) -> bool:
        line = self.location.line.data if self.location else None
        return (self.severity, line) == (expected.severity, expected.line) and bool(
            expected.pattern.search(self.message)
        )


def _target_line(source: SourceFile, line: int, anchor: str | None) -> int | None:
    if anchor == "unknown":
        return None
    if anchor not in ("above", "below"):
        return line + int(anchor or 0)
    while 1 <= line <= len(source.lines) and _EXPECTATION.search(source.lines[line - 1]):
        line += 1 if anchor == "below" else -1
    return line


def _expectations(source: SourceFile) -> Iterator[_Expectation]:
    for number, line in enumerate(source.lines, 1):
        attempt = _ATTEMPT.search(line)
        if attempt is None:
            continue
        at, match = source.location(number, attempt.start() + 1), _EXPECTATION.search(line)
        if match is None:
            raise CompileError("an expectation is written 'expected-error @+1 {{part of the message}}'", at)
        parts = re.split(r"\{\{(.*?)\}\}", match["text"]) if match["regex"] else [match["text"]]
        try:
            pattern = re.compile("".join(f"(?:{part})" if n % 2 else re.escape(part) for n, part in enumerate(parts)))
        except re.error as error:
            raise CompileError(f"invalid regular expression: {error.msg}", at) from None
        yield _Expectation(match["severity"], _target_line(source, number, match["anchor"]), match["text"], pattern, at)


def mismatches(source: SourceFile, error: CompileError | None, remarks: Sequence[Remark]) -> list[CompileError]:
    """An error for each expectation not met, and for each error or remark not expected. A note may go unmentioned."""
    reports = [_Report("remark", remark.message, remark_location(remark)) for remark in remarks]
    if error is not None:
        reports += [_Report("error", error.message, error.location), *(_Report("note", *note) for note in error.notes)]
    expectations = list(_expectations(source))
    unexpected = [
        CompileError(f"unexpected {report.severity}: {report.message}", report.location)
        for report in reports
        if report.severity != "note" and not any(map(report.meets, expectations))
    ]
    return unexpected + [
        CompileError(f'expected {expected.severity} "{expected.text}" was not produced', expected.written_at)
        for expected in expectations
        if not any(report.meets(expected) for report in reports)
    ]


def remark_location(remark: Remark) -> FileLineColLoc | None:
    file = remark.file if isinstance(remark.file, SourceFile) else SourceFile(remark.file)
    return file.location(remark.line, remark.column) if remark.line else None

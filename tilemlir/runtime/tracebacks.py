"""Keeps the traceback of a user's mistake to the user's own lines. Tracing puts several frames around each block."""

from __future__ import annotations

from types import TracebackType

from tilemlir.diagnostics import CompileError, debugging
from tilemlir.sim.errors import SimulationError


def shorten_traceback(error: Exception) -> None:
    """What lies beyond the kernel's line stays unless we refused on purpose, so that a fault of ours still shows."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    blocks = [at for at, each in enumerate(entries) if _is_block(each)]
    is_refusal = isinstance(error, CompileError | SimulationError)
    if debugging() or not (blocks or is_refusal):
        return
    end = len(entries) if is_refusal else blocks[-1] + 1
    first = entries[end] if end < len(entries) else None
    for each in reversed(entries[:end]):
        package = str(each.tb_frame.f_globals.get("__name__")).partition(".")[0]
        only_enters_a_block = first is not None and _is_block(first) and _function(first) == _function(each)
        if package not in ("tilemlir", "xdsl", "contextlib") and not only_enters_a_block:
            each.tb_next, first = first, each
    error.__traceback__ = first


def _is_block(entry: TracebackType) -> bool:
    """Whether it runs one of the functions that `language.rewriting` makes of a kernel's statements."""
    return "._tilemlir_" in entry.tb_frame.f_code.co_qualname


def _function(entry: TracebackType) -> tuple[str, str]:
    return entry.tb_frame.f_code.co_filename, entry.tb_frame.f_code.co_name

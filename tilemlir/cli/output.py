"""Writes a tool's result so that a failure never leaves half a file."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from pathlib import Path

from tilemlir.diagnostics import CompileError


def write_output(data: bytes, destination: str) -> None:
    """Writes to a file, or to standard output for `-`."""
    try:
        if destination == "-":
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        elif os.path.exists(destination) and not os.path.isfile(destination):  # a device or a pipe
            Path(destination).write_bytes(data)
        else:
            _replace(Path(os.path.realpath(destination)), data)
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        raise CompileError(f"cannot write '{destination}': {error.strerror}") from None


def _replace(path: Path, data: bytes) -> None:
    with tempfile.TemporaryDirectory(prefix=".tilemlir-", dir=path.parent) as folder:
        draft = Path(folder, "output")
        draft.write_bytes(data)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)

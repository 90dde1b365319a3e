"""One line on the terminal that tells how far a long simulation has come. Files and pipes get nothing."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

QUIET_SECONDS = 2.0
_INTERVAL = 0.5


@dataclass
class Progress:
    current: int = 0
    """Counts from 0."""


@contextmanager
def show_progress(activity: str, unit: str, total: int) -> Iterator[Progress]:
    """A thread keeps the line fresh, so that the simulators' inner loops need not look at a clock."""
    progress, stream = Progress(), sys.stderr
    if stream is None or not stream.isatty():
        yield progress
        return
    finished, start = threading.Event(), time.monotonic()

    def report() -> None:
        width, pause = 0, QUIET_SECONDS
        while not finished.wait(pause):
            line = f"{activity}: {unit} {progress.current + 1} of {total}, {time.monotonic() - start:.0f} s"
            line = line[1 - shutil.get_terminal_size().columns :]
            print(f"\r{line:{width}}", end="", file=stream, flush=True)
            width, pause = max(width, len(line)), _INTERVAL
        if width:
            print(f"\r{'':{width}}\r", end="", file=stream, flush=True)

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield progress
    finally:
        finished.set()
        reporter.join()

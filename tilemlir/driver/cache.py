"""Keeps what was compiled on disk, for other processes.

An entry is one file, named by the hash of all that went into it, and starting with the hash of its contents. It is
written under another name and then renamed, so readers need no lock, and one that a crash has cut short is a miss.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
import time
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

MOST_BYTES = 2**30
_DIGEST_BYTES = 32
_ENTRY = re.compile(r"[0-9a-f]{64}(\.\w+\.part)?")
_SECONDS_BETWEEN_TRIMS = 600


def directory() -> Path | None:
    """None if the cache is turned off."""
    if os.environ.get("TILEMLIR_DISABLE_CACHE", "") not in ("", "0"):
        return None
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tilemlir")
    return Path(os.path.expanduser(os.environ.get("TILEMLIR_CACHE_DIR") or usual), "kernels")


def wheel_version(name: str) -> str:
    """The names of its metadata folders, if any. `importlib.metadata` takes far longer to import."""
    return " ".join(found.name for folder in sys.path for found in Path(folder).glob(f"{name}-*.dist-info"))


@cache
def own_version() -> str:
    """A hash of the package's code, which also tells one edit of a checkout from the next, and xDSL's version."""
    digest = hashlib.sha256(wheel_version("xdsl").encode())
    for folder, _, names in sorted(os.walk(Path(__file__).parents[1])):  # pathlib is slower
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()


class Entry:
    def __init__(self, *key: str) -> None:
        folder = directory()
        self._path = folder and folder / hashlib.sha256(ascii(key).encode()).hexdigest()

    def read(self) -> bytes | None:
        if self._path is None:
            return None
        try:
            stored = self._path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(self._path)  # the least recently used go first
        digest, data = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        return data if hashlib.sha256(data).digest() == digest else None

    def write(self, data: bytes) -> None:
        """A cache that cannot be written costs time, and is no error."""
        if self._path is None:
            return
        import tempfile  # slow to import, and a hit has no use for it

        folder, part = self._path.parent, None
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            handle, part = tempfile.mkstemp(".part", f"{self._path.name}.", folder)
            with open(handle, "wb") as file:
                file.write(hashlib.sha256(data).digest() + data)
            os.replace(part, self._path)
            _trim(folder)
        except OSError as error:
            warnings.warn(f"tilemlir cannot write to its cache in {folder}: {error.strerror}", stacklevel=1)
            if part is not None:
                with suppress(OSError):
                    os.unlink(part)


def _trim(folder: Path) -> None:
    """Removes the oldest entries beyond the limit, and the parts that crashed writers have left."""
    stamp, now = folder / "trimmed", time.time()
    if stamp.exists() and now - stamp.stat().st_mtime < _SECONDS_BETWEEN_TRIMS:
        return
    stamp.touch()
    entries = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if _ENTRY.fullmatch(path.name):
                entries.append((path.stat(), path))
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        is_abandoned = now - status.st_mtime > _SECONDS_BETWEEN_TRIMS
        if is_abandoned if path.suffix == ".part" else total > MOST_BYTES:
            path.unlink(missing_ok=True)

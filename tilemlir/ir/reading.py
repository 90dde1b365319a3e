"""Reads a program's text from a file."""

from __future__ import annotations

import os
import re
from typing import BinaryIO

from tilemlir.diagnostics import CompileError, SourceFile

MAX_SOURCE_BYTES = 16 * 2**20
"""Not counting the hexadecimal digits of constants, which are read in one step."""
_DIGITS = '(?:^|"0x)[0-9A-Fa-f]{256,}+'  # a piece of a file may start within them


def read_source(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as stream:
            return read_stream(stream, os.fspath(path))
    except OSError as error:
        raise CompileError(f"cannot read '{os.fspath(path)}': {error.strerror}") from None


def read_stream(stream: BinaryIO, filename: str) -> str:
    data, size = bytearray(), 0
    while piece := stream.read(MAX_SOURCE_BYTES):
        size = check_size(piece.decode("latin-1"), filename, size)
        data += piece
    if data.startswith(b"ML\xefR"):
        raise CompileError(f"'{filename}' is MLIR bytecode; print it as text with mlir-opt first")
    try:
        return data.decode("utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        before = data[: error.start].decode("utf-8").split("\n")
        at = SourceFile(filename, data.decode("utf-8", "replace")).location(len(before), len(before[-1]) + 1)
        raise CompileError(f"the file is not UTF-8 text: it holds the byte 0x{data[error.start]:02x}", at) from None


def check_size(text: str, filename: str, before: int = 0) -> int:
    """Returns how much counts towards the limit, with the pieces `before` this one."""
    size = before + len(text) - sum(run.end() - run.start() for run in re.finditer(_DIGITS, text))
    if size > MAX_SOURCE_BYTES:
        limit = f"{MAX_SOURCE_BYTES >> 20} MiB"
        raise CompileError(f"'{filename}' is larger than the limit of {limit}, apart from its hexadecimal constants")
    return size

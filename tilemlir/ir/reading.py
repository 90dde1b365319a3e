"""Reads a program's text from a file."""

from __future__ import annotations

import os
from typing import BinaryIO

from tilemlir.diagnostics import CompileError, SourceFile

MAX_SOURCE_BYTES = 16 * 2**20


def read_source(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as stream:
            return read_stream(stream, os.fspath(path))
    except OSError as error:
        raise CompileError(f"cannot read '{os.fspath(path)}': {error.strerror}") from None


def read_stream(stream: BinaryIO, filename: str) -> str:
    data = stream.read(MAX_SOURCE_BYTES + 1)
    check_size(len(data), filename)
    if data.startswith(b"ML\xefR"):
        raise CompileError(f"'{filename}' is MLIR bytecode; print it as text with mlir-opt first")
    try:
        return data.decode("utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        before = data[: error.start].decode("utf-8").split("\n")
        at = SourceFile(filename, data.decode("utf-8", "replace")).location(len(before), len(before[-1]) + 1)
        raise CompileError(f"the file is not UTF-8 text: it holds the byte 0x{data[error.start]:02x}", at) from None


def check_size(size: int, filename: str) -> None:
    if size > MAX_SOURCE_BYTES:
        raise CompileError(f"'{filename}' is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB")

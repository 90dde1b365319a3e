"""NVRTC's library, through ctypes. cuda-bindings would import the driver's bindings too, in 15 MiB and 0.1 seconds."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tilemlir.diagnostics import CompileError
from tilemlir.driver.cache import wheel_version

NEEDS_EXTRA = "install tilemlir with its cuda extra, as in: pip install '.[cuda]' (for CUDA 12: '.[cuda12]')"
_IN_ITS_WHEEL = {13: "nvidia/cu13/lib/libnvrtc.so.13", 12: "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"}
_OLDEST = (12, 8)


@cache
def _library() -> ctypes.CDLL:
    try:
        library = _from_wheel() or _from_elsewhere()
    except (ImportError, OSError, RuntimeError) as error:
        raise CompileError(f"CUDA source is compiled by NVRTC, which is missing; {NEEDS_EXTRA}") from error
    library.nvrtcGetErrorString.restype = ctypes.c_char_p
    return library


def _wheel() -> Path | None:
    """The wheels for CUDA 12 and 13 can lie side by side. There is one cuda-bindings, so it tells which is wanted."""
    majors = (12, 13) if wheel_version("cuda_bindings").startswith("cuda_bindings-12.") else (13, 12)
    paths = (Path(folder, _IN_ITS_WHEEL[major]).absolute() for major in majors for folder in sys.path)
    return next((path for path in paths if path.is_file()), None)


def _from_wheel() -> ctypes.CDLL | None:
    if (path := _wheel()) is None:
        return None
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):  # NVRTC 13.0 does not look beside itself
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(path))


def _from_elsewhere() -> ctypes.CDLL:
    """A toolkit's or conda's, found as cuda-bindings finds it."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)


def _call(name: str, *args: object) -> None:
    if status := getattr(_library(), name)(*args):
        raise CompileError(f"NVRTC failed with {_spell(status)}")


def _spell(status: int) -> str:
    return str(_library().nvrtcGetErrorString(status).decode())


def nvrtc_version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


@cache
def nvrtc_major() -> int:
    """The CUDA release that its cubins need of the driver. A wheel's library is not loaded for this."""
    return int(path.suffix[1:]) if (path := _wheel()) else nvrtc_version()[0]


def run_nvrtc(source: bytes, name: str, flags: Sequence[str], product: str) -> tuple[bytes | None, str]:
    """The "PTX" or the "CUBIN", or None if the source does not compile, and the log."""
    version = nvrtc_version()
    if version < _OLDEST:
        found, oldest = (".".join(map(str, each)) for each in (version, _OLDEST))
        raise CompileError(f"NVRTC {found} is too old, since the emitted source needs {oldest} or later; {NEEDS_EXTRA}")
    if version >= (12, 9):  # Earlier ones have no cache. A hit in it would leave out the log.
        flags = [*flags, "--no-cache"]
    program = ctypes.c_void_p()
    _call("nvrtcCreateProgram", ctypes.byref(program), source, name.encode(), 0, None, None)
    try:
        options = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
        status = _library().nvrtcCompileProgram(program, len(flags), options)
        log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        return (None, log.strip() or _spell(status)) if status else (_fetch(program, product), log)
    finally:
        _library().nvrtcDestroyProgram(ctypes.byref(program))


def _fetch(program: ctypes.c_void_p, product: str) -> bytes:
    size = ctypes.c_size_t()
    _call(f"nvrtcGet{product}Size", program, ctypes.byref(size))
    data = ctypes.create_string_buffer(size.value)
    _call(f"nvrtcGet{product}", program, data)
    return data.raw

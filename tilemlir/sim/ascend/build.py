"""Turns Ascend C text into a program for this machine, with the host's C++ compiler."""

import hashlib
import os
import re
import shlex
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from tilemlir.sim.ascend.arch import Arch
from tilemlir.sim.ascend.casts import DUMPS, first_unsigned_cast
from tilemlir.sim.ascend.rewriting import rewrite, scalar_lines
from tilemlir.sim.errors import SimulationError

_HERE = Path(__file__).parent
_FLAGS = ("-std=c++17", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-exceptions", f"-I{_HERE / 'include'}")
_DIAGNOSE = ("-fsyntax-only", "-DTILEMLIR_EXACT_WIDTHS", "-Werror=narrowing", "-Werror=return-type")
_SIMD_RUNTIME = ("simd_runtime.cpp", "simd_moves.cpp", "simd_lanes.cpp", "simd_compute.cpp")


def _compiler() -> list[str]:
    if chosen := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(chosen[0]):
            raise SimulationError(f"the Ascend model needs a C++ compiler, but CXX names {chosen[0]}, which is missing")
        return chosen
    for name in ("g++", "clang++"):
        if shutil.which(name):
            return [name]
    raise SimulationError("the Ascend model needs a C++ compiler: install g++ or clang++, or set CXX")


@cache
def _is_gcc(*compiler: str) -> bool:
    return (
        b"Free Software Foundation" in subprocess.run([*compiler, "--version"], capture_output=True, check=False).stdout
    )


@cache
def _own_sources() -> str:
    return "".join(path.read_text() for path in [*sorted(_HERE.glob("*.cpp")), *sorted(_HERE.glob("include/**/*.h"))])


@cache
def _spare_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tilemlir-")


def _cache_directory() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tilemlir")
    directory = Path(os.path.expanduser(os.environ.get("TILEMLIR_CACHE_DIR") or usual), "ascend")
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:
        return Path(_spare_directory().name)
    return directory if os.access(directory, os.W_OK) else Path(_spare_directory().name)


def _checksum(path: Path) -> bytes:
    """It covers the name and whether the file can be run, which a careless copy of the cache loses."""
    return hashlib.sha256(f"{path.name} {path.stat().st_mode & stat.S_IXUSR} ".encode() + path.read_bytes()).digest()


def _cached(ingredients: Sequence[str], suffix: str, make: Callable[[Path], None]) -> Path:
    """The file that `make` writes, made again unless it matches the checksum beside it.

    Each of the two appears in the cache whole or not at all, so processes may race to build them.
    """
    digest = hashlib.sha256("\0".join([_own_sources(), *ingredients]).encode()).hexdigest()[:32]
    path = _cache_directory() / (digest + suffix)
    stamp = path.with_suffix(".sha256")
    with suppress(OSError):
        if stamp.read_bytes() == _checksum(path):
            return path
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        make(Path(scratch, path.name))
        Path(scratch, stamp.name).write_bytes(_checksum(Path(scratch, path.name)))
        for each in (path, stamp):
            if each.is_dir():  # a file cannot replace it, so it goes with the scratch folder
                os.replace(each, Path(scratch, f"old {each.name}"))
            os.replace(Path(scratch, each.name), each)
    return path


def _compile(command: Sequence[str], directory: Path) -> None:
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        lines = done.stderr.replace(f"{_HERE / 'include'}/", "").splitlines()
        errors = [line for line in lines if re.search("error|required from here|requested here|undefined", line)]
        raise SimulationError("\n  ".join([f"the source does not compile with {command[0]}:", *(errors or lines)[:12]]))


def build(source: str, entries: Sequence[str], arch: Arch) -> Path:
    """The program that calls one of the functions `entries` of `source` and reports to the model."""
    text, has_simt, has_simd = rewrite(source, tuple(entries), arch)
    command = [*_compiler(), *_FLAGS, f"-D__NPU_ARCH__={arch.number}"]
    features = ["-DTILEMLIR_HAS_SIMD"] * has_simd

    def runtime(name: str) -> str:
        def make(path: Path) -> None:
            _compile([*command, "-O1", "-c", str(_HERE / name), "-o", str(path)], path.parent)

        return str(_cached([*command, name], ".o", make))

    def make_program(path: Path) -> None:
        (path.parent / "source.cpp").write_text(text, encoding="utf-8")
        _compile([*command, *features, *_DIAGNOSE, "source.cpp"], path.parent)
        objects = map(runtime, ["runtime.cpp", *["simt_runtime.cpp"] * has_simt, *_SIMD_RUNTIME * has_simd])
        is_gcc = _is_gcc(*_compiler())
        flags = ["-w", "-Wno-narrowing", *[f"-fdump-tree-{name}-lineno-uid={name}" for name in DUMPS] * is_gcc]
        flags += ["-fsanitize-coverage=trace-cmp"] * (is_gcc and has_simt)  # for trials.py
        _compile([*command, *features, *flags, "source.cpp", *objects, "-o", str(path)], path.parent)
        cfg, ssa = (dump.read_text(errors="replace") if dump.exists() else "" for dump in map(path.with_name, DUMPS))
        if cast := first_unsigned_cast(cfg, ssa, "source.cpp", scalar_lines(source)):
            line, types = cast
            raise SimulationError(
                f"a cast from {types}: the vendor's compiler refuses casts between floats and unsigned integers in an "
                f"__aicore__ function, so go through a signed integer"
                f"\n  line {line}: {source.splitlines()[line - 1].strip()}"
            )

    return _cached([*command, text], "", make_program)

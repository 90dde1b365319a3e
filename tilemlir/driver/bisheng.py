"""Compiles emitted Ascend C into a shared library with CANN's compiler."""

from __future__ import annotations

import ctypes
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from tilemlir.diagnostics import CompileError
from tilemlir.driver.cache import Entry
from tilemlir.lowering.ascend.emit.command import FAR_JUMPS, build_command

_HOMES = ("BISHENG_HOME", "ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")
_SETUP = "run 'source /usr/local/Ascend/cann/set_env.sh', or the set_env.sh of your own installation"
_NVCC_FLAG = re.compile(r"--?(use_fast_math|expt-|ptxas-options|lineinfo|maxrregcount=|ftz=|fmad=|prec-)|-Xptxas=")
_JUMP_TOO_FAR = re.compile(r"out of jump\W+jumpc imm range")


def find_bisheng() -> str:
    folders = [os.path.join(os.environ[home], "bin") for home in _HOMES if os.environ.get(home)]
    found = shutil.which("bisheng") or (folders and shutil.which("bisheng", path=os.pathsep.join(folders)))
    if not found:
        raise RuntimeError(
            f"an NPU needs CANN's compiler, bisheng, which is not on PATH or in bin/ of {', '.join(_HOMES)}; "
            f"install the CANN toolkit and {_SETUP}. kernel.simulate(...) runs on the CPU"
        )
    return found


def _run(*command: str, folder: str | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise RuntimeError(f"{command[0]} could not be started: {error.strerror}") from None


@cache
def _version(compiler: str) -> str:
    return os.path.realpath(compiler) + _run(compiler, "--version").stdout


def _without_nvccs(flags: Sequence[str]) -> list[str]:
    """A program that was written for NVIDIA may bring these."""
    pairs = zip(flags, ("", *flags), strict=False)
    return [flag for flag, before in pairs if "-Xptxas" not in (flag, before) and not _NVCC_FLAG.match(flag)]


def load_library(source: str, target: str, flags: Sequence[str] = ()) -> ctypes.CDLL:
    compiler = os.path.abspath(find_bisheng())
    _, *arguments = build_command(target, *_without_nvccs(flags))
    entry = Entry("bisheng", _version(compiler), *arguments, source)
    # The loader knows a library by its path, so each gets a folder of its own.
    with tempfile.TemporaryDirectory(prefix="tilemlir-") as folder:
        library = Path(folder, "libkernel.so")
        if (found := entry.read()) is not None:
            library.write_bytes(found)
        else:
            Path(folder, "kernel.asc").write_text(source, "utf-8", "backslashreplace")
            done = _run(compiler, *arguments, folder=folder)
            if done.returncode and _JUMP_TOO_FAR.search(done.stdout + done.stderr):
                done = _run(compiler, *FAR_JUMPS, *arguments, folder=folder)
            if done.returncode or not library.exists():
                output = (done.stdout + done.stderr).strip()
                raise CompileError(f"bisheng could not compile the source for {target}:\n{output}")
            entry.write(library.read_bytes())
        try:
            return ctypes.CDLL(str(library))
        except OSError as error:
            raise RuntimeError(f"the kernel was built, but could not be loaded ({error}); {_SETUP}") from None

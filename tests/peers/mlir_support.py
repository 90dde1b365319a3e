"""Runs mlir-opt 22 (Debian: `apt-get install mlir-22-tools`), found on the PATH or named by MLIR_OPT."""

import os
import shutil
import subprocess
from functools import cache
from tempfile import NamedTemporaryFile

from tilemlir.dialects.irdl import export_irdl


@cache
def _irdl_file():
    file = NamedTemporaryFile("w", suffix=".irdl")  # noqa: SIM115 (it lives as long as the process)
    file.write(export_irdl())
    file.flush()
    return file


def mlir_opt(text, *flags):
    tool = os.environ.get("MLIR_OPT") or shutil.which("mlir-opt-22") or shutil.which("mlir-opt")
    assert tool, "mlir-opt 22 is missing: install mlir-22-tools, or set MLIR_OPT"
    command = [tool, f"--irdl-file={_irdl_file().name}", *flags]
    return subprocess.run(command, input=text, capture_output=True, text=True)


def accepted(run):
    assert run.returncode == 0, run.stderr[:3000]
    return run.stdout

"""`python -m tilemlir.as_tilelang --target sm_90a script.py`."""

from __future__ import annotations

import argparse
import runpy
import sys
import warnings
from pathlib import Path

from tilemlir.as_tilelang import SIMULATION_WARNING, activate
from tilemlir.diagnostics import CompileError, UnwrittenWarning


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m tilemlir.as_tilelang", description="Runs a script with tilemlir in the place of TileLang."
    )
    parser.add_argument("--target", required=True, help="the chip, such as sm_90a or dav-3510")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the script is a module's name")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed to the script")
    options = parser.parse_args()
    if not options.is_module and not Path(options.script).is_file():
        parser.error(f"there is no file {options.script}")
    try:
        activate(options.target)
    except CompileError as error:
        parser.error(error.message)
    warnings.filterwarnings("ignore", SIMULATION_WARNING)
    warnings.filterwarnings("ignore", category=UnwrittenWarning)  # kernels that work elsewhere leave gaps on purpose
    sys.argv = [options.script, *options.arguments]
    if options.is_module:
        runpy.run_module(options.script, run_name="__main__", alter_sys=True)
    else:
        sys.path[0] = str(Path(options.script).resolve().parent)
        runpy.run_path(options.script, run_name="__main__")


if __name__ == "__main__":
    main()

"""What the command lines of both tools share."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from tilemlir import __version__
from tilemlir.diagnostics import CompileError, SourceFile
from tilemlir.driver.passes import internal_errors
from tilemlir.ir.reading import read_source, read_stream

FAST_MATH_HELP = "allow the chip's approximations of division, exp and the like, as fastmath<afn,arcp> on each op does"


class ArgumentParser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str = "", *, add_help: bool = True) -> None:
        super().__init__(prog, description=description, add_help=add_help, allow_abbrev=False)
        self.add_argument("--version", "-version", action="version", version=f"{prog} (tilemlir) {__version__}")

    def error(self, message: str) -> NoReturn:
        self.exit(1, f"error: {message}\nRun '{self.prog} --help' for the options.\n")


def exit_status(tool: str, succeeds: Callable[[Sequence[str]], bool], argv: Sequence[str] | None) -> int:
    try:
        with internal_errors(tool):
            return 0 if succeeds(sys.argv[1:] if argv is None else argv) else 1
    except SystemExit as stop:
        return 1 if stop.code else 0
    except CompileError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def read_input(path: str) -> SourceFile:
    name, text = ("<stdin>", read_stream(sys.stdin.buffer, "<stdin>")) if path == "-" else (path, read_source(path))
    return SourceFile(name, text.replace("\r\n", "\n"))

"""What the command lines of both tools share."""

import argparse
from typing import NoReturn

from tilemlir import __version__

FAST_MATH_HELP = "allow the chip's approximations of division, exp and the like, as fastmath<afn,arcp> on each op does"


class ArgumentParser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str = "", *, add_help: bool = True) -> None:
        super().__init__(prog, description=description, add_help=add_help, allow_abbrev=False)
        self.add_argument("--version", "-version", action="version", version=f"{prog} (tilemlir) {__version__}")

    def error(self, message: str) -> NoReturn:
        self.exit(1, f"error: {message}\nRun '{self.prog} --help' for the options.\n")

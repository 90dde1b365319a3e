"""How the tools report a wrong command line."""

import argparse
from typing import NoReturn

FAST_MATH_HELP = "allow the chip's approximations of division, exp and the like, as fastmath<afn,arcp> on each op does"


class ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(1, f"error: {message}\nRun '{self.prog} --help' for the options.\n")

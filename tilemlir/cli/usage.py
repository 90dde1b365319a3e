"""How the tools report a wrong command line."""

import argparse
from typing import NoReturn


class ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(1, f"error: {message}\nRun '{self.prog} --help' for the options.\n")

"""The sample kernels and programs, and the calls that the programs' `// ARGS:` lines describe.

Each token of an ARGS line is one argument. `64x96` is a memref of random small integers, so that sums are exact;
`=64x96` is an output filled with a sentinel; a scalar's token is its value.
"""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from tilemlir.driver.loading import load_module, select_function
from tilemlir.ir.arguments import MemrefParameter, Signature
from tilemlir.ir.numerics import is_integer

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
KERNEL_FILES = sorted((EXAMPLES / "kernels").glob("*.mlir"))
PROGRAM_FILES = sorted((EXAMPLES / "programs").glob("*.mlir"))
SAMPLE_FILES = KERNEL_FILES + PROGRAM_FILES
SENTINEL = -77


@cache
def function_in(path):
    """It is shared, so leave it unchanged."""
    return select_function(load_module(path))


@dataclass(frozen=True)
class Call:
    path: Path
    tokens: tuple[str, ...]

    def __str__(self):
        return f"{self.path.stem}:{','.join(self.tokens)}"

    def arguments(self, seed=0):
        """Fresh arguments: equal for equal seeds."""
        rng = np.random.default_rng(seed)
        parameters = Signature.of(function_in(self.path)).parameters
        return [_argument(parameter, token, rng) for parameter, token in zip(parameters, self.tokens, strict=True)]


def _argument(parameter, token, rng):
    integer = is_integer(parameter.dtype)
    if not isinstance(parameter, MemrefParameter):
        return int(token) if integer else float(token)
    shape = tuple(map(int, token.removeprefix("=").split("x")))
    if token.startswith("="):
        return np.full(shape, SENTINEL, parameter.dtype)
    return rng.integers(0 if integer else -3, 4, shape).astype(parameter.dtype)


def calls_of(path):
    return [Call(path, tuple(line.split())) for line in re.findall(r"^// ARGS:(.*)$", path.read_text(), re.MULTILINE)]


def all_calls():
    return [call for path in PROGRAM_FILES for call in calls_of(path)]

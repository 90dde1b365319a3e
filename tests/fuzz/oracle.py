"""The right answer, from the interpreter, and whether a compiled kernel gives it.

A compiled kernel may reorder sums and fuse `a * b + c`. Neither changes a result while every value is an integer and
no product or sum is rounded, so the interpreter is watched for that and results are then compared exactly.
"""

import re
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np

import tilemlir
from tests.fuzz.program import GUARD
from tests.support.end_to_end import simulate
from tilemlir.sim.interpreter import evaluator
from tilemlir.sim.interpreter.buffers import Tile
from tilemlir.sim.interpreter.tile_ops import Device

# Sums of up to 1,024 of these are exact in f32.
_LARGEST = 2**14


class Inexact(Exception):
    """The program is valid, but two correct compilers could give different results."""


def _require_small(values):
    if not (np.abs(np.asarray(values).astype(np.float64)) <= _LARGEST).all():
        raise Inexact


@contextmanager
def _watching_for_rounding():
    rule_for, write, gemm = evaluator.rule_for, Tile.write, Device._gemm

    def watched_rule(op):
        rule = rule_for(op)

        def run(*operands):
            _require_small(result := rule(*operands))
            if op.name == "arith.mulf" and np.any(result != np.float64(operands[0]) * np.float64(operands[1])):
                raise Inexact
            return result

        return run

    def watched_write(tile, values, *where):
        _require_small(values)
        write(tile, values, *where)

    def watched_gemm(device, op, a, b, *rest):
        left, right = (np.abs(factor.read().astype(np.float64)) for factor in (a, b))
        if left.max() * right.max() * max(left.shape) >= 2**23:
            raise Inexact
        gemm(device, op, a, b, *rest)

    with (
        patch.object(evaluator, "rule_for", watched_rule),
        patch.object(Tile, "write", watched_write),
        patch.object(Device, "_gemm", watched_gemm),
    ):
        yield


def expected_results(program):
    """The arguments after the interpreter's run. Raises `Inexact`, or an error if the program is invalid."""
    arguments = program.make_arguments()
    with _watching_for_rounding():
        tilemlir.interpret(str(program), *arguments)
    for array in arguments:
        _require_small(array)
    return arguments


@dataclass(frozen=True)
class Failure:
    """`cause` leaves out names and numbers, so that failures of one kind share it."""

    cause: str
    message: str


def find_failure(program, target, assemble=False, run=simulate):
    """`None` if the compiled program, once `run`, leaves every argument as the interpreter does."""
    expected, arguments = expected_results(program), program.make_arguments()
    try:
        kernel = tilemlir.compile(str(program), target)
        if assemble and target.startswith("sm_"):
            assert kernel.cubin
        run(kernel, arguments)
    except Exception as error:
        return _describe(error)
    for position, (got, wanted) in enumerate(zip(arguments, expected, strict=True)):
        if not isinstance(got, np.ndarray):
            continue
        if len(wrong := np.argwhere(got.astype(np.float64) != wanted.astype(np.float64))):
            at = tuple(map(int, wrong[0]))
            counts = f"{len(wrong)} of {got.size} elements of argument {position} differ"
            return Failure("wrong result", f"{counts}; the one at {at} is {got[at]}, not {wanted[at]}")
        got.view(f"u{got.itemsize}")[...] = int.from_bytes(bytes([GUARD]) * got.itemsize)
        if (got.base != GUARD).any():
            return Failure("stray write", f"bytes outside argument {position} were written")
    return None


def _describe(error):
    crash = error.__cause__ if "internal error" in str(error) else error
    if isinstance(crash, tilemlir.CompileError | tilemlir.SimulationError):
        lines = str(error).splitlines()
        line = next((line for line in lines if re.search(r"C75\d\d|\.cu\(\d+\): error", line)), lines[0])
        words = re.sub(r"%\w+|'.*?'|\".*?\"|\[.*?\]|\(.*?\)|(?<![A-Za-z\d])-?\d\w*", "_", line.rpartition("error: ")[2])
        return Failure(" ".join(words.split()[:12]), str(error))
    frames = traceback.extract_tb(crash.__traceback__)
    frame = [frame for frame in frames if not re.search(r"site-packages|builder\.py", frame.filename)][-1]
    cause = f"{type(crash).__name__} in {Path(frame.filename).name}, {frame.name}"
    return Failure(cause, "".join(traceback.format_exception(crash, limit=-12)))

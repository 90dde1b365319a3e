"""Finds a program's own mistakes before a simulation.

Emitted code hides many of them: an index past a tile's row reads the next row, a division by zero gives some number on
NVIDIA, and two points that conflict may be one thread's. The interpreter sees each at the user's line.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from tilemlir.analysis.structure import launches
from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile import marks
from tilemlir.dialects.tile.language import check_language
from tilemlir.ir.arguments import Signature
from tilemlir.sim import interpreter
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.interpreter.effects import UninterpretableError, printed
from tilemlir.sim.interpreter.evaluator import TooLongError

MOST_REPEATS = 2**18
"""Of one loop's trips, or one launch's blocks. Beyond it the simulators are quicker to report an endless loop."""
MOST_ELEMENTS = 2**26
"""Of an array that is written. The interpreter needs a copy of it, and up to 24 bytes of marks for each element."""


def is_interpretable(function: FuncOp) -> bool:
    """The interpreter has no meaning for what passes have rewritten, nor for a kernel written for one target."""
    try:
        check_language(function)
    except CompileError:
        return False
    if any(launch.block_threads for launch in launches(function)):
        return False
    module = function.parent_op()
    return module is None or not marks.PASSED.is_on(module)


def report_mistakes(function: FuncOp, args: Sequence[Any]) -> list[Any] | None:
    """Raises `SimulationError` if a call, whose arguments fit the function, breaks a rule of the language.

    Returns copies of the arguments as the call would leave them, or None if it cannot tell.
    """
    if not is_interpretable(function):
        return None
    signature = Signature.of(function)
    if large := [
        signature.parameters[at].name for at in sorted(signature.written) if np.size(args[at]) > MOST_ELEMENTS
    ]:
        _warn(f"{large[0]} has over {MOST_ELEMENTS} elements, so")
        return None
    lines: list[str] = []
    token = printed.set(lines)
    try:
        return interpreter.run(function, args, on_copies=True, most_repeats=MOST_REPEATS)
    except TooLongError as error:
        _warn(f"{str(error).partition(': error: ')[0]}: this repeats over {MOST_REPEATS} times, so from there on")
    except UninterpretableError as error:
        _warn(f"{str(error).partition(': error: ')[0]}: {error.reason}, so from there on")
    except SimulationError:
        sys.stdout.write("".join(lines))  # otherwise the simulator prints them
        raise
    finally:
        printed.reset(token)
    return None


def _warn(reason: str) -> None:
    warnings.warn(f"{reason} only the emitted code is checked, not the program itself", stacklevel=4)

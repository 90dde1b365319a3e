"""`tilemlir.interpret`."""

from __future__ import annotations

from tilemlir.loading import Program, load_module, select_function
from tilemlir.sim.interpreter import run


def interpret(program: Program, *args: object, entry: str | None = None) -> None:
    """Runs `program` (IR text, a `Path` or a module) one operation after another, updating NumPy arrays in place.

    `entry` names the function where there are several. Raises `CompileError` for a bad program, `TypeError` or
    `ValueError` for bad arguments or a failed assertion, and `SimulationError` for a rule broken while running.
    """
    run(select_function(load_module(program), entry), args)

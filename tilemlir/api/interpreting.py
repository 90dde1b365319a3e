"""`tilemlir.interpret`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from tilemlir.api.watching import outside_graphs
from tilemlir.dialects.tile.language import check_language
from tilemlir.driver.loading import Program, load_module, select_function
from tilemlir.ir.arguments import Signature
from tilemlir.ir.interface import Interface, Traced
from tilemlir.runtime.arrays import HOST, bump_versions, complete
from tilemlir.runtime.unwritten import started_otherwise, suspects, warn_of_gaps, warn_of_missing_stores
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.interpreter import run
from tilemlir.sim.interpreter.effects import printed


@outside_graphs
def interpret(
    program: Program | Traced | Any,
    *args: object,
    entry: str | None = None,
    out_idx: int | Sequence[int] | None = None,
    **kwargs: object,
) -> Any:
    """Runs `program` one operation after another, on NumPy arrays or CPU tensors.

    It is what `compile` takes, with the same `entry` and `out_idx`; or a `jit` function or a kernel, with the arguments
    of a call. Raises `CompileError` for a bad program, `TypeError` or `ValueError` for bad arguments or a failed
    assertion, and `SimulationError` for a rule broken while running.
    """
    if hasattr(program, "_to_interpret"):
        program, interface, args = program._to_interpret(args, kwargs)
    elif kwargs:
        raise TypeError(f"interpret() got an unexpected keyword argument '{next(iter(kwargs))}'")
    else:
        interface = program.interface if isinstance(program, Traced) else None
    if isinstance(program, Traced):
        if isinstance(shown := program.showing or program, Exception):
            raise shown
        function = select_function(shown.module, entry)
    else:
        function = select_function(load_module(program), entry)
    interface = (interface or Interface.of(function)).returning(out_idx)
    check_language(function)
    signature = Signature.of(function)
    arguments, results = complete(interface, signature, args, HOST)
    signature.check(arguments)
    warn_of_missing_stores(interface, signature)
    bump_versions(interface, signature, args)  # first, since a run that fails may write too
    changed = signature.written.difference(interface.returned) if interface.returned else ()
    before = [value.copy() if at in changed else value for at, value in enumerate(arguments)]
    run(function, arguments)
    if suspected := suspects(interface, signature, arguments):
        (quiet := copy_context()).run(printed.set, [])
        with suppress(SimulationError, ValueError):  # pointers reach memory that the first run has changed
            others = quiet.run(run, function, started_otherwise(before, interface.returned), on_copies=True)
            warn_of_gaps(interface, suspected, others)
    return results

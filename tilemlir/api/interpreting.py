"""`tilemlir.interpret`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilemlir.dialects.tile.language import check_language
from tilemlir.driver.loading import Program, load_module, select_function
from tilemlir.ir.arguments import Signature
from tilemlir.ir.interface import Interface, Traced
from tilemlir.runtime.arrays import HOST, bump_versions, complete
from tilemlir.sim.interpreter import run


def interpret(
    program: Program | Traced, *args: object, entry: str | None = None, out_idx: int | Sequence[int] | None = None
) -> Any:
    """Runs `program` (a `T.prim_func`, IR text, a `Path` or a module) one operation after another, on NumPy arrays.

    `entry` and `out_idx` are those of `compile`. Raises `CompileError` for a bad program, `TypeError` or
    `ValueError` for bad arguments or a failed assertion, and `SimulationError` for a rule broken while running.
    """
    function = select_function(program.module if isinstance(program, Traced) else load_module(program), entry)
    interface = program.interface if isinstance(program, Traced) else Interface.of(function)
    interface = interface.returning(out_idx)
    check_language(function)
    signature = Signature.of(function)
    arguments, results = complete(interface, signature, args, HOST)
    signature.check(arguments)
    bump_versions(interface, signature, args)  # first, since a run that fails may write too
    run(function, arguments)
    return results

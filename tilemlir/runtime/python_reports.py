"""A simulator knows only the emitted code. This tells its reports in terms of the Python that the code came from."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects.func import FuncOp

from tilemlir.diagnostics import format_diagnostic, is_python, location_of
from tilemlir.sim.errors import SimulationError

_ORIGIN = re.compile(r"\(from (.+?:\d+)\)")


@contextmanager
def reports_in_python(function: FuncOp) -> Iterator[None]:
    """Puts the lines of a Python kernel before the emitted code that a simulator's report quotes."""
    try:
        yield
    except SimulationError as error:
        heading, _, details = str(error).partition("\n")
        places = {
            f"{os.path.basename(at.filename.data)}:{at.line.data}": at
            for at in map(location_of, function.walk())
            if at and is_python(at.filename.data)
        }
        quoted = [places[origin] for origin in dict.fromkeys(_ORIGIN.findall(str(error))) if origin in places]
        if not quoted:
            raise
        kernel, _, rest = heading.partition(": ")
        lines = [format_diagnostic("error", rest if kernel.isidentifier() and rest else heading, quoted[-1])]
        lines += [format_diagnostic("note", "the report also concerns this line", at) for at in quoted[:-1]]
        raise SimulationError("\n".join([*lines, f"in the emitted code, {heading}", details])) from None

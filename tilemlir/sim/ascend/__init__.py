"""Runs Ascend C source on a CPU, and checks it against the vendor's rules. See docs/ascend-model.md.

The host's C++ compiler builds the text against the stand-in headers in include/. The program runs in a process of
its own, and sends each call to the NumPy model here, which holds all memory.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.ascend.arch import find_arch
from tilemlir.sim.ascend.build import build
from tilemlir.sim.ascend.host import Host
from tilemlir.sim.ascend.process import Process
from tilemlir.sim.ascend.results import Launch, Pointer, Result
from tilemlir.sim.ascend.rewriting import kernel_kinds
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.labels import Labels

__all__ = ["Launch", "Pointer", "Result", "call"]

_NO_LABELS = Labels()


def call(
    source: str,
    function: str,
    args: Sequence[NDArray[Any] | np.generic | None],
    *,
    arch: str = "dav-2201",
    cores: int = 24,
    labels: Labels = _NO_LABELS,
    names: Sequence[str] = (),
    returns: type[np.generic] = np.int32,
    entries: Sequence[str] = (),
) -> Result:
    """Call the host function `function` of `source`, on a chip with `cores` AI cores.

    An array is a pointer to global memory and is updated in place, None is a null pointer, and a NumPy scalar is a
    scalar of its type (np.uint64 also serves as a stream). `names` and `labels` name arrays and tiles in reports.
    Calls of several functions of one source share a build if each lists them all as `entries`.
    Raises SimulationError if the text does not build or the program breaks a rule.
    """
    chip = find_arch(arch)
    if cores < 1:
        raise SimulationError(f"a chip needs at least 1 core, not {cores}")
    entries = sorted({function, *entries})
    with Process(build(source, entries, chip), entries.index(function)) as process, np.errstate(all="ignore"):
        host = Host(process, chip, cores, source, labels, kernel_kinds(source))
        return host.run(function, args, names, np.dtype(returns))

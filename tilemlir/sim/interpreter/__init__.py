"""The sequential meaning of the tile language, in NumPy: the reference that compiled kernels are compared with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tilemlir.diagnostics import format_diagnostic
from tilemlir.dialects.tile import LaunchOp
from tilemlir.dialects.tile.language import check_language
from tilemlir.ir.arguments import ArrayInfo, Signature
from tilemlir.ir.numerics import Numbers
from tilemlir.sim.interpreter.buffers import Memref
from tilemlir.sim.interpreter.clusters import launch_clusters, uses_clusters
from tilemlir.sim.interpreter.evaluator import MOST_REPEATS, Evaluator
from tilemlir.sim.interpreter.pointers import Passed, Pointed, pointed
from tilemlir.sim.interpreter.tile_ops import Device


def run(
    function: FuncOp, args: Sequence[object], *, on_copies: bool = False, most_repeats: int = MOST_REPEATS
) -> list[Any]:
    """Runs a verified function on scalars and NumPy arrays, which it updates in place unless `on_copies` is set.

    Returns the arguments as it has left them.
    """
    check_language(function)
    signature = Signature.of(function)
    values = [
        Memref(parameter.name, np.asarray(given)) if isinstance(checked, ArrayInfo) else checked
        for parameter, given, checked in zip(signature.parameters, args, signature.check(args), strict=True)
    ]
    memrefs = {at: value for at, value in enumerate(values) if isinstance(value, Memref)}
    reached = Pointed([Passed(one.name, one.data, at in signature.written) for at, one in memrefs.items()], on_copies)
    for position, value in enumerate(values):
        if on_copies and position in signature.written and isinstance(value, Memref):
            value.data = value.data.copy()

    # Host code cannot read memory. Running all of it first lets a late assertion fail before anything is written.
    launches: list[tuple[LaunchOp, tuple[int, ...], dict[SSAValue, Any]]] = []

    def defer(launch: LaunchOp, *grid: Numbers) -> None:
        for dim, (size, extent) in enumerate(zip(grid, launch.cluster_shape, strict=False)):
            if size > 0 and size % extent:
                raise ValueError(
                    format_diagnostic("error", f"{launch.whole_clusters_rule(dim)}, but is {size}", launch)
                )
        if min(grid) > 0:
            launches.append((launch, tuple(map(int, grid)), dict(host.values)))

    host = Evaluator({LaunchOp.name: defer}, most_repeats)
    host.run(function.body.block, values)
    context = copy_context()
    context.run(pointed.set, reached)
    for launch, grid, host_values in launches:
        host.refuse_runaway(launch, math.prod(grid), "blocks")
        if uses_clusters(launch):
            context.run(launch_clusters, launch, grid, host_values, most_repeats)
        else:
            context.run(Device(host_values, most_repeats).launch, launch, grid)
    return [value.data if isinstance(value, Memref) else value for value in values]
